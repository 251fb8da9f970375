"""Registering the ops with torch, and choosing the code that runs them.

As registered ops they are opaque to `torch.compile`, so a graph never breaks on them.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .cpu.pages import prefer_huge_pages

Op: TypeAlias = Callable[..., Any]

_LIBRARY = torch.library.Library("reprcnn", "DEF")  # type: ignore[no-untyped-call]


def define(run: Callable[..., Any], fake: Callable[..., Any] | None) -> Any:
    """Makes `run` the op of its own name. `fake` gives an empty result of the right form.

    With no `fake`, `torch.compile` records the torch calls in `run` without reading its Python.
    `torch.library.custom_op` does the same, at several times the cost of a call.
    """
    name = run.__name__.lstrip("_")
    schema = torch.library.infer_schema(run, mutates_args=())
    _LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])  # type: ignore[no-untyped-call]
    key = "CompositeExplicitAutograd" if fake else "CompositeImplicitAutograd"
    _LIBRARY.impl(name, run, key)  # type: ignore[no-untyped-call]
    if fake:
        torch.library.register_fake(f"reprcnn::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.reprcnn, name).default


def as_function(
    forward: Callable[..., Any], save: Callable[..., None], backward: Callable[..., Any]
) -> Any:
    """An autograd function that `torch.func` can transform too."""

    def vmap(info: Any, axes: tuple[Any, ...], *given: Any) -> tuple[Any, int]:
        columns = [
            each.unbind(axis) if isinstance(axis, int) else [each] * info.batch_size
            for each, axis in zip(given, axes, strict=True)
        ]
        found = list(map(made.apply, *columns))
        if isinstance(found[0], Tensor):
            return torch.stack(found), 0
        return tuple(map(torch.stack, zip(*found, strict=True))), 0

    methods = {"forward": forward, "setup_context": save, "backward": backward, "vmap": vmap}
    static = {name: staticmethod(method) for name, method in methods.items()}
    made: Any = type("Spherical", (torch.autograd.Function,), static)
    return made


def differentiable(op: Any, save: Callable[..., None], backward: Callable[..., Any]) -> Op:
    """Registers an op's gradient. Call what this returns: `torch.func` refuses a registered one."""
    torch.library.register_autograd(op, backward, setup_context=save)
    function = as_function(lambda *given: op(*given), save, backward)

    def call(*given: Any) -> Any:
        return function.apply(*given) if torch._C._are_functorch_transforms_active() else op(*given)

    return call


def linear(op: Any, save: Callable[..., None], transpose: Callable[[], Op]) -> Op:
    """`op` with a gradient in its first argument: `transpose()(grad, *saved, *ctx.options)`."""

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        others = [None] * (len(ctx.needs_input_grad) - 1)
        return transpose()(grad, *ctx.saved_tensors, *ctx.options), *others

    return differentiable(op, save, backward)


def runs_kernels(tensor: Tensor) -> bool:
    """Whether the Numba kernels can read this tensor. Any other gets plain PyTorch."""
    return tensor.is_cpu


def fill(
    result: Tensor,
    kernel: Callable[..., None],
    portable: Callable[..., None],
    operands: Sequence[Any],
    *options: object,
) -> Tensor:
    """Calls a float32 kernel if it can serve, or else `portable`, as `(*operands, result, ...)`."""
    if result.dtype != torch.float64 and runs_kernels(result):
        return run_in_float32(kernel, operands, result, *options)
    if operands[0].numel() == 0:
        return result.zero_()
    with torch.autocast(result.device.type, enabled=False):
        portable(*operands, result, *options)
    return result


def run_in_float32(
    kernel: Callable[..., None], operands: Sequence[Any], result: Tensor, *options: object
) -> Tensor:
    """Calls `kernel(*operands, result, *options)`, through copies of tensors in half precision."""
    if operands[0].numel() == 0 or result.numel() == 0:
        return result.zero_()
    # An op can be called by its name, unchecked, and a kernel takes any memory for float32.
    if any(each is not None and each.dtype != torch.float32 for each in (result, *operands)):
        widened = [None if each is None else each.float() for each in operands]
        wide = torch.empty_like(result, dtype=torch.float32)
        return result.copy_(run_in_float32(kernel, widened, wide, *options))
    prefer_huge_pages(result)
    kernel(*operands, result, *options)
    return result


def is_channels_last(tensor: Tensor) -> bool:
    """Whether channels lie closer together in memory than rows and columns do."""
    _, channel, _, pixel = tensor.stride()
    return channel == 1 and pixel > 1


def empty_images(like: Tensor, shape: tuple[int, ...], channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)
