"""Making any five numbers a box that is safe to compute on."""

import math
from typing import Any, TypeAlias

from sphgeom.kernels.frames import Frame, frame
from sphgeom.kernels.jit import inline
from sphgeom.kernels.simd import Lanes

# (lon, lat, fov_x, fov_y, roll)
Box: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes, Lanes]

WIDEST_FOV = math.nextafter(180, 0)
# Sine and cosine reduce an angle exactly up to here.
_LARGEST_ANGLE = 1e15


@inline
def clamp(xp: Any, value: Lanes, lowest: float, highest: float) -> Lanes:
    """NaN gives `lowest`."""
    value = xp.where(value > lowest, value, lowest)
    return xp.where(value < highest, value, highest)


@inline
def tidy(xp: Any, box: Box) -> tuple[Box, Lanes]:
    """The box with its fields of view in range, or of no area if it is not finite; and if it is.

    A latitude past 90° carries the box over the pole.
    """
    finite = abs(box[0]) + abs(box[1]) + abs(box[2]) + abs(box[3]) + abs(box[4]) < math.inf
    tidied = (
        clamp(xp, box[0], -_LARGEST_ANGLE, _LARGEST_ANGLE),
        clamp(xp, box[1], -_LARGEST_ANGLE, _LARGEST_ANGLE),
        xp.where(finite, clamp(xp, box[2], 0.0, WIDEST_FOV), 0.0),
        xp.where(finite, clamp(xp, box[3], 0.0, WIDEST_FOV), 0.0),
        clamp(xp, box[4], -_LARGEST_ANGLE, _LARGEST_ANGLE),
    )
    return tidied, finite


@inline
def framed(xp: Any, given: Box) -> tuple[Frame, Box, Lanes]:
    """The frame of any five numbers, followed by what `tidy` makes of them."""
    box, finite = tidy(xp, given)
    return frame(xp, *box), box, finite
