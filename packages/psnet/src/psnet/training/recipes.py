"""Recipes: every setting that decides what a run learns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

from msgspec import Meta

from .._common.settings import changed, named_recipe
from .._common.training.schedule import Schedule
from ..model.config import FROM_THE_DATA, ModelConfig
from .augmentation import Augmentation


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A model, and how it is trained. The classes come from the data."""

    model: ModelConfig
    training: Schedule
    augmentation: Augmentation = field(default_factory=Augmentation)
    pretrained: bool = True
    seed: Annotated[int, Meta(ge=0, le=2**32)] = 0

    def with_settings(self, settings: Mapping[str, object]) -> "Recipe":
        """A checked copy with those changes. Numbers and flags may be given as text.

        >>> RECIPES["small"].with_settings({"training.steps": "50"}).training.steps
        50
        """
        return changed(self, settings, [f"model.{name}" for name in FROM_THE_DATA])


PAPER_PASCAL3D = Recipe(
    model=ModelConfig(backbone="resnet101.tv_in1k"),
    training=Schedule(batch=2, learning_rate=2e-3, schedule="stairs", frozen_stride=4),
)

PAPER_MVOI = replace(
    PAPER_PASCAL3D,
    model=replace(
        PAPER_PASCAL3D.model, mode="given", block_channels=30, zoom=2 / 3, anchors=(16, 32, 64)
    ),
)

SMALL = Recipe(
    model=ModelConfig(
        mode="auto",
        backbone="resnet18.tv_in1k",
        dilated=True,
        rpn_channels=128,
        reduced_channels=256,
        view_weight=0.3,
        view_reader=True,
        hidden=1024,
        conditioned=True,
        dropout=0.1,
        anchors=(),
        size=288,
        max_size=400,
        rpn_positive=0.5,
        rpn_samples=64,
        training_proposals=100,
        proposal_nms=0.6,
        samples=24,
        positive_share=0.35,
        proposals=100,
    ),
    training=Schedule(
        steps=3000,
        batch=2,
        optimizer="adamw",
        schedule="cosine",
        learning_rate=5e-4,
        relative_rate=6,
        weight_decay=0.01,
        clip=10,
        frozen_stride=8,
    ),
    augmentation=Augmentation(mirror=True, zoom=1.3, crop=256),
)

DEFAULT = Recipe(
    model=ModelConfig(
        mode="auto",
        view_reader=True,
        backbone="resnet50.a1_in1k",
        dilated=True,
        anchors=(),
        conditioned=True,
        dropout=0.1,
        rpn_positive=0.5,
        proposals=1000,
    ),
    training=replace(SMALL.training, steps=0, batch=4, learning_rate=2e-4, frozen_stride=4),
    augmentation=replace(SMALL.augmentation, crop=512),
)

TINY = Recipe(
    model=replace(
        SMALL.model,
        backbone="test_resnet",
        rpn_channels=32,
        reduced_channels=32,
        block_channels=8,
        hidden=64,
        dropout=0,
        view_weight=1,
        size=96,
        max_size=128,
        training_proposals=20,
        samples=16,
        proposals=20,
    ),
    # At the full rate, the view's loss wipes the classes out of a backbone this small.
    training=replace(
        SMALL.training, steps=250, learning_rate=2e-3, relative_rate=3, frozen_stride=4
    ),
    pretrained=False,
)

RECIPES = {
    "default": DEFAULT,
    "paper-mvoi": PAPER_MVOI,
    "paper-pascal3d": PAPER_PASCAL3D,
    "small": SMALL,
    "tiny": TINY,
}


def as_recipe(recipe: Recipe | str, settings: Mapping[str, object] | None) -> Recipe:
    return named_recipe(recipe, RECIPES).with_settings(settings or {})
