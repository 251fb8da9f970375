"""The gap between two boxes, and the gradients of that gap and of their IoU.

A box moves by turning and by opening its two fields of view. A `Slope` is a quantity's change per
radian of each. Vectors called local are `(ahead, right, up)` in the box's own frame.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from numba.extending import overload

from sphgeom.kernels.frames import Frame, Triple, dot, negated, plus, scaled
from sphgeom.kernels.intersection import clip_edge, intersection, over_union, seen_from
from sphgeom.kernels.jit import inline
from sphgeom.kernels.simd import Lanes

from .boxes import WIDEST_FOV, Box, framed

# In radians. Closer points than this have no direction from one to the other but rounding.
_TOUCHING = 1e-12
# A higher IoU is 1 but for rounding, which is largest on slivers.
_IDENTICAL = 1 - 1e-10

Result = TypeVar("Result")


class Slope(NamedTuple):
    """`turn` is local: its dot product with an axis is the change on turning about that axis."""

    turn: Triple
    fov_x: Lanes
    fov_y: Lanes


class _Approach(NamedTuple):
    """A point of each of two boxes, and the cosine of the angle between them."""

    cosine: Lanes
    own: Triple
    other: Triple


def _both(
    xp: Any, step: Callable[..., Result], first: Any, second: Any, shared: tuple[Any, ...]
) -> tuple[Result, Result]:
    """`step(xp, case, *shared)` for two cases. Tensors take both at once, in half the launches."""
    found: tuple[Result, Result] = xp.unstack(step(xp, xp.stack(first, second), *shared))
    return found


def _in_turn(xp: Any, step: Any, first: Any, second: Any, shared: Any) -> Any:
    return step(xp, first, *shared), step(xp, second, *shared)


overload(_both, jit_options={"forceinline": True, "_nrt": False}, strict=False)(lambda *_: _in_turn)


@inline
def _unit(xp: Any, vector: Triple) -> Triple:
    return scaled(vector, 1 / xp.sqrt(dot(vector, vector)))


@inline
def _cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _choose(xp: Any, mask: Lanes, a: Triple, b: Triple) -> Triple:
    return xp.where(mask, a[0], b[0]), xp.where(mask, a[1], b[1]), xp.where(mask, a[2], b[2])


@inline
def _to_local(box: Frame, vector: Triple) -> Triple:
    return dot(vector, box.ahead), dot(vector, box.right), dot(vector, box.up)


@inline
def _to_world(box: Frame, local: Triple) -> Triple:
    sideways = plus(scaled(box.right, local[1]), scaled(box.up, local[2]))
    return plus(scaled(box.ahead, local[0]), sideways)


@inline
def _chord(xp: Any, span: tuple[Lanes, Lanes], offset: Lanes, half: Lanes) -> Triple:
    """From start to end of a part of the edge `(1, offset, s·half)`, both as unit vectors."""
    start, end = span[0] * half, span[1] * half
    level = 1 + offset * offset
    near, far = 1 / xp.sqrt(level + start * start), 1 / xp.sqrt(level + end * end)
    inside = span[0] < span[1]
    ahead = xp.where(inside, far - near, 0.0)
    return ahead, ahead * offset, xp.where(inside, end * far - start * near, 0.0)


@inline
def _edge_chord(xp: Any, edge: tuple[Triple, Triple, Lanes, Lanes], centre: Triple) -> Triple:
    """`edge` is its offset and direction as the other box sees them, and then in its own frame."""
    return _chord(xp, clip_edge(xp, centre, edge[0], edge[1]), edge[2], edge[3])


@inline
def _opposite_chords(
    xp: Any, edge: tuple[Triple, Triple, Lanes, Lanes], centre: Triple
) -> tuple[Triple, Triple]:
    opposite = negated(edge[0]), negated(edge[1]), -edge[2], -edge[3]
    return _both(xp, _edge_chord, edge, opposite, (centre,))


@inline
def _shared_slope(xp: Any, box: Frame, other: Frame) -> Slope:
    """How the shared area changes: by what the box's edges sweep inside the other box.

    Turning about an axis, an arc sweeps the dot product of that axis with its chord. Opening a
    field of view turns two edges, each about its own direction and by half as much.
    """
    centre, width, height = seen_from(other, box)
    x, y = box.tan_x, box.tan_y
    edges = (width, height, x, y), (height, negated(width), y, -x)
    (right, left), (top, bottom) = _both(xp, _opposite_chords, edges[0], edges[1], (centre,))
    sides, ends = plus(right, left), plus(top, bottom)
    turn = plus(sides, (ends[0], ends[2], ends[1]))
    return Slope(turn, 0.5 * (right[2] - left[2]), 0.5 * (bottom[2] - top[2]))


@inline
def _iou_slope(xp: Any, box: Frame, other: Frame, shared: Lanes) -> Slope:
    both = box.area + other.area
    union = both - shared
    # Identical boxes are at the peak, where every one-sided slope points back: none is right.
    sloping = (shared > 0) & (shared < _IDENTICAL * union)
    per_shared = xp.where(sloping, both / union / union, 0.0)
    per_area = xp.where(sloping, shared / union / union, 0.0)
    per_tangent = 2 * per_area / xp.sqrt(1 + box.tan_x * box.tan_x + box.tan_y * box.tan_y)
    slope = _shared_slope(xp, box, other)
    return Slope(
        scaled(slope.turn, per_shared),
        slope.fov_x * per_shared - box.tan_y * per_tangent,
        slope.fov_y * per_shared - box.tan_x * per_tangent,
    )


@inline
def _along_edge(xp: Any, ahead: Lanes, out: Lanes, along: Lanes, offset: Lanes, half: Lanes) -> Any:
    """The `t <= half` for which `(1, offset, t)` is nearest a local point with `along >= 0`."""
    toward = (ahead + out * offset) / (1 + offset * offset)
    return xp.where(along < half * toward, along / toward, half)


@inline
def _closer(xp: Any, a: _Approach, b: _Approach) -> _Approach:
    first = a.cosine >= b.cosine
    return _Approach(
        xp.where(first, a.cosine, b.cosine),
        _choose(xp, first, a.own, b.own),
        _choose(xp, first, a.other, b.other),
    )


@inline
def _approach_point(xp: Any, point: Triple, box: Frame) -> _Approach:
    """The point of a box that is nearest a local unit vector."""
    folded = ahead, x, y = point[0], abs(point[1]), abs(point[2])
    one = xp.full_like(x, 1.0)
    side = _unit(xp, (one, box.tan_x, _along_edge(xp, ahead, x, y, box.tan_x, box.tan_y)))
    end = _unit(xp, (one, _along_edge(xp, ahead, y, x, box.tan_y, box.tan_x), box.tan_y))
    own = _choose(xp, dot(side, folded) > dot(end, folded), side, end)
    own = _choose(xp, (x <= box.tan_x * ahead) & (y <= box.tan_y * ahead), folded, own)
    unfolded = own[0], xp.copysign(own[1], point[1]), xp.copysign(own[2], point[2])
    return _Approach(dot(own, folded), unfolded, point)


@inline
def _approach_ends(xp: Any, middle: Triple, half: Triple, box: Frame) -> _Approach:
    ends = _both(xp, _approach_point, plus(middle, half), plus(middle, negated(half)), (box,))
    return _closer(xp, *ends)


@inline
def _approach_corners(xp: Any, boxes: tuple[Frame, Frame]) -> _Approach:
    """The second box's nearest corner, and the point of the first that it is nearest."""
    box, other = boxes
    scale = 1 / xp.sqrt(1 + other.tan_x * other.tan_x + other.tan_y * other.tan_y)
    centre = scaled(_to_local(box, other.ahead), scale)
    width = scaled(_to_local(box, other.right), scale * other.tan_x)
    height = scaled(_to_local(box, other.up), scale * other.tan_y)
    right, left = plus(centre, width), plus(centre, negated(width))
    best = _closer(xp, *_both(xp, _approach_ends, right, left, (height, box)))
    return _Approach(best.cosine, _to_world(box, best.own), _to_world(box, best.other))


@inline
def _gap(xp: Any, box: Frame, other: Frame) -> tuple[Lanes, Slope]:
    """The angle between boxes that do not cross. One of its ends is always a corner."""
    forth, back = _both(xp, _approach_corners, (box, other), (other, box), ())
    best = _closer(xp, forth, _Approach(back.cosine, back.other, back.own))
    normal = _cross(best.own, best.other)
    sine = xp.sqrt(dot(normal, normal))

    # Boxes that touch are drawn on towards each other's centres.
    normal = _choose(xp, sine > _TOUCHING, normal, _cross(best.own, other.ahead))
    length = xp.sqrt(dot(normal, normal))
    normal = scaled(_to_local(box, normal), xp.where(length > _TOUCHING, 1 / length, 0.0))
    # The gap closes as fast as its end on this box moves along it.
    end = _to_local(box, best.own)
    along = _cross(normal, end)
    fov_x = end[1] * along[1] * (box.tan_x + 1 / box.tan_x)
    fov_y = end[2] * along[2] * (box.tan_y + 1 / box.tan_y)
    return xp.atan2(sine, best.cosine), Slope(negated(normal), -0.5 * fov_x, -0.5 * fov_y)


@inline
def _plus_where(xp: Any, mask: Lanes, a: Slope, b: Slope, factor: float) -> Slope:
    return Slope(
        _choose(xp, mask, plus(a.turn, scaled(b.turn, factor)), a.turn),
        xp.where(mask, a.fov_x + b.fov_x * factor, a.fov_x),
        xp.where(mask, a.fov_y + b.fov_y * factor, a.fov_y),
    )


@inline
def _per_degree(xp: Any, given: Box, box: Box, slope: Slope) -> Box:
    """By each of the box's numbers. A field of view that was clamped changes nothing."""
    sin_lat, cos_lat = xp.sincos(box[1])
    sin_roll, cos_roll = xp.sincos(box[4])
    roll, right, up = scaled(slope.turn, math.pi / 180)
    return (
        sin_lat * roll + cos_lat * (sin_roll * right + cos_roll * up),
        sin_roll * up - cos_roll * right,
        xp.where((box[2] > 1e-100) & (given[2] <= WIDEST_FOV), slope.fov_x * (math.pi / 180), 0.0),
        xp.where((box[3] > 1e-100) & (given[3] <= WIDEST_FOV), slope.fov_y * (math.pi / 180), 0.0),
        roll,
    )


@inline
def closeness(
    xp: Any, first: Box, second: Box, with_gap: bool, with_gradient: bool
) -> tuple[Lanes, Box]:
    """The IoU, less any gap as a share of 180° if asked; and its gradient in the first box.

    Both are NaN if either box is not finite.
    """
    (a, box, first_finite), (b, _, second_finite) = _both(xp, framed, first, second, ())
    shared = intersection(xp, a, b)
    value = over_union(xp, shared, a.area, b.area)
    zero = xp.full_like(value, 0.0)
    slope = _iou_slope(xp, a, b, shared) if with_gradient else Slope((zero, zero, zero), zero, zero)
    if with_gap:
        gap, gap_slope = _gap(xp, a, b)
        value = xp.where(shared > 0, value, gap * (-1 / math.pi))
        slope = _plus_where(xp, shared == 0, slope, gap_slope, -1 / math.pi)
    poison = xp.where(first_finite & second_finite, zero, math.nan)
    lon, lat, fov_x, fov_y, roll = _per_degree(xp, first, box, slope)
    return value + poison, (
        lon + poison,
        lat + poison,
        fov_x + poison,
        fov_y + poison,
        roll + poison,
    )
