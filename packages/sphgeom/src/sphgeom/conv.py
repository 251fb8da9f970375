"""Where a spherical convolution (SphConv) reads its input."""

import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ._checks import Floats, Size, as_extent, as_size, check_result_size, extent_width
from .kernels import arrays


def conv_grid(
    size: Sequence[int],
    kernel_size: int | Sequence[int] = 3,
    stride: int | Sequence[int] = 1,
    *,
    dilation: int | Sequence[int] = 1,
    extent: ArrayLike | None = None,
) -> Floats:
    """SphConv's taps as `(x, y)` in input pixels, wrapped: `(H_out, W_out, kh, kw, 2)`.

    The kernel is a patch of the equator's own pixel grid, carried along the meridian to its centre.
    So the tap `i` columns right and `j` rows up lies at `x = tan(i·Δlon)`,
    `y = tan(j·Δlat)/cos(i·Δlon)` on the tangent plane. Kernel row 0 is the top. The centres are the
    pixels where a padded `conv2d` has them, and the output's size is `ceil(size / stride)`. A tap
    beyond a partial panorama's `extent` falls outside its pixels.

    >>> conv_grid((512, 1024))[255, 0, 1].round(2).tolist()
    [[1023.5, 255.5], [0.5, 255.5], [1.5, 255.5]]
    """
    taps = conv_taps(size, kernel_size, stride, dilation=dilation, extent=extent)
    width = as_size(size)[1]
    turn = width * 360 / extent_width(as_extent(extent))
    shifts = np.arange(0, width, _as_pair(stride, "stride")[1])
    check_result_size("taps", len(shifts), *taps.shape[:3])
    grid = np.repeat(taps[:, None], len(shifts), axis=1)
    x = grid[..., 0]
    x += shifts[:, None, None]
    np.subtract(x, turn, out=x, where=x >= (width + turn) / 2)
    return grid


def conv_taps(
    size: Sequence[int],
    kernel_size: int | Sequence[int] = 3,
    stride: int | Sequence[int] = 1,
    *,
    dilation: int | Sequence[int] = 1,
    extent: ArrayLike | None = None,
) -> Floats:
    """The first column of `conv_grid`, `(H_out, kh, kw, 2)`. Every other is this one, shifted."""
    (height, width), bounds = as_size(size), as_extent(extent)
    north, tall, turn = bounds[3], bounds[3] - bounds[1], width * 360 / extent_width(bounds)
    rows, columns = _as_pair(kernel_size, "kernel_size")
    if rows % 2 == 0 or columns % 2 == 0:
        raise ValueError(f"kernel_size must be odd, so that it has a centre, not {kernel_size}")
    row_step, column_step = _as_pair(dilation, "dilation")
    centres = np.arange(0, height, _as_pair(stride, "stride")[0]) + 0.5
    check_result_size("taps", len(centres), rows, columns)
    sin_centre, cos_centre = arrays.sincos(north - centres[:, None, None] * tall / height)
    sin_lat, cos_lat = arrays.sincos(
        (rows // 2 - np.arange(rows)[:, None]) * row_step * tall / height
    )
    sin_lon, cos_lon = arrays.sincos((np.arange(columns) - columns // 2) * column_step * 360 / turn)
    x = cos_centre * cos_lat * cos_lon - sin_centre * sin_lat
    y = cos_lat * sin_lon
    z = sin_centre * cos_lat * cos_lon + cos_centre * sin_lat
    taps = np.stack(
        [
            0.5 + np.arctan2(y, x) * turn / (2 * np.pi),
            (np.degrees(np.arctan2(np.hypot(x, y), z)) - (90 - north)) * height / tall,
        ],
        axis=-1,
    )
    # Taps in the kernel's own column fall on pixel centres: do not let rounding move them off.
    halves = np.rint(2 * taps) / 2
    taps = np.where(np.abs(taps - halves) < 1e-10, halves, taps)
    gap = (turn - width) / 2  # wrapped in the middle of what is lacking, as by `to_pixels`
    taps[..., 0] = (taps[..., 0] + gap) % turn - gap
    return taps


def _as_pair(value: int | Sequence[int], name: str) -> Size:
    try:
        down, across = map(operator.index, np.broadcast_to(value, 2))
    except (TypeError, ValueError):
        down = across = 0
    if min(down, across) < 1:
        raise ValueError(f"{name} must be a positive whole number or a pair of them, not {value!r}")
    return down, across
