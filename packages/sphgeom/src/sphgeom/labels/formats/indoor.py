"""360-Indoor: a JSON file per image, with `boxes` and their `class` numbers."""

import functools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..._checks import Floats
from ..model import Category, LabeledImage, Labels
from .folders import NO_EXPORT, export_around, file_stems, files_under, read_each, write_folder
from .images import Source, rows_by_layout, size_on_disk
from .records import assembled, in_radians, json_bytes, load_json, mended_boxes, parsed, to_radians

_PLACE = "boxes[{}]".format
_SIZE = (960, 1920)


class _File(msgspec.Struct):
    # x and y in pixels, lon and lat in radians, fov_x and fov_y in degrees, the name
    boxes: list[tuple[Any, Any, float, float, float, float, str]]
    numbers: list[int] | None = msgspec.field(default=None, name="class")


def is_label_file(file: Path) -> bool:
    """Whether a JSON file looks like one of this format, rather than another beside them."""
    with file.open("rb") as stream:
        return bool(re.search(rb'"boxes"\s*:', stream.read(1 << 16)))


def read(source: Source) -> Labels:
    export = export_around(source.path, "360-indoor")
    numbers: dict[str, int] = {}
    rows: dict[Path, Floats] = {}
    images, names, skipped = [], [], []

    @functools.cache
    def image_folders(folder: Path) -> list[Path]:
        return [folder, folder / "images", folder.parent / "images"]

    def read_file(file: Path) -> None:
        document = load_json(file)
        is_ours = isinstance(document, dict) and document.keys() & {"boxes", "class"}
        if not is_ours and file != source.path and file not in export.images:
            skipped.append(file.name)
            return
        content = parsed(document, _File)
        rows[file] = np.array([(*box[2:6], 0.0) for box in content.boxes]).reshape(-1, 5)
        names.append([box[6] for box in content.boxes])
        numbers.update(zip(names[-1], content.numbers or (), strict=False))
        found = source.find(file.stem, image_folders(file.parent))
        if (image := export.image_of(file, found)) is None:
            path = found or file.with_suffix(".jpg")
            image = LabeledImage(path, size_on_disk(path) or source.size or _SIZE)
        images.append(image)

    def boxes_of(values: Floats) -> Floats:
        return mended_boxes(in_radians(values, _PLACE), _PLACE, source.notes)

    read_each(files_under(source.path, ".json"), source.path, read_file)
    if not images and export is NO_EXPORT:
        raise ValueError("it has no JSON files with boxes")
    try:
        boxes = boxes_of(np.vstack([np.empty((0, 5)), *rows.values()]))
    except ValueError:  # again a file at a time, to name them
        read_each(rows, source.path, lambda file: boxes_of(rows[file]))
        raise
    if skipped:
        source.notes.append(f"skipped the JSON files with no boxes, such as {skipped[0]}")
    labels = assembled(images, names, export.classes or sorted(numbers, key=numbers.__getitem__))
    categories = tuple(Category(name, id=numbers.get(name)) for name in labels.classes)
    return replace(labels, categories=categories, boxes=boxes)


def write(labels: Labels, path: Path, notes: list[str]) -> None:
    from ...points import to_pixels

    numbers = [category.id for category in labels.categories]
    if not all(isinstance(each, int) for each in numbers) or len(set(numbers)) < len(numbers):
        numbers = list(range(len(numbers)))
    pixels = np.empty((len(labels), 2))
    for size, extent, rows in rows_by_layout(labels, np.arange(len(labels)), _SIZE):
        pixels[rows] = to_pixels(labels.boxes[rows, :2], size, extent=extent)
    places = np.floor(pixels).astype(np.int64) + 1  # the data set counts pixels from 1
    angles, names, files = to_radians(labels.boxes)[:, :4], labels.classes, {}
    for stem, rows in zip(file_stems(labels.images), labels.rows_by_image(), strict=True):
        kinds = labels.class_index[rows].tolist()
        columns = zip(places[rows].tolist(), angles[rows].tolist(), kinds, strict=True)
        content = {
            "boxes": [[*xy, *box, names[kind]] for xy, box, kind in columns],
            "class": [numbers[kind] for kind in kinds],
        }
        files[f"{stem}.json"] = json_bytes(content)
    present = filter(is_label_file, files_under(path, ".json"))
    write_folder(labels, path, "360-indoor", files, present, notes)
