"""A detector for panoramas made of a flat one, with no training."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

import sphgeom

from ._common.arrays import Floats, Pixels, Size
from .detector import Detections, Detector
from .looks import Look
from .merging import LEAST_SCORE, Sightings, merge, settle
from .second_looks import ROUNDS, choose_views
from .survey import first_looks

# Three fifths of the usual training size still finds an object that fills a fair part of the view.
_VIEW_SIZE = (384, 384)
# Bounds the merge's work, for models that have hundreds of queries.
_MOST_SIGHTINGS = 100


class Network(Protocol):
    """A flat detector. `input_size` is `None` if it takes images of any size."""

    classes: tuple[str, ...]
    input_size: Size | None

    def __call__(self, images: Sequence[Pixels]) -> list[tuple[Floats, Floats]]:
        """For each RGB image, `(Q, 4)` xyxy boxes in its pixels and `(Q, classes)` scores."""


class FlatDetector(Detector):
    """The paper's pipeline: propose on the whole sphere, look again undistorted, merge."""

    def __init__(self, network: Network) -> None:
        self.network, self.classes = network, network.classes
        self.view_size = network.input_size or _VIEW_SIZE

    def find(self, panorama: sphgeom.Panorama) -> Detections:
        seen = self.look(panorama, first_looks(panorama, self.network.input_size))
        objects = merge(seen)
        for count in ROUNDS:
            taken = [sightings.look for sightings in seen]
            if not (views := choose_views(objects, taken, count, self.view_size)):
                break
            seen += self.look(panorama, views)
            objects = merge(seen)
        boxes, scores, classes = settle(objects)
        return Detections(boxes, scores, [self.classes[index] for index in classes])

    def look(self, panorama: sphgeom.Panorama, views: Sequence[Look]) -> list[Sightings]:
        seen = []
        outputs = self.network([look.render(panorama) for look in views])
        for look, (xyxy, scores) in zip(views, outputs, strict=True):
            best = scores.max(axis=1)
            rows = np.argsort(-best, kind="stable")[:_MOST_SIGHTINGS]
            rows = rows[best[rows] > LEAST_SCORE]
            boxes, cuts = look.boxes(xyxy[rows]), look.cuts(xyxy[rows], panorama.extent)
            # What runs from border to border is a texture: shown only a ceiling, DETR is sure that
            # it is an airplane. If it is part of an object, a wider look has that object.
            kept = (sphgeom.box_area(boxes) > 0) & ~(cuts[:, :2] & cuts[:, 2:]).any(axis=1)
            cut = np.asarray(cuts[kept].any(axis=1))
            seen.append(Sightings(look, boxes[kept], scores[rows[kept]], cut))
        return seen
