"""Exact overlap and suppression: sphgeom's own, on boxes made valid, and a kernel for gradients."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import sphgeom
from sphgeom.kernels import simd
from sphgeom.kernels.jit import inline, kernel
from sphgeom.kernels.simd import LANES, Lanes

from ..formulas.boxes import Box, tidy
from ..formulas.overlap import closeness
from .share import Share
from .threads import own_range, run_ranges, thread_count, threaded

Floats = NDArray[np.float64]

# sphgeom answers in float64. A block of this many pairs is still in cache when it is narrowed.
_PAIRS_AT_ONCE = 2**18


def as_array(boxes: Tensor) -> Floats:
    return boxes.detach().double().contiguous().numpy()


@inline
def boxes_at(boxes: Floats, rows: Lanes) -> Box:
    at = rows * boxes.shape[1]
    lon = simd.gather(boxes, at, 0)
    roll = simd.gather(boxes, at, 4) if boxes.shape[1] == 5 else simd.full_like(lon, 0.0)
    return (
        lon,
        simd.gather(boxes, at, 1),
        simd.gather(boxes, at, 2),
        simd.gather(boxes, at, 3),
        roll,
    )


@kernel
def _make_valid(boxes: Floats, valid: Floats, finite: Floats) -> None:
    for first in range(0, len(boxes), LANES):
        rows = simd.rows_from(first, len(boxes))
        (lon, lat, fov_x, fov_y, roll), is_finite = tidy(simd, boxes_at(boxes, rows))
        # Over a pole a box is upside down, which is the same box.
        lat -= 360 * simd.round(lat / 360)
        over = abs(lat) > 90
        lon, lat = (
            simd.where(over, lon + 180, lon),
            simd.where(over, simd.copysign(180.0, lat) - lat, lat),
        )
        fields = lon, lat, fov_x, fov_y, roll
        for field in range(5):
            simd.scatter(valid, rows * 5, field, fields[field])
        simd.scatter(finite, rows, 0, simd.where(is_finite, simd.full_like(lon, 1.0), 0.0))


def _valid(boxes: Tensor) -> tuple[Floats, NDArray[np.intp]]:
    """The boxes as sphgeom takes them, and the rows that were not finite."""
    valid, finite = np.empty((len(boxes), 5)), np.empty(len(boxes))
    _make_valid(as_array(boxes), valid, finite)
    return valid, np.flatnonzero(finite == 0)


def matrix(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    result = a.new_empty((len(a), len(b)), dtype=dtype)
    (rows, bad_rows), (columns, bad_columns), out = _valid(a), _valid(b), result.numpy()
    # Each block prepares the shorter list again, so the longer is the one to split.
    short, long = sorted(out.shape)
    step = max(256, _PAIRS_AT_ONCE // max(1, short))

    def work(start: int, stop: int) -> None:
        with sphgeom.thread_limit(1):
            for first in range(start, stop, step):
                block = slice(first, min(first + step, stop))
                if len(rows) == long:
                    out[block] = sphgeom.box_iou(rows[block], columns)
                else:
                    out[:, block] = sphgeom.box_iou(rows, columns[block])

    run_ranges(work, long, out.size)
    out[bad_rows], out[:, bad_columns] = np.nan, np.nan
    return result


@threaded
def _fill_pairs(
    share: Share, a: Floats, b: Floats, with_gap: bool, values: Floats, gradients: Floats
) -> None:
    (start, stop), with_gradient = own_range(share, len(a)), len(gradients) > 0
    for first in range(start, stop, LANES):
        rows = simd.rows_from(first, stop)
        value, slopes = closeness(
            simd, boxes_at(a, rows), boxes_at(b, rows), with_gap, with_gradient
        )
        simd.scatter(values, rows, 0, value)
        for field in range(gradients.shape[1] if with_gradient else 0):
            simd.scatter(gradients, rows * gradients.shape[1], field, slopes[field])


def paired(
    a: Tensor, b: Tensor, dtype: torch.dtype, with_gap: bool, with_gradient: bool
) -> tuple[Tensor, Tensor]:
    count, fields = a.shape
    values, gradients = np.empty(count), np.empty((count * with_gradient, fields))
    threads = thread_count(80 * count, count)
    _fill_pairs(threads, as_array(a), as_array(b), with_gap, values, gradients)
    return torch.from_numpy(values).to(dtype), torch.from_numpy(gradients).to(dtype)


def nms(boxes: Tensor, scores: Tensor, threshold: float, labels: Tensor | None) -> Tensor:
    groups = None if labels is None else labels.numpy()
    return torch.from_numpy(sphgeom.nms(_valid(boxes)[0], as_array(scores), threshold, groups))
