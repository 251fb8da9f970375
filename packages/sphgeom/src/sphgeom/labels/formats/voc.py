"""PASCAL VOC: an XML file per image, with boxes in pixels that count from 1, both ends included."""

import functools
import html
import math
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import defusedxml.ElementTree
import numpy as np

from ..model import LabeledImage, Labels
from ..names import unify_spellings
from ..paths import located
from .folders import (
    NO_EXPORT,
    Export,
    export_around,
    file_stems,
    files_under,
    read_each,
    write_folder,
)
from .images import Source, sized
from .joining import checked_bounds, join
from .masks import Bounds
from .records import assembled, blaming, flag, load_bytes, number
from .splitting import split

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_DOCUMENT = """\
<annotation>
  <filename>{}</filename>
  <size>
    <width>{}</width>
    <height>{}</height>
    <depth>3</depth>
  </size>
{}</annotation>
"""
_OBJECT = """\
  <object>
    <name>{}</name>
    <pose>Unspecified</pose>
    <truncated>{}</truncated>
    <difficult>{}</difficult>
    <bndbox>
      <xmin>{}</xmin>
      <ymin>{}</ymin>
      <xmax>{}</xmax>
      <ymax>{}</ymax>
    </bndbox>
  </object>
"""


@dataclass
class _File:
    image: LabeledImage
    names: list[str] = field(default_factory=list)
    bounds: list[Bounds] = field(default_factory=list)
    difficult: list[bool] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)


def _label_files(path: Path) -> list[Path]:
    inner = [each for each in path.glob("[Aa]*") if each.name.lower() == "annotations"]
    return list(files_under(inner[0] if inner else path, ".xml"))


def read(source: Source) -> Labels:
    export = export_around(source.path, "voc")
    paths = _label_files(source.path)
    files = read_each(paths, source.path, lambda file: _read_file(file, source, export))
    if not files and export is NO_EXPORT:
        raise ValueError("it has no XML files")
    pieces = replace(
        assembled([each.image for each in files], [each.names for each in files], export.classes),
        ignore=np.array([value for each in files for value in each.difficult], bool),
        scores=np.array([value for each in files for value in each.scores], np.float64),
    )
    pieces = unify_spellings(pieces, source.notes)
    flat = [box for each in files for box in each.bounds]
    return join(pieces, flat, {}, source.notes, lambda at: export.is_as_written(paths[at]))


def _parse(file: Path) -> Element:
    """The root, with tags in lower case and no namespaces."""
    content = load_bytes(file)
    # The guarded parser is several times slower, and only entities need it. UTF-16 would hide them.
    parser = defusedxml.ElementTree if b"<!" in content or b"\0" in content else ElementTree
    try:
        root: Element = parser.fromstring(content.lstrip())
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"not valid XML: {error}") from None
    for tag in {element.tag for element in root.iter()}:
        if "}" in tag or not tag.islower():
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2].lower()
            break
    return root


def _read_file(file: Path, source: Source, export: Export) -> _File:
    root = _parse(file)
    if root.tag != "annotation":
        raise ValueError(f"its root is <{root.tag}>, not VOC's <annotation>")
    height, width = (
        round(number(_text(root.find("size"), side) or "0", side)) for side in ("height", "width")
    )
    size = (height, width) if height and width else None
    # The search is slow, and needless where an export's image is still in its place.
    if not (image := export.images.get(file)) or not os.path.lexists(image.path):
        path = _image_path(root, file, source)
        nearby = path if os.path.isfile(path) else None  # noqa: PTH113
        image = export.image_of(file, nearby) or source.placed(LabeledImage(path, size))
    if size and size != image.size:
        image = replace(image, size=size)
    if image.size is None:
        raise ValueError("missing <size>, and the image is not there to give it")
    height, width = image.size
    result = _File(image)
    for count, each in enumerate(root.iter("object"), 1):
        with blaming(f"object {count}"):
            # Only its children: a <part> has a name and a box of its own.
            if not (name := _text(each, "name")):
                raise ValueError("missing <name>")
            bndbox = each.find("bndbox")
            x0, y0, x1, y1 = [number(_text(bndbox, tag), tag) for tag in _CORNERS]
            with blaming("bndbox"):
                if max(x1, y1) <= 1 and any(value % 1 for value in (x0, y0, x1, y1)):
                    raise ValueError("it is in fractions of the image, not in pixels")
                box = checked_bounds((x0 - 1) / width, (y0 - 1) / height, x1 / width, y1 / height)
            score = _text(each, "score") or _text(each, "confidence")
            result.names.append(name)
            result.bounds.append(box)
            result.difficult.append(flag(_text(each, "difficult"), "difficult"))
            result.scores.append(number(score, "score") if score else math.nan)
    return result


def _text(parent: Element | None, tag: str) -> str:
    if parent is None or (found := parent.find(tag)) is None:
        return ""
    return ("".join(found.itertext()) if len(found) else found.text or "").strip()


@functools.lru_cache(1)
def _image_folders(folder: Path) -> list[Path]:
    mirrored = (
        each.with_name("JPEGImages") / folder.relative_to(each)
        for each in (folder, *folder.parents)
        if each.name.lower() == "annotations"
    )
    return [folder, folder.parent / "JPEGImages", folder.parent / "images", *mirrored]


def _image_path(root: Element, file: Path, source: Source) -> Path:
    """Copied files often keep a stale <filename>, so an image named as the XML file comes first."""
    folders = _image_folders(file.parent)
    named = located(_text(root, "filename") or f"{file.stem}.jpg", folders[0])
    if named.stem == file.stem:
        for folder in folders:
            if named.stem in source.images_in(folder) and (folder / named.name).exists():
                return folder / named.name
    return source.find(file.stem, folders) or source.find(named.stem, folders) or named


def write(labels: Labels, path: Path, notes: list[str]) -> None:
    for name in labels.classes:
        if _NOT_XML.search(name) or not name.strip():
            raise ValueError(f"XML cannot hold the class name {name!r}; rename it")
        if name != name.strip():
            notes.append(f"VOC drops the spaces round the class name {name!r}")
    labels = replace(labels, images=tuple(map(sized, labels.images)))
    pieces = split(labels, notes)
    pixels = pieces.pixel_bounds
    corners = np.round(pixels).astype(np.int64) + np.array([1, 1, 0, 0])
    # A piece narrower than a pixel is the pixel that its middle is in.
    middles = np.tile(np.floor((pixels[:, :2] + pixels[:, 2:]) / 2).astype(np.int64) + 1, 2)
    corners = np.where(np.tile(corners[:, :2] > corners[:, 2:], 2), middles, corners)
    cut = np.abs(pieces.bounds[:, 0::2] - [0, 1]).min(axis=1) < 1e-9
    hard = pieces.labels.ignore | pieces.labels.crowd
    table = np.column_stack([pieces.labels.class_index, cut, hard, corners])
    names, files = [html.escape(name, quote=False) for name in labels.classes], {}
    for stem, image, rows in zip(
        file_stems(labels.images), labels.images, pieces.labels.rows_by_image(), strict=True
    ):
        height, width = image.size or (0, 0)
        name = image.path.name if image.frame is None else f"{Path(stem).name}.jpg"
        name = html.escape(_NOT_XML.sub("_", name), quote=False)
        objects = "".join(_OBJECT.format(names[kind], *row) for kind, *row in table[rows].tolist())
        files[f"Annotations/{stem}.xml"] = _DOCUMENT.format(name, width, height, objects).encode()
    write_folder(labels, path, "voc", files, files_under(path / "Annotations", ".xml"), notes)
