"""Recipes: every setting that decides what a run learns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from msgspec import Meta

from .._common.settings import changed, named_recipe
from .._common.training.schedule import Schedule
from ..data.examples import Augmentation
from ..model.config import BoxCount, ModelConfig
from ..model.matching import Objective


@dataclass(frozen=True, kw_only=True)
class Stage(Schedule, Objective):
    """What one network learns, and how. docs/training.md describes each setting."""


@dataclass(frozen=True, kw_only=True)
class SphRpnStage(Stage):
    hard_negatives: bool = False


@dataclass(frozen=True, kw_only=True)
class RepNetStage(Stage):
    proposals: BoxCount = 1000
    jittered: Annotated[int, Meta(ge=0, le=100)] = 0
    start_from_sphrpn: bool = True


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A model, and how each of its stages is trained. The classes come from the data."""

    model: ModelConfig
    sphrpn: SphRpnStage
    repnet: RepNetStage
    augmentation: Augmentation = field(default_factory=Augmentation)
    pretrained: bool = True
    synthesize: bool = False
    seed: Annotated[int, Meta(ge=0, le=2**32)] = 0
    scoring_overlap: Literal["exact", "pixel_iou"] = "exact"

    def with_settings(self, settings: Mapping[str, object]) -> "Recipe":
        """A checked copy with those changes. Numbers and flags may be given as text.

        >>> RECIPES["paper"].with_settings({"repnet.steps": "50"}).repnet.steps
        50
        """
        return changed(self, settings, ("model.classes", "model.mean", "model.std"))


PAPER = Recipe(
    model=ModelConfig(),
    sphrpn=SphRpnStage(
        batch=16, positive=0.7, negative=0.3, nearest=1, positive_share=0.5, box_weight=3
    ),
    repnet=RepNetStage(batch=1, positive=0.5, negative=0.3, positive_share=0.25, box_weight=1),
    scoring_overlap="pixel_iou",
)

_ADAMW: dict[str, Any] = {
    "optimizer": "adamw",
    "schedule": "cosine",
    "weight_decay": 0.01,
    "clip": 5,
}

DEFAULT = Recipe(
    model=ModelConfig(
        backbone="mobilenetv3_large_100.ra_in1k",
        overlap="exact",
        stride=8,
        anchors=(),
        rpn_channels=128,
        rpn_norm=True,
        rpn_classes=True,
        patch=128,
        expand=1.4,
        layout_channels=32,
        class_boxes=False,
        proposals=100,
        least_score=0.01,
    ),
    sphrpn=SphRpnStage(
        batch=4,
        positive=0.6,
        negative=0.4,
        nearest=6,
        positive_share=0.5,
        hard_negatives=True,
        box_weight=1,
        learning_rate=1e-3,
        relative_rate=1,
        frozen_stride=4,
        **_ADAMW,
    ),
    repnet=RepNetStage(
        batch=4,
        positive=0.5,
        negative=0.45,
        samples=32,
        positive_share=0.5,
        proposals=100,
        jittered=2,
        start_from_sphrpn=False,
        box_weight=1,
        learning_rate=3e-4,
        relative_rate=2,
        frozen_stride=4,
        **_ADAMW,
    ),
)

# 2 cores take 0.2 s for a step of SphRPN and 0.45 s for one of RepNet.
SMALL = replace(
    DEFAULT,
    model=replace(DEFAULT.model, height=256, stride=16, proposals=50),
    sphrpn=replace(DEFAULT.sphrpn, steps=3000),
    repnet=replace(DEFAULT.repnet, steps=2000, samples=12, proposals=30),
)

_FROM_SCRATCH: dict[str, Any] = {"frozen_stride": 0, "relative_rate": 0}

TINY = Recipe(
    model=replace(
        SMALL.model, backbone="test_resnet", height=64, rpn_channels=32, patch=32, proposals=10
    ),
    sphrpn=replace(
        SMALL.sphrpn, steps=150, batch=2, samples=32, learning_rate=3e-3, **_FROM_SCRATCH
    ),
    repnet=replace(
        SMALL.repnet,
        start_from_sphrpn=True,
        steps=200,
        batch=2,
        proposals=10,
        learning_rate=2e-3,
        **_FROM_SCRATCH,
    ),
    augmentation=Augmentation(turn=False, mirror=False, tilt=0),
    pretrained=False,
)

RECIPES = {"default": DEFAULT, "paper": PAPER, "small": SMALL, "tiny": TINY}


def as_recipe(recipe: Recipe | str, settings: Mapping[str, object] | None) -> Recipe:
    return named_recipe(recipe, RECIPES).with_settings(settings or {})
