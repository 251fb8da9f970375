"""Reading panoramas and flat images: JPEG, PNG, TIFF, WebP and BMP.

Every fault is a `ValueError` or `OSError` of one line that names the file and the cause.
"""

import os
from dataclasses import dataclass

from numpy.typing import ArrayLike

from ._checks import Extent, Image, Size, as_extent
from ._decoding import open_image
from .gpano import Pose, locate
from .panorama import Panorama


@dataclass(frozen=True)
class PanoramaHeader:
    """What a file says of its `Panorama`."""

    size: Size
    extent: Extent
    pose: Pose | None


def read_image(path: str | os.PathLike[str]) -> Image:
    """An image file as `(H, W)` or `(H, W, C)`, upright, with its depth and alpha.

    Palette and CMYK files become RGB. The limit is one gigapixel.
    """
    with open_image(path) as source:
        return source.pixels()


def read_image_size(path: str | os.PathLike[str]) -> Size:
    """The `(height, width)` that `read_image` would give, without decoding."""
    with open_image(path) as source:
        return source.size


def read_panorama(path: str | os.PathLike[str], *, extent: ArrayLike | None = None) -> Panorama:
    """An equirectangular image, with the extent and pose that its GPano tags give.

    `extent` overrides the tags. With neither, the image must be 2:1, and covers the whole sphere.
    """
    given = None if extent is None else as_extent(extent)
    with open_image(path) as source:
        place = locate(source.xmp, source.size, given)
        return Panorama(source.pixels(), *place)


def read_panorama_header(
    path: str | os.PathLike[str], *, extent: ArrayLike | None = None
) -> PanoramaHeader:
    """The size, extent and pose that `read_panorama` would give, without decoding."""
    given = None if extent is None else as_extent(extent)
    with open_image(path) as source:
        return PanoramaHeader(source.size, *locate(source.xmp, source.size, given)[:2])
