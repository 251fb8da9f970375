"""A saved model's `config.json`. Reading it imports no torch."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from .files import read_json, write_json
from .settings import checked

Config = TypeVar("Config")


def read_config(folder: Path) -> dict[str, Any]:
    document = read_json(folder / "config.json")
    if not isinstance(document, dict):
        raise ValueError("config.json must hold one JSON object")
    return document


def load_config(
    folder: Path,
    package: str,
    newest: int,
    kind: type[Config],
    added: Mapping[int, Mapping[str, object]] | None = None,
) -> Config:
    """The dataclass `kind`, from a file that `package` wrote and that has every setting.

    `added` has each later version's new settings, with the values that an earlier model takes.
    """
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
    for since, settings in (added or {}).items():
        if version < since:
            document = {**settings, **document}
    fields: Any = kind
    # A default in place of a lost setting, or a misspelt one passed over, would be a wrong result.
    if odd := sorted(document.keys() ^ {each.name for each in dataclasses.fields(fields)}):
        state = "has the unknown setting" if odd[0] in document else "lacks the setting"
        raise ValueError(f"config.json {state} {odd[0]}")
    return checked(document, kind, "config.json")


def save_config(folder: Path, package: str, version: int, config: object) -> None:
    document = {"format": package, "format_version": version, **msgspec.to_builtins(config)}
    write_json(document, folder / "config.json")
