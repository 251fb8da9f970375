"""Which views a panorama needs, and where each shows its objects."""

import functools
from dataclasses import dataclass

import numpy as np

from .._checks import WHOLE_SPHERE, Extent, Floats, Indices, extent_width
from ..boxes import box_contains
from ..cover import cover_sphere
from ..overlap import box_intersection
from ..views import boxes_to_view

# A view leaves out an object of which it sees less than this share of what the best view sees.
_SLIVER = 0.1
# Pixels. Tools drop smaller boxes, and nobody can click on one.
_LEAST_SIDE = 4


@dataclass(frozen=True)
class Cover:
    """Square views of `fov` degrees that share at least `overlap` with their neighbours."""

    fov: float
    overlap: float

    def __post_init__(self) -> None:
        if not (30 <= self.fov <= 140 and 5 <= self.overlap <= self.fov / 2):
            raise ValueError(
                "fov must be from 30 to 140, and overlap from 5 to half of it, not "
                f"{self.fov:g} and {self.overlap:g}"
            )


@functools.lru_cache(maxsize=64)
def views_over(extent: Extent, cover: Cover) -> Floats:
    """The views of `cover` that a panorama with this extent needs."""
    views = cover_sphere(cover.fov, cover.overlap)
    if extent == WHOLE_SPHERE:
        return views
    west, south, _, north = extent
    # Points at most 1° apart. The views' middles alone cover the sphere.
    grid = np.meshgrid(
        west + np.linspace(0, extent_width(extent), 361), np.linspace(south, north, 181)
    )
    middles = views - np.array([0, 0, 1, 1, 0]) * (cover.overlap - 2)
    return views[box_contains(middles, np.stack(grid, axis=-1)).any(axis=(1, 2))]


def flatten(boxes: Floats, views: Floats, size: int) -> list[tuple[Indices, Floats]]:
    """For each view, the rows of `boxes` that it shows and their xyxy in pixels."""
    seen = box_intersection(views, boxes)
    shown = seen > _SLIVER * seen.max(axis=0)
    flattened = []
    for view, flags in zip(views, shown, strict=True):
        rows = np.flatnonzero(flags)
        xyxy = boxes_to_view(boxes[rows], view, (size, size)) if len(rows) else np.empty((0, 4))
        found = np.isfinite(xyxy).all(axis=1)
        low, high = xyxy[found, :2], xyxy[found, 2:]
        side = np.maximum(high - low, _LEAST_SIDE)
        low = ((low + high - side) / 2).clip(0, size - side)
        # Binary fractions add exactly, so that x + width never passes the edge.
        flattened.append((rows[found], np.round(np.hstack([low, low + side]) * 64) / 64))
    return flattened
