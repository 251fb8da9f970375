"""The few input rows that a thread is working on, held channels-last in a ring.

Whatever a tensor's layout, a kernel then sees each pixel as whole vectors, and each row goes on
past the seam. A gradient may be summed in such a ring too. Each thread owns a band of its rows and
works out every output row that reaches the band, so no two threads write to one place.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sphgeom.kernels.jit import inline, kernel
from sphgeom.kernels.simd import LANES

from ..taps import Window, tap_table
from .matmul import Matrix
from .memory import (
    Images,
    advance,
    clear,
    copy_matrix,
    load,
    padded_stride,
    pixel_address,
    store,
    variable,
)
from .share import Share, floats


class Reach(NamedTuple):
    """Output row `y` reads rows `first[y]` to `stop[y]`, at every `step` of `width` columns."""

    first: NDArray[np.int64]
    stop: NDArray[np.int64]
    step: int
    width: int
    out_width: int


def make_reach(first: NDArray[np.int64], stop: NDArray[np.int64], step: int, width: int) -> Reach:
    # Neither bound may fall from one row to the next, so that the ring only moves forward.
    stop = np.maximum.accumulate(stop)
    first = np.minimum(np.minimum.accumulate(first[::-1])[::-1], stop)
    # A longer step than the width leaves one column of output.
    return Reach(first, stop, min(step, width), width, -(-width // step))


class Table(NamedTuple):
    """`Taps` for the kernels."""

    rows: NDArray[np.int64]
    shifts: NDArray[np.int64]
    weights: NDArray[np.float32]
    reach: Reach


@functools.lru_cache(maxsize=128)
def kernel_table(window: Window) -> Table:
    rows, shifts, weights, step = tap_table(window)
    reach = make_reach(rows.min(axis=(1, 2)), rows.max(axis=(1, 2)) + 1, step, window.size[1])
    return Table(rows, shifts, weights.astype(np.float32), reach)


class Ring(NamedTuple):
    """Row `y` is in slot `y % slots`, and repeats its first `overhang` pixels after its last.

    It leaves out the first `skipped` pixels of each row, which are read where they lie.
    """

    address: int
    slots: int
    row_stride: int
    pixel_stride: int
    width: int
    overhang: int
    skipped: int


@inline
def rows_read(reach: Reach, tile: int) -> int:
    """The most input rows that `tile` consecutive output pixels read."""
    most, rows = 1, len(reach.stop)
    spanned = (tile + reach.out_width - 2) // reach.out_width
    for y in range(rows):
        most = max(most, reach.stop[min(y + spanned, rows - 1)] - reach.first[y])
    return most


@inline
def make_ring(
    share: Share, reach: Reach, channels: int, tile: int, overhang: int, skipped: int
) -> Ring:
    """A ring that holds all that `tile` consecutive output pixels read."""
    slots, pixel_stride = rows_read(reach, tile), padded_stride(channels)
    row_stride = padded_stride((reach.width + overhang - skipped) * pixel_stride)
    address = floats(share, slots * row_stride)
    return Ring(address, slots, row_stride, pixel_stride, reach.width, overhang, skipped)


@inline
def row_address(ring: Ring, row: int) -> int:
    return advance(ring.address, row % ring.slots * ring.row_stride)


@kernel
def copy_pixels(
    tensor: Images,
    image: int,
    start: int,
    stop: int,
    tile: int,
    pixel_stride: int,
    channel_stride: int,
    to_tensor: bool,
) -> None:
    """Copies an image's pixels `start` to `stop`, counted row by row, from or to a tile."""
    unbroken = tensor.row_stride == tensor.width * tensor.pixel_stride
    while start < stop:
        y, x = start // tensor.width, start % tensor.width
        count = stop - start if unbroken else min(stop - start, tensor.width - x)
        source = tile, pixel_stride, channel_stride
        target = pixel_address(tensor, image, y, x), tensor.pixel_stride, tensor.channel_stride
        if not to_tensor:
            source, target = target, source
        copy_matrix(*source, *target, count, tensor.channels)
        tile = advance(tile, count * pixel_stride)
        start += count


@inline
def read_pixels(tensor: Images, image: int, start: int, stop: int, tile: Matrix) -> None:
    """Fills a tile that has a row for each pixel."""
    copy_pixels(tensor, image, start, stop, tile.address, tile.stride, variable(1), variable(False))


@inline
def write_pixels(tensor: Images, image: int, start: int, stop: int, tile: Matrix) -> None:
    copy_pixels(tensor, image, start, stop, tile.address, tile.stride, variable(1), variable(True))


@kernel
def load_rows(ring: Ring, tensor: Images, image: int, rows: tuple[int, int], spacing: int) -> None:
    """Puts the tensor's pixels `spacing` apart. Those between them stay zero."""
    end = ring.width + ring.overhang
    for row in range(rows[0], rows[1]):
        for turn in range(0, end, ring.width):
            left = 0 if turn else ring.skipped
            right = min(tensor.width, (end - turn + spacing - 1) // spacing)
            offset, before = (turn + left - ring.skipped) * ring.pixel_stride, row * tensor.width
            pixels = Matrix(advance(row_address(ring, row), offset), spacing * ring.pixel_stride)
            read_pixels(tensor, image, before + left, before + right, pixels)


@kernel
def _flush_rows(
    ring: Ring, tensor: Images, image: int, start: int, stop: int, band: tuple[int, int]
) -> None:
    """Writes out a gradient's finished rows, if they are in `band`, and clears them all."""
    turn = ring.width * ring.pixel_stride
    for row in range(start, stop):
        address = row_address(ring, row)
        if band[0] <= row < band[1]:
            for index in range(ring.overhang * ring.pixel_stride - LANES, -1, -LANES):
                store(address, index, load(address, index) + load(address, turn + index))
            pixels = Matrix(address, ring.pixel_stride)
            write_pixels(tensor, image, row * ring.width, (row + 1) * ring.width, pixels)
        clear(address, ring.row_stride)


@inline
def pieces(part: tuple[int, int], each: int, most: int) -> Iterator[tuple[int, int, int]]:
    """Cuts a part of a batch's items, `each` to an image, into `(image, start, stop)`."""
    first, last = part
    while first < last:
        start = first % each
        count = min(most, each - start, last - first)
        yield first // each, start, start + count
        first += count


# An image, the start and stop of some of its output pixels, and the input rows still to load.
Tile = tuple[int, int, int, tuple[int, int]]


@inline
def tiles(reach: Reach, part: tuple[int, int], pixels: int) -> Iterator[Tile]:
    """Goes through a part of a batch's output pixels."""
    loaded = 0
    for image, start, stop in pieces(part, len(reach.stop) * reach.out_width, pixels):
        lowest = max(loaded if start else 0, reach.first[start // reach.out_width])
        loaded = reach.stop[(stop - 1) // reach.out_width]
        yield image, start, stop, (lowest, loaded)


@inline
def summed_tiles(
    reach: Reach, sums: Ring, gradient: Images, rows: tuple[int, int], pixels: int
) -> Iterator[tuple[Tile, tuple[int, int]]]:
    """Goes through the output pixels that read some of a batch's input rows.

    Each tile comes with its image's band of those rows. The caller adds its gradient to `sums`,
    whose rows go to `gradient` once they are finished.
    """
    width = reach.out_width
    for image, first, last in pieces(rows, gradient.height, gradient.height):
        band, top, bottom = (first, last), 0, len(reach.stop)
        while top < bottom and reach.stop[top] <= first:
            top += 1
        while top < bottom and reach.first[bottom - 1] >= last:
            bottom -= 1
        flushed = min(first, reach.first[top]) if top < bottom else first
        for _, start, stop, new in tiles(reach, (top * width, bottom * width), pixels):
            _flush_rows(sums, gradient, image, flushed, reach.first[start // width], band)
            flushed = reach.first[start // width]
            yield (image, start, stop, new), band
        _flush_rows(sums, gradient, image, flushed, max(last, flushed + sums.slots), band)
