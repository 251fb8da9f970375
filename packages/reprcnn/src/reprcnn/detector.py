"""What every kind of detector takes and gives."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import compress

from numpy.typing import ArrayLike

import sphgeom

from ._common.arrays import Floats
from ._common.settings import check_min_score
from .defaults import DEFAULT_MIN_SCORE
from .looks import covers


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in one panorama, best first.

    `boxes` is `(N, 5)`: lon, lat, fov_x, fov_y and roll, in degrees in the image's own frame.
    """

    boxes: Floats
    scores: Floats
    names: list[str]

    def __len__(self) -> int:
        return len(self.boxes)


class Detector(ABC):
    """Finds objects of its `classes` in panoramas. `reprcnn.load` makes one.

    A class of your own may set `identity` to a text that changes whenever its answers would. Then
    `detect_files` skips what it has done before.
    """

    classes: tuple[str, ...]
    identity: str | None = None

    @abstractmethod
    def find(self, panorama: sphgeom.Panorama) -> Detections:
        """Every object in an RGB uint8 panorama, at any score, best first."""

    def detect(
        self,
        panorama: sphgeom.PanoramaLike | str | os.PathLike[str],
        *,
        min_score: float = DEFAULT_MIN_SCORE,
        extent: ArrayLike | None = None,
    ) -> Detections:
        """One box for each object scored `min_score` or more in a file, `Panorama` or array.

        An array is `(H, W)` or `(H, W, C)` of any depth, and covers the whole sphere unless
        `extent` says otherwise. `min_score` only filters: it changes no box and no score.
        """
        check_min_score(min_score)
        rgb = as_rgb(panorama, extent)
        found = self.find(rgb)
        kept = (found.scores >= min_score) & covers(rgb.extent, found.boxes[:, :2])
        return Detections(found.boxes[kept], found.scores[kept], [*compress(found.names, kept)])


def as_rgb(
    panorama: sphgeom.PanoramaLike | str | os.PathLike[str], extent: ArrayLike | None
) -> sphgeom.Panorama:
    """A file, `Panorama` or array of any depth as an RGB uint8 panorama."""
    if isinstance(panorama, str | os.PathLike):
        given = sphgeom.read_panorama(panorama, extent=extent)
    else:
        given = sphgeom.as_panorama(panorama, extent=extent)
    return sphgeom.Panorama(sphgeom.to_rgb8(given.image), given.extent)
