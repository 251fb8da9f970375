"""Bringing corrected views back onto the sphere."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ..atomic import check_writable
from ..batch import refuse_to_overwrite
from ..labels.files import write_labels
from ..labels.model import LabelWarning, PathLike, counted
from .applying import Correction, apply
from .doubts import doubts
from .pairing import Sheet, find_pieces
from .record import COCO_FILE, read_record, record_in
from .returned import Returned


def import_views(
    export: PathLike,
    returned: PathLike | Iterable[PathLike] = (),
    *,
    out: PathLike | None = None,
    missing: Literal["auto", "keep", "empty"] = "auto",
) -> Correction:
    """The labels of the folder that `export_views` wrote, with the corrections made since.

    `returned` is what the tool gave back: YOLO or COCO files, folders or zip files. By default it
    is the export itself. The labels are also written to `out`, if given. An untouched object comes
    back exactly, an edited or new one is refitted, and one deleted from every view is gone.

    A view with no labels among the files may "keep" its boxes, or count as "empty". With "auto"
    it is empty if its picture is among YOLO's files. Each doubt is a `LabelWarning`.
    """
    if missing not in ("auto", "keep", "empty"):
        raise ValueError(f"missing must be auto, keep or empty, not {missing!r}")
    path = record_in(Path(export))
    if out is not None:
        check_writable(Path(out).parent)
    record = read_record(path)
    paths = [returned] if isinstance(returned, str | os.PathLike) else list(returned)
    found = Returned(record, path.parent, [*map(Path, paths)] or [path.parent])
    own = _unnamed_part(found, path.parent)
    if out is not None:
        refuse_to_overwrite(out, [path, *found.inputs, *own.inputs])
    if not found.sheets:
        causes = [*found.errors, *found.notes, "the pictures must keep their names' endings"]
        places = ", ".join(map(str, paths or [export]))
        raise ValueError(f"{places}: no YOLO or COCO labels of this export were read: {causes[0]}")

    notes = found.notes
    if changed := [s for place, s in own.sheets.items() if not own.is_as_exported(place, s)]:
        notes.append(
            f"left out the changes to {counted(len(changed), 'view')} in the export's own files, "
            f"such as {changed[0].origin}; to read them too, name {path.parent} once more"
        )
    sheets = found.sheets | _emptied(found, own, missing)
    pieces = find_pieces(record, sheets, notes)
    notes += doubts(record, pieces, sheets)
    result = apply(record, pieces, notes)
    if found.errors:
        notes.append(f"{counted(len(found.errors), 'error')} left views as they were exported")
    if out is not None:
        write_labels(result.labels, out)
    for note in notes:
        warnings.warn(note, LabelWarning, stacklevel=2)
    return replace(result, views=len(sheets), errors=tuple(found.errors))


def _unnamed_part(found: Returned, export: Path) -> Returned:
    """The export's own label files, unless they were among those read."""
    parts = [export / "labels", export / COCO_FILE]
    named = [path.resolve() for path in found.paths]
    unnamed = [
        part
        for part in parts
        if part.exists() and not any(map(part.resolve().is_relative_to, named))
    ]
    return Returned(found.record, export, unnamed)


def _emptied(found: Returned, own: Returned, missing: str) -> dict[int, Sheet]:
    """Tools write no file for a view with no boxes, but neither for one that nobody looked at."""
    views = found.record.views
    absent = {place for place in range(len(views)) if place not in found.sheets}
    emptied = set()
    if not found.errors and (missing == "empty" or (missing == "auto" and found.has_yolo)):
        # A tool that saves beside the export's pictures has not emptied those that it passed over.
        pictured = {
            place
            for place, file in found.pictures.items()
            if place not in own.sheets or file.parent != found.export / "images"
        }
        emptied = absent if missing == "empty" else absent & pictured
    if missing == "auto":
        for places, outcome, cause, option in (
            (emptied, "count as deleted", "were not looked at", "keep"),
            (absent - emptied if not found.errors else set(), "are kept", "were emptied", "empty"),
        ):
            if held := [views[place] for place in sorted(places) if views[place].objects]:
                found.notes.append(
                    f"no labels came back for {counted(len(held), 'view')}, such as "
                    f"{held[0].name}, and the boxes there {outcome}; if those views {cause}, "
                    f'give --missing {option} (missing="{option}" in Python)'
                )
    return dict.fromkeys(emptied, Sheet(""))
