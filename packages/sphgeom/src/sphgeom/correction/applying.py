"""What becomes of each object, given what was done to its boxes in every view."""

from dataclasses import dataclass, replace

import numpy as np

from .._checks import Floats, Indices
from ..file_jobs import PIXEL_FIELDS
from ..labels.formats.records import WIDEST
from ..labels.model import Category, Flags, Labels, Objects, counted, number_distinct
from ..overlap import paired_box_intersection
from .merging import merge
from .pairing import Pieces
from .record import ExportRecord
from .refitting import cut_sides, refit

# An edit where a view shows less than this share of what another does cannot overrule that one.
_FRAGMENT = 0.5


@dataclass(frozen=True)
class Correction:
    """The corrected `labels`, and how many objects met each fate.

    An object that was both moved and renamed counts as `edited`. `views` is how many came back,
    and `errors` has a line for each file that could not be read.
    """

    labels: Labels
    untouched: int
    renamed: int
    edited: int
    added: int
    deleted: int
    views: int = 0
    errors: tuple[str, ...] = ()


def apply(record: ExportRecord, pieces: Pieces, notes: list[str]) -> Correction:
    labels, count = record.labels, len(record.labels)
    views = np.array([view.bfov for view in record.views])[pieces.view]
    images = np.array([view.image for view in record.views])[pieces.view]
    old = np.flatnonzero(pieces.owner >= 0)
    seen = np.zeros(len(views))  # steradians of its object
    seen[old] = paired_box_intersection(labels.boxes[pieces.owner[old]], views[old])

    names = _new_names(record, pieces, seen, notes)
    called = pieces.names.copy()
    called[old] = names[pieces.owner[old]]
    owner = merge(replace(pieces, names=called), views, images, count)
    firsts = np.unique(owner, return_index=True)[1]
    firsts = firsts[owner[firsts] >= count]
    boxes = np.vstack([labels.boxes, np.full((len(firsts), 5), np.nan)])
    fitted = _deciding(record, pieces, owner, seen, len(boxes), notes)
    changed, places = np.unique(owner[fitted], return_inverse=True)
    if len(changed):
        boxes[changed] = refit(boxes[changed], places, pieces.bounds[fitted], views[fitted])
    if capped := int((boxes[changed, 2:4] >= WIDEST).any(axis=1).sum()):
        notes.append(f"capped {counted(capped, 'box')} of more than a hemisphere just under 180°")

    gone = _deleted(record, pieces, owner, notes)
    edited = np.isin(np.arange(count), changed)
    renamed = (names != labels.names) & ~edited
    corrected = _rebuilt(labels, boxes, [*names, *called[firsts]], images[firsts], edited, renamed)
    return Correction(
        corrected.select(np.append(~gone, np.ones(len(firsts), bool))),
        untouched=int(np.count_nonzero(~(edited | renamed | gone))),
        renamed=int(renamed.sum()),
        edited=int(edited.sum()),
        added=len(firsts),
        deleted=int(gone.sum()),
    )


def _note(
    record: ExportRecord, pieces: Pieces, rows: Indices, notes: list[str], message: str
) -> None:
    """Adds `message` with the number of objects that own these pieces, and where the first are."""
    if len(rows):
        objects = counted(len(np.unique(pieces.owner[rows])), "object")
        where = [f"{pieces.names[r]} in {record.views[pieces.view[r]].name}" for r in rows[:5]]
        notes.append(f"{message.format(objects)}: {', '.join(where)}{', ...' * (len(rows) > 5)}")


def _new_names(record: ExportRecord, pieces: Pieces, seen: Floats, notes: list[str]) -> Objects:
    """A new name in any view wins. Of several, that in the view which shows the most."""
    names = record.labels.names
    rows = np.flatnonzero(pieces.owner >= 0)
    rows = rows[pieces.names[rows] != names[pieces.owner[rows]]]
    for row in rows[np.argsort(seen[rows], kind="stable")].tolist():
        names[pieces.owner[row]] = pieces.names[row]
    overruled = rows[pieces.names[rows] != names[pieces.owner[rows]]]
    message = "{} had different new classes in different views, and the fullest view overruled"
    _note(record, pieces, overruled, notes, message)
    return names


def _deciding(
    record: ExportRecord, pieces: Pieces, owner: Indices, seen: Floats, total: int, notes: list[str]
) -> Indices:
    """The pieces to which boxes are fitted: those drawn, and those left that show far more."""
    drawn, left = pieces.moved.copy(), ~pieces.moved
    is_whole = left & ~cut_sides(pieces.bounds).any(axis=1)
    # The rest of an object that is whole in some view, drawn where it was left out, adds nothing.
    drawn &= ~(
        (pieces.owner < 0) & np.isin(owner, owner[is_whole]) & ~np.isin(owner, pieces.owner[drawn])
    )
    most = np.full(total, -1.0)
    np.maximum.at(most, owner[drawn], seen[drawn])
    holding = left & (most[owner] >= 0) & (most[owner] < _FRAGMENT * seen)
    fragments = np.flatnonzero(drawn & (pieces.owner >= 0) & np.isin(owner, owner[holding]))
    message = (
        "{} changed only where a small part is seen, which cannot shrink what other views show"
    )
    _note(record, pieces, fragments, notes, message)
    return np.flatnonzero(drawn | holding)


def _deleted(record: ExportRecord, pieces: Pieces, owner: Indices, notes: list[str]) -> Flags:
    """The objects that were in some view, and are now in none."""
    count = len(record.labels)
    exported = np.array([row for view in record.views for row in view.objects], np.int64)
    before = np.bincount(exported, minlength=count)
    after = np.bincount(owner[owner < count], minlength=count)
    # One that was drawn again whole has left the other views, and was rightly deleted there.
    redrawn = owner[pieces.moved & ~cut_sides(pieces.bounds).any(axis=1)]
    remains = np.isin(pieces.owner, np.setdiff1d(np.flatnonzero(after < before), redrawn))
    message = "kept {} deleted from only some views; to remove one, delete it from the rest"
    _note(record, pieces, np.flatnonzero(remains), notes, message)
    return np.asarray((before > 0) & (after == 0))


def _rebuilt(
    labels: Labels, boxes: Floats, names: list[str], images: Indices, edited: Flags, renamed: Flags
) -> Labels:
    """`labels` with these boxes and names, which go on for new objects on `images`."""
    classes, index = number_distinct([*labels.classes, *names])
    extras, blanks = labels.extras.copy(), np.full(len(images), None, object)
    for row in np.flatnonzero(edited & extras.astype(bool)):
        extras[row] = {k: v for k, v in extras[row].items() if k not in PIXEL_FIELDS} or None
    # Past every old id, so that a new object does not take a deleted one's.
    free = 1 + max((int(own) for own in labels.ids.tolist() if str(own).isdecimal()), default=0)
    return Labels(
        labels.images,
        (*labels.categories, *map(Category, classes[len(labels.categories) :])),
        np.append(labels.image_index, images),
        index[len(labels.categories) :],
        boxes,
        # A detector's score says nothing of what a person has drawn or named.
        scores=np.append(np.where(edited | renamed, np.nan, labels.scores), blanks.astype(float)),
        crowd=np.append(labels.crowd, blanks.astype(bool)),
        ignore=np.append(labels.ignore, blanks.astype(bool)),
        track_ids=np.append(labels.track_ids, blanks),
        ids=np.array([*labels.ids.tolist(), *range(free, free + len(images))], object),
        extras=np.append(extras, blanks),
        extra=labels.extra,
    )
