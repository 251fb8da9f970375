"""A stage's samples."""

from typing import NamedTuple

import numpy as np
import torch

import sphgeom

from .._common.arrays import Pixels, Size
from .._common.training.stream import drawn
from ..data.examples import Augmentation, Example, Examples, upright
from ..data.labeled import LabeledSet
from ..model.matching import Truth
from ..model.reprojection import Scene

_CACHE_BYTES = 2**31


class Sample(NamedTuple):
    """SphRPN's input, the scene that RepNet reads, its objects, and luck for sampling them."""

    image: Pixels
    scene: Scene
    truth: Truth
    generator: torch.Generator


class Samples:
    """Every example once an epoch, shuffled and augmented.

    Unless `full_resolution` is needed, stored images are kept in memory at `size`: decoding a real
    panorama can take longer than a step.
    """

    def __init__(
        self,
        examples: Examples,
        augmentation: Augmentation,
        size: Size,
        seed: tuple[int, ...],
        full_resolution: bool,
    ) -> None:
        self.examples, self.augmentation, self.size, self.seed = examples, augmentation, size, seed
        self._cached = isinstance(examples, LabeledSet) and not full_resolution
        self._room = _CACHE_BYTES // (3 * size[0] * size[1])
        self._reduced: dict[int, Example] = {}

    def __call__(self, place: int) -> Sample:
        index, rng = drawn(self.seed, len(self.examples), place)
        example = self._example(index, rng)
        scene = Scene(example.panorama, self.augmentation.draw(rng))
        boxes = example.boxes
        if scene.turn is not None:
            boxes = sphgeom.rotate_boxes(boxes, scene.turn)
        fitted, wanted = upright(boxes)[:, :4].astype(np.float32), ~example.ignored
        columns = fitted[wanted], example.classes[wanted] + 1, fitted[~wanted]
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        truth = Truth(*map(torch.from_numpy, columns))
        return Sample(scene.whole(self.size), scene, truth, generator)

    def _example(self, index: int, rng: np.random.Generator) -> Example:
        if index in self._reduced:
            return self._reduced[index]
        example = self.examples.example(index, rng)
        if self._cached:
            reduced = sphgeom.Panorama(Scene(example.panorama).whole(self.size))
            example = example._replace(panorama=reduced)
            # The first to come stay: in shuffled epochs, evicting them would gain nothing.
            if len(self._reduced) < self._room:
                self._reduced[index] = example
        return example
