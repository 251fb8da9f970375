"""What the two synthetic sets share: placing a flat picture upright on the sphere."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._common.arrays import Floats, Indices
from .examples import Example


def random_view(
    sides: ArrayLike, span: float, fovs: Sequence[float], rng: np.random.Generator
) -> Floats:
    """An upright view, anywhere on the sphere, for a picture whose `sides` are (width, height).

    The middle `span` pixels of the picture take an angle that is log-uniform between `fovs`.
    """
    fov = np.exp(rng.uniform(*np.log(fovs)))
    halves = np.tan(np.radians(fov / 2)) * np.divide(sides, span)
    lon, lat = rng.uniform(-180, 180), np.degrees(np.arcsin(rng.uniform(-1, 1)))
    return np.array([lon, lat, *np.degrees(2 * np.arctan(halves)), 0])


def whole_pixels(bounds: Floats, shape: Sequence[int]) -> Indices:
    """`(x0, y0, x1, y1)` widened to pixels' edges: at least one pixel of an image of that shape."""
    limit = np.array([shape[1], shape[0]])
    low = np.floor(bounds[:2]).clip(0, limit - 1)
    return np.concatenate([low, np.ceil(bounds[2:]).clip(low + 1, limit)]).astype(np.intp)


def with_objects(
    canvas: Example,
    boxes: ArrayLike,
    classes: ArrayLike,
    ignored: ArrayLike,
    sources: Sequence[str],
) -> Example:
    """The canvas, with the labels of what was pasted on it before its own."""
    return Example(
        canvas.panorama,
        np.concatenate([np.asarray(boxes), canvas.boxes]),
        np.concatenate([np.asarray(classes), canvas.classes]),
        np.concatenate([np.asarray(ignored), canvas.ignored]),
        (*sources, *canvas.sources),
    )
