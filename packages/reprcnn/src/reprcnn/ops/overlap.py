"""The exact IoU of spherical boxes, as a measure and as a loss.

It is computed in float64 and returned in float32, or in float64 if either argument is. Fields of
view are clamped to their valid range, and a box that is not finite gives NaN.
"""

from typing import Any, Literal, NoReturn

import torch
from torch import Tensor

from . import _dispatch
from ._checks import check_boxes, check_device
from ._dispatch import as_function, define, differentiable
from .cpu import overlap as kernels
from .portable import overlap as portable

# The gradient of `box_iou` lists its pairs, this many at a time.
_PAIRS_AT_ONCE = 2**20


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """The exact IoU of each of `(N, 4|5)` boxes with each of `(M, 4|5)`, as `(N, M)`.

    >>> box_iou(torch.tensor([[179.0, 0, 20, 20]]), torch.tensor([[-176.0, 0, 20, 20]]))
    tensor([[0.5985]])
    """
    _check_lists(a, b, "a", "b")
    iou: Tensor = (_matrix if _dispatch.runs_kernels(a) else _PortableMatrix.apply)(a, b)
    return iou


def paired_box_iou(a: Tensor, b: Tensor) -> Tensor:
    """The exact IoU of two lists of boxes, row by row, as `(N,)`."""
    _check_pairs(a, b, "a", "b")
    return _closeness(a, b, with_gap=False)


def box_iou_loss(
    pred: Tensor, target: Tensor, reduction: Literal["none", "mean", "sum"] = "none"
) -> Tensor:
    """`1 - IoU` for boxes that overlap, and `1 + gap / 180°` for boxes that do not.

    The gap is the shortest distance between the two outlines. So the loss is continuous, runs from
    0 to under 2, and pulls disjoint boxes together. Both arguments get gradients.

    >>> pred = torch.tensor([[179.0, 0, 20, 20], [0, 38, 20, 20]])
    >>> box_iou_loss(pred, torch.tensor([[-176.0, 0, 20, 20], [0, 0, 20, 20]]))
    tensor([0.4015, 1.0985])
    """
    _check_pairs(pred, target, "pred", "target")
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f'reduction must be "none", "mean" or "sum", not {reduction!r}')
    loss = 1 - _closeness(pred, target, with_gap=True)
    if reduction == "none":
        return loss
    # As in torchvision, the mean of no boxes is 0.
    return loss.mean() if reduction == "mean" and loss.shape[0] > 0 else loss.sum()


def _check_lists(a: Tensor, b: Tensor, name_a: str, name_b: str) -> None:
    check_boxes(a, name_a)
    check_boxes(b, name_b)
    check_device(b, name_b, a, name_a)


def _check_pairs(a: Tensor, b: Tensor, name_a: str, name_b: str) -> None:
    _check_lists(a, b, name_a, name_b)
    if a.shape[0] != b.shape[0]:
        raise ValueError(
            f"{name_a} and {name_b} must have the same number of boxes, "
            f"not {a.shape[0]} and {b.shape[0]}"
        )


def _result_dtype(a: Tensor, b: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in (a.dtype, b.dtype) else torch.float32


def _closeness(a: Tensor, b: Tensor, with_gap: bool) -> Tensor:
    run = _paired if _dispatch.runs_kernels(a) else _PortablePairs.apply
    value: Tensor = run(a, b, with_gap, a.requires_grad and torch.is_grad_enabled())[0]
    return value


def _gradient(a: Tensor, b: Tensor, with_gap: bool) -> Tensor:
    run = _paired if _dispatch.runs_kernels(a) else _open_pairs
    gradient: Tensor = run(a.detach(), b.detach(), with_gap, True)[1]
    return gradient


def _chained(grad: Tensor, gradient: Tensor) -> Tensor:
    """A result that was masked out passes nothing back, even if it was NaN."""
    return torch.where(grad[..., None] == 0, 0, grad[..., None] * gradient)


def _refuse(ctx: Any, *grads: Tensor) -> NoReturn:
    raise NotImplementedError("the spherical IoU has no second derivative")


# `once_differentiable` would leave the boxes' term out of a second derivative, unannounced.
_LastDerivative = as_function(lambda gradient, a, b: gradient.clone(), lambda *_: None, _refuse)


def _last_derivative(gradient: Tensor | None, a: Tensor, b: Tensor) -> Tensor | None:
    if gradient is not None and torch.is_grad_enabled():
        gradient = _LastDerivative.apply(gradient, a, b)
    return gradient


def _portable_iou(a: Tensor, b: Tensor) -> Tensor:
    return portable.matrix(a, b, _result_dtype(a, b))


def _portable_closeness(
    a: Tensor, b: Tensor, with_gap: bool, with_gradient: bool
) -> tuple[Tensor, Tensor]:
    return portable.paired(a, b, _result_dtype(a, b), with_gap, with_gradient)


# On other devices the formulas stay in the open, where `torch.compile` can fuse them. It must not
# read their Python: with `dynamic=True` it fails on a constant that two autograd functions share.
_open_matrix, _open_pairs = define(_portable_iou, None), define(_portable_closeness, None)


def _save_pairs(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    a, b, ctx.with_gap, ctx.with_gradient = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(a, b, output[1])


def _pairs_backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    a, b, gradient = ctx.saved_tensors
    to_a = to_b = None
    if ctx.needs_input_grad[0]:
        gradient = gradient if ctx.with_gradient else _gradient(a, b, ctx.with_gap)
        to_a = _chained(grad, gradient).to(a.dtype)
    if ctx.needs_input_grad[1]:
        to_b = _chained(grad, _gradient(b, a, ctx.with_gap)).to(b.dtype)
    return _last_derivative(to_a, a, b), _last_derivative(to_b, a, b), None, None


def _save_lists(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _matrix_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b = ctx.saved_tensors
    run = _sparse_gradient if _dispatch.runs_kernels(a) else _row_gradient
    to_a = run(grad, a, b) if ctx.needs_input_grad[0] else None
    to_b = run(grad.T, b, a) if ctx.needs_input_grad[1] else None
    return _last_derivative(to_a, a, b), _last_derivative(to_b, a, b)


def _row_gradient(grad: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    count, sums = columns.shape[0], []
    step = max(1, _PAIRS_AT_ONCE // max(1, count))
    for weights, block in zip(torch.split(grad, step), torch.split(rows, step), strict=True):
        pairs = block.repeat_interleave(count, 0), columns.repeat(block.shape[0], 1)
        gradient = _gradient(*pairs, with_gap=False).view(*weights.shape, rows.shape[1])
        sums.append(_chained(weights, gradient).sum(1))
    return torch.cat(sums).to(rows.dtype)


def _box_iou(a: Tensor, b: Tensor) -> Tensor:
    return kernels.matrix(a, b, _result_dtype(a, b))


def _box_closeness(
    a: Tensor, b: Tensor, with_gap: bool, with_gradient: bool
) -> tuple[Tensor, Tensor]:
    return kernels.paired(a, b, _result_dtype(a, b), with_gap, with_gradient)


def _box_iou_gradient(grad: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`_row_gradient` from just the pairs that overlap and were used, which would stall a GPU."""
    sums = rows.new_zeros(rows.shape, dtype=torch.float64)
    needed = (grad != 0) & (_box_iou(rows, columns) != 0)
    for pairs in torch.split(needed.nonzero(), _PAIRS_AT_ONCE):
        i, j = pairs.T
        _, slopes = _box_closeness(rows.index_select(0, i), columns.index_select(0, j), False, True)
        sums.index_add_(0, i, grad[i, j, None].double() * slopes)
    return sums.to(rows.dtype)


def _empty_gradient(grad: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return rows.new_empty(rows.shape)


def _empty_matrix(a: Tensor, b: Tensor) -> Tensor:
    return a.new_empty((a.shape[0], b.shape[0]), dtype=_result_dtype(a, b))


def _empty_pairs(
    a: Tensor, b: Tensor, with_gap: bool, with_gradient: bool
) -> tuple[Tensor, Tensor]:
    dtype, rows = _result_dtype(a, b), a.shape[0] if with_gradient else 0
    return a.new_empty(a.shape[0], dtype=dtype), a.new_empty((rows, a.shape[1]), dtype=dtype)


_matrix = differentiable(define(_box_iou, _empty_matrix), _save_lists, _matrix_backward)
_paired = differentiable(define(_box_closeness, _empty_pairs), _save_pairs, _pairs_backward)
_sparse_gradient = differentiable(define(_box_iou_gradient, _empty_gradient), _save_lists, _refuse)
_PortableMatrix = as_function(lambda a, b: _open_matrix(a, b), _save_lists, _matrix_backward)
_PortablePairs = as_function(
    lambda a, b, gap, gradient: _open_pairs(a, b, gap, gradient), _save_pairs, _pairs_backward
)
