"""float32 memory by address, so that one compiled kernel serves tensors of any strides.

An address is in bytes. Every index, stride and size is in floats.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from torch import Tensor

from sphgeom.kernels.jit import inline, intrinsic, kernel
from sphgeom.kernels.simd import arange, gather_at, gather_four_at, splat, store_interleaved_at
from sphgeom.kernels.vector import LANES, Vector, lane_numbers

FLOAT = ir.FloatType()
CACHE_LINE = 16


class Images(NamedTuple):
    """An `(N, C, H, W)` tensor, which the caller keeps alive."""

    address: int
    image_stride: int
    channel_stride: int
    row_stride: int
    pixel_stride: int
    batch: int
    channels: int
    height: int
    width: int


def images(tensor: Tensor) -> Images:
    return Images(tensor.data_ptr(), *tensor.stride(), *tensor.shape)


@inline
def some_channels(tensor: Images, first: int, most: int) -> Images:
    return Images(
        advance(tensor.address, first * tensor.channel_stride),
        tensor.image_stride,
        tensor.channel_stride,
        tensor.row_stride,
        tensor.pixel_stride,
        tensor.batch,
        min(most, tensor.channels - first),
        tensor.height,
        tensor.width,
    )


@inline
def pixel_address(tensor: Images, image: int, y: int, x: int) -> int:
    offset = image * tensor.image_stride + y * tensor.row_stride + x * tensor.pixel_stride
    return advance(tensor.address, offset)


@inline
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@inline
def padded_stride(count: int) -> int:
    """Room for `count` floats in whole vectors. Power-of-two strides would share cache sets."""
    stride = round_up(count, LANES)
    return stride + CACHE_LINE if stride % (8 * CACHE_LINE) == 0 else stride


def pointer(builder: Any, address: Any, index: Any, to: Any = FLOAT) -> Any:
    """Emits a pointer of type `to` to the float `index` places past `address`."""
    first = builder.inttoptr(address, FLOAT.as_pointer())
    return builder.bitcast(builder.gep(first, [index]), to.as_pointer())


def _loader(name: str, loaded: Any) -> Any:
    def typer(_: Any, address: Any, index: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind = context.get_value_type(loaded)
            return builder.load(pointer(builder, values[0], values[1], kind), align=4, typ=kind)

        return loaded(types.int64, types.int64), lower

    typer.__name__ = name
    return intrinsic(typer)


load = _loader("load", Vector(types.float32))
load_offsets = _loader("load_offsets", Vector(types.int32))
load_one = _loader("load_one", types.float32)


@intrinsic
def store(_: Any, address: Any, index: Any, value: Any) -> Any:
    """Writes a vector or one float."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], pointer(builder, values[0], values[1], values[2].type), align=4)

    stored = value if isinstance(value, Vector) else types.float32
    return types.void(types.int64, types.int64, stored), lower


@intrinsic
def _transpose_block(
    _: Any, source: Any, source_stride: Any, target: Any, target_stride: Any
) -> Any:
    """Transposes 8×8 floats. Half rows are loaded in pairs, so no shuffle crosses 128 bits."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        half, whole = ir.VectorType(FLOAT, 4), ir.VectorType(FLOAT, 8)

        def at(matrix: Any, row: int, column: int, kind: Any) -> Any:
            address, stride = matrix
            index = builder.add(builder.mul(stride, stride.type(row)), stride.type(column))
            return pointer(builder, address, index, kind)

        def mix(first: Any, second: Any, *order: int) -> Any:
            lanes = [*order, *(lane + 4 for lane in order)]
            return builder.shuffle_vector(first, second, lane_numbers(lanes))

        for column in (0, 4):
            halves = [
                builder.load(at(values[:2], row, column, half), align=4, typ=half)
                for row in range(8)
            ]
            a, b, c, d = (
                builder.shuffle_vector(halves[row], halves[row + 4], lane_numbers(range(8)))
                for row in range(4)
            )
            for pair, order in enumerate([(0, 8, 1, 9), (2, 10, 3, 11)]):
                upper, lower = mix(a, b, *order), mix(c, d, *order)
                for odd, ends in enumerate([(0, 1, 8, 9), (2, 3, 10, 11)]):
                    row = at(values[2:], column + 2 * pair + odd, 0, whole)
                    builder.store(mix(upper, lower, *ends), row, align=4)

    return types.void(*[types.int64] * 4), lower


@intrinsic
def _evens(_: Any, first: Any, second: Any) -> Any:
    evens = lane_numbers(range(0, 2 * LANES, 2))
    return first(first, second), lambda _, builder, __, pair: builder.shuffle_vector(*pair, evens)


@intrinsic
def variable(_: Any, constant: Any) -> Any:
    """A constant as a plain number: Numba compiles a kernel anew for each constant passed to it."""
    plain = types.unliteral(constant)
    return plain(plain), lambda _, __, ___, values: values[0]


@inline
def clear(address: int, floats: int) -> None:
    for index in range(0, floats, LANES):
        store(address, index, splat(np.float32(0)))


@inline
def advance(address: int, floats: int) -> int:
    return address + 4 * floats


@kernel
def copy_matrix(
    source: int,
    source_down: int,
    source_across: int,
    target: int,
    target_down: int,
    target_across: int,
    rows: int,
    columns: int,
) -> None:
    """Copies a matrix between any strides, touching nothing outside it."""
    if source_across != 1 and source_down == 1:
        source_down, source_across = source_across, source_down
        target_down, target_across = target_across, target_down
        rows, columns = columns, rows
    # A last vector or block overlaps the one before it.
    if source_across == 1 and target_across == 1 and columns >= LANES:
        for row in range(rows):
            for next_column in range(0, columns, LANES):
                column = min(next_column, columns - LANES)
                store(target, row * target_down + column, load(source, row * source_down + column))
    elif source_across == 1 and target_down == 1 and min(rows, columns) >= LANES:
        # Strips two blocks wide use whole cache lines. They run along the side whose rows lie far
        # apart, where the prefetcher can follow only a few rows at once.
        by_rows = source_down > target_across
        breadth, length = (rows, columns) if by_rows else (columns, rows)
        for strip in range(0, breadth, CACHE_LINE):
            for next_along in range(0, length, LANES):
                for next_aside in range(strip, min(strip + CACHE_LINE, breadth), LANES):
                    along, aside = min(next_along, length - LANES), min(next_aside, breadth - LANES)
                    row, column = (aside, along) if by_rows else (along, aside)
                    _transpose_block(
                        advance(source, row * source_down + column),
                        source_down,
                        advance(target, column * target_across + row),
                        target_across,
                    )
    elif (
        source_across == 1 and (rows, target_down, target_across) == (3, 1, 3) and columns >= LANES
    ):
        for next_column in range(0, columns, LANES):
            at = advance(source, min(next_column, columns - LANES))
            colours = load(at, 0), load(at, source_down), load(at, 2 * source_down)
            store_interleaved_at(target + 3 * (at - source), colours)
    elif (columns, source_across, target_down) == (3, 1, 1) and rows > LANES and source_down >= 3:
        # Each read takes a fourth float, so the last row is left to go by itself.
        offsets = arange() * (4 * source_down)
        for next_row in range(0, rows - 1, LANES):
            row = min(next_row, rows - 1 - LANES)
            four = gather_four_at(offsets, advance(source, row * source_down), np.float32)
            for column in range(3):
                store(target, column * target_across + row, four[column])
        for column in range(3):
            value = load_one(source, (rows - 1) * source_down + column)
            store(target, column * target_across + rows - 1, value)
    else:
        # Along the target's rows if they fill a vector, or else along the longer side.
        packed_down, packed_across = (
            target_down == 1 and rows >= LANES,
            target_across == 1 and columns >= LANES,
        )
        if not packed_across and (packed_down or rows > columns):
            source_down, source_across = source_across, source_down
            target_down, target_across = target_across, target_down
            rows, columns = columns, rows
        gathered = columns - columns % LANES if target_across == 1 else 0
        offsets = arange() * (4 * source_across)
        for row in range(rows):
            for column in range(0, gathered, LANES):
                first = advance(source, row * source_down + column * source_across)
                if source_across == 2 and column + LANES < columns:
                    values = _evens(load(first, 0), load(first, LANES))
                else:
                    values = gather_at(offsets, first, np.float32)
                store(target, row * target_down + column, values)
            for column in range(gathered, columns):
                value = load_one(source, row * source_down + column * source_across)
                store(target, row * target_down + column * target_across, value)
