"""`psnet train`, `eval`, `experiment` and `simulate`. Nothing heavy is imported until one runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer
from typer import Argument, Option

from sphgeom import terminal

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

if TYPE_CHECKING:
    from .scoring import Scores

commands = typer.Typer()

_RECIPES = "default, paper-mvoi, paper-pascal3d, small or tiny."

DataArgument: TypeAlias = Annotated[
    Path, Argument(metavar="DATA", help="MVOI's, PASCAL3D+'s or VOC's folder, or a COCO file.")
]
SplitOption: TypeAlias = Annotated[
    str, Option(metavar="NAME", help="Of a folder: train, val, all, or one of its layout's own.")
]
ViewpointsOption: TypeAlias = Annotated[
    Path | None, Option("--viewpoints", metavar="CSV", help="The table of a VOC folder's views.")
]


@commands.command("train")
@plain_errors()
@with_hardware
def train_model(
    data: DataArgument,
    out: RunOption,
    split: SplitOption = "train",
    viewpoints: ViewpointsOption = None,
    recipe: Annotated[str, Option(metavar="NAME", help=_RECIPES)] = "default",
    changes: SetOption = None,
    resume: ResumeOption = False,
    *,
    hardware: Hardware,
) -> None:
    """Train a PSNet, and save it in DIR.

    \b
    psnet train labels.json --out model
    psnet train VOCdevkit --viewpoints views.csv --recipe small --out model
    """
    settings = parse_settings(changes)
    from .data.layouts import read_data

    examples = read_data(data, split, viewpoints=viewpoints)
    from .training.runs import train

    train(examples, out, recipe=recipe, settings=settings, resume=resume, hardware=hardware)
    terminal.say(f"Model: {out}")


@commands.command("eval")
@plain_errors()
def evaluate(
    model: Annotated[str, Argument(metavar="MODEL", help="A folder, or a name on the hub.")],
    data: DataArgument,
    split: SplitOption = "val",
    viewpoints: ViewpointsOption = None,
    changes: SetOption = None,
    device: DeviceOption = None,
    as_json: terminal.JsonOption = False,
) -> None:
    """Score a model: AP50 by class and by angle, viewpoints, compactness and separation.

    \b
    psnet eval model held-out.json
    """
    settings = {n.removeprefix("model."): value for n, value in parse_settings(changes).items()}
    from .data.layouts import read_data

    examples = read_data(data, split, viewpoints=viewpoints)
    from . import scoring
    from .model.saved import load

    scores = scoring.evaluate(load(model, device=device, **settings), examples)
    if as_json:
        terminal.print_json(scores.to_dict())
        return
    rows = [(f"AP50, {name}", f"{100 * ap:.1f}") for name, ap in scores.per_class.items()]
    title = f"{scores.images:,} images, {scores.objects:,} objects"
    terminal.print_table((title, ""), [*_figures(scores).items(), *rows])


@commands.command()
@plain_errors()
@with_hardware
def experiment(
    name: Annotated[str, Argument(metavar="NAME", help="table1 to table7.")],
    data: DataArgument,
    out: RunOption,
    test: Annotated[
        Path | None, Option(metavar="DATA", help="To score on. [default: DATA's test split]")
    ] = None,
    split: SplitOption = "train",
    test_split: SplitOption = "val",
    viewpoints: ViewpointsOption = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME", help=f"{_RECIPES} [default: the paper's]")
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Runs of each row.")] = 1,
    changes: SetOption = None,
    *,
    hardware: Hardware,
) -> None:
    """Train and score the rows of one of the paper's tables.

    Experiments in one DIR share their models. Run again, one carries on where it stopped.

    \b
    psnet experiment table2 SpaceNet-MVOI --out runs/mvoi
    """
    settings = parse_settings(changes)
    from .data.layouts import read_data

    train = read_data(data, split, viewpoints=viewpoints)
    truth = read_data(test or data, test_split, viewpoints=viewpoints)
    from .training.experiments import run_experiment

    results = run_experiment(
        name, train, truth, out, recipe=recipe, settings=settings, seeds=seeds, hardware=hardware
    )
    rows = [
        {name: each.name, "Seed": str(each.seed)}
        | _figures(each.scores)
        | {f"Paper's {key}": f"{value:g}" for key, value in each.paper.items()}
        for each in results
    ]
    headers = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    terminal.print_table(headers, [[row.get(key, "-") for key in headers] for row in rows])
    terminal.say(f"Results: {out / name}.json")


@commands.command()
@plain_errors()
def simulate(
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the data set.")],
    tiles: Annotated[int, Option(metavar="N", help="Places, each seen 27 times.")] = 40,
    size: Annotated[int, Option(metavar="PIXELS", help="A tile's side, at 0.5 m.")] = 256,
    footprints: Annotated[
        Path | None, Option(metavar="GEOJSON", help="The buildings' shapes. [default: made up]")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="The same seed makes the same set.")] = 0,
) -> None:
    """Render a simulated data set in MVOI's layout, at its 27 real angles."""
    from .data import simulation

    simulation.simulate(out, tiles=tiles, size=size, footprints=footprints, seed=seed)
    terminal.say(f"Simulated data: {out}")


def _figures(scores: "Scores") -> dict[str, str]:
    shares: dict[str, float | None] = {"AP50": scores.ap50, **scores.by_band}
    if (views := scores.views) is not None:
        shares |= {"Azimuth": views.azimuth_accuracy, "Commonest azimuth": views.commonest_accuracy}
    figures = {name: f"{100 * share:.1f}" for name, share in shares.items() if share is not None}
    if views is not None:
        figures["View error"] = f"{views.median_error:.1f}°"
    spreads = {"CP": scores.compactness, "SP": scores.separation}
    return figures | {name: f"{each:.4f}" for name, each in spreads.items() if each is not None}
