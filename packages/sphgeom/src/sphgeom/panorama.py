"""An equirectangular image, with the part of the sphere that it covers."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from numpy.typing import ArrayLike

from ._checks import WHOLE_SPHERE, Extent, Image, Size, as_extent, as_image, extent_width
from .gpano import Pose, Tilt, as_pose

__all__ = ["WHOLE_SPHERE", "Panorama", "PanoramaLike", "as_panorama"]


@dataclass(frozen=True, eq=False)
class Panorama:
    """An `(H, W[, C])` image, its `(west, south, east, north)` and the camera's pose, if known.

    `pose` is `(heading, pitch, roll)` as GPano defines them. `tilt` is its `(pitch, roll)`, which
    may be known where the heading, and so the pose, is not.
    """

    image: Image
    extent: Extent = WHOLE_SPHERE
    pose: Pose | None = None
    tilt: Tilt | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "image", as_image(self.image, "panorama"))
        object.__setattr__(self, "extent", as_extent(self.extent))
        if self.pose is not None:
            object.__setattr__(self, "pose", as_pose(self.pose))
            object.__setattr__(self, "tilt", self.pose[1:])
        elif self.tilt is not None:
            object.__setattr__(self, "tilt", as_pose((0, *self.tilt))[1:])

    @property
    def size(self) -> Size:
        """`(height, width)` in pixels."""
        return self.image.shape[0], self.image.shape[1]

    @property
    def lon_span(self) -> float:
        """The degrees of longitude that it covers, in (0, 360]."""
        return extent_width(self.extent)


PanoramaLike: TypeAlias = Panorama | ArrayLike


def as_panorama(panorama: PanoramaLike, *, extent: ArrayLike | None = None) -> Panorama:
    """Wraps a bare array, which covers the whole sphere unless `extent` says otherwise."""
    if not isinstance(panorama, Panorama):
        return Panorama(as_image(panorama, "panorama"), as_extent(extent))
    return panorama if extent is None else replace(panorama, extent=as_extent(extent))
