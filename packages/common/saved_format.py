"""A saved model's `config.json`. Reading it imports no torch."""

import dataclasses
import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

import sphgeom

from .settings import checked

Config = TypeVar("Config")


def read_config(folder: Path) -> dict[str, Any]:
    try:
        document = json.loads((folder / "config.json").read_bytes())
    except ValueError as error:
        raise ValueError(f"config.json is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ValueError("config.json must hold one JSON object")
    return document


def load_config(folder: Path, package: str, newest: int, kind: type[Config]) -> Config:
    """The dataclass `kind`, from a file that `package` wrote and that has every setting."""
    document = read_config(folder)
    if document.pop("format", None) != package or "format_version" not in document:
        raise ValueError(f'config.json must have "format": "{package}" and a format_version')
    version = checked(document.pop("format_version"), int, "config.json: its format_version")
    if version < 1:
        raise ValueError(f"config.json: its format_version must be 1 or more, not {version}")
    if version > newest:
        raise ValueError(
            f"its format_version is {version}, and this {package} reads up to {newest}: upgrade it"
        )
    fields: Any = kind
    # A default in place of a lost setting, or a misspelt one passed over, would be a wrong result.
    if odd := sorted(document.keys() ^ {each.name for each in dataclasses.fields(fields)}):
        state = "has the unknown setting" if odd[0] in document else "lacks the setting"
        raise ValueError(f"config.json {state} {odd[0]}")
    return checked(document, kind, "config.json")


def save_config(folder: Path, package: str, version: int, config: object) -> None:
    document = {"format": package, "format_version": version, **msgspec.to_builtins(config)}
    write_json(document, folder / "config.json")


def write_json(document: object, path: Path) -> None:
    with sphgeom.atomic_write(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n")
