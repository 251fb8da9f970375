"""SphConv with one filter a channel, and its two gradients.

The interpolation is folded into the weights, once a row, which leaves a plain stencil.
"""

from torch import Tensor

from sphgeom.kernels.jit import inline, kernel
from sphgeom.kernels.simd import LANES

from ..taps import Window
from .blocks import BLOCK, Block, add_products, add_scaled, load_block, shifted, store_block
from .layer import as_column, by_sample
from .matmul import Matrix, make_tile
from .memory import Images, advance, clear, images, load, round_up, some_channels, store, variable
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


def _shares(source: Images, written: Images, window: Window) -> tuple[int, int]:
    rows, taps = written.batch * written.height, window.kernel[0] * window.kernel[1]
    return count_shares(source, rows, 0.1 * rows * written.width * written.channels * taps)


@inline
def _make_folded(share: Share, stencil: Stencil, channels: int) -> Matrix:
    """Each entry's weights for one vector of channels, and then for the next."""
    most = stencil.rows.shape[1]
    return Matrix(floats(share, most * round_up(channels, LANES)), most)


@kernel
def _fold(
    stencil: Stencil, y: int, taps: Matrix, folded: Matrix, channels: int, back: bool
) -> None:
    """Adds each tap's weights to the entries that it reads or, going `back`, the reverse."""
    for tap in range(stencil.terms.shape[1] - 1):
        for term in range(stencil.terms[y, tap], stencil.terms[y, tap + 1]):
            source = advance(taps.address, tap * taps.stride), variable(1)
            target = advance(folded.address, stencil.entries[term] * LANES), folded.stride
            if back:
                source, target = target, source
            share = stencil.shares[term]
            for c in range(0, channels, LANES):
                total = load(target[0], c * target[1]) + load(source[0], c * source[1]) * share
                store(target[0], c * target[1], total)


@inline
def _weigh(
    reader: Reader, stencil: Stencil, y: int, x: int, channel: int, weights: int, sums: Block
) -> Block:
    """Adds the weighted entries to a block of output."""
    for entry in range(0, stencil.paired[y], 2):
        pixels = block_at(reader, entry, x, channel)
        block = load_block(pixels, reader.step)
        sums = add_scaled(sums, block, load(weights, entry * LANES))
        block = shifted(block, load(pixels, BLOCK * reader.step))
        sums = add_scaled(sums, block, load(weights, (entry + 1) * LANES))
    for entry in range(stencil.paired[y], stencil.counts[y]):
        block = load_block(block_at(reader, entry, x, channel), reader.step)
        sums = add_scaled(sums, block, load(weights, entry * LANES))
    return sums


@threaded
def _apply(
    share: Share, input: Images, weight: Images, bias: Matrix, output: Images, stencil: Stencil
) -> None:
    first, channels, _, part = own_part(share, input, output)
    source, target = some_channels(input, first, channels), some_channels(output, first, channels)
    taps = by_sample(share, weight, bias, first, channels)
    biases = advance(taps.address, weight.height * weight.width * taps.stride)
    reader = make_reader(share, stencil, source, True)
    folded = _make_folded(share, stencil, channels)
    spare = make_tile(share, target.width, channels)
    for image, y, new in loaded_rows(reader, stencil, source, part):
        clear(folded.address, round_up(channels, LANES) * folded.stride)
        _fold(stencil, y, taps, folded, channels, variable(False))
        row = row_in_place(target, image, y, spare)
        for x in range(0, target.width, BLOCK):
            aim(reader, stencil, source, image, y, x)
            for c in range(0, channels, LANES):
                look_ahead(reader, source, image, new, row, x, c)
                weights = advance(folded.address, c * folded.stride)
                sums = _weigh(reader, stencil, y, x, c, weights, load_block(advance(biases, c), 0))
                store_block(advance(row.address, x * row.stride + c), row.stride, sums)
        write_row(target, image, y, spare)


def forward(
    input: Tensor, weight: Tensor, bias: Tensor | None, output: Tensor, window: Window, _: int
) -> None:
    source, target = images(input), images(output)
    _, shares = _shares(source, target, window)
    _apply(shares, source, images(weight), as_column(bias), target, stencil_of(window))


def input_gradient(
    grad_output: Tensor, weight: Tensor, grad_input: Tensor, window: Window, _: int
) -> None:
    source, target = images(grad_output), images(grad_input)
    _, shares = _shares(source, target, window)
    _apply(shares, source, images(weight), as_column(None), target, stencil_of(window, True))


@inline
def _correlate(
    reader: Reader, stencil: Stencil, y: int, x: int, channel: int, sums: int, gradients: Block
) -> None:
    """The transpose of `_weigh` in the weights: adds to each entry's gradient."""
    for entry in range(0, stencil.paired[y], 2):
        pixels, total = block_at(reader, entry, x, channel), advance(sums, entry * LANES)
        block = load_block(pixels, reader.step)
        first_sum = add_products(load(total, 0), block, gradients)
        block = shifted(block, load(pixels, BLOCK * reader.step))
        store(total, LANES, add_products(load(total, LANES), block, gradients))
        store(total, 0, first_sum)
    for entry in range(stencil.paired[y], stencil.counts[y]):
        block = load_block(block_at(reader, entry, x, channel), reader.step)
        store(sums, entry * LANES, add_products(load(sums, entry * LANES), block, gradients))


@threaded
def _weight_gradient(
    share: Share, input: Images, grad_output: Images, sums: Images, stencil: Stencil
) -> None:
    """`sums` has a row of channels for each part of the rows and each tap."""
    first, channels, number, part = own_part(share, input, grad_output)
    source = some_channels(input, first, channels)
    given = some_channels(grad_output, first, channels)
    taps = Matrix(advance(sums.address, number * sums.image_stride + first), sums.row_stride)
    reader = make_reader(share, stencil, source, True)
    folded = _make_folded(share, stencil, channels)
    spare = make_tile(share, given.width, channels)
    for image, y, new in loaded_rows(reader, stencil, source, part):
        clear(folded.address, round_up(channels, LANES) * folded.stride)
        row = read_row(given, image, y, spare)
        for x in range(0, given.width, BLOCK):
            aim(reader, stencil, source, image, y, x)
            for c in range(0, channels, LANES):
                look_ahead(reader, source, image, new, row, x, c)
                gradients = load_block(advance(row.address, x * row.stride + c), row.stride)
                totals = advance(folded.address, c * folded.stride)
                _correlate(reader, stencil, y, x, c, totals, gradients)
        _fold(stencil, y, taps, folded, channels, variable(True))


def weight_gradient(
    grad_output: Tensor, input: Tensor, grad_weight: Tensor, window: Window, channels: int
) -> None:
    source, given = images(input), images(grad_output)
    parts, shares = _shares(source, given, window)
    sums = input.new_zeros(parts, *window.kernel, channels + LANES)
    _weight_gradient(shares, source, given, images(sums), stencil_of(window))
    grad_weight.copy_(sums.sum(0, keepdim=True)[..., :channels].permute(3, 0, 1, 2))
