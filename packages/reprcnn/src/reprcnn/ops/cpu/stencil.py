"""A kernel's taps as a plain stencil for each output row, for ops that keep channels apart.

There is no matrix product here to hide the cost of sampling behind. But neighbouring taps read the
same pixels: the 27 reads of a 3×3 kernel are about 19 entries. Two entries a step apart share their
loads, and a channels-last tensor is read where it lies, except at the seam.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sphgeom.kernels.jit import inline
from sphgeom.kernels.simd import LANES

from ..taps import Pair, Window, tap_table
from .blocks import BLOCK
from .matmul import Matrix
from .memory import CACHE_LINE, Images, advance, padded_stride, pixel_address, round_up
from .pages import prefetch
from .rows import (
    Reach,
    Ring,
    load_rows,
    make_reach,
    make_ring,
    read_pixels,
    row_address,
    tiles,
    write_pixels,
)
from .share import Integers, Share, integers
from .threads import own_range, thread_count, two_ways

# Channels that lie apart are taken so few at a time that a row of them has about this many floats.
_ROW_FLOATS = 2**13
# A smaller tensor is likely to be in cache already, where fetching ahead only costs time.
_UNCACHED_FLOATS = 2**22


class Stencil(NamedTuple):
    """Output row `y` reads `counts[y]` distinct pixels, the first `paired[y]` a step apart in twos.

    Its tap `t` is the sum of `shares[i]` of entry `entries[i]`, from `i = terms[y, t]` up to
    `terms[y, t + 1]`. No share is 0. The input's pixels are to be put `spacing` apart.
    """

    counts: NDArray[np.int64]
    paired: NDArray[np.int64]
    rows: NDArray[np.int64]
    shifts: NDArray[np.int64]
    terms: NDArray[np.int64]
    entries: NDArray[np.int64]
    shares: NDArray[np.float32]
    reach: Reach
    spacing: int


@functools.lru_cache(maxsize=256)
def stencil_of(window: Window, transposed: bool = False) -> Stencil:
    """If `transposed`, it takes the output's gradient to the input's."""
    taps, (height, width) = tap_table(window), window.size
    ys, tap, side, right = read = np.nonzero(taps.weights)
    rows, shifts = taps.rows[ys, tap, side], taps.shifts[ys, tap, side] + right
    (outputs, count, _), step, spacing = taps.rows.shape, min(taps.step, width), 1
    if transposed:
        ys, rows, shifts, outputs, step, spacing = rows, ys, -shifts, height, 1, step

    # Columns count from the far side, and phases have a gap, so that pairs differ by just 1.
    from_far, shape = (shifts + width // 2) % width, (outputs, height, step, width // step + 2)
    keys = np.ravel_multi_index((ys, rows, from_far % step, from_far // step), shape)
    found, firsts, entries = np.unique(keys, return_index=True, return_inverse=True)
    index, y = np.arange(len(found)), ys[firsts]
    follows = np.diff(found, prepend=-2) == 1
    is_second = (index - np.maximum.accumulate(np.where(follows, 0, index))) % 2 == 1
    in_pair = is_second | np.roll(is_second, -1)
    places = np.empty_like(index)
    places[np.lexsort((~in_pair, y))] = index - np.searchsorted(y, y)
    table = np.zeros((2, outputs, places.max() + 1), np.int64)
    table[:, y, places] = rows[firsts], shifts[firsts] % width

    order = np.argsort(ys * count + tap, kind="stable")
    wanted = np.arange(outputs)[:, None] * count + np.arange(count + 1)
    first, stop = np.full(outputs, height), np.zeros(outputs, np.int64)
    np.minimum.at(first, ys, rows)
    np.maximum.at(stop, ys, rows + 1)
    return Stencil(
        np.bincount(y, minlength=outputs),
        np.bincount(y[in_pair], minlength=outputs),
        table[0],
        table[1],
        np.searchsorted((ys * count + tap)[order], wanted),
        places[entries[order]],
        taps.weights[read][order].astype(np.float32),
        make_reach(first, stop, step, width),
        spacing,
    )


@inline
def _channels_at_once(tensor: Images) -> int:
    """Few enough that transposing them stays in cache."""
    if tensor.channel_stride == 1:
        return tensor.channels
    return round_up(1 + _ROW_FLOATS // (tensor.width + 1), CACHE_LINE)


def count_shares(input: Images, rows: int, nanoseconds: float) -> tuple[int, int]:
    """Into how many parts to cut a batch's `rows`, and into how many shares with its channels."""
    threads = thread_count(nanoseconds, rows)
    return threads, threads * -(-input.channels // _channels_at_once(input))


@inline
def own_part(share: Share, input: Images, walked: Images) -> tuple[int, int, int, Pair]:
    """A share's first channel, its count of them, and its part of `walked`: number and pixels."""
    most = _channels_at_once(input)
    of_channels, of_rows = two_ways(share, round_up(input.channels, most) // most)
    top, bottom = own_range(of_rows, walked.batch * walked.height)
    first, pixels = of_channels.number * most, (top * walked.width, bottom * walked.width)
    return first, min(most, input.channels - first), of_rows.number, pixels


class Reader(NamedTuple):
    """Rows in a ring, and each entry's address: its row's there and in place, and its origin.

    An entry's block for output column `x` is `x * step` past its origin, while `x < until[0]`.
    """

    ring: Ring
    ring_rows: Integers
    own_rows: Integers
    origins: Integers
    until: Integers
    step: int


@inline
def make_reader(share: Share, stencil: Stencil, tensor: Images, may_skip: bool) -> Reader:
    reach, overhang = stencil.reach, BLOCK * stencil.reach.step
    like_ring = tensor.channel_stride == 1 and tensor.pixel_stride == padded_stride(tensor.channels)
    skips = may_skip and like_ring and tensor.channels % LANES == 0 and stencil.spacing == 1
    skipped = max(0, reach.width - overhang) if skips else 0
    ring = make_ring(share, reach, tensor.channels, 1, overhang, skipped)
    most = stencil.rows.shape[1]
    addresses = integers(share, most), integers(share, most), integers(share, most)
    return Reader(ring, *addresses, integers(share, 1), reach.step * ring.pixel_stride)


@inline
def loaded_rows(
    reader: Reader, stencil: Stencil, tensor: Images, pixels: Pair
) -> Iterator[tuple[int, int, Pair]]:
    """Each image and row of some output pixels, with the input rows that were loaded for it."""
    width = stencil.reach.out_width
    for image, start, _, new in tiles(stencil.reach, pixels, width):
        load_rows(reader.ring, tensor, image, new, stencil.spacing)
        yield image, start // width, new


@inline
def aim(reader: Reader, stencil: Stencil, tensor: Images, image: int, y: int, x: int) -> None:
    """Gets ready for the block of output that starts at `x`. A row must be taken in order."""
    ring, ring_rows, own_rows, origins, until, _ = reader
    if 0 < x < until[0]:
        return
    for entry in range(0 if x else stencil.counts[y]):
        row = stencil.rows[y, entry]
        ring_rows[entry] = advance(row_address(ring, row), -ring.skipped * ring.pixel_stride)
        own_rows[entry] = pixel_address(tensor, image, row, 0)
    room, centre = ring.width, x * stencil.reach.step
    for entry in range(stencil.counts[y]):
        shift = stencil.shifts[y, entry]
        shift = shift - ring.width if centre + shift >= ring.width else shift
        in_place = centre + shift < ring.skipped
        row = own_rows[entry] if in_place else ring_rows[entry]
        origins[entry] = advance(row, shift * ring.pixel_stride)
        room = min(room, (ring.skipped if in_place else ring.width) - centre - shift)
    until[0] = x + (room + stencil.reach.step - 1) // stencil.reach.step


@inline
def block_at(reader: Reader, entry: int, x: int, channel: int) -> int:
    return advance(reader.origins[entry], x * reader.step + channel)


@inline
def look_ahead(
    reader: Reader, tensor: Images, image: int, new: Pair, row: Matrix, x: int, channel: int
) -> None:
    """Fetches a vector's share of blocks to come: of the tensor's `new` rows, and of `row`."""
    if reader.ring.skipped and tensor.batch * tensor.image_stride >= _UNCACHED_FLOATS:
        for y in range(new[0], new[1]):
            ahead = advance(pixel_address(tensor, image, y, 0), (x + 2 * BLOCK) * reader.step)
            for pixel in range(0, reader.ring.overhang, BLOCK):
                _fetch_block(advance(ahead, pixel * tensor.pixel_stride + channel * BLOCK))
        _fetch_block(advance(row.address, (x + BLOCK) * row.stride + channel * BLOCK))


@inline
def _fetch_block(address: int) -> None:
    for index in range(0, BLOCK * LANES, CACHE_LINE):
        prefetch(address, index)


@inline
def row_in_place(tensor: Images, image: int, y: int, otherwise: Matrix) -> Matrix:
    """The tensor's own row, if it is made of whole blocks."""
    if tensor.channel_stride != 1 or tensor.channels % LANES or tensor.width % BLOCK:
        return otherwise
    return Matrix(pixel_address(tensor, image, y, 0), tensor.pixel_stride)


@inline
def read_row(tensor: Images, image: int, y: int, tile: Matrix) -> Matrix:
    """A row of the output's gradient. Past its end the tile stays zero."""
    row = row_in_place(tensor, image, y, tile)
    if row.address == tile.address:
        read_pixels(tensor, image, y * tensor.width, (y + 1) * tensor.width, tile)
    return row


@inline
def write_row(tensor: Images, image: int, y: int, tile: Matrix) -> None:
    """Finishes a row that was written to `row_in_place`."""
    if row_in_place(tensor, image, y, tile).address == tile.address:
        write_pixels(tensor, image, y * tensor.width, (y + 1) * tensor.width, tile)
