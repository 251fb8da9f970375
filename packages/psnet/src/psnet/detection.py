"""Finding the objects in one picture."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

import sphgeom

from ._common.arrays import Flags, Floats, Indices, Pixels
from ._common.precision import autocast, fast_dtype
from ._common.settings import check_min_score
from .defaults import DEFAULT_MIN_SCORE
from .maps.raster import check_tile, is_tiff
from .model.config import ModelConfig
from .model.network import Encoded, PSNet


@dataclass(frozen=True, eq=False)
class Detections:
    """`(K, 4)` boxes, their scores and class names, and `(K, 2)` views, best first."""

    boxes: Floats
    scores: Floats
    names: NDArray[np.str_]
    views: Floats

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Flags | Indices) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.names[rows], self.views[rows])

    @classmethod
    def of(cls, found: Mapping[str, Tensor], classes: Sequence[str]) -> "Detections":
        """From one image's part of what a `PSNet` returns."""
        boxes, scores, views = (
            found[each].numpy(force=True).astype(float) for each in ("boxes", "scores", "views")
        )
        return cls(boxes, scores, np.array(classes)[found["labels"].numpy(force=True) - 1], views)

    @classmethod
    def joined(cls, parts: Sequence["Detections"]) -> "Detections":
        none = cls(np.empty((0, 4)), np.empty(0), np.empty(0, str), np.empty((0, 2)))
        return cls(
            *map(np.concatenate, zip(*(vars(p).values() for p in (none, *parts)), strict=True))
        )


def as_tensor(pixels: Pixels) -> Tensor:
    return torch.from_numpy(np.require(pixels, requirements=["C", "W"])).permute(2, 0, 1)


def read_picture(image: str | os.PathLike[str] | ArrayLike, config: ModelConfig) -> Pixels:
    """A model of maps has its own band order and white, which a plain picture's reader lacks."""
    name = "the image"
    if isinstance(image, str | os.PathLike):
        if config.ground_size and is_tiff(image):
            raise ValueError(f"{image}: a model of maps reads a TIFF with detect_geotiff")
        name, image = os.fspath(image), sphgeom.read_image(image)
    if config.ground_size and np.asarray(image).dtype == np.uint16:
        raise ValueError(
            f"{name}: has 16 bits, which a model of maps takes only in a GeoTIFF; make it 8-bit RGB"
        )
    return sphgeom.to_rgb8(image)


def look(model: PSNet, pixels: Pixels, view: ArrayLike | None) -> tuple[Encoded, Detections]:
    """The features of an RGB picture, and all its objects, in the device's fastest precision."""
    if model.training:
        raise ValueError("the model is in training mode: call its eval() first")
    if model.config.ground_size:
        check_tile(pixels.shape[:2])
    proposals = model.config.proposals_for(*pixels.shape[:2])
    with torch.no_grad(), autocast(model.device, fast_dtype(model.device)):
        encoded = model.encode([as_tensor(pixels)], view)
        found = Detections.of(model.find(encoded, view, proposals)[0], model.config.classes)
    return encoded._replace(features=encoded.features.float()), found


def detect(
    model: PSNet,
    image: str | os.PathLike[str] | ArrayLike,
    *,
    view: ArrayLike | None = None,
    min_score: float = DEFAULT_MIN_SCORE,
) -> Detections:
    """The objects in a photograph, from its file or its `(H, W[, C])` array, in its pixels."""
    check_min_score(min_score)
    _, found = look(model, read_picture(image, model.config), view)
    return found[found.scores >= min_score]
