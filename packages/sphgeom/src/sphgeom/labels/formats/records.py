"""Checking a file's records, with errors that name the record and the field."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from ..._checks import Floats, box_fault
from ..model import Category, Flags, LabeledImage, Labels, counted

Shape = TypeVar("Shape")
Record: TypeAlias = dict[str, Any]
Place: TypeAlias = Callable[[int], str]  # names a row in a message
BoxRow: TypeAlias = Annotated[tuple[float, ...], msgspec.Meta(min_length=4, max_length=5)]

VERSION = 1
WIDEST = 179.99
MAX_BYTES = 4 * 10**9
_FLAGS = {"": False, "0": False, "0.0": False, "false": False, "no": False}
_FLAGS |= {"1": True, "1.0": True, "true": True, "yes": True}


class blaming:
    """Puts `place` in front of the message of a `ValueError`."""

    def __init__(self, place: object) -> None:
        self.place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, RecursionError):
            raise ValueError(f"{self.place}: it is nested too deeply") from None
        if isinstance(error, ValueError | OverflowError):
            raise ValueError(f"{self.place}: {error}") from None


def check_length(length: int) -> None:
    if length > MAX_BYTES:
        raise ValueError(f"a label file's limit is {MAX_BYTES / 1e9:g} GB; split the labels")


def load_bytes(path: Path) -> bytes:
    check_length(path.stat().st_size)
    return path.read_bytes()


def load_json(path: Path, *, deferred: str | None = None) -> Any:
    """The value of the key `deferred` may be left as `msgspec.Raw`, for `decoded` to finish."""
    content = load_bytes(path)
    if not content or content.isspace():
        raise ValueError("the file is empty")
    if deferred:
        with suppress(msgspec.DecodeError, RecursionError):
            parts = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
            return {key: raw if key == deferred else decoded(raw) for key, raw in parts.items()}
    return decoded(content)


def decoded(content: bytes | msgspec.Raw) -> Any:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(content)
    try:
        # Slower, but it takes UTF-16, a BOM and NaN, and gives a fault's line.
        return json.loads(bytes(content))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from None


def load_text(path: Path) -> str:
    try:
        return load_bytes(path).decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8 text; save the file as UTF-8") from None


def json_bytes(value: object) -> bytes:
    """JSON with accents left readable. A file name that is not Unicode is escaped."""
    return _ENCODER.encode(value).encode("utf-8", "backslashreplace")


def plain(value: object) -> object:
    """NumPy's numbers and arrays, as JSON can hold them."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise ValueError(f"a label file cannot hold {value!r}, which is a {type(value).__name__}")


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=plain)


def version_of(document: Any) -> object:
    info = document.get("info") if isinstance(document, dict) else None
    return info.get("sphgeom") if isinstance(info, dict) else None


def check_version(stated: object, place: str) -> None:
    if stated is not None and not (version := parsed(stated, float, place)) <= VERSION:
        raise ValueError(
            f"it is a label file of version {version:g}, newer than version {VERSION}, which this "
            "sphgeom reads; upgrade sphgeom"
        )


def parsed(value: object, shape: type[Shape], place: str = "") -> Shape:
    """`value` as `shape`, with numbers written as strings converted."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        cause, _, at = str(error).partition(" - at `$")
        place = (place + at.rstrip("`")).lstrip(".")
        cause = re.sub("^Object missing required field", "missing the field", cause)
        cause = cause[0].lower() + cause[1:].replace("`", "")
        raise ValueError(f"{place}: {cause}" if place else cause) from None


def number(text: str, field: str) -> float:
    try:
        value = float(text.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(
            f"{field} is {text[:40]!r}, not a number" if text.strip() else f"{field} is missing"
        )
    return value


def flag(text: str, field: str) -> bool:
    if (value := _FLAGS.get(text.strip().lower())) is None:
        raise ValueError(f"{field} is {text[:40]!r}, not 0 or 1")
    return value


def padded(rows: Sequence[Sequence[float]]) -> Floats:
    """`(N, 5)` from rows that may leave out the roll."""
    if set(map(len, rows)) != {5}:
        rows = [(*row, 0.0)[:5] for row in rows]
    values = np.fromiter(itertools.chain.from_iterable(rows), np.float64, 5 * len(rows))
    return values.reshape(-1, 5)


def checked_boxes(boxes: Floats, place: Place) -> Floats:
    if fault := box_fault(boxes):
        raise ValueError(f"{place(fault[0])}: {fault[1]}")
    return boxes


def in_radians(rows: Floats, place: Place) -> Floats:
    """Boxes from rows whose centres are in radians."""
    if (beyond := np.abs(rows[:, :2]) > np.radians([361, 91])).any():
        row, column = np.argwhere(beyond)[0]
        raise ValueError(
            f"{place(row)}: {('lon', 'lat')[column]} is {rows[row, column]:g}, out of range for "
            "radians; is it in degrees, or are the longitude and latitude swapped?"
        )
    return np.column_stack([np.degrees(rows[:, :2]), rows[:, 2:]])


def to_radians(boxes: Floats) -> Floats:
    """Rows whose centres are in radians, with longitude within half a turn."""
    rows = mended(boxes)[0]
    rows[:, :2] = np.radians(rows[:, :2])
    return rows


def mended(rows: Floats) -> tuple[Floats, Flags]:
    """Boxes as data sets have them, made valid, and which of them had to be capped.

    A longitude is wrapped. A centre up to 1° past a pole is folded over it, which turns the box by
    half a turn and so leaves it the same.
    """
    boxes = rows.copy()
    lon, lat, fovs = boxes[:, 0], boxes[:, 1], boxes[:, 2:4]
    over = (np.abs(lat) > 90) & (np.abs(lat) <= 91)
    lon[over], lat[over] = lon[over] + 180, np.copysign(180, lat[over]) - lat[over]
    outside = ((lon < -180) | (lon >= 180)) & np.isfinite(lon)
    lon[outside] = (lon[outside] + 180) % 360 - 180
    too_wide = (fovs >= 180) & (fovs <= 360)
    fovs[too_wide] = WIDEST
    return boxes, too_wide[:, 0] | too_wide[:, 1]


def mended_boxes(rows: Floats, place: Place, notes: list[str]) -> Floats:
    boxes, capped = mended(rows)
    note_count(notes, capped, f"capped {{}} with a field of view of 180° or more at {WIDEST}°")
    return checked_boxes(boxes, place)


def note_count(notes: list[str], flags: ArrayLike, message: str) -> None:
    """Adds `message`, with the number of boxes flagged in its braces, if there are any."""
    if count := int(np.count_nonzero(flags)):
        notes.append(message.format(counted(count, "box")))


def assembled(
    images: Sequence[LabeledImage], names: Sequence[Sequence[str]], first: Iterable[str] = ()
) -> Labels:
    """Labels with blank boxes from each image's class names. Classes not in `first` are sorted."""
    flat = list(itertools.chain.from_iterable(names))
    classes = {name: at for at, name in enumerate(dict.fromkeys([*first, *sorted(set(flat))]))}
    return Labels(
        tuple(images),
        tuple(map(Category, classes)),
        np.repeat(np.arange(len(images)), [len(each) for each in names]),
        np.array([classes[name] for name in flat], np.int64),
        np.zeros((len(flat), 5)),
    )
