"""`show_labels`: a page on which to look around labelled panoramas."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Indices, as_extent
from ..atomic import atomic_write, check_writable
from ..drawing.boxes import class_color
from ..labels.files import read_labels
from ..labels.model import LabeledImage, Labels, PathLike
from ..labels.paths import match_images
from .pictures import Picture, make_pictures
from .scripts import Scripts, as_json

_IMAGES_PER_CHUNK = 50
_MARK = b'<meta name="generator" content="sphgeom show">'
# The longest side of a texture on most graphics cards.
_LARGEST_WIDTH = 16384


@dataclass(frozen=True)
class Page:
    """A page that was written, its folder of pictures, and how much it shows.

    `errors` pairs each image that has no picture with the cause.
    """

    path: Path
    folder: Path
    images: int
    objects: int
    errors: tuple[tuple[LabeledImage, str], ...]


def show_labels(
    labels: Labels | PathLike,
    path: PathLike,
    *,
    images: Iterable[PathLike] | None = None,
    min_score: float = -math.inf,
    max_width: int = 8192,
    extent: ArrayLike | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Page:
    """Writes a page, `NAME.html`, for looking around each panorama with its boxes in place.

    Pictures of at most `max_width` pixels a side go in the folder `NAME_files`, where a rerun finds
    those that are unchanged. An image that cannot be read is shown without one. `images` picks some
    of the labels' image files, or copies of them. `progress` is called from any thread, with a
    number of images just done and the total. No file but an earlier page is replaced.
    """
    path = Path(path)
    scripts = Scripts(path.with_name(f"{path.stem}_files"))
    _check_target(path, scripts.folder)
    if not 1 <= max_width <= _LARGEST_WIDTH:
        raise ValueError(f"max_width must be from 1 to {_LARGEST_WIDTH} pixels, not {max_width}")
    covered = None if extent is None else as_extent(extent)
    if not isinstance(labels, Labels):
        labels = read_labels(labels, extent=covered)
    labels, strangers = (labels, []) if images is None else _on_files(labels, images)
    labels = labels.select(~(labels.scores < min_score))
    labels = labels.select(np.argsort(-labels.scores, kind="stable"))

    total = len(labels.images)
    pictures = make_pictures(
        labels.images, scripts, max_width, covered, lambda done: progress and progress(done, total)
    )
    index = _index(labels, pictures, scripts) | {"title": path.stem}
    with atomic_write(path) as file:
        file.write(_html(index).encode())
    scripts.keep_only({*index["chunks"], *(picture.script for picture in pictures)})
    errors = [(picture.image, picture.error) for picture in pictures if picture.error]
    return Page(path, scripts.folder, total, len(labels), (*strangers, *errors))


def _check_target(path: Path, folder: Path) -> None:
    if path.suffix.lower() != ".html":
        raise ValueError(f"{path}: the name of a page must end in .html")
    if path.exists():
        with path.open("rb") as file:
            if _MARK not in file.read(256):
                raise ValueError(f"{path}: is not a page of sphgeom's, so it is not overwritten")
    for needed in (path.parent, folder):
        if needed.exists() and not needed.is_dir():
            raise ValueError(f"{needed}: is a file, so the page's files cannot go in it")
        check_writable(needed)


def _on_files(
    labels: Labels, paths: Iterable[PathLike]
) -> tuple[Labels, list[tuple[LabeledImage, str]]]:
    """The labels of these files alone, and the errors of those that have none."""
    given = list(dict.fromkeys(LabeledImage(Path(path)) for path in paths))
    listed = list(dict.fromkeys(LabeledImage(image.path) for image in labels.images))
    matches = list(zip(given, match_images(given, listed).tolist(), strict=True))
    moved = {listed[place].path: image.path for image, place in matches if place >= 0}
    kept = np.array([image.path in moved for image in labels.images], bool)
    labels = labels.select(kept[labels.image_index])
    images = (replace(each, path=moved[each.path]) for each in labels.images if each.path in moved)
    return (
        replace(labels, images=tuple(images), image_index=(kept.cumsum() - 1)[labels.image_index]),
        [(image, "it is not among the labels' images") for image, place in matches if place < 0],
    )


def _index(labels: Labels, pictures: Sequence[Picture], scripts: Scripts) -> dict[str, Any]:
    """What the page needs at once. The objects go in scripts, a chunk of images in each."""
    names = labels.classes
    counts = np.bincount(labels.class_index, minlength=len(names))
    present = sorted(np.flatnonzero(counts).tolist(), key=lambda kind: names[kind].casefold())
    kinds = np.zeros(len(names), np.int64)
    kinds[present] = np.arange(len(present))
    kinds = kinds[labels.class_index]

    chunks = []
    best: list[object] = []
    rows = labels.rows_by_image()
    for start in range(0, len(rows), _IMAGES_PER_CHUNK):
        lists = [_objects(labels, kinds, each) for each in rows[start : start + _IMAGES_PER_CHUNK]]
        chunks.append(scripts.add(lists))
        best += map(_best_of_each_class, lists)
    scores = labels.scores[~np.isnan(labels.scores)]
    score_range = [math.floor(scores.min(initial=0)), math.ceil(scores.max(initial=1))]
    return {
        "folder": scripts.folder.name,
        "folderUrl": quote(os.fsencode(scripts.folder.name)),
        "chunks": chunks,
        "imagesPerChunk": _IMAGES_PER_CHUNK,
        "scoreRange": score_range if scores.size else None,
        "classes": [
            {
                "name": names[kind],
                "colour": f"#{bytes(class_color(names[kind])).hex()}",
                "count": int(counts[kind]),
            }
            for kind in present
        ],
        "images": [
            {
                "name": name,
                "picture": picture.script,
                "error": picture.error,
                "isFrame": picture.image.frame is not None,
                "best": scored,
            }
            for name, picture, scored in zip(_names(labels.images), pictures, best, strict=True)
        ],
    }


def _objects(labels: Labels, kinds: Indices, rows: Indices) -> list[list[Any]]:
    """Each object's class, score, box and tags."""
    boxes = labels.boxes[rows].round(4)
    columns = kinds, labels.scores, labels.crowd, labels.ignore, labels.track_ids
    objects = []
    for box, kind, score, crowd, ignore, track in zip(
        boxes.tolist(), *(column[rows].tolist() for column in columns), strict=True
    ):
        tags = ["crowd"] * crowd + ["ignore"] * ignore + ([] if track is None else [f"#{track}"])
        objects.append([kind, None if math.isnan(score) else round(score, 6), box, tags])
    return objects


def _best_of_each_class(objects: list[list[Any]]) -> list[tuple[int, float | None]]:
    """For skipping images without loading them. No score, which passes any filter, is the best."""
    best = {kind: score for kind, score, *_ in reversed(objects)}
    return list((best | {kind: None for kind, score, *_ in objects if score is None}).items())


def _names(images: Sequence[LabeledImage]) -> list[str]:
    """Without the folders that all share, which are no business of a page's readers."""
    shared = len(os.path.commonprefix([image.path.parts[:-1] for image in images]))  # noqa: RUF071
    names = []
    for image in images:
        frame = [] if image.frame is None else [f"frame {image.frame}"]
        time = [] if image.time is None else [f"{image.time:.2f} s"]
        names.append(" · ".join(["/".join(image.path.parts[shared:]), *frame, *time]))
    return names


def _html(index: dict[str, Any]) -> str:
    """One file, since a page on disk cannot import modules from beside it."""

    def text(name: str) -> str:
        return (resources.files(__package__) / name).read_text(encoding="utf-8")

    script = "\n".join(map(text, ["outlines.js", "sphere.js", "controls.js"]))
    page = Template(text("page.html"))
    return page.substitute(style=text("page.css"), script=script, index=as_json(index))
