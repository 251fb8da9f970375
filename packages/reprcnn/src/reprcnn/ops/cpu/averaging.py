"""The mean of an image over each of a tile's areas, and its transpose.

`origin` is the address of the image. The functions on vectors take `LANES` areas at once and write
a row for each channel. They read four floats at a time, so they decline areas near a border.
"""

import math

import numpy as np

from sphgeom.kernels import simd
from sphgeom.kernels.jit import inline, kernel
from sphgeom.kernels.simd import LANES, Lanes

from ..formulas.patch import NEGLIGIBLE, Area
from .matmul import Matrix
from .memory import Images, advance, load, load_offsets, load_one, store

_Four = tuple[Lanes, Lanes, Lanes, Lanes]


def suits_vectors(source: Images) -> bool:
    """Whether pixels or channels are consecutive, and int32 can count the bytes to any pixel."""
    reach = source.height * source.row_stride + source.width * source.pixel_stride
    packed = source.pixel_stride == 1 or (source.channel_stride == 1 and source.pixel_stride > 0)
    return packed and 4 * reach < 2**31


@inline
def _is_inside(source: Images, x: Lanes, y: Lanes, taps: int, rows: int) -> bool:
    across = (x >= 0) & (x <= source.width - taps - 3)
    return not simd.bits(~(across & (y >= 0) & (y <= source.height - rows)))


@inline
def _offsets(source: Images, x: Lanes, y: Lanes) -> Lanes:
    """In bytes."""
    offsets = simd.astype(y, np.int32) * (4 * source.row_stride)
    return offsets + simd.astype(x, np.int32) * (4 * source.pixel_stride)


@inline
def _four_at(offsets: Lanes, address: int) -> Lanes:
    # Without `abs`, LLVM steps a pointer for each lane through the loop and runs out of registers.
    return simd.gather_four_at(simd.astype(offsets, np.int64), abs(address), np.float32)


@inline
def _add_four(sums: _Four, weight: Lanes, four: _Four) -> _Four:
    return (
        sums[0] + weight * four[0],
        sums[1] + weight * four[1],
        sums[2] + weight * four[2],
        sums[3] + weight * four[3],
    )


@inline
def _store_four(out: Matrix, channel: int, channels: int, four: _Four) -> None:
    """Spare channels are written over: a branch would put off their sums, and spill registers."""
    for i in (3, 2, 1, 0):
        store(out.address, min(channel + i, channels - 1) * out.stride, four[i])


@inline
def place(source: Images, left: Lanes, top: Lanes, corners: Matrix) -> bool:
    """Prepares `interpolate` for areas of one pixel, which is all that an enlarged view has."""
    x, y = simd.floor(left), simd.floor(top)
    store(corners.address, 0, left - x)
    store(corners.address, corners.stride, top - y)
    store(corners.address, 2 * corners.stride, _offsets(source, x, y))
    return _is_inside(source, x, y, 2, 2)


@inline
def interpolate(source: Images, origin: int, corners: Matrix, out: Matrix) -> None:
    right, down = load(corners.address, 0), load(corners.address, corners.stride)
    offsets = load_offsets(corners.address, 2 * corners.stride)
    a, b, c, d = (1 - right) * (1 - down), right * (1 - down), (1 - right) * down, right * down
    if source.pixel_stride == 1:
        for channel in range(source.channels):
            first = advance(origin, channel * source.channel_stride)
            upper = _four_at(offsets, first)
            lower = _four_at(offsets, advance(first, source.row_stride))
            mean = a * upper[0] + b * upper[1] + c * lower[0] + d * lower[1]
            store(out.address, channel * out.stride, mean)
        return
    zero = simd.full_like(a, 0)
    for channel in range(0, source.channels, 4):
        upper, lower = advance(origin, channel), advance(origin, channel + source.row_stride)
        sums = _add_four((zero, zero, zero, zero), a, _four_at(offsets, upper))
        sums = _add_four(sums, b, _four_at(offsets, advance(upper, source.pixel_stride)))
        sums = _add_four(sums, c, _four_at(offsets, lower))
        sums = _add_four(sums, d, _four_at(offsets, advance(lower, source.pixel_stride)))
        _store_four(out, channel, source.channels, sums)


@inline
def _covered(start: Lanes, end: Lanes, pixel: int) -> Lanes:
    """How much of a pixel lies between `start`, which is under 1, and `end`."""
    return simd.minimum(end - pixel, 1) - simd.maximum(start - pixel, 0)


@inline
def _weighed(weight: Lanes, value: Lanes, share: Lanes) -> Lanes:
    return weight * simd.where(share > NEGLIGIBLE, value, 0)


@inline
def _most(ends: Lanes) -> int:
    return int(simd.largest(simd.astype(simd.ceil(ends - NEGLIGIBLE), np.int32)))


@inline
def average(source: Images, origin: int, area: Area, out: Matrix) -> bool:
    """For areas of any size. Each gets as many reads as the largest; the spare ones count as 0."""
    x, y = simd.floor(area.left), simd.floor(area.top)
    left, top = area.left - x, area.top - y
    right, bottom = left + area.width, top + area.height
    taps, rows = _most(right), _most(bottom)
    if not _is_inside(source, x, y, taps, rows):
        return False
    offsets, scale, zero = (
        _offsets(source, x, y),
        1 / (area.width * area.height),
        simd.full_like(x, 0),
    )
    if source.pixel_stride == 1:
        for channel in range(source.channels):
            store(out.address, channel * out.stride, zero)
        for tap in range(0, taps, 4):
            a, b = _covered(left, right, tap), _covered(left, right, tap + 1)
            c, d = _covered(left, right, tap + 2), _covered(left, right, tap + 3)
            for row in range(rows):
                down = _covered(top, bottom, row)
                for channel in range(source.channels):
                    first = channel * source.channel_stride + row * source.row_stride + tap
                    four = _four_at(offsets, advance(origin, first))
                    line = _weighed(a, four[0], a) + _weighed(b, four[1], b)
                    line += _weighed(c, four[2], c) + _weighed(d, four[3], d)
                    total = load(out.address, channel * out.stride)
                    store(
                        out.address,
                        channel * out.stride,
                        total + _weighed(down * scale, line, down),
                    )
        return True
    for channel in range(0, source.channels, 4):
        a = b = c = d = zero
        for row in range(rows):
            down = _covered(top, bottom, row)
            for tap in range(taps):
                first = channel + row * source.row_stride + tap * source.pixel_stride
                four = _four_at(offsets, advance(origin, first))
                across = _covered(left, right, tap)
                weight, share = down * across, simd.minimum(down, across)
                a, b = a + _weighed(weight, four[0], share), b + _weighed(weight, four[1], share)
                c, d = c + _weighed(weight, four[2], share), d + _weighed(weight, four[3], share)
        _store_four(out, channel, source.channels, (a * scale, b * scale, c * scale, d * scale))
    return True


@inline
def _add_channels(read: tuple[int, int], write: tuple[int, int], weight: float, count: int) -> None:
    """Each of `read` and `write` is an address and the step from one channel to the next."""
    whole = count - count % LANES if read[1] == 1 and write[1] == 1 else 0
    for channel in range(0, whole, LANES):
        store(write[0], channel, load(write[0], channel) + load(read[0], channel) * weight)
    for channel in range(whole, count):
        total = load_one(write[0], channel * write[1])
        store(write[0], channel * write[1], total + load_one(read[0], channel * read[1]) * weight)


@kernel
def visit(
    source: Images,
    origin: int,
    areas: Matrix,
    count: int,
    values: int,
    pixel_stride: int,
    channel_stride: int,
    transposed: bool,
) -> None:
    """Adds to `values` the means of areas that may lie anywhere, or spreads `values` over them."""
    for pixel in range(count):
        at, step = advance(areas.address, pixel), areas.stride
        left, top = np.float64(load_one(at, 0)), np.float64(load_one(at, step))
        right, bottom = left + load_one(at, 2 * step), top + load_one(at, 3 * step)
        first, scale = math.floor(left + NEGLIGIBLE), 1 / ((right - left) * (bottom - top))
        own = advance(values, pixel * pixel_stride), channel_stride
        for y in range(math.floor(top + NEGLIGIBLE), math.ceil(bottom - NEGLIGIBLE)):
            share = (min(y + 1, bottom) - max(y, top)) * scale
            row = -1 - y if y < 0 else min(y, 2 * source.height - 1 - y)
            column = (first if row == y else first + source.width // 2) % source.width
            line = advance(origin, min(max(row, 0), source.height - 1) * source.row_stride)
            for x in range(first, math.ceil(right - NEGLIGIBLE)):
                weight: Lanes = np.float32(share * (min(x + 1, right) - max(x, left)))
                theirs = advance(line, column * source.pixel_stride), source.channel_stride
                read, write = (own, theirs) if transposed else (theirs, own)
                _add_channels(read, write, weight, source.channels)
                column = column + 1 if column + 1 < source.width else 0
