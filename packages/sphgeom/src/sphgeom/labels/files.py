"""Reading and writing label files of any format."""

import errno
import importlib
import os
import warnings
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from .._checks import WHOLE_SPHERE, Size, as_extent, as_size
from .._suffixes import IMAGE_FORMATS, VIDEOS
from ..atomic import check_writable
from .formats.images import Source, completed
from .formats.recognition import FOLDER_FORMATS, recognise
from .formats.records import blaming, note_count
from .model import Category, LabeledImage, Labels, LabelWarning, PathLike
from .names import unify_spellings

_ALL = "roll score iscrowd ignore track_id extra"
# Each format's module, and what it can hold.
_FORMATS = {
    "sphgeom": ("native", _ALL),
    "360-indoor": ("indoor", ""),
    "pandora": ("pandora", _ALL),
    "360vot": ("vot", "roll track_id"),
    "yolo": ("yolo", ""),
    "coco": ("coco", "score iscrowd ignore track_id extra"),
    "voc": ("voc", "ignore"),
    "csv": ("spreadsheet", "roll score iscrowd ignore track_id"),
}
LABEL_FORMATS = tuple(_FORMATS)
_FLAT = ("yolo", "coco", "voc")


def label_format(path: PathLike) -> str:
    """Which of `LABEL_FORMATS` a file or folder is in. A `ValueError` says why it is in none."""
    with blaming(source := Source(_existing(path), name=str(path))):
        return recognise(source)


def read_labels(
    path: PathLike,
    format: str | None = None,
    *,
    size: Size | None = None,
    extent: ArrayLike | None = None,
) -> Labels:
    """Reads a label file or folder in one of `LABEL_FORMATS`, which is recognised if not given.

    `size` and `extent` are for images of which the labels give none. Whatever had to be changed is
    a `LabelWarning`. A `ValueError` names the file, the record and the field.
    """
    format = None if format is None else _known(format)
    source = Source(
        _existing(path),
        None if size is None else as_size(size),
        None if extent is None else as_extent(extent),
        name=str(path),
    )
    with blaming(source):
        if format is None:
            format = recognise(source)
        elif source.path.is_dir() and format not in FOLDER_FORMATS:
            name = "label.json" if format == "360vot" else "labels.json"
            if not (source.path / name).is_file():
                raise ValueError(f"{format} labels are one file, but this is a folder")
            source.point_at(name)
        labels: Labels = _module(format).read(source)
    if format in ("360-indoor", "360vot", "csv"):  # VOC's reader does it before joining
        labels = unify_spellings(labels, source.notes)
    if source.size:
        images = (replace(image, size=image.size or source.size) for image in labels.images)
        labels = replace(labels, images=tuple(images))
    if source.extent and format not in _FLAT:  # the flat readers have placed their images
        images = (
            replace(image, extent=source.extent) if image.extent == WHOLE_SPHERE else image
            for image in labels.images
        )
        labels = replace(labels, images=tuple(images))
    _warn(path, source.notes)
    return labels


def write_labels(labels: Labels, path: PathLike, format: str = "sphgeom") -> None:
    """Writes a file or, for 360-indoor, yolo and voc, a folder. Image paths are rebased on it.

    Whatever the format cannot hold is a `LabelWarning`. A failure leaves the old file whole. In a
    folder, an earlier export is replaced, and no other file is touched.
    """
    if not isinstance(labels, Labels):
        raise TypeError(f"expected Labels and then a path, not a {type(labels).__name__} first")
    format, target = checked_target(path, format), _absolute(path)
    notes = _losses(labels, format)
    with blaming(path):
        if format in (*_FLAT, "csv"):  # pixels depend on the extent, and bearings on the pose
            labels = replace(labels, images=tuple(map(completed, labels.images)))
        _module(format).write(labels, target, notes)
    _warn(path, notes)


def checked_target(path: PathLike, format: str) -> str:
    """The format's own name, if labels can be written to `path` in it. Asked before the work."""
    format, target = _known(format), Path(path)
    with blaming(path):
        if target.suffix.lower() in {*IMAGE_FORMATS, *VIDEOS}:
            raise ValueError("that is the name of an image or a video, not of a label file")
        if format not in FOLDER_FORMATS and target.is_dir():
            raise ValueError(f"{format} labels are one file, but this is a folder")
        if format in FOLDER_FORMATS and target.exists() and not target.is_dir():
            raise ValueError(
                f"{format} labels are a folder of a file per image, but this is a file"
            )
    if format in FOLDER_FORMATS:
        check_writable(target)
    elif target.is_file() or not target.exists():  # and not a pipe
        check_writable(target.resolve().parent)
    return format


def _known(format: str) -> str:
    if (name := str(format).lower()) not in _FORMATS:
        raise ValueError(f"format must be one of {', '.join(_FORMATS)}, not {format!r}")
    return name


def _module(format: str) -> ModuleType:
    """Imported on first use: the flat formats need shapely and Numba."""
    return importlib.import_module(f".formats.{_FORMATS[format][0]}", __package__)


def _absolute(path: PathLike) -> Path:
    """Links are kept, unless `..` climbs out of one."""
    given = Path(path).absolute()
    return given.resolve() if ".." in given.parts else given


def _existing(path: PathLike) -> Path:
    if not Path(path).exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    return _absolute(path)


def _losses(labels: Labels, format: str) -> list[str]:
    notes: list[str] = []
    holds = _FORMATS[format][1].split()
    for name, present in (
        ("roll", lambda: np.abs((labels.boxes[:, 4] + 90) % 180 - 90) > 1e-6),
        ("score", lambda: ~np.isnan(labels.scores)),
        ("iscrowd", lambda: labels.crowd),
        ("ignore", lambda: labels.ignore),
        ("track_id", lambda: labels.tracked),
    ):
        if name not in holds:
            note_count(notes, present(), f"{format} has no {name}, so it is lost from {{}}")
    if "extra" not in holds:
        records: list[LabeledImage | Category | Labels] = [
            *labels.images,
            *labels.categories,
            labels,
        ]
        extras = [*filter(None, labels.extras.tolist()), *(each.extra for each in records)]
        if keys := sorted({str(key) for extra in extras for key in extra}):
            notes.append(f"{format} has no place for these keys: {', '.join(keys[:12])}")
    return notes


def _warn(path: PathLike, notes: list[str]) -> None:
    for note in notes:
        warnings.warn(f"{path}: {note}", LabelWarning, stacklevel=3)
