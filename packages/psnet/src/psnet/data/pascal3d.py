"""PASCAL3D+'s own layout, with its MATLAB files."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from .._common.checks import try_each
from .._common.files import check_size
from .._common.voc import listed_names
from .dataset import UNKNOWN, DataSet, Example, Labeled, checked_view
from .matlab import read_variable

_SUFFIXES = {"pascal": ".jpg", "imagenet": ".JPEG"}
_VOC_LISTS = "PASCAL/VOCdevkit/VOC2012/ImageSets/Main"
_SPLITS = ("train", "val", "pascal-train", "pascal-val", "all")


def class_folders(root: Path) -> list[Path]:
    return sorted(each for kind in _SUFFIXES for each in root.glob(f"Annotations/*_{kind}"))


def read_pascal3d(root: Path, split: str) -> DataSet:
    """An image in several classes' folders is one example, with the views from all of them."""
    if split not in _SPLITS:
        raise ValueError(f"{root}: the split must be one of {', '.join(_SPLITS)}, not {split!r}")
    folders = class_folders(root)
    classes = sorted({each.name.rpartition("_")[0] for each in folders})
    files: dict[str, list[Path]] = defaultdict(list)
    for folder in folders:
        chosen = None if split == "all" else _listed(root, folder.name, split)
        for file in sorted(folder.glob("[!.]*.[mM][aA][tT]")):
            if chosen is None or file.stem in chosen:
                files[file.stem].append(file)

    def example(copies: list[Path]) -> Example:
        objects: dict[tuple[object, ...], Labeled] = {}
        for each in (one for file in copies for one in _read_objects(file, classes)):
            if (key := (each.name, *each.box)) not in objects or each.view != UNKNOWN:
                objects[key] = each
        images = [
            root
            / "Images"
            / file.parent.name
            / (file.stem + _SUFFIXES[file.parent.name.split("_")[-1]])
            for file in copies
        ]
        return Example(next(filter(Path.exists, images), images[0]), tuple(objects.values()))

    examples, problems = try_each(example, list(files.values()), "Reading labels")
    return DataSet(root, "PASCAL3D+", tuple(classes), examples, problems)


def _listed(root: Path, folder: str, split: str) -> set[str]:
    if folder.endswith("_pascal"):
        listing = root / _VOC_LISTS / f"{split.removeprefix('pascal-')}.txt"
    elif split.startswith("pascal-"):
        return set()
    else:
        listing = root / "Image_sets" / f"{folder}_{split}.txt"
    if not listing.exists():
        raise ValueError(f"{listing}: is missing; to use every image, choose the split all")
    return set(listed_names(listing))


def _read_objects(file: Path, classes: list[str]) -> list[Labeled]:
    check_size(file)
    try:
        # The keypoints are most of a file.
        objects = read_variable(file.read_bytes(), "record", skipped={"anchors"})["objects"]
        # A lone object is no array.
        objects = [objects] if isinstance(objects, dict) else objects
        return [_labeled(each) for each in objects if str(each["class"]) in classes]
    except KeyError as error:
        raise ValueError(f"{file}: lacks the field {error}") from None
    except (IndexError, TypeError):
        raise ValueError(f"{file}: its record is not laid out as PASCAL3D+'s") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def _labeled(record: dict[str, Any]) -> Labeled:
    box = np.asarray(record["bbox"], float)
    if box.shape != (4,) or not np.isfinite(box).all():
        raise ValueError(f"bbox must be four numbers, not {box.tolist()}")
    view, given = UNKNOWN, record.get("viewpoint")
    if isinstance(given, dict):
        ending = "" if np.any(given.get("distance", 0)) else "_coarse"
        angles = [np.ravel(given.get(name + ending, ())) for name in ("azimuth", "elevation")]
        if all(len(each) == 1 and not np.isnan(each[0]) for each in angles):
            view = checked_view(float(angles[0][0]) % 360, float(angles[1][0]))
    # From 1, and with both ends included.
    corners = (box - (1, 1, 0, 0)).tolist()
    return Labeled(str(record["class"]), corners, view, bool(np.any(record.get("difficult", 0))))
