"""SphConv and its two gradients: sample a tile that fits in cache, multiply it, and go on."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..taps import Window
from . import planar
from .layer import Layer, aligned, as_column, copy_bias, make_layer, pack_weights
from .matmul import BLOCK_ROWS, PANEL, Matrix, make_tile, matmul
from .memory import Images, advance, images, padded_stride, round_up, some_channels, variable
from .rows import (
    Table,
    copy_pixels,
    kernel_table,
    load_rows,
    make_ring,
    read_pixels,
    summed_tiles,
    tiles,
    write_pixels,
)
from .sampling import Span, gather, pixels_reaching, scatter
from .share import Share, floats
from .threads import own_range, thread_count, threaded, two_ways


def _nanoseconds(layer: Layer, output: Tensor) -> float:
    return output.numel() * layer.depth * (0.02 + 0.2 / layer.filters)


@threaded
def _forward(
    share: Share,
    source: Images,
    packed: NDArray[np.float32],
    bias: Matrix,
    output: Images,
    table: Table,
    layer: Layer,
    filter_parts: int,
) -> None:
    """If there are several `filter_parts`, there is one group."""
    of_filters, of_pixels = two_ways(share, filter_parts)
    first, last = own_range(of_filters, round_up(output.channels, PANEL) // PANEL)
    target, one = some_channels(output, first * PANEL, (last - first) * PANEL), variable(1)
    filters, biases = target.channels // layer.groups, floats(share, target.channels)
    copy_bias(bias, first * PANEL, target.channels, biases)
    ring = make_ring(share, table.reach, source.channels, layer.pixels, one, variable(0))
    samples = make_tile(share, layer.pixels, layer.columns)
    sums = make_tile(share, layer.pixels, target.channels)
    part = own_range(of_pixels, target.batch * target.height * target.width)
    for image, start, stop, new in tiles(table.reach, part, layer.pixels):
        load_rows(ring, source, image, new, one)
        for group in range(layer.groups):
            out = Matrix(advance(sums.address, group * filters), sums.stride)
            base = Matrix(advance(biases, group * filters), variable(0))
            before = first * PANEL + group * round_up(filters, PANEL)
            weights = advance(aligned(packed), before * layer.depth)
            for left in range(0, layer.depth, layer.columns):
                right = min(left + layer.columns, layer.depth)
                span = Span(start, stop, left, right, group * layer.channels, layer.channels)
                gather(ring, table, span, samples)
                panels = Matrix(advance(weights, left * PANEL), variable(PANEL))
                shape = stop - start, filters, right - left
                matmul(samples, one, panels, layer.depth * PANEL, base, out, *shape)
                base = out
        write_pixels(target, image, start, stop, sums)


def forward(
    input: Tensor, weight: Tensor, bias: Tensor | None, output: Tensor, window: Window, groups: int
) -> None:
    filters, channels, _, _ = weight.shape
    if channels <= planar.MOST_CHANNELS:
        planar.forward(input, weight, bias, output, window, groups)
        return
    layer = make_layer(window, channels * groups, filters, groups)
    pixels = output.numel() // filters
    threads = thread_count(_nanoseconds(layer, output), pixels)
    # Where the weights outweigh the image, each thread keeps to some of the filters.
    by_filters = groups == 1 and 2 * filters > pixels and -(-filters // PANEL) >= threads
    operands = images(input), pack_weights(weight, layer, False), as_column(bias), images(output)
    _forward(threads, *operands, kernel_table(window), layer, threads if by_filters else 1)


@threaded
def _input_gradient(
    share: Share,
    source: Images,
    packed: NDArray[np.float32],
    target: Images,
    table: Table,
    layer: Layer,
) -> None:
    one, zeros = variable(1), Matrix(floats(share, layer.columns), variable(0))
    ring = make_ring(share, table.reach, target.channels, layer.pixels, one, variable(0))
    samples = make_tile(share, layer.pixels, layer.columns)
    gradients = make_tile(share, layer.pixels, source.channels)
    rows = own_range(share, target.batch * target.height)
    for tile, band in summed_tiles(table.reach, ring, target, rows, layer.pixels):
        image, start, stop, _ = tile
        read_pixels(source, image, start, stop, gradients)
        for group in range(layer.groups):
            weights = advance(aligned(packed), group * layer.filters * round_up(layer.depth, PANEL))
            for left in range(0, layer.depth, layer.columns):
                right = min(left + layer.columns, layer.depth)
                part = left, right, group * layer.channels, layer.channels
                begin, end = pixels_reaching(table, Span(start, stop, *part), band)
                offset = (begin - start) * gradients.stride + group * layer.filters
                factors = Matrix(advance(gradients.address, offset), gradients.stride)
                panels = Matrix(advance(weights, left * layer.filters), variable(PANEL))
                shape = end - begin, right - left, layer.filters
                matmul(factors, one, panels, layer.filters * PANEL, zeros, samples, *shape)
                scatter(ring, table, Span(begin, end, *part), samples)


def input_gradient(
    grad_output: Tensor, weight: Tensor, grad_input: Tensor, window: Window, groups: int
) -> None:
    target = images(grad_input)
    layer = make_layer(window, target.channels, weight.shape[0], groups)
    threads = thread_count(_nanoseconds(layer, grad_output), target.batch * target.height)
    packed = pack_weights(weight, layer, True)
    _input_gradient(threads, images(grad_output), packed, target, kernel_table(window), layer)


@threaded
def _weight_gradient(
    share: Share,
    source: Images,
    grad_output: Images,
    sums: Images,
    table: Table,
    layer: Layer,
    column_parts: int,
) -> None:
    """`sums` has a matrix for each part of the pixels and each group."""
    of_columns, of_pixels = two_ways(share, column_parts)
    one, across = variable(1), round_up(layer.depth, layer.columns) // layer.columns
    ring = make_ring(share, table.reach, source.channels, layer.pixels, one, variable(0))
    samples = make_tile(share, layer.pixels, layer.columns)
    gradients = make_tile(share, grad_output.channels, layer.pixels)
    part = own_range(of_pixels, source.batch * grad_output.height * grad_output.width)
    for image, start, stop, new in tiles(table.reach, part, layer.pixels):
        load_rows(ring, source, image, new, one)
        by_filter = gradients.address, one, gradients.stride
        copy_pixels(grad_output, image, start, stop, *by_filter, variable(False))
        for block in range(*own_range(of_columns, layer.groups * across)):
            group, left = block // across, block % across * layer.columns
            right = min(left + layer.columns, layer.depth)
            span = Span(start, stop, left, right, group * layer.channels, layer.channels)
            gather(ring, table, span, samples)
            first = advance(gradients.address, group * layer.filters * gradients.stride)
            offset = of_pixels.number * sums.image_stride + group * sums.channel_stride + left
            out = Matrix(advance(sums.address, offset), sums.row_stride)
            shape = layer.filters, right - left, stop - start
            matmul(Matrix(first, gradients.stride), one, samples, variable(PANEL), out, out, *shape)


def weight_gradient(
    grad_output: Tensor, input: Tensor, grad_weight: Tensor, window: Window, groups: int
) -> None:
    filters = grad_weight.shape[0]
    layer = make_layer(window, input.shape[1], filters, groups)
    pixels, blocks = grad_output.numel() // filters, groups * -(-layer.depth // layer.columns)
    # Threads that share out the pixels each need sums of their own. Where those would outweigh the
    # image, threads share out the columns too.
    threads = thread_count(_nanoseconds(layer, grad_output), pixels * blocks)
    affordable = input.numel() // (2 * grad_weight.numel())
    column_parts = min(blocks, threads // max(1, min(threads, affordable)))
    pixel_parts = min(pixels, threads // column_parts)
    shape = round_up(layer.filters, BLOCK_ROWS), padded_stride(layer.depth)
    sums = input.new_zeros(pixel_parts, groups, *shape)
    operands = images(input), images(grad_output), images(sums), kernel_table(window)
    _weight_gradient(pixel_parts * column_parts, *operands, layer, column_parts)
    total = (sums.sum(0) if pixel_parts > 1 else sums[0])[:, : layer.filters, : layer.depth]
    total = torch.unflatten(total, 2, (*window.kernel, -1)).permute(0, 1, 4, 2, 3)
    torch.unflatten(grad_weight, 0, (groups, -1)).copy_(total)
