"""Detecting in files and folders."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch import from_numpy
from torchvision.utils import draw_bounding_boxes

import sphgeom
from sphgeom.batch import Batch

from ._common.arrays import Pixels
from ._common.settings import check_min_score
from .data.coco import write_coco
from .defaults import DEFAULT_MIN_SCORE
from .detection import Detections, as_tensor, detect, read_picture
from .maps.geojson import write_geojson
from .maps.raster import is_map_for
from .maps.windows import detect_geotiff
from .model.network import PSNet


class Done(NamedTuple):
    """An input, the file of its objects, and how many of each class it has."""

    source: Path
    labels: Path
    counts: Counter[str]


class DetectionRun(NamedTuple):
    """Each of `errors` has the `input` and its `error`."""

    done: list[Done]
    errors: list[dict[str, str]]


def detect_files(
    model: PSNet,
    inputs: Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    view: ArrayLike | None = None,
    min_score: float = DEFAULT_MIN_SCORE,
    bands: Sequence[int] | None = None,
    white: float | None = None,
) -> DetectionRun:
    """What `psnet detect` does. One bad file does not stop the others.

    In the folder `out`, a GeoTIFF gets a GeoJSON file, and a photograph a COCO file and a picture.
    """
    check_min_score(min_score)
    model.check_views(view)
    batch = Batch(
        [inputs] if isinstance(inputs, str | os.PathLike) else inputs, out, "psnet detect"
    )
    if batch.out_is_file:
        raise ValueError(f"{out}: must be a folder")

    mode = model.config.mode

    def work(source: Path) -> Done:
        found: Detections
        if is_map_for(model.config, source):
            found = placed = detect_geotiff(
                model, source, view=view, min_score=min_score, bands=bands, white=white
            )
            write_geojson(placed, labels := batch.output(source, suffix=".geojson"))
        else:
            pixels = read_picture(source, model.config)
            found = detect(model, pixels, view=view, min_score=min_score)
            labels, picture = batch.outputs(source, [".json", ".jpg"], suffix="")
            size, given = (len(pixels), pixels.shape[1]), view if mode == "given" else None
            write_coco(found, model.config.classes, source, size, given, labels)
            sphgeom.write_image(_drawn(pixels, found, mode == "learned"), picture)
        return Done(source, labels, Counter(found.names.tolist()))

    return DetectionRun([done for _, done in batch.run(work)], batch.errors)


def _drawn(pixels: Pixels, found: Detections, with_views: bool) -> Pixels:
    from matplotlib import get_data_path

    if not len(found):
        return pixels
    found = found[np.argsort(found.scores)]  # the best on top
    labels = [
        f"{name} {score:.2f}" + with_views * f" az {azimuth.round() % 360:.0f} el {elevation:.0f}"
        for name, score, (azimuth, elevation) in zip(
            found.names, found.scores, found.views, strict=True
        )
    ]
    colours = [sphgeom.class_color(name) for name in found.names]
    width = max(2, max(pixels.shape) // 400)
    drawn = draw_bounding_boxes(
        as_tensor(pixels),
        from_numpy(found.boxes),
        labels,
        colours,
        width=width,
        # Only a named font can grow with the picture.
        font=str(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf")),
        font_size=max(10, max(pixels.shape) // 60),
        label_colors="black",
        fill_labels=True,
    )
    result: Pixels = drawn.permute(1, 2, 0).numpy()
    return result
