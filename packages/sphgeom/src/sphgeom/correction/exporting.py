"""Writing undistorted views and their flat boxes, for a labelling tool."""

import hashlib
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

import numpy as np
import yaml
from numpy.typing import ArrayLike

from .._checks import Extent, Floats, Image, Indices, as_extent
from ..atomic import staging_folder
from ..file_jobs import LARGEST_DEFAULT_VIEW, pixels_per_turn
from ..labels.files import read_labels
from ..labels.formats.container import pack
from ..labels.formats.folders import file_stems
from ..labels.formats.images import size_on_disk
from ..labels.model import Category, LabeledImage, Labels, LabelWarning, PathLike, counted
from ..panorama import Panorama
from ..render import extract_views
from ..rgb import to_rgb8
from ..terminal import describe_error
from ..threads import pool_for_images
from ..video import is_video, read_labeled
from ..writing import write_image
from .flattening import Cover, flatten, views_over
from .record import COCO_FILE, MOST_BOXES, ExportRecord, View, write_record

# Tools round to whole pixels, so a smaller view would hide small corrections.
_LEAST_DEFAULT_VIEW = 640


@dataclass(frozen=True)
class ViewExport:
    """The `pictures` written, the number of `objects` that they show, and each failure's line."""

    pictures: tuple[Path, ...]
    objects: int
    errors: tuple[str, ...]


def export_views(
    labels: Labels | PathLike,
    folder: PathLike,
    format: str = "yolo",
    *,
    fov: float = 100.0,
    overlap: float = 10.0,
    width: int | None = None,
    min_score: float = -math.inf,
    extent: ArrayLike | None = None,
    on_done: Callable[[LabeledImage], object] = lambda image: None,
) -> ViewExport:
    """Writes square views of each image into a new `folder`, with "yolo" or "coco" boxes.

    `import_views` brings them back. By default a view is as sharp as its panorama, with a `width`
    of 640 to 4096 pixels. Detections under `min_score` are left out, and so do not come back. An
    image that cannot be read is listed in the result, and its objects come back as they are.
    """
    cover, target, format = Cover(fov, overlap), Path(folder), format.lower()
    given = None if extent is None else as_extent(extent)
    if format not in ("yolo", "coco"):
        raise ValueError(f"format must be yolo or coco, not {format!r}")
    if width is not None and not 64 <= width <= 16384:
        raise ValueError(f"width must be from 64 to 16384 pixels, not {width}")
    _check_empty(target)
    if not isinstance(labels, Labels):
        labels = read_labels(labels, extent=given)
    if not labels.images:
        raise ValueError("the labels name no images")
    labels = labels.select(~(labels.scores < min_score))

    with staging_folder(target) as staging:
        cutter = _Cutter(labels, staging / "images", cover, width, given, on_done)
        try:
            record, errors = ExportRecord(labels, cutter.run()), cutter.errors()
            if not record.views:
                raise ValueError(f"no image could be exported: {errors[0]}")
            (_write_yolo if format == "yolo" else _write_coco)(record, staging)
        except OSError as error:  # it names a hidden file, or none
            raise OSError(error.errno, error.strerror or str(error), os.fspath(target)) from error
        _check_empty(target)  # of another run's export
        # The record first and the pictures last: nobody may work on what cannot be imported.
        write_record(record, target)
        for part in sorted(staging.iterdir(), key=lambda part: part.name == "images"):
            part.rename(target / part.name)

    shown = len({row for view in record.views for row in view.objects})
    if shown < len(labels):
        message = (
            f"no view shows {counted(len(labels) - shown, 'object')} (of no area, off the "
            "panorama, or on an image that failed); importing keeps them as they are"
        )
        warnings.warn(message, LabelWarning, stacklevel=2)
    pictures = tuple(target / "images" / f"{view.name}.jpg" for view in record.views)
    return ViewExport(pictures, shown, errors)


def _check_empty(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise ValueError(
            f"{folder}: is not an empty folder, and may hold corrections; choose another"
        )


class _Cutter:
    """Writes the pictures, a file to a thread. Only a failure to write ends the run."""

    def __init__(
        self,
        labels: Labels,
        folder: Path,
        cover: Cover,
        width: int | None,
        extent: Extent | None,
        on_done: Callable[[LabeledImage], object],
    ) -> None:
        self.labels, self.folder, self.cover = labels, folder, cover
        self.width, self.extent, self.on_done = width, extent, on_done
        self.stems, self.rows = file_stems(labels.images), labels.rows_by_image()
        self.failures: dict[int, str] = {}
        self.stopped = Event()

    def run(self) -> list[View]:
        by_file: dict[Path, list[int]] = {}
        for place, image in enumerate(self.labels.images):
            by_file.setdefault(image.path, []).append(place)
        sizes = (image.size or size_on_disk(image.path) for image in self.labels.images)
        with pool_for_images(sizes) as pool:
            try:
                return [view for views in pool.map(self._file, by_file.values()) for view in views]
            finally:
                self.stopped.set()  # or Ctrl-C would wait for the end of a video

    def errors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.failures[place] for place in sorted(self.failures)))

    def _file(self, places: list[int]) -> list[View]:
        views: list[View] = []
        # A video's frames are read fastest in order.
        for place in sorted(places, key=lambda place: self.labels.images[place].frame or 0):
            if self.stopped.is_set():
                break
            image = self.labels.images[place]
            try:
                panorama = read_labeled(image, extent=self.extent)
                self._check_count(place, panorama)
            except (ValueError, OSError, ImportError, MemoryError) as error:
                self.failures[place] = describe_error(error)
            else:
                views += self._cut(place, panorama)
                self.on_done(image)
        return views

    def _check_count(self, place: int, panorama: Panorama) -> None:
        if len(rows := self.rows[place]) > MOST_BOXES:
            flattened = flatten(
                self.labels.boxes[rows], views_over(panorama.extent, self.cover), 64
            )
            if (most := max(len(shown) for shown, _ in flattened)) > MOST_BOXES:
                raise ValueError(
                    f"{self.labels.images[place]}: a view would have {most:,} boxes, over the "
                    f"limit of {MOST_BOXES:,}; give --min-score, or a smaller --fov"
                )

    def _cut(self, place: int, panorama: Panorama) -> Iterator[View]:
        image, rows = self.labels.images[place], self.rows[place]
        panorama = replace(panorama, image=to_rgb8(panorama.image))
        sharp = pixels_per_turn(panorama) / math.pi * math.tan(math.radians(self.cover.fov / 2))
        size = self.width or min(max(round(sharp), _LEAST_DEFAULT_VIEW), LARGEST_DEFAULT_VIEW)
        views = views_over(panorama.extent, self.cover)
        flattened = flatten(self.labels.boxes[rows], views, size)
        profile = None if is_video(image.path) else image.path
        for number, (view, (shown, xyxy)) in enumerate(zip(views, flattened, strict=True)):
            picture = extract_views(panorama, view, (size, size))
            name = self._name(place, number, picture, rows[shown], xyxy / size)
            write_image(picture, self.folder / f"{name}.jpg", metadata_from=profile)
            yield View(name, place, tuple(view.tolist()), size, rows[shown].tolist(), xyxy.tolist())

    def _name(self, place: int, number: int, picture: Image, rows: Indices, bounds: Floats) -> str:
        """Its token depends on what it shows, so that another export's files do not pass for it."""
        kinds = self.labels.class_index[rows].tolist()
        names = [self.labels.categories[kind].name for kind in kinds]
        content = ascii((self.stems[place], number, self.cover, kinds, names, bounds.tolist()))
        sample = picture[:: len(picture) // 64, :: len(picture) // 64].tobytes()
        token = hashlib.blake2b(content.encode() + sample, digest_size=6).hexdigest()
        stem = re.sub(r"[^\w-]+", "_", self.stems[place])[-40:]
        return f"{stem}_{number:02d}_v{token}"


def _write_yolo(record: ExportRecord, folder: Path) -> None:
    (folder / "labels").mkdir()
    settings = {"train": "images", "val": "images", "names": record.class_list}
    listing = "".join(f"{name}\n" for name in record.class_list.values())
    # Some tools look for the names at the top, and labelImg beside the labels.
    files = {"classes.txt": listing, "labels/classes.txt": listing}
    files["data.yaml"] = yaml.safe_dump(settings, allow_unicode=True)
    files |= {f"labels/{view.name}.txt": record.yolo_text(view) for view in record.views}
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())


def _write_coco(record: ExportRecord, folder: Path) -> None:
    """As in COCO itself, `file_name` is the name within the folder of images."""
    views = record.views
    rows = [row for view in views for row in view.objects]
    path = folder / COCO_FILE
    flat = Labels(
        tuple(LabeledImage(path.with_name(f"{view.name}.jpg"), (view.size,) * 2) for view in views),
        tuple(map(Category, record.labels.classes)),
        np.repeat(np.arange(len(views)), [len(view.objects) for view in views]),
        record.labels.class_index[rows],
        np.zeros((len(rows), 5)),
    )
    places = (
        {
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "area": (x1 - x0) * (y1 - y0),
            "segmentation": [],
            "iscrowd": 0,
        }
        for view in views
        for x0, y0, x1, y1 in view.boxes
    )
    pack(flat, places, path)
