"""COCO-Men (section 4.1): three to six people, cut out and pasted on a real panorama."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

import sphgeom

from .._common.arrays import Floats, Pixels
from .._common.photographs import FlatObject, Photograph
from .backgrounds import Canvases
from .examples import Example
from .pasting import random_view, whole_pixels, with_objects

_PEOPLE = (3, 6)
_FOVS = (25, 80)  # of a person's longer side
_MOST_SPH_IOU = 0.1
# That alone would let a large person hide a small one, or one across a pole hide another.
_MOST_COVERED = 0.3
# Decoding a photograph costs more than pasting one of its people.
_CACHED_PEOPLE = 2048


@dataclass(frozen=True)
class CocoMen:
    """Each example has a person from the photograph of its index, and others from anywhere."""

    photographs: Sequence[Photograph]
    classes: tuple[str, ...]
    canvases: Canvases

    @functools.cached_property
    def _cached(self) -> Callable[[Photograph, FlatObject], Pixels]:
        return functools.lru_cache(_CACHED_PEOPLE)(_cut_out)

    def __len__(self) -> int:
        return len(self.photographs)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        canvas, count = self.canvases.draw(self.classes, rng), rng.integers(*_PEOPLE, endpoint=True)
        chosen = [self.photographs[i] for i in (index, *rng.integers(len(self), size=count - 1))]
        boxes = np.empty((0, 5))
        for photograph in chosen:
            people = photograph.objects
            person = self._cached(photograph, people[rng.integers(len(people))])
            sides = person.shape[1::-1]
            # Five people hold under half of the sphere, so a place is soon found.
            while _crowds(view := random_view(sides, max(sides), _FOVS, rng), boxes):
                pass
            sphgeom.paste_view(canvas.panorama, person, view, out=canvas.panorama)
            boxes = np.vstack([boxes, view])
        sources = [photograph.path.name for photograph in chosen]
        return with_objects(canvas, boxes, [0] * count, [False] * count, sources)


def _cut_out(photograph: Photograph, person: FlatObject) -> Pixels:
    """One of its people, as RGBA."""
    image, scale = photograph.pixels()
    left, top, right, bottom = whole_pixels(scale * person.bounds, image.shape).tolist()
    mask = Image.new("L", (right - left, bottom - top))
    for polygon in person.polygons:
        # Pillow's coordinates are of pixels' centres.
        outline = np.rint(scale * polygon - (left, top) - 0.5)
        ImageDraw.Draw(mask).polygon(outline.ravel().tolist(), fill=255)
    return np.dstack([image[top:bottom, left:right], np.asarray(mask)])


def _crowds(view: Floats, boxes: Floats) -> bool:
    smaller = np.minimum(sphgeom.box_area(view), sphgeom.box_area(boxes))
    covers = sphgeom.box_intersection(view, boxes) > _MOST_COVERED * smaller
    return bool((covers | (sphgeom.sph_iou(view, boxes) >= _MOST_SPH_IOU)).any())
