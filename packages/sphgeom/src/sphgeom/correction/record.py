"""What an export remembers: a label file of the objects, with the views under one more key."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from .._checks import Floats, as_views
from ..labels.files import read_labels, write_labels
from ..labels.formats.records import blaming, check_version, parsed
from ..labels.formats.yolo import box_lines
from ..labels.model import Labels
from ..labels.names import tidy
from ..labels.paths import located, rebased

# Not named .json, which tools would take for annotations.
RECORD = "export.sphgeom"
# The only layout in which CVAT and Datumaro find a folder's COCO labels.
COCO_FILE = "annotations/instances_default.json"
# In one view. Boxes that all lie on each other take time and memory as the square of this.
MOST_BOXES = 3000
# Ends each view's name, and is found again whatever a tool puts before or after it.
TOKEN = re.compile("v[0-9a-f]{12}", re.IGNORECASE)

_KEY, _VERSION = "sphgeom_export", 1
_Place = Annotated[int, msgspec.Meta(ge=0)]


class View(msgspec.Struct):
    """A square picture, which shows object `objects[i]` at the pixels `boxes[i]`, as xyxy."""

    name: str
    image: _Place
    bfov: tuple[float, float, float, float, float]
    size: Annotated[int, msgspec.Meta(ge=1, le=10**6)]
    objects: list[_Place]
    boxes: list[tuple[float, float, float, float]]

    @property
    def bounds(self) -> Floats:
        """The boxes in fractions of the picture."""
        return np.array(self.boxes, np.float64).reshape(-1, 4) / self.size


class _Views(msgspec.Struct):
    version: int
    folder: str
    views: list[View]


@dataclass(frozen=True)
class ExportRecord:
    labels: Labels
    views: list[View]

    @property
    def class_list(self) -> dict[int, str]:
        """The classes as YOLO's files list them: each fits on a line."""
        return {
            number: tidy(name) or str(number) for number, name in enumerate(self.labels.classes)
        }

    def yolo_text(self, view: View) -> str:
        return "".join(box_lines(self.labels.class_index[view.objects], view.bounds))


def write_record(record: ExportRecord, folder: Path) -> None:
    views = msgspec.to_builtins(_Views(_VERSION, os.fspath(folder.resolve()), record.views))
    labels = replace(record.labels, extra={**record.labels.extra, _KEY: views})
    write_labels(labels, folder / RECORD)


def record_in(export: Path) -> Path:
    """The record of an export, which is named by its folder or by that file."""
    path = export / RECORD if export.is_dir() else export
    if export.exists() and not (path.suffix == Path(RECORD).suffix and path.exists()):
        raise ValueError(
            f"{export}: it has no {RECORD}; name the folder of a finished export first, and then "
            "what the tool gave back"
        )
    return path


def read_record(path: Path) -> ExportRecord:
    labels = read_labels(path, "sphgeom")
    extra = dict(labels.extra)
    with blaming(path):
        if _KEY not in extra:
            raise ValueError(f"it is not the record of an export, which is called {RECORD}")
        document = parsed(extra.pop(_KEY), dict[str, object], _KEY)
        check_version(document.get("version"), f"{_KEY}.version")
        stored = parsed(document, _Views, _KEY)
        as_views([view.bfov for view in stored.views], f"{_KEY}.views")
        for row, view in enumerate(stored.views):
            if (
                view.image >= len(labels.images)
                or max(view.objects, default=-1) >= len(labels)
                or len(view.objects) != len(view.boxes)
                or (labels.image_index[view.objects] != view.image).any()
                or not TOKEN.search(view.name)
                or not all(0 <= a <= c <= view.size >= d >= b >= 0 for a, b, c, d in view.boxes)
            ):
                raise ValueError(f"{_KEY}.views[{row}] does not fit the rest; was the file edited?")
    labels = _found_again(labels, path.parent, Path(stored.folder))
    return ExportRecord(replace(labels, extra=extra), stored.views)


def _found_again(labels: Labels, folder: Path, origin: Path) -> Labels:
    """An export often comes back to another place, while its panoramas stay where they were."""
    if folder.resolve() == origin:
        return labels
    names = rebased((image.path for image in labels.images), folder)
    images = []
    for image, name in zip(labels.images, names, strict=True):
        old = replace(image, path=located(name, origin))
        images.append(
            old if os.path.lexists(old.path) and not os.path.lexists(image.path) else image
        )
    return replace(labels, images=tuple(images))
