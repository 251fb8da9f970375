"""A run's samples, and a step's losses on them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._common.arrays import Floats
from .._common.training.stream import drawn
from ..boxes import area
from ..data.dataset import DataSet
from ..detection import as_tensor
from .augmentation import Scene
from .recipes import Recipe


class Sample(NamedTuple):
    """`luck` seeds the choice of the anchors and RoIs to train on.

    `target` holds arrays: Lightning would cast tensors to half precision, and boxes need more.
    """

    image: Tensor
    target: dict[str, Any]
    view: Floats
    luck: int


class Samples:
    """Every example once an epoch, shuffled and augmented."""

    def __init__(self, data: DataSet, recipe: Recipe) -> None:
        self.data, self.recipe = data, recipe
        self._labels = {name: number for number, name in enumerate(recipe.model.classes, 1)}

    def __call__(self, place: int) -> Sample:
        index, rng = drawn((self.recipe.seed,), len(self.data), place)
        example, config = self.data.examples[index], self.recipe.model
        pixels, boxes = example.load(config)
        ignored = np.array([each.ignored for each in example.objects], bool)
        scene = Scene(pixels, np.array(example.view), boxes, example.views, ignored)
        scene = self.recipe.augmentation.apply(scene, config, rng)
        labels = np.array([self._labels[each.name] for each in example.objects], np.int64)
        wanted = {"boxes": scene.boxes, "labels": labels, "views": scene.views}
        target = {name: each[~scene.ignored] for name, each in wanted.items()}
        # Each box is compared with every anchor, and a crop leaves most of a crowd with no area.
        target["ignored"] = scene.boxes[scene.ignored & (area(scene.boxes) > 0)]
        return Sample(as_tensor(scene.pixels), target, scene.view, int(rng.integers(2**63)))


def losses_of(
    model: Callable[..., dict[str, Tensor]], batch: Sequence[Sample]
) -> dict[str, Tensor]:
    images, targets, views, luck = zip(*batch, strict=True)
    torch.manual_seed(luck[0])  # torchvision samples with the global generator
    return model(images, targets, views=np.array(views), resize=False)
