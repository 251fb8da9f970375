"""The options that the model packages' commands share. Nothing heavy is imported."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, TypeAlias

import typer
from typer import Option

from sphgeom import terminal

MinScoreOption: TypeAlias = Annotated[
    float, Option("--min-score", metavar="S", help="Leave out objects scored below this.")
]
DeviceOption: TypeAlias = Annotated[
    str | None,
    Option("--device", metavar="NAME", help="As in torch: cpu, cuda:1. [default: a GPU, if any]"),
]
ResumeOption: TypeAlias = Annotated[bool, Option("--resume", help="Carry on with the run in DIR.")]
SetOption: TypeAlias = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Change a setting. May be repeated."),
]
RunOption: TypeAlias = Annotated[Path, Option("--out", metavar="DIR", help="The run's folder.")]
AcceleratorOption: TypeAlias = Annotated[
    str, Option("--accelerator", metavar="KIND", help="auto, cpu or cuda.")
]
DevicesOption: TypeAlias = Annotated[
    int | None,
    Option("--devices", metavar="N", help="Processes on each machine. [default: one a GPU, or 1]"),
]
NodesOption: TypeAlias = Annotated[
    int, Option("--nodes", metavar="N", help="Machines, which must share DIR.")
]
PrecisionOption: TypeAlias = Annotated[
    str, Option("--precision", metavar="TYPE", help="auto, float32, bfloat16 or float16.")
]
WorkersOption: TypeAlias = Annotated[
    int | None, Option("--workers", metavar="N", help="Threads that load data for each process.")
]
CheckpointOption: TypeAlias = Annotated[
    float, Option("--checkpoint-every", metavar="SECONDS", help="How often to save the state.")
]


@contextmanager
def plain_errors() -> Iterator[None]:
    """One line for an error, or one for each of a data set's problems."""
    from .checks import DataSetError

    with terminal.one_line_errors():
        try:
            yield
        except DataSetError as error:
            for line in (f"error: {error.summary}", *(f"  {each}" for each in error.problems)):
                terminal.warn(line)
            raise typer.Exit(1) from None


def parse_settings(changes: list[str] | None) -> dict[str, object]:
    """A value is JSON, or else plain text."""
    settings: dict[str, object] = {}
    for change in changes or ():
        name, equals, text = map(str.strip, change.partition("="))
        if not (name and equals):
            raise ValueError(f"--set takes NAME=VALUE, not {change!r}")
        settings[name] = text
        with suppress(ValueError):
            settings[name] = json.loads(text)
    return settings
