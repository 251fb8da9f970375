"""Writing files so that a failure or a kill leaves the old ones whole, and no litter.

What is unfinished has a hidden name, and its writer keeps it locked. The system frees the lock when
a process dies, so the next writer in that folder can tell what is abandoned, and remove it.
"""

import errno
import os
import shutil
import socket
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from weakref import WeakValueDictionary

_PREFIX, _SUFFIX = ".sphgeom-", ".partial"
_THIS_MACHINE = f"{_PREFIX}{zlib.crc32(os.fsencode(socket.gethostname())):08x}"
# Another machine's locks may not be seen, and Windows has no such locks: there, age decides.
_ABANDONED_AFTER = 24 * 3600
# A larger folder is searched once by each process, or filling it would take quadratic time.
_SMALL_FOLDER = 100
_large_folders: set[Path] = set()

# By real path: what to tell of a finished file just before it takes that name.
before_replacing: WeakValueDictionary[str, Callable[[Path], None]] = WeakValueDictionary()


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a binary file that takes the place of `path` once the block ends without an error.

    Missing folders are made. A file that is replaced keeps its permissions, and a write-protected
    one is refused. An `OSError` names `path`, not the temporary file.
    """
    with _naming(path):
        mode = _existing_mode(path)
        if mode and not stat.S_ISREG(mode):  # a pipe or a device is written to, not replaced
            with Path(path).open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        with ExitStack() as stack:
            for partial in _hidden_names(target.parent):
                stack.callback(_remove, partial)
                file = stack.enter_context(partial.open("xb"))
                if _hold(partial, stack, file):
                    break
            if mode:
                with suppress(OSError):  # some file systems have no permissions
                    partial.chmod(stat.S_IMODE(mode) | stat.S_IRUSR | stat.S_IWUSR)
            yield file
            file.close()
            if mode:  # or a power cut could leave neither the old content nor the new
                with partial.open("r+b") as written:
                    os.fsync(written)
            if tell := before_replacing.pop(str(target), None):
                tell(partial)
            partial.replace(target)


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder in `parent`, which is made if missing, for files to be moved out of.

    It is removed after the block or, after a kill, by the next write into `parent`.
    """
    with ExitStack() as stack:
        for folder in _hidden_names(parent):
            with _naming(parent):
                folder.mkdir()
            stack.callback(_remove, folder)
            if _hold(folder, stack):
                break
        yield folder


def check_writable(folder: str | os.PathLike[str]) -> None:
    """Raises an `OSError` that names `folder` unless files can be made in it. Makes nothing."""
    path = Path(os.path.realpath(folder))
    nearest = next(each for each in (path, *path.parents) if each.exists())
    try:
        with tempfile.TemporaryFile(dir=nearest) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(folder)) from error


def _existing_mode(path: str | os.PathLike[str]) -> int:
    try:
        mode = Path(path).stat().st_mode
    except FileNotFoundError:
        return 0
    if not mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(errno.EACCES, "it is write-protected")
    return mode


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Blames `path` for an error that names no file, or a hidden one of ours."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or _THIS_MACHINE in str(error.filename)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise


def _hidden_names(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(parent)
    while True:
        yield parent / f"{_THIS_MACHINE}{os.urandom(8).hex()}{_SUFFIX}"


def _hold(path: Path, stack: ExitStack, file: BinaryIO | None = None) -> bool:
    """Locks a new file or folder. False if another writer took it for abandoned meanwhile."""
    try:
        _lock(path, stack, file)
    except BlockingIOError:
        return False
    except OSError:  # where there are no locks, nobody can find it unlocked
        pass
    return path.exists()


def _lock(path: Path, stack: ExitStack, file: BinaryIO | None = None) -> None:
    if sys.platform != "win32":
        import fcntl

        # NFS locks only a file that is open to write, and SMB then lets no other opening write.
        access = os.O_RDONLY if path.is_dir() else os.O_RDWR
        descriptor = os.dup(file.fileno()) if file else os.open(path, access)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_abandoned(parent: Path) -> None:
    names: list[str] = []
    if parent not in _large_folders:
        with suppress(OSError):
            names = os.listdir(parent)  # noqa: PTH208 - several times faster than making paths
    if len(names) > _SMALL_FOLDER:
        _large_folders.add(parent)
    for name in names:
        if name.startswith(_PREFIX) and name.endswith(_SUFFIX):
            with suppress(OSError), ExitStack() as stack:
                _lock(path := parent / name, stack)
                if (name.startswith(_THIS_MACHINE) and sys.platform != "win32") or _is_old(path):
                    _remove(path)


def _is_old(path: Path) -> bool:
    last_written = max(each.stat().st_mtime for each in (path, *path.rglob("*")))
    return time.time() - last_written > _ABANDONED_AFTER


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
