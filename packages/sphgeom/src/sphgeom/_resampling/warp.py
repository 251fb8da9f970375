"""Filling output images from source images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._checks import Image, Indices
from ..kernels.jit import inline, kernel
from ..kernels.simd import LANES
from ..threads import run_in_chunks
from .fill import Transfer, fill_groups
from .filters import Interpolation, filter_number
from .grids import Grids, fill_columns
from .plan import ALL_LANES, BATCH, FIELDS, SEEN, Plan, locate_row, plan_batch
from .raster import Raster, raster_of
from .sources import Source

# Output columns done at a time, top to bottom. A longer row may curve over more of the source than
# the cache keeps for the next.
_STRIP = 256
# bool, float16, and a long double that is only a double.
_STORED_AS = {"?": np.uint8, "e": np.uint16, "g": np.float64}


class Job(NamedTuple):
    """A `readable` image, and the `(N, h, w[, C])` of its dtype that it fills."""

    image: Image
    out: Image
    # Read this many columns further east.
    roll: int = 0


def readable(image: Image) -> Image:
    """`image` in a dtype that the kernel reads: not extended floats, nor foreign byte orders."""
    if image.itemsize > 8:
        return image.astype(np.float64)
    return image.astype(image.dtype.newbyteorder("="), copy=False)


def warp(jobs: Sequence[Job], source: Source, grids: Grids, interpolation: Interpolation) -> None:
    """Fills each job's output, leaving alone the pixels whose rays miss the source.

    Jobs that are alike by symmetry share the work of finding footprints. Their images have one
    shape and one layout, though some may be upside down, and their outputs have one shape.
    """
    image, (count, height, width) = jobs[0].image, jobs[0].out.shape[:3]
    # As BGR made from RGB: read it forwards, and write it backwards.
    order = np.s_[..., ::-1] if image.ndim == 3 and image.strides[2] < 0 else np.s_[...]
    table = [
        (*raster_of(job.image[None][order]), *raster_of(job.out[order]), job.roll) for job in jobs
    ]
    like = np.empty(0, _STORED_AS.get(image.dtype.char, image.dtype))
    # float32 places a sample within 0.01 pixels, which bytes and float16 cannot tell from exact.
    real = np.empty(0, np.float32 if image.dtype.char in "?Be" else np.float64)
    arguments = np.array(table, np.int64), source, grids, filter_number(interpolation), like, real
    strips = -(-width // _STRIP)
    cost = 10 * width / strips * len(jobs)
    run_in_chunks(_warp_rows, count * strips * height, cost, *arguments, _limits(image.dtype))


def _limits(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind in "bf":
        return (0.0, 1.0) if dtype.kind == "b" else (-math.inf, math.inf)
    limits = np.iinfo(dtype)
    return float(limits.min), min(float(limits.max), math.nextafter(limits.max + 1, 0))


@inline
def _raster(jobs: Indices, job: int, at: int) -> Raster:
    row = jobs[job, at:]
    return Raster(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7])


@kernel
def _warp_rows(
    jobs: Indices,
    source: Source,
    grids: Grids,
    method: int,
    like: Image,
    real: Image,
    limits: tuple[float, float],
    start: int,
    stop: int,
) -> None:
    """`like` and `real` are empty arrays of the pixels' type and the coordinates'."""
    image, out = _raster(jobs, 0, 0), _raster(jobs, 0, 8)
    strips = -(-out.width // _STRIP)
    columns = np.empty((4, _STRIP), real.dtype)
    plan = Plan(
        np.empty((_STRIP // LANES, FIELDS), np.int64),
        # A footprint is at most the image, and a bicubic window is four footprints.
        np.empty(BATCH + (4 * (image.width + image.height) + 5) * LANES, real.dtype),
        np.empty((4, _STRIP), real.dtype),
        np.empty((2, _STRIP), np.int32),
        np.empty((2, _STRIP), np.int64),
    )
    for item in range(start, stop):
        strip, row = item // out.height, item % out.height
        index, left = strip // strips, strip % strips * _STRIP
        width = min(_STRIP, out.width - left)
        groups = -(-width // LANES)
        if row == 0 or item == start:
            fill_columns(grids, index, left, columns)
        locate_row(source, image, grids, index, row, columns, plan, groups)
        plan.groups[groups - 1, SEEN] &= ALL_LANES >> (groups * LANES - width)
        done = 0
        while done < groups:
            planned = plan_batch(plan, image, method, done, groups)
            for job in range(len(jobs)):
                read, written = _raster(jobs, job, 0), _raster(jobs, job, 8)
                address = written.address + index * written.image_step + row * written.row_step
                address += left * written.column_step
                flipped = read.row_step != image.row_step
                transfer = Transfer(read, flipped, jobs[job, 16], written, address)
                fill_groups(plan, done, planned, source, transfer, like, limits)
            done = planned
