"""Flat COCO: boxes and masks in the panorama's pixels."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import shapely

from ..._checks import Floats, Size
from ..model import LabeledImage, Labels, counted
from .container import Annotation, annotations_of, pack, unpack
from .images import Source, sized
from .joining import checked_bounds, join
from .masks import is_flat_box, polygon_points, run_points
from .records import Record, blaming
from .splitting import split


class _Runs(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


class _Annotation(Annotation, kw_only=True, gc=False):
    bbox: list[float] | None = None
    segmentation: list[list[float]] | _Runs | None = None
    area: float | None = None


def read(source: Source) -> Labels:
    def place(image: LabeledImage, record: Record) -> LabeledImage:
        return source.placed(image, stated=bool(record.get("extent")))

    pieces, flat, masks = read_flat(source, place)
    if masks:
        source.notes.append(f"kept only a box for {counted(len(masks), 'mask')}")
    return join(pieces, flat, masks, source.notes)


def read_flat(
    source: Source, complete: Callable[[LabeledImage, Record], LabeledImage]
) -> tuple[Labels, list[tuple[float, ...]], dict[int, Floats]]:
    """The objects with blank boxes, their bounds, and points round their masks, as `join` takes.

    `complete` gives each image what its record lacks.
    """
    annotations = annotations_of(source, _Annotation)
    pieces = unpack(source, annotations, np.zeros((len(annotations), 5)))
    images = []
    for row, (image, record) in enumerate(
        zip(pieces.images, source.document["images"], strict=True)
    ):
        with blaming(f"images[{row}]"):
            images.append(complete(image, record))
            if images[-1].size is None:
                raise ValueError("missing the fields width and height")
    flat, masks, strays = [], {}, 0
    for row, (annotation, place) in enumerate(zip(annotations, pieces.image_index, strict=True)):
        height, width = size = images[place].size or (0, 0)
        with blaming(f"annotations[{row}].segmentation"):
            if len(points := _mask_points(annotation.segmentation, size)):
                low, high = points.min(axis=0), points.max(axis=0)
                if _misses(low * size[::-1], high * size[::-1], annotation.bbox):
                    strays += 1
                else:
                    flat.append(checked_bounds(*low, *high))
                    mask = annotation.segmentation
                    if isinstance(mask, _Runs) or not is_flat_box(mask):
                        masks[row] = points
                    continue
        with blaming(f"annotations[{row}].bbox"):
            if len(annotation.bbox or ()) != 4:
                raise ValueError(f"expected [x, y, width, height], not {annotation.bbox}")
            x, y, across, down = annotation.bbox
            flat.append(
                checked_bounds(x / width, y / height, (x + across) / width, (y + down) / height)
            )
    if strays:
        source.notes.append(f"used the bbox for {counted(strays, 'mask')} with no area inside it")
    return replace(pieces, images=tuple(images)), flat, masks


def _misses(low: Floats, high: Floats, bbox: list[float] | None) -> bool:
    """Whether a mask with these corners is a placeholder or in other units, to go by its bbox."""
    if bbox is None or len(bbox) != 4 or not min(bbox[2:]) > 2:
        return False
    shared = np.minimum(high, np.add(bbox[:2], bbox[2:])) - np.maximum(low, bbox[:2])
    return bool(shared.min() <= 0 or (high - low).max() <= 1)


def _mask_points(mask: list[list[float]] | _Runs | None, size: Size) -> Floats:
    if isinstance(mask, _Runs):
        if abs(mask.size[0] * size[1] - mask.size[1] * size[0]) > 2 * max(size):
            raise ValueError(f"its size is {list(mask.size)}, but the image's is {list(size)}")
        return run_points(mask.counts, *mask.size)
    return polygon_points(mask or (), size[::-1])


def write(labels: Labels, path: Path, notes: list[str]) -> None:
    pieces = split(replace(labels, images=tuple(map(sized, labels.images))), notes, outlined=True)
    # Binary fractions add exactly, so that x + width never passes the edge.
    corners = np.round(pieces.pixel_bounds * 64) / 64
    corners[:, 2:] -= corners[:, :2]
    places = (
        {
            "bbox": box,
            "area": area,
            "segmentation": [
                shapely.get_coordinates(ring)[:-1].clip(min=0).round(2).ravel().tolist()
            ],
            "iscrowd": 0,
        }
        for box, area, ring in zip(
            corners.tolist(),
            shapely.area(pieces.polygons).round(2).tolist(),
            shapely.get_exterior_ring(pieces.polygons),
            strict=True,
        )
    )
    pack(pieces.labels, places, path, flat=True)
