"""The namespace that runs the formulas on tensors."""

from typing import Any

import torch
from torch import Tensor, atan2, copysign, floor, full_like, maximum, minimum, sqrt, where

from ..formulas.boxes import Box

__all__ = [
    "atan2",
    "copysign",
    "fields",
    "floor",
    "full_like",
    "maximum",
    "minimum",
    "sincos",
    "sqrt",
    "stack",
    "unstack",
    "where",
]


def sincos(degrees: Tensor) -> tuple[Tensor, Tensor]:
    radians = torch.deg2rad(degrees.fmod(360))
    return radians.sin(), radians.cos()


def fields(boxes: Tensor) -> Box:
    """The five numbers of `(..., 4|5)` boxes, in float64."""
    lon, lat, fov_x, fov_y, *roll = boxes.detach().double().unbind(-1)
    return lon, lat, fov_x, fov_y, roll[0] if roll else torch.zeros_like(lon)


def _like(form: tuple[Any, ...], parts: Any) -> Any:
    return getattr(form, "_make", tuple)(parts)


def stack(first: Any, second: Any) -> Any:
    """Two tensors, or nested tuples of them, as one with a new first axis."""
    if isinstance(first, Tensor):
        return torch.stack([first, second])
    return _like(first, map(stack, first, second))


def unstack(stacked: Any) -> tuple[Any, Any]:
    if isinstance(stacked, Tensor):
        return stacked[0], stacked[1]
    firsts, seconds = zip(*map(unstack, stacked), strict=True)
    return _like(stacked, firsts), _like(stacked, seconds)
