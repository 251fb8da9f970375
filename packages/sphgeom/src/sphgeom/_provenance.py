"""The hidden record, in a folder of results, of which input each came from."""

import json
import os
import threading
import zlib
from contextlib import suppress
from pathlib import Path

from ._suffixes import IMAGE_FORMATS, VIDEOS
from .atomic import before_replacing

Owner = tuple[str, str]  # of a result: its command and its source

_RECORD = ".sphgeom-results"
_appending = threading.Lock()


def recorded_results(folder: Path) -> dict[str, tuple[Owner, str]]:
    """The owner and the note of each result in `folder` that is still as it was written."""
    versions: dict[str, dict[int | None, tuple[Owner, str]]] = {}
    with suppress(OSError):
        for line in (folder / _RECORD).read_bytes().splitlines():
            with suppress(ValueError, TypeError, RecursionError):  # a line cut short by a kill
                name, mark, command, source, *note = json.loads(line)
                entry = (str(command), str(source)), "".join(note)
                versions.setdefault(str(name), {})[mark] = entry
    marks = ((name, _fingerprint(folder / name, name)) for name in versions)
    return {
        name: versions[name][mark]
        for name, mark in marks
        if mark is not None and mark in versions[name]
    }


class PlannedResult:
    """A file yet to be written. `atomic_write` records it first, so a kill leaves no stray."""

    def __init__(self, path: Path, owner: Owner) -> None:
        self.path, self.owner, self.before, self.recorded = path, owner, _stamp(path), False
        before_replacing[os.path.realpath(path)] = self

    def __call__(self, content: Path, note: str = "") -> None:
        line = json.dumps(
            [self.path.name, _fingerprint(content, self.path.name), *self.owner, note]
        )
        with _appending, (self.path.parent / _RECORD).open("a", encoding="ascii") as file:
            file.write(f"\n{line}")
        self.recorded = True

    def record(self, note: str) -> None:
        """Adds a note, or records a file that was written some other way."""
        if (note or not self.recorded) and _stamp(self.path) not in (None, self.before):
            self(self.path, note)


def _stamp(path: Path) -> tuple[int, ...] | None:
    """A file's size, and what else changes when it is written."""
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ino
    return None


def _fingerprint(content: Path, name: str) -> int | None:
    """An edit changes a compressed image's or video's size, but often not a label file's."""
    suffix = Path(name).suffix.lower()
    with suppress(OSError, ValueError):
        if suffix in IMAGE_FORMATS or suffix in VIDEOS:
            return content.stat().st_size
        return zlib.crc32(content.read_bytes())
    return None
