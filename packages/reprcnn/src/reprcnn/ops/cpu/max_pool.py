"""The largest of a spherical kernel's samples, and its gradient."""

import math

import numpy as np
from torch import Tensor

from sphgeom.kernels.jit import inline
from sphgeom.kernels.simd import LANES, splat, where

from ..taps import Window
from .blocks import BLOCK, Block, add_scaled, filled, larger, load_block, store_block
from .matmul import make_tile
from .memory import Images, advance, images, load, some_channels, store
from .rows import load_rows, summed_tiles
from .share import Share, floats
from .stencil import (
    Reader,
    Stencil,
    aim,
    block_at,
    count_shares,
    loaded_rows,
    look_ahead,
    make_reader,
    own_part,
    read_row,
    row_in_place,
    stencil_of,
    write_row,
)
from .threads import threaded

_BLOCK_FLOATS = BLOCK * LANES


def _shares(source: Images, rows: int, window: Window, output: Tensor) -> int:
    return count_shares(source, rows, 0.2 * output.numel() * math.prod(window.kernel))[1]


@inline
def _terms(stencil: Stencil, y: int, tap: int) -> tuple[np.uint64, np.uint64]:
    """Unsigned, so that Numba does not allow for negative indices."""
    return np.uint64(stencil.terms[y, tap]), np.uint64(stencil.terms[y, tap + 1])


@inline
def _largest(reader: Reader, stencil: Stencil, y: int, x: int, channel: int, kept: int) -> Block:
    """Also stores each tap's block of samples at `kept`, unless that is 0."""
    best = filled(splat(np.float32(-np.inf)))
    for tap in range(stencil.terms.shape[1] - 1):
        samples = filled(splat(np.float32(0)))
        for term in range(*_terms(stencil, y, tap)):
            block = load_block(block_at(reader, stencil.entries[term], x, channel), reader.step)
            samples = add_scaled(samples, block, splat(stencil.shares[term]))
        if kept:
            store_block(advance(kept, tap * _BLOCK_FLOATS), LANES, samples)
        best = larger(samples, best)
    return best


@threaded
def _forward(share: Share, input: Images, output: Images, stencil: Stencil) -> None:
    first, channels, _, part = own_part(share, input, output)
    source, target = some_channels(input, first, channels), some_channels(output, first, channels)
    reader = make_reader(share, stencil, source, True)
    spare = make_tile(share, target.width, channels)
    for image, y, new in loaded_rows(reader, stencil, source, part):
        row = row_in_place(target, image, y, spare)
        for x in range(0, target.width, BLOCK):
            aim(reader, stencil, source, image, y, x)
            for c in range(0, channels, LANES):
                look_ahead(reader, source, image, new, row, x, c)
                best = _largest(reader, stencil, y, x, c, 0)
                store_block(advance(row.address, x * row.stride + c), row.stride, best)
        write_row(target, image, y, spare)


def forward(input: Tensor, output: Tensor, window: Window) -> None:
    source, target = images(input), images(output)
    shares = _shares(source, target.batch * target.height, window, output)
    _forward(shares, source, target, stencil_of(window))


@inline
def _award(samples: int, taps: int, gradients: int, stride: int) -> None:
    """Replaces blocks of samples, followed by their largest, with the samples' gradients.

    The first of equal samples wins, as in `max_pool2d`.
    """
    for pixel in range(BLOCK):
        best = load(samples, taps * _BLOCK_FLOATS + pixel * LANES)
        gradient = load(gradients, pixel * stride)
        for index in range(pixel * LANES, taps * _BLOCK_FLOATS, _BLOCK_FLOATS):
            sample = load(samples, index)
            won = (sample == best) | (sample != sample)
            store(samples, index, where(won, gradient, 0))
            gradient = where(won, 0, gradient)


@inline
def _spread(sums: Reader, stencil: Stencil, y: int, x: int, channel: int, gradients: int) -> None:
    """Adds each tap's block of gradients to the pixels that it read."""
    for tap in range(stencil.terms.shape[1] - 1):
        block = load_block(advance(gradients, tap * _BLOCK_FLOATS), LANES)
        for term in range(*_terms(stencil, y, tap)):
            pixels = block_at(sums, stencil.entries[term], x, channel)
            total = add_scaled(load_block(pixels, sums.step), block, splat(stencil.shares[term]))
            store_block(pixels, sums.step, total)


@threaded
def _backward(
    share: Share, grad_output: Images, input: Images, grad_input: Images, stencil: Stencil
) -> None:
    first, channels, _, part = own_part(share, input, input)
    given = some_channels(grad_output, first, channels)
    source = some_channels(input, first, channels)
    target = some_channels(grad_input, first, channels)
    reader = make_reader(share, stencil, source, True)
    sums = make_reader(share, stencil, target, False)
    spare, taps = make_tile(share, given.width, channels), stencil.terms.shape[1] - 1
    samples = floats(share, (taps + 1) * _BLOCK_FLOATS)
    rows = part[0] // input.width, part[1] // input.width
    for tile, _ in summed_tiles(stencil.reach, sums.ring, target, rows, given.width):
        image, start, _, new = tile
        y = start // given.width
        load_rows(reader.ring, source, image, new, stencil.spacing)
        row = read_row(given, image, y, spare)
        for x in range(0, given.width, BLOCK):
            aim(reader, stencil, source, image, y, x)
            aim(sums, stencil, target, image, y, x)
            for c in range(0, channels, LANES):
                best = _largest(reader, stencil, y, x, c, samples)
                store_block(advance(samples, taps * _BLOCK_FLOATS), LANES, best)
                _award(samples, taps, advance(row.address, x * row.stride + c), row.stride)
                _spread(sums, stencil, y, x, c, samples)


def backward(grad_output: Tensor, input: Tensor, grad_input: Tensor, window: Window) -> None:
    source = images(input)
    shares = _shares(source, source.batch * source.height, window, grad_output)
    _backward(shares, images(grad_output), source, images(grad_input), stencil_of(window))
