"""Labelled images, wherever they came from."""

import hashlib
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

import sphgeom

from .._common.arrays import Floats, Pixels, Size
from .._common.checks import DataSetError, try_each
from .._common.ownership import digest
from .._common.photographs import Photograph
from .._common.prefetch import prefetched
from ..bins import ViewBins, as_views
from ..boxes import area
from ..maps.raster import (
    check_placed,
    check_tile,
    colour_bands,
    ground_size,
    is_geotiff,
    is_map_for,
    open_raster,
    open_tiff,
)
from ..model.config import ModelConfig

Result = TypeVar("Result")

UNKNOWN = (np.nan, np.nan)
_MOST_CLASSES = _MOST_OBJECTS = 10_000


class Labeled(NamedTuple):
    """An object, in pixels from the image's corner. An ignored one counts neither way."""

    name: str
    box: Sequence[float]
    view: tuple[float, float] = UNKNOWN
    ignored: bool = False


@dataclass(frozen=True, eq=False)
class Example:
    """`size` is the one that it was labelled at, if known, and `view` is the whole image's."""

    path: Path
    objects: tuple[Labeled, ...]
    size: Size | None = None
    view: tuple[float, float] = UNKNOWN

    @property
    def boxes(self) -> Floats:
        return np.array([each.box for each in self.objects], float).reshape(-1, 4)

    @property
    def views(self) -> Floats:
        """Each object's own, or else the image's."""
        own = np.array([each.view for each in self.objects], float).reshape(-1, 2)
        return np.where(np.isnan(own), self.view, own)

    def load(self, config: ModelConfig) -> tuple[Pixels, Floats]:
        """The RGB that a model of these settings sees, and the objects' boxes in it."""
        if is_map_for(config, self.path):
            with open_raster(self.path, config) as raster:
                check_tile(raster.size, self.path)
                if self.size and self.size != (stored := raster.file_size):
                    raise ValueError(
                        f"{self.path}: is {stored[1]}×{stored[0]}, "
                        f"but was labelled at {self.size[1]}×{self.size[0]}"
                    )
                pixels = raster.read((0, 0, *raster.size[::-1]))[0]
                boxes = raster.from_file(self.boxes)
        else:
            size = self.size or sphgeom.read_image_size(self.path)
            pixels, scale = Photograph(self.path, size, ()).pixels()
            if config.ground_size:
                check_tile(pixels.shape[:2], self.path)
            boxes = scale * self.boxes
        return pixels, boxes.clip(0, pixels.shape[1::-1] * 2)

    def faults(self, boxes: Floats) -> list[str]:
        """Of its objects, whose `boxes` are as `load` gives them."""
        return [
            f"{self.path}: the {each.name} at {list(each.box)} covers none of the image"
            for each, covered in zip(self.objects, area(boxes), strict=True)
            if not (covered > 0 or each.ignored)
        ]


class Survey(NamedTuple):
    """What checking found: a digest that moving the files does not change, and the objects' sizes.

    A size is the square root of a box's area, in the network's pixels.
    """

    fingerprint: str
    sizes: Floats


@dataclass(frozen=True, eq=False)
class DataSet:
    """`read_data` makes one. `problems` are those met in reading, which `check` reports."""

    source: Path
    layout: str
    classes: tuple[str, ...]
    examples: Sequence[Example]
    problems: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.examples)

    def __repr__(self) -> str:
        objects = sum(len(each.objects) for each in self.examples)
        return f"<{self.layout} data set: {len(self):,} images, {objects:,} objects>"

    @property
    def views(self) -> Floats:
        """Of the whole images."""
        return np.array([each.view for each in self.examples], float).reshape(-1, 2)

    def completed(self, config: ModelConfig) -> ModelConfig:
        """With the classes, the mode, the bins and the kind of imagery that these data call for."""
        mode, known = config.mode, self.views[~np.isnan(self.views).any(axis=1)]
        if mode == "auto":
            mode = "given" if len(known) == len(self) else "learned"
        if self.layout == "MVOI":
            bins = ViewBins.mvoi()
        else:
            bins = ViewBins.fitted(known) if 0 < len(known) == len(self) else ViewBins.pascal3d()
        centers = config.bins or tuple(map(tuple, bins.centers.tolist()))
        config = replace(config, classes=self.classes, mode=mode, bins=centers)
        maps = self._sampled(_imagery)
        if not maps:
            return config
        size, grey = np.median(maps, axis=0)
        return replace(config, ground_size=float(f"{size:.3g}"), grey=bool(grey > 0.5))

    def check(self, config: ModelConfig, training: bool) -> Survey:
        """Decodes every image, and raises one `DataSetError` for all that is wrong."""

        def checked(example: Example) -> tuple[str, Floats, list[str]]:
            pixels, boxes = example.load(config)
            sizes = np.sqrt(area(boxes)) * config.scale(*pixels.shape[:2])
            wanted = np.array([not each.ignored for each in example.objects], bool)
            content = hashlib.sha256(pixels.tobytes()).digest()
            fingerprint = digest([content, example.objects, example.view])
            return fingerprint, sizes[wanted], example.faults(boxes)

        problems = self._early_problems(config, training)
        if len(self) > 1 and not any(each.path.exists() for each in self.examples):
            first = self.examples[0].path
            problems.append(f"{first}: is missing, and so are all the other images")
            raise DataSetError(self.source, problems)
        results, unread = try_each(checked, self.examples, "Checking images")
        if problems := [*problems, *unread, *(line for *_, faults in results for line in faults)]:
            raise DataSetError(self.source, problems)
        digests, sizes, _ = zip(*results, strict=True)
        return Survey(digest([self.classes, digests]), np.concatenate(sizes))

    def check_views(self, config: ModelConfig, training: bool) -> None:
        """The only part of `check` that depends on the mode and the bins."""
        if problems := self._view_problems(config, training):
            raise DataSetError(self.source, problems)

    def loaded(self, config: ModelConfig) -> Generator[tuple[Pixels, Floats], None, None]:
        """Each example, decoded once, to be scored. At the first problem, `check` lists all."""

        def load(example: Example) -> tuple[Pixels, Floats]:
            pixels, boxes = example.load(config)
            if faults := example.faults(boxes):
                raise ValueError(faults[0])
            return pixels, boxes

        complete = all(each.path.exists() for each in self.examples)
        if not complete or self._early_problems(config, training=False):
            self.check(config, training=False)
        try:
            yield from prefetched(load, self.examples, 1)
        except (ValueError, OSError):
            self.check(config, training=False)
            raise

    def _sampled(self, work: Callable[[Example], Result | None]) -> list[Result]:
        """Of about a hundred images. Those that fail here fail in `check` too, which names them."""
        results, _ = try_each(work, self.examples[:: len(self) // 101 + 1], "Opening images")
        return [each for each in results if each is not None]

    def _early_problems(self, config: ModelConfig, training: bool) -> list[str]:
        """Those that show without decoding every image."""

        def wrong_white(example: Example) -> str | None:
            if not is_map_for(config, example.path):
                return None
            with open_raster(example.path, config) as raster:
                return raster.wrong_white()

        problems = [*self.problems, *self._view_problems(config, training)]
        problems += [
            f"{each.path}: has {len(each.objects):,} objects, and the limit is {_MOST_OBJECTS:,}"
            for each in self.examples
            if len(each.objects) > _MOST_OBJECTS
        ]
        if (count := len(self.classes)) > _MOST_CLASSES:
            problems.append(
                f"{self.source}: has {count:,} classes, and the limit is {_MOST_CLASSES:,}"
            )
        if all(each.ignored for example in self.examples for each in example.objects):
            problems.append(f"{self.source}: its {len(self):,} images have no objects to find")
        # A few tiles may be all cloud, or all water.
        maps = self._sampled(wrong_white)
        if 2 * len(blank := [*filter(None, maps)]) > len(maps):
            problems.append(f"{blank[0]}, as it would most; train with --set model.white=VALUE")
        return problems

    def _view_problems(self, config: ModelConfig, training: bool) -> list[str]:
        bins, problems = ViewBins(config.bins), []
        if config.mode == "learned" and training and self.examples:
            if all(np.isnan(each.views).all() for each in self.examples):
                return [
                    f"{self.source}: has no view to learn; add some, or set model.mode=baseline"
                ]
        elif config.mode == "given":
            for example in self.examples:
                try:
                    if np.isnan(example.view).any():
                        raise ValueError("has no view of the whole image, which the model needs")
                    bins.check(example.view, config.sigma)
                except ValueError as error:
                    problems.append(f"{example.path}: {error}")
        return problems


def checked_view(azimuth: float, elevation: float) -> tuple[float, float]:
    """A file's view. An elevation may be modulo 360, as PASCAL3D+'s are: 359 is -1."""
    elevation -= 360 * (270 <= elevation <= 360)
    if math.isnan(azimuth) and math.isnan(elevation):
        return UNKNOWN
    if not (abs(azimuth) <= 360 and abs(elevation) <= 90):  # NumPy, for each object, is slow
        as_views([azimuth, elevation], "the view")
        raise ValueError("the view needs both its azimuth and its elevation, or neither")
    return float(azimuth), float(elevation)


def _imagery(example: Example) -> tuple[float, bool] | None:
    if not is_geotiff(example.path):
        return None
    with open_tiff(example.path) as source:
        check_placed(source, example.path)
        return ground_size(source, example.path), len({*colour_bands(source, example.path)}) == 1
