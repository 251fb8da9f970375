"""Telling which layout a data set has."""

import os
from pathlib import Path

from .coco import read_coco
from .dataset import DataSet
from .mvoi import collect_folders, read_mvoi
from .pascal3d import class_folders, read_pascal3d
from .voc import read_voc_views


def read_data(
    path: str | os.PathLike[str],
    split: str = "train",
    *,
    viewpoints: str | os.PathLike[str] | None = None,
) -> DataSet:
    """SpaceNet MVOI's, PASCAL3D+'s or VOC's folder, or a COCO file, which is taken whole.

    `split` is "train", "val" or "all", or one of the layout's own. `viewpoints` is VOC's table.
    """
    source = Path(path)
    source.stat()
    if viewpoints is not None:
        return read_voc_views(source, split, Path(viewpoints))
    if source.is_file():
        return read_coco(source)
    if class_folders(source):
        return read_pascal3d(source, split)
    if collect_folders(source):
        return read_mvoi(source, split)
    raise ValueError(
        f"{source}: has neither MVOI's *_catid_* folders nor PASCAL3D+'s Annotations/*_pascal. "
        "Name a COCO file, or give VOC its table with --viewpoints"
    )


def as_data(data: DataSet | str | os.PathLike[str], split: str) -> DataSet:
    return data if isinstance(data, DataSet) else read_data(data, split)
