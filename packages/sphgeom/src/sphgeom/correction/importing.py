"""Bringing corrected views back onto the sphere."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ..batch import refuse_to_overwrite
from ..labels.files import write_labels
from ..labels.model import LabelWarning, PathLike, counted
from .applying import Correction, apply
from .pairing import find_pieces
from .record import RECORD, read_record
from .returned import Returned, Sheet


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
    path = Path(export, RECORD) if Path(export).is_dir() else Path(export)
    if Path(export).is_dir() and not path.exists():
        raise ValueError(
            f"{export}: it has no {RECORD}; name the folder of a finished export first, and then "
            "what the tool gave back"
        )
    record = read_record(path)
    paths = [returned] if isinstance(returned, str | os.PathLike) else list(returned)
    found = Returned(record, path.parent, [*map(Path, paths)] or [path.parent])
    if out is not None:
        refuse_to_overwrite(out, [path, *found.inputs])
    if not found.sheets:
        causes = [*found.errors, *found.notes, "the pictures must keep their names' endings"]
        places = ", ".join(map(str, paths or [export]))
        raise ValueError(f"{places}: no YOLO or COCO labels of this export were read: {causes[0]}")

    notes = found.notes
    sheets = found.sheets | _emptied(found, missing)
    result = apply(record, find_pieces(record, sheets, notes), notes)
    if found.errors:
        notes.append(f"{counted(len(found.errors), 'error')} left views as they were exported")
    if out is not None:
        write_labels(result.labels, out)
    for note in notes:
        warnings.warn(note, LabelWarning, stacklevel=2)
    return replace(result, views=len(sheets), errors=tuple(found.errors))


def _emptied(found: Returned, missing: str) -> dict[int, Sheet]:
    """Tools write no file for a view with no boxes, but neither for one that nobody looked at."""
    views = found.record.views
    absent = {place for place in range(len(views)) if place not in found.sheets}
    emptied = set()
    if not found.errors and (missing == "empty" or (missing == "auto" and found.has_yolo)):
        emptied = absent if missing == "empty" else absent & found.pictures.keys()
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
