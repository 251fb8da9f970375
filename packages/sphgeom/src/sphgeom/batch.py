"""Running a command over files and folders, so that one bad file stops nothing and none is lost.

A folder of results holds a hidden record of which input each came from. By it a second run replaces
its own results and nothing else, and does not take them for inputs.
"""

import errno
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import Literal, TypeVar

from ._provenance import Owner, PlannedResult, recorded_results
from ._suffixes import IMAGE_FORMATS, RAW_CAMERAS, VIDEOS
from .atomic import check_writable
from .terminal import describe_error, printable, warn

Result = TypeVar("Result")
# When a folder's videos are inputs: "alone" is when it has no images.
Videos = Literal["never", "alone", "always"]

MAX_FILES = 10**6
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def _is_pipe(path: Path) -> bool:
    """Opening one would wait for ever."""
    with suppress(OSError):
        return path.is_fifo()
    return False


def _files_under(top: Path, videos: Videos, on_error: Callable[[OSError], None]) -> list[Path]:
    # A camera's raw files are listed so that they get their message.
    suffixes = {*IMAGE_FORMATS, *RAW_CAMERAS, *(() if videos == "never" else VIDEOS)}
    files: list[Path] = []
    results_on_top = []
    for parent, folders, names in os.walk(top, onerror=on_error):
        if len(files) > MAX_FILES:
            return files
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        results = recorded_results(Path(parent))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.suffix.lower() in suffixes and not _is_pipe(path):
                if path.name not in results:
                    files.append(path)
                elif path.parent == top:
                    results_on_top.append(path)
    # Whoever names a folder of nothing but results means to work on them.
    files = files or results_on_top
    images = [path for path in files if path.suffix.lower() not in VIDEOS]
    return images if images and videos == "alone" else files


def _folded(name: str) -> str:
    """A name as the file systems of macOS and Windows compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def relative_to(folder: Path, source: Path) -> str:
    """An input as seen from its results, so that a record of it holds when both are moved."""
    absolute = os.path.realpath(source)
    with suppress(ValueError):  # another drive
        return os.path.relpath(absolute, os.path.realpath(folder))
    return absolute


def refuse_to_overwrite(
    target: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]]
) -> None:
    """Raises `ValueError` if `target` is one of `inputs`, under whatever name."""
    if Path(target).exists() and any(
        Path(path).exists() and Path(path).samefile(target) for path in inputs
    ):
        raise ValueError(f"{target}: is an input, which is never overwritten")


@contextmanager
def _progress(total: int) -> Iterator[Callable[[int, Path], None]]:
    if total < 2 or not sys.stderr.isatty():  # Rich takes 25 ms to import
        yield lambda *_: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, source: bar.update(
            task, completed=done, description=printable(source.name, sys.stderr)
        )


class Batch:
    """One run of `command` over `inputs`, with its results in the folder `out`.

    Folders are searched, with their subfolders, for images; a file is taken whatever its name, and
    once however often it is named. `out` may instead name an image file, if there is one result.
    `companion` is a file that goes into every result: with another, the results are others.
    Where several files make one source, `stand_in` maps each to the one that stands for them.
    `videos` says when those in a folder are inputs too.
    """

    def __init__(
        self,
        inputs: Iterable[str | os.PathLike[str]],
        out: str | os.PathLike[str],
        command: str,
        *,
        companion: Path | None = None,
        stand_in: Callable[[Path], Path] | None = None,
        videos: Videos = "never",
    ) -> None:
        self.out, self.command = Path(out), command
        self.errors: list[dict[str, str]] = []
        self._inputs: set[str] = set()
        found = (file for path in map(Path, inputs) for file in self._expand(path, videos))
        files = list(islice(found, MAX_FILES + 1))
        if len(files) > MAX_FILES:
            raise ValueError(f"the inputs are over the limit of {MAX_FILES:,} files for one run")
        unique: dict[str, Path] = {}
        for file in files:
            self.protect(file)
            source = stand_in(file) if stand_in else file
            unique.setdefault(os.path.realpath(source), source)
        self.sources = list(unique.values())

        self._file_suffixes = {*IMAGE_FORMATS, *(() if videos == "never" else VIDEOS)}
        self.out_is_file = self.out.suffix.lower() in self._file_suffixes and not self.out.is_dir()
        self.folder = self.out.parent if self.out_is_file else self.out
        if self.out_is_file and len(self.sources) > 1:
            raise ValueError(f"{self.out}: is one file, for {len(unique)} inputs; name a folder")
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"{self.folder}: is a file, so results cannot go in it")
        if companion is not None:
            self.protect(companion)
            self.command += f" {relative_to(self.folder, companion)}"
        self._earlier: dict[Owner, set[str]] = {}
        self._recorded = recorded_results(self.folder)
        for name, (owner, _) in self._recorded.items():
            self._earlier.setdefault(owner, set()).add(name)
        self._numbers: dict[tuple[str, ...], Iterator[int]] = {}
        self._present = {_folded(path.name) for path in self.folder.glob("*")}
        self._given: set[str] = set()
        self._unrecorded: dict[Path, list[PlannedResult]] = {}

    def _expand(self, path: Path, videos: Videos) -> list[Path]:
        if not os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, it never raises
            return [path]
        files = _files_under(path, videos, lambda error: self.fail(Path(error.filename), error))
        if not files:
            cause = "the folder holds no JPEG, PNG, TIFF, WebP or BMP image"
            self.fail(path, ValueError(cause if videos == "never" else f"{cause}, and no video"))
        return files

    def protect(self, path: str | os.PathLike[str]) -> None:
        """Counts one more file as an input, which no result may replace."""
        self._inputs.add(os.path.realpath(path))

    def output(
        self, source: Path, *, suffix: str | None = None, tag: str = "", stem: str | None = None
    ) -> Path:
        """Where to write a result of `source`: `STEM[-N][TAG]SUFFIX` in the folder of results.

        `-N` is added when the name is an input's, another result's or any file's but this command's
        own earlier result for `source`. Without `suffix`, JPEG and TIFF stay so and the rest
        become PNG.
        """
        return self.outputs(source, [tag], suffix=suffix, stem=stem)[0]

    def outputs(
        self,
        source: Path,
        tags: Sequence[str],
        *,
        suffix: str | None = None,
        stem: str | None = None,
    ) -> list[Path]:
        """As `output`, for results that belong together and so share their `-N`."""
        owner = self.command, relative_to(self.folder, source)
        if suffix is None:
            kept = IMAGE_FORMATS.get(source.suffix.lower()) in ("JPEG", "TIFF")
            suffix = source.suffix.lower() if kept else ".png"
        if self.out_is_file and suffix in self._file_suffixes:
            paths = [self._named_file(len(tags))]
        else:
            paths = self._free_paths(stem or source.stem, [tag + suffix for tag in tags], owner)
        self._given.update(_folded(path.name) for path in paths)
        self._unrecorded.setdefault(source, []).extend(PlannedResult(p, owner) for p in paths)
        return paths

    def _named_file(self, results: int) -> Path:
        if results > 1:
            raise ValueError(f"{self.out}: is one file, for {results} results; name a folder")
        refuse_to_overwrite(self.out, self._inputs)
        return self.out

    def _free_paths(self, stem: str, endings: list[str], owner: Owner) -> list[Path]:
        own = self._earlier.get(owner, set())
        earlier_stems = sorted(name.removesuffix(endings[0]) for name in own)
        # The count is resumed, or a thousand inputs of one name would cost a million tries.
        numbers = self._numbers.setdefault((_folded(stem), *endings), count(1))
        stems = chain(
            (each for each in earlier_stems if re.fullmatch(rf"{re.escape(stem)}(-\d+)?", each)),
            (stem if number == 1 else f"{stem}-{number}" for number in numbers),
        )
        choices = ([self.folder / (each + ending) for ending in endings] for each in stems)
        return next(paths for paths in choices if all(self._is_free(path, own) for path in paths))

    def _is_free(self, path: Path, own: set[str]) -> bool:
        if _folded(path.name) in self._given or os.path.realpath(path) in self._inputs:
            return False
        return _folded(path.name) not in self._present or path.name in own

    def earlier_note(self, output: Path) -> str | None:
        """What an earlier run noted of a result, or `None` if it is not there as it was written."""
        return self._recorded[output.name][1] if output.name in self._recorded else None

    def record(self, source: Path | None = None, note: str = "") -> None:
        """Notes the written results of `source`, or of all, as ours. `run` and `finish` do so."""
        sources = list(self._unrecorded) if source is None else [source]
        for each in sources:
            for result in self._unrecorded.pop(each, []):
                result.record(note)

    def fail(self, source: Path, error: BaseException) -> None:
        """Prints one line that names `source` and the cause, and counts the failure."""
        message = describe_error(error)
        if not message.startswith(f"{source}: "):
            message = f"{source}: {message}"
        self.errors.append({"input": str(source), "error": message})
        warn(f"error: {message}")

    def run(self, work: Callable[[Path], Result]) -> Iterator[tuple[Path, Result]]:
        """Yields each source on which `work` succeeds, with its result, and shows progress.

        A folder that cannot be written is refused first. A full disk ends the run.
        """
        if self.sources:
            check_writable(self.folder)
        with _progress(len(self.sources)) as show:
            for done, source in enumerate(self.sources):
                show(done, source)
                try:
                    result = work(source)
                    self.record(source)
                except Exception as error:  # whatever one file does, the others are still done
                    self.fail(source, error)
                    if isinstance(error, OSError) and error.errno in _NO_ROOM:
                        self.errors += [
                            {"input": str(left), "error": f"{left}: not done, for lack of room"}
                            for left in self.sources[done + 1 :]
                        ]
                        return
                else:
                    yield source, result

    def finish(self) -> None:
        """Exits with status 1 if any input failed."""
        self.record()
        if self.errors:
            raise SystemExit(1)
