"""A detector's findings on the images of a label file, ready for `sphgeom.evaluate`."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import sphgeom

from ._common.checks import DataSetError, try_each
from ._common.prefetch import prefetched
from ._common.progress import tracked
from .data.labeled import read_labeled
from .detector import Detector


def detect_labeled(detector: Detector, truth: sphgeom.Labels) -> sphgeom.Labels:
    """What `detector` finds, at any score, in each image of `truth`.

    `extra["seconds"]` is the median time that it took for one, from pixels to boxes. An image that
    cannot be read is an error: leaving it out would change the score.
    """
    images, parts, seconds = truth.images, list[sphgeom.Labels](), []
    if not all(image.path.exists() for image in images):  # the usual fault, and quick to see
        _list_problems(images)
    panoramas = tracked(prefetched(read_labeled, images, 1), "Detecting", len(images))
    try:
        for panorama, image in zip(panoramas, images, strict=True):
            start = time.perf_counter()
            found = detector.detect(panorama, min_score=0)
            seconds.append(time.perf_counter() - start)
            parts.append(sphgeom.Labels.for_image(image, found.boxes, found.names, found.scores))
    except (ValueError, OSError):
        _list_problems(images[len(parts) :])
        raise
    return replace(sphgeom.merge_labels(parts), extra={"seconds": float(np.median(seconds or 0))})


def _list_problems(images: Sequence[sphgeom.LabeledImage]) -> None:
    if problems := try_each(lambda image: read_labeled(image).size, images, "Checking images")[1]:
        raise DataSetError("the truth", problems) from None
