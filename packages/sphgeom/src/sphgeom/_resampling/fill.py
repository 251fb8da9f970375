"""Carrying out a plan: fetching each group of pixels, and writing it to the output."""

from typing import NamedTuple

import numpy as np

from .._checks import Image
from ..kernels import simd
from ..kernels.jit import inline
from ..kernels.simd import LANES, Lanes
from .fetch import OVERRUN, Channels, Taps, border_means, byte_means, inner_means
from .halves import is_half, to_half
from .plan import ALL_LANES, CLEAR_ROWS, SEEN, TAPS_X, TAPS_Y, WEIGHTS_AT, Plan
from .raster import Raster
from .sources import Source


class Transfer(NamedTuple):
    """From `image`, `roll` columns east of the plan, to the row of `out` that is at `address`."""

    image: Raster
    # Whether its rows run the other way from those that were planned for.
    flipped: bool
    roll: int
    out: Raster
    address: int


@inline
def _taps(plan: Plan, group: int) -> Taps:
    groups = plan.groups
    return Taps(
        groups[group, TAPS_X], groups[group, TAPS_Y], plan.weights, groups[group, WEIGHTS_AT]
    )


@inline
def _placed(plan: Plan, group: int, transfer: Transfer) -> tuple[bool, int, Lanes]:
    """Whether a group's windows are clear of every border, and then where they start."""
    image, first, roll = transfer.image, group * LANES, transfer.roll
    if plan.firsts[0, first] + roll >= image.width:
        roll -= image.width
    left = simd.load(plan.firsts, first) + roll
    crosses = (left < 0) | (left > image.width - OVERRUN - plan.groups[group, TAPS_X])
    clear = plan.groups[group, CLEAR_ROWS] != 0 and simd.bits(crosses) == 0
    corners = simd.load(plan.offsets, first + transfer.flipped * plan.offsets.shape[1])
    return clear, image.address + roll * image.column_step, corners


@inline
def _narrowed(value: Lanes, like: Image, limits: tuple[float, float]) -> Lanes:
    if simd.has_dtype(like, np.float32) or simd.has_dtype(like, np.float64):
        return simd.astype(value, like)
    if is_half(like, value):
        return simd.astype(to_half(value), like)
    return simd.astype(simd.minimum(simd.maximum(simd.round(value), limits[0]), limits[1]), like)


@inline
def _write(
    out: Raster, address: int, lanes: int, channels: int, pixel: Channels, size: int
) -> None:
    """Stores up to four channels, each of `size` bytes, in the lanes whose bits are set."""
    whole = lanes == ALL_LANES and out.column_step == channels * size
    if whole and channels == 3 and out.channel_step == size:
        simd.store_interleaved_at(address, (pixel[0], pixel[1], pixel[2]))
    elif whole and channels == 4 and out.channel_step == size:
        simd.store_interleaved_at(address, pixel)
    elif whole and channels == 1:
        simd.store_interleaved_at(address, (pixel[0],))
    else:
        for channel in range(min(channels, 4)):
            for lane in range(LANES):
                if lanes >> lane & 1:
                    at = address + lane * out.column_step + channel * out.channel_step
                    simd.store_lane_at(at, pixel[channel], lane)


@inline
def _fill_group(
    plan: Plan,
    group: int,
    source: Source,
    transfer: Transfer,
    like: Image,
    limits: tuple[float, float],
) -> None:
    image, out, first, taps = transfer.image, transfer.out, group * LANES, _taps(plan, group)
    clear, base, corners = _placed(plan, group, transfer)
    for channel in range(0, image.channels, 4):
        offset, channels = channel * image.channel_step, image.channels - channel
        if clear:
            means = inner_means(image, base + offset, corners, taps, channels, like)
        else:
            left = simd.load(plan.firsts, first) + transfer.roll
            top = simd.load(plan.firsts, first + plan.firsts.shape[1])
            means = border_means(
                image, source, image.address + offset, left, top, taps, channels, like
            )
        pixel = (
            _narrowed(means[0], like, limits),
            _narrowed(means[1], like, limits),
            _narrowed(means[2], like, limits),
            _narrowed(means[3], like, limits),
        )
        address = transfer.address + first * out.column_step + channel * out.channel_step
        _write(out, address, plan.groups[group, SEEN], channels, pixel, like.itemsize)


@inline
def _byte_of(value: Lanes) -> Lanes:
    return simd.astype(simd.minimum(simd.maximum(simd.round(value), 0), 255), np.int32)


@inline
def _fill_rgb(plan: Plan, group: int, stop: int, transfer: Transfer) -> int:
    """The common case, packed RGB bytes, while it lasts. Returns the group that ends it."""
    out = transfer.out
    while group < stop and plan.groups[group, SEEN] == ALL_LANES:
        clear, base, corners = _placed(plan, group, transfer)
        if not clear:
            break
        red, green, blue, _ = byte_means(transfer.image, base, corners, _taps(plan, group), 3)
        address = transfer.address + group * LANES * out.column_step
        if out.channel_step < 0:
            red, blue, address = blue, red, address - 2
        words = _byte_of(red) | _byte_of(green) * (1 << 8) | _byte_of(blue) * (1 << 16)
        if out.column_step < 0:
            words, address = simd.reverse(words), address - 3 * (LANES - 1)
        simd.store_triples_at(address, words)
        group += 1
    return group


@inline
def fill_groups(
    plan: Plan,
    group: int,
    stop: int,
    source: Source,
    transfer: Transfer,
    like: Image,
    limits: tuple[float, float],
) -> None:
    """`like` is an empty array of the pixels' type, and `limits` are that type's."""
    image, out = transfer.image, transfer.out
    is_rgb = image.channels == image.column_step == abs(out.column_step) == 3
    is_rgb &= image.channel_step == abs(out.channel_step) == 1
    while group < stop:
        if simd.has_dtype(like, np.uint8) and is_rgb:
            group = _fill_rgb(plan, group, stop, transfer)
        if group < stop and plan.groups[group, SEEN]:
            _fill_group(plan, group, source, transfer, like, limits)
        group += 1
