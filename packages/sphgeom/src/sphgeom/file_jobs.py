"""What each command does to one file: read it, work on it and write the result."""

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._checks import Size, as_views
from .batch import refuse_to_overwrite
from .cube_layouts import arrange_cubemap, cube_faces
from .cubemap import from_cubemap, to_cubemap
from .drawing.boxes import draw_boxes
from .labels.model import LabeledImage, Labels, LabelWarning, PathLike
from .leveling import turn_to_level
from .panorama import Panorama
from .reading import read_image, read_panorama
from .render import Interpolation, extract_views, rotate_panorama
from .rotation import as_rotation, rotate_boxes
from .video import is_video, read_labeled
from .writing import write_image, write_panorama

Paths: TypeAlias = PathLike | Sequence[PathLike]

# A wide view's edges are stretched without bound, so its default size needs a ceiling.
LARGEST_DEFAULT_VIEW = 4096
# COCO's fields that are in pixels, and so do not turn with the boxes.
PIXEL_FIELDS = {"area", "bbox", "keypoints", "num_keypoints", "segmentation"}


def pixels_per_turn(panorama: Panorama) -> float:
    return panorama.size[1] * 360 / panorama.lon_span


def _listed(paths: Paths) -> Sequence[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths


def _checked_targets(paths: Paths, count: int, source: PathLike) -> Sequence[PathLike]:
    if len(targets := _listed(paths)) != count:
        raise ValueError(f"there are {count} images to write, but {len(targets)} files for them")
    for target in targets:
        refuse_to_overwrite(target, [source])
    return targets


def view_file(
    source: PathLike,
    views: ArrayLike,
    targets: Paths,
    *,
    width: int | None = None,
    height: int | None = None,
    extent: ArrayLike | None = None,
    interpolation: Interpolation = "bilinear",
) -> list[Size]:
    """Writes one flat image per view, and returns their sizes.

    A side that is not given keeps the pixels square. With neither, the middle of the view is as
    sharp as the panorama, up to 4096 pixels a side.
    """
    views = as_views(views)
    targets = _checked_targets(targets, len(views), source)
    panorama = read_panorama(source, extent=extent)
    sizes = []
    for view, target in zip(views, targets, strict=True):
        across, up = np.tan(np.radians(view[2:4]) / 2).tolist()
        scale = min(pixels_per_turn(panorama) / math.pi, LARGEST_DEFAULT_VIEW / max(across, up))
        scale = width / across if width else height / up if height else scale
        sizes.append((height or max(1, round(up * scale)), width or max(1, round(across * scale))))
        image = extract_views(panorama, view, sizes[-1], interpolation=interpolation)
        write_image(image, target, metadata_from=source)
    return sizes


def to_cubemap_file(
    source: PathLike,
    targets: Paths,
    *,
    layout: Literal["dice", "strip", "faces"] = "dice",
    face_size: int | None = None,
    extent: ArrayLike | None = None,
    interpolation: Interpolation = "bilinear",
) -> int:
    """Writes one "dice" or "strip" image, or the six "faces", and returns the face size.

    By default, four faces are as wide as a full turn of the panorama.
    """
    targets = _checked_targets(targets, 6 if layout == "faces" else 1, source)
    panorama = read_panorama(source, extent=extent)
    face_size = face_size or max(1, round(pixels_per_turn(panorama) / 4))
    faces = to_cubemap(panorama, face_size, interpolation=interpolation)
    del panorama  # before the faces are copied
    images = list(faces) if layout == "faces" else [arrange_cubemap(faces, layout)]
    for image, target in zip(images, targets, strict=True):
        write_image(image, target, metadata_from=source)
    return face_size


def from_cubemap_file(
    sources: Paths,
    target: PathLike,
    *,
    width: int | None = None,
    interpolation: Interpolation = "bilinear",
) -> Size:
    """Writes the panorama of one dice or strip image, or of six faces, and returns its size."""
    refuse_to_overwrite(target, sources := _listed(sources))
    images = [read_image(source) for source in sources]
    faces = cube_faces(images[0] if len(images) == 1 else images)
    width = width or 4 * len(faces[0])
    size = max(1, width // 2), width
    panorama = from_cubemap(faces, size, interpolation=interpolation)
    write_panorama(panorama, target, metadata_from=sources[0])
    return size


def _read_labeled(source: PathLike, labels: Labels | None, extent: ArrayLike | None) -> Panorama:
    """The panorama as its labels describe it: boxes hold only in the extent they were made for."""
    if labels is None:
        return read_panorama(source, extent=extent)
    if len(labels.images) != 1:
        raise ValueError(f"labels must be of one image, not of {len(labels.images)}")
    return read_labeled(replace(labels.images[0], path=Path(source)), extent=extent)


def draw_file(
    source: PathLike,
    labels: Labels,
    target: PathLike,
    *,
    min_score: float = -math.inf,
    extent: ArrayLike | None = None,
    font: PathLike | None = None,
) -> int:
    """Writes a picture of one image's or frame's `labels`, and returns its number of objects."""
    refuse_to_overwrite(target, [source])
    panorama = _read_labeled(source, labels, extent)
    shown = labels.select(~(labels.scores < min_score))
    picture = draw_boxes(panorama, shown.boxes, shown.names, shown.scores, font=font)
    write_panorama(picture, target, metadata_from=None if is_video(source) else source)
    return len(shown)


def rotate_file(
    source: PathLike,
    target: PathLike,
    matrix: ArrayLike | None = None,
    *,
    level: bool = False,
    north: bool = False,
    labels: Labels | None = None,
    extent: ArrayLike | None = None,
    interpolation: Interpolation = "bilinear",
) -> Labels:
    """Writes the panorama, levelled as by `level_panorama` if asked, and then turned by `matrix`.

    Returns the labels of `target`: one image's `labels` turned with it, or no objects.
    """
    refuse_to_overwrite(target, [source])
    if is_video(source):
        raise ValueError(f"{source}: it is a video, and only images can be turned")
    panorama = _read_labeled(source, labels, extent)
    turn = np.eye(3) if matrix is None else as_rotation(matrix)
    if level or north:
        try:
            turn = turn @ turn_to_level(panorama, north)
        except ValueError as error:
            raise ValueError(f"{source}: {error}") from None
    turned = rotate_panorama(panorama, turn, interpolation=interpolation)
    write_panorama(turned, target, metadata_from=source)

    if labels is None:
        labels = Labels((LabeledImage(Path(source)),))
    image = replace(
        labels.images[0],
        path=Path(target),
        size=turned.size,
        extent=turned.extent,
        pose=turned.pose,
    )
    extras = labels.extras.tolist()
    if stale := PIXEL_FIELDS & {key for extra in extras for key in extra or ()}:
        message = f"fields in pixels cannot be turned, and are left out: {', '.join(sorted(stale))}"
        warnings.warn(message, LabelWarning, stacklevel=2)
        extras = [extra and {k: v for k, v in extra.items() if k not in stale} for extra in extras]
    boxes = rotate_boxes(labels.boxes, turn)
    return replace(labels, images=(image,), boxes=boxes, extras=np.array(extras, object))
