"""Flat photographs with their objects."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import sphgeom

from .arrays import Floats, Pixels, Size


@dataclass(frozen=True, eq=False)
class FlatObject:
    """`bounds` is `(x0, y0, x1, y1)`, and each polygon is `(P, 2)`, in pixels from the corner."""

    name: str
    bounds: Floats
    difficult: bool = False
    polygons: tuple[Floats, ...] = ()


@dataclass(frozen=True, eq=False)
class Photograph:
    """`size` is the one that its objects were labelled at."""

    path: Path
    size: Size
    objects: tuple[FlatObject, ...]

    def pixels(self) -> tuple[Pixels, float]:
        """The RGB image, and its size as a multiple of `size`."""
        image = sphgeom.to_rgb8(sphgeom.read_image(self.path))
        (height, width), scale = image.shape[:2], image.shape[1] / self.size[1]
        if abs(height - scale * self.size[0]) > 1 + 0.01 * height:
            raise ValueError(
                f"{self.path}: is {width}×{height}, "
                f"but was labelled at {self.size[1]}×{self.size[0]}"
            )
        return image, scale


def leave_out(problems: Sequence[str]) -> None:
    for problem in problems:
        warnings.warn(f"{problem}; it is left out", sphgeom.LabelWarning, stacklevel=2)
