"""Cubemaps: six faces, in the order and with the turns of py360convert.

A cube is symmetric, so most of its pixels share their footprints with three or seven others. That
needs a whole panorama whose width is a multiple of 4; any other takes the plain way.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ._checks import (
    WHOLE_SPHERE,
    Extent,
    Image,
    Size,
    as_extent,
    as_size,
    check_result_size,
    extent_width,
)
from ._resampling.filters import Interpolation
from ._resampling.grids import cropped, panorama_grid, view_grids
from ._resampling.regions import regions
from ._resampling.sources import Source, panorama_source, view_source
from ._resampling.warp import Job, readable, warp
from .cube_layouts import Cubemap, cube_faces
from .panorama import PanoramaLike, as_panorama
from .render import extract_views
from .rotation import box_axes

_CENTRES = (0, 0), (90, 0), (-180, 0), (-90, 0), (0, 90), (0, -90)
CUBE_VIEWS = np.array([(*centre, 90, 90, 0) for centre in _CENTRES], np.float64)
_FRONT, _UP, _DOWN = 0, 4, 5
_TANGENTS = np.ones((6, 2))


def to_cubemap(
    panorama: PanoramaLike,
    face_size: int,
    *,
    interpolation: Interpolation = "bilinear",
    fill: ArrayLike = 0,
    extent: ArrayLike | None = None,
) -> Image:
    """The faces front, right, back, left, up and down, as `(6, s, s[, C])`.

    The options are those of `extract_views`. A quarter of the panorama's width keeps its detail.
    """
    if not isinstance(face_size, int | np.integer) or face_size < 1:
        raise ValueError(f"face_size must be a positive whole number, not {face_size!r}")
    given, size = as_panorama(panorama, extent=extent), as_size((face_size,) * 2, "a face's size")
    check_result_size("pixels", 6, *size)
    quarter, uneven = divmod(given.size[1], 4)
    if uneven or given.extent != WHOLE_SPHERE:
        return extract_views(given, CUBE_VIEWS, size, interpolation=interpolation, fill=fill)
    image, source = readable(given.image), panorama_source(given.size, given.extent)
    cube, half = np.empty((6, 1, *size, *image.shape[2:]), image.dtype), (face_size + 1) // 2
    upper, lower = cube[:, :, :half], cube[:, :, ::-1][:, :, :half]
    sides = [Job(image, upper[face], face * quarter) for face in range(4)]
    sides += [Job(image[::-1], lower[face], face * quarter) for face in range(4)]
    poles = [Job(image, upper[_UP]), Job(image, lower[_UP, :, :, ::-1], 2 * quarter)]
    poles += [
        Job(image[::-1], lower[_DOWN]),
        Job(image[::-1], upper[_DOWN, :, :, ::-1], 2 * quarter),
    ]
    for face, jobs in ((_FRONT, sides), (_UP, poles)):
        warp(
            jobs,
            source,
            view_grids(box_axes(CUBE_VIEWS[[face]]), _TANGENTS[:1], size),
            interpolation,
        )
    return cube[:, 0].astype(given.image.dtype, copy=False)


def from_cubemap(
    faces: Cubemap,
    size: Sequence[int],
    *,
    interpolation: Interpolation = "bilinear",
    extent: ArrayLike | None = None,
) -> Image:
    """The panorama of a cubemap in any layout, or its part within `extent`.

    Filters run on across the faces' borders, so the cube leaves no seams.
    """
    cube, shape, bounds = cube_faces(faces), as_size(size), as_extent(extent)
    side = len(cube[0])
    margin = _margin(side, shape, bounds, interpolation)
    padded, source = _padded(cube, margin), view_source((side, side), _TANGENTS[0], margin)
    out = np.empty((1, *shape, *padded.shape[3:]), padded.dtype)
    if bounds == WHOLE_SPHERE and shape[1] % 4 == 0:
        _fill_by_symmetry(padded, source, out, interpolation)
    else:
        for face, view, axes in zip(padded, CUBE_VIEWS, box_axes(CUBE_VIEWS), strict=True):
            grid = panorama_grid(axes.T, shape, bounds)
            for rows, columns in regions(view, shape, bounds):
                pixels = cropped(grid, rows.start, columns.start)
                warp([Job(face, out[:, rows, columns])], source, pixels, interpolation)
    return np.asarray(out[0]).astype(cube[0].dtype, copy=False)


def _fill_by_symmetry(
    faces: Image, source: Source, out: Image, interpolation: Interpolation
) -> None:
    """Plans the north half of the front face and the near half of the top, west and then east."""
    height, width = out.shape[1:3]
    quarter, eighth, south = width // 4, -(-width // 8), out[:, ::-1]
    axes = box_axes(CUBE_VIEWS)
    front, top = (
        panorama_grid(axes[face].T, (height, width), WHOLE_SPHERE) for face in (_FRONT, _UP)
    )
    band = slice(height // 4, (height + 1) // 2)
    cap = slice(0, math.ceil(height * math.atan(math.sqrt(2)) / math.pi))  # down to the corners
    for left in (2 * quarter - eighth, 2 * quarter):
        jobs = []
        for face in range(4):
            start = (left + face * quarter) % width
            pixels = np.s_[:, band, start : start + eighth]
            jobs += [Job(faces[face], out[pixels]), Job(faces[face, ::-1], south[pixels])]
        warp(jobs, source, cropped(front, band.start, left), interpolation)
    for left, opposite in ((quarter, 0), (2 * quarter, 3 * quarter)):
        jobs = []
        for pole, half in ((faces[_UP], out), (faces[_DOWN, ::-1], south)):
            near, far = (half[:, cap, start : start + quarter] for start in (left, opposite))
            jobs += [Job(pole, near), Job(pole[::-1], far[:, :, ::-1])]
        warp(jobs, source, cropped(top, 0, left), interpolation)


def _margin(side: int, size: Size, extent: Extent, interpolation: Interpolation) -> int:
    """How far past a face's border a filter may reach, in the face's pixels."""
    if interpolation == "nearest":
        return 0
    step = math.hypot(extent_width(extent) / size[1], (extent[3] - extent[1]) / size[0])
    footprint = max(1, 1.3 * side * math.radians(step))  # a radian is at most 1.3 sides long
    return min(side, math.ceil(footprint * (2 if interpolation == "bicubic" else 0.5)) + 1)


def _padded(faces: list[Image], margin: int) -> Image:
    """Each face with its plane carried on for `margin` pixels, where it shows its neighbours."""
    side, images = len(faces[0]), [readable(face) for face in faces]
    tile, inner = side + 2 * margin, slice(margin, side + margin)
    padded = np.empty((6, tile, tile, *images[0].shape[2:]), images[0].dtype)
    for face, image in enumerate(images):
        padded[face, inner, inner] = image
    source = view_source((side, side), _TANGENTS[0])
    # Each side in turn is the top, so that its strip is a few long rows.
    for turns in range(4 if margin else 0):
        strips = np.rot90(padded, -turns, axes=(1, 2))[:, :margin]
        turned = box_axes(CUBE_VIEWS + np.array([0, 0, 0, 0, 90 * turns]))
        for image, axes in zip(images, box_axes(CUBE_VIEWS), strict=True):
            grids = view_grids(axes.T @ turned, _TANGENTS, (side, side))
            warp([Job(image, strips)], source, cropped(grids, -margin, -margin), "bilinear")
    return padded
