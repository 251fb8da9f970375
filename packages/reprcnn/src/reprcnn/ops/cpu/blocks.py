"""One vector of channels at each of 8 pixels: enough separate sums to keep the multipliers busy."""

from typing import TypeAlias

from sphgeom.kernels.jit import inline
from sphgeom.kernels.simd import Lanes, maximum, where

from .memory import load, store

Block: TypeAlias = tuple[Lanes, ...]
BLOCK = 8


@inline
def load_block(address: int, step: int) -> Block:
    return (
        load(address, 0),
        load(address, step),
        load(address, 2 * step),
        load(address, 3 * step),
        load(address, 4 * step),
        load(address, 5 * step),
        load(address, 6 * step),
        load(address, 7 * step),
    )


@inline
def store_block(address: int, step: int, block: Block) -> None:
    store(address, 0, block[0])
    store(address, step, block[1])
    store(address, 2 * step, block[2])
    store(address, 3 * step, block[3])
    store(address, 4 * step, block[4])
    store(address, 5 * step, block[5])
    store(address, 6 * step, block[6])
    store(address, 7 * step, block[7])


@inline
def add_scaled(sums: Block, block: Block, factor: Lanes) -> Block:
    return (
        sums[0] + block[0] * factor,
        sums[1] + block[1] * factor,
        sums[2] + block[2] * factor,
        sums[3] + block[3] * factor,
        sums[4] + block[4] * factor,
        sums[5] + block[5] * factor,
        sums[6] + block[6] * factor,
        sums[7] + block[7] * factor,
    )


@inline
def add_products(total: Lanes, a: Block, b: Block) -> Lanes:
    even = total + a[0] * b[0] + a[2] * b[2] + a[4] * b[4] + a[6] * b[6]
    return even + (a[1] * b[1] + a[3] * b[3] + a[5] * b[5] + a[7] * b[7])


@inline
def shifted(block: Block, last: Lanes) -> Block:
    return block[1], block[2], block[3], block[4], block[5], block[6], block[7], last


@inline
def _larger(a: Lanes, b: Lanes) -> Lanes:
    return where(a != a, a, maximum(a, b))


@inline
def larger(a: Block, b: Block) -> Block:
    """NaN beats every number."""
    return (
        _larger(a[0], b[0]),
        _larger(a[1], b[1]),
        _larger(a[2], b[2]),
        _larger(a[3], b[3]),
        _larger(a[4], b[4]),
        _larger(a[5], b[5]),
        _larger(a[6], b[6]),
        _larger(a[7], b[7]),
    )


@inline
def filled(value: Lanes) -> Block:
    return value, value, value, value, value, value, value, value
