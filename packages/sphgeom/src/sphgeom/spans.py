"""Boxes on a grid of pixels, as runs along its rows: masks, and the paper's pixel integral.

A pixel is in a box if its centre is. Each edge of a box rules out one arc of a row, so a box costs
four arccosines a row however wide the grid is.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._checks import (
    WHOLE_SPHERE,
    Extent,
    Floats,
    Indices,
    Size,
    as_box_pairs,
    as_boxes,
    as_extent,
    as_size,
    check_result_size,
    extent_width,
    only_row,
)
from .boxes import box_windows
from .kernels import simd
from .kernels.jit import inline, kernel
from .kernels.simd import LANES
from .rotation import box_axes
from .threads import run_in_chunks

# The (row, first column, column past the last) of each run in reading order; where each box's runs
# start and end among them; and each box's area, in pixels of the equator.
Spans: TypeAlias = tuple[NDArray[np.int32], Indices, Floats]

_MOST_RUNS_IN_A_ROW = 5
# Rows of boxes held at a time, so that memory does not grow with the boxes.
_BLOCK_ROWS = 1 << 17
# In radians: a centre on an edge is inside, however it rounds.
_ON_EDGE = 1e-13


def box_mask(
    box: ArrayLike, size: Sequence[int], *, extent: ArrayLike | None = None
) -> NDArray[np.bool_]:
    """Which pixels of a panorama have their centres in `box`, as `(H, W)`."""
    shape = as_size(size)
    runs = box_spans(only_row(as_boxes(box, "box"), "box")[None], shape, as_extent(extent))[0]
    mask = np.zeros(shape, bool)
    for row, start, stop in runs.tolist():
        mask[row, start:stop] = True
    return mask


def pixel_iou(
    a: ArrayLike,
    b: ArrayLike,
    size: Sequence[int] = (512, 1024),
    *,
    extent: ArrayLike | None = None,
) -> Floats:
    """The IoU by counting pixels, each weighted by its area: `(N, M)`.

    It is the measure of the Reprojection R-CNN paper, and tends to `box_iou` as `size` grows. A box
    that holds no pixel's centre overlaps nothing. With `extent`, only what is within it counts.
    """
    first, second, shape = as_boxes(a, "a"), as_boxes(b, "b"), as_size(size)
    check_result_size("pairs of boxes", len(first), len(second))
    out, bounds = np.empty((len(first), len(second))), as_extent(extent)
    weights = _rows(shape[0], bounds[1], bounds[3])[1]
    for columns in _blocks(len(second), shape):
        spans_b = box_spans(second[columns], shape, bounds)
        for rows in _blocks(len(first), shape):
            block: Floats = np.empty_like(out[rows, columns])
            arguments = box_spans(first[rows], shape, bounds), spans_b, weights, False, block
            run_in_chunks(_fill_ious, len(block), 200 * block.shape[1], *arguments)
            out[rows, columns] = block
    return out


def paired_pixel_iou(
    a: ArrayLike,
    b: ArrayLike,
    size: Sequence[int] = (512, 1024),
    *,
    extent: ArrayLike | None = None,
) -> Floats:
    """`pixel_iou` of two lists of boxes, row by row, as `(N,)`."""
    (first, second), shape = as_box_pairs(a, b), as_size(size)
    out, bounds = np.empty((len(first), 1)), as_extent(extent)
    weights = _rows(shape[0], bounds[1], bounds[3])[1]
    for rows in _blocks(len(first), shape):
        spans = box_spans(first[rows], shape, bounds), box_spans(second[rows], shape, bounds)
        _fill_ious(*spans, weights, True, out[rows], 0, len(out[rows]))
    return out[:, 0]


def box_spans(boxes: Floats, size: Size, extent: Extent = WHOLE_SPHERE) -> Spans:
    """The runs of checked boxes."""
    runs = np.empty((len(boxes) * size[0] * _MOST_RUNS_IN_A_ROW, 3), np.int32)
    ends, areas = np.zeros(len(boxes) + 1, np.int64), np.zeros(len(boxes))
    sines, cosines = _rows(size[0], extent[1], extent[3])
    columns = math.radians(extent[0]), size[1] / math.radians(extent_width(extent)), size[1]
    _fill_spans(box_axes(boxes), box_windows(boxes), sines, cosines, *columns, runs, ends, areas)
    return runs[: ends[-1]], ends, areas


@functools.lru_cache(maxsize=4)
def _rows(height: int, south: float, north: float) -> tuple[Floats, Floats]:
    """The sine and cosine of each row's latitude."""
    lat = np.radians(north - (np.arange(height) + 0.5) * ((north - south) / height))
    return np.sin(lat), np.cos(lat)


def _blocks(count: int, size: Size) -> Iterator[slice]:
    step = max(1, _BLOCK_ROWS // size[0])
    return (slice(start, start + step) for start in range(0, count, step))


@inline
def _add_gap(gaps: Indices, count: int, start: int, stop: int) -> int:
    """Inserts a range of columns, keeping them in order of their starts."""
    at = count
    while at > 0 and gaps[at - 1, 0] > start:
        gaps[at, 0], gaps[at, 1] = gaps[at - 1, 0], gaps[at - 1, 1]
        at -= 1
    gaps[at, 0], gaps[at, 1] = start, stop
    return count + 1


@inline
def _fill_arcs(edges: Floats, sin_lat: Floats, cos_lat: Floats, first: int, arcs: Floats) -> None:
    """Half the arc that each edge rules out of the next `LANES` rows; infinite for a whole row."""
    rows = simd.rows_from(first, len(sin_lat))
    sine, cosine = simd.gather(sin_lat, rows, 0), simd.gather(cos_lat, rows, 0)
    for edge in range(4):
        swing, lift = edges[edge, 0] * cosine, edges[edge, 1] * sine + _ON_EDGE
        half = simd.atan2(simd.sqrt(simd.maximum((swing - lift) * (swing + lift), 0)), lift)
        simd.store(arcs, edge * LANES, simd.where(swing + lift < 0, math.inf, half))


@inline
def _row_gaps(
    edges: Floats, arcs: Floats, lane: int, per_radian: float, width: int, gaps: Indices
) -> int:
    """Lists the ranges of columns that the edges rule out. Returns how many, or -1 for all."""
    count = 0
    for edge in range(4):
        half, away = arcs[edge, lane], edges[edge, 2]
        if half == math.inf:
            return -1
        if half == 0:
            continue
        # The arc, and its copy a turn away if it runs past either side.
        for turn in range(-int(away + half > 2 * math.pi), 1 + (away < half)):
            middle = away + turn * 2 * math.pi
            start = max(math.floor((middle - half) * per_radian + 0.5), 0)
            stop = min(math.ceil((middle + half) * per_radian - 0.5), width)
            if start < stop:
                count = _add_gap(gaps, count, start, stop)
    return count


@kernel
def _fill_spans(
    axes: Floats,
    windows: Floats,
    sin_lat: Floats,
    cos_lat: Floats,
    west: float,
    per_radian: float,
    width: int,
    runs: NDArray[np.int32],
    ends: Indices,
    areas: Floats,
) -> None:
    # Each edge's inward normal: its level part, its upward part, and how far east of `west` it
    # points away from.
    edges, gaps, count = np.empty((4, 3)), np.empty((13, 2), np.int64), 0
    arcs = np.empty((4, LANES))
    for box in range(len(axes)):
        for edge in range(4):
            axis, tangent = 1 + edge // 2, windows[box, edge // 2]
            cosine = 1 / math.sqrt(1 + tangent * tangent)
            ahead, side = tangent * cosine, cosine if edge % 2 else -cosine
            x = ahead * axes[box, 0, 0] + side * axes[box, 0, axis]
            y = ahead * axes[box, 1, 0] + side * axes[box, 1, axis]
            edges[edge, 0] = math.hypot(x, y)
            edges[edge, 1] = ahead * axes[box, 2, 0] + side * axes[box, 2, axis]
            edges[edge, 2] = (math.atan2(-y, -x) - west) % (2 * math.pi)
        level = math.hypot(axes[box, 0, 0], axes[box, 1, 0])
        cap = 1 / math.sqrt(1 + windows[box, 0] ** 2 + windows[box, 1] ** 2) - _ON_EDGE
        first = -LANES
        for row in range(len(sin_lat) if windows[box, 2] > 0 else 0):
            if level * cos_lat[row] + axes[box, 2, 0] * sin_lat[row] < cap:
                continue
            if row >= first + LANES:
                first = row
                _fill_arcs(edges, sin_lat, cos_lat, first, arcs)
            found = _row_gaps(edges, arcs, row - first, per_radian, width, gaps)
            if found < 0:
                continue
            column, pixels = 0, 0
            for gap in range(_add_gap(gaps, found, width, width)):
                if gaps[gap, 0] > column:
                    runs[count, 0], runs[count, 1], runs[count, 2] = row, column, gaps[gap, 0]
                    count, pixels = count + 1, pixels + gaps[gap, 0] - column
                column = max(column, gaps[gap, 1])
            areas[box] += pixels * cos_lat[row]
        ends[box + 1] = count


@inline
def _shared_area(a: Spans, index_a: int, b: Spans, index_b: int, weights: Floats) -> float:
    """Walks two boxes' runs. It sums row by row as the areas were, so equal boxes give 1."""
    runs_a, i, stop_a = a[0], a[1][index_a], a[1][index_a + 1]
    runs_b, j, stop_b = b[0], b[1][index_b], b[1][index_b + 1]
    if (
        i == stop_a
        or j == stop_b
        or runs_a[i, 0] > runs_b[stop_b - 1, 0]
        or runs_b[j, 0] > runs_a[stop_a - 1, 0]
    ):
        return 0.0
    area, row, pixels = 0.0, 0, 0
    while i < stop_a and j < stop_b:
        row_a, row_b = runs_a[i, 0], runs_b[j, 0]
        a_ends_first = row_a < row_b
        if row_a == row_b:
            if row_a != row:
                area, row, pixels = area + pixels * weights[row], row_a, 0
            pixels += max(0, min(runs_a[i, 2], runs_b[j, 2]) - max(runs_a[i, 1], runs_b[j, 1]))
            a_ends_first = runs_a[i, 2] < runs_b[j, 2]
        i, j = i + a_ends_first, j + (not a_ends_first)
    return float(area + pixels * weights[row])


@kernel
def _fill_ious(
    a: Spans, b: Spans, weights: Floats, paired: bool, out: Floats, start: int, stop: int
) -> None:
    for row in range(start, stop):
        for column in range(out.shape[1]):
            other = row if paired else column
            shared = _shared_area(a, row, b, other, weights)
            out[row, column] = shared / (a[2][row] + (b[2][other] - shared)) if shared > 0 else 0.0
