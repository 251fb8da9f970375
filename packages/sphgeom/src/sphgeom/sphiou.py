"""SphIoU, the approximation of the Reprojection R-CNN paper (its equations 1 and 2).

It overlaps `lon ± fov_x/2` and `lat ± fov_y/2` as if they were flat, the shorter way round the
seam, and gives a patch the area `2·fov_x·sin(fov_y/2)`. A box over a pole is two patches: the part
up to 90°, and the rest, half a turn round. The patches' overlaps and areas are summed and divided
once, so identical boxes give 1.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._checks import Floats, as_box_pairs, as_boxes, check_result_size
from .kernels import simd
from .kernels.intersection import over_union
from .kernels.jit import inline, kernel
from .kernels.simd import LANES, Lanes
from .threads import run_in_chunks

# lon, fov_x, then the bottom and top of the main patch and of the one beyond the pole.
Patches: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]


def sph_iou(a: ArrayLike, b: ArrayLike) -> Floats:
    """The paper's SphIoU of each of N upright boxes with each of M, as `(N, M)`.

    It is here to reproduce the paper: `box_iou` is exact.

    >>> sph_iou([[178, 0, 20, 20]], [[-177, 0, 20, 20]]).round(9)
    array([[0.6]])
    """
    first, second = as_boxes(a, "a"), as_boxes(b, "b")
    tables = _table(first, "a"), _table(second, "b")
    shape = len(first), len(second)
    check_result_size("pairs of boxes", *shape)
    swapped = shape[1] < min(shape[0], LANES)  # short rows would leave most lanes empty
    if swapped:
        tables, shape = tables[::-1], shape[::-1]
    out = np.empty(shape)
    run_in_chunks(_fill_matrix, shape[0], 3 * shape[1], *tables, out)
    return np.ascontiguousarray(out.T) if swapped else out


def paired_sph_iou(a: ArrayLike, b: ArrayLike) -> Floats:
    """`sph_iou` of two lists of boxes, row by row, as `(N,)`."""
    first, second = as_box_pairs(a, b)
    out = np.empty(len(first))
    _fill_pairs(_table(first, "a"), _table(second, "b"), out)
    return out


def _table(boxes: Floats, name: str) -> Floats:
    """A row for each field of `Patches`, then the areas, with columns to spare."""
    if (row := first_rolled(boxes)) >= 0:
        raise ValueError(
            f"{name} row {row}: roll is {boxes[row, 4]:g}, but SphIoU is for upright boxes; "
            "use box_iou"
        )
    table = np.zeros((7, len(boxes) + LANES))
    _fill_table(boxes, table)
    return table


@kernel
def first_rolled(boxes: Floats) -> int:
    """The first of `(N, 5)` boxes that is not upright, or -1."""
    for row in range(len(boxes)):
        if abs(boxes[row, 4] - 180 * np.rint(boxes[row, 4] / 180)) > 1e-9:
            return row
    return -1


@kernel
def _fill_table(boxes: Floats, table: Floats) -> None:
    for row in range(len(boxes)):
        lon, lat, fov_x, fov_y, _ = boxes[row]
        bottom, top = lat - fov_y / 2, lat + fov_y / 2
        table[0, row], table[1, row] = lon - 360 * np.rint(lon / 360), fov_x
        table[2, row], table[3, row] = max(bottom, -90.0), min(top, 90.0)
        if top > 90:
            table[4, row], table[5, row] = 180 - top, 90
        elif bottom < -90:
            table[4, row], table[5, row] = -90, -180 - bottom
    for first in range(0, len(boxes), LANES):
        patches = _load(table, first)
        simd.store(table, 6 * table.shape[1] + first, _shared(patches, patches))


@inline
def _load(table: Floats, first: int) -> Patches:
    step = table.shape[1]
    return (
        simd.load(table, first),
        simd.load(table, first + step),
        simd.load(table, first + 2 * step),
        simd.load(table, first + 3 * step),
        simd.load(table, first + 4 * step),
        simd.load(table, first + 5 * step),
    )


@inline
def _band(bottom_a: Lanes, top_a: Lanes, bottom_b: Lanes, top_b: Lanes) -> Lanes:
    height = simd.minimum(top_a, top_b) - simd.maximum(bottom_a, bottom_b)
    return simd.sine(0.5 * simd.maximum(height, 0))


@inline
def _shared(a: Patches, b: Patches) -> Lanes:
    """In units of 2°, which the ratio cancels."""
    apart = abs(a[0] - b[0])
    apart = simd.minimum(apart, 360 - apart)
    narrower, reach = simd.minimum(a[1], b[1]), 0.5 * (a[1] + b[1])
    same_side = simd.maximum(simd.minimum(reach - apart, narrower), 0)
    area = same_side * _band(a[2], a[3], b[2], b[3])
    if simd.bits((a[5] > a[4]) | (b[5] > b[4])):
        far_side = simd.maximum(simd.minimum(reach - (180 - apart), narrower), 0)
        area += same_side * _band(a[4], a[5], b[4], b[5])
        area += far_side * (_band(a[2], a[3], b[4], b[5]) + _band(a[4], a[5], b[2], b[3]))
    return area


@inline
def _write_ious(
    a: Patches, area_a: Lanes, table_b: Floats, first: int, stop: int, out: Floats, offset: int
) -> None:
    area_b = simd.load(table_b, 6 * table_b.shape[1] + first)
    shared = simd.minimum(_shared(a, _load(table_b, first)), simd.minimum(area_a, area_b))
    ious = over_union(simd, shared, area_a, area_b)
    if first + LANES <= stop:
        simd.store(out, offset + first, ious)
    else:
        for lane in range(stop - first):
            out.flat[offset + first + lane] = simd.lane(ious, lane)


@kernel
def _fill_matrix(table_a: Floats, table_b: Floats, out: Floats, start: int, stop: int) -> None:
    count = out.shape[1]
    for row in range(start, stop):
        lon, fov_x, bottom, top, far_bottom, far_top, area = table_a[:, row]
        a = (
            simd.splat(lon),
            simd.splat(fov_x),
            simd.splat(bottom),
            simd.splat(top),
            simd.splat(far_bottom),
            simd.splat(far_top),
        )
        for first in range(0, count, LANES):
            _write_ious(a, simd.splat(area), table_b, first, count, out, row * count)


@kernel
def _fill_pairs(table_a: Floats, table_b: Floats, out: Floats) -> None:
    for first in range(0, len(out), LANES):
        area = simd.load(table_a, 6 * table_a.shape[1] + first)
        _write_ious(_load(table_a, first), area, table_b, first, len(out), out, 0)
