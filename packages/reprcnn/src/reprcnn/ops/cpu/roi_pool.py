"""Reprojection RoI pooling and its gradient.

It shares its formulas with `sphgeom.extract_views`, but not its kernel, which has no transpose and
places float samples in float64.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sphgeom.kernels import simd
from sphgeom.kernels.jit import inline, kernel
from sphgeom.kernels.simd import LANES

from ..formulas.patch import Area, in_pixels, source_area
from .averaging import average, interpolate, place, suits_vectors, visit
from .footprints import Regions, load_fields, locate, regions_of, store_fields
from .matmul import Matrix, make_tile
from .memory import Images, advance, clear, images, pixel_address, some_channels, variable
from .pages import prefer_huge_pages, prefetch
from .rows import copy_pixels, pieces
from .share import Integers, Share, integers
from .threads import own_range, thread_count, threaded

_TILE_PIXELS, _TILE_FLOATS = 2**11, 2**16
# From here on, vectors are better spent on one pixel's channels than on several pixels.
_MANY_CHANNELS = 16


class _Workspace(NamedTuple):
    """For `rows` rows of a patch.

    `fields` has four rows of footprints and three for `place`. The `floats` at `values` are the
    pixels. `queues` list the vectors of pixels to interpolate, and those to average.
    """

    rows: int
    fields: Matrix
    values: int
    pixel_stride: int
    channel_stride: int
    floats: int
    queues: tuple[Integers, Integers]


@inline
def _workspace(share: Share, patches: Images, by_channel: bool) -> _Workspace:
    most = min(_TILE_PIXELS, _TILE_FLOATS // patches.channels)
    rows = min(patches.height, max(1, most // patches.width))
    pixels = rows * patches.width
    shape = (patches.channels, pixels) if by_channel else (pixels, patches.channels)
    values, fields = make_tile(share, *shape), make_tile(share, 7, pixels)
    along, across = (variable(1), values.stride) if by_channel else (values.stride, variable(1))
    queues = integers(share, pixels // LANES + 1), integers(share, pixels // LANES + 1)
    return _Workspace(rows, fields, values.address, along, across, shape[0] * values.stride, queues)


def _has_vectors_of_channels(tensor: Tensor) -> bool:
    return tensor.shape[1] >= _MANY_CHANNELS and tensor.stride(1) == 1


def _is_worth_transposing(image: Tensor, patches: Tensor) -> bool:
    return (
        image.shape[1] >= _MANY_CHANNELS
        and image.stride(1) != 1
        and image.numel() < 8 * patches.numel()
    )


def _empty_channels_last(like: Tensor) -> Tensor:
    fresh = torch.empty_like(like, memory_format=torch.channels_last)
    prefer_huge_pages(fresh)
    return fresh


@threaded
def _copy(share: Share, tensor: Images, packed: Images, to_tensor: bool) -> None:
    area = tensor.height * tensor.width
    for image, start, stop in pieces(own_range(share, tensor.batch * area), area, _TILE_PIXELS):
        tile = advance(packed.address, (image * area + start) * tensor.channels)
        copy_pixels(tensor, image, start, stop, tile, tensor.channels, variable(1), to_tensor)


def _transpose(tensor: Tensor, packed: Tensor, to_tensor: bool) -> None:
    """Copies to or from a channels-last tensor, several times as fast as torch does."""
    threads = thread_count(tensor.numel() / 2, tensor.numel())
    _copy(threads, images(tensor), images(packed), to_tensor)


@inline
def _find_areas(source: Images, fields: Matrix, pixel: int) -> None:
    """Replaces a vector of footprints with their areas."""
    window = in_pixels(simd, load_fields(fields, pixel), source.height, source.width)
    store_fields(fields, pixel, source_area(simd, window, source.height, source.width))


@kernel
def _visit_all(source: Images, origin: int, space: _Workspace, count: int, back: bool) -> None:
    for pixel in range(0, count, LANES):
        _find_areas(source, space.fields, pixel)
    tile = space.values, space.pixel_stride, space.channel_stride
    visit(source, origin, space.fields, count, *tile, back)


@kernel
def _average_all(
    source: Images,
    origin: int,
    space: _Workspace,
    count: int,
    out: Matrix,
    patches: Images,
    first: int,
) -> None:
    """Takes each vector of pixels the quickest way that serves.

    The loops are kept short, so that the processor can overlap their turns. Meanwhile it fetches
    the pixels of `patches` that these will become, from the address `first`.
    """
    fields, enlarged, others = space.fields, 0, 0
    corners, apart = advance(fields.address, 4 * fields.stride), max(patches.channel_stride, LANES)
    for pixel in range(0, count, LANES):
        x, y, wide, tall = in_pixels(simd, load_fields(fields, pixel), source.height, source.width)
        for channel in range(patches.channels):
            prefetch(first, pixel * patches.pixel_stride + channel * apart)
        inside = place(source, x - 0.5, y - 0.5, Matrix(advance(corners, pixel), fields.stride))
        simple = inside & (simd.bits((wide > 1) | (tall > 1)) == 0)
        space.queues[0][enlarged] = space.queues[1][others] = pixel
        enlarged, others = enlarged + simple, others + 1 - simple
    for index in range(enlarged):
        pixel = space.queues[0][index]
        own = Matrix(advance(out.address, pixel), out.stride)
        interpolate(source, origin, Matrix(advance(corners, pixel), fields.stride), own)
    for index in range(others):
        _find_areas(source, fields, space.queues[1][index])
    for index in range(others):
        pixel = space.queues[1][index]
        own = Matrix(advance(out.address, pixel), out.stride)
        if not average(source, origin, Area(*load_fields(fields, pixel)), own):
            for channel in range(source.channels):
                clear(advance(own.address, channel * own.stride), LANES)
            areas = Matrix(advance(fields.address, pixel), fields.stride)
            tile = own.address, variable(1), own.stride
            visit(source, origin, areas, min(LANES, count - pixel), *tile, variable(False))


@threaded
def _forward(
    share: Share, source: Images, regions: Regions, patches: Images, by_channel: bool
) -> None:
    space = _workspace(share, patches, by_channel)
    rows = own_range(share, patches.batch * patches.height)
    for box, top, bottom in pieces(rows, patches.height, space.rows):
        origin = pixel_address(source, regions.images[box], 0, 0)
        start, stop = top * patches.width, bottom * patches.width
        finite = locate(regions, box, patches, source, top, bottom, space.fields)
        if finite and by_channel:
            # Whole vectors can go straight into a contiguous output.
            direct = patches.pixel_stride == 1 and (stop - start) % LANES == 0
            first = pixel_address(patches, box, top, 0)
            out = Matrix(space.values, space.channel_stride)
            if direct:
                out = Matrix(first, patches.channel_stride)
            _average_all(source, origin, space, stop - start, out, patches, first)
            if direct:
                continue
        else:
            clear(space.values, space.floats)
            if finite:
                _visit_all(source, origin, space, stop - start, variable(False))
        tile = space.values, space.pixel_stride, space.channel_stride
        copy_pixels(patches, box, start, stop, *tile, variable(True))


def forward(
    input: Tensor, output: Tensor, boxes: Tensor, counts: Sequence[int], expand: float
) -> None:
    if _is_worth_transposing(input, output):
        given, input = input, _empty_channels_last(input)
        _transpose(given, input, to_tensor=False)
    source, regions, patches = images(input), regions_of(boxes, counts, expand), images(output)
    by_channel = suits_vectors(source) and not _has_vectors_of_channels(input)
    rows = patches.batch * patches.height
    nanoseconds = rows * patches.width * (5 + patches.channels)
    # Boxes near a pole cost several times as much, so there are more shares than threads.
    shares = min(rows, thread_count(nanoseconds, rows) * min(16, 1 + nanoseconds // 10**6))
    _forward(shares, source, regions, patches, by_channel)


@threaded
def _backward(
    share: Share, grad_output: Images, regions: Regions, sums: Images, by_channel: bool
) -> None:
    """Boxes overlap, so threads share out the images' channels instead."""
    space = _workspace(share, grad_output, by_channel)
    part, box = own_range(share, sums.batch * sums.channels), 0
    for image, first, last in pieces(part, sums.channels, sums.channels):
        patches = some_channels(grad_output, first, last - first)
        target = some_channels(sums, first, last - first)
        origin = pixel_address(target, image, 0, 0)
        while box < patches.batch and regions.images[box] < image:
            box += 1
        while box < patches.batch and regions.images[box] == image:
            for top in range(0, patches.height, space.rows):
                bottom = min(top + space.rows, patches.height)
                start, stop = top * patches.width, bottom * patches.width
                if locate(regions, box, patches, target, top, bottom, space.fields):
                    tile = space.values, space.pixel_stride, space.channel_stride
                    copy_pixels(patches, box, start, stop, *tile, variable(False))
                    _visit_all(target, origin, space, stop - start, variable(True))
            box += 1


def backward(
    grad_output: Tensor, grad_input: Tensor, boxes: Tensor, counts: Sequence[int], expand: float
) -> None:
    transposes = _is_worth_transposing(grad_input, grad_output)
    sums = (_empty_channels_last(grad_input) if transposes else grad_input).zero_()
    threads = thread_count(10 * grad_output.numel(), sums.shape[0] * sums.shape[1])
    operands = images(grad_output), regions_of(boxes, counts, expand), images(sums)
    _backward(threads, *operands, not _has_vectors_of_channels(sums))
    if transposes:
        _transpose(grad_input, sums, to_tensor=True)
