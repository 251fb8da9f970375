"""A folder that belongs to one job, which alone may write to it and carry on in it."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import msgspec

from sphgeom.atomic import check_writable

from .files import read_json, write_json

_LOCK = ".lock"


def digest(value: object) -> str:
    """A short name for any settings, the same in every run."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]


def check_available(record: Path, resume: bool) -> None:
    """What `owning` can refuse without knowing the job."""
    folder = record.parent
    check_writable(folder)
    if record.exists():
        if not resume:
            raise ValueError(
                f"{folder}: holds a run already; carry on with --resume, or choose another folder"
            )
    elif _contents(folder):
        raise ValueError(f"{folder}: is not empty, and nothing in it is overwritten")


@contextmanager
def owning(record: Path, job: object, resume: bool) -> Iterator[None]:
    """Holds the folder of `record`, a file that describes `job`.

    The folder must be new or empty or, with `resume`, have the record of this very job.
    """
    folder, description = record.parent, json.loads(msgspec.json.encode(job))
    _check(record, description, resume)  # before a lock file is left in someone else's folder
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ValueError(f"{folder}: another run is working in it") from None
    try:
        _check(record, description, resume)
        is_new = not record.exists()
        write_json(description, record)
        try:
            yield
        except BaseException:
            # A job that has left nothing must not bar the folder to a corrected one.
            if is_new and _contents(folder) == [record]:
                record.unlink()
            raise
    finally:
        lock.release()


def _contents(folder: Path) -> list[Path]:
    return list(folder.glob("[!.]*"))


def _check(record: Path, description: Any, resume: bool) -> None:
    folder = record.parent
    check_available(record, resume)
    if not record.exists():
        return
    document = read_json(record)
    if not isinstance(document, dict):
        raise ValueError(f"{record}: is not the record of a run; choose another folder")
    earlier, now = _flattened(document), _flattened(description)
    if changed := [name for name in earlier | now if earlier.get(name) != now.get(name)]:
        # As JSON, so that "512" and 512 are seen to differ.
        was, wanted = (
            json.dumps(each[changed[0]], ensure_ascii=False) if changed[0] in each else "unset"
            for each in (earlier, now)
        )
        raise ValueError(
            f"{folder}: holds another run, whose {changed[0]} is {was}, not {wanted}; "
            "choose another folder"
        )


def _flattened(value: Any, path: str = "") -> dict[str, Any]:
    if not isinstance(value, dict):
        return {path.removeprefix("."): value}
    parts = (_flattened(inner, f"{path}.{name}") for name, inner in value.items())
    return {name: leaf for part in parts for name, leaf in part.items()}
