"""Spherical boxes: their area, their corners and edges, and the points that they hold."""

import operator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._checks import Floats, as_boxes, as_points, check_result_size
from .kernels import arrays, simd
from .kernels.frames import window
from .kernels.jit import kernel
from .kernels.simd import LANES
from .points import from_vectors, to_vectors
from .rotation import box_axes
from .threads import run_in_chunks

# In radians: a point on an edge is inside, however it rounds.
_ON_EDGE = 1e-13


def box_area(boxes: ArrayLike) -> Floats:
    """The areas of `(N, 4|5)` boxes, in steradians.

    >>> float(box_area([[0, 0, 90, 90]])[0] / (4 * np.pi))  # a face of a cube
    0.1666666...
    """
    return np.ascontiguousarray(box_windows(as_boxes(boxes))[:, 2])


def box_corners(boxes: ArrayLike) -> Floats:
    """`(N, 4, 2)` points: top-left, top-right, bottom-right, bottom-left."""
    return box_edges(boxes, points_per_edge=1)


def box_edges(boxes: ArrayLike, *, points_per_edge: int = 16) -> Floats:
    """`(N, 4·points_per_edge, 2)` points, evenly along each edge, clockwise from the top-left."""
    if operator.index(points_per_edge) < 1:
        raise ValueError(f"points_per_edge must be at least 1, not {points_per_edge}")
    checked = as_boxes(boxes)
    check_result_size("points", len(checked), 4, points_per_edge)
    return from_vectors(edge_vectors(checked, points_per_edge))


def box_contains(boxes: ArrayLike, points: ArrayLike) -> NDArray[np.bool_]:
    """Whether each of N boxes holds each of `(P, 2)` points, edges included: `(N, P)`.

    Points of shape `(..., 2)` give `(N, ...)`, and a lone point counts as a list of one.

    >>> box_contains([[180, 0, 20, 20]], [[-175, 5], [0, 0]])
    array([[ True, False]])
    """
    checked, places = as_boxes(boxes), np.atleast_2d(as_points(points))
    x, y, z = to_vectors(places).reshape(-1, 3).T.copy()
    check_result_size("pairs of a box and a point", len(checked), len(x))
    held = np.empty((len(checked), len(x)), bool)
    arguments = box_axes(checked), box_windows(checked), x, y, z, held
    run_in_chunks(_fill_held, len(checked), len(x), *arguments)
    return held.reshape(len(checked), *places.shape[:-1])


def box_windows(boxes: Floats) -> Floats:
    """`(N, 3)` for checked boxes: `tan(fov_x/2)`, `tan(fov_y/2)` and the area."""
    windows = np.empty((len(boxes), 3))
    _fill_windows(boxes, windows)
    return windows


def edge_vectors(boxes: Floats, points_per_edge: int) -> Floats:
    """`box_edges` of checked boxes, as unit vectors."""
    sines, cosines = arrays.sincos(boxes[:, 2:4] / 2)
    # For the top, right, bottom and left edges: the angle to its middle, and its half-length.
    sin_out, cos_out = sines[:, [1, 0, 1, 0], None], cosines[:, [1, 0, 1, 0], None]
    half = np.arctan2(sines[:, [0, 1, 0, 1], None] * cos_out, cosines[:, [0, 1, 0, 1], None])
    angles = half * (2 * np.arange(points_per_edge) / points_per_edge - 1)
    cos_along = np.cos(angles)
    outward, onward = sin_out * cos_along, np.sin(angles)
    out_x, out_y = np.array([[0, 1, 0, -1], [1, 0, -1, 0]])[..., None]
    local = cos_out * cos_along, outward * out_x + onward * out_y, outward * out_y - onward * out_x
    stacked = np.stack(local, axis=-1).reshape(len(boxes), 4 * points_per_edge, 3)
    return np.asarray(stacked @ box_axes(boxes).transpose(0, 2, 1))


@kernel
def _fill_windows(boxes: Floats, windows: Floats) -> None:
    for first in range(0, len(boxes), LANES):
        rows = simd.rows_from(first, len(boxes))
        values = window(simd, simd.gather(boxes, 5 * rows, 2), simd.gather(boxes, 5 * rows, 3))
        for column in range(3):
            simd.scatter(windows, 3 * rows, column, values[column])


@kernel
def _fill_held(
    axes: Floats,
    windows: Floats,
    x: Floats,
    y: Floats,
    z: Floats,
    held: NDArray[np.bool_],
    start: int,
    stop: int,
) -> None:
    for box in range(start, stop):
        (ahead_x, right_x, up_x), (ahead_y, right_y, up_y), (ahead_z, right_z, up_z) = axes[box]
        tan_x, tan_y, row = windows[box, 0], windows[box, 1], held[box]
        slack_x, slack_y = _ON_EDGE * (1 + tan_x), _ON_EDGE * (1 + tan_y)
        for point in range(len(x)):
            ahead = ahead_x * x[point] + ahead_y * y[point] + ahead_z * z[point]
            right = right_x * x[point] + right_y * y[point] + right_z * z[point]
            up = up_x * x[point] + up_y * y[point] + up_z * z[point]
            across, along = (
                abs(right) <= tan_x * ahead + slack_x,
                abs(up) <= tan_y * ahead + slack_y,
            )
            row[point] = across & along & (ahead > -_ON_EDGE)
