"""One box for an object that several windows saw, whole or in pieces."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._common.arrays import Flags, Floats
from ..boxes import area, intersection, iou
from ..detection import Detections

# A box that ends this near a window's edge may go on beyond it: a detector stops short.
_MARGIN = 20
# Two windows' boxes are of one object if they agree this well on the ground that both see.
_AGREEMENT = 0.3


class Seen(NamedTuple):
    """A window's `(x0, y0, x1, y1)` and its objects, in the whole raster's pixels."""

    bounds: Floats
    found: Detections


def merged(windows: Mapping[tuple[int, int], Seen], whole: Floats, overlap: int) -> Detections:
    """`windows` are keyed by row and column, and neighbours share at least `overlap` pixels."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    found = Detections.joined([each.found for each in windows.values()])
    counts = [len(each.found) for each in windows.values()]
    starts = dict(zip(windows, itertools.accumulate(counts, initial=0), strict=False))
    links = [np.empty((0, 2), int)]
    for (row, column), first in windows.items():
        for down, right in ((0, 1), (1, -1), (1, 0), (1, 1)):
            if (other := (row + down, column + right)) in windows:
                offsets = starts[row, column], starts[other]
                links.append(np.add(_same_objects(first, windows[other], whole), offsets))
    pairs = np.concatenate(links)
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(found), len(found)))
    total, group = connected_components(graph, directed=False)

    bounds = np.reshape([each.bounds for each in windows.values()], (-1, 4)).repeat(counts, axis=0)
    # The next window saw all that this piece shows, and what lies beyond it.
    depth = np.abs(found.boxes[:, [2, 3, 0, 1]] - bounds)
    cut = _room(found.boxes, bounds, whole) < _MARGIN
    shallow = np.asarray((cut & (depth < overlap - _MARGIN)).any(axis=1))
    order = np.argsort(group)
    firsts, boxes = np.searchsorted(group[order], np.arange(total)), found.boxes[order]
    union = np.hstack(
        [np.minimum.reduceat(boxes[:, :2], firsts), np.maximum.reduceat(boxes[:, 2:], firsts)]
    )
    # A piece may score as well as the whole, so the window with the most room round it leads.
    room = _room(union[group], bounds, whole).min(axis=1)
    leaders = np.lexsort((-found.scores, -room, shallow, group))[firsts]
    objects, pieced = found[leaders], room[leaders] < _MARGIN
    objects.boxes[pieced] = union[pieced]
    kept = np.flatnonzero(~shallow[leaders])
    return objects[kept[np.argsort(-objects.scores[kept], kind="stable")]]


def _room(boxes: Floats, bounds: Floats, whole: Floats) -> Floats:
    """From each side of a box to its window's. Nothing lies beyond the raster's own edge."""
    return np.where(bounds == whole, np.inf, (boxes - bounds) * (1, 1, -1, -1))


def _same_objects(first: Seen, second: Seen, whole: Floats) -> Floats:
    """`(P, 2)` rows of the boxes that are each other's best match."""
    low = np.tile(np.maximum(first.bounds[:2], second.bounds[:2]), 2)
    high = np.tile(np.minimum(first.bounds[2:], second.bounds[2:]), 2)
    a, b = (each.found.boxes.clip(low, high) for each in (first, second))
    rows, columns = (np.flatnonzero(area(each) > 0) for each in (a, b))
    if not (len(rows) and len(columns)):
        return np.empty((0, 2), int)
    a, b = a[rows, None], b[columns]
    agreement = iou(a, b) * (first.found.names[rows, None] == second.found.names[columns])
    # The box of an L's arm is a small part of the box of the L.
    cut = _cut(first, whole)[rows, None] | _cut(second, whole)[columns]
    within = cut & (intersection(a, b) >= _AGREEMENT * np.minimum(area(a), area(b)))
    agreement *= within | (agreement >= _AGREEMENT)
    best = agreement.argmax(axis=1)
    mutual = (agreement.argmax(axis=0)[best] == np.arange(len(rows))) & agreement.any(axis=1)
    return np.column_stack([rows[mutual], columns[best[mutual]]])


def _cut(window: Seen, whole: Floats) -> Flags:
    return np.asarray(_room(window.found.boxes, window.bounds, whole).min(axis=1) < _MARGIN)
