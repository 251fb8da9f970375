"""A convolution as matrix products: the size of its tiles, and its weights laid out to suit."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sphgeom.kernels.jit import inline

from ..taps import Window
from .matmul import BLOCK_ROWS, DEPTH, PANEL, Matrix, make_tile
from .memory import (
    CACHE_LINE,
    Images,
    advance,
    copy_matrix,
    images,
    load_one,
    pixel_address,
    round_up,
    store,
    variable,
)
from .share import Share
from .threads import own_range, thread_count, threaded


class Layer(NamedTuple):
    """Each of `groups` turns `depth` samples (taps × `channels`) into `filters` outputs."""

    groups: int
    channels: int
    filters: int
    depth: int
    # How many of a group's columns and how many pixels make a tile.
    columns: int
    pixels: int


@functools.lru_cache(maxsize=256)
def make_layer(window: Window, channels: int, filters: int, groups: int) -> Layer:
    channels //= groups
    depth = window.kernel[0] * window.kernel[1] * channels
    columns = round_up(-(-depth // -(-depth // DEPTH)), PANEL)
    # More pixels make better use of weights that must come from beyond the second-level cache.
    most = 96 if filters <= 128 else 192
    pixels = min(most, round_up(window.output_size[0] * window.output_size[1], BLOCK_ROWS))
    return Layer(groups, channels, filters // groups, depth, columns, pixels)


@inline
def aligned(packed: NDArray[np.float32]) -> int:
    """Where packed weights start."""
    return round_up(int(np.int64(packed.ctypes.data)), 4 * CACHE_LINE)


@threaded
def _pack(
    share: Share, weight: Images, layer: Layer, buffer: NDArray[np.float32], transposed: bool
) -> None:
    """Packs blocks of `PANEL` filters."""
    blocks, packed = round_up(layer.filters, PANEL) // PANEL, aligned(buffer)
    for item in range(*own_range(share, layer.groups * blocks)):
        group, first = item // blocks, item % blocks * PANEL
        k = 0
        while k < layer.depth:
            tap, channel = k // layer.channels, k % layer.channels
            at = tap // weight.width, tap % weight.width
            source = pixel_address(weight, group * layer.filters + first, *at)
            source = advance(source, channel * weight.channel_stride)
            run = min(layer.channels - channel, PANEL - k % PANEL if transposed else layer.depth)
            if transposed:
                panels = group * round_up(layer.depth, PANEL) + k - k % PANEL
                offset = panels * layer.filters + first * PANEL + k % PANEL
                target = advance(packed, offset), variable(PANEL), variable(1)
            else:
                target = (
                    advance(packed, (item * layer.depth + k) * PANEL),
                    variable(1),
                    variable(PANEL),
                )
            count = min(PANEL, layer.filters - first)
            copy_matrix(source, weight.image_stride, weight.channel_stride, *target, count, run)
            k += run


def pack_weights(weight: Tensor, layer: Layer, transposed: bool) -> NDArray[np.float32]:
    """Each group's `(depth, filters)`, or its transpose, in panels for `matmul`."""
    rows, columns = (layer.filters, layer.depth) if transposed else (layer.depth, layer.filters)
    packed = np.zeros(layer.groups * rows * round_up(columns, PANEL) + 3 * CACHE_LINE, np.float32)
    threads = thread_count(packed.size / 2, layer.groups * -(-layer.filters // PANEL))
    _pack(threads, images(weight), layer, packed, transposed)
    return packed


def as_column(bias: Tensor | None) -> Matrix:
    """Its address is 0 if there is no bias."""
    return Matrix(0, 0) if bias is None else Matrix(bias.data_ptr(), bias.stride(0))


@inline
def copy_bias(bias: Matrix, first: int, count: int, target: int) -> None:
    for index in range(count if bias.address else 0):
        store(target, index, load_one(bias.address, (first + index) * bias.stride))


@inline
def by_sample(share: Share, weight: Images, bias: Matrix, first: int, count: int) -> Matrix:
    """A column for each of some filters: a row for each tap of each channel, and then the bias."""
    taps = weight.height * weight.width
    tile = make_tile(share, weight.channels * taps + 1, count)
    for row in range(weight.channels * taps):
        tap = pixel_address(weight, first, row % taps // weight.width, row % weight.width)
        source = advance(tap, row // taps * weight.channel_stride)
        for index in range(count):
            value = load_one(source, index * weight.image_stride)
            store(tile.address, row * tile.stride + index, value)
    copy_bias(bias, first, count, advance(tile.address, weight.channels * taps * tile.stride))
    return tile
