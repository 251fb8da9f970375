"""Flips, which change the view with the image, and crops."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from PIL import Image

from .._common.arrays import Flags, Floats, Pixels
from ..bins import ViewBins
from ..boxes import area
from ..model.config import ModelConfig

# With less of it left in a crop, an object counts neither way.
_LEAST_VISIBLE = 0.5
_CROPS_ON_OBJECTS = 0.8


class Scene(NamedTuple):
    """An image with its `(2,)` view, and its objects' boxes and views."""

    pixels: Pixels
    view: Floats
    boxes: Floats
    views: Floats
    ignored: Flags

    def flipped(self, north_south: bool) -> "Scene":
        """Left to right mirrors an azimuth. North to south negates an off-nadir angle."""
        boxes, across = self.boxes.copy(), int(north_south)
        boxes[:, across::2] = self.pixels.shape[1 - across] - boxes[:, across::2][:, ::-1]
        signs = (1, -1) if north_south else (-1, 1)
        pixels = np.flip(self.pixels, 1 - across)
        return Scene(pixels, self.view * signs, boxes, self.views * signs, self.ignored)


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """docs/psnet.md describes each setting. The defaults, like the paper's authors, use none."""

    mirror: bool = False
    flip: bool = False
    zoom: Annotated[float, Meta(ge=1, le=4)] = 1.0
    crop: Annotated[int, Meta(ge=0, le=4096)] = 0

    def __post_init__(self) -> None:
        if 0 < self.crop < 32:
            raise ValueError(f"crop must be 0 or at least 32, not {self.crop}")

    def apply(self, scene: Scene, config: ModelConfig, rng: np.random.Generator) -> Scene:
        """A random variant, at the network's scale."""
        bins = ViewBins(config.bins)
        for north_south, wanted in ((False, self.mirror), (True, self.flip)):
            if wanted and rng.random() < 0.5:
                flipped = scene.flipped(north_south)
                if config.mode != "given" or bins.covers(flipped.view, config.sigma).all():
                    scene = flipped
        height, width = scene.pixels.shape[:2]
        scale = config.scale(height, width) * self.zoom ** rng.uniform(-1, 1)
        size = np.maximum(1, np.round([scale * width, scale * height])).astype(int)
        factors = np.tile(size / (width, height), 2)
        boxes, corner, kept = scene.boxes * factors, np.zeros(2, int), size
        if self.crop:
            kept, centre = np.minimum(size, self.crop), rng.uniform(0, size)
            if not scene.ignored.all() and rng.random() < _CROPS_ON_OBJECTS:
                box = rng.choice(boxes[~scene.ignored])
                slack = np.abs(kept - (box[2:] - box[:2])) / 2
                centre = (box[:2] + box[2:]) / 2 + rng.uniform(-slack, slack)
            corner = np.clip(centre - kept / 2, 0, size - kept).astype(int)
        region = np.minimum(np.r_[corner, corner + kept] / factors, (width, height) * 2)
        image = Image.fromarray(scene.pixels).resize(
            tuple(kept.tolist()), Image.Resampling.BILINEAR, tuple(region.tolist())
        )
        inside = (boxes - np.tile(corner, 2)).clip(0, np.tile(kept, 2))
        ignored = scene.ignored | (area(inside) < _LEAST_VISIBLE * area(boxes))
        ignored |= (inside[:, 2:] - inside[:, :2] < 0.5).any(axis=1)
        return Scene(np.asarray(image), scene.view, inside, scene.views, ignored)
