"""One training example, and its augmentation on the sphere."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Protocol

import numpy as np
from msgspec import Meta

import sphgeom

from .._common.arrays import Flags, Floats, Indices

_ANGLES = np.radians(np.arange(0, 360, 7.5))
_CIRCLE = np.column_stack([np.ones_like(_ANGLES), np.cos(_ANGLES), np.sin(_ANGLES)])


class Example(NamedTuple):
    """An RGB uint8 panorama, its `(N, 5)` boxes, their classes from 0, and which are ignored.

    `sources` names the files that a synthetic one was made from.
    """

    panorama: sphgeom.Panorama
    boxes: Floats
    classes: Indices
    ignored: Flags
    sources: tuple[str, ...] = ()


class Examples(Protocol):
    """`example(index, rng)` takes any index under the length."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    def __len__(self) -> int: ...

    def example(self, index: int, rng: np.random.Generator) -> Example: ...


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Any turn about the vertical, a mirror half of the time, and up to `tilt` degrees of tilt."""

    turn: bool = True
    mirror: bool = True
    tilt: Annotated[float, Meta(ge=0, le=180)] = 10.0

    def draw(self, rng: np.random.Generator) -> Floats | None:
        """A random 3×3 matrix, or `None` if nothing is to change."""
        if not (self.turn or self.mirror or self.tilt):
            return None
        lon, toward = rng.uniform(-180, 180, 2)
        axis = sphgeom.rotation_matrix(toward, 0)
        tilt = axis @ sphgeom.rotation_matrix(0, rng.uniform(0, self.tilt)) @ axis.T
        mirror = np.diag([1, -1 if self.mirror and rng.random() < 0.5 else 1, 1])
        return np.asarray(sphgeom.rotation_matrix(lon * self.turn, 0) @ tilt @ mirror)


def upright(boxes: Floats) -> Floats:
    """Rolled boxes refitted upright, round the ellipse inside each: its corners would overshoot."""
    fitted, rolled = boxes.copy(), np.abs((boxes[:, 4] + 90) % 180 - 90) > 1e-6
    fitted[:, 4] = 0
    if rolled.any():
        lon, lat, fov_x, fov_y, roll = boxes[rolled].T
        halves = np.tan(np.radians(np.column_stack([fov_x, fov_y]).clip(max=179) / 2))
        ellipses = _CIRCLE * np.insert(halves, 0, 1, axis=1)[:, None]
        rays = ellipses @ sphgeom.rotation_matrix(lon, lat, roll).swapaxes(1, 2)
        fitted[rolled] = sphgeom.fit_box(sphgeom.from_vectors(rays))
    return fitted
