"""Max pooling over a kernel that keeps its shape on the sphere."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ._checks import PairLike, as_odd_pair, as_pair, check_images
from ._dispatch import Op, define, empty_images, fill, is_channels_last, linear
from .cpu import max_pool as kernels
from .portable import max_pool as portable
from .taps import make_window, strided_size


@torch.fx.wrap
def sph_max_pool2d(
    input: Tensor, kernel_size: PairLike, stride: PairLike | None = None, *, dilation: PairLike = 1
) -> Tensor:
    """The largest of the samples that `sph_conv2d` would weigh.

    As in `max_pool2d`, the stride is the kernel's size unless given.

    >>> sph_max_pool2d(torch.ones(1, 3, 16, 32), 3, 2).shape
    torch.Size([1, 3, 8, 16])
    """
    check_images(input, unbatched=True)
    kernel = as_odd_pair(kernel_size, "kernel_size")
    steps = kernel if stride is None else as_pair(stride, "stride"), as_pair(dilation, "dilation")
    output: Tensor = _pool(input if input.ndim == 4 else input[None], kernel, *steps)
    return output if input.ndim == 4 else output[0]


class SphMaxPool2d(nn.Module):
    """`nn.MaxPool2d` on the sphere. See `sph_max_pool2d`."""

    def __init__(
        self, kernel_size: PairLike, stride: PairLike | None = None, *, dilation: PairLike = 1
    ) -> None:
        super().__init__()
        self.kernel_size = as_odd_pair(kernel_size, "kernel_size")
        self.stride = self.kernel_size if stride is None else as_pair(stride, "stride")
        self.dilation = as_pair(dilation, "dilation")

    def forward(self, input: Tensor) -> Tensor:
        return sph_max_pool2d(input, self.kernel_size, self.stride, dilation=self.dilation)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, dilation={self.dilation}"


def _empty_output(input: Tensor, kernel: Sequence[int], stride: Sequence[int], *_: Any) -> Tensor:
    shape = (*input.shape[:2], *strided_size(input.shape, stride))
    return empty_images(input, shape, is_channels_last(input))


def _sph_max_pool2d(
    input: Tensor, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    window = make_window(input.shape, kernel, stride, dilation)
    output = _empty_output(input, kernel, stride)
    return fill(output, kernels.forward, portable.forward, [input], window)


def _sph_max_pool2d_gradient(
    grad_output: Tensor,
    input: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    window = make_window(input.shape, kernel, stride, dilation)
    operands = grad_output, input
    return fill(torch.empty_like(input), kernels.backward, portable.backward, operands, window)


def _sph_max_pool2d_winners(
    values: Tensor,
    input: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    window = make_window(input.shape, kernel, stride, dilation)
    output = _empty_output(input, kernel, stride)
    portable.at_winners(values, input, output, window)
    return output


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    # The winners are found again, which costs less than keeping an index for each output.
    ctx.save_for_backward(inputs[-4])
    ctx.options = inputs[-3:]


def _empty_gradient(grad_output: Tensor, input: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(input)


def _empty_winners(values: Tensor, *given: Any) -> Tensor:
    return _empty_output(*given)


_pool: Op = linear(define(_sph_max_pool2d, _empty_output), _save, lambda: _gradient)
_gradient: Op = linear(
    define(_sph_max_pool2d_gradient, _empty_gradient), _save, lambda: _at_winners
)
_at_winners: Op = linear(define(_sph_max_pool2d_winners, _empty_winners), _save, lambda: _gradient)
