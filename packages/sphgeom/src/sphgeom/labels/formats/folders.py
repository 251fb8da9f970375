"""Formats with a file per image: listing a folder, and replacing what an earlier export left in it.

A hidden index, `.sphgeom-FORMAT`, lists the files that were written, with their digests and their
images. Only a file that it lists, unchanged since, is ever replaced or removed. It is marked
unfinished while files are moved into place, so that a killed export is never read as a whole one.
"""

import hashlib
import itertools
import os
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn, TypeVar

import msgspec

from ...atomic import atomic_write, staging_folder
from ..model import LabeledImage, Labels, counted
from ..paths import locator, rebased
from .images import ImageRecord, image_record
from .records import VERSION, blaming, check_length, check_version, json_bytes, load_json, parsed

MAX_FILES = 2_000_000
# For whoever comes to the folder without sphgeom.
_MARKER = "UNFINISHED-EXPORT"

Parsed = TypeVar("Parsed")


class _Index(msgspec.Struct):
    sphgeom: int = VERSION
    finished: bool = True
    classes: list[str] = []
    files: dict[str, list[str]] = {}
    images: dict[str, ImageRecord] = {}


@dataclass(frozen=True)
class Export:
    """What the index knows: the classes in order, and each label file's image and digest."""

    classes: list[str]
    images: dict[Path, LabeledImage]
    digests: dict[Path, list[str]]

    def is_as_written(self, file: Path) -> bool:
        return file in self.digests and _digest_at(str(file)) in self.digests[file]

    def image_of(self, file: Path, nearby: Path | None) -> LabeledImage | None:
        """The image listed for a file. If it has gone, one of its name `nearby` stands for it."""
        image = self.images.get(file)
        if image and nearby and image.frame is None and not os.path.lexists(image.path):
            return replace(image, path=nearby)
        return image


NO_EXPORT = Export([], {}, {})


def index_path(folder: Path, format: str) -> Path:
    return folder / f".sphgeom-{format}"


def export_around(path: Path, format: str) -> Export:
    """The export that a file or folder is part of. It is empty if another program wrote them."""
    own = index_path(path, format)
    inner = [] if own.exists() else sorted(each.parent for each in path.rglob(own.name))
    if len(inner) > 1:
        raise ValueError(f"it holds several exports, such as {inner[0]} and {inner[1]}; name one")
    for folder in (*inner, path, *path.parents):
        if index_path(folder, format).is_file():
            index = _load_index(folder, format)
            if not index.finished:
                raise ValueError("writing it was interrupted, so it is incomplete; write it again")
            with blaming(index_path(folder, format).name):
                locate = locator(folder)
                images = {folder / name: each.image(locate) for name, each in index.images.items()}
            if any(file.is_relative_to(path) for file in images) or folder == path:
                digests = (index.files.get(name, []) for name in index.images)
                return Export(index.classes, images, dict(zip(images, digests, strict=False)))
    return NO_EXPORT


def files_under(path: Path, suffix: str) -> Iterator[Path]:
    """`path` if it is a file, else the files below it with that suffix that are not hidden.

    No part is passed over in silence: links are followed, and an unreadable folder is an error.
    """

    def refuse(error: OSError) -> NoReturn:
        raise error

    if not path.is_dir():
        yield from filter(Path.is_file, [path])
        return
    tops = {path.resolve()}

    def is_new(folder: Path) -> bool:
        if folder.is_symlink():
            real = folder.resolve()
            if not tops.isdisjoint([real, *real.parents]) or folder.parent.resolve().is_relative_to(
                real
            ):
                return False
            tops.add(real)
        return True

    for top, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        folder = Path(top)
        shown = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        folders[:] = [name for name in shown if is_new(folder / name)]
        for name in sorted(names):
            if name.lower().endswith(suffix) and not name.startswith("."):
                yield folder / name


def read_each(files: Iterable[Path], root: Path, read: Callable[[Path], Parsed]) -> list[Parsed]:
    """Reads every file, and then names the bad ones together. Part of the truth is no use."""
    results, faults = [], []
    _check_count(len(listed := list(itertools.islice(files, MAX_FILES + 1))))
    for file in listed:
        try:
            results.append(read(file))
        except (ValueError, OverflowError) as error:
            faults.append(f"{error}" if file == root else f"{file.relative_to(root)}: {error}")
    if faults:
        more = [f"and {counted(len(faults) - 3, 'more bad file')}"] if len(faults) > 3 else []
        raise ValueError("; ".join(faults[:3] + more))
    return results


def file_stems(images: Sequence[LabeledImage], mirrored: Path | None = None) -> list[str]:
    """A distinct relative name for each image's label file, on any file system.

    It is the image's own, in the subfolders that it has below `mirrored` or that tell it apart.
    """
    names = [
        (image.path.stem.lstrip(".") or "image")
        + ("" if image.frame is None else f"_{image.frame:06d}")
        for image in images
    ]
    parents = [os.path.dirname(image.path) for image in images]  # noqa: PTH120 (Path is slower)
    folders = {parent: Path(parent) for parent in set(parents)}
    if mirrored is None or not all(each.is_relative_to(mirrored) for each in folders.values()):
        clash = len(set(map(_folded, names))) < len(names)
        mirrored = Path(os.path.commonpath(list(folders))) if clash else None
    ways = {
        parent: "".join(
            f"{part.lstrip('.') or '_'}/" for part in folder.relative_to(mirrored).parts
        )
        for parent, folder in folders.items()
        if mirrored
    }
    # classes.txt is YOLO's list of names, in any folder.
    stems, used = [], {_folded(f"{way}classes") for way in ("", *ways.values())}
    for parent, name in zip(parents, names, strict=True):
        first = stem = ways.get(parent, "") + name
        numbers = itertools.count(2)
        while _folded(stem) in used:
            stem = f"{first}-{next(numbers)}"
        stems.append(stem)
        used.add(_folded(stem))
    return stems


def write_folder(
    labels: Labels,
    folder: Path,
    format: str,
    files: Mapping[str, bytes],
    present: Iterable[Path],
    notes: list[str],
    spared: Collection[str] = (),
) -> None:
    """Writes `files`, the first of which are the images' in order, and removes stale ones.

    `present` are the files there that a reader would take for labels. The `spared` are left alone.
    """
    _check_count(len(labels.images))
    old = _load_index(folder, format) if index_path(folder, format).exists() else _Index()
    known = {name: digests for name, digests in old.files.items() if name not in spared}
    new = {name: [_digest(content)] for name, content in files.items()}
    at_stake = {*known, *new, *("/".join(file.parts[len(folder.parts) :]) for file in present)}
    there = {name: found for name in sorted(at_stake) if (found := _digest_at(f"{folder}/{name}"))}
    either = {name: sorted({*known.get(name, ()), *new.get(name, ())}) for name in at_stake}
    if foreign := [name for name, found in there.items() if found not in either[name]]:
        raise ValueError(
            f"it holds {counted(len(foreign), 'file')}, such as {foreign[0]}, that sphgeom did not "
            "write or that changed since, and that would be lost or mixed with these labels; "
            "choose another folder, or move them away"
        )

    file_names = rebased((image.path for image in labels.images), folder)
    images = [
        image_record(*each, flat=True) for each in zip(labels.images, file_names, strict=True)
    ]
    index = {"sphgeom": VERSION, "classes": labels.classes, "files": new}
    index["images"] = dict(zip(files, images, strict=False))
    stale = [name for name in there if name not in new]
    changed = {name: files[name] for name in new if [there.get(name)] != new[name]}
    # The index is staged too, so that a full disk shows before anything is replaced.
    changed[index_path(folder, format).name] = json_bytes(index)
    check_length(max(map(len, changed.values())))
    with staging_folder(folder) as staging:
        _stage(changed, staging, folder)
        with atomic_write(index_path(folder, format)) as file:
            file.write(json_bytes({"sphgeom": VERSION, "finished": False, "files": either}))
        try:
            _move_in(staging, folder, format, stale)
        except KeyboardInterrupt:  # what is left is quick, and the folder is no use without it
            _move_in(staging, folder, format, stale)
            raise
        except OSError as error:
            cause = f"{error.strerror}, so it is incomplete; write it again"
            raise OSError(error.errno, cause, str(folder)) from error
    if stale:
        notes.append(f"removed {counted(len(stale), 'file')} of an earlier export")


def _stage(files: Mapping[str, bytes], staging: Path, folder: Path) -> None:
    made, name = {""}, ""
    try:
        for name, content in files.items():
            if (parent := name.rpartition("/")[0]) not in made:
                (staging / parent).mkdir(parents=True, exist_ok=True)
                made.add(parent)
            with open(f"{staging}/{name}", "wb") as file:  # noqa: PTH123 (Path is slower)
                file.write(content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder / name)) from error


def _move_in(staging: Path, folder: Path, format: str, stale: list[str]) -> None:
    """Can be begun again at any point."""

    def merge(source: Path, target: Path) -> None:
        for each in source.iterdir():
            if (place := target / each.name).is_dir():
                merge(each, place)
            elif each != index:
                each.replace(place)

    index = index_path(staging, format)
    if index.exists():
        (folder / _MARKER).touch()
        for name in stale:
            (folder / name).unlink(missing_ok=True)
        merge(staging, folder)
        (folder / _MARKER).unlink()
        index.replace(index_path(folder, format))


def _check_count(files: int) -> None:
    if files > MAX_FILES:
        raise ValueError(f"a folder's limit is {MAX_FILES:,} label files; split the labels")


def _load_index(folder: Path, format: str) -> _Index:
    path = index_path(folder, format)
    with blaming(path.name):
        document = load_json(path)
        check_version(parsed(document, dict[str, object]).get("sphgeom"), "sphgeom")
        index = parsed(document, _Index)
        for name in index.files:
            if Path(name).anchor or ".." in Path(name).parts:
                raise ValueError(f"it lists {name}, which is outside its folder")
    return index


def _digest_at(path: str) -> str | None:
    """`None` if nothing is there."""
    if not os.path.lexists(path):
        return None
    with suppress(FileNotFoundError, IsADirectoryError), open(path, "rb") as file:  # noqa: PTH123
        return _digest(file.read())
    return "not a file"


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
