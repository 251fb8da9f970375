"""Labels in memory: a list of images, a list of classes, and one array per field of the objects."""

import itertools
import math
import operator
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._checks import WHOLE_SPHERE, Extent, Floats, Indices, Size, as_boxes, as_extent, as_floats

Flags: TypeAlias = NDArray[np.bool_]
Objects: TypeAlias = NDArray[np.object_]
PathLike: TypeAlias = str | os.PathLike[str]

# The columns that may be left out, with the type and the value that they then take.
_OPTIONAL_COLUMNS: dict[str, tuple[type, Any]] = {
    "scores": (np.float64, np.nan),
    "crowd": (np.bool_, False),
    "ignore": (np.bool_, False),
    "track_ids": (object, None),
    "ids": (object, None),
    "extras": (object, None),
}
COLUMNS = ("image_index", "class_index", "boxes", *_OPTIONAL_COLUMNS)
_LEFT_OUT: Any = None


class LabelWarning(UserWarning):
    """Reading, writing or scoring labels lost something or had to change it."""


@dataclass(frozen=True)
class LabeledImage:
    """An image that has been looked at, whether or not anything is in it.

    `path` is made absolute, and need not exist. `size` is `(height, width)`, or `None` if unknown.
    `pose` is GPano's `(heading, pitch, roll)`. A video's image has a `frame`, and a `time` in
    seconds. `extra` holds the keys of its record that sphgeom does not know.
    """

    path: Path
    size: Size | None = None
    _: KW_ONLY
    extent: Extent = WHOLE_SPHERE
    pose: tuple[float, float, float] | None = None
    frame: int | None = None
    time: float | None = None
    id: int | str | None = field(default=None, compare=False)
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        # Not `resolve`: a link's target may have another name, and names are what is matched.
        if not isinstance(self.path, Path) or str(self.path) != os.path.abspath(self.path):  # noqa: PTH100
            object.__setattr__(self, "path", Path(os.path.abspath(self.path)))  # noqa: PTH100
        if self.size is not None:
            size = tuple(map(operator.index, self.size))
            if len(size) != 2 or min(size) < 1 or max(size) > 10**9:
                raise ValueError(f"size must be (height, width), each 1 to a billion, not {size}")
            object.__setattr__(self, "size", size)
        if self.extent is not WHOLE_SPHERE:
            object.__setattr__(self, "extent", as_extent(self.extent))
        if self.pose is not None:
            pose = as_floats(self.pose, "pose")
            if pose.shape != (3,) or not np.isfinite(pose).all():
                raise ValueError(f"pose must be a finite (heading, pitch, roll), not {self.pose}")
            object.__setattr__(self, "pose", tuple(pose.tolist()))
        if self.frame is not None and abs(self.frame) >= 10**15:  # a spreadsheet would round it
            raise ValueError(f"frame must have at most 15 digits, not {self.frame}")
        if self.time is not None and not math.isfinite(self.time):
            raise ValueError(f"time must be a finite number of seconds, not {self.time}")

    @property
    def key(self) -> tuple[Path, int | None]:
        """What makes two images the same one: the path and the frame."""
        return self.path, self.frame

    def __str__(self) -> str:
        return f"{self.path}" if self.frame is None else f"{self.path} frame {self.frame}"


@dataclass(frozen=True)
class Category:
    """A class of object. Its name is its identity; `id` is only its number in a file."""

    name: str
    _: KW_ONLY
    id: int | str | None = field(default=None, compare=False)
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)


class _Images(tuple[LabeledImage, ...]):
    """Checked for repeats. Parts of some labels share these lists, and so cost only their rows."""


class _Categories(tuple[Category, ...]):
    """Likewise."""

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(category.name for category in self)

    @cached_property
    def names(self) -> Objects:
        return np.array(self.classes, object)


@dataclass(frozen=True, eq=False, repr=False)
class Labels:
    """Ground truth or detections on any number of images. `Labels()` is empty.

    Object `i` is `boxes[i]`, on `images[image_index[i]]`, of `categories[class_index[i]]`. Every
    column is there once built: `scores` is NaN for an object with none; `track_ids`, `ids` (the
    numbers in the file) and `extras` (dicts of unknown keys) are `None` for one with none. `extra`
    holds the unknown keys of the file itself. Change a field with `dataclasses.replace`.

    >>> street = LabeledImage("street.jpg", (2048, 4096))
    >>> found = Labels.for_image(street, [[179, -5, 20, 9], [30, 0, 4, 9]], ["car", "dog"])
    >>> found.select(found.names == "car")
    <Labels: 1 object, 1 image, 2 classes>
    """

    images: tuple[LabeledImage, ...] = ()
    categories: tuple[Category, ...] = ()
    image_index: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    class_index: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    boxes: Floats = field(default_factory=lambda: np.empty((0, 5)))
    _: KW_ONLY
    scores: Floats = _LEFT_OUT
    crowd: Flags = _LEFT_OUT
    ignore: Flags = _LEFT_OUT
    track_ids: Objects = _LEFT_OUT
    ids: Objects = _LEFT_OUT
    extras: Objects = _LEFT_OUT
    extra: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        boxes, images, categories = as_boxes(self.boxes), self.images, self.categories
        if not isinstance(images, _Images):
            images = _Images(images)
            _refuse_repeats(map(str, images), "image")
        if not isinstance(categories, _Categories):
            categories = _Categories(
                each if isinstance(each, Category) else Category(str(each)) for each in categories
            )
            _refuse_repeats(categories.classes, "class")
        fields: dict[str, Any] = {"images": images, "categories": categories, "boxes": boxes}
        for name, limit in (("image_index", len(images)), ("class_index", len(categories))):
            fields[name] = index = as_column(getattr(self, name), name, np.int64, len(boxes))
            if (outside := (index < 0) | (index >= limit)).any():
                row = outside.argmax()
                raise ValueError(f"{name} row {row} is {index[row]}, but the list has {limit}")
        for name, (dtype, blank) in _OPTIONAL_COLUMNS.items():
            given = getattr(self, name)
            values = np.full(len(boxes), blank, dtype) if given is None else given
            fields[name] = as_column(values, name, dtype, len(boxes))
        if (infinite := np.isinf(fields["scores"])).any():
            raise ValueError(f"scores row {infinite.argmax()} is not a finite number")
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @classmethod
    def for_image(
        cls,
        image: LabeledImage | PathLike,
        boxes: ArrayLike = (),
        names: Iterable[str] = (),
        scores: ArrayLike | None = None,
        **columns: Any,
    ) -> "Labels":
        """One image's objects, from a detector's arrays. `columns` are `crowd=` and the like."""
        # Copies, as a detector may fill its arrays again for the next image.
        boxes = as_boxes(boxes).copy()
        scores = None if scores is None else as_floats(scores, "scores").copy()
        if isinstance(names, str):
            names = [names] * len(boxes)
        classes, class_index = number_distinct(map(str, names))
        if len(class_index) != len(boxes):
            raise ValueError(f"there are {len(boxes)} boxes but {len(class_index)} names")
        return cls(
            (image if isinstance(image, LabeledImage) else LabeledImage(Path(image)),),
            tuple(map(Category, classes)),
            np.zeros(len(boxes), np.int64),
            class_index,
            boxes,
            **{"scores": scores, **columns},
        )

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the categories."""
        return cast(_Categories, self.categories).classes

    @property
    def names(self) -> Objects:
        """Each object's class name."""
        return cast(_Categories, self.categories).names[self.class_index]

    @property
    def tracked(self) -> Flags:
        """Which objects have a track id."""
        return np.array([track is not None for track in self.track_ids.tolist()], bool)

    def __len__(self) -> int:
        """The number of objects."""
        return len(self.boxes)

    def __repr__(self) -> str:
        return (
            f"<Labels: {counted(len(self), 'object')}, {counted(len(self.images), 'image')}, "
            f"{counted(len(self.categories), 'class')}>"
        )

    def select(self, rows: ArrayLike | slice) -> "Labels":
        """The objects that a mask, indices or a slice picks. All images and classes stay."""
        if not isinstance(rows, slice):
            rows = np.asarray(rows) if np.size(rows) else slice(0)
        return replace(self, **self._rows(rows))

    def rows_by_image(self) -> list[Indices]:
        """For each image, the rows of its objects."""
        order = np.argsort(self.image_index, kind="stable")
        ends = np.bincount(self.image_index, minlength=len(self.images)).cumsum().tolist()
        return [order[start:end] for start, end in itertools.pairwise([0, *ends])]

    def by_image(self) -> Iterator[tuple[LabeledImage, "Labels"]]:
        """Each image, even an empty one, with the labels of that image alone."""
        for image, rows in zip(self.images, self.rows_by_image(), strict=True):
            columns = self._rows(rows)
            columns["image_index"] = np.zeros(len(rows), np.int64)
            yield image, replace(self, images=(image,), **columns)

    def rename(self, names: Mapping[str, str]) -> "Labels":
        """Maps class names. Classes that come to share a name become one."""
        renamed = [replace(each, name=names.get(each.name, each.name)) for each in self.categories]
        categories, index = distinct_categories(renamed)
        return replace(self, categories=categories, class_index=index[self.class_index])

    def _rows(self, rows: Any) -> dict[str, Any]:
        return {name: getattr(self, name)[rows] for name in COLUMNS}


def number_distinct(values: Iterable[Any]) -> tuple[list[Any], Indices]:
    """The distinct values in order of appearance, and each value's place among them."""
    places: dict[Any, int] = {}
    index = [places.setdefault(value, len(places)) for value in values]
    return list(places), np.array(index, np.int64)


def distinct_categories(listed: Sequence[Category]) -> tuple[tuple[Category, ...], Indices]:
    """The first category of each name, and where each one listed went."""
    _, index = number_distinct(category.name for category in listed)
    return tuple(listed[first] for first in np.unique(index, return_index=True)[1]), index


def counted(count: int, noun: str) -> str:
    """`1 box`, `2 boxes`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun[-1] in "sx" else "s")


def as_column(values: Any, name: str, dtype: type | None, count: int) -> NDArray[Any]:
    """An array with one value for each of `count` boxes."""
    try:
        column: NDArray[Any] = np.ascontiguousarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if column.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), one per box, not {column.shape}")
    return column


def _refuse_repeats(names: Iterable[str], kind: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the {kind} {name} is listed {count} times")
