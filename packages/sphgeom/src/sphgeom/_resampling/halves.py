"""float16 pixels, which Numba has no type for and not every processor converts.

A kernel gets their bits as uint16, and tells them from whole numbers by its float32 weights.
"""

import numpy as np

from ..kernels import simd
from ..kernels.jit import inline
from ..kernels.simd import Lanes

# Shifted by 13 bits, a float16 reads as a float32 that is this many times too small.
_BIAS = 2.0**112


@inline
def is_half(pixel: Lanes, weight: Lanes) -> bool:
    return bool(simd.has_dtype(pixel, np.uint16) and simd.has_dtype(weight, np.float32))


@inline
def from_half(pixel: Lanes) -> Lanes:
    bits = simd.astype(pixel, np.int32)
    shifted = (bits & 0x7FFF) * (1 << 13)
    not_finite = simd.reinterpret(shifted | 0x7F800000, np.float32)
    size = simd.where(
        bits & 0x7C00 == 0x7C00, not_finite, simd.reinterpret(shifted, np.float32) * _BIAS
    )
    return simd.where(bits > 0x7FFF, -size, size)


@inline
def to_half(value: Lanes) -> Lanes:
    single = simd.astype(value, np.float32)
    shifted = simd.reinterpret(simd.minimum(abs(single), 65536) * (1 / _BIAS), np.int32)
    bits = simd.where(single != single, 0x7E00, shifted + (1 << 12) >> 13)
    return bits | simd.reinterpret(single, np.int32) >> 16 & 0x8000
