"""Points round a mask, from polygons or COCO's run lengths, as fractions of the image.

A column of pixels lies on a great circle, so a mask's topmost and lowest pixels in each column are
all that a box must hold. The mask itself is never decoded.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._checks import Floats, Indices

Bounds: TypeAlias = tuple[float, float, float, float]

# An edge that is straight in the image is curved on the sphere: it gets a point every 1°, or less
# often on an outline so long that it would get more than these.
_STEP, _MOST_STEPS = 1 / 360, 4096
_MAX_SIDE = 100_000


class Polygons(NamedTuple):
    """Each ring is `x, y, x, y, ...` on an image of `width` and `height`."""

    rings: Sequence[Sequence[float]]
    width: int
    height: int


class Runs(NamedTuple):
    """`counts` are the lengths of runs, off then on, down each column in turn."""

    counts: Sequence[int] | str
    height: int
    width: int


# Its points take far more room than its description, so they are made only when they are needed.
Mask: TypeAlias = Polygons | Runs


def as_polygons(rings: Iterable[Sequence[float]], width: int, height: int) -> Polygons:
    solid = []
    for ring in rings:
        if len(ring) % 2:
            raise ValueError(f"a polygon has {len(ring)} coordinates, not pairs of x and y")
        if len(ring) >= 6:  # not a point, a line, or the bbox again
            solid.append(ring)
    return Polygons(solid, width, height)


def mask_bounds(mask: Mask) -> Bounds | None:
    """`(x0, y0, x1, y1)`, unless the mask is empty."""
    if isinstance(mask, Runs):
        x, y = run_points(*mask).T
        return (x.min(), y.min(), x.max(), y.max()) if len(x) else None
    if not mask.rings:
        return None
    values, width, height = [*itertools.chain.from_iterable(mask.rings)], mask.width, mask.height
    xs, ys = sorted(values[0::2]), sorted(values[1::2])
    bounds = xs[0] / width, ys[0] / height, xs[-1] / width, ys[-1] / height
    if not math.isfinite(sum(values)) or min(bounds) < -1 or max(bounds) > 2:
        raise ValueError("a polygon has a point that is far outside the image, or no number")
    return bounds


def points_round(masks: Sequence[Mask]) -> Iterator[Floats]:
    """The points of each mask in turn."""
    for first in range(0, len(masks), 256):
        batch = masks[first : first + 256]
        traced = _polygon_points([mask for mask in batch if isinstance(mask, Polygons)])
        yield from (run_points(*m) if isinstance(m, Runs) else next(traced) for m in batch)


def _polygon_points(masks: Sequence[Polygons]) -> Iterator[Floats]:
    rings = [ring for mask in masks for ring in mask.rings]
    sizes = np.array([len(ring) // 2 for ring in rings])
    owners = np.arange(len(masks)).repeat([len(mask.rings) for mask in masks]).repeat(sizes)
    corners = np.fromiter(itertools.chain.from_iterable(rings), np.float64).reshape(-1, 2)
    corners /= np.array([(mask.width, mask.height) for mask in masks], np.float64)[owners]
    following = np.arange(1, len(corners) + 1)
    following[sizes.cumsum() - 1] -= sizes
    edges = corners[following] - corners
    lengths = np.maximum(*np.abs(edges.T))
    step = np.maximum(_STEP, np.bincount(owners, lengths) / _MOST_STEPS)[owners]
    steps = np.ceil(lengths / step).clip(min=1).astype(np.int64)
    along = np.arange(steps.sum()) - (steps.cumsum() - steps).repeat(steps)
    points = corners.repeat(steps, 0) + along[:, None] * (edges / steps[:, None]).repeat(steps, 0)
    ends = np.bincount(owners, steps).cumsum().astype(np.int64).tolist()
    yield from (points[start:end] for start, end in itertools.pairwise([0, *ends]))


def is_flat_box(mask: Mask) -> bool:
    """Whether this is only a flat box again, which converters write where they have no mask."""
    if isinstance(mask, Runs) or len(mask.rings) != 1 or len(ring := mask.rings[0]) < 8:
        return False
    return len(set(ring[0::2])) == 2 and len(set(ring[1::2])) == 2


def run_points(counts: Sequence[int] | str, height: int, width: int) -> Floats:
    if not (0 < height <= _MAX_SIDE and 0 < width <= _MAX_SIDE):
        raise ValueError(
            f"its size is {width}×{height}, and the limit is 1 to {_MAX_SIDE:,} a side"
        )
    runs = _unpacked(counts) if isinstance(counts, str) else np.array(counts, np.float64)
    if (runs < 0).any() or runs.sum() != height * width:
        raise ValueError(f"its counts do not add up to its size, {width}×{height}")
    ends = runs.astype(np.int64).cumsum()
    first, last = ends[:-1:2], ends[1::2] - 1
    first, last = first[first <= last], last[first <= last]
    top, bottom = np.full(width, height), np.full(width, -1)
    np.minimum.at(top, first // height, first % height)
    np.maximum.at(bottom, last // height, last % height)
    # A run that goes on into the next column reaches the bottom of one and the top of the other.
    spills = np.bincount(first // height, minlength=width) - np.bincount(
        last // height, minlength=width
    )
    spilling = np.flatnonzero(spills.cumsum() > 0)
    bottom[spilling], top[spilling + 1] = height - 1, 0
    x = np.flatnonzero(bottom >= 0)
    corners = [(x + dx, y) for dx in (0, 1) for y in (top[x], bottom[x] + 1)]
    return np.asarray(np.concatenate(corners, axis=1).T / (width, height))


def _unpacked(text: str) -> Indices:
    """COCO's compressed counts: 5 bits a character from "0", low bits first, and bit 6 for more.

    Numbers are signed, and from the fourth on each is the change from the one two before.
    """
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    lasts = np.flatnonzero(codes & 32 == 0)
    lengths = np.diff(lasts, prepend=-1)
    if not len(lasts) or lasts[-1] != len(codes) - 1 or (codes >> 6).any() or lengths.max() > 9:
        raise ValueError("its counts are not COCO's compressed run lengths")
    firsts = lasts + 1 - lengths
    shifts = 5 * (np.arange(len(codes)) - np.repeat(firsts, lengths))
    runs: Indices = np.add.reduceat((codes & 31) << shifts, firsts)
    runs -= (codes[lasts] >> 4 & 1) << 5 * lengths
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
