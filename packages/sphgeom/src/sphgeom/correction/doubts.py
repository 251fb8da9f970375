"""Corrections that look more like a mishap in a tool than like a person's work."""

from collections.abc import Collection, Iterator

import numpy as np

from ..labels.model import counted
from .pairing import Pieces
from .record import ExportRecord

# Fewer boxes than these may all have been changed, or deleted, on purpose.
_MANY, _MANY_ON_AN_IMAGE = 8, 4


def doubts(record: ExportRecord, pieces: Pieces, returned: Collection[int]) -> Iterator[str]:
    """A warning for each. `returned` are the views that came back."""
    labels = record.labels
    sent = sum(len(record.views[place].objects) for place in returned)
    still = ~pieces.moved & np.isin(pieces.view, list(returned))
    if sent >= _MANY and still.sum() < sent / 10 and pieces.moved.sum() > sent / 2:
        yield (
            "nearly every box has moved; if the tool cropped, padded, flipped or turned the "
            "pictures, the result is wrong: export from it again without that"
        )
    classes, names = (
        set(labels.classes),
        zip(pieces.names[still], labels.names[pieces.owner[still]], strict=True),
    )
    swapped = sum(new != old and new in classes for new, old in names)
    if swapped >= _MANY and swapped > still.sum() / 3:
        yield (
            f"{counted(swapped, 'box')} of {still.sum():,} changed to another of the classes; if "
            "the tool numbered them otherwise, the result is wrong: put its classes.txt with them"
        )
    exported = np.unique([row for view in record.views for row in view.objects]).astype(np.int64)
    bare = np.bincount(labels.image_index[exported], minlength=len(labels.images))
    bare[np.array([view.image for view in record.views])[pieces.view]] = 0
    if len(places := np.flatnonzero(bare >= _MANY_ON_AN_IMAGE)):
        yield (
            f"every box is gone from {counted(len(places), 'image')}, such as "
            f"{labels.images[places[0]]}; check that the tool showed them, as it may save a "
            "picture that nobody opened as empty"
        )
