"""The images behind a label file: their records, where they are and what they cover."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from ..._checks import WHOLE_SPHERE, Extent, Indices, Size
from ..._suffixes import IMAGE_FORMATS
from ...gpano import has_shape
from ..model import LabeledImage, Labels, number_distinct
from ..paths import Locate
from .records import Record, load_json

if TYPE_CHECKING:
    from ...reading import PanoramaHeader


class ImageRecord(msgspec.Struct, kw_only=True):
    """An image as the label file describes it."""

    file_name: str
    width: int | None = None
    height: int | None = None
    extent: tuple[float, float, float, float] | None = None
    pose: tuple[float, float, float] | None = None
    frame: int | None = None
    time: float | None = None

    def image(self, locate: Locate, **fields: Any) -> LabeledImage:
        if not self.file_name:
            raise ValueError("file_name is empty")
        if "\0" in self.file_name:
            raise ValueError("file_name has a null character")
        if (self.height is None) != (self.width is None):
            raise ValueError("it needs both width and height, or neither")
        return LabeledImage(
            locate(self.file_name),
            (self.height or 0, self.width or 0) if self.height or self.width else None,
            extent=self.extent or WHOLE_SPHERE,
            pose=self.pose,
            frame=self.frame,
            time=self.time,
            **fields,
        )


def image_record(image: LabeledImage, file_name: str, *, flat: bool = False) -> Record:
    """What is known of an image. In a flat format only a 2:1 image goes without its extent."""
    height, width = image.size or (None, None)
    implied = image.extent == WHOLE_SPHERE and (not flat or _is_two_to_one(image.size))
    record = {
        "file_name": file_name,
        "width": width,
        "height": height,
        "extent": None if implied else image.extent,
        "pose": image.pose,
        "frame": image.frame,
        "time": image.time,
    }
    return {key: value for key, value in record.items() if value is not None}


@dataclass
class Source:
    """A label file or folder being read, what the caller said of its images, and what was lost."""

    path: Path
    size: Size | None = None
    extent: Extent | None = None
    notes: list[str] = field(default_factory=list)
    name: str = ""  # as the caller knows it
    _listings: dict[Path, dict[str, str]] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.name

    def point_at(self, file_name: str) -> None:
        """The labels turn out to be this one file of the folder."""
        self.path, self.name = self.path / file_name, str(Path(self.name, file_name))

    @cached_property
    def document(self) -> Any:
        return load_json(self.path, deferred="annotations")

    def images_in(self, folder: Path) -> dict[str, str]:
        """The names of a folder's images, by stem."""
        if folder not in self._listings:
            names = sorted(os.listdir(folder)) if folder.is_dir() else []  # noqa: PTH208
            self._listings[folder] = {
                stem: name
                for name in names
                for stem, suffix in [os.path.splitext(name)]  # noqa: PTH122
                if suffix.lower() in IMAGE_FORMATS and not name.startswith(".")
            }
        return self._listings[folder]

    def find(self, stem: str, folders: Iterable[Path]) -> Path | None:
        """The image of that name, with any suffix, in the first of `folders` that has one."""
        for folder in folders:
            if name := self.images_in(folder).get(stem):
                return folder / name
        return None

    def placed(self, image: LabeledImage, *, stated: bool = False) -> LabeledImage:
        """An image whose labels are in pixels, with the part of the sphere that they stand for.

        Unless the label file `stated` it, that is the caller's extent, or else that of the image's
        GPano tags, or else the whole sphere if nothing speaks against it.
        """
        size, extent, pose = image.size or self.size, image.extent if stated else self.extent, None
        if not stated:
            if header := _header(image.path, self.extent):
                size, extent, pose = size or header.size, header.extent, header.pose
            size = size or size_on_disk(image.path)
        if extent is None and size and not _is_two_to_one(size):
            raise ValueError(
                f"the image {image.path.name} is {size[1]}×{size[0]}, not 2:1, and nothing says "
                "what part of the sphere it covers; give --extent (extent= in Python)"
            )
        return replace(image, size=size, extent=extent or WHOLE_SPHERE, pose=image.pose or pose)


def _header(path: Path, extent: Extent | None) -> "PanoramaHeader | None":
    """What the image says of itself. The labels may do without, so a fault is no error."""
    if os.path.isfile(path):  # noqa: PTH113
        from ...reading import read_panorama_header

        with suppress(OSError, ValueError):
            return read_panorama_header(path, extent=extent)
    return None


def completed(image: LabeledImage) -> LabeledImage:
    """The image with the size, extent and pose of its file wherever the labels give none."""
    header = _header(image.path, None if image.extent == WHOLE_SPHERE else image.extent)
    if header is None:
        return image
    size, pose = image.size or header.size, image.pose or header.pose
    return replace(image, size=size, extent=header.extent, pose=pose)


def size_on_disk(path: Path) -> Size | None:
    """The size of the image, if it is there and can be read."""
    if os.path.isfile(path):  # noqa: PTH113 (`Path.is_file` raises on a name that is too long)
        from ...reading import read_image_size

        with suppress(OSError, ValueError):
            return read_image_size(path)
    return None


def sized(image: LabeledImage) -> LabeledImage:
    """The image with its size, which a format in pixels cannot do without."""
    if image.size:
        return image
    if size := size_on_disk(image.path):
        return replace(image, size=size)
    raise ValueError(
        f"this format is in pixels, but the labels give no size for {image} and it cannot be "
        "read; give --width (size= when reading the labels in Python)"
    )


def rows_by_layout(
    labels: Labels, rows: Indices, default: Size
) -> Iterator[tuple[Size, Extent, Indices]]:
    """These rows, grouped by their images' size and extent."""
    layouts, layout_of = number_distinct((i.size or default, i.extent) for i in labels.images)
    kinds = layout_of[labels.image_index[rows]]
    order = np.argsort(kinds, kind="stable")
    used, firsts = np.unique(kinds[order], return_index=True)
    for kind, alike in zip(used.tolist(), np.split(rows[order], firsts)[1:], strict=True):
        size, extent = layouts[kind]
        yield size, extent, alike


def _is_two_to_one(size: Size | None) -> bool:
    return size is None or has_shape(size, 2, 1)
