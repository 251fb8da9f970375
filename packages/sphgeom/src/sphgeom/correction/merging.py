"""Which flat boxes in different views are one object: those that agree where views overlap."""

from collections import defaultdict

import numpy as np

from .._checks import Floats, Indices
from ..boxes import box_windows
from ..rotation import box_axes
from ..views import boxes_to_view
from .pairing import Pieces
from .refitting import rays_through

# Within the overlap, two boxes are one object from this IoU, if one lies this far inside the other.
# The IoU is low because a view that shows an object tilted has a loose box round it.
_LEAST_IOU, _LEAST_INSIDE = 0.2, 0.6
# A box this far from its view's edges, as a share of the view, is of a whole object. The other box
# must then lie mostly in that view, or it is a neighbour's that was drawn in one view alone.
_CLEAR, _LEAST_SHOWN = 0.03, 0.6
_GRID = np.stack(np.meshgrid(*[np.arange(0.5, 12) / 12] * 2), axis=-1).reshape(-1, 2)
_CORNERS = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
_PAIRS_AT_ONCE = 2048
# Of one box, the nearest first. A heap of boxes would otherwise take minutes.
_MOST_NEIGHBOURS = 64


def merge(pieces: Pieces, views: Floats, images: Indices, count: int) -> Indices:
    """Each piece's owner: one of the `count` exported objects, or a new one numbered from there.

    `views` and `images` are each piece's. No object has two pieces in one view.
    """
    is_new = pieces.owner < 0
    owner = np.where(is_new, count + np.arange(len(is_new)), pieces.owner)
    first, second = _neighbours(pieces, views, images)
    inside, shown = np.zeros((2, 2, len(first)))
    for start in range(0, len(first), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        for row, (a, b) in enumerate([(first[part], second[part]), (second[part], first[part])]):
            inside[row, part], shown[row, part] = _shares(
                pieces.bounds[a], views[a], pieces.bounds[b], views[b]
            )
    iou = inside.prod(axis=0) / np.maximum(inside.sum(axis=0) - inside.prod(axis=0), 1e-30)
    whole = (np.abs(pieces.bounds - 0.5).max(axis=1) < 0.5 - _CLEAR)[np.stack([second, first])]
    agreeing = np.flatnonzero(
        (iou >= _LEAST_IOU)
        & (inside.max(axis=0) >= _LEAST_INSIDE)
        & (~whole | (shown >= _LEAST_SHOWN)).all(axis=0)
    )

    members = defaultdict(list)
    for piece, own in enumerate(owner.tolist()):
        members[own].append(piece)
    for pair in agreeing[np.argsort(-iou[agreeing], kind="stable")]:
        kept, joined = sorted(owner[[first[pair], second[pair]]].tolist())
        both = members[kept] + members[joined]
        if joined >= count and len(set(pieces.view[both].tolist())) == len(both):
            owner[members.pop(joined)], members[kept] = kept, both
    added = owner >= count
    owner[added] = count + np.unique(owner[added], return_inverse=True)[1]
    return owner


def _neighbours(pieces: Pieces, views: Floats, images: Indices) -> tuple[Indices, Indices]:
    """Pairs of one image and class, at least one of them new, whose bounding caps meet."""
    groups = defaultdict(list)
    for piece, key in enumerate(zip(images.tolist(), pieces.names.tolist(), strict=True)):
        groups[key].append(piece)
    alike = {key: np.array(group) for key, group in groups.items()}
    corners = rays_through(pieces.bounds, _CORNERS, views)
    middles = rays_through(pieces.bounds, np.array([[0.5, 0.5]]), views)[:, 0]
    radii = np.arccos(np.einsum("npi,ni->np", corners, middles).min(axis=1).clip(-1, 1))
    pairs = [np.empty((2, 0), np.int64)]
    for piece in np.flatnonzero(pieces.owner < 0).tolist():
        others = alike[images[piece], pieces.names[piece]]
        apart = np.arccos((middles[others] @ middles[piece]).clip(-1, 1))
        near = np.flatnonzero(
            (pieces.view[others] != pieces.view[piece])
            & ((others > piece) | (pieces.owner[others] >= 0))
            & (apart < radii[others] + radii[piece])
        )
        others = others[near[np.argsort(apart[near])[:_MOST_NEIGHBOURS]]]
        pairs.append(np.stack([np.full(len(others), piece), others]))
    first, second = np.concatenate(pairs, axis=1)
    return first, second


def _shares(
    bounds: Floats, views: Floats, others: Floats, other_views: Floats
) -> tuple[Floats, Floats]:
    """Of each box's part in the other's view: the share in the other box, and its own share."""
    shared = np.empty((len(bounds), 4))
    distinct, which = np.unique(views, axis=0, return_inverse=True)
    for place, view in enumerate(distinct):
        shared[which == place] = boxes_to_view(other_views[which == place], view, (1, 1))
    part = np.hstack(
        [np.maximum(bounds[:, :2], shared[:, :2]), np.minimum(bounds[:, 2:], shared[:, 2:])]
    )
    seen = rays_through(part, _GRID, views) @ box_axes(other_views)
    windows = box_windows(other_views)[:, None, :2] * (1, -1)
    xy = 0.5 + seen[..., 1:] / np.maximum(seen[..., :1], 1e-9) / (2 * windows)
    in_view = ((xy >= 0) & (xy <= 1)).all(axis=2) & (part[:, 2:] > part[:, :2]).all(
        1, keepdims=True
    )
    in_box = in_view & ((xy >= others[:, None, :2]) & (xy <= others[:, None, 2:])).all(axis=2)
    sides = (part[:, 2:] - part[:, :2]) / np.maximum(bounds[:, 2:] - bounds[:, :2], 1e-12)
    shown = np.nan_to_num(sides.prod(axis=1)) * in_view.mean(axis=1)
    return in_box.sum(axis=1) / np.maximum(in_view.sum(axis=1), 1), shown
