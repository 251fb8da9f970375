"""Exact overlap and suppression, as a long run of elementwise ops."""

import math
from typing import Any

import torch
from torch import Tensor

from sphgeom.kernels.frames import Frame
from sphgeom.kernels.intersection import intersection, over_union

from ..formulas.boxes import framed
from ..formulas.overlap import closeness
from . import tensors

# The formula holds about 50 float64 values a pair at once.
PAIRS_AT_ONCE = 2**20
# Suppression first looks at bounding caps alone, which take far less memory.
CAPS_AT_ONCE = 2**23


def _select(boxes: Frame, index: Any) -> Frame:
    ahead, right, up = ((x[index], y[index], z[index]) for x, y, z in boxes[:3])
    return Frame(ahead, right, up, boxes.tan_x[index], boxes.tan_y[index], boxes.area[index])


def _iou(a: Frame, b: Frame) -> Tensor:
    iou: Tensor = over_union(tensors, intersection(tensors, a, b), a.area, b.area)
    return iou


def matrix(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    lon, lat, fov_x, fov_y, roll = map(torch.cat, zip(*map(tensors.fields, (a, b)), strict=True))
    frames, _, finite = framed(tensors, (lon, lat, fov_x, fov_y, roll))
    of_a, of_b = slice(a.shape[0]), slice(a.shape[0], None)
    rows, columns = _select(frames, of_a), _select(frames, of_b)
    if torch.compiler.is_compiling() or len(a) * len(b) <= PAIRS_AT_ONCE:
        iou = _iou(_select(rows, (..., None)), columns).to(dtype)
    else:
        iou, step = a.new_empty((len(a), len(b)), dtype=dtype), max(1, PAIRS_AT_ONCE // len(b))
        for top in range(0, len(a), step):
            iou[top : top + step] = _iou(_select(rows, (slice(top, top + step), None)), columns)
    return iou.masked_fill_(~(finite[of_a, None] & finite[of_b]), math.nan)


def paired(
    a: Tensor, b: Tensor, dtype: torch.dtype, with_gap: bool, with_gradient: bool
) -> tuple[Tensor, Tensor]:
    boxes = tensors.fields(a), tensors.fields(b)
    value, gradient = closeness(tensors, *boxes, with_gap, with_gradient)
    if not with_gradient:
        return value.to(dtype), a.new_empty((0, a.shape[1]), dtype=dtype)
    return value.to(dtype), torch.stack(gradient[: a.shape[1]], 1).to(dtype)


def nms(boxes: Tensor, scores: Tensor, threshold: float, labels: Tensor | None) -> Tensor:
    """Settles a block of boxes at a time, against each other and the better ones that were kept."""
    order = scores.sort(descending=True, stable=True).indices
    frames, _, _ = framed(tensors, tensors.fields(boxes[order]))
    labels = None if labels is None else labels[order]
    radii = torch.hypot(frames.tan_x, frames.tan_y).atan()
    # Two caps meet where the dot product of these is positive: cos(distance) - cos(r1 + r2).
    caps = torch.stack([*frames.ahead, radii.sin(), radii.cos()], 1)
    mirrored = torch.stack([*frames.ahead, radii.sin(), -radii.cos()])
    kept = torch.ones_like(order, dtype=torch.bool)
    ranks = torch.arange(len(order), device=order.device)
    step = max(1, CAPS_AT_ONCE // len(order))
    for start in range(0, len(order), step):
        stop = start + step
        rivals = (caps[:stop] @ mirrored[:, start:stop] > -1e-14) & kept[:stop, None]
        rivals &= ranks[:stop, None] < ranks[start:stop]
        if labels is not None:
            rivals &= labels[:stop, None] == labels[start:stop]
        better, worse = rivals.nonzero().T
        pairs = zip(better.split(PAIRS_AT_ONCE), (worse + start).split(PAIRS_AT_ONCE), strict=True)
        beats = torch.cat(
            [_iou(_select(frames, i), _select(frames, j)) > threshold for i, j in pairs]
        )
        _settle(kept, kept[start:stop], better[beats], worse[beats])
    return order[kept]


def _settle(kept: Tensor, block: Tensor, better: Tensor, worse: Tensor) -> None:
    """Keeps those of `block`, a view of `kept`, that no kept box beats.

    Each round is right for one more link of every chain, so the rounds end at the greedy answer.
    """
    while True:
        for _ in range(4):  # asking whether it has settled makes the host wait
            before = block.clone()
            losses = torch.zeros_like(block, dtype=torch.int32)
            block.copy_(losses.index_add_(0, worse, kept[better].int()) == 0)
        if torch.equal(before, block):
            return
