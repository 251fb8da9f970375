"""`reprcnn synth`, `train`, `eval` and `experiment`. Nothing heavy is imported until one runs."""

import math
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer
from typer import Argument, Option

import sphgeom
from sphgeom import terminal
from sphgeom.cli import labels as label_commands

from ._common.options import (
    DeviceOption,
    ResumeOption,
    RunOption,
    SetOption,
    parse_settings,
    plain_errors,
    with_hardware,
)
from ._common.training.hardware import Hardware

commands = typer.Typer()


class Kind(StrEnum):
    voc360 = "voc360"
    coco_men = "coco-men"


def _count(split: str) -> Any:
    return Option(metavar="N", min=0, help=f"Panoramas in {split}. [default: the paper's]")


RecipeOption: TypeAlias = Annotated[
    str, Option("--recipe", metavar="NAME", help="default, paper, small or tiny.")
]


@commands.command()
@plain_errors()
def synth(
    kind: Annotated[Kind, Argument(metavar="KIND", help="voc360 or coco-men.")],
    source: Annotated[Path, Argument(metavar="SOURCE", help="VOCdevkit, or COCO's folder.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the data set.")],
    backgrounds: Annotated[
        Path | None,
        Option(metavar="PATH", help="Panoramas to paste on: a folder, or their label file."),
    ] = None,
    train: Annotated[int | None, _count("train")] = None,
    val: Annotated[int | None, _count("val, made of photographs held out of train")] = None,
    test: Annotated[int | None, _count("test")] = None,
    train_sets: Annotated[
        str, Option(metavar="A,B", help="The source's sets. [default: trainval, or train2017]")
    ] = "",
    test_sets: Annotated[
        str, Option(metavar="A,B", help="The source's sets. [default: test, or val2017]")
    ] = "",
    width: Annotated[int, Option(metavar="PIXELS", help="Of each panorama.")] = 1024,
    seed: Annotated[int, Option(metavar="N", min=0, help="The same seed makes the same set.")] = 0,
) -> None:
    """Make the paper's VOC360 or COCO-Men from flat photographs.

    \b
    reprcnn synth voc360 VOCdevkit --out voc360
    reprcnn synth coco-men coco --backgrounds panoramas --out coco-men
    """
    from .data.synthesis import synthesize

    files = synthesize(
        "voc360" if kind is Kind.voc360 else "coco-men",
        source,
        out,
        backgrounds=backgrounds,
        train=train,
        val=val,
        test=test,
        train_sets=train_sets.replace(",", " ").split(),
        test_sets=test_sets.replace(",", " ").split(),
        width=width,
        seed=seed,
    )
    for split, file in files.items():
        terminal.say(f"{split}: {file}")


@commands.command("train")
@plain_errors()
@with_hardware
def train_model(
    data: Annotated[Path, Argument(metavar="LABELS", help="In any format that sphgeom reads.")],
    out: RunOption,
    recipe: RecipeOption = "default",
    changes: SetOption = None,
    resume: ResumeOption = False,
    *,
    hardware: Hardware,
) -> None:
    """Train a Reprojection R-CNN, and save it in DIR.

    \b
    reprcnn train labels.json --out model
    reprcnn train voc360/train.json --recipe small --set synthesize=true --out model
    """
    settings = parse_settings(changes)
    from .training.runs import train

    train(data, out, recipe=recipe, settings=settings, resume=resume, hardware=hardware)
    terminal.say(f"Model: {out}")


@commands.command("eval")
@plain_errors()
def evaluate(
    model: Annotated[str, Argument(metavar="MODEL", help="A folder, or a name on the hub.")],
    truth: Annotated[Path, Argument(metavar="LABELS", help="The images and their true labels.")],
    protocol: Annotated[
        label_commands.Protocol, Option(help="COCO's ten IoU thresholds, or VOC's one.")
    ] = label_commands.Protocol.coco,
    overlap: Annotated[
        label_commands.Overlap, Option(help="The paper scores with pixel_iou.")
    ] = label_commands.Overlap.exact,
    changes: SetOption = None,
    rename: label_commands.RenameOption = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A new label file for the detections.")
    ] = None,
    plots: Annotated[
        Path | None, Option(metavar="DIR", help="Plot precision-recall and AP by latitude.")
    ] = None,
    device: DeviceOption = None,
    as_json: terminal.JsonOption = False,
) -> None:
    """Score a model on labelled panoramas.

    \b
    reprcnn eval model voc360/test.json --protocol voc --set model.proposals=20
    """
    if out is not None and out.exists():
        raise ValueError(f"{out}: exists already, and is not overwritten")
    if out is not None and out.suffix.lower() != ".json":
        raise ValueError(f"{out}: must end in .json; `sphgeom convert` makes other formats of it")
    settings = {
        name.removeprefix("model."): value for name, value in parse_settings(changes).items()
    }
    from sphgeom.atomic import check_writable

    for place in filter(None, (out and out.parent, plots)):
        check_writable(place)
    labels = sphgeom.read_labels(truth)
    from .loading import load
    from .scoring import detect_labeled

    detector = load(model, device=device)
    if settings:
        from .model.trained import TrainedDetector

        if not isinstance(detector, TrainedDetector):
            raise ValueError(f"{model}: --set is for a model that `reprcnn train` saved")
        detector = detector.with_settings(**settings)
    with tempfile.TemporaryDirectory() as folder:
        found = out or Path(folder, "detections.json")
        sphgeom.write_labels(detect_labeled(detector, labels), found)
        label_commands.evaluate(
            truth, found, protocol, overlap, rename=rename, plots=plots, as_json=as_json
        )


@commands.command()
@plain_errors()
@with_hardware
def experiment(
    name: Annotated[
        str, Argument(metavar="NAME", help="full, table1, table2, latitude, departures or all.")
    ],
    train: Annotated[Path, Argument(metavar="TRAIN", help="The labels to train on.")],
    test: Annotated[Path, Argument(metavar="TEST", help="The labels to score on.")],
    out: RunOption,
    recipe: RecipeOption = "paper",
    changes: SetOption = None,
    *,
    hardware: Hardware,
) -> None:
    """Run one of the paper's experiments, or all of them.

    Experiments in one DIR share their trained stages. Run again, one carries on where it stopped.

    \b
    reprcnn experiment table2 voc360/train.json voc360/test.json --out runs/voc360
    """
    settings = parse_settings(changes)
    from .training.experiments import run_experiment

    tables = run_experiment(
        name, train, test, out, recipe=recipe, settings=settings, hardware=hardware
    )
    for title, results in tables.items():
        bands = [f"{low:g} to {high:g}" for low, high in results[0].scores.by_latitude]
        rows = []
        for each in results:
            shares = (
                each.scores.ap50,
                each.paper,
                *(s.ap50 for s in each.scores.by_latitude.values()),
            )
            percents = ["-" if x is None or math.isnan(x) else f"{100 * x:.1f}" for x in shares]
            rows.append([each.name, f"{1000 * each.seconds:.0f}", *percents])
        headers = [title, "ms", "AP50", "The paper's", *bands]
        shown = None if title == "latitude" else 4
        terminal.print_table(headers[:shown], [row[:shown] for row in rows])
    if tables:
        terminal.say(f"Results: {results[0].folder}")
