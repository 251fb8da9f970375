"""The checks made at the public boundary: shapes, dtypes and devices, never values."""

import operator
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .taps import Pair

PairLike: TypeAlias = int | Sequence[int]

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def as_pair(value: PairLike, name: str) -> Pair:
    """One positive whole number for both directions, or (vertical, horizontal)."""
    values = value if isinstance(value, (tuple, Sequence)) else (value,)
    if 0 < len(values) < 3 and all(hasattr(type(each), "__index__") for each in values):
        down, across = operator.index(values[0]), operator.index(values[-1])
        if down > 0 and across > 0:
            return down, across
    raise ValueError(f"{name} must be a positive whole number or a pair of them, not {value!r}")


def as_odd_pair(value: PairLike, name: str) -> Pair:
    rows, columns = as_pair(value, name)
    if rows % 2 == 0 or columns % 2 == 0:
        raise ValueError(f"{name} must be odd, so that it has a centre, not {rows}×{columns}")
    return rows, columns


def check_floats(tensor: Tensor, name: str) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in _FLOATS:
        raise TypeError(
            f"{name} must be float32, float64, float16 or bfloat16, not {tensor.dtype}; "
            "convert it with .float()"
        )
    # A registered op would drop the tangent, and the derivative would be a silent zero.
    if forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
        raise NotImplementedError(
            f"{name} has a forward-mode tangent, but these ops differentiate only in reverse mode"
        )


def check_device(tensor: Tensor, name: str, other: Tensor, other_name: str) -> None:
    if tensor.device != other.device:
        raise ValueError(
            f"{name} must be on the same device as {other_name}, {other.device}, "
            f"not on {tensor.device}"
        )


def check_images(input: Tensor, *, unbatched: bool = False) -> None:
    """`(N, C, H, W)` floats, or `(C, H, W)` if `unbatched`. Only the batch may be empty."""
    check_floats(input, "input")
    if input.ndim != 4 and not (unbatched and input.ndim == 3):
        expected = "(N, C, H, W) or (C, H, W)" if unbatched else "(N, C, H, W)"
        raise ValueError(f"input must have shape {expected}, not {tuple(input.shape)}")
    *_, channels, height, width = input.shape
    if channels == 0 or height == 0 or width == 0:
        raise ValueError(
            f"input must have at least one channel, row and column, not shape {tuple(input.shape)}"
        )


def check_boxes(boxes: Tensor, name: str) -> None:
    check_floats(boxes, name)
    if boxes.ndim != 2 or boxes.shape[1] not in (4, 5):
        raise ValueError(
            f"{name} must have shape (N, 4) or (N, 5), each row (lon, lat, fov_x, fov_y[, roll]), "
            f"not {tuple(boxes.shape)}"
        )
