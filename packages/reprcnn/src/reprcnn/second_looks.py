"""The second step: where to look again, so that a few views show the most proposals well."""

from collections.abc import Sequence

import numpy as np

from ._common.arrays import Size
from .looks import Look, View, quality
from .merging import LEAST_SCORE, Objects

# How many views are taken before each new merge. The sum keeps the whole within five plain passes,
# and later rounds correct the aim of earlier ones.
ROUNDS = (5, 5, 3)

# A view is this many times its proposal's size: one close, and one that takes in the neighbours.
_ZOOMS = (1.6, 3)
# From a normal lens, which keeps some context, to where a flat view's own stretching is too much.
_FOV_RANGE = (50, 130)
# Views of one place tell much the same, so their qualities add as a norm that is near the maximum.
_NORM = 4
_MOST_PROPOSALS = 60


def choose_views(objects: Objects, taken: Sequence[Look], count: int, size: Size) -> list[View]:
    """Up to `count` new views, each aimed at a proposal.

    Each in turn is the one that adds most to how well the proposals are seen, weighted by score.
    """
    rows = np.flatnonzero(objects.scores > 1.1 * LEAST_SCORE)[:_MOST_PROPOSALS]
    boxes, scores = objects.boxes[rows], objects.scores[rows]
    reach = np.tan(np.radians(boxes[:, 2:4].max(axis=1) / 2))
    fovs = np.degrees(2 * np.arctan(reach[:, None] * _ZOOMS)).clip(*_FOV_RANGE)
    aimed = (
        View((box[0], box[1], fov, fov), size)
        for box, both in zip(boxes.tolist(), fovs.tolist(), strict=True)
        for fov in both
    )
    candidates = [view for view in dict.fromkeys(aimed) if view not in taken]
    if not candidates:
        return []
    offered = quality(candidates, boxes).T ** _NORM
    known = (objects.views[rows] ** _NORM).sum(axis=1)
    chosen = []
    for _ in range(min(count, len(candidates))):
        best = int(((known + offered) ** (1 / _NORM) @ scores).argmax())
        chosen.append(candidates.pop(best))
        known += offered[best]
        offered = np.delete(offered, best, axis=0)
    return chosen
