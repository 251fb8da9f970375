"""`sphgeom convert` and `sphgeom eval`."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeAlias

from typer import Argument, BadParameter, Option

import sphgeom

from ..terminal import ExtentOption, JsonOption, one_line_warnings, print_json, print_table, say
from .options import pixels


class Protocol(StrEnum):
    coco = "coco"
    voc = "voc"
    voc07 = "voc07"


class Overlap(StrEnum):
    exact = "exact"
    sph_iou = "sph_iou"
    pixel_iou = "pixel_iou"


def _checked_renames(pairs: list[str] | None) -> list[str] | None:
    for pair in pairs or ():
        if not all(pair.partition("=")):
            raise BadParameter(f"it takes OLD=NEW, not {pair!r}")
    return pairs


RenameOption: TypeAlias = Annotated[
    list[str] | None,
    Option(metavar="OLD=NEW", callback=_checked_renames, help="Rename a class. May be repeated."),
]


def convert(
    source: Annotated[Path, Argument(help="A label file or folder.")],
    target: Annotated[Path, Argument(help="A file, or a folder for 360-indoor, yolo and voc.")],
    to: Annotated[
        str | None,
        Option(
            metavar="FORMAT",
            help="sphgeom, 360-indoor, pandora, 360vot, yolo, coco, voc or csv. "
            "By default, sphgeom for a .json file and csv for a .csv file.",
        ),
    ] = None,
    source_format: Annotated[
        str | None, Option("--from", metavar="FORMAT", help="By default, told from the contents.")
    ] = None,
    width: Annotated[int | None, pixels("Of images whose size the source does not give.")] = None,
    height: Annotated[int | None, pixels("By default, half of --width.")] = None,
    extent: ExtentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Convert labels, and say what the new format loses.

    \b
    Examples:
      sphgeom convert labels.json objects.csv
      sphgeom convert labels.json yolo-labels --to yolo
    """
    from ..labels.model import counted

    if height and not width:
        raise ValueError("--height needs --width")
    size = (height or max(1, width // 2), width) if width else None
    with one_line_warnings() as losses:
        labels = sphgeom.convert_labels(
            source, target, to, source_format=source_format, size=size, extent=extent
        )
    if as_json:
        counts = {"images": len(labels.images), "objects": len(labels)}
        print_json({"input": source, "output": target, **counts, "warnings": losses})
    else:
        images = counted(len(labels.images), "image")
        say(f"{source} -> {target}: {counted(len(labels), 'object')} in {images}")


def evaluate(
    truth: Annotated[Path, Argument(help="The true labels, in any format.")],
    detections: Annotated[Path, Argument(help="Labels with scores.")],
    protocol: Annotated[
        Protocol, Option(help="COCO's ten IoU thresholds, or VOC's one.")
    ] = Protocol.coco,
    overlap: Annotated[
        Overlap, Option(help="The exact IoU, or one of the paper's approximations.")
    ] = Overlap.exact,
    rename: RenameOption = None,
    max_detections: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Per image and class. By default, the protocol's."),
    ] = None,
    plots: Annotated[
        Path | None, Option(metavar="FOLDER", help="Plot precision-recall and AP by latitude.")
    ] = None,
    extent: ExtentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score detections against the truth, on the sphere.

    \b
    Examples:
      sphgeom eval labels.json detections.json
      sphgeom eval labels.json detections.json --protocol voc --rename tvmonitor=tv --json
    """
    if plots is not None:
        from ..atomic import check_writable

        check_writable(plots)
    result = sphgeom.evaluate(
        truth,
        detections,
        protocol=protocol.value,
        overlap=overlap.value,
        rename=dict(pair.partition("=")[::2] for pair in rename or ()),
        max_detections=max_detections,
        extent=extent,
    )
    if as_json:
        print_json(result.to_dict())
    else:
        _print_scores(result)
    if plots is not None:
        sphgeom.plot_precision_recall(result, plots / "precision-recall.png")
        sphgeom.plot_ap_by_latitude(result, plots / "ap-by-latitude.png")


def _print_scores(result: "sphgeom.Evaluation") -> None:
    groups: dict[str, dict[str, sphgeom.Score]] = {
        "all": {"": result},
        "class": result.per_class,
        "latitude": {f"{low:g} to {high:g}": s for (low, high), s in result.by_latitude.items()},
        "size": {f"{low:g} to {high:g}": s for (low, high), s in result.by_size.items()},
        "seam": {"": result.seam},
    }
    rows = []
    for group, scores in groups.items():
        for name, score in scores.items():
            figures = (score.ap, score.ap50, score.ap75, score.recall)
            percents = ["-" if math.isnan(each) else f"{100 * each:.1f}" for each in figures]
            if score.objects or score is result:
                rows.append([group, name, score.objects, *percents])
    print_table(["", "", "Objects", "AP", "AP50", "AP75", "Recall"], rows, text_columns=2)
    if result.unknown_classes:
        listed = ", ".join(f"{name} ({count})" for name, count in result.unknown_classes.items())
        say(f"Left out, as the truth has no such class (see --rename): {listed}")
