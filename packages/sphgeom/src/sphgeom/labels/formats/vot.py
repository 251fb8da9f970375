"""360VOT: one target through a sequence, as `frame name -> bfov and rbfov`, turned clockwise."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from ..._checks import Floats
from ...atomic import atomic_write
from ..model import LabeledImage, Labels
from ..paths import locator, rebased
from .folders import file_stems
from .images import ImageRecord, Source, image_record, size_on_disk
from .records import (
    Record,
    assembled,
    blaming,
    check_length,
    json_bytes,
    mended_boxes,
    note_count,
    parsed,
)

_TARGET = "target"  # the format names no class
_PATCH_NOTE = (
    "for {} of over 90°, 360VOT's toolkit means a patch of longitude and latitude, not great "
    "circles; the numbers are unchanged"
)


class _Box(msgspec.Struct):
    clon: float
    clat: float
    fov_h: float
    fov_v: float
    rotation: float = 0.0

    def row(self) -> tuple[float, ...]:
        return self.clon, self.clat, self.fov_h, self.fov_v, 0.0 - self.rotation


class _Frame(msgspec.Struct):
    bfov: _Box | None = None
    rbfov: _Box | None = None
    # sphgeom's additions, which the toolkit does not look at
    name: str = _TARGET
    image: ImageRecord | None = None


def read(source: Source) -> Labels:
    folder = source.path.parent
    # The data set keeps a sequence's frames in the folder `image`.
    locate_frame = locator(folder / "image" if (folder / "image").is_dir() else folder)
    locate = locator(folder)
    images, names, rows, places = [], [], [], []
    for key, record in parsed(source.document, dict[str, object]).items():
        frame = parsed(record, _Frame, f'"{key}"')
        with blaming(f'"{key}"'):
            if frame.bfov is None and frame.rbfov is None:
                raise ValueError("missing the field bfov")
            images.append(frame.image.image(locate) if frame.image else _image(locate_frame(key)))
        # The turned box is the tighter. A box of no size means that the target is out of sight.
        given = (("rbfov", frame.rbfov), ("bfov", frame.bfov))
        seen = [(field, box) for field, box in given if box and box.fov_h and box.fov_v][:1]
        names.append([frame.name] * len(seen))
        rows += [box.row() for _, box in seen]
        places += [f'"{key}".{field}' for field, _ in seen]
    boxes = mended_boxes(np.array(rows).reshape(-1, 5), places.__getitem__, source.notes)
    note_count(source.notes, boxes[:, 2:4].max(axis=1) > 90, _PATCH_NOTE)
    return replace(assembled(images, names), boxes=boxes, track_ids=np.full(len(boxes), 1, object))


def _image(path: Path) -> LabeledImage:
    return LabeledImage(path, size_on_disk(path))


def write(labels: Labels, path: Path, notes: list[str]) -> None:
    tracks = set(labels.track_ids.tolist()) - {None}
    if len(tracks) > 1:
        notes.append(f"joined {len(tracks)} tracks into one, as 360VOT has a single target")
    file_names = rebased((image.path for image in labels.images), path.parent)
    if (counts := np.bincount(labels.image_index, minlength=1)).max() > 1:
        raise ValueError(
            f"360VOT holds one object a frame, but {labels.images[counts.argmax()]} has "
            f"{counts.max()}; select one track"
        )
    boxes, names = np.zeros((len(labels.images), 5)), np.full(len(labels.images), _TARGET, object)
    boxes[labels.image_index], names[labels.image_index] = labels.boxes, labels.names
    # Where there is such a folder, a frame that says no more is taken to be in it.
    inner, frames = "image/" if (path.parent / "image").is_dir() else "", []
    for stem, file_name, image, name, box, upright in zip(
        file_stems(labels.images),
        file_names,
        labels.images,
        names,
        boxes,
        _upright(boxes),
        strict=True,
    ):
        frame: Record = {"bfov": _record(upright), "rbfov": _record(box)}
        if name != _TARGET:
            frame["name"] = name
        key = stem + (image.path.suffix if image.frame is None else ".jpg")
        if (record := image_record(image, file_name)) != {"file_name": inner + key}:
            frame["image"] = record
        frames.append(json_bytes({key: frame})[1:-1])
    note_count(notes, labels.boxes[:, 2:4].max(axis=1) > 90, _PATCH_NOTE)
    note_count(notes, (labels.boxes[:, 2:4] == 0).any(axis=1), "left out {} of no area")
    check_length(len(content := b"{\n" + b",\n".join(frames) + b"\n}\n"))
    with atomic_write(path) as file:
        file.write(content)


def _upright(boxes: Floats) -> Floats:
    upright = boxes.copy()
    if (rolled := boxes[:, 4] != 0).any():
        from ... import box_corners, fit_box

        upright[rolled] = fit_box(box_corners(boxes[rolled]))
    return upright


def _record(box: Floats) -> Record:
    lon, lat, fov_x, fov_y, roll = box.tolist()
    return msgspec.structs.asdict(_Box(lon, lat, fov_x, fov_y, 0.0 - roll))
