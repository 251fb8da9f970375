"""COCO's JSON, with a `view` on the image or on the annotation."""

import math
import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias
from unicodedata import normalize

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from .._common.arrays import Size
from .._common.files import read_json, write_json
from .._common.settings import checked
from ..bins import as_views
from .dataset import UNKNOWN, DataSet, Example, Labeled, checked_view

if TYPE_CHECKING:
    from ..detection import Detections

FORMAT_VERSION = 1
_MOST_MB = 1000
_Side: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
_Flag: TypeAlias = bool | Annotated[float, msgspec.Meta(ge=0, le=1)] | None


class _Viewed(msgspec.Struct, kw_only=True):
    view: tuple[float | None, float | None] | None = None

    def checked_view(self) -> tuple[float, float]:
        return checked_view(*(np.nan if each is None else each for each in self.view or UNKNOWN))


class _Image(_Viewed):
    id: int | str
    file_name: str
    width: _Side | None = None
    height: _Side | None = None


class _Annotation(_Viewed):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: _Flag = False
    ignore: _Flag = False


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _Coco(msgspec.Struct):
    images: list[Any]
    categories: list[_Category]
    annotations: list[Any] = []
    info: Any = None


def read_coco(path: Path) -> DataSet:
    """`file_name` is relative to the file. A bad record is a problem, and the rest are read."""
    document = checked(read_json(path, _MOST_MB, _without_mask), _Coco, str(path))
    version = document.info.get("psnet", 1) if isinstance(document.info, dict) else 1
    if checked(version, int, f"{path}: info.psnet") != FORMAT_VERSION:
        raise ValueError(f"{path}: its format is {version}, and this psnet reads {FORMAT_VERSION}")
    names = {str(each.id): normalize("NFC", each.name.strip()) for each in document.categories}
    problems = [
        f"{path}: {count} categories have the id {key}"
        for key, count in Counter(str(each.id) for each in document.categories).items()
        if count > 1
    ]
    problems += [
        f"{path}: the category {key} needs a name with no control characters, not {name!r}"
        for key, name in names.items()
        if min(name, default="") < " "
    ]
    images: dict[str, tuple[_Image, tuple[float, float], list[Labeled]]] = {}
    for row, record in enumerate(document.images):
        try:
            image = msgspec.convert(record, _Image, strict=False)
            if str(image.id) in images:
                raise ValueError(f"an earlier image has the id {image.id}")
            images[str(image.id)] = image, image.checked_view(), []
        except (msgspec.ValidationError, ValueError) as error:
            problems.append(f"{path}: images[{row}]: {error}")
    for row, record in enumerate(document.annotations):
        try:
            each = msgspec.convert(record, _Annotation, strict=False)
            for field, key, known in (
                ("image", each.image_id, images),
                ("category", each.category_id, names),
            ):
                if str(key) not in known:
                    raise ValueError(f"no usable {field} has the id {key}")
            x, y, width, height = each.bbox
            if not all(map(math.isfinite, each.bbox)):
                raise ValueError(f"bbox is {list(each.bbox)}")
            name, box = names[str(each.category_id)], (x, y, x + width, y + height)
            labeled = Labeled(name, box, each.checked_view(), bool(each.iscrowd or each.ignore))
            images[str(each.image_id)][2].append(labeled)
        except (msgspec.ValidationError, ValueError) as error:
            problems.append(f"{path}: annotations[{row}]: {error}")
    examples = [
        Example(
            _image_path(path, image.file_name.replace("\\", "/")),
            tuple(objects),
            (image.height, image.width) if image.height and image.width else None,
            view,
        )
        for image, view, objects in images.values()
    ]
    return DataSet(path, "COCO", tuple(dict.fromkeys(names.values())), examples, problems)


def _image_path(file: Path, name: str) -> Path:
    """COCO's own `annotations/instances_val2017.json` has its images in `val2017`."""
    beside = file.parent / name
    if file.parent.name == "annotations" and not beside.exists():
        official = file.parent.parent / file.stem.rpartition("_")[2] / name
        return official if official.exists() else beside
    return beside


def _without_mask(record: dict[str, Any]) -> dict[str, Any]:
    """Masks are most of a real file, and would be most of the memory."""
    record.pop("segmentation", None)
    return record


def write_coco(
    found: "Detections",
    classes: tuple[str, ...],
    image: Path,
    size: Size,
    given: ArrayLike | None,
    path: Path,
) -> None:
    """One photograph's detections, with its `given` view, as a file that `read_coco` takes."""
    ids = {name: number for number, name in enumerate(classes, 1)}
    annotations = []
    for row, (box, view) in enumerate(zip(found.boxes, found.views, strict=True)):
        record = {
            "id": row + 1,
            "image_id": 1,
            "category_id": ids[found.names[row]],
            "bbox": np.round([*box[:2], *(box[2:] - box[:2])], 2).tolist(),
            "score": round(float(found.scores[row]), 4),
        }
        annotations.append(
            record | ({} if np.isnan(view).any() else {"view": view.round(1).tolist()})
        )
    name = Path(os.path.relpath(image.resolve(), path.resolve().parent)).as_posix()
    viewed = {} if given is None else {"view": as_views(given)[0].tolist()}
    document = {
        "info": {"psnet": FORMAT_VERSION},
        "images": [{"id": 1, "file_name": name, "height": size[0], "width": size[1], **viewed}],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "annotations": annotations,
    }
    write_json(document, path)
