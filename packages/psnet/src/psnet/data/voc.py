"""VOC's layout, with a CSV table of its objects' viewpoints."""

import csv
import io
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from .._common.checks import try_each
from .._common.files import read_text
from .._common.voc import listed_names, read_voc_file, voc_years
from .dataset import UNKNOWN, DataSet, Example, Labeled, checked_view

_COLUMNS = ("image_id", "object_index", "azimuth", "elevation")


class _Row(NamedTuple):
    place: str
    name: str
    view: tuple[float, float]


def read_voc_views(root: Path, split: str, table: Path) -> DataSet:
    """The split's images that the table has, with all their objects of the table's classes.

    `split` is "all", a list in ImageSets/Main, or the path of such a list.
    """
    years = voc_years(root)
    rows, problems = _read_table(table)
    lists = (
        [Path(split)]
        if Path(split).suffix.lower() == ".txt"
        else [
            listing
            for year in years
            if (listing := year / "ImageSets/Main" / f"{split}.txt").exists()
        ]
    )
    if not lists and split != "all":
        raise ValueError(f"{root}: has no ImageSets/Main/{split}.txt")
    chosen = {name for each in lists for name in listed_names(each)} if lists else rows.keys()

    def example(image: str) -> Example:
        files = [year / "Annotations" / f"{image}.xml" for year in years]
        photograph = read_voc_file(next(filter(Path.exists, files), files[0]))
        found = photograph.objects
        for index, row in rows[image].items():
            if not 0 <= index < len(found):
                raise ValueError(f"{row.place}: {image} has {len(found)} objects, counted from 0")
            if row.name and row.name.lower() != found[index].name.lower():
                raise ValueError(f"{row.place}: that object of {image} is a {found[index].name}")
        views = {index: row.view for index, row in rows[image].items()}
        objects = (
            Labeled(each.name, each.bounds.tolist(), views.get(index, UNKNOWN), each.difficult)
            for index, each in enumerate(found)
        )
        return Example(photograph.path, tuple(objects), photograph.size)

    # All of the table, so that every split has the same classes.
    read, unread = try_each(example, sorted(rows), "Reading labels")
    classes = {each.objects[index].name for each in read for index in rows[each.path.stem]}
    examples = [
        Example(each.path, tuple(one for one in each.objects if one.name in classes), each.size)
        for each in read
        if each.path.stem in chosen
    ]
    return DataSet(root, "VOC", tuple(sorted(classes)), examples, problems + unread)


def _read_table(table: Path) -> tuple[dict[str, dict[int, _Row]], list[str]]:
    text = read_text(table)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter)
    try:
        lines = [
            (reader.line_num, [*map(str.strip, row)]) for row in reader if "".join(row).strip()
        ]
    except csv.Error as error:
        raise ValueError(f"{table}: line {reader.line_num}: {error}") from None
    header = [each.lower().replace(" ", "_") for each in lines[0][1]] if lines else []
    if wrong := [each for each in _COLUMNS if header.count(each) != 1]:
        raise ValueError(f"{table}: its first row must name the column {wrong[0]}, once")
    rows: dict[str, dict[int, _Row]] = defaultdict(dict)
    problems = []
    for number, cells in lines[1:]:
        record, place = (
            defaultdict(str, zip(header, cells, strict=False)),
            f"{table}: line {number}",
        )
        try:
            if any(cells[len(header) :]):
                raise ValueError(f"has {len(cells)} cells, for {len(header)} columns")
            image, index = _stem(record["image_id"]), _number(record, "object_index")
            if not (image and index.is_integer()):
                raise ValueError("needs an image_id, and a whole object_index")
            view = checked_view(_number(record, "azimuth"), _number(record, "elevation"))
            if int(index) in rows[image]:
                raise ValueError(f"object {index:g} of {image} has an earlier row")
            rows[image][int(index)] = _Row(place, record["class"], view)
        except ValueError as error:
            problems.append(f"{place}: {error}")
    return rows, problems


def _stem(name: str) -> str:
    """Of an id, or of a photograph's path."""
    return re.sub(r"(?is)^.*[/\\]|\.jpe?g$", "", name)


def _number(record: dict[str, str], column: str) -> float:
    try:
        return float(record[column] or "nan")
    except ValueError:
        raise ValueError(f"{column} must be a number or blank, not {record[column]!r}") from None
