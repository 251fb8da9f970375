"""The `reprcnn` command. What is slow to import is imported by the command that needs it."""

from collections import Counter
from pathlib import Path
from typing import Annotated, TypeAlias

import typer

from sphgeom import terminal

from ._common.options import DeviceOption
from .defaults import DEFAULT_MIN_SCORE, DEFAULT_MODEL
from .training_cli import commands

app = terminal.make_app("reprcnn", "Find objects in 360° images.")
app.add_typer(commands)

# The table stays short however many files there are.
_ROWS = 20
_CLASSES = 8

ModelOption: TypeAlias = Annotated[
    str,
    typer.Option(
        "--model", metavar="NAME", help="A folder from `reprcnn train`, or a transformers detector."
    ),
]
MinScoreOption: TypeAlias = Annotated[
    float, typer.Option("--min-score", metavar="S", help="Leave out objects scored below this.")
]
OutOption: TypeAlias = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="The folder for labels.json and the pictures.")
]


@app.command()
@terminal.one_line_errors()
def detect(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Panoramas, or folders of them.")
    ],
    model: ModelOption = DEFAULT_MODEL,
    min_score: MinScoreOption = DEFAULT_MIN_SCORE,
    out: OutOption = Path("detections"),
    extent: terminal.ExtentOption = None,
    device: DeviceOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Skip the images that are already in labels.json.")
    ] = False,
) -> None:
    """Find the objects in panoramas.

    Writes DIR/labels.json and a picture of each input with its objects outlined. A later run into
    the same folder adds to them.

    \b
    reprcnn detect street.jpg
    reprcnn detect survey/ --min-score 0.8 --out found
    """
    from .folders import detect_files

    run = detect_files(
        inputs, out, model=model, min_score=min_score, extent=extent, device=device, resume=resume
    )
    rows: list[tuple[object, ...]] = [
        (done.source, _summary(done.counts), done.picture.name, done.counts.total())
        for done in run.done[:_ROWS]
    ]
    if rest := run.done[_ROWS:]:
        counts = sum((done.counts for done in rest), Counter[str]())
        rows.append((f"and {len(rest):,} more", _summary(counts), "", counts.total()))
    if rows:
        terminal.print_table(("Image", "Found", "Picture", "Objects"), rows, text_columns=3)
        terminal.say(f"Picture: {run.done[0].picture}" if len(rows) == 1 else f"Pictures: {out}")
    if run.skipped:
        terminal.say(f"Skipped, as already done: {run.skipped:,}")
    if rows or run.skipped:
        terminal.say(f"Labels: {run.labels}")
    if run.errors:
        raise typer.Exit(1)


@app.command()
@terminal.one_line_errors()
def demo(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Your own panorama.")
    ] = None,
    model: ModelOption = DEFAULT_MODEL,
    min_score: MinScoreOption = DEFAULT_MIN_SCORE,
    out: OutOption = Path("demo"),
    extent: terminal.ExtentOption = None,
    device: DeviceOption = None,
) -> None:
    """Find the objects in a made-up panorama, or in FILE.

    The panorama is made of photographs: one lies across the seam, and one is near a pole.
    """
    from .sample import write_sample

    detect([file or write_sample(out)], model, min_score, out, extent, device)


def _summary(counts: Counter[str]) -> str:
    """`3 person, 1 car`."""
    commonest = [f"{count} {name}" for name, count in counts.most_common(_CLASSES)]
    return ", ".join(commonest + ["..."] * (len(counts) > _CLASSES)) or "nothing"
