"""The classes behind the numbers and names that a labelling tool gives back."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from ..labels.formats.yolo import LISTS_NAMES, names_in
from ..labels.names import tidy
from .record import ExportRecord


def known_names(listed: Collection[str], classes: Sequence[str]) -> dict[str, str]:
    """What each name in a tool's list stands for: one of `classes` or, if it is new, itself.

    Tools change case and spaces, and one that was given no names calls the classes by number.
    """
    absent = set(classes).difference(listed)
    looks = Counter(map(_looks, absent))
    by_looks = {_looks(name): name for name in absent if looks[_looks(name)] == 1}
    if len(absent) == len(classes):
        by_looks = {str(number): name for number, name in enumerate(classes)} | by_looks
    exact = set(classes)
    return {name: name if name in exact else by_looks.get(_looks(name), name) for name in listed}


def _looks(name: str) -> str:
    return re.sub(r"[ _-]+", " ", tidy(name).casefold())


class ClassLists:
    """The list of classes that holds for each folder of YOLO files."""

    def __init__(self, record: ExportRecord, export: Path) -> None:
        self.exported, self.export = dict(enumerate(record.labels.classes)), export
        self._found: dict[Path, dict[int, str]] = {}

    def names_for(self, folder: Path, top: Path) -> dict[int, str]:
        """The nearest list up to `top`, or else the export's.

        A tool rewrites only one of an export's lists, so one that has changed comes first.
        """
        if folder not in self._found:
            way_up = [each for each in (folder, *folder.parents) if each.is_relative_to(top)]
            if top.name == "labels":  # of a data set, as `labels` or as `train/labels`
                way_up += top.parents[: 2 if top.parent.name in ("train", "valid", "test") else 1]
            elif top.parent.name == "labels":
                way_up += top.parents[:2]
            lists = self._lists(way_up) or self._lists([self.export / "labels", self.export])
            self._found[folder] = next((n for n in lists if n != self.exported), self.exported)
        return self._found[folder]

    def renumbers(self, names: dict[int, str]) -> bool:
        """Whether a list does more than give some of the exported classes new names."""
        ousted = {name for number, name in self.exported.items() if names.get(number) != name}
        return names.keys() != self.exported.keys() or not ousted.isdisjoint(names.values())

    def _lists(self, folders: list[Path]) -> list[dict[int, str]]:
        lists = []
        for folder in folders:
            for file in sorted(folder.glob("*")):
                is_list = LISTS_NAMES.fullmatch(file.name) or file.name.lower() == "labels.txt"
                if is_list and self.exported and not file.stat().st_size:
                    raise ValueError(f"{file.name} is empty, so the class numbers mean nothing")
                if is_list and (names := names_in(file)):
                    known = known_names(names.values(), list(self.exported.values()))
                    lists.append({number: known[name] for number, name in names.items()})
            if lists and folder != self.export / "labels":
                break
        return lists
