"""The tight upright box round a set of points.

An upright box's top and bottom edges both contain its horizontal axis, so once the longitude is
chosen they follow in closed form. What remains is to find the longitude at which the left and right
edges touch as well. Near a pole several do, and the smallest box wins.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._checks import Floats, as_points
from .kernels import simd
from .kernels.jit import inline, kernel
from .kernels.simd import LANES
from .points import from_vectors, to_vectors, wrap_longitude
from .threads import run_in_chunks

# Longitudes tried over half a turn. The other half gives the same boxes.
_STEPS = 36
# In radians: the rounding of a point's position.
_BALANCED = 1e-14
# Where a box opens into a hemisphere its sides seem to balance, though it fits nothing.
_WIDEST = math.pi - 1e-7


def fit_box(points: ArrayLike) -> Floats:
    """The upright box that holds `(P, 2)` points and touches them on all four sides, as `(5,)`.

    Sets of shape `(..., P, 2)` give `(..., 5)`. Points that no hemisphere holds are an error.

    >>> fit_box([[170, 0], [-170, 0], [180, 5], [180, -5]]).round(9) + 0.0
    array([-180.,    0.,   20.,   10.,    0.])
    """
    checked = np.atleast_2d(as_points(points))
    if checked.shape[-2] == 0 or not np.isfinite(checked).all():
        raise ValueError("points must be finite, and there must be at least one")
    vectors = to_vectors(checked).reshape(-1, checked.shape[-2], 3)
    return fit_vectors(vectors).reshape(*checked.shape[:-2], 5)


def fit_vectors(vectors: Floats, guesses: Floats | None = None) -> Floats:
    """`fit_box` on `(N, P, 3)` vectors. A longitude in `guesses` that is a solution is kept."""
    means = vectors.mean(axis=1)
    lons = np.radians(from_vectors(means)[:, 0] if guesses is None else guesses)
    # Repeats fill the last vector of each set, and change no extreme.
    count = -(-vectors.shape[1] // LANES) * LANES
    planes = vectors.transpose(0, 2, 1).take(np.arange(count), axis=2, mode="clip")
    boxes = np.zeros((len(vectors), 5))
    arguments = planes, means, lons, guesses is not None, boxes
    run_in_chunks(_fit_sets, len(boxes), 200 * count, *arguments)
    # The longitudes that suit a set of nearly a hemisphere may all lie between two steps.
    for index in np.flatnonzero(~(boxes[:, 2:4] < _WIDEST).all(axis=1)).tolist():
        if (centre := _hemisphere_centre(vectors[index])) is not None:
            lons[index] = math.atan2(centre[1], centre[0])
            _fit_sets(*arguments, index, index + 1)
        if not (boxes[index, 2:4] < math.pi).all():
            which = f" of set {index}" if len(boxes) > 1 else ""
            raise ValueError(f"the points{which} spread beyond a hemisphere, so no box holds them")
    boxes = np.degrees(boxes)
    lat = wrap_longitude(boxes[:, 1])
    past = np.abs(lat) > 90 + 1e-12
    boxes[:, 0] = wrap_longitude(boxes[:, 0] + 180 * past)
    boxes[:, 1] = np.where(past, np.copysign(180, lat) - lat, lat).clip(-90, 90)
    return boxes


def _hemisphere_centre(vectors: Floats) -> Floats | None:
    """A direction within 90° of all `(P, 3)` vectors, if there is one.

    The smallest cap round a few of them grows to take in the farthest, until that is near enough.
    A cap is the `centre` whose dot product is 1 with the one to three vectors on its rim.
    """
    rim = vectors[:1] / np.linalg.norm(vectors[0])
    centre = rim[0]
    for _ in range(100):
        farthest = vectors[(vectors @ centre).argmin()]
        if farthest @ centre > 0.5:
            return np.asarray(centre)
        held = np.vstack([rim, farthest / np.linalg.norm(farthest)])
        others = (rows for n in range(3) for rows in itertools.combinations(range(len(rim)), n))
        rims = [held[[*rows, -1]] for rows in others]
        caps = [(np.linalg.lstsq(each, np.ones(len(each)))[0], each) for each in rims]
        if not (caps := [cap for cap in caps if (held @ cap[0]).min() > 1 - 1e-6]):
            break
        centre, rim = min(caps, key=lambda cap: float(cap[0] @ cap[0]))
    return None


class _Fit(NamedTuple):
    """The box at one longitude, in radians, and how far right of its centre the points lean."""

    lon: float
    lat: float
    fov_x: float
    fov_y: float
    lean: float


@inline
def _extremes(
    planes: Floats, ahead: tuple[float, ...], side: tuple[float, ...]
) -> tuple[float, float]:
    """The least and greatest angle of the points from `ahead` toward `side`."""
    count = planes.shape[1]
    low, high = simd.splat(math.inf), simd.splat(-math.inf)
    for first in range(0, count, LANES):
        x, y = simd.load(planes, first), simd.load(planes, count + first)
        z = simd.load(planes, 2 * count + first)
        angle = simd.atan2(
            side[0] * x + side[1] * y + side[2] * z, ahead[0] * x + ahead[1] * y + ahead[2] * z
        )
        low, high = simd.minimum(low, angle), simd.maximum(high, angle)
    least, greatest = math.inf, -math.inf
    for lane in range(LANES):
        least, greatest = min(least, simd.lane(low, lane)), max(greatest, simd.lane(high, lane))
    return least, greatest


@kernel
def _fit_at(planes: Floats, mean: Floats, lon: float) -> _Fit:
    cos_lon, sin_lon = math.cos(lon), math.sin(lon)
    # Measured from the mean, which lies among the points, the angles do not wrap.
    lat = math.atan2(mean[2], mean[0] * cos_lon + mean[1] * sin_lon)
    cos_lat, sin_lat = math.cos(lat), math.sin(lat)
    north = -sin_lat * cos_lon, -sin_lat * sin_lon, cos_lat
    bottom, top = _extremes(planes, (cos_lat * cos_lon, cos_lat * sin_lon, sin_lat), north)
    lat += (bottom + top) / 2
    ahead = math.cos(lat) * cos_lon, math.cos(lat) * sin_lon, math.sin(lat)
    left, right = _extremes(planes, ahead, (-sin_lon, cos_lon, 0.0))
    return _Fit(lon, lat, 2 * max(right, -left), top - bottom, left + right)


@inline
def _size(fit: _Fit) -> float:
    """Grows with the area; infinite where there is no such box."""
    if max(fit.fov_x, fit.fov_y) >= _WIDEST:
        return math.inf
    return math.sin(fit.fov_x / 2) * math.sin(fit.fov_y / 2)


@inline
def _balance(planes: Floats, mean: Floats, a: _Fit, b: _Fit) -> _Fit:
    """The fit between two that lean opposite ways: secant steps, with halvings to be sure."""
    for step in range(120):
        if min(abs(a.lean), abs(b.lean)) < 0.1 * _BALANCED or b.lon - a.lon < 1e-15:
            break
        share = 0.5 if step % 3 == 2 else a.lean / (a.lean - b.lean)
        middle = _fit_at(planes, mean, a.lon + share * (b.lon - a.lon))
        a, b = (middle, b) if middle.lean * a.lean > 0 else (a, middle)
    return a if abs(a.lean) < abs(b.lean) else b


@inline
def _smallest_near(planes: Floats, mean: Floats, best: _Fit) -> _Fit:
    reach = math.pi / _STEPS
    while reach > 1e-15:
        reach /= 2
        for lon in (best.lon - reach, best.lon + reach):
            fit = _fit_at(planes, mean, lon)
            best = fit if _size(fit) < _size(best) else best
    return best


@inline
def _search(planes: Floats, mean: Floats, first: _Fit) -> _Fit:
    """The smallest box that touches on all sides, from half a turn of longitudes."""
    leans = abs(first.lean) >= _BALANCED
    best = _Fit(0.0, 0.0, math.pi, math.pi, 0.0) if leans else first
    previous = smallest = first
    for step in range(1, _STEPS + 1):
        fit = _fit_at(planes, mean, first.lon + step * math.pi / _STEPS)
        leans |= abs(fit.lean) >= _BALANCED
        smallest = fit if _size(fit) < _size(smallest) else smallest
        if leans and fit.lean * previous.lean <= 0:
            root = _balance(planes, mean, previous, fit)
            best = root if _size(root) < _size(best) * (1 - 1e-9) else best
        previous = fit
    # Round a pole every longitude may balance, and near a hemisphere none.
    if not leans or _size(best) == math.inf:
        fit = _smallest_near(planes, mean, smallest)
        best = fit if _size(fit) < _size(best) * (1 - 1e-9) else best
    return best


@kernel
def _fit_sets(
    sets: Floats, means: Floats, lons: Floats, keep: bool, boxes: Floats, start: int, stop: int
) -> None:
    for index in range(start, stop):
        fit = _fit_at(sets[index], means[index], lons[index])
        if not (keep and abs(fit.lean) < _BALANCED):
            fit = _search(sets[index], means[index], fit)
        boxes[index, 0], boxes[index, 1] = fit.lon, fit.lat
        boxes[index, 2], boxes[index, 3] = fit.fov_x, fit.fov_y
