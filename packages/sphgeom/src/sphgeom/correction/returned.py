"""Finding the views among the files that a labelling tool gives back, and reading their boxes."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .._checks import Floats, Size
from .._suffixes import IMAGE_FORMATS
from ..labels.formats.coco import read_flat
from ..labels.formats.folders import files_under
from ..labels.formats.images import Source, size_on_disk
from ..labels.formats.records import Record, load_text, number, version_of
from ..labels.formats.yolo import read_lines
from ..labels.model import LabeledImage, counted
from ..terminal import describe_error
from .archives import unpacked
from .class_names import ClassLists, known_names
from .pairing import Sheet, same_boxes
from .record import COCO_FILE, MOST_BOXES, TOKEN, ExportRecord

# Tools' own formats, and archives. Their first megabyte is searched for the name of a view.
_OTHER_FORMATS = (".json", ".jsonl", ".ndjson", ".xml", ".csv", ".tsv", ".zip", ".tar")
# Datumaro writes a file for each of COCO's tasks, and all but one list the images with no boxes.
_OTHER_TASKS = re.compile("^(captions|image_info|labels|panoptic|person_keypoints|stuff)_")
# Of a YOLO file: room for `MOST_BOXES` polygons of 200 points.
_MOST_BYTES = 20_000_000


class Returned:
    """The `sheets` in some files, folders and zip files, by view. A bad file is one of `errors`."""

    def __init__(self, record: ExportRecord, export: Path, paths: Sequence[Path]) -> None:
        self.record, self.export, self.paths = record, export.resolve(), paths
        self.sheets: dict[int, Sheet] = {}
        self.pictures: dict[int, Path] = {}
        self.inputs: list[Path] = list(paths)
        self.errors: list[str] = []
        self.notes: list[str] = []
        self.has_yolo = False
        self._places = {TOKEN.findall(v.name)[-1].lower(): i for i, v in enumerate(record.views)}
        self._lists, self._names = ClassLists(record, self.export), record.labels.names
        # Each sheet of a view, with the folder in which it was found among others.
        self._copies: dict[int, list[tuple[Sheet, Path | None]]] = {}
        self._spoilt: set[int] = set()
        self._strangers: list[str] = []
        self._unread: list[str] = []
        self._unsaved: set[str] = set()
        for path in paths:
            with unpacked(path) as top:
                self._top = top
                self._read_all(top, path)
        for place, copies in self._copies.items():
            self._choose(place, copies)
        self._note()

    def is_as_exported(self, place: int, sheet: Sheet) -> bool:
        view = self.record.views[place]
        exported = Sheet("", self._names[view.objects].tolist(), view.bounds)
        return same_boxes(exported, sheet, view.size)

    def _note(self) -> None:
        if self._strangers:
            self.notes.append(
                f"left out the labels of {counted(len(self._strangers), 'image')} that this export "
                f"did not make, such as {self._strangers[0]}"
            )
        if self._unread:
            self.notes.append(
                f"did not read {counted(len(self._unread), 'file')}, such as {self._unread[0]}: "
                "only YOLO and COCO are read, and a zip file only if it is named itself"
            )
        if unsaved := sum(sheet.origin in self._unsaved for sheet in self.sheets.values()):
            self.notes.append(
                f"the list of classes has changed, but not {counted(unsaved, 'label file')}, "
                "whose class numbers keep their old meaning"
            )

    def _place(self, name: str) -> int | None:
        tokens = (token.lower() for token in reversed(TOKEN.findall(name)))
        return next((self._places[token] for token in tokens if token in self._places), None)

    def _size(self, place: int) -> Size | None:
        return size_on_disk(self.pictures[place]) if place in self.pictures else None

    def _read_all(self, top: Path, given: Path) -> None:
        files = [(file, self._place(file.name)) for file in files_under(top, "")]
        self.inputs += (file for file, _ in files)
        labels = []
        for file, place in files:
            if file.suffix.lower() not in IMAGE_FORMATS:
                labels.append((file, place, f"{given}{str(file).removeprefix(str(top))}"))
            elif place is not None:
                self.pictures[place] = file
        folder = top if top.is_dir() else top.parent
        unchanged: list[tuple[Path, int, str]] = []
        resaved: set[Path] = set()
        for file, place, origin in labels:
            try:
                if place is None or file.suffix.lower() != ".txt":
                    self._read_other(file, origin, place)
                elif self._read_yolo(file, origin, place, folder):
                    resaved.add(file.parent)
                else:
                    unchanged.append((file, place, origin))
            except (ValueError, OSError) as error:
                self.errors.append(f"{origin}: {describe_error(error).removeprefix(f'{file}: ')}")
                self._spoilt.update([] if place is None else [place])
        for file, place, origin in unchanged:
            self._add_unchanged(file, origin, place, folder, file.parent in resaved)

    def _read_other(self, file: Path, origin: str, place: int | None) -> None:
        suffix, instances = file.suffix.lower(), _OTHER_TASKS.sub("instances_", file.name)
        if instances != file.name and file.with_name(instances).exists():
            return
        if suffix == ".json" and self._read_coco(file, origin):
            return
        if place is not None and suffix in (".xml", ".json"):
            raise ValueError("only YOLO and COCO are read; save it as one of those")
        if suffix == ".txt" and TOKEN.search(file.name):
            self._strangers.append(file.name)
        elif suffix in _OTHER_FORMATS:
            with file.open("rb") as content:
                if self._place(content.read(2**20).decode("latin-1")) is not None:
                    self._unread.append(origin)

    def _read_yolo(self, file: Path, origin: str, place: int, top: Path) -> bool:
        """False for a file that is still as it was exported, which is left for later."""
        names, self.has_yolo = self._lists.names_for(file.parent, top), True
        if file.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is over the limit of {_MOST_BYTES // 10**6} MB")
        if load_text(file).split() == self.record.yolo_text(self.record.views[place]).split():
            return False
        lines = read_lines(file, names)
        bounds = np.array(lines.bounds).reshape(-1, 4)
        self._add(place, Sheet(origin, lines.names, bounds, self._size(place)), file)
        return True

    def _add_unchanged(self, file: Path, origin: str, place: int, top: Path, resaved: bool) -> None:
        view, listed = self.record.views[place], self._lists.names_for(file.parent, top)
        names = self._lists.names_for_unchanged(file.parent, top, resaved)
        kinds = self.record.labels.class_index[view.objects].tolist()
        if any(names[kind] != listed.get(kind) for kind in kinds):
            self._unsaved.add(origin)
        called = [names[kind] for kind in kinds]
        self._add(place, Sheet(origin, called, view.bounds, (view.size, view.size)), file)

    def _read_coco(self, file: Path, origin: str) -> bool:
        """False if it is some other JSON."""
        source = Source(file)
        keys = source.document if isinstance(source.document, dict) else {}
        if version_of(keys) is not None:  # such as an earlier result, which may be replaced
            self.inputs.remove(file)
            return True
        if not {"images", "annotations"} & {key.strip().lower() for key in keys}:
            return False

        def sized(image: LabeledImage, _: Record) -> LabeledImage:
            if image.size:
                return image
            if (place := self._place(image.path.name)) is None:
                return replace(image, size=(10**9, 10**9))  # it is left out, whatever its boxes
            side = self.record.views[place].size
            return replace(image, size=self._size(place) or (side, side))

        flat, listed, _ = read_flat(source, sized)
        if flat.images and "annotations" not in keys:
            raise ValueError("missing the field annotations")
        known = known_names(flat.classes, self.record.labels.classes)
        names, bounds = flat.names, np.array(listed).reshape(-1, 4)
        for row in np.flatnonzero(flat.extras):
            size = flat.images[flat.image_index[row]].size or (1, 1)
            bounds[row] = _turned(bounds[row], flat.extras[row].get("attributes"), size)
        for image, rows in zip(flat.images, flat.rows_by_image(), strict=True):
            if (place := self._place(image.path.name)) is None:
                self._strangers.append(image.path.name)
            else:
                called = [known[name] for name in names[rows]]
                self._add(place, Sheet(origin, called, bounds[rows], image.size), file)
        return True

    def _add(self, place: int, sheet: Sheet, file: Path) -> None:
        name = self.record.views[place].name
        if len(sheet.names) > MOST_BOXES:
            self.errors.append(
                f"{sheet.origin}: the view {name} has {len(sheet.names):,} boxes, over the limit "
                f"of {MOST_BOXES:,}"
            )
            self._spoilt.add(place)
            return
        apart = file.stem == name or file == self.export / COCO_FILE or file == self._top
        self._copies.setdefault(place, []).append((sheet, None if apart else file.parent))

    def _choose(self, place: int, copies: list[tuple[Sheet, Path | None]]) -> None:
        """Of copies from several people, or a tool and the export, the one that changed counts.

        Not so within one folder, where the changed one may be a flipped or cropped picture's.
        """
        view, sheets = self.record.views[place], [sheet for sheet, _ in copies]
        if len(copies) > 1:
            changed = [copy for copy in copies if not self.is_as_exported(place, copy[0])]
            folders = {folder for _, folder in changed} - {None}
            beside = [sheet for sheet, folder in copies if folder in folders]
            sheets = [*(sheet for sheet, _ in changed), *beside] or sheets[:1]
        first, *others = sheets
        if rival := next((each for each in others if not same_boxes(first, each, view.size)), None):
            self.errors.append(
                f"{first.origin} and {rival.origin} have different boxes for the view "
                f"{view.name}; keep one, and export with no augmentation"
            )
        elif place not in self._spoilt:
            self.sheets[place] = first


def _turned(bounds: Floats, attributes: object, size: Size) -> Floats:
    """CVAT gives a turned rectangle as it was before the turn, with the angle in `attributes`."""
    if not isinstance(attributes, dict) or not attributes.get("rotation"):
        return bounds
    angle = math.radians(number(str(attributes["rotation"]), "attributes.rotation"))
    middle, half = (bounds[:2] + bounds[2:]) / 2, (bounds[2:] - bounds[:2]) / 2 * size[::-1]
    half = (half * abs(math.cos(angle)) + half[::-1] * abs(math.sin(angle))) / size[::-1]
    return np.concatenate([middle - half, middle + half])
