"""Looks: the flat images that a network is shown, and how well each one shows a given object."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

import sphgeom

from ._common.arrays import Flags, Floats, Pixels, Size

# An object is taken to be the ellipse in its flat box, whose corners are mostly background.
_TURN = np.radians(np.arange(0, 360, 22.5))
_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)])

# An object this many pixels across is half as well seen as a large one. It is two cells of the
# feature map that detectors work on.
_CLEAR_PIXELS = 64
# An outline that fills 84% of its flat box, a usual IoU for a good box, is half as well seen.
_FIT_POWER = 4
# A flat box that ends within this share of the image from its border may go on beyond it.
_BORDER = 0.01


class Look(ABC):
    """A flat image of part of the sphere. `votes` is how many opinions it counts for."""

    size: Size
    votes: ClassVar[int] = 1

    @abstractmethod
    def render(self, panorama: sphgeom.Panorama) -> Pixels:
        """The image."""

    @abstractmethod
    def to_sphere(self, xy: Floats) -> Floats:
        """The points at `(..., 2)` pixel positions."""

    @abstractmethod
    def to_pixels(self, outlines: Floats) -> Floats:
        """The positions of `(N, P, 2)` outlines, each in one piece. NaN is out of sight."""

    @abstractmethod
    def spans(self, xyxy: Floats) -> Floats:
        """The degrees that each flat box's longer side spans, at most."""

    def boxes(self, xyxy: Floats) -> Floats:
        """Upright boxes for flat ones. A flat box too wide for one gets a box of no area."""
        boxes, fits = np.zeros((len(xyxy), 5)), self.spans(xyxy) < 170
        if fits.any():
            low, high = xyxy[fits, None, :2], xyxy[fits, None, 2:]
            boxes[fits] = sphgeom.fit_box(self.to_sphere((low + high + (high - low) * _CIRCLE) / 2))
        return boxes

    def cuts(self, xyxy: Floats, extent: tuple[float, float, float, float]) -> Flags:
        """`(N, 4)`: which edges of each flat box are at a border with more panorama beyond it."""
        size = np.array(self.size[::-1])
        touches = np.column_stack(
            [xyxy[:, :2] < _BORDER * size, xyxy[:, 2:] > (1 - _BORDER) * size]
        )
        outward = np.array([[-1, 0], [0, -1], [1, 0], [0, 1]])
        centres, radii = (xyxy[:, :2] + xyxy[:, 2:]) / 2, (xyxy[:, 2:] - xyxy[:, :2]) / 2
        beyond = centres[:, None] + (radii[:, None] + 2 * _BORDER * size) * outward
        return np.asarray(touches & covers(extent, self.to_sphere(beyond)))


@dataclass(frozen=True)
class View(Look):
    """What an upright pinhole camera sees: the paper's reprojection."""

    box: tuple[float, float, float, float]
    size: Size

    def render(self, panorama: sphgeom.Panorama) -> Pixels:
        return sphgeom.extract_views(panorama, self.box, self.size)

    def to_sphere(self, xy: Floats) -> Floats:
        return sphgeom.view_to_sphere(xy, self.box, self.size)

    def to_pixels(self, outlines: Floats) -> Floats:
        return sphgeom.sphere_to_view(outlines, self.box, self.size)

    def spans(self, xyxy: Floats) -> Floats:
        return np.full(len(xyxy), max(self.box[2:]))


@dataclass(frozen=True)
class Band(Look):
    """A panorama's whole width between two latitudes, with `lon` in the middle."""

    lon: float
    span: float
    south: float
    north: float
    size: Size
    # It has the context that tells furniture from clutter, which a view lacks.
    votes: ClassVar[int] = 2

    def render(self, panorama: sphgeom.Panorama) -> Pixels:
        west, south, east, north = panorama.extent
        pitch = (north - south) / panorama.size[0]
        rows = slice(round((north - self.north) / pitch), round((north - self.south) / pitch))
        strip = sphgeom.Panorama(panorama.image[rows], (west, self.south, east, self.north))
        turn = sphgeom.rotation_matrix(west + self.span / 2 - self.lon, 0)
        return sphgeom.rotate_panorama(strip, turn, size=self.size).image

    def to_sphere(self, xy: Floats) -> Floats:
        lon = self.lon + (xy[..., 0] / self.size[1] - 0.5) * self.span
        lat = self.north - xy[..., 1] / self.size[0] * (self.north - self.south)
        return np.stack([lon, lat.clip(-90, 90)], axis=-1)

    def to_pixels(self, outlines: Floats) -> Floats:
        lon = np.unwrap(outlines[..., 0], period=360, axis=1) - self.lon
        lon -= 360 * np.rint(lon.mean(axis=1, keepdims=True) / 360)
        down = (self.north - outlines[..., 1]) / (self.north - self.south)
        return np.stack([(lon / self.span + 0.5) * self.size[1], down * self.size[0]], axis=-1)

    def spans(self, xyxy: Floats) -> Floats:
        pitch = np.array([self.span, self.north - self.south]) / self.size[::-1]
        return np.asarray(((xyxy[:, 2:] - xyxy[:, :2]) * pitch).max(axis=1))


def quality(looks: Sequence[Look], boxes: Floats) -> Floats:
    """`(boxes, looks)`: how well each look shows an object in each box, from 0 to 1.

    The best is large, whole, upright and unstretched, with an outline that fills its flat box.
    """
    edges = sphgeom.box_edges(boxes, points_per_edge=2)
    outlines = np.stack([look.to_pixels(edges) for look in looks], axis=1)
    # Most looks are aimed elsewhere, and the rest of the work is for the pairs that remain.
    sizes = np.array([look.size[::-1] for look in looks])
    points = np.ascontiguousarray(outlines.transpose(2, 3, 0, 1))
    low, high = points.min(axis=0), points.max(axis=0)
    shown = (np.minimum(high, sizes.T[:, None]) - np.maximum(low, 0)).clip(0).prod(axis=0)
    seen = shown > 0
    x, y = points[:, 0, seen], points[:, 1, seen]

    area = np.abs((x * np.roll(y, 1, axis=0) - y * np.roll(x, 1, axis=0)).sum(axis=0)) / 2
    flat_area = (high - low).prod(axis=0)[seen]
    fit = area / flat_area * shown[seen] / flat_area
    # The odd points are the middles of the top, right, bottom and left edges.
    lengths = np.hypot(x[[3, 5]] - x[[7, 1]], y[[3, 5]] - y[[7, 1]])
    scales = lengths / np.tan(np.radians(boxes[seen.nonzero()[0], 2:4].T / 2))
    unstretched = scales.min(axis=0) / scales.max(axis=0)
    upright = (1 + (y[5] - y[1]) / lengths[1]) / 2
    pixels = area * unstretched  # stretching adds no detail
    clarity = pixels / (pixels + _CLEAR_PIXELS**2)
    result = np.zeros(seen.shape)
    result[seen] = fit**_FIT_POWER * unstretched * upright * clarity
    return result


def covers(extent: tuple[float, float, float, float], points: Floats) -> Flags:
    """Which of `(..., 2)` points a panorama of this extent shows."""
    xy = sphgeom.to_pixels(points, (1, 1), extent=extent)
    return np.asarray(((xy >= 0) & (xy <= 1)).all(axis=-1))
