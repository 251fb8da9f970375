"""Reading PASCAL VOC's own layout."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import ElementTree

from .arrays import Size
from .checks import try_each
from .files import check_size, read_text
from .photographs import FlatObject, Photograph, leave_out

_FLAGS = dict.fromkeys(("", "0", "0.0", "false", "no", "unspecified"), False)
_FLAGS |= dict.fromkeys(("1", "1.0", "true", "yes"), True)


def voc_years(root: Path) -> list[Path]:
    """The folders like `VOC2012`: `root` itself, those in it, or those in its `VOCdevkit`."""
    for pattern in ("", "*/", "VOCdevkit/*/"):
        if found := sorted(root.glob(f"{pattern}ImageSets/Main")):
            return [each.parents[1] for each in found]
    raise ValueError(f"{root}: has no ImageSets/Main, so it is not VOC's layout")


def voc_has_set(root: Path, name: str) -> bool:
    """Whether it is listed and labelled. VOC 2012 lists a test set whose labels are secret."""
    return any(file.exists() for file in _voc_files(root, name))


def read_voc(root: Path, sets: Sequence[str]) -> list[Photograph]:
    """The photographs in those lists, such as `trainval`, of every year there."""
    files: list[Path] = []
    for name in sets:
        if not voc_has_set(root, name):
            raise ValueError(f"{root}: has no ImageSets/Main/{name}.txt with labelled photographs")
        files += _voc_files(root, name)
    photographs, problems = try_each(read_voc_file, list(dict.fromkeys(files)), "Reading labels")
    leave_out(problems)
    return photographs


def _voc_files(root: Path, name: str) -> list[Path]:
    files = []
    for year in voc_years(root):
        if (listing := year / "ImageSets" / "Main" / f"{name}.txt").is_file():
            listed = [year / "Annotations" / f"{each}.xml" for each in listed_names(listing)]
            # VOC 2012's test archive has a few files all the same, for its person tasks.
            secret = name == "test" and 2 * sum(map(Path.exists, listed)) < len(listed)
            files += [] if secret else listed
    return files


def listed_names(listing: Path) -> list[str]:
    """The first word of each line of a set's list."""
    return [row[0] for row in map(str.split, read_text(listing).splitlines()) if row]


def read_voc_file(file: Path) -> Photograph:
    check_size(file)
    try:
        root: Element = ElementTree.parse(file).getroot()
        size = round(_number(root, "size/height")), round(_number(root, "size/width"))
        if not 1 <= min(size) <= max(size) < 2**31:
            raise ValueError(f"its <size> is {size[1]}×{size[0]}; give the photograph's")
        # Only the children: a <part> has a name and a box of its own.
        objects = tuple(_voc_object(each, size) for each in root.findall("object"))
    except (ParseError, LookupError, ValueError) as error:
        raise ValueError(f"{file}: {error}") from None
    return Photograph(file.parents[1] / "JPEGImages" / f"{file.stem}.jpg", size, objects)


def _voc_object(element: Element, size: Size) -> FlatObject:
    if not (name := element.findtext("name", "").strip()):
        raise ValueError("an <object> has no <name>")
    corners = [_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
    # VOC counts from 1, and includes both ends.
    bounds = np.subtract(corners, (1, 1, 0, 0)).clip(0, size[::-1] * 2)
    if not (bounds[2:] > bounds[:2]).all():
        raise ValueError(f"the <bndbox> of a {name}, {corners}, holds no pixel")
    difficult = element.findtext("difficult", "").strip().lower()
    if difficult not in _FLAGS:
        raise ValueError(f"<difficult> must be 0 or 1, not {difficult!r}")
    return FlatObject(name, bounds, _FLAGS[difficult])


def _number(element: Element, path: str) -> float:
    text = element.findtext(path)
    try:
        value = float(text or "")
    except ValueError:
        value = np.nan
    if not np.isfinite(value):
        raise ValueError(f"<{path}> must be a number, not {text!r}")
    return value
