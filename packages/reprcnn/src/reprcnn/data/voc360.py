"""VOC360 (section 4.1): an object, with a random amount of its surroundings, on the sphere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import sphgeom

from .._common.photographs import Photograph
from .backgrounds import Canvases
from .examples import Example
from .pasting import random_view, whole_pixels, with_objects

# Of the chosen object's longer side: its angle, and the margin on each side as a share of it.
_FOVS = (30, 100)
_MARGINS = (0.05, 0.6)
# A neighbour that shows less of itself than this, or spans fewer degrees, is ignored.
_LEAST_SHOWN, _LEAST_FOV = 0.7, 10


@dataclass(frozen=True)
class Voc360:
    """Each example is a new crop of one of the photographs."""

    photographs: Sequence[Photograph]
    classes: tuple[str, ...]
    canvases: Canvases

    def __len__(self) -> int:
        return len(self.photographs)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        photograph = self.photographs[index]
        (image, scale), objects = photograph.pixels(), photograph.objects
        bounds = scale * np.array([each.bounds for each in objects])
        difficult = np.array([each.difficult for each in objects])
        chosen = whole_pixels(bounds[rng.choice(np.flatnonzero(~difficult))], image.shape)
        span = (chosen[2:] - chosen[:2]).max()
        margins = span * rng.uniform(*_MARGINS, 4) * (-1, -1, 1, 1)
        crop = whole_pixels(chosen + margins, image.shape)

        # The crop is padded until the object is in its middle, where a view is truly upright.
        pad = np.maximum(chosen[:2] - crop[:2], crop[2:] - chosen[2:])
        origin, (width, height) = np.tile(chosen[:2] - pad, 2), chosen[2:] - chosen[:2] + 2 * pad
        channels = 4 if self.canvases.backgrounds else 3  # on black, the padding needs no alpha
        layer = np.zeros((height, width, channels), np.uint8)
        left, top, right, bottom = crop - origin
        layer[top:bottom, left:right, :3] = image[crop[1] : crop[3], crop[0] : crop[2]]
        layer[top:bottom, left:right, 3:] = 255
        canvas = self.canvases.draw(self.classes, rng)
        view = random_view((width, height), span, _FOVS, rng)
        sphgeom.paste_view(canvas.panorama, layer, view, out=canvas.panorama)

        visible = bounds.clip(np.tile(crop[:2], 2), np.tile(crop[2:], 2))
        shown = (visible[:, 2:] - visible[:, :2]).prod(1) / (bounds[:, 2:] - bounds[:, :2]).prod(1)
        rows = np.flatnonzero(shown > 0)
        boxes = sphgeom.boxes_from_view(visible[rows] - origin, view, (height, width))
        ignored = (difficult | (shown < _LEAST_SHOWN))[rows] | (boxes[:, 2:4].max(1) < _LEAST_FOV)
        classes = [self.classes.index(objects[row].name) for row in rows]
        return with_objects(canvas, boxes, classes, ignored, [photograph.path.name])
