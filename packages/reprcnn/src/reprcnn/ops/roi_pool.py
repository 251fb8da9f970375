"""Reprojection RoI pooling: each box's undistorted patch, of one fixed size."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import _dispatch
from ._checks import PairLike, as_pair, check_boxes, check_device, check_images
from ._dispatch import Op, define, empty_images, is_channels_last, linear, run_in_float32
from .cpu import roi_pool as kernels
from .portable import roi_pool as portable

# A patch's pixels are counted in float32, whole rows at a time.
_LONGEST_SIDE = 2**16


def reprojection_roi_pool(
    input: Tensor, boxes: Sequence[Tensor], output_size: PairLike, expand: float = 1.0
) -> Tensor:
    """Each box's view of its image, as `sphgeom.extract_views` renders it: `(K, C, h, w)`.

    `input` is `(N, C, H, W)`, and `boxes` has one `(K_i, 4|5)` tensor for each image. Each pixel is
    the mean of the input that it covers, so shrinking does not alias. `expand` multiplies both
    fields of view, up to 170° or the box's own size if that is larger. A box that is not finite
    gives zeros. The gradient flows to `input` only.

    >>> boxes = [torch.tensor([[180.0, 0, 40, 30], [0, 90, 20, 20]])]
    >>> reprojection_roi_pool(torch.ones(1, 3, 64, 128), boxes, 7).shape
    torch.Size([2, 3, 7, 7])
    """
    check_images(input)
    size = as_pair(output_size, "output_size")
    if max(size) > _LONGEST_SIDE:
        raise ValueError(f"output_size must be at most {_LONGEST_SIDE:,} a side, not {size}")
    if not isinstance(expand, Real) or not 0 < expand < math.inf:
        raise ValueError(f"expand must be a positive number, not {expand!r}")
    joined, counts = _joined(boxes, input), [each.shape[0] for each in boxes]
    if _dispatch.runs_kernels(input) and input.dtype != torch.float64:
        patches: Tensor = _pool(input, joined, counts, size, float(expand))
        return patches
    layout = torch.channels_last if is_channels_last(input) else torch.contiguous_format
    return portable.pool(input, joined, counts, size, float(expand)).contiguous(
        memory_format=layout
    )


def _joined(boxes: Sequence[Tensor], input: Tensor) -> Tensor:
    """All the boxes as `(K, 5)`."""
    if not isinstance(boxes, list | tuple):
        raise TypeError(
            f"boxes must be a list with one (K, 4|5) tensor for each image, "
            f"not a {type(boxes).__name__}"
        )
    if len(boxes) != input.shape[0]:
        raise ValueError(
            f"boxes must have one tensor for each of input's {input.shape[0]} images, "
            f"not {len(boxes)}"
        )
    for image, each in enumerate(boxes):
        check_boxes(each, f"boxes[{image}]")
        check_device(each, f"boxes[{image}]", input, "input")
    padded = [functional.pad(each.detach().double(), (0, 5 - each.shape[1])) for each in boxes]
    return torch.cat(padded) if padded else input.new_empty((0, 5), dtype=torch.float64)


def _empty_output(
    input: Tensor, boxes: Tensor, counts: Sequence[int], size: Sequence[int], expand: float
) -> Tensor:
    return empty_images(input, (boxes.shape[0], input.shape[1], *size), is_channels_last(input))


def _reprojection_roi_pool(
    input: Tensor, boxes: Tensor, counts: Sequence[int], size: Sequence[int], expand: float
) -> Tensor:
    output = _empty_output(input, boxes, counts, size, expand)
    return run_in_float32(kernels.forward, [input], output, boxes, counts, expand)


def _empty_gradient(
    grad_output: Tensor, boxes: Tensor, counts: Sequence[int], size: Sequence[int], expand: float
) -> Tensor:
    shape = len(counts), grad_output.shape[1], *size
    return empty_images(grad_output, shape, is_channels_last(grad_output))


def _reprojection_roi_pool_gradient(
    grad_output: Tensor, boxes: Tensor, counts: Sequence[int], size: Sequence[int], expand: float
) -> Tensor:
    grad_input = _empty_gradient(grad_output, boxes, counts, size, expand)
    return run_in_float32(kernels.backward, [grad_output], grad_input, boxes, counts, expand)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    given, boxes, counts, _, expand = inputs
    ctx.save_for_backward(boxes)
    ctx.options = counts, given.shape[2:], expand


_pool: Op = linear(define(_reprojection_roi_pool, _empty_output), _save, lambda: _transposed)
_transposed: Op = linear(
    define(_reprojection_roi_pool_gradient, _empty_gradient), _save, lambda: _pool
)
