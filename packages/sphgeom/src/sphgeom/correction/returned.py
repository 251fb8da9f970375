"""Finding the views among the files that a labelling tool gives back, and reading their boxes."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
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
from .class_names import ClassLists, known_names
from .record import COCO_FILE, TOKEN, ExportRecord


@dataclass(frozen=True)
class Sheet:
    """One view's boxes as a file has them: xyxy in fractions of a picture of `size`, if known."""

    origin: str
    names: list[str] = field(default_factory=list)
    bounds: Floats = field(default_factory=lambda: np.empty((0, 4)))
    size: Size | None = None
    # Whether it is the export's own file, as it was written.
    is_original: bool = False


class Returned:
    """The `sheets` in some files, folders and zip files, by view. A bad file is one of `errors`."""

    def __init__(self, record: ExportRecord, export: Path, paths: Sequence[Path]) -> None:
        self.record, self.export = record, export.resolve()
        self.sheets: dict[int, Sheet] = {}
        self.pictures: dict[int, Path] = {}
        self.inputs: list[Path] = list(paths)
        self.errors: list[str] = []
        self.notes: list[str] = []
        self.has_yolo = False
        self._places = {TOKEN.findall(v.name)[-1].lower(): i for i, v in enumerate(record.views)}
        self._lists = ClassLists(record, self.export)
        self._copies: dict[int, list[Sheet]] = {}
        self._spoilt: set[int] = set()
        self._strangers: list[str] = []
        self._unsaved: set[str] = set()
        for path in paths:
            with _opened(path) as top:
                self._read_all(top, path)
        for place, copies in self._copies.items():
            self._choose(place, copies)
        if self._strangers:
            self.notes.append(
                f"left out the labels of {counted(len(self._strangers), 'image')} that this export "
                f"did not make, such as {self._strangers[0]}"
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
        files = list(files_under(top, ""))
        self.inputs += files
        for file in files:
            if file.suffix.lower() in IMAGE_FORMATS and (at := self._place(file.name)) is not None:
                self.pictures[at] = file
        for file in files:
            origin, suffix = str(given / file.relative_to(top)), file.suffix.lower()
            place = self._place(file.name)
            try:
                if place is not None and suffix in (".xml", ".json"):
                    raise ValueError("only YOLO and COCO are read; save it as one of those")
                if suffix == ".json":
                    self._read_coco(file, origin)
                elif suffix == ".txt" and place is not None:
                    self._read_yolo(file, origin, place, top if top.is_dir() else top.parent)
                elif suffix == ".txt" and TOKEN.search(file.name):
                    self._strangers.append(file.name)
            except (ValueError, OSError) as error:
                self.errors.append(f"{origin}: {describe_error(error).removeprefix(f'{file}: ')}")
                self._spoilt.update([] if place is None else [place])

    def _read_yolo(self, file: Path, origin: str, place: int, top: Path) -> None:
        view, names = self.record.views[place], self._lists.names_for(file.parent, top)
        unchanged = load_text(file).split() == self.record.yolo_text(view).split()
        # labelImg puts its own list in place of ours, and rewrites only the files that are saved.
        if unchanged and self._lists.renumbers(names):
            kinds = self.record.labels.class_index[view.objects].tolist()
            if any(names.get(kind) != self._lists.exported[kind] for kind in kinds):
                self._unsaved.add(origin)
            names = self._lists.exported
        lines = read_lines(file, names)
        bounds = np.array(lines.bounds).reshape(-1, 4)
        size = (view.size, view.size) if unchanged else self._size(place)
        is_original = unchanged and file == self.export / "labels" / f"{view.name}.txt"
        sheet = Sheet(origin, lines.names, bounds, size, is_original)
        self._copies.setdefault(place, []).append(sheet)
        self.has_yolo = True

    def _read_coco(self, file: Path, origin: str) -> None:
        source = Source(file)
        keys = source.document if isinstance(source.document, dict) else {}
        if version_of(keys) is not None:  # such as an earlier result, which may be replaced
            self.inputs.remove(file)
            return
        if not {"images", "annotations"} & {key.strip().lower() for key in keys}:
            return

        def sized(image: LabeledImage, _: Record) -> LabeledImage:
            if image.size or (place := self._place(image.path.name)) is None:
                return image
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
                continue
            view = self.record.views[place]
            sheet = Sheet(origin, [known[name] for name in names[rows]], bounds[rows], image.size)
            if file == self.export / COCO_FILE:
                kinds = self.record.labels.class_index[view.objects].tolist()
                exported = Sheet("", [self._lists.exported[kind] for kind in kinds], view.bounds)
                sheet = replace(sheet, is_original=_agree(sheet, exported))
            self._copies.setdefault(place, []).append(sheet)

    def _choose(self, place: int, copies: list[Sheet]) -> None:
        """A tool's files may have been unpacked beside the export's own."""
        first, *others = [sheet for sheet in copies if not sheet.is_original] or copies
        if rival := next((sheet for sheet in others if not _agree(first, sheet)), None):
            self.errors.append(
                f"{first.origin} and {rival.origin} have different boxes for the view "
                f"{self.record.views[place].name}; keep one, and export with no augmentation"
            )
        elif place not in self._spoilt:
            self.sheets[place] = first


def _agree(a: Sheet, b: Sheet) -> bool:
    return a.names == b.names and np.allclose(a.bounds, b.bounds, rtol=0, atol=1e-5)


def _turned(bounds: Floats, attributes: object, size: Size) -> Floats:
    """CVAT gives a turned rectangle as it was before the turn, with the angle in `attributes`."""
    if not isinstance(attributes, dict) or not attributes.get("rotation"):
        return bounds
    angle = math.radians(number(str(attributes["rotation"]), "attributes.rotation"))
    middle, half = (bounds[:2] + bounds[2:]) / 2, (bounds[2:] - bounds[:2]) / 2 * size[::-1]
    half = (half * abs(math.cos(angle)) + half[::-1] * abs(math.sin(angle))) / size[::-1]
    return np.concatenate([middle - half, middle + half])


@contextmanager
def _opened(path: Path) -> Iterator[Path]:
    """The file or folder itself or, of a zip file, its contents."""
    path.stat()
    if path.is_dir() or path.suffix.lower() != ".zip":
        yield path.resolve()
        return
    with tempfile.TemporaryDirectory() as folder:
        try:
            with zipfile.ZipFile(path) as archive:
                if (
                    sum(each.file_size for each in archive.infolist())
                    > shutil.disk_usage(folder).free
                ):
                    raise ValueError(f"{path}: there is no room to unpack it in {folder}")
                archive.extractall(folder)
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise ValueError(f"{path}: it cannot be unpacked: {error}") from None
        yield Path(folder).resolve()
