"""Boxes prepared for overlap, one field to a row, and the kernels that scan them.

Most pairs in real work are far apart. A scan first keeps the boxes whose bounding caps meet, and
runs the exact formula on those alone.
"""

import numpy as np
from numpy.typing import ArrayLike

from ._checks import BOX_HIGHEST, BOX_LOWEST, Floats, Indices, as_boxes, box_rows
from .kernels import simd
from .kernels.frames import Frame, frame
from .kernels.intersection import intersection, over_union
from .kernels.jit import inline, kernel
from .kernels.simd import LANES, Lanes

# Rows 0 to 11 are a Frame's fields. The cap is the one through the box's corners.
AREA, CAP_COS, CAP_SIN = 11, 12, 13
# Rounding in a dot product must not part two tiny caps that meet.
CAP_SLACK = 1e-14

# For each mask, the lanes that are set, moved to the front; and how many they are.
_MASKS = np.arange(1 << LANES)[:, None] >> np.arange(LANES) & 1
_SET_LANES = np.argsort(1 - _MASKS, axis=1, kind="stable").astype(np.int32)
_SET_COUNTS = _MASKS.sum(axis=1)


def checked_boxes(values: ArrayLike, name: str) -> Floats:
    """`as_boxes`, several times sooner when they are valid."""
    boxes = box_rows(values, name)
    return boxes if _all_valid(boxes) else as_boxes(boxes, name)


@kernel
def _all_valid(boxes: Floats) -> bool:
    valid = True
    for row in range(len(boxes)):
        for column in range(5):
            value = boxes[row, column]
            valid &= (value >= BOX_LOWEST[column]) & (value <= BOX_HIGHEST[column])
    return valid


@kernel
def box_table(boxes: Floats) -> Floats:
    """A column for each checked box, then spare columns that a whole vector may read."""
    # An odd number of cache lines to a row, so that the rows do not evict each other.
    table = np.empty((14, LANES * ((len(boxes) // LANES + 2) | 1)))
    for first in range(0, table.shape[1] if len(boxes) else 0, LANES):
        box = frames_of(boxes, simd.rows_from(first, len(boxes)))
        reach_squared = box.tan_x * box.tan_x + box.tan_y * box.tan_y
        cap_cos = 1 / simd.sqrt(1 + reach_squared)
        sizes = box.tan_x, box.tan_y, box.area, cap_cos, simd.sqrt(reach_squared) * cap_cos
        fields = box.ahead + box.right + box.up + sizes
        for row in range(14):
            simd.store(table, row * table.shape[1] + first, fields[row])
    return table


@inline
def frames_of(boxes: Floats, rows: Lanes) -> Frame:
    at = 5 * rows
    lon, lat = simd.gather(boxes, at, 0), simd.gather(boxes, at, 1)
    fov_x, fov_y = simd.gather(boxes, at, 2), simd.gather(boxes, at, 3)
    return frame(simd, lon, lat, fov_x, fov_y, simd.gather(boxes, at, 4))


@inline
def field(table: Floats, row: int, first: int) -> Lanes:
    return simd.load(table, row * table.shape[1] + first)


@inline
def cos_distance(table_a: Floats, index: int, table_b: Floats, first: int) -> Lanes:
    """From one box's centre to the centres of the `LANES` boxes from `first` on."""
    return (
        table_a[0, index] * field(table_b, 0, first)
        + table_a[1, index] * field(table_b, 1, first)
        + table_a[2, index] * field(table_b, 2, first)
    )


@inline
def caps_meet(table_a: Floats, index: int, table_b: Floats, first: int) -> Lanes:
    cos_reach = table_a[CAP_COS, index] * field(table_b, CAP_COS, first)
    cos_reach -= table_a[CAP_SIN, index] * field(table_b, CAP_SIN, first)
    return cos_distance(table_a, index, table_b, first) + CAP_SLACK > cos_reach


@inline
def append_lanes(chosen: Indices, count: int, first: int, stop: int, mask: Lanes) -> int:
    """Adds to `chosen` the columns from `first` on, short of `stop`, where `mask` holds."""
    bits = simd.bits(mask) & ((1 << min(stop - first, LANES)) - 1)
    simd.store(chosen, count, first + simd.astype(simd.load(_SET_LANES, bits * LANES), np.int64))
    return count + int(_SET_COUNTS[bits])


@inline
def _gather_frames(table: Floats, columns: Lanes) -> Frame:
    step = table.shape[1]
    return Frame(
        (
            simd.gather(table, columns, 0),
            simd.gather(table, columns, step),
            simd.gather(table, columns, 2 * step),
        ),
        (
            simd.gather(table, columns, 3 * step),
            simd.gather(table, columns, 4 * step),
            simd.gather(table, columns, 5 * step),
        ),
        (
            simd.gather(table, columns, 6 * step),
            simd.gather(table, columns, 7 * step),
            simd.gather(table, columns, 8 * step),
        ),
        simd.gather(table, columns, 9 * step),
        simd.gather(table, columns, 10 * step),
        simd.gather(table, columns, AREA * step),
    )


@inline
def _load_frames(table: Floats, first: int) -> Frame:
    return Frame(
        (field(table, 0, first), field(table, 1, first), field(table, 2, first)),
        (field(table, 3, first), field(table, 4, first), field(table, 5, first)),
        (field(table, 6, first), field(table, 7, first), field(table, 8, first)),
        field(table, 9, first),
        field(table, 10, first),
        field(table, AREA, first),
    )


@inline
def overlaps_with(
    table_a: Floats,
    index: int,
    table_b: Floats,
    chosen: Indices,
    count: int,
    as_iou: bool,
    out: Floats,
) -> None:
    """Writes to `out[:count]` one box's overlap with the columns `chosen[:count]`, which ascend."""
    a = _gather_frames(table_a, simd.splat(index))
    for done in range(0, count, LANES):
        if done + LANES <= count and chosen[done + LANES - 1] - chosen[done] == LANES - 1:
            b = _load_frames(table_b, chosen[done])
        else:
            b = _gather_frames(table_b, simd.gather(chosen, simd.rows_from(done, count), 0))
        shared = intersection(simd, a, b)
        simd.store(out, done, over_union(simd, shared, a.area, b.area) if as_iou else shared)
