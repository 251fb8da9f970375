"""Flat boxes, `(x0, y0, x1, y1)` in pixels from the image's top-left corner, as NumPy arrays."""

import numpy as np

from ._common.arrays import Floats


def area(boxes: Floats) -> Floats:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1))


def intersection(a: Floats, b: Floats) -> Floats:
    corners = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return area(np.concatenate(corners, axis=-1))


def iou(a: Floats, b: Floats) -> Floats:
    """Of boxes that broadcast. One of no area overlaps nothing."""
    shared = intersection(a, b)
    return np.asarray(shared / (area(a) + area(b) - shared).clip(1e-300))
