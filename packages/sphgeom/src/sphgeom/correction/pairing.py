"""Which exported box each returned one is. Tools keep no ids or order, so geometry decides."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import shapely

from .._checks import Floats, Indices, Size
from ..labels.model import Flags, Objects, counted
from .record import ExportRecord

# The flat IoU from which a box is an exported one edited. It must be higher if the class differs,
# or if that one is a crowd: one of its members, drawn in its place, must not take on its flag.
_EDITED, _SURELY_EDITED = 0.1, 0.5


@dataclass(frozen=True)
class Sheet:
    """One view's boxes as a file has them: xyxy in fractions of a picture of `size`, if known."""

    origin: str
    names: list[str] = field(default_factory=list)
    bounds: Floats = field(default_factory=lambda: np.empty((0, 4)))
    size: Size | None = None


@dataclass(frozen=True)
class Pieces:
    """Flat boxes: each is on `record.views[view]`, as xyxy in fractions of it.

    `owner` is the row of its object, or -1 for a new box; `moved`, whether the user drew it so.
    """

    view: Indices
    owner: Indices
    bounds: Floats
    names: Objects
    moved: Flags


def same_boxes(a: Sheet, b: Sheet, side: int) -> bool:
    """Whether two sheets of a view of `side` pixels differ only in order and rounding."""
    if sorted(a.names) != sorted(b.names):
        return False
    pixel = np.full(2, 1 / min([side, *(a.size or ()), *(b.size or ())]))
    names, others = np.array(a.names, object), np.array(b.names, object)
    partner, _, moved = _pair(a.bounds, names, np.zeros(len(names), bool), b.bounds, others, pixel)
    return not moved.any() and bool((names[partner] == others).all())


def find_pieces(record: ExportRecord, sheets: Mapping[int, Sheet], notes: list[str]) -> Pieces:
    """Every view's boxes. A view that has no sheet still has those that were exported."""
    names, parts, clicks, repeats = record.labels.names, [], 0, 0
    grid = _common_grid([sheet.bounds for sheet in sheets.values() if sheet.size is None])
    for place, view in enumerate(record.views):
        rows, shown = np.array(view.objects, np.int64), view.bounds
        owner, bounds, called, moved = rows, shown, names[rows], np.zeros(len(rows), bool)
        if sheet := sheets.get(place):
            height, width = sheet.size or (grid, grid)
            pixel = 1 / np.minimum([width, height], view.size)
            called, drawn = np.array(sheet.names, object), sheet.bounds.clip(0, 1)
            crowd = record.labels.crowd[rows]
            partner, bounds, moved = _pair(shown, names[rows], crowd, drawn, called, pixel)
            real = ~moved | (bounds[:, 2:] - bounds[:, :2] >= 0.5 / view.size).all(axis=1)
            repeated = _repeated(drawn, called, partner, moved, pixel) & real
            clicks, repeats = clicks + int((~real).sum()), repeats + int(repeated.sum())
            real &= ~repeated
            owner = np.append(rows, -1)[partner]
            owner, bounds, called, moved = owner[real], bounds[real], called[real], moved[real]
        parts.append((np.full(len(owner), place), owner, bounds, called, moved))
    if clicks:
        notes.append(f"left out {clicks:,} of the boxes drawn, which are under half a pixel across")
    if repeats:
        notes.append(f"left out {counted(repeats, 'box')} lying exactly on another of its class")
    return Pieces(*map(np.concatenate, zip(*parts, strict=True)))


def _repeated(
    drawn: Floats, names: Objects, partner: Indices, moved: Flags, pixel: Floats
) -> Flags:
    """The new boxes that are only second copies of others, as after two uploads."""
    repeated = np.zeros(len(drawn), bool)
    if moved.any():
        # Of the copies, an untouched one stays, or else an edited one, or else the first.
        rank = np.argsort(np.argsort(2 * moved + (partner < 0), kind="stable"))
        tree = shapely.STRtree(shapely.points(drawn[:, :2]))
        i, j = tree.query(shapely.points(drawn[moved, :2]), "dwithin", pixel.max())
        i = np.flatnonzero(moved)[i]
        alike = (np.abs(drawn[i] - drawn[j]) <= 0.51 * np.tile(pixel, 2)).all(axis=1)
        repeated[i[alike & (rank[j] < rank[i]) & (names[i] == names[j])]] = True
    return repeated


def _common_grid(bounds: list[Floats]) -> float:
    """The size of pictures that did not come back, if all edges lie on its whole pixels."""
    edges = np.unique(np.concatenate([np.empty((0, 4)), *bounds]))
    # With few edges, round numbers would pass for a small picture.
    if len(edges) >= 8:
        sizes = np.arange(128, 4096)
        pixels = sizes[:, None] * edges[:: len(edges) // 64 + 1]
        # Centres and sizes are written to six digits.
        whole = np.abs(pixels - pixels.round()).max(axis=1) < 1e-6 * sizes
        if whole.any():
            return float(sizes[whole.argmax()])
    return np.inf


def _pair(
    shown: Floats,
    shown_names: Objects,
    crowd: Flags,
    drawn: Floats,
    drawn_names: Objects,
    pixel: Floats,
) -> tuple[Indices, Floats, Flags]:
    """For each box drawn: its row in `shown` or -1, its bounds less rounding, and if it moved."""
    partner, moved = np.full(len(drawn), -1), np.ones(len(drawn), bool)
    if not (len(shown) and len(drawn)):
        return partner, drawn, moved
    if drawn_names.tolist() == shown_names.tolist() and np.abs(drawn - shown).max() < 1e-6:
        return np.arange(len(shown)), shown, ~moved
    slack = 1.01 * np.tile(pixel, 2)
    tree = shapely.STRtree(shapely.box(*(shown + slack * (-1, -1, 1, 1)).T))
    i, j = tree.query(shapely.box(*drawn.T))
    change = drawn[i] - shown[j]
    still = np.abs(change) <= slack
    # A tool that rounds x and the width may move the far edge by two pixels.
    still[:, 2:] |= still[:, :2] & (np.abs(change[:, 2:] - change[:, :2]) <= slack[:2])
    untouched, alike = still.all(axis=1), drawn_names[i] == shown_names[j]
    iou = _flat_iou(drawn[i], shown[j])
    least = np.where(alike & ~crowd[j], _EDITED, _SURELY_EDITED)
    possible = np.flatnonzero(untouched | (iou >= least))
    likelihood = 4 * untouched + np.where(untouched, 1.5, 0.5) * alike + iou
    bounds, taken = drawn.copy(), set()
    for pair in possible[np.argsort(-likelihood[possible], kind="stable")].tolist():
        mine, theirs = i[pair], j[pair]
        if partner[mine] < 0 and theirs not in taken:
            taken.add(theirs)
            partner[mine], moved[mine] = theirs, not untouched[pair]
            bounds[mine] = np.where(still[pair], shown[theirs], drawn[mine])
    return partner, bounds, moved


def _flat_iou(a: Floats, b: Floats) -> Floats:
    sides = np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])
    shared = sides.clip(min=0).prod(axis=1)
    areas = (a[:, 2:] - a[:, :2]).prod(axis=1) + (b[:, 2:] - b[:, :2]).prod(axis=1)
    return np.asarray(shared / np.maximum(areas - shared, 1e-30))
