"""The multi-task loss of both stages (equation 4)."""

from typing import TypeAlias

from torch import Tensor
from torch.nn import functional

from .. import ops
from .matching import BACKGROUND, Objective
from .offsets import decode, encode

# An offset of 1 costs about 0.2 of IoU. With this, one λ pulls as hard under either loss.
_IOU_SCALE = 5.0

Losses: TypeAlias = dict[str, Tensor]


def multitask_loss(
    logits: Tensor,
    offsets: Tensor,
    references: Tensor,
    labels: Tensor,
    boxes: Tensor,
    objective: Objective,
    images: int,
) -> Losses:
    """`L_cls + λ·[label ≥ 1]·L_reg` over the rows sampled from a batch of `images`.

    It is divided by the most rows that they could give, so that a row weighs the same however the
    batch is shared among processes.
    """
    rows = (labels > BACKGROUND).nonzero()[:, 0]
    predicted = offsets_for(offsets, rows, labels[rows])
    if objective.box_loss == "iou":
        box = _IOU_SCALE * ops.box_iou_loss(decode(predicted, references[rows]), boxes[rows], "sum")
    else:
        wanted = encode(boxes[rows], references[rows])
        box = functional.smooth_l1_loss(predicted, wanted, reduction="sum")
    classification = functional.cross_entropy(logits, labels, reduction="sum")
    count = images * objective.samples
    return {"classification": classification / count, "box": objective.box_weight * box / count}


def offsets_for(offsets: Tensor, rows: Tensor, classes: Tensor) -> Tensor:
    """Those rows' offsets for those classes, whether each class has its own or all share one."""
    return offsets[rows, (classes - 1) % offsets.shape[1]]
