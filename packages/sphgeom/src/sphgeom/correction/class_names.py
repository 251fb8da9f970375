"""The classes behind the numbers and names that a labelling tool gives back."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from ..labels.formats.yolo import LISTS_NAMES, names_in
from ..labels.names import tidy
from .record import ExportRecord

_Names = dict[int, str]
# Folders of labels whose list of classes is one further up. The second is CVAT's.
_INSIDE_A_DATA_SET = re.compile("labels|obj_.*_data")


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
        self._written = record.class_list
        self._found: dict[Path, dict[Path, _Names] | ValueError] = {}

    def names_for(self, folder: Path, top: Path) -> _Names:
        """The nearest list up to `top`, or else the export's.

        A tool rewrites only one of an export's lists, so one that has changed comes first.
        """
        return next(iter(self._changed(folder, top).values()), self.exported)

    def names_for_unchanged(self, folder: Path, top: Path, resaved: bool) -> _Names:
        """For a file that is as it was exported, a list may rename classes but not renumber them.

        labelImg puts its own list beside the files, and rewrites only those that are saved. So
        where some were `resaved`, that list says nothing of the others.
        """
        for file, names in self._changed(folder, top).items():
            if not (resaved and file.parent == folder) and names.keys() == self.exported.keys():
                ousted = {name for number, name in self.exported.items() if names[number] != name}
                if ousted.isdisjoint(names.values()):
                    return names
        return self.exported

    def _changed(self, folder: Path, top: Path) -> dict[Path, _Names]:
        if folder not in self._found:
            way_up = [each for each in (folder, *folder.parents) if each.is_relative_to(top)]
            if _INSIDE_A_DATA_SET.fullmatch(top.name):  # as `labels`, or as `train/labels`
                way_up += top.parents[: 2 if top.parent.name in ("train", "valid", "test") else 1]
            elif top.parent.name == "labels":
                way_up += top.parents[:2]
            try:
                lists = self._lists(way_up) or self._lists([self.export / "labels", self.export])
                self._found[folder] = {k: v for k, v in lists.items() if v != self.exported}
            except ValueError as error:
                self._found[folder] = error
        if isinstance(found := self._found[folder], ValueError):
            raise ValueError(str(found))
        return found

    def _lists(self, folders: list[Path]) -> dict[Path, _Names]:
        lists = {}
        for folder in folders:
            for file in sorted(folder.glob("*")):
                is_list = LISTS_NAMES.fullmatch(file.name) or file.name.lower() == "labels.txt"
                if not (is_list and file.is_file()):
                    continue
                if names := names_in(file):
                    known = known_names(names.values(), list(self.exported.values()))
                    lists[file] = {
                        number: self.exported[number]
                        if name == self._written.get(number)
                        else known[name]
                        for number, name in names.items()
                    }
                elif self.exported and file.suffix.lower() not in (".yaml", ".yml"):
                    raise ValueError(f"{file.name} is empty, so the class numbers mean nothing")
            if lists and folder != self.export / "labels":
                break
        return lists
