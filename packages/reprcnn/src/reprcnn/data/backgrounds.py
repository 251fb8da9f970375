"""What synthetic objects are pasted on: real panoramas, or black."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import sphgeom
from sphgeom.batch import Batch

from .._common.arrays import Floats, Pixels, Size
from .examples import Example, upright
from .labeled import read_labeled

_CACHE_BYTES = 2**29
_MIRROR = np.diag([1, -1, 1])
# Detectors name a background's objects as COCO does, and VOC360's classes are VOC's.
_VOC_NAMES = {
    "airplane": "aeroplane",
    "couch": "sofa",
    "motorcycle": "motorbike",
    "tv": "tvmonitor",
}


@dataclass(frozen=True, eq=False)
class Background:
    """A panorama, and the objects that are known to be in it already."""

    image: sphgeom.LabeledImage
    boxes: Floats
    names: tuple[str, ...]

    @property
    def path(self) -> Path:
        return self.image.path

    @property
    def name(self) -> str:
        is_frame = sphgeom.is_video(self.path)
        return f"{self.path.name} frame {self.image.frame}" if is_frame else self.path.name


def list_backgrounds(source: Path) -> list[Background]:
    """The panoramas in a folder, or those of a label file with their objects."""
    if source.is_dir():
        paths = Batch([source], source, "synth").sources
        return [Background(sphgeom.LabeledImage(path), np.empty((0, 5)), ()) for path in paths]
    labels = sphgeom.read_labels(source)
    return [Background(image, own.boxes, tuple(own.names)) for image, own in labels.by_image()]


class Canvases:
    """Draws a background, turned and mirrored at random. With none to draw from, it is black."""

    def __init__(self, backgrounds: Sequence[Background], size: Size) -> None:
        self.backgrounds, self.size = backgrounds, size
        room = max(1, _CACHE_BYTES // (3 * size[0] * size[1]))
        self._pixels = functools.lru_cache(room)(self._read)

    def draw(self, classes: Sequence[str], rng: np.random.Generator) -> Example:
        """An image to paste on. The objects of `classes` that it shows are ignored ones."""
        if not self.backgrounds:
            black = sphgeom.Panorama(np.zeros((*self.size, 3), np.uint8))
            return Example(black, np.empty((0, 5)), np.empty(0, np.intp), np.empty(0, bool))
        background = self.backgrounds[int(rng.integers(len(self.backgrounds)))]
        shift, mirrored = int(rng.integers(self.size[1])), bool(rng.integers(2))
        image = np.roll(self._pixels(background, mirrored), shift, axis=1)
        turn = sphgeom.rotation_matrix(360 * shift / self.size[1], 0)
        places = {_meaning(name): index for index, name in enumerate(classes)}
        kinds = np.array([places.get(_meaning(name), -1) for name in background.names], np.intp)
        rows = np.flatnonzero(kinds >= 0)
        boxes = sphgeom.rotate_boxes(background.boxes[rows], turn @ _MIRROR if mirrored else turn)
        ignored, sources = np.ones(len(rows), bool), (background.name,)
        return Example(sphgeom.Panorama(image), upright(boxes), kinds[rows], ignored, sources)

    def _read(self, background: Background, mirrored: bool) -> Pixels:
        if mirrored:
            return self._pixels(background, False)[:, ::-1].copy()
        panorama = read_labeled(background.image)
        return sphgeom.rotate_panorama(
            panorama.image, np.eye(3), size=self.size, extent=panorama.extent
        )


def _meaning(name: str) -> str:
    """The same for `Dining table` and `diningtable`, and for `couch` and `sofa`."""
    letters = "".join(filter(str.isalnum, name.casefold()))
    return _VOC_NAMES.get(letters, letters)
