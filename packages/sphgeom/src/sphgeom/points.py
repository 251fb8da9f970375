"""Points on the sphere: distances, vectors, pixels and the gnomonic projection.

A point that holds NaN gives NaN.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ._checks import (
    Floats,
    as_extent,
    as_floats,
    as_pairs,
    as_points,
    as_size,
    check_result_size,
    extent_width,
)
from .kernels import simd
from .kernels.frames import axes, plus, scaled
from .kernels.jit import inline, kernel
from .kernels.simd import LANES, Lanes
from .threads import run_in_chunks

_DEGREES = 180 / math.pi


def geodesic_distance(a: ArrayLike, b: ArrayLike) -> Floats:
    """Degrees of arc between `(..., 2)` points, which broadcast.

    It keeps its relative accuracy for points 1e-9° apart, and is good to 1e-13° at antipodes.

    >>> geodesic_distance([179, 0], [[-179, 0], [0, 90]]).round(9)
    array([ 2., 90.])
    """
    return _map_pairs(_distances, as_points(a, "a"), as_points(b, "b"), ())[()]


def gnomonic(points: ArrayLike, center: ArrayLike) -> Floats:
    """`(..., 2)` points on the plane tangent at `center`: x right, y up, NaN beyond the horizon.

    >>> gnomonic([[45, 0], [120, 0]], [0, 0]).round(9)
    array([[ 1.,  0.],
           [nan, nan]])
    """
    return _map_pairs(_project, as_points(points), as_points(center, "center"), (2,))


def inverse_gnomonic(xy: ArrayLike, center: ArrayLike) -> Floats:
    """The points at `(..., 2)` positions on the plane tangent at `center`."""
    return _map_pairs(_unproject, as_pairs(xy, "xy"), as_points(center, "center"), (2,))


def to_vectors(points: ArrayLike) -> Floats:
    """`(..., 2)` points as `(..., 3)` unit vectors."""
    checked = as_points(points)
    vectors = np.empty((*checked.shape[:-1], 3))
    run_in_chunks(_to_vectors, checked.size // 2, 5, checked.ravel(), vectors.ravel())
    return vectors


def from_vectors(vectors: ArrayLike) -> Floats:
    """The points that `(..., 3)` vectors of any length aim at. On a pole, the longitude is 0."""
    checked = as_floats(vectors, "vectors")
    if checked.shape[-1:] != (3,):
        raise ValueError(f"vectors must have shape (..., 3), not {checked.shape}")
    points = np.empty((*checked.shape[:-1], 2))
    run_in_chunks(_from_vectors, checked.size // 3, 7, checked.ravel(), points.ravel())
    return points


def to_pixels(points: ArrayLike, size: Sequence[int], *, extent: ArrayLike | None = None) -> Floats:
    """`(..., 2)` points as `(x, y)` in a panorama. Points outside its extent fall outside it.

    >>> to_pixels([90, 45], (512, 1024))
    array([768., 128.])
    """
    checked, (height, width), bounds = as_points(points), as_size(size), as_extent(extent)
    west, south, _, north = bounds
    span = extent_width(bounds)
    eastward = checked[..., 0] - west
    # Wrapped in the middle of what the panorama lacks, so that a near miss stays near.
    eastward -= 360 * np.floor((eastward + (360 - span) / 2) / 360)
    xy = np.empty_like(checked)
    xy[..., 0] = eastward / span * width
    xy[..., 1] = (north - checked[..., 1]) / (north - south) * height
    return xy


def from_pixels(xy: ArrayLike, size: Sequence[int], *, extent: ArrayLike | None = None) -> Floats:
    """The points at `(..., 2)` positions in a panorama. Past a pole they come down again."""
    checked, (height, width), bounds = as_pairs(xy, "xy"), as_size(size), as_extent(extent)
    west, south, _, north = bounds
    lon = west + checked[..., 0] / width * extent_width(bounds)
    lat = north - checked[..., 1] / height * (north - south)
    if (np.abs(lat) > 90).any():
        lat = wrap_longitude(lat)
        past = np.abs(lat) > 90
        lon, lat = lon + 180 * past, np.where(past, np.copysign(180, lat) - lat, lat)
    return np.stack([wrap_longitude(lon), lat], axis=-1)


def wrap_longitude(degrees: ArrayLike) -> Floats:
    """Angles brought into [-180, 180). Those already there keep every bit."""
    angles = np.asarray(degrees, dtype=np.float64)
    wrapped: Floats = angles - 360 * np.rint(angles / 360)
    return np.asarray(np.where(wrapped >= 180, wrapped - 360, wrapped))


def _map_pairs(work: Callable[..., None], a: Floats, b: Floats, each: tuple[int, ...]) -> Floats:
    """Runs a kernel over two arrays that broadcast. A lone point is not copied out."""
    shape = a.shape
    if b.shape != shape:
        try:
            shape = np.broadcast_shapes(a.shape, b.shape)
        except ValueError:
            raise ValueError(f"shapes {a.shape} and {b.shape} do not broadcast") from None
        check_result_size("pairs of points", *shape[:-1])
        a, b = (
            x if x.size == 2 or x.shape == shape else np.broadcast_to(x, shape).copy()
            for x in (a, b)
        )
    out = np.empty((*shape[:-1], *each))
    run_in_chunks(work, math.prod(shape[:-1]), 10, a.ravel(), b.ravel(), out.ravel())
    return out


@inline
def _read(pairs: Floats, rows: Lanes) -> tuple[Lanes, Lanes]:
    at = simd.minimum(rows + rows, len(pairs) - 2)
    return simd.gather(pairs, at, 0), simd.gather(pairs, at, 1)


@inline
def _write(pairs: Floats, rows: Lanes, values: tuple[Lanes, Lanes]) -> None:
    simd.scatter(pairs, rows + rows, 0, values[0])
    simd.scatter(pairs, rows + rows, 1, values[1])


@inline
def _direction(x: Lanes, y: Lanes, z: Lanes) -> tuple[Lanes, Lanes]:
    lon, lat = simd.atan2(y, x) * _DEGREES, simd.atan2(z, simd.sqrt(x * x + y * y)) * _DEGREES
    return simd.where(lon >= 180, -180, lon), lat


@kernel
def _distances(a: Floats, b: Floats, out: Floats, start: int, stop: int) -> None:
    for first in range(start, stop, LANES):
        rows = simd.rows_from(first, stop)
        (lon_a, lat_a), (lon_b, lat_b) = _read(a, rows), _read(b, rows)
        sin_lon, cos_lon = simd.sincos(0.5 * (lon_a - lon_b))
        sin_gap, cos_gap = simd.sincos(0.5 * (lat_a - lat_b))
        sin_mean, cos_mean = simd.sincos(0.5 * (lat_a + lat_b))
        # The haversine and its complement, each a sum of squares in which nothing cancels.
        near_1, near_2 = sin_gap * cos_lon, cos_mean * sin_lon
        far_1, far_2 = cos_gap * cos_lon, sin_mean * sin_lon
        near = simd.sqrt(near_1 * near_1 + near_2 * near_2)
        far = simd.sqrt(far_1 * far_1 + far_2 * far_2)
        simd.scatter(out, rows, 0, simd.atan2(near, far) * (2 * _DEGREES))


@kernel
def _project(points: Floats, centers: Floats, out: Floats, start: int, stop: int) -> None:
    for first in range(start, stop, LANES):
        rows = simd.rows_from(first, stop)
        (lon, lat), (center_lon, center_lat) = _read(points, rows), _read(centers, rows)
        sin_lon, cos_lon = simd.sincos(lon - center_lon)
        sin_lat, cos_lat = simd.sincos(lat)
        sin_center, cos_center = simd.sincos(center_lat)
        depth = sin_center * sin_lat + cos_center * cos_lat * cos_lon
        up = cos_center * sin_lat - sin_center * cos_lat * cos_lon
        scale = simd.where(depth > 1e-15, 1 / depth, math.nan)  # the horizon, up to rounding
        _write(out, rows, (cos_lat * sin_lon * scale, up * scale))


@kernel
def _unproject(xy: Floats, centers: Floats, out: Floats, start: int, stop: int) -> None:
    for first in range(start, stop, LANES):
        rows = simd.rows_from(first, stop)
        (x, y), (lon, lat) = _read(xy, rows), _read(centers, rows)
        ahead, right, up = axes(simd, lon, lat, simd.splat(0.0))
        ray = plus(ahead, plus(scaled(right, x), scaled(up, y)))
        _write(out, rows, _direction(ray[0], ray[1], ray[2]))


@kernel
def _to_vectors(points: Floats, out: Floats, start: int, stop: int) -> None:
    for first in range(start, stop, LANES):
        rows = simd.rows_from(first, stop)
        lon, lat = _read(points, rows)
        ahead = axes(simd, lon, lat, simd.splat(0.0))[0]
        for axis in range(3):
            simd.scatter(out, 3 * rows, axis, ahead[axis])


@kernel
def _from_vectors(vectors: Floats, out: Floats, start: int, stop: int) -> None:
    for first in range(start, stop, LANES):
        rows = simd.rows_from(first, stop)
        x, y = simd.gather(vectors, 3 * rows, 0), simd.gather(vectors, 3 * rows, 1)
        _write(out, rows, _direction(x, y, simd.gather(vectors, 3 * rows, 2)))
