"""Weighted means of source pixels, for `LANES` output pixels and up to four channels at a time.

`like` is an empty array of the image's dtype. Columns wrap at the seam, and the row above the first
is the first, half a turn round. At any other border the last pixel repeats.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from .._checks import Image
from ..kernels import simd
from ..kernels.jit import inline
from ..kernels.simd import LANES, Lanes
from .halves import from_half, is_half
from .raster import Raster
from .sources import Source

Channels: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes]

# A wide read may run this many pixels past its last tap, so it must keep that far from a row's end.
OVERRUN = 5


class Taps(NamedTuple):
    """How many taps a group has each way, and where a plan holds their weights."""

    across: int
    down: int
    weights: Image
    at: int


@inline
def _column_weight(taps: Taps, tap: int) -> Lanes:
    return simd.load(taps.weights, taps.at + (1 + tap) * LANES)


@inline
def _row_weight(taps: Taps, row: int) -> Lanes:
    return _column_weight(taps, taps.across + row) * simd.load(taps.weights, taps.at)


@inline
def _zeros(taps: Taps) -> Channels:
    zero = simd.full_like(simd.load(taps.weights, taps.at), 0)
    return zero, zero, zero, zero


@inline
def _value(pixel: Lanes, weight: Lanes) -> Lanes:
    if is_half(pixel, weight):
        return simd.astype(from_half(pixel), weight)
    return simd.astype(pixel, weight)


@inline
def _accumulate(sums: Channels, weight: Lanes, pixel: Channels) -> Channels:
    a, b = _value(pixel[0], weight), _value(pixel[1], weight)
    c, d = _value(pixel[2], weight), _value(pixel[3], weight)
    is_float = simd.has_dtype(pixel[0], np.float32) or simd.has_dtype(pixel[0], np.float64)
    if is_float or is_half(pixel[0], weight):
        used = abs(weight) > 1e-12  # a NaN must not spread through spare taps
        a, b = simd.where(used, a, 0), simd.where(used, b, 0)
        c, d = simd.where(used, c, 0), simd.where(used, d, 0)
    return sums[0] + weight * a, sums[1] + weight * b, sums[2] + weight * c, sums[3] + weight * d


@inline
def _read(image: Raster, addresses: Lanes, offset: int, channels: int, like: Image) -> Channels:
    step = image.channel_step
    a = simd.gather_at(addresses, offset, like)
    return (
        a,
        simd.gather_at(addresses, offset + step, like) if channels > 1 else a,
        simd.gather_at(addresses, offset + 2 * step, like) if channels > 2 else a,
        simd.gather_at(addresses, offset + 3 * step, like) if channels > 3 else a,
    )


@inline
def _byte(words: Channels, index: int) -> Lanes:
    return words[index // 4] >> 8 * (index % 4) & 255


@inline
def _add_bytes(
    sums: Channels, taps: Taps, row: int, first: int, count: int, words: Channels, step: int
) -> Channels:
    """Adds up to four pixels of `step` bytes. Both numbers should be constants, to unroll it."""
    for tap in range(count):
        at = tap * step
        pixel = _byte(words, at), _byte(words, at + 1), _byte(words, at + 2), _byte(words, at + 3)
        sums = _accumulate(sums, _row_weight(taps, row) * _column_weight(taps, first + tap), pixel)
    return sums


@inline
def _add_columns(
    sums: Channels,
    image: Raster,
    base: int,
    corners: Lanes,
    taps: Taps,
    first: int,
    count: int,
    step: int,
) -> Channels:
    for row in range(taps.down):
        words = simd.gather_four_at(corners, base + row * image.row_step + first * step, np.int32)
        sums = _add_bytes(sums, taps, row, first, count, words, step)
    return sums


@inline
def byte_means(image: Raster, base: int, corners: Lanes, taps: Taps, step: int) -> Channels:
    """Windows clear of every border, in packed pixels of `step` bytes: four taps to a read."""
    sums, first = _zeros(taps), 0
    while taps.across - first >= 4:
        sums = _add_columns(sums, image, base, corners, taps, first, 4, step)
        first += 4
    if taps.across - first == 2:
        return _add_columns(sums, image, base, corners, taps, first, 2, step)
    if taps.across - first == 3:
        return _add_columns(sums, image, base, corners, taps, first, 3, step)
    if taps.across - first == 1:
        return _add_columns(sums, image, base, corners, taps, first, 1, step)
    return sums


@inline
def inner_means(
    image: Raster, base: int, corners: Lanes, taps: Taps, channels: int, like: Image
) -> Channels:
    """Windows clear of every border. Channels that the image lacks come out arbitrary."""
    packed = channels > 1 and image.channel_step == like.itemsize < image.column_step
    if simd.has_dtype(like, np.uint8) and packed and image.column_step == 4:
        return byte_means(image, base, corners, taps, 4)
    sums = _zeros(taps)
    for row in range(taps.down):
        weight = _row_weight(taps, row)
        for tap in range(taps.across):
            start = base + row * image.row_step + tap * image.column_step
            if packed:
                pixel = simd.gather_four_at(corners, start, like)
            else:
                pixel = _read(image, corners, start, channels, like)
            sums = _accumulate(sums, weight * _column_weight(taps, tap), pixel)
    return sums


@inline
def _clamp(index: Lanes, count: int) -> Lanes:
    return simd.astype(simd.minimum(simd.maximum(index, 0), count - 1), np.int64)


@inline
def border_means(
    image: Raster,
    source: Source,
    base: int,
    left: Lanes,
    top: Lanes,
    taps: Taps,
    channels: int,
    like: Image,
) -> Channels:
    """Windows that may cross the seam, a pole or a border."""
    height, width = image.height, image.width
    sums = _zeros(taps)
    for row in range(taps.down):
        y, weight = top + row, _row_weight(taps, row)
        over, under = (y < 0) & source.has_north_pole, (y >= height) & source.has_south_pole
        y = simd.where(over, -1 - y, simd.where(under, 2 * height - 1 - y, y))
        starts = _clamp(y, height) * image.row_step
        x = simd.where(over | under, left + width // 2, left)
        if source.wraps:
            for _ in range(2):  # a bicubic window may start two turns away
                x = simd.where(x < 0, x + width, simd.where(x >= width, x - width, x))
        for tap in range(taps.across):
            addresses = starts + _clamp(x, width) * image.column_step
            pixel = _read(image, addresses, base, channels, like)
            sums = _accumulate(sums, weight * _column_weight(taps, tap), pixel)
            x += 1
            if source.wraps:
                x = simd.where(x == width, 0, x)
    return sums
