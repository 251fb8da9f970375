"""Which exported box each returned one is. Tools keep no ids or order, so geometry decides."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import shapely

from .._checks import Floats, Indices
from ..labels.model import Flags, Objects
from .record import ExportRecord
from .returned import Sheet

# The flat IoU from which a box is an exported one edited, if its class is the same and if not.
_EDITED, _EDITED_AND_RENAMED = 0.1, 0.5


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


def find_pieces(record: ExportRecord, sheets: Mapping[int, Sheet], notes: list[str]) -> Pieces:
    """Every view's boxes. A view that has no sheet still has those that were exported."""
    names, parts, clicks = record.labels.names, [], 0
    grid = _common_grid([sheet.bounds for sheet in sheets.values() if sheet.size is None])
    for place, view in enumerate(record.views):
        rows, shown = np.array(view.objects, np.int64), view.bounds
        owner, bounds, called, moved = rows, shown, names[rows], np.zeros(len(rows), bool)
        if sheet := sheets.get(place):
            height, width = sheet.size or (grid, grid)
            pixel = 1 / np.minimum([width, height], view.size)
            called = np.array(sheet.names, object)
            partner, bounds, moved = _pair(
                shown, names[rows], sheet.bounds.clip(0, 1), called, pixel
            )
            real = ~moved | (bounds[:, 2:] - bounds[:, :2] >= 0.5 / view.size).all(axis=1)
            clicks += int(np.count_nonzero(~real))
            owner = np.append(rows, -1)[partner]
            owner, bounds, called, moved = owner[real], bounds[real], called[real], moved[real]
        parts.append((np.full(len(owner), place), owner, bounds, called, moved))
    if clicks:
        notes.append(f"left out {clicks:,} of the boxes drawn, which are under half a pixel across")
    pieces = Pieces(*map(np.concatenate, zip(*parts, strict=True)))
    sent = sum(len(record.views[place].objects) for place in sheets)
    still = np.count_nonzero(~pieces.moved & np.isin(pieces.view, list(sheets)))
    if sent >= 8 and still < sent / 10 and pieces.moved.sum() > sent / 2:
        notes.append(
            "nearly every box has moved; if the tool cropped, padded, flipped or turned the "
            "pictures, the result is wrong: export from it again without that"
        )
    return pieces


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
    shown: Floats, shown_names: Objects, drawn: Floats, drawn_names: Objects, pixel: Floats
) -> tuple[Indices, Floats, Flags]:
    """For each box drawn: its row in `shown` or -1, its bounds less rounding, and if it moved."""
    partner, moved = np.full(len(drawn), -1), np.ones(len(drawn), bool)
    if not (len(shown) and len(drawn)):
        return partner, drawn, moved
    slack = 1.01 * np.tile(pixel, 2)
    tree = shapely.STRtree(shapely.box(*(shown + slack * (-1, -1, 1, 1)).T))
    i, j = tree.query(shapely.box(*drawn.T))
    change = drawn[i] - shown[j]
    still = np.abs(change) <= slack
    # A tool that rounds x and the width may move the far edge by two pixels.
    still[:, 2:] |= still[:, :2] & (np.abs(change[:, 2:] - change[:, :2]) <= slack[:2])
    untouched, alike = still.all(axis=1), drawn_names[i] == shown_names[j]
    iou = _flat_iou(drawn[i], shown[j])
    possible = np.flatnonzero(untouched | (iou >= np.where(alike, _EDITED, _EDITED_AND_RENAMED)))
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
