"""From the sphere to the flat image: each box's outline, in a piece for each side of the seam."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._checks import Floats, Indices
from ...boxes import box_area
from ..model import Labels, Objects
from .bounds import LEAST_FILL, bounds_area, coverage, outline_bounds, to_degrees
from .images import rows_by_layout
from .records import note_count

_ANY_SIZE = (2048, 4096)  # for YOLO, which needs none
_HAIR = 1e-8  # of the image's side: rounding, not a piece
_BATCH = 2048  # boxes: an outline takes kilobytes while it is traced


@dataclass(frozen=True)
class Pieces:
    """`labels` has a row per piece. Of two pieces, the one at the right edge comes first.

    `bounds` are `(x0, y0, x1, y1)` as fractions of the image.
    """

    labels: Labels
    bounds: Floats
    masks: Objects

    @property
    def pixel_bounds(self) -> Floats:
        sizes = np.array([image.size for image in self.labels.images], np.float64).reshape(-1, 2)
        return np.asarray(self.bounds * sizes[:, [1, 0, 1, 0]][self.labels.image_index])


def split(
    labels: Labels, notes: list[str], as_masks: Callable[[Objects], list[Any]] | None = None
) -> Pieces:
    """Cuts boxes at the seam and the image's edges. `as_masks` gets their polygons, in pixels."""
    covered = coverage(labels)
    parts = [(np.empty(0, np.int64), np.empty((0, 4)), np.empty(0, object))]
    to_trace = np.ones(len(labels), bool)
    if as_masks is None:
        for rows in _batches(np.arange(len(labels))):
            owners, bounds = _uncut_pieces(labels.boxes[rows], covered[rows])
            to_trace[rows[owners]] = False
            parts.append((rows[owners], bounds, np.empty(len(owners), object)))
    for rows, bounds, polygons in _traced_pieces(labels, np.flatnonzero(to_trace)):
        masks = as_masks(polygons) if as_masks else [None] * len(rows)
        parts.append((rows, bounds, np.fromiter(masks, object)))
    rows, bounds, kept = map(np.concatenate, zip(*parts, strict=True))
    bounds = bounds.clip(0, 1)
    order = np.lexsort((-bounds[:, 0], rows))
    order = order[(bounds[order, 2:] - bounds[order, :2] > _HAIR).all(axis=1)]
    rows, bounds = rows[order], bounds[order]

    def per_box(flags: object) -> Floats:
        """The sum over each box's pieces."""
        return np.asarray(np.bincount(rows, np.asarray(flags, float), len(labels)), float)

    covered = covered[rows]
    _, south, span, north = covered.T
    at_edge = np.abs(bounds - [0, 0, 1, 1]) < _HAIR
    real_edge = np.column_stack([span < 360, north < 90, span < 360, south > -90])
    shown = per_box(np.ones(len(rows))) > 0
    note_count(notes, ~shown, "left out {} outside the image or of no area")
    note_count(notes, per_box((at_edge & real_edge).any(axis=1)), "cut {} at the image's edge")
    if as_masks is None:
        polar = per_box(at_edge[:, 0] & at_edge[:, 2] & (span == 360)) > 0
        note_count(notes, polar, "lost the shape of {} over a pole, now a band across the image")
        thin = box_area(labels.boxes) < LEAST_FILL * per_box(
            bounds_area(to_degrees(bounds, covered))
        )
        note_count(notes, thin & ~polar, "lost the shape of {} too thin to fill a flat box")
    return Pieces(labels.select(rows), bounds, kept[order])


def _batches(rows: Indices) -> Iterator[Indices]:
    return (rows[first : first + _BATCH] for first in range(0, len(rows), _BATCH))


def _uncut_pieces(boxes: Floats, covered: Floats) -> tuple[Indices, Floats]:
    """The rows and bounds of the pieces of the boxes that nothing but the seam cuts."""
    west, south, span, north = covered.T[..., None, None]
    bounds = outline_bounds(boxes, west.ravel())
    bounds[..., 0::2] /= span
    bounds[..., 1::2] = (north - bounds[..., 1::2]) / (north - south)
    uncut = ~(np.abs(bounds - 0.5) > 0.5 + _HAIR).any(axis=(1, 2)) & boxes[:, 2:4].all(axis=1)
    there = np.reshape(uncut, (-1, 1)) & ~np.isnan(bounds[..., 0])
    return np.nonzero(there)[0], bounds[there]


def _traced_pieces(labels: Labels, wanted: Indices) -> Iterator[tuple[Indices, Floats, Objects]]:
    """Batches of the rows, bounds and polygons of the pieces of any boxes."""
    for size, extent, alike in rows_by_layout(labels, wanted, _ANY_SIZE):
        import shapely

        from ...outlines import box_outlines

        for rows in _batches(alike):
            outlines = box_outlines(labels.boxes[rows], size, extent=extent)
            polygons, owners = shapely.get_parts(outlines, return_index=True)
            shown = ~shapely.is_empty(polygons)
            bounds = shapely.bounds(polygons[shown]).reshape(-1, 4) / (size[::-1] * 2)
            yield rows[owners[shown]], bounds, polygons[shown]
