"""One box for an object that several windows saw, whole or in pieces."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._common.arrays import Floats
from ..boxes import iou
from ..detection import Detections

# A box that ends this near a window's edge may go on beyond it.
_MARGIN = 6
# Two windows' boxes are of one object if they agree this well on the ground that both see.
_AGREEMENT = 0.4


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
                links.append(np.add(_same_objects(first, windows[other]), offsets))
    pairs = np.concatenate(links)
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(found), len(found)))
    total, group = connected_components(graph, directed=False)

    bounds = np.reshape([each.bounds for each in windows.values()], (-1, 4)).repeat(counts, axis=0)
    cut = (np.abs(found.boxes - bounds) < _MARGIN) & (bounds != whole)
    # The next window saw all that this piece shows, and what lies beyond it.
    depth = np.abs(found.boxes[:, [2, 3, 0, 1]] - bounds)
    shallow = (cut & (depth < overlap - _MARGIN)).any(axis=1)
    # Each object's leader is its best whole box, or else its best piece.
    order = np.lexsort((-found.scores, shallow, cut.any(axis=1), group))
    firsts = np.searchsorted(group[order], np.arange(total))
    leaders, boxes = order[firsts], found.boxes[order]
    union = np.hstack(
        [np.minimum.reduceat(boxes[:, :2], firsts), np.maximum.reduceat(boxes[:, 2:], firsts)]
    )
    # A box may stop short of the edge by more than the margin. A deep piece beyond it shows that.
    pieced = np.bincount(group, cut.any(axis=1) & ~shallow, total) > 0
    pieced &= cut[leaders].any(axis=1) | (iou(union, found.boxes[leaders]) < 0.7)
    objects = found[leaders]
    objects.boxes[pieced] = union[pieced]
    kept = np.flatnonzero(~shallow[leaders])
    return objects[kept[np.argsort(-objects.scores[kept], kind="stable")]]


def _same_objects(first: Seen, second: Seen) -> Floats:
    """`(P, 2)` rows of the boxes that are each other's best match."""
    low = np.tile(np.maximum(first.bounds[:2], second.bounds[:2]), 2)
    high = np.tile(np.minimum(first.bounds[2:], second.bounds[2:]), 2)
    a, b = (each.found.boxes.clip(low, high) for each in (first, second))
    rows, columns = (np.flatnonzero((each[:, 2:] > each[:, :2]).all(axis=1)) for each in (a, b))
    if not (len(rows) and len(columns)):
        return np.empty((0, 2), int)
    alike = first.found.names[rows, None] == second.found.names[columns]
    agreement = iou(a[rows, None], b[columns]) * alike
    best = agreement.argmax(axis=1)
    mutual = agreement.argmax(axis=0)[best] == np.arange(len(rows))
    mutual &= agreement.max(axis=1) >= _AGREEMENT
    return np.column_stack([rows[mutual], columns[best[mutual]]])
