"""Flat COCO: boxes and masks in the panorama's pixels."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from ..._checks import Size
from ..model import LabeledImage, Labels, Objects, counted
from .container import Annotation, annotations_of, pack, unpack
from .images import Source, sized
from .joining import checked_bounds, join
from .masks import Bounds, Mask, Runs, as_polygons, is_flat_box, mask_bounds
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
) -> tuple[Labels, list[Bounds], dict[int, Mask]]:
    """The objects with blank boxes, their bounds, and their masks, as `join` takes.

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
    for row, place in enumerate(pieces.image_index.tolist()):
        annotation = annotations[row]
        height, width = size = images[place].size or (0, 0)
        if annotation.segmentation:
            with blaming(f"annotations[{row}].segmentation"):
                if bounds := mask_bounds(mask := _mask(annotation.segmentation, size)):
                    if not _misses(bounds, size, annotation.bbox):
                        flat.append(checked_bounds(*bounds))
                        if not is_flat_box(mask):
                            masks[row] = mask
                        continue
                    strays += 1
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


def _misses(bounds: Bounds, size: Size, bbox: list[float] | None) -> bool:
    """Whether a mask with these bounds is a placeholder or in other units, to go by its bbox."""
    if bbox is None or len(bbox) != 4 or not min(bbox[2:]) > 2:
        return False
    (x, y, across, down), (height, width) = bbox, size
    x0, y0, x1, y1 = bounds[0] * width, bounds[1] * height, bounds[2] * width, bounds[3] * height
    shared = min(x1, x + across) - max(x0, x), min(y1, y + down) - max(y0, y)
    return min(shared) <= 0 or max(x1 - x0, y1 - y0) <= 1


def _mask(mask: list[list[float]] | _Runs, size: Size) -> Mask:
    if not isinstance(mask, _Runs):
        return as_polygons(mask, *size[::-1])
    if abs(mask.size[0] * size[1] - mask.size[1] * size[0]) > 2 * max(size):
        raise ValueError(f"its size is {list(mask.size)}, but the image's is {list(size)}")
    return Runs(mask.counts, *mask.size)


def write(labels: Labels, path: Path, notes: list[str]) -> None:
    pieces = split(replace(labels, images=tuple(map(sized, labels.images))), notes, _encoded)
    # Binary fractions add exactly, so that x + width never passes the edge.
    corners = np.round(pieces.pixel_bounds * 64) / 64
    corners[:, 2:] -= corners[:, :2]
    places = (
        {"bbox": box.tolist(), "area": area, "segmentation": [msgspec.Raw(ring)], "iscrowd": 0}
        for box, (area, ring) in zip(corners, pieces.masks, strict=True)
    )
    pack(pieces.labels, places, path, flat=True)


def _encoded(polygons: Objects) -> list[tuple[float, bytes]]:
    """Each polygon's area, and its ring as JSON, which is the smallest form to keep it in."""
    import shapely

    rings = shapely.get_exterior_ring(polygons)
    values = shapely.get_coordinates(rings).clip(min=0).round(2).ravel().tolist()
    ends = (2 * shapely.get_num_coordinates(rings).cumsum()).tolist()
    texts = (msgspec.json.encode(values[a : b - 2]) for a, b in itertools.pairwise([0, *ends]))
    return list(zip(shapely.area(polygons).round(2).tolist(), texts, strict=True))
