"""A zip file from a labelling tool, as a folder."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..terminal import describe_error

_FAULTS = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError)


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file or folder itself or, of a zip file, its contents."""
    path.stat()
    if path.is_dir() or path.suffix.lower() != ".zip":
        yield path.resolve()
        return
    with tempfile.TemporaryDirectory() as folder:
        try:
            with zipfile.ZipFile(path) as archive:
                members = archive.infolist()
                if sum(member.file_size for member in members) > shutil.disk_usage(folder).free:
                    raise ValueError(f"there is no room in {Path(folder).parent}")
                for member in members:  # as Windows PowerShell writes them
                    member.filename = member.filename.replace("\\", "/")
                archive.extractall(folder, [member for member in members if member.filename])
        except (*_FAULTS, OSError, ValueError) as error:
            raise ValueError(f"{path}: it cannot be unpacked: {describe_error(error)}") from None
        yield Path(folder).resolve()
