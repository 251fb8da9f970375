"""Which anchors or proposals are objects, and which of them are trained on (section 3.5)."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor

from .. import ops
from .config import BoxCount, Share
from .offsets import directions
from .sphiou import Overlap

BACKGROUND, NEITHER = 0, -1
# So much of a box inside an ignored object or a crowd, and it may well be a part of it.
_MOSTLY = 0.5
# Objects are matched a few at a time, so that a crowd needs no more memory than this many pairs.
_MOST_PAIRS = 2**23


@dataclass(frozen=True, kw_only=True)
class Objective:
    """What one stage is asked to learn. docs/training.md describes each setting."""

    positive: Annotated[float, Meta(gt=0, le=1)]
    negative: Annotated[float, Meta(gt=0, le=1)]
    nearest: Annotated[int, Meta(ge=0, le=100)] = 0
    samples: BoxCount = 128
    positive_share: Share
    box_loss: Literal["smooth_l1", "iou"] = "smooth_l1"
    box_weight: Annotated[float, Meta(ge=0, le=1000)]

    def __post_init__(self) -> None:
        if self.negative > self.positive:
            raise ValueError(f"negative, {self.negative}, is above positive, {self.positive}")


class Truth(NamedTuple):
    """One image's `(G, 4)` boxes, their classes from 1, and the boxes that count neither way."""

    boxes: Tensor
    classes: Tensor
    ignored: Tensor

    def to(self, device: torch.device) -> "Truth":
        return Truth(*(each.to(device) for each in self))


def match(
    references: Tensor, truth: Truth, objective: Objective, overlap: Overlap
) -> tuple[Tensor, Tensor]:
    """Each reference's class, `BACKGROUND` or `NEITHER`, and the box of the object that it has."""
    labels = references.new_full((len(references),), BACKGROUND, dtype=torch.int64)
    step = max(1, _MOST_PAIRS // max(1, len(references)))
    for first in range(0, len(truth.ignored), step):
        excused = _excused(references, truth.ignored[first : first + step], objective.negative)
        labels.masked_fill_(excused, NEITHER)
    if not len(truth.boxes):
        return labels, references
    overlapping = claiming = references.new_full(labels.shape, -torch.inf), torch.zeros_like(labels)
    for first in range(0, len(truth.boxes), step):
        boxes = truth.boxes[first : first + step]
        ious = overlap.iou(boxes, references)
        overlapping = _best_so_far(overlapping, ious, first)
        if objective.nearest:
            # Distance settles ties, and finds anchors for an object so small that none overlaps it.
            gaps = (2 - 2 * directions(boxes) @ directions(references).T).clamp(min=0).sqrt()
            fits, chosen = (ious - 0.01 * gaps).topk(min(objective.nearest, len(references)))
            claims = torch.full_like(ious, -torch.inf).scatter_(1, chosen, fits)
            claiming = _best_so_far(claiming, claims, first)
    (best, owner), (claim, claimant) = overlapping, claiming
    owner = torch.where(claim.isfinite(), claimant, owner)
    positive = (best >= objective.positive) | claim.isfinite()
    labels.masked_fill_(best >= objective.negative, NEITHER)
    return torch.where(positive, truth.classes[owner], labels), truth.boxes[owner]


def sample(
    labels: Tensor,
    objective: Objective,
    generator: torch.Generator,
    hardness: Tensor | None = None,
) -> Tensor:
    """The rows to train on: random positives up to their share, and negatives for the rest.

    The negatives are the hardest if `hardness` is given, and otherwise random.
    """
    luck = torch.rand(len(labels), generator=generator).to(labels.device)
    most = max(1, round(objective.samples * objective.positive_share))
    positives = _highest(labels > BACKGROUND, luck, most)
    rank = luck if hardness is None else hardness
    negatives = _highest(labels == BACKGROUND, rank, objective.samples - len(positives))
    return torch.cat([positives, negatives])


def _best_so_far(
    before: tuple[Tensor, Tensor], values: Tensor, first: int
) -> tuple[Tensor, Tensor]:
    """Each column's greatest value and its row, after more rows that are numbered from `first`."""
    best, rows = values.max(0)
    return best.maximum(before[0]), torch.where(best > before[0], rows + first, before[1])


def _highest(among: Tensor, rank: Tensor, count: int) -> Tensor:
    rows = among.nonzero()[:, 0]
    return rows[rank[rows].topk(min(count, len(rows))).indices]


def _excused(references: Tensor, ignored: Tensor, threshold: float) -> Tensor:
    ious, areas = ops.box_iou(ignored, references), _area(references)
    shared = ious * (_area(ignored)[:, None] + areas) / (1 + ious)
    return ((ious >= threshold) | (shared > _MOSTLY * areas)).any(0)


def _area(boxes: Tensor) -> Tensor:
    return 4 * (boxes[:, 2:] / 2).deg2rad().sin().prod(1).asin()
