"""CSV for a spreadsheet: a row per object, and a row with no class for an image with none."""

import csv
import functools
import io
import itertools
import math
import operator
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..._checks import BOX_FIELDS, WHOLE_SPHERE, Floats
from ...atomic import atomic_write
from ..model import Category, LabeledImage, Labels
from ..paths import Locate, locator, rebased
from .images import ImageRecord, Source
from .records import check_length, checked_boxes, flag, load_text, number

_EXTENT = ("west", "south", "east", "north")
_POSE = ("camera_heading", "camera_pitch", "camera_roll")
_OF_IMAGE = ("file_name", "width", "height", "frame", "time", *_EXTENT, *_POSE)
_REQUIRED = ("file_name", "class", *BOX_FIELDS[:4])
_OF_OBJECT = ("class", *BOX_FIELDS, "score", "iscrowd", "ignore", "track_id")
_KNOWN = {*_OF_IMAGE, *_OF_OBJECT, "bearing"}
_MAX_COLUMNS, _MAX_CELL = 1000, 32_766  # Excel's cell, less an apostrophe

# What a spreadsheet would run as a formula or turn into a number or a date, and what reading would
# strip. Such a cell gets an apostrophe in front.
_NOT_PLAIN = re.compile(
    r"[-=+@'\s＝＋－＠].*|.*\s|(?![1-9]\d{0,14}$|0$)[\d.,][-\d.,:/eE% ]*|",  # noqa: RUF001
    re.DOTALL,
)


def write(labels: Labels, path: Path, notes: list[str]) -> None:
    images = labels.images
    file_names = rebased((image.path for image in images), path.parent)
    partial = [None if image.extent == WHOLE_SPHERE else image.extent for image in images]
    of_image: dict[str, list[Any]] = {
        "file_name": list(map(_guarded, file_names)),
        **_spread(("height", "width"), [image.size for image in images]),
        "frame": [image.frame for image in images],
        "time": [image.time for image in images],
        **_spread(_EXTENT, partial),
        **_spread(_POSE, [image.pose for image in images]),
    }
    of_object: dict[str, Any] = {
        "class": np.array(list(map(_guarded, labels.classes)), object)[labels.class_index],
        "score": _blank_if_nan(labels.scores),
        **dict(zip(BOX_FIELDS, labels.boxes.T, strict=True)),
        "bearing": _blank_if_nan(_bearings(labels)),
    }
    for name, flags in (("iscrowd", labels.crowd), ("ignore", labels.ignore)):
        if flags.any():
            of_object[name] = flags.astype(int)
    if labels.tracked.any():
        tracks = labels.track_ids.tolist()
        of_object["track_id"] = [f"'{each}" if isinstance(each, str) else each for each in tracks]

    empty = np.flatnonzero(np.bincount(labels.image_index, minlength=len(images)) == 0)
    image_index = np.concatenate([labels.image_index, empty])
    order = np.argsort(image_index, kind="stable")
    columns = {"file_name": np.array(of_image.pop("file_name"), object)[image_index[order]]}
    for name, values in of_object.items():
        columns[name] = np.append(np.array(values, object), [None] * len(empty))[order]
    for name in ("width", *of_image):
        if any(value is not None for value in of_image[name]):
            columns[name] = np.array(of_image[name], object)[image_index[order]]
    # Excel takes a file for UTF-8 only if it starts with the mark.
    with atomic_write(path) as file, io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(columns)
        writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))
        if text.seekable():
            check_length(text.tell())


def _spread(names: tuple[str, ...], values: list[Any]) -> dict[str, list[Any]]:
    return {name: [each and each[at] for each in values] for at, name in enumerate(names)}


def _blank_if_nan(values: Floats) -> Any:
    return np.where(np.isnan(values), np.array(None), values)


def _bearings(labels: Labels) -> Floats:
    compass = np.full(len(labels), np.nan)
    for image, rows in zip(labels.images, labels.rows_by_image(), strict=True):
        if image.pose is not None:
            from ...pose import bearings

            compass[rows] = bearings(labels.boxes[rows, :2], image.pose).round(6) % 360
    return compass


def _guarded(text: str) -> str:
    if len(text) > _MAX_CELL:
        raise ValueError(f"{text[:40]!r}... is longer than a cell's {_MAX_CELL:,} characters")
    return f"'{text}" if _NOT_PLAIN.fullmatch(text) else text


def _unguarded(cell: str) -> str:
    cell = cell.lstrip()
    return cell[1:] if cell.startswith("'") else cell.rstrip()


def read(source: Source) -> Labels:
    lines = io.StringIO(load_text(source.path), newline="").readlines()
    skipped, delimiter, header = _header(lines)
    # Only where commas do not part the cells can one be a decimal point.
    point = "." if delimiter == "," else ","
    image_cells, object_cells = (
        operator.itemgetter(*(header.index(name) if name in header else -1 for name in names))
        for names in (_OF_IMAGE, _OF_OBJECT)
    )
    unknown = {name: at for at, name in enumerate(header) if name and name not in _KNOWN}
    listed: dict[object, tuple[int, LabeledImage]] = {}
    locate = locator(source.path.parent)

    @functools.cache
    def image_number(cells: tuple[str, ...]) -> int:
        image = _image(dict(zip(_OF_IMAGE, cells, strict=True)), point, locate)
        place, first = listed.setdefault(image.key, (len(listed), image))
        if first != image:
            raise ValueError(f"an earlier line gives {image} another size, extent or pose")
        return place

    numbers, objects, class_name = array("d"), [], functools.cache(_class_name)
    for line, row in _rows(lines, skipped, delimiter, len(header)):
        try:
            image = image_number(image_cells(row))
            name, *box, score, crowd, ignore, track = object_cells(row)
            if not (name.strip() or "".join(box[:4]).strip()):
                continue
            box[4] = box[4].strip() or "0"
            for field, cell in zip(BOX_FIELDS, box, strict=True):
                numbers.append(number(cell.replace(point, "."), field))
            numbers.append(
                number(score.replace(point, "."), "score") if score.strip() else math.nan
            )
            flags = flag(crowd, "iscrowd"), flag(ignore, "ignore")
            extra = {key: row[at] for key, at in unknown.items() if row[at]}
            objects.append((line, image, class_name(name), *flags, _track(track), extra or None))
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None

    table = np.array(objects, object).reshape(-1, 7)
    places, images, names, crowds, ignored, tracks, extras = table.T
    classes = {name: place for place, name in enumerate(sorted(set(names)))}
    values = np.array(numbers).reshape(-1, 6)
    return Labels(
        tuple(image for _, image in listed.values()),
        tuple(map(Category, classes)),
        images,
        np.array([classes[name] for name in names], np.int64),
        checked_boxes(values[:, :5], lambda row: f"line {places[row]}"),
        scores=values[:, 5],
        crowd=crowds,
        ignore=ignored,
        track_ids=tracks,
        extras=extras,
    )


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """How many lines end with the header, its delimiter and its names. A title may be above it."""
    missing = list(_REQUIRED)
    for (count, line), delimiter in itertools.product(enumerate(lines[:20], 1), ",;\t|"):
        if line.count(delimiter) >= _MAX_COLUMNS:
            raise ValueError(f"line {count}: it has over {_MAX_COLUMNS:,} columns, the limit")
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            spelled = (re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells)
            names = [n if n in _KNOWN else c.strip() for n, c in zip(spelled, cells, strict=True)]
            missing = min(missing, [name for name in _REQUIRED if name not in names], key=len)
            if not missing:
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise ValueError(f"line {count}: there are two columns called {twice[0]}")
                return count, delimiter, names
    raise ValueError(f"its header lacks these columns: {', '.join(missing)}")


def _rows(
    lines: list[str], skipped: int, delimiter: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank or the header again, with its line number.

    It is padded past `width`, so that its last cell is blank.
    """
    header = next(csv.reader([lines[skipped - 1]], delimiter=delimiter, skipinitialspace=True))
    # Strict, or a quotation mark left open would swallow the rows below it.
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            if "".join(row[width:]).strip():
                raise ValueError(f"line {line}: it has {len(row)} cells, and the header {width}")
            if row != header and "".join(row).strip():
                yield line, row + [""] * max(1, width + 1 - len(row))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; is a quotation mark out of place?") from None


def _image(cells: dict[str, str], point: str, locate: Locate) -> LabeledImage:
    fields: dict[str, Any] = {"file_name": _unguarded(cells.pop("file_name"))}
    given = {n: number(cell.replace(point, "."), n) for n, cell in cells.items() if cell.strip()}
    for name in ("width", "height", "frame"):
        if name in given:
            # 4.000 is four thousand in some languages.
            if given[name] % 1 or re.fullmatch(r"[1-9]\d{0,2}[.,]000", cells[name].strip()):
                raise ValueError(f"{name} is {cells[name]!r}, not a whole number in digits alone")
            fields[name] = int(given[name])
    for name, parts in (("extent", _EXTENT), ("pose", _POSE)):
        if missing := [part for part in parts if part not in given]:
            if len(missing) < len(parts):
                raise ValueError(f"{missing[0]} is blank, but the rest of the {name} is not")
        else:
            fields[name] = tuple(given[part] for part in parts)
    return ImageRecord(**fields, time=given.get("time")).image(locate)


def _class_name(cell: str) -> str:
    if not cell.strip():
        raise ValueError("class is blank")
    return _unguarded(cell)


def _track(cell: str) -> int | str | None:
    if not cell.strip():
        return None
    whole = re.fullmatch(r"\s*(-?\d{1,30})([.,]0*)?\s*", cell)
    return int(whole[1]) if whole else _unguarded(cell)
