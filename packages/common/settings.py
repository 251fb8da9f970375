"""Checking settings, and changing those in nested dataclasses."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

import msgspec

Settings = TypeVar("Settings")


def checked(document: object, kind: type[Settings], source: str = "a setting is wrong") -> Settings:
    """Numbers and flags may be given as text."""
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{source}: {error}".replace("`$.", "`")) from None


def changed(settings: Settings, changes: Mapping[str, object], fixed: Collection[str]) -> Settings:
    """A checked copy with changes such as `{"model.stride": 8}`, to any but the `fixed` ones."""
    document = msgspec.to_builtins(settings)
    places = dict(_places(document))
    for name, value in changes.items():
        if name not in places:
            alike = [each for each in places if each.endswith(f".{name}")]
            alike = alike or difflib.get_close_matches(name, places, 2)
            hint = f"; did you mean {' or '.join(alike)}?" if alike else ""
            raise ValueError(f"there is no setting {name!r}{hint}")
        if name in fixed:
            raise ValueError(f"{name} cannot be set: it comes from the data or the backbone")
        places[name][name.rpartition(".")[2]] = value
    return checked(document, type(settings))


def named_recipe(recipe: Settings | str, recipes: Mapping[str, Settings]) -> Settings:
    if not isinstance(recipe, str):
        return recipe
    if recipe not in recipes:
        raise ValueError(f"the recipe must be one of {', '.join(recipes)}, not {recipe!r}")
    return recipes[recipe]


def check_min_score(min_score: float) -> None:
    if not 0 <= min_score <= 1:
        raise ValueError(f"the minimum score must be from 0 to 1, not {min_score:g}")


def _places(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name, value in document.items():
        if isinstance(value, dict):
            yield from _places(value, f"{name}.")
        else:
            yield prefix + name, document
