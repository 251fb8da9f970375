"""Where a label file's images are: reading paths, rebasing them, and matching two files' images."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from .._checks import Indices
from .model import LabeledImage, counted

Locate: TypeAlias = Callable[[str], Path]

# A web address in `file_name`, once it has been joined to a folder and lost a slash.
_ADDRESS = re.compile(r"(?:^|/)([a-z][a-z0-9+]+):/(.*)")


def locator(folder: Path) -> Locate:
    """From what a label file in `folder` calls an image, to its path."""
    # `..` leaves the folder that a link leads to, not the link's own.
    real = functools.cache(folder.resolve)

    def locate(file_name: str) -> Path:
        name = file_name.replace("\\", "/")
        start = real() if name.startswith("..") else folder
        return Path(os.path.normpath(os.path.join(start, name)))  # noqa: PTH118 (Path is slower)

    return locate


def located(file_name: str, folder: Path) -> Path:
    """As `locator`, for one image."""
    return locator(folder)(file_name)


def rebased(paths: Iterable[Path], folder: Path) -> list[str]:
    """What a label file in `folder` calls each of these absolute paths."""
    given, real = Path(os.path.abspath(folder)), folder.resolve()  # noqa: PTH100

    @functools.cache
    def way_to(name: str) -> str:
        if (way := Path(name)).is_relative_to(given):
            way = way.relative_to(given)
        elif way.anchor == real.anchor:  # and not another drive
            ways = (Path(os.path.relpath(each, real)) for each in (way, way.resolve()))
            way = min(ways, key=lambda each: len(each.parts))
        return (way / "_").as_posix()[:-1]

    names = (way_to(parent) + name for parent, name in map(os.path.split, paths))
    return ["://".join(url.groups()) if (url := _ADDRESS.search(name)) else name for name in names]


def match_images(images: Sequence[LabeledImage], among: Sequence[LabeledImage]) -> Indices:
    """Each image's place in `among`, or -1 if it is not there.

    An image is its path and frame. Where no path is the same, the longest tail of path parts
    decides. A tail that fits several images, or two images that fit one, is a `ValueError`.

    >>> truth = [LabeledImage("/data/a/1.jpg"), LabeledImage("/data/b/1.jpg")]
    >>> match_images([LabeledImage("/copy/b/1.jpg"), LabeledImage("/copy/b/2.jpg")], truth)
    array([ 1, -1])
    """
    places = {image.key: place for place, image in enumerate(among)}
    found = [places.get(image.key, -1) for image in images]
    if -1 not in found:
        return np.array(found, np.int64)

    real_folder = functools.cache(Path.resolve)

    def real_key(image: LabeledImage) -> tuple[Path, str, int | None]:
        return real_folder(image.path.parent), image.path.name, image.frame

    real_places = {real_key(image): place for place, image in enumerate(among)}
    by_tail = defaultdict(list)
    for place, image in enumerate(among):
        for tail in _tails(image):
            by_tail[tail].append(place)
    claimed: dict[int, LabeledImage] = {}
    for row, image in enumerate(images):
        if (place := found[row]) < 0 and (place := real_places.get(real_key(image), -1)) < 0:
            fits = next((by_tail[tail] for tail in _tails(image) if tail in by_tail), [-1])
            if len(fits) > 1:
                raise ValueError(
                    f"the image {image} is ambiguous: its path ends like those of "
                    f"{counted(len(fits), 'image')}, among them {among[fits[0]]} and "
                    f"{among[fits[1]]}"
                )
            place = fits[0]
        if place >= 0 and (rival := claimed.setdefault(place, image)) is not image:
            raise ValueError(
                f"the images {rival} and {image} are ambiguous: both match {among[place]}"
            )
        found[row] = place
    return np.array(found, np.int64)


def _tails(image: LabeledImage) -> list[tuple[object, ...]]:
    """Longest first. macOS spells accents in file names differently from other systems."""
    parts = unicodedata.normalize("NFC", image.path.as_posix()).split("/")
    return [(image.frame, *parts[start:]) for start in range(len(parts))]
