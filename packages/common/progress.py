"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from sphgeom import terminal

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 30


def tracked(
    items: Iterable[Item],
    description: str,
    total: int,
    *,
    done: int = 0,
    status: Callable[[], str] = str,
) -> Iterator[Item]:
    """Yields `items`, which are what is left of `total` after `done`."""
    from rich import progress
    from rich.console import Console

    on_terminal, last_line = sys.stderr.isatty(), time.monotonic()
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
        disable=not on_terminal,
    )
    with bar:
        task = bar.add_task(description, total=total, completed=done, status="")
        for count, item in enumerate(items, done + 1):
            yield item
            bar.update(task, completed=count, status=status())
            if not on_terminal and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                terminal.warn(f"{description}: {count:,} of {total:,} {status()}".rstrip())
                last_line = time.monotonic()
