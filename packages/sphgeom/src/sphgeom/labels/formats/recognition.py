"""Telling which format a file or folder is in."""

import codecs
import itertools
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from .folders import files_under, index_path
from .images import Source
from .indoor import is_label_file
from .records import decoded, version_of

FOLDER_FORMATS = ("360-indoor", "yolo", "voc")
_BY_SUFFIX = {
    ".csv": "csv",
    ".tsv": "csv",
    ".xml": "voc",
    ".txt": "yolo",
    ".yaml": "yolo",
    ".yml": "yolo",
}
_SAMPLE = 1000  # files or annotations that are looked at
_YOLO_LINE = re.compile(r"\s*\d+(\s+[-+.\deE]+){4}")


def recognise(source: Source) -> str:
    """The format. If a folder only holds the label file, `source` is pointed at that file."""
    if source.path.is_dir():
        found = _formats_in(source.path)
        if len(found) > 1:
            kinds = " and ".join(each if isinstance(each, str) else each.name for each in found[:4])
            raise ValueError(
                f"the folder has several sets of labels ({kinds}); name the file or the format"
            )
        if not found:
            raise ValueError("the folder has no label files")
        if isinstance(found[0], str):
            return found[0]
        source.point_at(found[0].name)
    head, suffix = _head(source.path), source.path.suffix.lower()
    if (head.startswith(("{", "[")) and suffix not in (".yaml", ".yml")) or suffix == ".json":
        return _of_document(source)
    if head.startswith("<"):
        return "voc"
    if "fov_x" in head.lower().replace(" ", "_"):
        return "csv"
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    raise ValueError("not a label file: it is not JSON, CSV, VOC's XML or YOLO's text")


def _head(file: Path) -> str:
    with file.open("rb") as stream:
        return stream.read(2048).removeprefix(codecs.BOM_UTF8).decode("ascii", "ignore").lstrip()


def _formats_in(folder: Path) -> list[str | Path]:
    """The folder formats there, and the files that hold a whole set of labels."""
    found: list[str | Path] = []
    for format, suffix, fits in (
        ("360-indoor", ".json", is_label_file),
        ("yolo", ".txt", lambda file: _YOLO_LINE.match(_head(file))),
        ("voc", ".xml", lambda file: "<annotation" in _head(file).lower()),
    ):
        sample = itertools.islice(files_under(folder, suffix), _SAMPLE)
        if index_path(folder, format).exists() or any(map(fits, sample)):
            found.append(format)
    named = [file for name in ("labels.json", "label.json") if (file := folder / name).is_file()]
    if found or named:
        return found + [file for file in named if not is_label_file(file)]
    return [
        file
        for file in sorted(folder.iterdir())
        if file.suffix.lower() in (".json", ".csv") and file.name[0] != "." and file.is_file()
    ]


def _of_document(source: Source) -> str:
    document = source.document
    if version_of(document) is not None or not isinstance(document, dict):
        return "sphgeom"
    if "annotations" in document or "images" in document:
        return _of_annotations(_sample(document.get("annotations")))
    if "boxes" in document:
        return "360-indoor"
    if any(
        isinstance(each, dict) and each.keys() & {"bfov", "rbfov"} for each in document.values()
    ):
        return "360vot"
    raise ValueError(
        "not a label file: it has no images and annotations, no boxes (360-Indoor), and no frames "
        "with a bfov (360VOT)"
    )


def _sample(listed: object) -> list[dict[str, Any]]:
    """Some annotations from all over the list. To decode them all would double the reading."""
    if isinstance(listed, msgspec.Raw):
        with suppress(msgspec.DecodeError):
            listed = msgspec.json.decode(listed, type=list[msgspec.Raw])
    some = listed[:: len(listed) // _SAMPLE + 1] if isinstance(listed, list) else []
    records = (decoded(each) if isinstance(each, msgspec.Raw) else each for each in some)
    return [record for record in records if isinstance(record, dict)]


def _of_annotations(records: list[dict[str, Any]]) -> str:
    if any("bfov" in record for record in records):
        return "sphgeom"
    boxes = [box for record in records if isinstance(box := record.get("bbox"), list) and box]
    if boxes and len(boxes[0]) == 5:
        return "pandora"
    if any(record.get("segmentation") for record in records):
        return "coco"
    if boxes and all(map(_may_be_radians, boxes)):
        raise ValueError(
            "every bbox starts within a few pixels of the corner, so they may be radians or "
            "fractions; name the format: coco for pixels, pandora for radians"
        )
    return "coco" if boxes else "sphgeom"


def _may_be_radians(box: list[Any]) -> bool:
    if len(box) < 2 or not all(isinstance(value, int | float) for value in box):
        return False
    return bool(abs(box[0]) < 2.1 * math.pi and abs(box[1]) < 1.6 and (box[0] % 1 or box[1] % 1))
