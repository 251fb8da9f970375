"""Non-maximum suppression on the sphere."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._box_table import (
    AREA,
    CAP_COS,
    CAP_SIN,
    CAP_SLACK,
    append_lanes,
    box_table,
    caps_meet,
    checked_boxes,
    cos_distance,
    field,
    overlaps_with,
)
from ._checks import Floats, Indices, as_floats
from .kernels import simd
from .kernels.jit import inline, kernel
from .kernels.simd import LANES
from .overlap import box_iou

Overlap = Callable[[Floats, Floats], Floats]

# Fewer boxes than this are scanned sooner than they are sorted into a grid.
_WORTH_A_GRID = 400


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    labels: ArrayLike | None = None,
    *,
    overlap: Overlap = box_iou,
) -> Indices:
    """The indices of the boxes kept, best first, with ties in the order given.

    A box is dropped if its IoU with a better one that was kept is strictly above `iou_threshold`.
    With `labels`, numbers or names, only boxes of one label compete. `overlap` may be `sph_iou`,
    `pixel_iou` or any function of that form. Memory is linear in the boxes.

    >>> nms([[179, 0, 20, 20], [-179, 0, 20, 20], [0, 0, 20, 20]], [0.8, 0.9, 0.7], 0.5)
    array([1, 2])
    """
    checked, ranking = checked_boxes(boxes, "boxes"), as_floats(scores, "scores")
    count, names = len(checked), None if labels is None else np.asarray(labels)
    for name, values in (("scores", ranking), ("labels", names)):
        if values is not None and values.shape != (count,):
            raise ValueError(f"{name} must have shape ({count},), not {values.shape}")
    if not 0 <= iou_threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, not {iou_threshold}")
    order = (-ranking).argsort(kind="stable")
    if count and math.isnan(ranking[order[-1]]):
        raise ValueError(f"scores row {np.isnan(ranking).argmax()} is NaN")
    groups = [order]
    if names is not None:
        numbers = np.unique(names, return_inverse=True)[1][order]
        groups = np.split(order[numbers.argsort(kind="stable")], np.bincount(numbers).cumsum()[:-1])

    kept = np.zeros(count, bool)
    for waiting in groups:
        if overlap is box_iou:
            _suppress(checked, waiting, float(iou_threshold), kept)
            continue
        while len(waiting):
            best, waiting = waiting[0], waiting[1:]
            kept[best] = True
            waiting = waiting[~(overlap(checked[best, None], checked[waiting])[0] > iou_threshold)]
    return order[kept[order]]


@inline
def _cell(degrees: float, span: float, cells: int) -> int:
    return min(max(int(degrees * (cells / span)), 0), cells - 1)


@kernel
def _sort_into_grid(
    boxes: Floats, order: Indices, bands: int, cells: int
) -> tuple[Floats, Indices, Indices]:
    """The boxes by latitude band, then longitude cell; the place of each; each cell's first."""
    places, firsts = np.empty(len(order), np.int64), np.zeros(bands * cells + 2, np.int64)
    for rank in range(len(order)):
        lon, lat = boxes[order[rank], 0], boxes[order[rank], 1]
        places[rank] = _cell(lat + 90, 180, bands) * cells + _cell(lon % 360, 360, cells)
        firsts[places[rank] + 2] += 1
    for cell in range(2, len(firsts)):
        firsts[cell] += firsts[cell - 1]
    in_grid = np.empty((len(order), 5))
    for rank in range(len(order)):
        cell = places[rank] + 1
        places[rank], firsts[cell] = firsts[cell], firsts[cell] + 1
        for column in range(5):
            in_grid[places[rank], column] = boxes[order[rank], column]
    return in_grid, places, firsts


@inline
def _radius(table: Floats, column: int) -> float:
    return math.degrees(math.atan2(table[CAP_SIN, column], table[CAP_COS, column])) + 1e-5


@inline
def _runs_near(
    lon: float, lat: float, reach: float, bands: int, cells: int, firsts: Indices, runs: Indices
) -> int:
    """Fills `runs` with ranges of boxes that hold all within `reach` degrees. Returns how many."""
    west, east, count = 0, cells - 1, 0
    if abs(lat) + reach < 89.9:
        half = math.degrees(math.asin(math.sin(math.radians(reach)) / math.cos(math.radians(lat))))
        west, east = _cell((lon - half) % 360, 360, cells), _cell((lon + half) % 360, 360, cells)
    for band in range(_cell(lat + 90 - reach, 180, bands), _cell(lat + 90 + reach, 180, bands) + 1):
        at = band * cells
        if west > east:
            runs[count, 0], runs[count, 1] = firsts[at], firsts[at + east + 1]
            count += 1
        runs[count, 0] = firsts[at + west]
        runs[count, 1] = firsts[at + (cells if west > east else east + 1)]
        count += 1
    return count


@inline
def _append_rivals(
    table: Floats,
    waiting: Floats,
    best: int,
    threshold: float,
    run: Indices,
    chosen: Indices,
    count: int,
) -> int:
    """Adds to `chosen` the boxes of a run that are near enough, and alike enough in area."""
    ratio, area = threshold * (1 - 1e-9), table[AREA, best]
    for first in range(run[0], run[1], LANES):
        areas = simd.load(waiting, first)
        possible = (areas > ratio * area) & (ratio * areas < area)
        if threshold >= 0.5:  # a box that holds over half of another holds its centre
            nearer = simd.maximum(field(table, CAP_COS, first), table[CAP_COS, best])
            possible &= cos_distance(table, best, table, first) + CAP_SLACK > nearer
        else:
            possible &= caps_meet(table, best, table, first)
        count = append_lanes(chosen, count, first, run[1], possible)
    return count


@kernel
def _suppress(boxes: Floats, order: Indices, threshold: float, kept: NDArray[np.bool_]) -> None:
    """Marks in `kept` the survivors among the rows `order`, which are best first."""
    total, bands, cells = len(order), 1, 1
    if total >= _WORTH_A_GRID:
        spans = 0.0
        for row in order:
            spans += max(boxes[row, 2], boxes[row, 3])
        bands = int(min(math.sqrt(total) / 4, 1 + 360 * total / spans))
        cells = total // bands
    in_grid, places, firsts = _sort_into_grid(boxes, order, bands, cells)
    table, runs = box_table(in_grid), np.empty((2 * bands, 2), np.int64)
    chosen, overlaps = np.empty(table.shape[1], np.int64), np.empty(table.shape[1])
    # The areas of the boxes not yet kept or dropped; NaN, which fails every test, for the rest.
    waiting, widest = np.empty(table.shape[1]), 0.0
    for column in range(total):
        waiting[column] = table[AREA, column]
        if cells > 1 and threshold < 0.5:
            widest = max(widest, _radius(table, column))
    for rank in range(total):
        best = places[rank]
        if math.isnan(waiting[best]):
            continue
        kept[order[rank]], waiting[best] = True, np.nan
        runs[0, 0], runs[0, 1], run_count, count = best + 1, total, 1, 0
        if cells > 1:
            lon, lat, reach = in_grid[best, 0] % 360, in_grid[best, 1], _radius(table, best)
            run_count = _runs_near(lon, lat, reach + widest, bands, cells, firsts, runs)
        for run in range(run_count):
            count = _append_rivals(table, waiting, best, threshold, runs[run], chosen, count)
        if count:
            overlaps_with(table, best, table, chosen, count, True, overlaps)
        for found in range(count):
            if overlaps[found] > threshold:
                waiting[chosen[found]] = np.nan
