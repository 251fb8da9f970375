"""The `reprcnn` command. What is slow to import is imported by the command that needs it."""

import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from sphgeom import terminal

from ._common.options import DeviceOption, MinScoreOption
from ._common.summaries import print_counts
from .defaults import DEFAULT_EVERY, DEFAULT_MIN_SCORE, DEFAULT_MODEL
from .team import under_torchrun
from .training_cli import commands

if TYPE_CHECKING:
    from .folders import Finished, Run

app = terminal.make_app("reprcnn", "Find objects in 360° images.")
app.add_typer(commands)

ModelOption: TypeAlias = Annotated[
    str,
    typer.Option(
        "--model", metavar="NAME", help="A folder from `reprcnn train`, or a transformers detector."
    ),
]
OutOption: TypeAlias = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="The folder for labels.json and the pictures.")
]


class Eye(StrEnum):
    left = "left"
    right = "right"


@app.command()
@terminal.one_line_errors()
def detect(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Panoramas, videos, or folders of them."),
    ],
    model: ModelOption = DEFAULT_MODEL,
    min_score: MinScoreOption = DEFAULT_MIN_SCORE,
    out: OutOption = Path("detections"),
    extent: terminal.ExtentOption = None,
    device: DeviceOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Skip all that labels.json has, whatever has changed.")
    ] = False,
    every: Annotated[
        float | None,
        typer.Option(
            "--every",
            metavar="SECONDS",
            help=f"Between a video's frames; 0 takes all. [default: {DEFAULT_EVERY:g}]",
        ),
    ] = None,
    eye: Annotated[Eye | None, typer.Option("--eye", help="Of a stereo video.")] = None,
    video: Annotated[
        bool, typer.Option("--video", help="Draw a video's frames as an MP4.")
    ] = False,
) -> None:
    """Find the objects in panoramas and 360° videos.

    Writes DIR/labels.json and a picture of each input with its objects outlined. A later run into
    the same folder adds to them: it skips what is done, unless the model, the settings or the file
    changed, and keeps what you have corrected. Under torchrun, the processes share the work.

    \b
    reprcnn detect street.jpg
    reprcnn detect survey/ --min-score 0.8 --out found
    reprcnn detect clip.mp4 --every 0.5 --video
    torchrun --nproc-per-node gpu -m reprcnn detect survey/
    """
    from .folders import detect_files

    distributed = under_torchrun()
    run = detect_files(
        inputs,
        out,
        model=model,
        min_score=min_score,
        extent=extent,
        device=device,
        resume=resume,
        every=every,
        eye=eye.value if eye else None,
        video=video,
        distributed=distributed,
    )
    if not distributed or os.environ["RANK"] == "0":
        _report(run)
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


def _report(run: "Run") -> None:
    results = run.done + run.earlier
    print_counts([(_name(each), each.counts, each.picture.name) for each in results], "Picture")
    if results:
        one = len(results) == 1
        terminal.say(f"Picture: {results[0].picture}" if one else f"Pictures: {run.labels.parent}")
    if run.skipped:
        terminal.say(f"Skipped, as already done: {run.skipped:,}")
    if run.corrected:
        terminal.say(f"Kept, as corrected by hand: {run.corrected:,}")
    if results or run.skipped:
        terminal.say(f"Labels: {run.labels}")


def _name(result: "Finished") -> str:
    frames = f" ({result.frames:,} frame{'s' * (result.frames != 1)})" if result.frames else ""
    return f"{result.source}{frames}"
