"""The exact overlap of spherical boxes.

An IoU is always within [0, 1], and within 1e-11 of the truth for boxes down to 0.01°, at the seam
and the poles too. Identical boxes give 1. A box of no area overlaps nothing, not even itself.
"""

import numpy as np
from numpy.typing import ArrayLike

from ._box_table import append_lanes, box_table, caps_meet, checked_boxes, frames_of, overlaps_with
from ._checks import Floats, as_box_pairs, check_result_size
from .kernels import simd
from .kernels.intersection import intersection, over_union
from .kernels.jit import kernel
from .kernels.simd import LANES
from .threads import run_in_chunks

# Columns scanned at a time: their table stays in the cache from row to row.
_TILE = 1024


def box_iou(a: ArrayLike, b: ArrayLike) -> Floats:
    """The exact IoU of each of `(N, 4|5)` boxes with each of `(M, 4|5)`, as `(N, M)`.

    >>> box_iou([[179, 0, 20, 20]], [[179, 0, 20, 20], [-176, 0, 20, 20]]).round(4)
    array([[1.    , 0.5985]])
    """
    return _matrix(checked_boxes(a, "a"), checked_boxes(b, "b"), as_iou=True)


def box_intersection(a: ArrayLike, b: ArrayLike) -> Floats:
    """The steradians that each of `(N, 4|5)` boxes shares with each of `(M, 4|5)`, as `(N, M)`."""
    return _matrix(checked_boxes(a, "a"), checked_boxes(b, "b"), as_iou=False)


def paired_box_iou(a: ArrayLike, b: ArrayLike) -> Floats:
    """The exact IoU of two lists of boxes, row by row, as `(N,)`."""
    return _paired(*as_box_pairs(a, b), as_iou=True)


def paired_box_intersection(a: ArrayLike, b: ArrayLike) -> Floats:
    """The steradians that two lists of boxes share, row by row, as `(N,)`."""
    return _paired(*as_box_pairs(a, b), as_iou=False)


def _matrix(a: Floats, b: Floats, *, as_iou: bool) -> Floats:
    check_result_size("pairs of boxes", len(a), len(b))
    out = np.zeros((len(a), len(b)))
    steps = len(b), 1
    if len(b) < len(a) and len(b) < 16 * LANES:  # short rows would leave most lanes empty
        a, b, steps = b, a, steps[::-1]
    if out.size:
        tiles = -(-len(b) // _TILE)
        arguments = box_table(a), len(a), b, as_iou, out.ravel(), *steps
        run_in_chunks(_fill_matrix, tiles * len(a), 8 * len(b) / tiles, *arguments)
    return out


def _paired(a: Floats, b: Floats, *, as_iou: bool) -> Floats:
    out = np.empty(len(a))
    run_in_chunks(_fill_pairs, len(a), 40, a, b, as_iou, out)
    return out


@kernel
def _fill_matrix(
    table_a: Floats,
    count_a: int,
    boxes_b: Floats,
    as_iou: bool,
    out: Floats,
    step_a: int,
    step_b: int,
    start: int,
    stop: int,
) -> None:
    chosen, overlaps = np.empty(_TILE + LANES, np.int64), np.empty(_TILE + LANES)
    for tile in range(start // count_a, (stop - 1) // count_a + 1):
        left, done = tile * _TILE, tile * count_a
        width = min(_TILE, len(boxes_b) - left)
        table_b = box_table(boxes_b[left : left + width])
        for index in range(max(start - done, 0), min(stop - done, count_a)):
            count = 0
            for first in range(0, width, LANES):
                near = caps_meet(table_a, index, table_b, first)
                count = append_lanes(chosen, count, first, width, near)
            overlaps_with(table_a, index, table_b, chosen, count, as_iou, overlaps)
            for found in range(count):
                out[index * step_a + (left + chosen[found]) * step_b] = overlaps[found]


@kernel
def _fill_pairs(
    boxes_a: Floats, boxes_b: Floats, as_iou: bool, out: Floats, start: int, stop: int
) -> None:
    for first in range(start, stop, LANES):
        rows = simd.rows_from(first, stop)
        a, b = frames_of(boxes_a, rows), frames_of(boxes_b, rows)
        shared = intersection(simd, a, b)
        simd.scatter(out, rows, 0, over_union(simd, shared, a.area, b.area) if as_iou else shared)
