"""Finding the pairs of a detection and an object, of one class and image, that overlap enough."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._checks import Floats, Indices
from ..overlap import paired_box_iou

Overlap: TypeAlias = Callable[[Any, Any], ArrayLike]
Pairs: TypeAlias = tuple[Indices, Indices, Floats]

# Pairs measured at a time. It bounds the memory, however crowded an image is.
_BATCH = 1 << 16
# Pairs that are measured, and those of them that overlap enough and so are kept.
MAX_MEASURED, MAX_KEPT = 2 * 10**9, 3 * 10**7


@dataclass(frozen=True)
class Side:
    """Some rows of the truth or the detections. Images and classes are numbered from 0."""

    rows: Indices
    boxes: NDArray[Any]
    images: Indices
    classes: Indices


def overlapping(
    found: Side, truth: Side, overlap: Overlap, paired: bool, least: float
) -> Iterator[Pairs]:
    """Batches of detection rows, truth rows and their overlaps, which are `least` or more.

    `least` is 0.5 or more.
    """
    kept = 0
    if len(found.rows) and len(truth.rows):
        for rows, objects, values in (_by_pair if paired else _by_image)(found, truth, overlap):
            if not np.isfinite(values).all():
                at = np.isfinite(values).argmin()
                raise ValueError(
                    f"the overlap of detection {rows[at]} and object {objects[at]} is {values[at]}"
                )
            enough = values >= least
            _check_count(kept := kept + int(enough.sum()), MAX_KEPT, "overlap by half")
            yield rows[enough], objects[enough], values[enough]


def _by_pair(found: Side, truth: Side, overlap: Overlap) -> Iterator[Pairs]:
    """Calls a row-by-row overlap on many images' pairs at once."""
    class_count = max(found.classes.max(), truth.classes.max()) + 1
    groups = (found.images * class_count + found.classes)[found.rows]
    order, starts, sizes = _lookup((truth.images * class_count + truth.classes)[truth.rows], groups)
    if overlap is paired_box_iou and sizes.sum() > 16 * (len(sizes) + len(order)):
        order, starts, sizes = _within_reach(found, truth, order, starts, sizes)
    ends = sizes.cumsum()
    _check_count(int(ends[-1]), MAX_MEASURED, "might overlap")
    cuts = np.unique([0, *np.searchsorted(ends, np.arange(_BATCH, ends[-1], _BATCH)), len(ends)])
    for part in itertools.starmap(slice, itertools.pairwise(cuts)):
        counts = sizes[part]
        rows = np.repeat(found.rows[part], counts)
        places = np.repeat(starts[part] - (counts.cumsum() - counts), counts) + np.arange(len(rows))
        objects = truth.rows[order[places]]
        if len(rows):
            values = overlap(found.boxes.take(rows, 0), truth.boxes.take(objects, 0))
            yield rows, objects, _shaped(values, rows.shape)


def _within_reach(
    found: Side, truth: Side, order: Indices, starts: Indices, sizes: Indices
) -> tuple[Indices, Indices, Indices]:
    """Narrows a `_lookup` on crowded images to the objects at about each detection's latitude.

    Any great circle through a box's centre halves it, so a box with an IoU of 0.5 or more has its
    centre in the other, which reaches no further than half of a flat box's diagonal.
    """
    rows = truth.rows[order]
    first = np.diff(truth.images[rows], prepend=-1) | np.diff(truth.classes[rows], prepend=-1) != 0
    # Each group has a stretch of one axis, far from the others', at 1,000 times its start.
    places = 1000.0 * np.flatnonzero(first)[first.cumsum() - 1] + truth.boxes[rows, 1]
    by_place = np.argsort(places)
    middles = 1000.0 * starts + found.boxes[found.rows, 1]
    reach = np.hypot(*found.boxes[found.rows, 2:4].T) / 2 + 1e-3
    low, high = np.searchsorted(places[by_place], [middles - reach, middles + reach])
    return order[by_place], low, np.where(sizes > 0, high - low, 0)


def _check_count(pairs: int, limit: int, kind: str) -> None:
    if pairs > limit:
        raise ValueError(
            f"over {limit:,} pairs of a detection and an object {kind}, which is the limit; "
            "lower max_detections, or drop the detections with low scores"
        )


def _by_image(found: Side, truth: Side, overlap: Overlap) -> Iterator[Pairs]:
    """Calls an all-against-all overlap once an image."""
    by_image = found.rows[np.argsort(found.images[found.rows], kind="stable")]
    images, firsts = np.unique(found.images[by_image], return_index=True)
    order, starts, sizes = _lookup(truth.images[truth.rows], images)
    _check_count(int(sizes @ np.diff(firsts, append=len(by_image))), MAX_MEASURED, "might overlap")
    for in_image, start, size in zip(np.split(by_image, firsts[1:]), starts, sizes, strict=True):
        objects = truth.rows[order[start : start + size]]
        step = max(1, _BATCH // max(1, size))
        for first in range(0, len(in_image), step):
            rows = in_image[first : first + step]
            alike = found.classes[rows, None] == truth.classes[objects]
            needed = alike.any(axis=1)
            if needed.any():
                rows, alike = rows[needed], alike[needed]
                values = _shaped(overlap(found.boxes[rows], truth.boxes[objects]), alike.shape)
                row, column = np.nonzero(alike)
                yield rows[row], objects[column], values[alike]


def _lookup(keys: Indices, sought: Indices) -> tuple[Indices, Indices, Indices]:
    """The order that sorts `keys`, and where each key sought starts in it and how often it is."""
    order = np.argsort(keys, kind="stable")
    distinct, starts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
    at = np.searchsorted(distinct, sought).clip(max=len(distinct) - 1)
    return order, starts[at], np.where(distinct[at] == sought, sizes[at], 0)


def _shaped(values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = np.asarray(values, np.float64)
    if array.shape != shape:
        raise ValueError(f"the overlap function must return shape {shape}, not {array.shape}")
    return array
