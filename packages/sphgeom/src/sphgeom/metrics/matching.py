"""Average precision on arrays, for boxes of any kind: the overlap is a function."""

import operator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._checks import Floats, Indices
from ..labels.model import Flags, as_column
from .greedy import Contest, sweep, within_limit
from .pairs import Overlap, Pairs, Side, overlapping
from .protocols import RECALL_STEPS, Protocol, as_protocol
from .results import Curves


@dataclass(frozen=True, eq=False)
class Instances:
    """Objects or detections on many images, a row each.

    `boxes` has whatever rows the overlap function takes. `images` and `classes` are ids or names.
    Detections need `scores`; `crowd` and `ignore` are for the truth.
    """

    boxes: ArrayLike
    images: ArrayLike
    classes: ArrayLike
    _: KW_ONLY
    scores: ArrayLike | None = None
    crowd: ArrayLike | None = None
    ignore: ArrayLike | None = None


@dataclass(frozen=True, eq=False)
class Matching:
    """Ranked detections with their overlaps, ready to be scored as a whole or in parts.

    `classes` are those of either side, sorted. `dropped` counts detections past the limit.
    """

    classes: NDArray[Any]
    dropped: int
    _protocol: Protocol = field(repr=False)
    _contest: Contest = field(repr=False)
    _truth_classes: Indices = field(repr=False)
    _wanted: Flags = field(repr=False)
    _ranked: Indices = field(repr=False)  # rows of the detections, by class and then score
    _contenders: Indices = field(repr=False)  # places in `_ranked`
    _class_tops: Indices = field(repr=False)  # for each contender, where its class starts there

    def curves(self, truth: ArrayLike | None = None, detections: ArrayLike | None = None) -> Curves:
        """Precision and recall for each class and threshold; `.score()` sums them up.

        Two masks pick a part, as COCO's area ranges do: the other objects are ignored, and so are
        the other detections unless they find an object of the part.
        """
        rules, starts = self._protocol, self._contest.class_starts[:-1]
        wanted, counts, counted_before = self._part(truth, detections)
        objects = np.bincount(self._truth_classes[wanted], minlength=len(self.classes))
        drawn, sampled = _hits_needed(objects, RECALL_STEPS), _hits_needed(objects, rules.recalls)
        ap, recall = np.empty((2, len(rules.thresholds), len(objects)))
        curves = np.empty((*ap.shape, len(RECALL_STEPS)))
        with np.errstate(invalid="ignore"):
            for row, threshold in enumerate(rules.thresholds):
                _, precision, hits = self._sweep(threshold, wanted, counts, counted_before)
                curves[row] = _at_hits(precision, starts, hits, drawn)
                if rules.recalls is RECALL_STEPS:
                    ap[row] = curves[row].mean(axis=1)
                elif len(rules.recalls):
                    ap[row] = _at_hits(precision, starts, hits, sampled).mean(axis=1)
                else:
                    sums = np.concatenate([[0], precision.cumsum()])
                    ap[row] = (sums[starts + hits] - sums[starts]) / objects
                recall[row] = hits / objects
        ap[:, objects == 0] = curves[:, objects == 0] = np.nan
        return Curves(rules.thresholds.copy(), rules.averaged, objects, ap, recall, curves)

    def matches(self, threshold: float = 0.5) -> Indices:
        """For each detection, the row of the object that it found, or -1."""
        if not self._protocol.thresholds[0] <= threshold <= 1:
            raise ValueError(f"threshold must be from 0.5 to 1, not {threshold}")
        found = np.full(len(self._ranked) + self.dropped, -1)
        claimed, _, _ = self._sweep(threshold, *self._part(None, None))
        found[self._ranked[self._contenders]] = claimed
        return found

    def _part(
        self, truth: ArrayLike | None, detections: ArrayLike | None
    ) -> tuple[Flags, Flags, Indices]:
        wanted = self._wanted & _flags(truth, "truth", len(self._wanted), True)
        total = len(self._ranked) + self.dropped
        counts = _flags(detections, "detections", total, True).take(self._ranked)
        before = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, out=before[1:])
        return wanted, counts[self._contenders], before[self._contenders] - before[self._class_tops]

    def _sweep(
        self, threshold: float, wanted: Flags, counts: Flags, counted_before: Indices
    ) -> tuple[Indices, Floats, Indices]:
        claimed, precision = np.empty(len(counts), np.int64), np.zeros(len(counts) + 1)
        taken, hits = np.zeros_like(wanted), np.empty(len(self.classes), np.int64)
        reachable = float(min(threshold, 1 - 1e-10))
        rules = (reachable, self._protocol.second_choice, wanted, counts, counted_before)
        sweep(self._contest, *rules, taken, claimed, precision, hits)
        return claimed, precision, hits


def match_detections(
    truth: Instances,
    detections: Instances,
    overlap: Overlap,
    *,
    crowd_overlap: Overlap | None = None,
    paired: bool = False,
    protocol: str = "coco",
    max_detections: int | None = None,
) -> Matching:
    """Ranks detections and measures their overlaps with the objects of their class and image.

    `overlap(detected, true)` gives an `(N, M)` matrix or, if `paired`, one value a row, which is
    faster. `crowd_overlap` stands in for it on crowds: COCO's is the share of the detection that
    is inside. `max_detections` is per image and class: 100 for "coco", no limit for "voc" and
    "voc07". Equal scores rank by image id and then by row. Given flat IoU, this is pycocotools.

    >>> def closeness(a, b):
    ...     return 1 - abs(a[:, None] - b)
    >>> truth = Instances([0.0, 5.0], images=[1, 1], classes=["car", "car"])
    >>> found = Instances([9.0, 5.0], [1, 1], ["car", "car"], scores=[0.9, 0.8])
    >>> matching = match_detections(truth, found, closeness, protocol="voc")
    >>> matching.curves().score().ap, matching.matches()
    (0.25, array([-1,  1]))
    """
    rules = as_protocol(protocol)
    true_boxes, found_boxes = np.asarray(truth.boxes), np.asarray(detections.boxes)
    sizes = len(true_boxes), len(found_boxes)
    images, true_images, found_images = _numbered(truth.images, detections.images, "images", sizes)
    classes, true_classes, found_classes = _numbered(
        truth.classes, detections.classes, "classes", sizes
    )
    crowd = _flags(truth.crowd, "crowd", sizes[0], False)
    ignore = _flags(truth.ignore, "ignore", sizes[0], False)
    if crowd_overlap is None and crowd.any():
        raise ValueError("the truth has crowds, so crowd_overlap must be given")
    ranked = _ranking(detections.scores, found_images, found_classes)
    if (limit := rules.max_detections if max_detections is None else max_detections) is not None:
        if operator.index(limit) < 1:
            raise ValueError(f"max_detections must be at least 1, not {limit}")
        kept, seen = np.empty(len(ranked), bool), np.zeros(len(images), np.int64)
        within_limit(
            found_classes[ranked], found_images[ranked], int(min(limit, sizes[1])), seen, kept
        )
        ranked = ranked[kept]

    place = np.full(sizes[1], -1)
    place[ranked] = np.arange(len(ranked))
    found = Side(np.flatnonzero(place >= 0), found_boxes, found_images, found_classes)
    batches: list[Pairs] = [(ranked[:0], ranked[:0], np.empty(0))]
    for picked, measure in ((~crowd, overlap), (crowd, crowd_overlap or overlap)):
        side = Side(np.flatnonzero(picked), true_boxes, true_images, true_classes)
        batches += overlapping(found, side, measure, paired, rules.thresholds[0])
    rows, objects, overlaps = map(np.concatenate, zip(*batches, strict=True))
    order = np.argsort(place[rows] * sizes[0] + objects)
    contenders, pair_starts = np.unique(place[rows[order]], return_index=True)

    class_tops = np.searchsorted(found_classes[ranked], np.arange(len(classes) + 1))
    class_starts = np.searchsorted(contenders, class_tops)
    shared = crowd if rules.second_choice else crowd | ignore
    contest = Contest(
        class_starts,
        np.append(pair_starts, len(rows)),
        objects[order],
        overlaps[order],
        crowd,
        shared,
    )
    return Matching(
        classes,
        sizes[1] - len(ranked),
        rules,
        contest,
        true_classes,
        ~(crowd | ignore),
        ranked,
        contenders,
        np.repeat(class_tops[:-1], np.diff(class_starts)),
    )


def _ranking(given: ArrayLike | None, images: Indices, classes: Indices) -> Indices:
    """Rows by class, then falling score, then image."""
    if given is None and len(images):
        raise ValueError("detections need scores")
    scores = as_column(() if given is None else given, "scores", np.float64, len(images))
    if not np.isfinite(scores).all():
        raise ValueError(f"scores row {np.isfinite(scores).argmin()} is not a finite number")
    order = np.argsort(images, kind="stable")
    order = order[np.argsort(-scores[order], kind="stable")]
    # NumPy sorts 8 and 16 bits in linear time.
    narrow = classes.astype(np.min_scalar_type(classes.max(initial=0)))
    return order[np.argsort(narrow[order], kind="stable")]


def _numbered(
    true: ArrayLike, found: ArrayLike, name: str, sizes: tuple[int, int]
) -> tuple[NDArray[Any], Indices, Indices]:
    """The sorted ids of both sides, and each row's place among them."""
    sides = [
        as_column(ids, name, None, size) for ids, size in zip((true, found), sizes, strict=True)
    ]
    filled = [side for side in sides if len(side)] or [np.empty(0, np.int64)]
    if len({isinstance(side[0], str) for side in filled if len(side)}) > 1:
        raise ValueError(f"{name} must be names on both sides, or numbers on both")
    ids = np.concatenate(filled)
    if ids.dtype.kind == "i" and len(ids) and ids.min() >= 0 and ids.max() <= 4 * len(ids):
        present = np.bincount(ids) > 0  # no need to sort
        distinct, index = np.flatnonzero(present), (present.cumsum() - 1)[ids]
    else:
        distinct, index = np.unique(ids, return_inverse=True)
    return distinct, index[: sizes[0]], index[sizes[0] :]


def _flags(given: ArrayLike | None, name: str, count: int, default: bool) -> Flags:
    return np.full(count, default) if given is None else as_column(given, name, bool, count).copy()


def _at_hits(precision: Floats, starts: Indices, hits: Indices, needed: Indices) -> Floats:
    """Each class's precision after each number of hits `needed`, or 0 if it never gets there."""
    reached = needed <= hits[:, None]
    return np.asarray(precision.take(starts[:, None] - 1 + needed, mode="clip") * reached)


def _hits_needed(objects: Indices, recalls: Floats) -> Indices:
    """`(classes, recalls)`: the fewest hits, 1 or more, with `hits / objects >= recall`."""
    total = np.maximum(objects, 1)[:, None]
    needed = np.floor(recalls * total).astype(np.int64)
    return np.asarray(np.maximum(needed + (needed / total < recalls), 1))
