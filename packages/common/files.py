"""Reading and writing small files whole."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

import sphgeom

# In MB. A real model's settings, or an image's labels, are under one.
_MOST = 16


def check_size(file: Path, most: int = _MOST) -> None:
    if (size := file.stat().st_size / 1e6) > most:
        raise ValueError(f"{file}: is {size:,.1f} MB, and the limit for such a file is {most:,} MB")


def read_text(file: Path) -> str:
    check_size(file)
    try:
        return file.read_text("utf-8-sig")
    except UnicodeError:
        raise ValueError(f"{file}: is not UTF-8 text; save it as that") from None


def read_json(
    file: Path, most: int = _MOST, each_object: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    """Python's reader, which unlike msgspec's takes a BOM, UTF-16 and NaN."""
    check_size(file, most)
    try:
        return json.loads(file.read_bytes(), object_hook=each_object)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file}: is not valid JSON: {error}") from None


def write_json(document: object, path: Path) -> None:
    with sphgeom.atomic_write(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n")
