"""The `psnet` command. What is slow to import is imported by the command that needs it."""

from pathlib import Path
from typing import Annotated, TypeAlias

import typer
from typer import Argument, Option

from sphgeom import terminal

from ._common.options import DeviceOption, MinScoreOption, plain_errors
from ._common.summaries import print_counts
from .defaults import DEFAULT_MIN_SCORE
from .training_cli import commands

app = terminal.make_app("psnet", "Find objects, and the angle that each is seen from.")
app.add_typer(commands)

ModelOption: TypeAlias = Annotated[
    str, Option("--model", metavar="DIR", help="A folder from `psnet train`, or a name on the hub.")
]
ViewOption: TypeAlias = Annotated[
    tuple[float, float] | None,
    Option("--view", metavar="AZ EL", help="The images' view, for a model that is given it."),
]
OffNadirOption: TypeAlias = Annotated[
    float | None,
    Option("--off-nadir", metavar="DEG", help="As --view 0 DEG. Negative facing south."),
]
BandsOption: TypeAlias = Annotated[
    tuple[int, int, int] | None,
    Option("--bands", metavar="R G B", help="A GeoTIFF's red, green and blue bands, from 1."),
]
WhiteOption: TypeAlias = Annotated[
    float | None,
    Option("--white", metavar="VALUE", help="A GeoTIFF's white. [default: the model's, or 255]"),
]


@app.command()
@plain_errors()
def detect(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Photographs, GeoTIFFs, or folders of them.")
    ],
    model: ModelOption,
    view: ViewOption = None,
    off_nadir: OffNadirOption = None,
    min_score: MinScoreOption = DEFAULT_MIN_SCORE,
    out: Annotated[Path, Option(metavar="DIR", help="For the results.")] = Path("detections"),
    bands: BandsOption = None,
    white: WhiteOption = None,
    device: DeviceOption = None,
) -> None:
    """Find the objects in photographs, or in GeoTIFFs of any size.

    A GeoTIFF gets a GeoJSON file. A photograph gets a COCO file and a picture.

    \b
    psnet detect street.jpg --model cars
    psnet detect city.tif --model buildings --off-nadir -25
    """
    seen_from = _view(view, off_nadir)
    from .folders import detect_files
    from .model.saved import load

    network = load(model, device=device)
    run = detect_files(
        network, inputs, out, view=seen_from, min_score=min_score, bands=bands, white=white
    )
    print_counts([(each.source, each.counts, each.labels) for each in run.done], "Labels")
    if run.errors:
        raise typer.Exit(1)


@app.command()
@plain_errors()
def explain(
    image: Annotated[Path, Argument(metavar="IMAGE", help="A photograph or a GeoTIFF.")],
    model: ModelOption,
    view: ViewOption = None,
    off_nadir: OffNadirOption = None,
    box: Annotated[
        tuple[float, float, float, float] | None,
        Option(metavar="X0 Y0 X1 Y1", help="The object, in pixels. [default: the best detection]"),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A PNG file. [default: a new IMAGE-views.png here]"),
    ] = None,
    bands: BandsOption = None,
    white: WhiteOption = None,
    device: DeviceOption = None,
) -> None:
    """Draw how strongly each view's features respond.

    \b
    psnet explain street.jpg --model cars
    """
    seen_from = _view(view, off_nadir)
    picture = out or Path(f"{image.stem}-views.png")
    if out is None and picture.exists():
        raise ValueError(f"{picture}: exists already; to replace it, name it with --out")
    from . import explanation
    from .model.saved import load

    network = load(model, device=device)
    explanation.explain(network, image, picture, view=seen_from, box=box, bands=bands, white=white)
    terminal.say(f"Picture: {picture}")


def _view(view: tuple[float, float] | None, off_nadir: float | None) -> tuple[float, float] | None:
    if view is not None and off_nadir is not None:
        raise ValueError("give --view or --off-nadir, not both")
    return view if off_nadir is None else (0, off_nadir)
