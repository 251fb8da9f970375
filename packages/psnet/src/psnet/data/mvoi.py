"""SpaceNet MVOI, in the layouts of both its releases."""

import functools
import re
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import sphgeom

from .._common.checks import try_each
from ..collects import COLLECTS
from ..maps.geojson import read_footprints
from ..maps.raster import check_placed, is_tiff, open_tiff
from .dataset import DataSet, Example, Labeled

IMAGE_FOLDERS = ("Pan-Sharpen", "PS-RGBNIR")
LABEL_FOLDERS = ("geojson/spacenet-buildings", "geojson_buildings")
BUILDING = "building"
# SpaceNet's scoring leaves out footprints under this many square pixels: mostly a tile's offcuts.
_LEAST_AREA = 20


def collect_folders(root: Path) -> list[Path]:
    return sorted(each for each in root.glob("*_catid_*") if each.is_dir())


def tile_of(file: Path) -> str:
    """Such as `733601_3724689`."""
    return "_".join(file.stem.split("_")[-2:])


def split_of(tile: str) -> str:
    """A fifth are "val". The name alone decides, so that no place is ever in both splits."""
    return "val" if zlib.crc32(tile.encode()) % 5 == 0 else "train"


def read_mvoi(root: Path, split: str) -> DataSet:
    if split not in ("train", "val", "all"):
        raise ValueError(f"{root}: the split must be train, val or all, not {split!r}")
    labels = {
        tile_of(file): file
        for folder in LABEL_FOLDERS
        for file in sorted(root.glob(f"{folder}/[!.]*"))
        if file.suffix.lower() == ".geojson"
    }
    tiles, problems = [], []
    for folder in collect_folders(root):
        catalog_id = re.split(r"[\W_]", folder.name.partition("_catid_")[2])[0].upper()
        files = [f for name in IMAGE_FOLDERS for f in folder.glob(f"{name}/[!.]*") if is_tiff(f)]
        if catalog_id not in COLLECTS:
            problems.append(
                f"{folder}: {catalog_id} is not the catalog id of one of MVOI's collects"
            )
        elif not files:
            problems.append(f"{folder}: has no GeoTIFF in {' or '.join(IMAGE_FOLDERS)}")
        else:
            chosen = (each for each in sorted(files) if split in ("all", split_of(tile_of(each))))
            tiles += [(each, COLLECTS[catalog_id].angle) for each in chosen]
    if not (tiles or problems):
        raise ValueError(f"{root}: none of its tiles falls in the split {split}; choose all")
    skipped: dict[Path, int] = {}

    @functools.cache  # all collects share a tile's footprints
    def buildings(
        file: Path, crs: Any, transform: Any, size: tuple[int, int]
    ) -> tuple[Labeled, ...]:
        import shapely

        shapes, skipped[file] = read_footprints(file, crs)
        shapes = shapely.transform(shapes, lambda xy: np.column_stack(~transform @ tuple(xy.T)))
        parts = shapely.intersection(shapes, shapely.box(0, 0, *size))
        parts = parts[shapely.area(parts) > 0]
        if len(shapes) and not len(parts):
            raise ValueError(f"{file}: none of its footprints lies on its tile; is its crs right?")
        pairs = zip(shapely.bounds(parts).tolist(), shapely.area(parts).tolist(), strict=True)
        return tuple(Labeled(BUILDING, box, ignored=area < _LEAST_AREA) for box, area in pairs)

    def example(tile: tuple[Path, float]) -> Example:
        file, angle = tile
        if tile_of(file) not in labels:
            raise ValueError(
                f"{file}: has no *_{tile_of(file)}.geojson in {' or '.join(LABEL_FOLDERS)}"
            )
        with open_tiff(file) as source:
            check_placed(source, file)
            grid = source.crs, source.transform, (source.width, source.height)
            return Example(file, buildings(labels[tile_of(file)], *grid), view=(0.0, angle))

    examples, unread = try_each(example, tiles, "Reading tiles")
    for file, count in sorted(skipped.items()):
        if count:
            message = f"{file}: {count:,} of its footprints enclose no area, and are left out"
            warnings.warn(message, sphgeom.LabelWarning, stacklevel=2)
    return DataSet(root, "MVOI", (BUILDING,), examples, [*problems, *dict.fromkeys(unread)])
