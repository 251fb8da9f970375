"""What every command shares: the app, common options, and printing in which text stays text.

Importing this loads neither NumPy nor Rich, so that `--help` is quick.
"""

import atexit
import gc
import json
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, TextIO, TypeAlias

import typer

ExtentOption: TypeAlias = Annotated[
    tuple[float, float, float, float] | None,
    typer.Option(
        "--extent",
        metavar="W S E N",
        help="The degrees that each image covers: west, south, east, north. Overrides GPano tags.",
    ),
]
JsonOption: TypeAlias = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON, for scripts.")
]


def make_app(package: str, summary: str) -> typer.Typer:
    """An app with `--version`, `-h` and plain help, which starts faster than Rich's."""
    app = typer.Typer(
        name=package,
        help=summary,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )

    def print_version(wanted: bool) -> None:
        if wanted:
            from importlib.metadata import version

            say(f"{package} {version(package)}")
            raise typer.Exit

    option = typer.Option("--version", callback=print_version, help="Show the version and exit.")

    @app.callback()
    def main(context: typer.Context, version: Annotated[bool, option] = False) -> None:
        context.with_resource(one_line_warnings())
        # Collections would spend 0.2 s on the objects that imports make, most of it at exit.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)

    return app


def printable(text: object, stream: TextIO | None = None) -> str:
    """`text` on one line, with control codes, and what `stream` cannot encode, spelt out."""
    encoding = (stream or sys.stdout).encoding or "utf-8"
    line = "".join(ascii(c)[1:-1] if c < " " or "\x7f" <= c <= "\x9f" else c for c in str(text))
    return line.encode(encoding, "backslashreplace").decode(encoding)


def say(text: object) -> None:
    """Prints one line of results."""
    print(printable(text), flush=True)


def warn(text: object) -> None:
    """Prints one line on standard error, where it cannot spoil `--json`."""
    print(printable(text, sys.stderr), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    """Prints `value` as JSON, with paths as strings."""
    print(json.dumps(value, indent=1, default=str, allow_nan=False))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, text_columns: int = 1
) -> None:
    """Prints a table whose first `text_columns` align left, and the others right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, header in enumerate(headers):
        justify_left = index < text_columns
        table.add_column(
            printable(header), justify="left" if justify_left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(printable, row))
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def describe_error(error: BaseException) -> str:
    """The error as one line, naming its file if it has one."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    message = " ".join(str(error).splitlines())
    expected = isinstance(error, ValueError | OSError | ImportError)
    return message if expected else f"{type(error).__name__}: {message}"


@contextmanager
def one_line_warnings() -> Iterator[list[str]]:
    """Prints each warning as one line, and collects them. Every command runs within one."""
    messages: list[str] = []

    def show(message: object, *_: object, **__: object) -> None:
        messages.append(str(message))
        warn(f"warning: {message}")

    with warnings.catch_warnings():
        # Pillow's are about damaged files, which get an error of their own if it matters.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        warnings.showwarning = show
        yield messages


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Ends the command with one line and status 1 on bad input. Also works as a decorator."""
    try:
        yield
    except BrokenPipeError:  # as from `| head`, which Typer ends quietly
        raise
    except KeyboardInterrupt:
        warn("interrupted")
        raise
    except (ValueError, OSError, ImportError, MemoryError) as error:
        warn(f"error: {describe_error(error)}")
        raise typer.Exit(1) from None
