"""`sphgeom export` and `sphgeom import`."""

import math
import zlib
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import sphgeom

from ..batch import Batch, relative_to
from ..terminal import ExtentOption, JsonOption, one_line_warnings, print_json, say, warn
from .options import degrees, pixels


class FlatFormat(StrEnum):
    yolo = "yolo"
    coco = "coco"


class Missing(StrEnum):
    auto = "auto"
    keep = "keep"
    empty = "empty"


def export(
    labels: Annotated[Path, Argument(help="A label file or folder, in any format.")],
    out: Annotated[Path, Option("--out", "-o", help="A new folder.")] = Path("exported"),
    to: Annotated[FlatFormat, Option(help="The format of the flat boxes.")] = FlatFormat.yolo,
    fov: Annotated[float, degrees("Each view's field of view.")] = 100,
    overlap: Annotated[float, degrees("How much neighbouring views share.")] = 10,
    width: Annotated[
        int | None, pixels("Of each square view. By default, as sharp as the panorama.")
    ] = None,
    min_score: Annotated[
        float, Option(help="Drop detections that score less.", show_default=False)
    ] = -math.inf,
    extent: ExtentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write views with flat boxes, to correct in a labelling tool.

    `sphgeom import` brings the corrections back.

    \b
    Examples:
      sphgeom export labels.json
      sphgeom export detections.json --min-score 0.5 --to coco --out for-cvat
    """
    from ..labels.model import counted

    with one_line_warnings() as doubts:
        result = sphgeom.export_views(
            labels,
            out,
            to.value,
            fov=fov,
            overlap=overlap,
            width=width,
            min_score=min_score,
            extent=extent,
            on_done=lambda image: None if as_json else say(f"{image} -> {out / 'images'}"),
        )
    views = len(result.pictures)
    if as_json:
        counts = {"views": views, "objects": result.objects}
        print_json({"output": out, **counts, "warnings": doubts, "errors": result.errors})
    else:
        say(f"{labels} -> {out}: {counted(result.objects, 'object')} in {counted(views, 'view')}")
    _finish(result.errors)


def import_(
    export: Annotated[Path, Argument(help="The folder that `sphgeom export` wrote.")],
    returned: Annotated[
        list[Path] | None,
        Argument(help="The tool's files, folders or zip files. By default, that folder."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            "--out",
            "-o",
            help="A label file. By default corrected.json or, if that holds other work, "
            "corrected-2.json.",
        ),
    ] = None,
    missing: Annotated[
        Missing,
        Option(
            help="Whether a view with no labels keeps its boxes or is empty. "
            "With auto, it is empty if its picture is among YOLO's files."
        ),
    ] = Missing.auto,
    as_json: JsonOption = False,
) -> None:
    """Bring corrected views back onto the sphere.

    An untouched box comes back exactly, an edited or new one is refitted, and one deleted from
    every view is gone.

    \b
    Examples:
      sphgeom import exported
      sphgeom import for-cvat from-cvat.zip --out truth.json
    """
    from ..correction.record import record_in

    # Only the same files of the same export may replace a result. A folder's name is used again.
    record = record_in(export)
    sources = [relative_to(Path(), path) for path in returned or ()]
    batch = Batch([], ".", f"import {zlib.crc32(record.read_bytes())} {sources}")
    out = out or batch.output(record, suffix=".json", stem="corrected")
    with one_line_warnings() as doubts:
        result = sphgeom.import_views(export, returned or (), out=out, missing=missing.value)
    batch.record()
    fates = ("untouched", "renamed", "edited", "added", "deleted")
    counts = {fate: getattr(result, fate) for fate in fates}
    if as_json:
        counts["views"] = result.views
        print_json({"output": out, **counts, "warnings": doubts, "errors": result.errors})
    else:
        say(f"{export} -> {out}: " + ", ".join(f"{n:,} {fate}" for fate, n in counts.items()))
    _finish(result.errors)


def _finish(errors: Sequence[str]) -> None:
    for error in errors:
        warn(f"error: {error}")
    if errors:
        raise Exit(1)
