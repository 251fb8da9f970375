"""YOLO: a text file per image, with a class number and fractions of the image on each line."""

import functools
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import yaml

from ..._checks import Floats, Indices
from ..model import LabeledImage, Labels
from .folders import NO_EXPORT, export_around, file_stems, files_under, read_each, write_folder
from .images import Source
from .joining import checked_bounds, join
from .masks import Bounds, Mask, Polygons, is_flat_box, mask_bounds
from .records import assembled, blaming, load_bytes, load_text, number, parsed
from .splitting import split

_NOT_LABELS = re.compile(r"(classes|train|val|valid|test|readme.*|license.*)\.txt", re.IGNORECASE)
LISTS_NAMES = re.compile(r"classes\.txt|[^.].*\.(ya?ml|names|labels)", re.IGNORECASE)
_KEYPOINTS = re.compile(rb"^kpt_shape *:", re.MULTILINE)
_LAYOUT = "class x y width height [score], or a class and a polygon"


@dataclass
class Lines:
    """What one text file holds, in fractions of its image."""

    names: list[str] = field(default_factory=list)
    bounds: list[Bounds] = field(default_factory=list)
    masks: list[Mask | None] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)


def _label_files(path: Path, source: Source) -> list[Path]:
    """Those in folders called `labels`, if there are any, and otherwise all."""
    if path.is_file():
        return [path]
    files = [file for file in files_under(path, ".txt") if file.name.lower() != "classes.txt"]
    depth = max(0, len(path.parts) - 1)
    if inner := [file for file in files if "labels" in file.parts[depth:]]:
        return inner
    return [
        file
        for file in files
        if not _NOT_LABELS.fullmatch(file.name) or file.stem in source.images_in(file.parent)
    ]


def read(source: Source) -> Labels:
    root = source.path.parent if source.path.suffix.lower() in (".yaml", ".yml") else source.path
    export = export_around(root, "yolo")
    names = _class_names(source.path) or dict(enumerate(export.classes))
    if posed := any(_KEYPOINTS.search(load_bytes(file)) for file in _name_files(source.path)):
        source.notes.append("kept only the boxes, and left out the keypoints")

    image_folders = functools.cache(_image_folders)

    def read_file(file: Path) -> tuple[LabeledImage, Lines]:
        folders = image_folders(file.parent)
        found = source.find(file.stem, folders)
        image = export.image_of(file, found) or source.placed(
            LabeledImage(found or folders[0] / f"{file.stem}.jpg")
        )
        return image, read_lines(file, names, posed)

    paths = _label_files(root, source)
    pairs = read_each(paths, root, read_file)
    images, files = [image for image, _ in pairs], [lines for _, lines in pairs]
    if not files and export is NO_EXPORT:
        raise ValueError("it has no text files of labels")
    if root.is_dir() and not export.images:  # an image with no file has no objects
        listed = {image.path for image in images}
        parents = dict.fromkeys(path.parent for path in paths)
        for folder in dict.fromkeys(_images_of(parent, source) for parent in parents):
            blank = (folder / name for name in source.images_in(folder).values())
            images += [source.placed(LabeledImage(p)) for p in blank if p not in listed]
        files += [Lines()] * (len(images) - len(files))
    listed_names = [each.names for each in files]
    if not names:
        source.notes.append("no data.yaml or classes.txt names the classes, so they are numbers")
        names = {int(name): name for each in listed_names for name in each}
    pieces = replace(
        assembled(images, listed_names, [names[n] for n in sorted(names)]),
        scores=np.array([score for each in files for score in each.scores], np.float64),
    )
    listed_masks = enumerate(mask for each in files for mask in each.masks)
    masks = {row: mask for row, mask in listed_masks if mask is not None}
    flat = [box for each in files for box in each.bounds]
    return join(pieces, flat, masks, source.notes, lambda at: export.is_as_written(paths[at]))


def _image_folders(folder: Path) -> list[Path]:
    """YOLO looks for an image in `images` where its labels are in `labels`, or else beside them."""
    for parent in (folder, *folder.parents):
        if parent.name == "labels":
            return [parent.with_name("images") / folder.relative_to(parent), folder]
    return [folder]


def _images_of(folder: Path, source: Source) -> Path:
    """The folder that holds the images for a folder of labels."""
    return next(filter(source.images_in, _image_folders(folder)), folder)


def read_lines(file: Path, names: dict[int, str], posed: bool = False) -> Lines:
    """In a `posed` data set, what follows a box is keypoints, which would pass for a polygon."""
    result = Lines()
    for count, line in enumerate(load_text(file).splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            if len(words) < 5:
                raise ValueError(f"expected {_LAYOUT}, not {line.strip()[:60]!r}")
            kind = number(words[0], "class")
            if kind < 0 or kind % 1 or (names and kind not in names):
                known = f", which are {min(names)} to {max(names)}" if names else ""
                raise ValueError(f"class is {words[0][:40]}, not one of the class numbers{known}")
            values = [number(word, "a coordinate") for word in words[1 : 5 if posed else None]]
            # Track ids count from 1, which may also be a score where it follows the box.
            if len(values) in (5, 6) and words[-1].isdecimal() and values[-1] > 6 - len(values):
                raise ValueError(f"expected {_LAYOUT}; remove the column of track ids")
            result.scores.append(values.pop() if len(values) % 2 else math.nan)
            if max(values) > 2 or min(values) < -2:
                raise ValueError(
                    f"a coordinate is {max(values, key=abs):g}, not a fraction of the image"
                )
            mask = Polygons([values], 1, 1) if len(values) > 4 else None
            if not (corners := mask and mask_bounds(mask)):
                x, y, width, height = values
                corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            result.names.append(names[int(kind)] if names else str(int(kind)))
            result.bounds.append(checked_bounds(*corners))
            result.masks.append(None if mask and is_flat_box(mask) else mask)
        except ValueError as error:
            raise ValueError(f"line {count}: {error}") from None
    return result


def _class_names(path: Path) -> dict[int, str]:
    """From the nearest file that lists them."""
    return next(filter(None, map(names_in, _name_files(path))), {})


def names_in(file: Path) -> dict[int, str]:
    """The classes that a YAML file, or a text file with one on each line, lists."""
    with blaming(file.name):
        if file.suffix.lower() in (".yaml", ".yml"):
            return _yaml_names(file)
        lines = enumerate(load_text(file).strip().splitlines())
        return {place: line.strip() or str(place) for place, line in lines}


def _name_files(path: Path) -> Iterator[Path]:
    if path.suffix.lower() in (".yaml", ".yml"):
        yield path
    start = path if path.is_dir() else path.parent
    # No further up than the data set's root: `labels/train` and `train/labels` are both in use.
    inside = [each for each in (start, start.parent) if each.name == "labels"]
    above = [start.parent, start.parent.parent] if inside else []
    for folder in (start, *above, start / "labels"):
        names = sorted(filter(LISTS_NAMES.fullmatch, next(os.walk(folder), ("", [], []))[2]))
        yield from map(folder.joinpath, sorted(names, key=lambda name: name.lower() != "data.yaml"))


def _yaml_names(file: Path) -> dict[int, str]:
    try:
        # This loader builds only strings, lists and dicts: a class called `no` stays a name.
        settings = yaml.load(load_bytes(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"not valid YAML: {' '.join(str(error).split())}") from None
    names = settings.get("names", []) if isinstance(settings, dict) else []
    if isinstance(names, list):
        names = dict(enumerate(names))
    return parsed(names, dict[int, str], "names")


def box_lines(kinds: Indices, bounds: Floats) -> list[str]:
    """A line for each class number and `(x0, y0, x1, y1)` in fractions of the image."""
    # Short of the edges by more than the rounding, so that x ± width / 2 stays within 0 and 1.
    bounds = bounds.clip(2e-7, 1 - 2e-7)
    numbers = np.hstack([(bounds[:, :2] + bounds[:, 2:]) / 2, bounds[:, 2:] - bounds[:, :2]])
    return [
        "{} {:.7f} {:.7f} {:.7f} {:.7f}\n".format(kind, *row)
        for kind, *row in zip(kinds.tolist(), *numbers.T.tolist(), strict=True)
    ]


def write(labels: Labels, path: Path, notes: list[str]) -> None:
    pieces = split(labels, notes)
    lines = box_lines(pieces.labels.class_index, pieces.bounds)
    stems = file_stems(labels.images, mirrored=path / "images")
    files = {
        f"labels/{stem}.txt": "".join(lines[row] for row in rows.tolist()).encode()
        for stem, rows in zip(stems, pieces.labels.rows_by_image(), strict=True)
    }
    names, spared = dict(enumerate(labels.classes)), []
    with suppress(OSError, ValueError):
        if _yaml_names(path / "data.yaml") == names:  # it may have the user's splits by now
            spared.append("data.yaml")
    ours = yaml.safe_dump({"names": names}, allow_unicode=True).encode()
    if not spared or (path / "data.yaml").read_bytes() == ours:
        files["data.yaml"], spared = ours, []
    write_folder(labels, path, "yolo", files, files_under(path / "labels", ".txt"), notes, spared)
