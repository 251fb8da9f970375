"""SphConv: a convolution whose kernel keeps its shape on the sphere."""

from collections.abc import Sequence
from numbers import Integral
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from ._checks import PairLike, as_odd_pair, as_pair, check_device, check_floats, check_images
from ._dispatch import define, differentiable, empty_images, fill, is_channels_last
from .cpu import conv as dense
from .cpu import depthwise
from .portable import conv as portable
from .taps import make_window, strided_size


@torch.fx.wrap
def sph_conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PairLike = 1,
    *,
    dilation: PairLike = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` on equirectangular images, reading the taps of `sphgeom.conv_grid` bilinearly.

    `input` is `(N, C, H, W)` or `(C, H, W)`, and `weight` is `(filters, C / groups, kh, kw)` with
    `kh` and `kw` odd. A sphere has no border to pad: the output is `ceil(size / stride)`.

    >>> sph_conv2d(torch.ones(1, 3, 16, 32), torch.ones(8, 3, 3, 3), stride=2).shape
    torch.Size([1, 8, 8, 16])
    """
    check_images(input, unbatched=True)
    check_floats(weight, "weight")
    if bias is not None:
        check_floats(bias, "bias")
    device = "cpu" if input.is_cpu else input.device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        input, weight = _autocast(input), _autocast(weight)
        bias = None if bias is None else _autocast(bias)
    _check_filters(input, weight, bias, groups)
    steps = as_pair(stride, "stride"), as_pair(dilation, "dilation")
    output: Tensor = _conv(input if input.ndim == 4 else input[None], weight, bias, *steps, groups)
    return output if input.ndim == 4 else output[0]


class SphConv2d(nn.Conv2d):
    """`nn.Conv2d` on the sphere, with the same parameters. See `sph_conv2d`.

    `padding` is what the flat convolution of the same output size has. It has no effect.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PairLike,
        stride: PairLike = 1,
        *,
        dilation: PairLike = 1,
        groups: int = 1,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        kernel, spacing = as_odd_pair(kernel_size, "kernel_size"), as_pair(dilation, "dilation")
        super().__init__(
            in_channels,
            out_channels,
            kernel,
            as_pair(stride, "stride"),
            padding=same_padding(kernel, spacing),
            dilation=spacing,
            groups=groups,
            bias=bias,
            device=device,
            dtype=dtype,
        )

    def forward(self, input: Tensor) -> Tensor:
        return sph_conv2d(
            input, self.weight, self.bias, self.stride, dilation=self.dilation, groups=self.groups
        )


def same_padding(kernel: Sequence[int], dilation: Sequence[int]) -> tuple[int, int]:
    """The padding that centres a flat kernel on the pixels where the spherical one is centred."""
    return kernel[0] // 2 * dilation[0], kernel[1] // 2 * dilation[1]


def _autocast(tensor: Tensor) -> Tensor:
    if tensor.dtype == torch.float64:
        return tensor
    return tensor.to(torch.get_autocast_dtype(tensor.device.type))


def _check_filters(input: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> None:
    if not isinstance(groups, (int, Integral)) or groups < 1:
        raise ValueError(f"groups must be a positive whole number, not {groups!r}")
    if weight.ndim != 4 or weight.numel() == 0:
        raise ValueError(
            f"weight must have shape (filters, C / groups, kh, kw), not {tuple(weight.shape)}"
        )
    filters, channels, rows, columns = weight.shape
    if rows % 2 == 0 or columns % 2 == 0:
        raise ValueError(f"the kernel must be odd, so that it has a centre, not {rows}×{columns}")
    if filters % groups != 0:
        raise ValueError(f"weight's {filters} filters must divide evenly among {groups} groups")
    if input.shape[-3] != channels * groups:
        raise ValueError(
            f"input must have {channels * groups} channels for a weight of shape "
            f"{tuple(weight.shape)} and groups={groups}, not {input.shape[-3]}"
        )
    if bias is not None and bias.shape != (filters,):
        raise ValueError(f"bias must have shape ({filters},), not {tuple(bias.shape)}")
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None:
            check_device(tensor, name, input, "input")
            if tensor.dtype != input.dtype:
                raise TypeError(f"{name} must be {input.dtype}, as input is, not {tensor.dtype}")


def _kernels(weight: Tensor, groups: int) -> ModuleType:
    return depthwise if weight.shape[0] == groups and weight.shape[1] == 1 else dense


def _empty_output(
    input: Tensor, weight: Tensor, bias: Tensor | None, stride: Sequence[int], *_: Any
) -> Tensor:
    size = strided_size(input.shape, stride)
    channels_last = is_channels_last(input) or is_channels_last(weight)
    return empty_images(input, (input.shape[0], weight.shape[0], *size), channels_last)


def _sph_conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    window = make_window(input.shape, weight.shape, stride, dilation)
    output = _empty_output(input, weight, bias, stride)
    ways = _kernels(weight, groups).forward, portable.forward
    return fill(output, *ways, (input, weight, bias), window, groups)


def _sph_conv2d_gradient(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    of_weight: bool,
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """Of the tensor that it is the gradient of, this reads only the shape and the layout."""
    window = make_window(input.shape, weight.shape, stride, dilation)
    own, other = (weight, input) if of_weight else (input, weight)
    modules = _kernels(weight, groups), portable
    ways = [each.weight_gradient if of_weight else each.input_gradient for each in modules]
    return fill(torch.empty_like(own), ways[0], ways[1], (grad_output, other), window, groups)


def _empty_gradient(_: Tensor, input: Tensor, weight: Tensor, of_weight: bool, *__: Any) -> Tensor:
    return torch.empty_like(weight if of_weight else input)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (input, weight, _), needed = ctx.saved_tensors, ctx.needs_input_grad
    to_input = _gradient(grad, input, weight, False, *ctx.options) if needed[0] else None
    to_weight = _gradient(grad, input, weight, True, *ctx.options) if needed[1] else None
    return to_input, to_weight, grad.sum((0, 2, 3)) if needed[2] else None, None, None, None


def _second_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """All is linear, so `grad` just takes the place of the tensor whose gradient was found."""
    (outer, input, weight), (of_weight, *options) = ctx.saved_tensors, ctx.options
    operands, other = ((input, grad), 1) if of_weight else ((grad, weight), 2)
    found: list[Tensor | None] = [None] * 7
    if ctx.needs_input_grad[0]:
        found[0] = _conv(*operands, None, *options)
    if ctx.needs_input_grad[other]:
        found[other] = _gradient(outer, *operands, not of_weight, *options)
    return tuple(found)


_conv = differentiable(define(_sph_conv2d, _empty_output), _save, _backward)
_gradient = differentiable(define(_sph_conv2d_gradient, _empty_gradient), _save, _second_backward)
