"""COCO's container of images, categories and annotations, which three formats share."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np

from ..._checks import Floats, Indices
from ...atomic import atomic_write
from ..model import Category, Flags, LabeledImage, Labels, distinct_categories
from ..paths import locator, rebased
from .images import ImageRecord, Source, image_record
from .records import Record, blaming, check_length, decoded, json_bytes, parsed, plain, version_of

Id: TypeAlias = int | str
_LISTS = ("images", "categories", "annotations")


class _Image(ImageRecord, kw_only=True):
    id: Id


class _Category(msgspec.Struct):
    id: Id
    name: str | int


class Annotation(msgspec.Struct, kw_only=True, gc=False):
    """The fields that do not say where the object is. Each format adds those that do."""

    image_id: Id
    category_id: Id
    id: Id | None = None
    score: float | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    track_id: Id | None = None


def annotations_of(source: Source, shape: Any) -> list[Any]:
    """The annotations as structs of `shape`, a subclass of `Annotation`."""
    document = source.document
    if not isinstance(document, dict):
        raise ValueError(
            "expected an object with images, categories and annotations; a bare list of results "
            "names its images only by id, and files are never matched by id"
        )
    # Annotations under a misspelt key must not read as images with nothing in them.
    misspelt = [key for key in document if key.strip().lower().startswith("annot")]
    for key in ("images", "annotations") if misspelt else ("images",):
        if key not in document:
            raise ValueError(f"missing the field {key}")
    if isinstance(raw := document.get("annotations"), msgspec.Raw):
        # With no unknown keys to keep, they need never be dicts: three times as fast.
        with suppress(msgspec.DecodeError, UnicodeError):
            return list(msgspec.json.decode(raw, type=_only_known(shape), strict=False))
        document["annotations"] = decoded(raw)
    return parsed(document.get("annotations", []), list[shape], "annotations")


@functools.cache
def _only_known(shape: Any) -> Any:
    closed = msgspec.defstruct("Closed", [], bases=(shape,), forbid_unknown_fields=True, gc=False)
    return list[closed]  # type: ignore[valid-type]


def unpack(source: Source, annotations: Sequence[Any], boxes: Floats) -> Labels:
    """The labels of a container whose annotations have these boxes."""
    document, folder = source.document, source.path.parent
    extra = {key: value for key, value in document.items() if key not in _LISTS}
    if version_of(document) is not None:  # it describes the file, not the labels
        extra["info"] = {key: value for key, value in extra["info"].items() if key != "sphgeom"}
    if not extra.get("info"):
        extra.pop("info", None)
    images = parsed(document["images"], list[_Image], "images")
    categories = parsed(document.get("categories", []), list[_Category], "categories")
    distinct, class_of = distinct_categories(
        [
            Category(str(category.name), id=category.id, extra=_unknown(record, category))
            for category, record in zip(categories, document.get("categories", []), strict=True)
        ]
    )
    given_scores = [each.score for each in annotations]
    scores = np.array(given_scores, np.float64)
    if np.count_nonzero(~np.isfinite(scores)) != given_scores.count(None):
        row = next(i for i, score in enumerate(given_scores) if not math.isfinite(score or 0))
        raise ValueError(f"annotations[{row}].score is {scores[row]}, not a finite number")
    extras = np.full(len(annotations), None, object)
    if annotations and isinstance(records := document["annotations"], list):
        known = frozenset(annotations[0].__struct_fields__)
        extras[:] = [
            None if known.issuperset(record) else _unknown(record, annotations[0])
            for record in records
        ]
    return Labels(
        tuple(_images(images, document["images"], folder)),
        distinct,
        _places([each.image_id for each in annotations], images, "image_id", "images"),
        class_of[
            _places([a.category_id for a in annotations], categories, "category_id", "categories")
        ],
        boxes,
        scores=scores,
        crowd=_flags([each.iscrowd for each in annotations], "iscrowd"),
        ignore=_flags([each.ignore for each in annotations], "ignore"),
        track_ids=np.array([each.track_id for each in annotations], object),
        ids=np.array([each.id for each in annotations], object),
        extras=extras,
        extra=extra,
    )


def _flags(values: list[float | None], field: str) -> Flags:
    if wrong := set(values) - {None, 0, 1}:
        row = min(map(values.index, wrong))
        raise ValueError(f"annotations[{row}].{field} is {values[row]:g}, not 0 or 1")
    return np.array(values, bool)


def _unknown(record: Record, struct: msgspec.Struct) -> Record:
    return {key: value for key, value in record.items() if key not in struct.__struct_fields__}


def _images(images: list[_Image], records: list[Record], folder: Path) -> Iterable[LabeledImage]:
    locate = locator(folder)
    for row, (image, record) in enumerate(zip(images, records, strict=True)):
        with blaming(f"images[{row}]"):
            labeled = image.image(locate, id=image.id, extra=_unknown(record, image))
        yield labeled


def _places(ids: list[Id], records: Sequence[Any], field: str, listing: str) -> Indices:
    """Where in `records` each id is. `"7"` finds 7, and 7 finds `"7"`."""
    by_text: dict[str, int] = {}
    for row, record in enumerate(records):
        if (first := by_text.setdefault(str(record.id), row)) != row:
            raise ValueError(f"{listing}[{row}].id is {record.id!r}, as is {listing}[{first}].id")
    places = {each: by_text.get(str(each), -1) for each in set(ids)}
    index = np.fromiter(map(places.__getitem__, ids), np.int64, len(ids))
    if (index < 0).any():
        row = int(index.argmin())
        raise ValueError(
            f"annotations[{row}].{field} is {ids[row]!r}, which is the id of none of the {listing}"
        )
    return index


def pack(
    labels: Labels, places: Iterable[Record], path: Path, *, flat: bool = False, **info: Any
) -> None:
    """Writes a container. `places` has, for each object, the fields that say where it is."""
    image_ids = _unique_ids([image.id for image in labels.images])
    class_ids = _unique_ids([category.id for category in labels.categories])
    file_names = rebased((image.path for image in labels.images), path.parent)
    images = (
        _with_extra({"id": own, **image_record(image, file_name, flat=flat)}, image.extra)
        for own, image, file_name in zip(image_ids, labels.images, file_names, strict=True)
    )
    categories = (
        _with_extra({"id": own, "name": category.name}, category.extra)
        for own, category in zip(class_ids, labels.categories, strict=True)
    )
    old_info = labels.extra.get("info") or {}
    info = {**(old_info if isinstance(old_info, Mapping) else {"description": old_info}), **info}
    head = {key: value for key, value in labels.extra.items() if key not in (*_LISTS, "info")}
    # A record to a line, so that a file can be read, searched and compared as text.
    lists = (
        map(json_bytes, images),
        map(json_bytes, categories),
        map(
            msgspec.json.Encoder(enc_hook=plain).encode,
            _annotations(labels, places, image_ids, class_ids),
        ),
    )
    with atomic_write(path) as file:
        file.write(json_bytes({"info": info, **head})[:-1])
        for name, lines in zip(_LISTS, lists, strict=True):
            file.write(b',\n"%s": [' % name.encode())
            parting = b"\n"
            while batch := b",\n".join(itertools.islice(lines, 10_000)):
                file.write(parting + batch)
                parting = b",\n"
            file.write(b"\n]")
        file.write(b"}\n")
        if file.seekable():
            check_length(file.tell())


def _annotations(
    labels: Labels, places: Iterable[Record], image_ids: list[Id], class_ids: list[Id]
) -> Iterator[Record]:
    columns = ("image_index", "class_index", "scores", "crowd", "ignore", "track_ids", "extras")
    for own, place, image, kind, score, crowd, ignore, track, extra in zip(
        _unique_ids(labels.ids.tolist()),
        places,
        *(getattr(labels, name).tolist() for name in columns),
        strict=True,
    ):
        record = {"id": own, "image_id": image_ids[image], "category_id": class_ids[kind], **place}
        if not math.isnan(score):
            record["score"] = score
        if crowd:
            record["iscrowd"] = 1
        if ignore:
            record["ignore"] = 1
        if track is not None:
            record["track_id"] = track
        yield _with_extra(record, extra) if extra else record


def _with_extra(record: Record, extra: Mapping[str, Any]) -> Record:
    """The record's own keys come first, and win."""
    return {**record, **extra, **record}


def _unique_ids(ids: list[Any]) -> list[Id]:
    """Keeps ids, which unknown keys may refer to. A missing or repeated one gets a free number.

    As in reading, 7 and `"7"` are the same.
    """
    given = set(ids) - {None}
    if len(given) == len(ids) and len(set(map(type, given))) == 1:
        return ids
    unclaimed = set(map(str, given))
    free = itertools.filterfalse(frozenset(unclaimed).__contains__, map(str, itertools.count(1)))
    unique = []
    for own in ids:
        if own is not None and str(own) in unclaimed:
            unclaimed.remove(str(own))
            unique.append(own)
        else:
            unique.append(int(next(free)))
    return unique
