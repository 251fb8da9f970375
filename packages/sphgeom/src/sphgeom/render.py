"""Rendering from a panorama: flat views, and the panorama turned.

Images keep their dtype and their channels. `interpolation` is `"bilinear"`, `"bicubic"`, or
`"nearest"` for masks and depth. The first two widen with an output pixel's footprint, so shrinking
does not alias. Where a partial panorama has nothing, a pixel gets `fill`: a number, or one for
each channel.
"""

from collections.abc import Sequence
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from ._checks import (
    WHOLE_SPHERE,
    Image,
    as_floats,
    as_size,
    as_views,
    check_result_size,
    extent_width,
)
from ._resampling.filters import Interpolation
from ._resampling.grids import Grids, panorama_grid, view_grids
from ._resampling.sources import panorama_source
from ._resampling.warp import Job, readable, warp
from .boxes import box_windows
from .panorama import Panorama, PanoramaLike, as_panorama
from .pose import pose_from_matrix, pose_matrix
from .rotation import as_rotation, box_axes, rotation_angles
from .turned_extent import shifted_extent, tilted_extent

__all__ = ["Interpolation", "extract_views", "rotate_panorama"]


def extract_views(
    panorama: PanoramaLike,
    views: ArrayLike,
    size: Sequence[int],
    *,
    interpolation: Interpolation = "bilinear",
    fill: ArrayLike = 0,
    extent: ArrayLike | None = None,
) -> Image:
    """Renders `(N, 4|5)` views as `(N, h, w[, C])`. One view, given in 1-D, is `(h, w[, C])`.

    The panorama is read in place, whatever its strides.

    >>> panorama = np.zeros((512, 1024, 3), np.uint8)
    >>> extract_views(panorama, (180, 45, 90, 60), (200, 300)).shape
    (200, 300, 3)
    """
    given = as_floats(views, "views")
    checked, shape = as_views(given), as_size(size)
    grids = view_grids(box_axes(checked), box_windows(checked)[:, :2], shape)
    out = _render(as_panorama(panorama, extent=extent), grids, shape, interpolation, fill)
    return out[0] if given.ndim == 1 and given.size else out


@overload
def rotate_panorama(
    panorama: Panorama,
    matrix: ArrayLike,
    *,
    size: Sequence[int] | None = None,
    interpolation: Interpolation = "bilinear",
    fill: ArrayLike = 0,
    extent: ArrayLike | None = None,
) -> Panorama: ...


@overload
def rotate_panorama(
    panorama: ArrayLike,
    matrix: ArrayLike,
    *,
    size: Sequence[int] | None = None,
    interpolation: Interpolation = "bilinear",
    fill: ArrayLike = 0,
    extent: ArrayLike | None = None,
) -> Image: ...


def rotate_panorama(
    panorama: PanoramaLike,
    matrix: ArrayLike,
    *,
    size: Sequence[int] | None = None,
    interpolation: Interpolation = "bilinear",
    fill: ArrayLike = 0,
    extent: ArrayLike | None = None,
) -> Panorama | Image:
    """The panorama with what was at `p` moved to `matrix @ p`, at the same resolution or `size`.

    A partial `Panorama` stays partial, with the least extent that holds it; if it is tilted and
    `size` is given, or if it is a bare array, the result covers the whole sphere. The pose turns
    too, so compass bearings stay true; a mirror drops it.
    """
    given, turn = as_panorama(panorama, extent=extent), as_rotation(matrix)
    is_bare, is_mirror = not isinstance(panorama, Panorama), np.linalg.det(turn) < 0
    bounds = WHOLE_SPHERE
    if not is_bare and not is_mirror and abs(turn[2, 2] - 1) + np.abs(turn[2, :2]).sum() < 1e-14:
        bounds = shifted_extent(given.extent, rotation_angles(turn)[0])
    elif not is_bare and size is None and given.extent != WHOLE_SPHERE:
        bounds = tilted_extent(given.size, given.extent, turn)
    if size is None:
        _, south, _, north = given.extent
        height = given.size[0] * (bounds[3] - bounds[1]) / (north - south)
        size = (
            round(height),
            round(given.size[1] * extent_width(bounds) / given.lon_span),
        )
    shape = as_size(size, "the turned panorama's size")
    grid = panorama_grid(turn.T, shape, bounds)
    image: Image = _render(given, grid, shape, interpolation, fill)[0]
    if is_bare:
        return image
    if is_mirror or given.tilt is None:
        return Panorama(image, bounds)
    pose = pose_from_matrix(pose_matrix(given.pose or (0, *given.tilt)) @ turn.T)
    return Panorama(image, bounds, given.pose and pose, pose[1:])


def _render(
    panorama: Panorama,
    grids: Grids,
    size: tuple[int, int],
    interpolation: Interpolation,
    fill: ArrayLike,
) -> Image:
    image, count = readable(panorama.image), len(grids.matrices)
    check_result_size("pixels", count, *size)
    out = np.empty((count, *size, *image.shape[2:]), image.dtype)
    if panorama.extent != WHOLE_SPHERE:
        out[:, 0] = _as_fill(fill, image)
        out[:, 1:] = out[:, :1]  # by rows, which is far quicker than by pixels
    warp([Job(image, out)], panorama_source(panorama.size, panorama.extent), grids, interpolation)
    return out.astype(panorama.image.dtype, copy=False)


def _as_fill(fill: ArrayLike, image: Image) -> Image:
    values = as_floats(fill, "fill")
    if values.shape not in ((), image.shape[2:]):
        raise ValueError(f"fill must be one number, or one for each channel, not {fill!r}")
    with np.errstate(invalid="ignore"):
        pixel = values.astype(image.dtype)
    if image.dtype.kind != "f" and (pixel != values).any():
        raise ValueError(f"fill is {fill!r}, which an image of {image.dtype} cannot hold")
    return pixel
