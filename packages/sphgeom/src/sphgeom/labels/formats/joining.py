"""From the flat image to the sphere: pieces joined across the seam, and boxes fitted to them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..._checks import Floats, Indices
from ..model import Flags, Labels, number_distinct
from .bounds import boxes_within, coverage, fitted, to_degrees
from .masks import Bounds, Mask, points_round
from .records import note_count

# A piece touches the seam within this share of the width, or this many pixels if that is more:
# tools clip to the last pixel's near side, and a mouse stops short.
_GAP, _GAP_PIXELS = 0.001, 1.5
_MAX_SEAM_PIECES = 2000


def checked_bounds(x0: float, y0: float, x1: float, y1: float) -> Bounds:
    """A flat box in fractions of its image. It may stick out, as some tools' do at the seam."""
    if not math.isfinite(x0 + y0 + x1 + y1):
        raise ValueError("a coordinate is not a finite number")
    if x1 < x0 or y1 < y0:
        raise ValueError(f"its {'width' if x1 < x0 else 'height'} is negative")
    if x0 > 1 or y0 > 1 or x1 < 0 or y1 < 0 or x1 - x0 > 1.5 or y1 - y0 > 1.5:
        raise ValueError("it lies outside the image, or is far larger")
    return x0, y0, x1, y1


def join(
    pieces: Labels,
    flat: Sequence[Sequence[float]],
    masks: Mapping[int, Mask],
    notes: list[str],
    is_ours: Callable[[int], bool] = lambda _: False,
) -> Labels:
    """Gives a box to each object of `pieces`, whose own boxes are blank.

    `flat` has each piece's `(x0, y0, x1, y1)` as fractions of the image. A box is fitted to the
    mask where there is one, as a flat box is looser than its object. `is_ours` says whether an
    image's file is as sphgeom wrote it, so that neighbours across the seam need not be guessed at.
    """
    covered = coverage(pieces)
    wraps = covered[:, 2] == 360
    bounds = np.array(flat, np.float64).reshape(-1, 4)
    bounds[:, 1::2] = bounds[:, 1::2].clip(0, 1)
    bounds[~wraps] = bounds[~wraps].clip(0, 1)
    right, left = _seam_pairs(pieces, bounds, wraps, is_ours)
    bounds[right, 1] = np.minimum(bounds[right, 1], bounds[left, 1])
    bounds[right, 2] = 1 + bounds[left, 2]
    bounds[right, 3] = np.maximum(bounds[right, 3], bounds[left, 3])
    kept = np.ones(len(pieces), bool)
    kept[left] = False

    boxes = np.full((len(pieces), 5), np.nan)
    partner = dict(zip(right.tolist(), left.tolist(), strict=True))
    masked = [row for row in masks if kept[row] and partner.get(row, row) in masks]
    for rows, points in _point_sets(masked, partner, masks):
        degrees = to_degrees(points.reshape(len(rows), -1), covered[rows])
        boxes[rows] = fitted(degrees.reshape(points.shape))
    unfitted = kept & np.isnan(boxes[:, 0])
    boxes[left] = 0
    boxes[unfitted], capped = boxes_within(to_degrees(bounds[unfitted], covered[unfitted]))
    note_count(notes, capped, "capped {} of more than a hemisphere just under 180°")

    scores, ignore = pieces.scores.copy(), pieces.ignore.copy()
    scores[right] = np.fmax(scores[right], scores[left])
    ignore[right] &= ignore[left]  # a sliver is often marked difficult when its object is not
    return replace(pieces, boxes=boxes, scores=scores, ignore=ignore).select(kept)


def _point_sets(
    rows: list[int], partner: Mapping[int, int], masks: Mapping[int, Mask]
) -> Iterator[tuple[list[int], Floats]]:
    """Batches of rows, with `(N, P, 2)` points round their masks and their partners'."""
    own = points_round([masks[row] for row in rows])
    others = points_round([masks[partner[row]] for row in rows if row in partner])
    batches: dict[int, dict[int, Floats]] = defaultdict(dict)
    for row, points in zip(rows, own, strict=True):
        whole = np.vstack([points, next(others)]) if row in partner else points
        # Repeats pad the points to one of a few counts, and change no extreme.
        grain = max(8, 1 << len(whole).bit_length() >> 4)
        count = -(-len(whole) // grain) * grain
        batches[count][row] = whole.take(np.arange(count), axis=0, mode="wrap")
        if len(batches[count]) * count > 1 << 14:
            yield list(batches[count]), np.array([*batches.pop(count).values()])
    for batch in batches.values():
        yield list(batch), np.array([*batch.values()])


def _seam_pairs(
    pieces: Labels, bounds: Floats, wraps: Flags, is_ours: Callable[[int], bool]
) -> tuple[Indices, Indices]:
    """The rows at the right edge, and those at the left edge that are the same objects.

    Two pieces can be one object if they are alike and meet. Those that follow one another, as they
    are written, are joined first, and then the likeliest.
    """
    widths = np.array([(image.size or (0, np.inf))[1] for image in pieces.images], np.float64)
    gap = np.maximum(_GAP, _GAP_PIXELS / widths)[pieces.image_index]
    from_edges = np.abs(bounds[:, 0::2] - [0, 1])
    near = np.unique(pieces.image_index[from_edges.min(axis=1) <= gap]).tolist()
    ours = np.isin(pieces.image_index, [*filter(is_ours, near)])
    at_left, at_right = np.where(ours, 1e-6, gap) >= from_edges.T
    rows = np.flatnonzero((at_left != at_right) & wraps)
    columns = pieces.image_index, pieces.class_index, pieces.crowd, pieces.track_ids
    _, kinds = number_distinct(zip(*(column[rows].tolist() for column in columns), strict=True))

    right, left = rows[:-1], rows[1:]
    in_turn = at_right[right] & at_left[left] & (left == right + 1) & (kinds[:-1] == kinds[1:])
    in_turn &= _shared_height(bounds, right, left) > 0
    in_turn &= np.isclose(pieces.scores[right], pieces.scores[left], 0, 0, equal_nan=True)
    pairs = [np.column_stack([right[in_turn], left[in_turn]])]

    sides: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    single = ~np.isin(rows, pairs[0]) & ~ours[rows]
    for row, kind in zip(rows[single].tolist(), kinds[single].tolist(), strict=True):
        sides[kind][int(at_left[row])].append(row)
    for rights, lefts in filter(all, sides.values()):
        if len(rights) * len(lefts) > _MAX_SEAM_PIECES**2:
            raise ValueError(
                f"{pieces.images[pieces.image_index[lefts[0]]]} has {len(rights) + len(lefts):,} "
                f"loose pieces of one class on the seam; the limit is {_MAX_SEAM_PIECES:,} a side"
            )
        pairs.append(_likeliest_pairs(bounds, pieces.scores, np.array(rights), np.array(lefts)))
    joined = np.vstack(pairs)
    return joined[:, 0], joined[:, 1]


def _shared_height(bounds: Floats, right: Indices, left: Indices) -> Floats:
    """The rows that two pieces share, over those that either has. It is negative across a gap."""
    tops, bottoms = (bounds[right, 1], bounds[left, 1]), (bounds[right, 3], bounds[left, 3])
    either = np.maximum(np.maximum(*bottoms) - np.minimum(*tops), 1e-12)
    return np.asarray((np.minimum(*bottoms) - np.maximum(*tops)) / either)


def _likeliest_pairs(bounds: Floats, scores: Floats, rights: Indices, lefts: Indices) -> Indices:
    shared = _shared_height(bounds, rights[:, None], lefts)
    i, j = np.nonzero(shared > 0)
    right, left = rights[i], lefts[j]
    likelihood = shared[i, j] + (scores[right] == scores[left]) + (left == right + 1)
    order = np.argsort(-likelihood, kind="stable")
    pairs: list[tuple[int, int]] = []
    used: set[int] = set()
    for pair in zip(right[order].tolist(), left[order].tolist(), strict=True):
        if used.isdisjoint(pair):
            used.update(pair)
            pairs.append(pair)
    return np.array(pairs, np.int64).reshape(-1, 2)
