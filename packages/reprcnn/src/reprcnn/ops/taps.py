"""Where a spherical kernel reads its input.

A tap's offset depends only on the output row, so one small table serves every column. The CPU
kernels and the PyTorch code read the same table.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

import sphgeom

Pair: TypeAlias = tuple[int, int]

# A 63×63 kernel on 1,024 rows. A tap takes several hundred bytes while its tables are made.
_MOST_TAPS = 2**22


class Window(NamedTuple):
    """A kernel's shape and steps over an input of `size`. Each is (vertical, horizontal)."""

    size: Pair
    kernel: Pair
    stride: Pair
    dilation: Pair

    @property
    def output_size(self) -> Pair:
        return strided_size(self.size, self.stride)


def strided_size(size: Sequence[int], stride: Sequence[int]) -> Pair:
    return (size[-2] + stride[0] - 1) // stride[0], (size[-1] + stride[1] - 1) // stride[1]


def make_window(
    size: Sequence[int], kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> Window:
    """A window that can be a cache's key, from the ends of shapes and the lists handed to an op."""
    return Window(
        (size[-2], size[-1]),
        (kernel[-2], kernel[-1]),
        (stride[0], stride[1]),
        (dilation[0], dilation[1]),
    )


class Taps(NamedTuple):
    """Bilinear reads. Tap `t` of output pixel `(y, x)` is the sum over `i` and `j` in (0, 1) of

    `weights[y, t, i, j] * input[rows[y, t, i], (x * step + shifts[y, t, i] + j) % width]`.
    """

    rows: NDArray[np.int64]
    shifts: NDArray[np.int64]
    weights: NDArray[np.float64]
    step: int


@functools.lru_cache(maxsize=128)
def tap_table(window: Window) -> Taps:
    height, width = window.size
    if window.output_size[0] * window.kernel[0] * window.kernel[1] > _MOST_TAPS:
        raise ValueError(
            f"the output's rows times the kernel's taps must be at most {_MOST_TAPS:,}, "
            f"not {window.output_size[0]} times {window.kernel[0]}×{window.kernel[1]}"
        )
    positions = sphgeom.conv_taps(
        window.size, window.kernel, window.stride, dilation=window.dilation
    )
    positions = positions.reshape(len(positions), -1, 2) - 0.5
    x, y = positions[..., :1], positions[..., 1:]

    rows = np.concatenate([np.floor(y), np.ceil(y)], axis=-1)
    down = np.concatenate([1 - y % 1, y % 1], axis=-1)
    # The row above the first is the first, half a turn round; so too below the last.
    x = x + np.where((rows < 0) | (rows >= height), width / 2, 0)
    weights = down[..., None] * np.stack([1 - x % 1, x % 1], axis=-1)
    return Taps(
        rows.clip(0, height - 1).astype(np.int64),
        np.floor(x).astype(np.int64) % width,
        weights,
        window.stride[1],
    )
