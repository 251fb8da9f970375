"""Reading taps from the ring into a tile, and adding a tile's gradient back.

A tile has a row for each output pixel. Its columns go through the taps, and within each tap through
the channels of one group. A `Span` picks the part of that matrix which fits in cache.
"""

from typing import NamedTuple

import numpy as np

from sphgeom.kernels.jit import inline, kernel
from sphgeom.kernels.simd import LANES, Lanes, arange, splat, where

from .matmul import Matrix
from .memory import advance, load, store
from .rows import Ring, Table, row_address


class Span(NamedTuple):
    """Output pixels `start` to `stop`, and columns `left` to `right`, of one group's samples."""

    start: int
    stop: int
    left: int
    right: int
    first_channel: int
    channels: int


@inline
def _columns(span: Span, tap: int) -> tuple[int, int, int]:
    """A tap's first column in the tile, its first channel, and how many the span has of them."""
    left = max(span.left, tap * span.channels)
    right = min(span.right, (tap + 1) * span.channels)
    return left - span.left, span.first_channel + left - tap * span.channels, right - left


@inline
def _run(ring: Ring, table: Table, tap: int, pixel: int, stop: int) -> tuple[int, int, int, int]:
    """The output row, a tap's two addresses, and for how many pixels neither meets the seam."""
    y, x = pixel // table.reach.out_width, pixel % table.reach.out_width
    upper = (x * table.reach.step + table.shifts[y, tap, 0]) % ring.width
    lower = (x * table.reach.step + table.shifts[y, tap, 1]) % ring.width
    to_seam = (ring.width - 1 - max(upper, lower)) // table.reach.step + 1
    return (
        y,
        advance(row_address(ring, table.rows[y, tap, 0]), upper * ring.pixel_stride),
        advance(row_address(ring, table.rows[y, tap, 1]), lower * ring.pixel_stride),
        min(to_seam, table.reach.out_width - x, stop - pixel),
    )


@inline
def corner_weights(table: Table, y: int, tap: int) -> tuple[float, float, float, float]:
    all_of = table.weights
    return all_of[y, tap, 0, 0], all_of[y, tap, 0, 1], all_of[y, tap, 1, 0], all_of[y, tap, 1, 1]


@inline
def _blend(upper: int, lower: int, index: int, right: int, weights: tuple[float, ...]) -> Lanes:
    return (
        load(upper, index) * weights[0]
        + load(upper, index + right) * weights[1]
        + load(lower, index) * weights[2]
        + load(lower, index + right) * weights[3]
    )


@kernel
def gather(ring: Ring, table: Table, span: Span, tile: Matrix) -> None:
    """Fills the tile. A tap's last vector may overrun into columns that the next then fills."""
    step = table.reach.step * ring.pixel_stride
    for tap in range(span.left // span.channels, (span.right - 1) // span.channels + 1):
        column, channel, channels = _columns(span, tap)
        pixel = span.start
        while pixel < span.stop:
            y, upper, lower, count = _run(ring, table, tap, pixel, span.stop)
            upper, lower = advance(upper, channel), advance(lower, channel)
            target = advance(tile.address, (pixel - span.start) * tile.stride + column)
            weights = corner_weights(table, y, tap)
            pixel += count
            # With one vector a pixel, an inner loop over channels would be all overhead.
            if channels <= LANES and weights[0] == 1:
                for x in range(count):
                    store(target, x * tile.stride, load(upper, x * step))
            elif channels <= LANES:
                for x in range(count):
                    sample = _blend(upper, lower, x * step, ring.pixel_stride, weights)
                    store(target, x * tile.stride, sample)
            elif weights[0] == 1:
                for x in range(count):
                    for c in range(0, channels, LANES):
                        store(target, x * tile.stride + c, load(upper, x * step + c))
            else:
                for x in range(count):
                    for c in range(0, channels, LANES):
                        sample = _blend(upper, lower, x * step + c, ring.pixel_stride, weights)
                        store(target, x * tile.stride + c, sample)


@inline
def _spread(
    upper: int, lower: int, index: int, right: int, weights: tuple[float, ...], value: Lanes
) -> None:
    store(upper, index, load(upper, index) + value * weights[0])
    if weights[0] != 1:
        store(upper, index + right, load(upper, index + right) + value * weights[1])
        store(lower, index, load(lower, index) + value * weights[2])
        store(lower, index + right, load(lower, index + right) + value * weights[3])


@inline
def _spread_along(
    row: Matrix, left: float, right: float, values: Matrix, count: int, used: Lanes
) -> None:
    """Adds `count` vectors to consecutive pixels of a row, touching each pixel once."""
    before = splat(np.float32(0))
    for x in range(count):
        value, at = where(used, load(values.address, x * values.stride), 0), x * row.stride
        store(row.address, at, load(row.address, at) + value * left + before * right)
        before = value
    store(row.address, count * row.stride, load(row.address, count * row.stride) + before * right)


@kernel
def scatter(ring: Ring, table: Table, span: Span, tile: Matrix) -> None:
    """The transpose of `gather`: adds the tile to the ring."""
    step = table.reach.step * ring.pixel_stride
    for tap in range(span.left // span.channels, (span.right - 1) // span.channels + 1):
        column, channel, channels = _columns(span, tap)
        whole = channels - channels % LANES
        in_tail = arange() < channels % LANES
        pixel = span.start
        while pixel < span.stop:
            y, upper, lower, count = _run(ring, table, tap, pixel, span.stop)
            upper, lower = advance(upper, channel), advance(lower, channel)
            source = advance(tile.address, (pixel - span.start) * tile.stride + column)
            weights = corner_weights(table, y, tap)
            pixel += count
            # With one vector a pixel, each store would hold up the next pixel's load.
            if channels <= LANES and step == ring.pixel_stride and weights[0] != 1:
                values = Matrix(source, tile.stride), count, arange() < channels
                _spread_along(Matrix(upper, step), weights[0], weights[1], *values)
                _spread_along(Matrix(lower, step), weights[2], weights[3], *values)
                continue
            for x in range(count if whole else 0):
                for c in range(0, whole, LANES):
                    value = load(source, x * tile.stride + c)
                    _spread(upper, lower, x * step + c, ring.pixel_stride, weights, value)
            for x in range(count if whole < channels else 0):
                value = where(in_tail, load(source, x * tile.stride + whole), np.float32(0))
                _spread(upper, lower, x * step + whole, ring.pixel_stride, weights, value)


@inline
def pixels_reaching(table: Table, span: Span, band: tuple[int, int]) -> tuple[int, int]:
    """The span's pixels, less the rows at either end whose taps all miss a band of input rows."""
    start, stop = span.stop, span.start
    for y in range(
        span.start // table.reach.out_width, (span.stop - 1) // table.reach.out_width + 1
    ):
        for tap in range(span.left // span.channels, (span.right - 1) // span.channels + 1):
            if table.rows[y, tap, 1] >= band[0] and table.rows[y, tap, 0] < band[1]:
                start = min(start, max(span.start, y * table.reach.out_width))
                stop = min(span.stop, (y + 1) * table.reach.out_width)
    return start, stop
