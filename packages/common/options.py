"""The options that the model packages' commands share. Nothing heavy is imported."""

import functools
import inspect
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer
from typer import Option

from sphgeom import terminal

from .training.hardware import Hardware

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

_HARDWARE_OPTIONS = {
    "accelerator": Option(metavar="KIND", help="auto, cpu or cuda."),
    "devices": Option(metavar="N", help="Processes on each machine. [default: one a GPU, or 1]"),
    "nodes": Option(metavar="N", help="Machines, which must share DIR."),
    "precision": Option(metavar="TYPE", help="auto, float32, bfloat16 or float16."),
    "workers": Option(metavar="N", help="Threads that load data for each process."),
    "checkpoint_seconds": Option(
        "--checkpoint-every", metavar="SECONDS", help="How often to save the state."
    ),
}


def with_hardware(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command an option for each field of `Hardware`, and passes them as its `hardware`."""
    own = [
        each for each in inspect.signature(command).parameters.values() if each.name != "hardware"
    ]
    added = [
        each.replace(annotation=Annotated[each.annotation, _HARDWARE_OPTIONS[name]])
        for name, each in inspect.signature(Hardware).parameters.items()
    ]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        hardware = Hardware(**{each.name: given.pop(each.name) for each in added})
        command(**given, hardware=hardware)

    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    return run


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
        except RuntimeError as error:
            # torch's, of a GPU and of the CPU. Only the first has a class of its own.
            if not re.search("out of memory|can't allocate memory|bad_alloc", str(error)):
                raise
            raise ValueError(
                "there is not enough memory; choose a smaller batch, input size or model"
            ) from None


def parse_settings(changes: list[str] | None) -> dict[str, object]:
    """A value is JSON, or else plain text."""
    settings: dict[str, object] = {}
    for change in changes or ():
        name, equals, text = map(str.strip, change.partition("="))
        if not (name and equals):
            raise ValueError(f"--set takes NAME=VALUE, not {change!r}")
        settings[name] = text
        with suppress(ValueError, RecursionError):
            settings[name] = json.loads(text)
    return settings
