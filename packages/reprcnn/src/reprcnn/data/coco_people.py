"""The people in COCO's own layout."""

import codecs
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

import msgspec
import numpy as np

from .._common.arrays import Floats
from .._common.files import check_size
from .._common.photographs import FlatObject, Photograph

# COCO labels a hand at the picture's edge as a person. These keep what can be told for one.
_LEAST_HEIGHT, _WIDEST, _LEAST_FILL = 64, 1.5, 0.25
_MOST_MB = 2_000  # train2017's file has 470
_Side: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class _Image(msgspec.Struct):
    id: int
    file_name: str
    height: _Side
    width: _Side


class _Category(msgspec.Struct):
    id: int
    name: str


class _Annotation(msgspec.Struct):
    image_id: int
    category_id: int
    # Left as text: most are not of people, and a crowd's is no list of polygons.
    segmentation: msgspec.Raw = msgspec.Raw(b"[]")
    iscrowd: bool | int | None = False


class _Coco(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read_coco_people(root: Path, sets: Sequence[str]) -> list[Photograph]:
    """The photographs in those sets, such as `train2017`, with the people fit to be cut out."""
    photographs = []
    for name in sets:
        file = root / "annotations" / f"instances_{name}.json"
        check_size(file, _MOST_MB)
        try:
            content = file.read_bytes().removeprefix(codecs.BOM_UTF8)
            document = msgspec.json.decode(content, type=_Coco, strict=False)
            people = _people(document)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise ValueError(f"{file}: {error}") from None
        photographs += [
            Photograph(root / name / each.file_name, (each.height, each.width), (*people[each.id],))
            for each in document.images
            if each.id in people
        ]
    return photographs


def _people(document: _Coco) -> dict[int, list[FlatObject]]:
    ids = {each.id for each in document.categories if each.name.strip().lower() == "person"}
    if not ids:
        raise ValueError("it has no category named person")
    sizes = {each.id: (each.width, each.height) for each in document.images}
    decoder = msgspec.json.Decoder(list[list[float]] | dict[str, object] | None, strict=False)
    people = defaultdict(list)
    for row, each in enumerate(document.annotations):
        if each.category_id not in ids or each.iscrowd:
            continue
        try:
            outlines = decoder.decode(each.segmentation)
            if each.image_id not in sizes:
                raise ValueError(f"no image has the id {each.image_id}")
            if not isinstance(outlines, list):
                continue
            rings = [_ring(each) for each in outlines if len(each) >= 6]
        except (msgspec.DecodeError, ValueError) as error:
            raise ValueError(f"annotations[{row}]: {error}") from None
        if rings and (person := _person([ring.clip(0, sizes[each.image_id]) for ring in rings])):
            people[each.image_id].append(person)
    return people


def _ring(coordinates: list[float]) -> Floats:
    if len(coordinates) % 2:
        raise ValueError("a polygon of its segmentation has an x with no y")
    if not math.isfinite(sum(coordinates)):
        raise ValueError("a polygon of its segmentation has a number that is not finite")
    return np.reshape(coordinates, (-1, 2))


def _person(polygons: list[Floats]) -> FlatObject | None:
    points = np.concatenate(polygons)
    bounds = np.concatenate([points.min(axis=0), points.max(axis=0)])
    width, height = bounds[2:] - bounds[:2]
    area = (
        sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) for x, y in map(np.transpose, polygons)) / 2
    )
    if height < _LEAST_HEIGHT or width > _WIDEST * height or area <= _LEAST_FILL * width * height:
        return None
    return FlatObject("person", bounds, polygons=tuple(polygons))
