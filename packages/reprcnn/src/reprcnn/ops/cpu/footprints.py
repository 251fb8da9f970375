"""Where on the panorama each pixel of a box's patch falls."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sphgeom.kernels import simd
from sphgeom.kernels.footprint import Footprint
from sphgeom.kernels.frames import Triple, dot
from sphgeom.kernels.jit import inline, kernel
from sphgeom.kernels.simd import LANES, Lanes, reverse

from ..formulas.patch import Camera, aim, footprint, ray_to
from .matmul import Matrix
from .memory import Images, advance, load, store
from .overlap import Floats, as_array, boxes_at


class Regions(NamedTuple):
    boxes: Floats
    images: NDArray[np.int64]
    expand: float


def regions_of(boxes: Tensor, counts: Sequence[int], expand: float) -> Regions:
    return Regions(as_array(boxes), np.repeat(np.arange(len(counts)), counts), float(expand))


@inline
def _single(vector: Triple) -> Triple:
    x, y, z = vector
    return simd.astype(x, np.float32), simd.astype(y, np.float32), simd.astype(z, np.float32)


@inline
def load_fields(tile: Matrix, pixel: int) -> Footprint:
    at, step = advance(tile.address, pixel), tile.stride
    return load(at, 0), load(at, step), load(at, 2 * step), load(at, 3 * step)


@inline
def store_fields(tile: Matrix, pixel: int, fields: tuple[Lanes, ...]) -> None:
    for field in range(4):
        store(tile.address, field * tile.stride + pixel, fields[field])


@inline
def _footprint(camera: Camera, x: Lanes, y: Lanes, width: int, least: Lanes) -> Footprint:
    """A ray whose square distance from the axis is over `least` covers less than a pixel.

    Then its footprint's size does not matter, and that is most of the work.
    """
    ray = ray_to(camera, x, y)
    level = ray[0] * ray[0] + ray[1] * ray[1]
    if simd.bits(~(level > least)):
        return footprint(simd, camera, ray, width)
    zero = simd.full_like(level, 0)
    return simd.atan2(ray[1], ray[0]), simd.atan2(ray[2], simd.sqrt(level)), zero, zero


@kernel
def locate(
    regions: Regions, box: int, patches: Images, source: Images, top: int, bottom: int, out: Matrix
) -> bool:
    """Finds the footprints of some rows of a patch. False if the box is not finite."""
    rows, columns, given = patches.height, patches.width, boxes_at(regions.boxes, simd.splat(box))
    camera, finite = aim(simd, given, regions.expand, rows, columns)
    single = Camera(_single(camera.ahead), _single(camera.across), _single(camera.down))
    lanes, count = simd.astype(simd.arange(), np.float32), (bottom - top) * columns
    step = simd.maximum(dot(single.across, single.across), dot(single.down, single.down))
    width, pitch = source.width, math.pi / max(source.height, source.width / 2)
    least = simd.maximum(step / pitch**2, 1e-20)
    lon, roll = regions.boxes[box, 0], regions.boxes[box, 4]
    # The right half of an upright view mirrors the left about its meridian.
    if roll == 0 and abs(lon) <= 360 and columns >= 2 * LANES:
        for row in range(top, bottom):
            y, first = simd.full_like(lanes, row - 0.5 * (rows - 1)), (row - top) * columns
            for left in range(0, (columns + 1) // 2, LANES):
                x = lanes + (left - 0.5 * (columns - 1))
                a, b, c, d = _footprint(single, x, y, width, least)
                mirrored = 2 * math.radians(lon) - reverse(a), reverse(b), reverse(c), reverse(d)
                store_fields(out, first + columns - LANES - left, mirrored)
                store_fields(out, first + left, (a, b, c, d))
    else:
        for done in range(0, count, LANES):
            along = simd.minimum(lanes + done, count - 1)
            down = simd.floor((along + 0.5) * (1 / columns))
            x, y = along - down * columns - 0.5 * (columns - 1), down + (top - 0.5 * (rows - 1))
            store_fields(out, done, _footprint(single, x, y, width, least))
    return bool(simd.bits(finite))
