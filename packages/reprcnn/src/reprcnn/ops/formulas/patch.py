"""The window of a panorama that each pixel of a box's patch is the mean of."""

import math
from typing import Any, NamedTuple

from sphgeom.kernels.footprint import Footprint, on_sphere, window_start
from sphgeom.kernels.frames import Triple, frame, plus, scaled
from sphgeom.kernels.jit import inline
from sphgeom.kernels.simd import Lanes

from .boxes import Box, clamp, tidy

# Expanding stops here: a wider view would be nearly all margin.
_WIDEST_EXPANDED = 170.0
# A smaller share of a pixel is only rounding, and must not let a NaN there into the mean.
NEGLIGIBLE = 1e-4


class Camera(NamedTuple):
    """The ray to a patch's centre, and its change from one pixel to the next."""

    ahead: Triple
    across: Triple
    down: Triple


class Area(NamedTuple):
    """In pixels. It may reach past the right edge, and up to half the height past either pole."""

    left: Lanes
    top: Lanes
    width: Lanes
    height: Lanes


@inline
def _expanded(xp: Any, fov: Lanes, expand: float) -> Lanes:
    return xp.minimum(fov * expand, xp.where(fov > _WIDEST_EXPANDED, fov, _WIDEST_EXPANDED))


@inline
def aim(xp: Any, box: Box, expand: float, rows: int, columns: int) -> tuple[Camera, Lanes]:
    """The camera of a patch of that size, and whether the box is finite."""
    (lon, lat, fov_x, fov_y, roll), finite = tidy(xp, box)
    view = frame(xp, lon, lat, _expanded(xp, fov_x, expand), _expanded(xp, fov_y, expand), roll)
    across = scaled(view.right, view.tan_x * (2 / columns))
    return Camera(view.ahead, across, scaled(view.up, view.tan_y * (-2 / rows))), finite


@inline
def ray_to(camera: Camera, x: Lanes, y: Lanes) -> Triple:
    """To the pixel `(x, y)` from the patch's centre."""
    return plus(plus(camera.ahead, scaled(camera.down, y)), scaled(camera.across, x))


@inline
def footprint(xp: Any, camera: Camera, ray: Triple, width: int) -> Footprint:
    """Of the pixel on that ray, on a panorama of that width."""
    return on_sphere(xp, ray, camera.across, camera.down, 2 * math.pi / width)


@inline
def in_pixels(xp: Any, angles: Footprint, height: int, width: int) -> Footprint:
    """A footprint on a panorama of that size, with x wrapped, and at least one pixel each way."""
    turns = angles[0] * (0.5 / math.pi) + 0.5
    return (
        (turns - xp.floor(turns)) * width,
        0.5 * height - angles[1] * (height / math.pi),
        clamp(xp, angles[2] * (0.5 * width / math.pi), 1.0, max(1.0, 0.5 * width)),
        clamp(xp, angles[3] * (height / math.pi), 1.0, 1.0 * height),
    )


@inline
def source_area(xp: Any, window: Footprint, height: int, width: int) -> Area:
    """The area to average for a footprint `in_pixels`. It is within bounds even for NaN."""
    x, y, wide, tall = window
    left, top = window_start(xp, x, wide), window_start(xp, y, tall)
    return Area(
        clamp(xp, xp.where(left < 0, left + width, left), 0.0, 1.0 * width),
        clamp(xp, top, -0.5 * height - 0.5, 1.0 * height),
        wide,
        tall,
    )
