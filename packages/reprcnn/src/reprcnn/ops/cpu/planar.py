"""SphConv's forward pass when a group has few channels, as in a network's first layer.

Vectors of channels would be mostly empty, so here they run along a row of pixels. A row of the ring
holds each channel apart, dealt into `step` phases so that a strided read is consecutive.
"""

from typing import NamedTuple

from torch import Tensor

from sphgeom.kernels.jit import inline
from sphgeom.kernels.simd import LANES

from ..taps import Window
from .layer import as_column, by_sample
from .matmul import PANEL, Matrix, is_whole, make_tile, matmul
from .memory import (
    Images,
    advance,
    copy_matrix,
    images,
    load,
    padded_stride,
    pixel_address,
    store,
    variable,
)
from .rows import Reach, Table, copy_pixels, kernel_table, rows_read, tiles
from .sampling import corner_weights
from .share import Integers, Share, floats, integers
from .threads import own_range, thread_count, threaded

MOST_CHANNELS = 15
# The samples of a tile should fit in the first-level cache or near it.
_TILE_FLOATS = 2**13
_RUN = 8


class _Planes(NamedTuple):
    """A ring of rows. Column `x`, from 0 to `width`, is at `x // step` in phase `x % step`."""

    address: int
    slots: int
    row_stride: int
    channel_stride: int
    phase_stride: int
    step: int
    width: int


@inline
def _planes(share: Share, reach: Reach, channels: int, pixels: int) -> _Planes:
    step, width, slots = reach.step, reach.width, rows_read(reach, pixels)
    phase = width // step + 1
    channel = padded_stride(step * phase)
    row = padded_stride(channels * channel)
    return _Planes(floats(share, slots * row), slots, row, channel, phase, step, width)


@inline
def _address(planes: _Planes, row: int, column: int) -> int:
    offset = column % planes.step * planes.phase_stride + column // planes.step
    return advance(planes.address, row % planes.slots * planes.row_stride + offset)


@inline
def _load_row(planes: _Planes, source: Images, image: int, row: int) -> None:
    first = pixel_address(source, image, row, 0)
    for phase in range(planes.step + 1):
        column = phase if phase < planes.step else planes.width
        copy_matrix(
            advance(first, column % planes.width * source.pixel_stride),
            source.channel_stride,
            planes.step * source.pixel_stride,
            _address(planes, row, column),
            planes.channel_stride,
            variable(1),
            source.channels,
            max(1, (planes.width - column + planes.step - 1) // planes.step),
        )


@inline
def _find_runs(planes: _Planes, table: Table, start: int, stop: int, runs: Integers) -> int:
    """Lists each tap's runs of pixels that meet no seam, and returns how many numbers it wrote.

    A run is its four addresses, its output row, its tap, its first pixel and its length.
    """
    found = 0
    for tap in range(table.rows.shape[1]):
        pixel = start
        while pixel < stop:
            y, x = pixel // table.reach.out_width, pixel % table.reach.out_width
            count = min(table.reach.out_width - x, stop - pixel)
            for side in range(2):
                column = (x * planes.step + table.shifts[y, tap, side]) % planes.width
                count = min(count, (planes.width - 1 - column) // planes.step + 1)
                runs[found + 2 * side] = _address(planes, table.rows[y, tap, side], column)
                runs[found + 2 * side + 1] = _address(planes, table.rows[y, tap, side], column + 1)
            runs[found + 4], runs[found + 5], runs[found + 6] = y, tap, pixel - start
            runs[found + 7] = count
            pixel += count
            found += _RUN
    return found


@inline
def _gather(
    planes: _Planes,
    table: Table,
    runs: Integers,
    found: int,
    first: int,
    channels: int,
    tile: Matrix,
) -> None:
    """Fills a row for each tap of each channel. A run overruns into what the next then fills."""
    for run in range(0, found, _RUN):
        a, b, c, d = runs[run], runs[run + 1], runs[run + 2], runs[run + 3]
        tap, pixel, count = runs[run + 5], runs[run + 6], runs[run + 7]
        weights = corner_weights(table, runs[run + 4], tap)
        for channel in range(channels):
            at = (first + channel) * planes.channel_stride
            target = advance(
                tile.address, (channel * table.rows.shape[1] + tap) * tile.stride + pixel
            )
            if weights[0] == 1:
                for x in range(0, count, LANES):
                    store(target, x, load(a, at + x))
            else:
                for x in range(0, count, LANES):
                    upper = load(a, at + x) * weights[0] + load(b, at + x) * weights[1]
                    sample = upper + load(c, at + x) * weights[2] + load(d, at + x) * weights[3]
                    store(target, x, sample)


@threaded
def _forward(
    share: Share,
    source: Images,
    weight: Images,
    bias: Matrix,
    target: Images,
    table: Table,
) -> None:
    channels, taps, one = weight.channels, table.rows.shape[1], variable(1)
    groups, depth = source.channels // channels, channels * taps + 1
    each, filters = target.channels // groups, by_sample(share, weight, bias, 0, target.channels)
    pixels = min(512, max(128, _TILE_FLOATS // depth // PANEL * PANEL))
    samples, sums = make_tile(share, depth, pixels), make_tile(share, target.channels, pixels)
    for pixel in range(pixels):  # a last row of ones, for the bias
        store(samples.address, (depth - 1) * samples.stride + pixel, 1)
    zeros, panel = Matrix(floats(share, max(pixels, each)), variable(0)), variable(PANEL)
    planes = _planes(share, table.reach, source.channels, pixels)
    # Each of a tap's two rows may meet the seam once in each row of output.
    runs = integers(share, 3 * taps * (pixels // target.width + 2) * _RUN)
    part = own_range(share, target.batch * target.height * target.width)
    for image, start, stop, new in tiles(table.reach, part, pixels):
        for row in range(new[0], new[1]):
            _load_row(planes, source, image, row)
        found, count = _find_runs(planes, table, start, stop, runs), stop - start
        # The product goes straight into the output, either way round, if it fits exactly.
        by_pixel = target.channel_stride == 1 and each > LANES and is_whole(count, each)
        direct = by_pixel or (target.pixel_stride == 1 and is_whole(each, count))
        out = sums
        if direct:
            at = pixel_address(target, image, start // target.width, start % target.width)
            out = Matrix(at, target.pixel_stride if by_pixel else target.channel_stride)
        for group in range(groups):
            _gather(planes, table, runs, found, group * channels, channels, samples)
            own = Matrix(advance(filters.address, group * each), filters.stride)
            left, right = (samples, own) if by_pixel else (own, samples)
            shape, apart = ((count, each), one) if by_pixel else ((each, count), out.stride)
            to = Matrix(advance(out.address, group * each * apart), out.stride)
            matmul(Matrix(left.address, one), left.stride, right, panel, zeros, to, *shape, depth)
        if not direct:
            copy_pixels(target, image, start, stop, sums.address, one, sums.stride, variable(True))


def forward(
    input: Tensor, weight: Tensor, bias: Tensor | None, output: Tensor, window: Window, groups: int
) -> None:
    source, filters, values = images(input), images(weight), output.numel()
    depth = filters.channels * filters.height * filters.width
    nanoseconds = values * depth * (0.02 + 0.1 * groups / filters.batch)
    threads = thread_count(nanoseconds, values // filters.batch)
    _forward(threads, source, filters, as_column(bias), images(output), kernel_table(window))
