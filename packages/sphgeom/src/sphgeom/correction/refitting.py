"""The spherical box that would be exported as given flat boxes, in one view or in several.

A box's four edges are moved by damped Gauss-Newton steps. Each step is the least that fits, so what
the flat boxes do not tell stays as it was: an edge beyond the view, the roll, and the proportions
of a box that is seen turned by 45°. Where views disagree, a small piece has little power to shrink
the box, since the part of an object that one view cuts off is seldom as tall as the whole.

A view that looks up or down shows objects turned, and then a flat box round an object is much
smaller than one round its box. There, a box drawn tight is taken to miss the corners.
"""

from contextlib import suppress

import numpy as np

from .._checks import Floats, Indices
from ..boxes import box_windows
from ..fitting import fit_vectors
from ..labels.formats.records import WIDEST
from ..labels.model import Flags
from ..points import from_vectors, to_vectors
from ..rotation import box_axes
from ..views import boxes_to_view

# A side this near the view's edge, as a share of the view, is cut by it: a mouse stops short.
_CUT = 0.004
_STEPS, _DAMPING, _NUDGE, _LONGEST_STEP = 16, 0.5, 1e-5, 20.0
# A view tells where an edge is if its flat box moves at least this fast when the edge does.
_TELLS = 0.3
_FAINT = 0.3
_LEAST_TRUST = 0.02
_WIDE_VIEW = 178.0
# The share of each edge that is left of a box without its corners. A regular octagon has 0.41, and
# COCO's masks are fitted best from 0.3 to 0.55.
_ROUNDED = 0.5
_OUTWARD = np.array([-1.0, -1, 1, 1])
_TURN = np.radians(np.arange(0, 360, 11.25))
_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)]).round(15)


def cut_sides(bounds: Floats) -> Flags:
    """Which of each xyxy, in fractions of its view, lie on the view's edge."""
    return np.asarray((bounds - 0.5) * _OUTWARD >= 0.5 - _CUT)


def rays_through(bounds: Floats, shares: Floats, views: Floats) -> Floats:
    """`(N, P, 3)` unit vectors to the points that lie `shares` of the way across each flat box."""
    xy = bounds[:, None, :2] + shares * (bounds[:, None, 2:] - bounds[:, None, :2])
    plane = (2 * xy - 1) * box_windows(views)[:, None, :2] * (1, -1)
    axes = box_axes(views).transpose(0, 2, 1)
    rays = axes[:, :1] + plane @ axes[:, 1:]
    return np.asarray(rays / np.linalg.norm(rays, axis=2, keepdims=True))


def refit(before: Floats, owner: Indices, bounds: Floats, views: Floats) -> Floats:
    """Boxes for objects that were `before`, which is NaN for a new one.

    Each flat box has its `bounds` in fractions of its square view, and the row of its `owner`.
    """
    cut, wanted = cut_sides(bounds), _angles(bounds, views[:, 2:3])
    is_new, start = np.isnan(before[:, 0]), before.copy()
    # A side pulled in from behind the camera gives no gradient, so that box starts afresh.
    old = np.flatnonzero(~is_new[owner])
    square, rounded = (
        _reach(before[owner[old], None], views[old], cut[old], np.full(len(old), share))[:, 0]
        for share in (1.0, _ROUNDED)
    )
    afresh = is_new.copy()
    afresh[owner[old[(square > _WIDE_VIEW / 2 - 1e-6).any(axis=1)]]] = True
    # A box that is made tighter loses its corners first, and only then its size.
    tightened = (square - wanted[old]).sum(axis=1) / (square - rounded).sum(axis=1).clip(min=1e-9)
    shares = np.full(len(owner), _ROUNDED)
    shares[old] = 1 - (1 - _ROUNDED) * np.nan_to_num(tightened).clip(0, 1)
    start[afresh] = _round_ellipses(owner, bounds, views, np.flatnonzero(afresh))

    # No thinner than twice its own proportions or its flat boxes': a turned box would fold up.
    sides = wanted[:, :2] + wanted[:, 2:]
    thinnest = start[:, 2:4].min(axis=1) / np.maximum(start[:, 2:4].max(axis=1), 1e-12)
    np.minimum.at(thinnest, owner, sides.min(axis=1) / sides.max(axis=1))
    areas, largest = sides.prod(axis=1), np.zeros(len(start))
    np.maximum.at(largest, owner, areas)
    trust = ((areas / largest[owner]) ** 4).clip(min=_LEAST_TRUST)
    # Where an upright view shows much of an object, it says more than a guess at its shape does.
    upright = np.abs(views[:, 1]) < 1e-6
    shares[upright | np.isin(owner, owner[upright & (areas > largest[owner] / 2)])] = 1
    capped = afresh & (start[:, 2:4] >= WIDEST).any(axis=1)
    edges = np.tile(start[:, 2:4] / 2, 2)  # outward from the centre: left, bottom, right, top
    for _ in range(_STEPS):
        trials = _boxes(start, edges[:, None] + _NUDGE * np.eye(5, 4, -1))
        steps = _steps(_reach(trials[owner], views, cut, shares), wanted, cut, trust, owner)
        edges += ~capped[:, None] * steps.clip(-_LONGEST_STEP, _LONGEST_STEP)
        fovs = edges[:, :2] + edges[:, 2:]
        floor = (thinnest * fovs.max(axis=1) / 2).clip(min=1e-6)[:, None]
        edges += np.tile(fovs.clip(floor, WIDEST) - fovs, 2) / 2
    return _boxes(start, edges[:, None])[:, 0]


def _steps(reached: Floats, wanted: Floats, cut: Flags, trust: Floats, owner: Indices) -> Floats:
    """How far outward each object's edges move. A flat box pulls inward only by its `trust`."""
    short = np.nan_to_num(wanted - reached[:, 0])
    slopes = np.nan_to_num(reached[:, 1:] - reached[:, :1]) / _NUDGE  # of sides, by edge
    beyond = cut & (short <= 0)  # the object may go on past the view
    slopes = np.where(beyond[:, None], 0, slopes).clip(-4, 4)
    slopes *= np.linalg.norm(slopes, axis=2, keepdims=True) >= _TELLS
    weighted = slopes * np.where(short > 0, 1, trust[:, None])[:, None]

    def by_object(values: Floats) -> Floats:
        sums = np.zeros((owner.max() + 1, *values.shape[1:]))
        np.add.at(sums, owner, values)
        return sums

    normal = by_object(weighted @ slopes.transpose(0, 2, 1))
    # Damped by the mean weight, so that an edge which only a small piece shows moves as fast.
    weight = (normal.diagonal(0, 1, 2) + 1e-9) / (by_object((slopes**2).sum(axis=2)) + 1e-9)
    scale = weight**-0.5
    powers, moves = np.linalg.eigh(normal * scale[:, None] * scale[..., None])
    pulls = np.einsum("ne,nem->nm", by_object(weighted @ short[..., None])[..., 0] * scale, moves)
    # A move that hardly changes the flat boxes would magnify a slip of the mouse.
    lengths = np.where(powers >= _FAINT**2, pulls / (powers + _DAMPING**2), 0)
    return np.asarray(np.einsum("nem,nm->ne", moves, lengths) * scale)


def _boxes(start: Floats, edges: Floats) -> Floats:
    """`(N, T, 5)` boxes whose `(N, T, 4)` edges are so many degrees out from `start`'s centres."""
    shifts = ((edges[..., 2:] - edges[..., :2]) / 2).clip(-90, 90)
    centres = from_vectors(to_vectors(shifts) @ box_axes(start).transpose(0, 2, 1))
    lon, lat, roll = start[:, 0, None], start[:, 1, None], start[:, 4, None]
    # On a pole, longitude turns a box as roll does, and the least shift could spin it.
    spin = np.sign(lat) * ((centres[..., 0] - lon + 180) % 360 - 180) * _is_on_pole(start)[:, None]
    fovs = (edges[..., :2] + edges[..., 2:]).clip(0, WIDEST)
    return np.concatenate([centres, fovs, (roll - spin)[..., None]], axis=2)


def _is_on_pole(boxes: Floats) -> Flags:
    return np.asarray(90 - np.abs(boxes[:, 1]) < 0.1 * boxes[:, 2:4].min(axis=1))


def _angles(bounds: Floats, fov: Floats) -> Floats:
    """How many degrees outward from the middle of the view each side of a flat box is."""
    plane = (2 * bounds - 1) * _OUTWARD * np.tan(np.radians(fov) / 2)
    return np.asarray(np.degrees(np.arctan(plane)))


def _reach(trials: Floats, views: Floats, cut: Flags, shares: Floats) -> Floats:
    """`_angles` of `(N, T, 5)` boxes in their views, with the middle `shares` of their edges.

    Sides that are not `cut` may pass the view's edge.
    """
    reached = np.empty((*trials.shape[:2], 4))
    distinct, which = np.unique(views, axis=0, return_inverse=True)

    def seen(rows: Indices, view: Floats) -> Floats:
        bounds = _bounds(trials[rows].reshape(-1, 5), shares[rows].repeat(trials.shape[1]), view)
        return _angles(bounds, np.tile(view[2:4], 2)).reshape(len(rows), -1, 4)

    for place, view in enumerate(distinct):
        rows = np.flatnonzero(which == place)
        reached[rows] = seen(rows, view)
        over = ~cut[rows] & ~(reached[rows, 0] < view[2] / 2 - 1e-9)
        for axis in (0, 1):  # one way at a time: what lies past the other edges was not seen
            sides, wide = over & (np.arange(4) % 2 == axis), view.copy()
            wide[2 + axis] = _WIDE_VIEW
            if len(some := rows[any_side := sides.any(axis=1)]):
                reached[some] = np.where(sides[any_side, None], seen(some, wide), reached[some])
    return reached


def _bounds(boxes: Floats, shares: Floats, view: Floats) -> Floats:
    """Without its corners a box is a cross, of one narrower box and one lower."""
    if (shares == 1).all():
        return boxes_to_view(boxes, view, (1, 1))
    arms = np.stack([boxes, boxes])
    lesser = 2 * np.degrees(np.arctan(box_windows(boxes)[:, :2] * shares[:, None]))
    arms[0, :, 2], arms[1, :, 3] = lesser.T
    both = boxes_to_view(arms.reshape(-1, 5), view, (1, 1)).reshape(2, -1, 4)
    return np.hstack([np.fmin(*both)[:, :2], np.fmax(*both)[:, 2:]])


def _round_ellipses(owner: Indices, bounds: Floats, views: Floats, objects: Indices) -> Floats:
    """For `objects`, the upright box round the ellipses in their flat boxes, square where cut."""
    order = np.argsort(owner, kind="stable")
    firsts, counts = np.searchsorted(owner[order], objects), np.bincount(owner)[objects]
    boxes = np.empty((len(objects), 5))
    for count in np.unique(counts).tolist():
        rows = order[firsts[counts == count, None] + np.arange(count)].ravel()
        facing = np.hstack([_CIRCLE < 0, _CIRCLE > 0])
        squared = (cut_sides(bounds[rows])[:, None] & facing).any(axis=2, keepdims=True)
        rim = np.where(squared, _CIRCLE / np.abs(_CIRCLE).max(axis=1, keepdims=True), _CIRCLE)
        rays = rays_through(bounds[rows], (rim + 1) / 2, views[rows])
        fitted = _fit(rays.reshape(-1, count * len(_CIRCLE), 3))
        polar = _is_on_pole(fitted)  # no way is up there, so it lies as it was drawn
        fitted[polar, 0] = views[rows[::count][polar], 0]
        fitted[polar, 1] = np.copysign(90, fitted[polar, 1])
        fitted[polar, 2:4] = fitted[polar, 2:4].min(axis=1, keepdims=True) / 2
        boxes[counts == count] = fitted
    return boxes


def _fit(sets: Floats) -> Floats:
    """`fit_vectors`, but a set beyond a hemisphere gets its spread about its middle, capped."""
    with suppress(ValueError):
        return fit_vectors(sets)
    if len(sets) > 1:
        return np.concatenate([_fit(half) for half in np.array_split(sets, 2)])
    box = np.array([[*from_vectors(sets[0].mean(axis=0)), 0, 0, 0]])
    spread = 2 * np.abs(from_vectors(sets[0] @ box_axes(box)[0])).max(axis=0)
    box[0, 2:4] = spread.clip(max=WIDEST)
    return box
