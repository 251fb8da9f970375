"""Checking, resizing and batching what a model is called with."""

from collections.abc import Mapping, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection.image_list import ImageList
from torchvision.transforms.v2.functional import resize as resized

from .backbone import STRIDE
from .config import ModelConfig

Target = Mapping[str, Tensor | ArrayLike]


def batched(images: Sequence[Tensor], config: ModelConfig, resize: bool) -> ImageList:
    """One normalised tensor, padded on the right and below, with each image's own size."""
    if not len(images):
        raise ValueError("there must be at least one image")
    parts = []
    for image in images:
        usable = image.is_floating_point() or image.dtype == torch.uint8
        if image.ndim != 3 or len(image) != 3 or not image.numel() or not usable:
            raise ValueError(
                "an image must be (3, H, W), of uint8 or of floats from 0 to 1, "
                f"not {tuple(image.shape)} of {image.dtype}"
            )
        scale = config.scale(*image.shape[1:]) if resize else 1
        # Anti-aliased, unlike torchvision's own detection transform.
        fitted = resized(image, [max(1, round(scale * side)) for side in image.shape[1:]]).float()
        mean, std = fitted.new_tensor([config.mean, config.std])[..., None, None]
        parts.append((fitted / (255 if image.dtype == torch.uint8 else 1) - mean) / std)
    sizes = [(each.shape[1], each.shape[2]) for each in parts]
    height, width = (-(-max(sides) // STRIDE) * STRIDE for sides in zip(*sizes, strict=True))
    padded = [functional.pad(p, (0, width - p.shape[2], 0, height - p.shape[1])) for p in parts]
    return ImageList(torch.stack(padded).contiguous(memory_format=torch.channels_last), sizes)


def scaled_target(given: Target, scale: Tensor, class_count: int) -> dict[str, Tensor]:
    """With every key: a missing `views` is unknown, and a missing `ignored` is empty."""
    keys = given.keys() & {"boxes", "labels", "views", "ignored"}
    target = {name: torch.as_tensor(given[name]) for name in keys}
    boxes, labels = target["boxes"], target["labels"]
    views = target.get("views", torch.full((len(boxes), 2), torch.nan))
    if boxes.shape != (len(labels), 4) or views.shape != (len(labels), 2):
        shapes = f"{tuple(boxes.shape)} and {tuple(views.shape)}"
        raise ValueError(f"{len(labels)} labels need as many boxes and views, not {shapes}")
    if not (boxes[:, 2:] > boxes[:, :2]).all():
        raise ValueError("a box must be (x0, y0, x1, y1), with some width and height")
    if not ((labels >= 1) & (labels <= class_count)).all():
        raise ValueError(f"labels must be from 1 to {class_count}")
    return {
        "boxes": boxes.to(scale) * scale,
        "labels": labels.to(scale.device, torch.int64),
        "views": views.to(scale),
        "ignored": target.get("ignored", boxes[:0]).to(scale) * scale,
    }
