"""The checks made once, at the public boundary. Each returns the one form used inside."""

import math
import operator
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Image: TypeAlias = NDArray[Any]
Size: TypeAlias = tuple[int, int]
Extent: TypeAlias = tuple[float, float, float, float]

WHOLE_SPHERE: Extent = (-180.0, -90.0, 180.0, 90.0)
MAX_PIXELS = 10**9
MAX_RESULTS = 4 * 10**9
BOX_FIELDS = ("lon", "lat", "fov_x", "fov_y", "roll")
SWAPPED = "are the longitude and latitude columns swapped?"


def as_floats(values: ArrayLike, name: str) -> Floats:
    """A writable, aligned C array of float64: Numba compiles anew for any other kind."""
    try:
        array = np.asarray(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    return array if array.flags.carray else array.copy()


def as_pairs(values: ArrayLike, name: str) -> Floats:
    """Points or pixel positions, `(..., 2)`."""
    array = as_floats(values, name)
    if array.shape == (0,):
        return array.reshape(0, 2)
    if array.shape[-1:] != (2,):
        raise ValueError(f"{name} must have shape (..., 2), not {array.shape}")
    return array


def as_points(values: ArrayLike, name: str = "points") -> Floats:
    """`(..., 2)` points. NaN passes: it is what a point that is not seen maps to."""
    points = as_pairs(values, name)
    latitudes = points.reshape(-1, 2)[:, 1]
    if (beyond := np.abs(latitudes) > 90).any():
        row = int(beyond.argmax())
        raise ValueError(f"{name} row {row}: lat is {latitudes[row]:g}, outside ±90; {SWAPPED}")
    return points


def box_rows(values: ArrayLike, name: str) -> Floats:
    """Boxes as `(N, 5)`, with their values not yet checked."""
    array = as_floats(values, name)
    if array.ndim == 1 and array.size in (0, 4, 5):
        array = array.reshape(-1, array.size or 5)
    if array.ndim != 2 or array.shape[1] not in (4, 5):
        raise ValueError(
            f"{name} must have shape (N, 4) or (N, 5), each row (lon, lat, fov_x, fov_y[, roll]), "
            f"not {np.shape(values)}"
        )
    if array.shape[1] == 5:
        return array
    padded = np.zeros((len(array), 5))
    padded[:, :4] = array
    return padded


# The valid values of each field, both ends included.
_LARGEST = float(np.finfo(np.float64).max)
_WIDEST = math.nextafter(180, 0)
BOX_LOWEST = np.array([-_LARGEST, -90, 0, 0, -_LARGEST])
BOX_HIGHEST = np.array([_LARGEST, 90, _WIDEST, _WIDEST, _LARGEST])


def box_fault(boxes: Floats) -> tuple[int, str] | None:
    """The first invalid row of `(N, 5)` boxes and what is wrong with it, if there is one."""
    valid = (boxes >= BOX_LOWEST) & (boxes <= BOX_HIGHEST)
    if valid.all():
        return None
    row, column = divmod(int(valid.argmin()), 5)
    value = boxes[row, column]
    if not math.isfinite(value):
        cause = "not a finite number"
    elif column == 1:
        cause = f"outside ±90; {SWAPPED}"
    else:
        cause = "but a field of view is at least 0 and under 180"
    return row, f"{BOX_FIELDS[column]} is {value:g}, {cause}"


def as_boxes(values: ArrayLike, name: str = "boxes") -> Floats:
    """Valid boxes as `(N, 5)`."""
    boxes = box_rows(values, name)
    if fault := box_fault(boxes):
        raise ValueError(f"{name} row {fault[0]}: {fault[1]}")
    return boxes


def as_box_pairs(a: ArrayLike, b: ArrayLike) -> tuple[Floats, Floats]:
    """Two lists of valid boxes, of one length."""
    first, second = as_boxes(a, "a"), as_boxes(b, "b")
    if len(first) != len(second):
        raise ValueError(f"a and b must have as many boxes, not {len(first)} and {len(second)}")
    return first, second


def as_views(values: ArrayLike, name: str = "views") -> Floats:
    """Boxes that can be rendered: both fields of view are above 0."""
    views = as_boxes(values, name)
    if not views[:, 2:4].all():
        row, column = np.argwhere(views[:, 2:4] == 0)[0]
        raise ValueError(f"{name} row {row}: {BOX_FIELDS[2 + column]} is 0, so it shows nothing")
    return views


def only_row(boxes: Floats, name: str) -> Floats:
    """The one box of `(1, 5)`."""
    if len(boxes) != 1:
        raise ValueError(
            f"{name} must be a single (lon, lat, fov_x, fov_y[, roll]), not {len(boxes)}"
        )
    return np.asarray(boxes[0])


def as_size(size: Sequence[int], name: str = "size") -> Size:
    """`(height, width)` in whole pixels, one gigapixel at most."""
    try:
        height, width = map(operator.index, size)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be (height, width) in whole pixels, not {size!r}") from None
    if height < 1 or width < 1:
        raise ValueError(f"{name} must be at least 1×1, not {height}×{width}")
    if height * width > MAX_PIXELS:
        raise ValueError(f"{name} is {height}×{width}, over the limit of one gigapixel")
    return height, width


def check_result_size(what: str, *shape: int) -> None:
    """Refuses a result of more pixels or numbers than a call may make."""
    if math.prod(shape) > MAX_RESULTS:
        raise ValueError(
            f"{'×'.join(f'{side:,}' for side in shape)} {what} are over the limit of "
            "4 billion for one call; do a part at a time"
        )


def as_extent(extent: ArrayLike | None) -> Extent:
    """`(west, south, east, north)`; `None` is the whole sphere."""
    if extent is None:
        return WHOLE_SPHERE
    values = as_floats(extent, "extent")
    if values.shape != (4,):
        raise ValueError(f"extent must be (west, south, east, north), not {extent!r}")
    west, south, east, north = values.tolist()
    if not -90 <= south < north <= 90:
        raise ValueError(f"extent needs -90 <= south < north <= 90, not {south:g} and {north:g}")
    if not (abs(west) <= 180 and abs(east) <= 180):
        raise ValueError(
            f"extent needs west and east within ±180, not {west:g} and {east:g}; "
            "west > east crosses the seam"
        )
    if min(north - south, extent_width((west, south, east, north))) < 1e-9:
        raise ValueError(f"extent {west:g} {south:g} {east:g} {north:g} is under 1e-9° across")
    return west, south, east, north


def extent_width(extent: Extent) -> float:
    """The degrees of longitude covered, in (0, 360]. West equal to east is a full turn."""
    west, _, east, _ = extent
    return (east - west) % 360 or 360.0


def as_image(image: ArrayLike, name: str = "image") -> Image:
    """An `(H, W)` or `(H, W, C)` array of numbers, not copied."""
    if isinstance(image, str | os.PathLike):
        raise ValueError(f"{name} must be an array, not a path; read it with read_panorama")
    array = np.asarray(image)
    if array.dtype.kind not in "buif":
        raise ValueError(f"{name} must be an array of real numbers, not of {array.dtype}")
    if array.ndim not in (2, 3) or array.size == 0:
        raise ValueError(f"{name} must have shape (H, W) or (H, W, C), not {array.shape}")
    if array.ndim == 3 and len(array) <= 4 and 64 <= array.shape[2] == 2 * array.shape[1]:
        raise ValueError(
            f"{name} has shape {array.shape}, which looks like (C, H, W); "
            "put its channels last, with np.moveaxis(image, 0, -1)"
        )
    return array
