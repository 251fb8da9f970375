"""The first looks, which between them propose objects anywhere on the sphere."""

import math

import numpy as np

import sphgeom

from ._common.arrays import Size
from .looks import Band, Look, View, covers

# Up to here the panorama is stretched less than twofold, and a flat detector copes.
_BAND_LATITUDE = 60
# About the longest side that detectors are trained on. Two scales make two opinions.
_BAND_WIDTHS = (1376, 1184)
# Every detector's coarsest stride divides this.
_STRIDE = 32

# Four views round each pole, so that one of them shows any object there within 45° of upright.
_POLAR_LATITUDE, _POLAR_FOV, _POLAR_SIZE = 65, 100, (288, 288)


def first_looks(panorama: sphgeom.Panorama, input_size: Size | None = None) -> list[Look]:
    """Two bands round the equator, each whole where the other is cut, and views of the poles.

    A network with a fixed `input_size` would squash a band, so it gets a ring of views instead.
    """
    (west, south, _, north), span = panorama.extent, panorama.lon_span
    front = busiest_longitude(panorama) if span == 360 else west + span / 2
    views = [
        View((front + lon, lat, _POLAR_FOV, _POLAR_FOV), input_size or _POLAR_SIZE)
        for lat in (_POLAR_LATITUDE, -_POLAR_LATITUDE)
        for lon in range(0, 360, 90)
    ]
    if input_size:
        views += [View((front + lon, 0, 110, 110), input_size) for lon in range(0, 360, 60)]
        return [*(view for view in views if _shows_any(view, panorama))]
    # A pole's views are for what the bands leave out.
    views = [v for v in views if (north if v.box[1] > 0 else -south) > _BAND_LATITUDE]
    return [*_bands(panorama, front), *(v for v in views if _shows_any(v, panorama))]


def busiest_longitude(panorama: sphgeom.Panorama) -> float:
    """The mean direction of the panorama's detail.

    Looks are laid out from here and not from the file's seam, so the same scene gets the same
    looks whichever way the camera faced, and the larger band is cut where there is least to see.
    """
    small = sphgeom.rotate_panorama(panorama, np.eye(3), size=(128, 512)).image
    # Differences down a column, which a turn about the vertical does not change.
    detail = np.abs(np.diff(small.sum(axis=2, dtype=np.float64), axis=0)).sum(axis=0)
    lons = np.radians(panorama.extent[0] + (np.arange(len(detail)) + 0.5) * 360 / len(detail))
    return math.degrees(math.atan2(detail @ np.sin(lons), detail @ np.cos(lons)))


def _bands(panorama: sphgeom.Panorama, front: float) -> list[Band]:
    (_, south, _, north), span = panorama.extent, panorama.lon_span
    edges = np.linspace(south, north, panorama.size[0] + 1)
    edges = edges[np.abs(edges) <= _BAND_LATITUDE]
    if len(edges) < 2:
        return []
    south, north = float(edges[0]), float(edges[-1])
    bands = []
    for index, width in enumerate(_BAND_WIDTHS):
        # A partial panorama is enlarged until it is as long, or has as many pixels.
        area = width**2 * 2 * _BAND_LATITUDE / 360
        scale = min(width / max(span, north - south), math.sqrt(area / span / (north - south)))
        size = _whole_strides((north - south) * scale), _whole_strides(span * scale)
        bands.append(Band(front + 180 * index * (span == 360), span, south, north, size))
    return bands


def _whole_strides(pixels: float) -> int:
    return max(1, round(pixels / _STRIDE)) * _STRIDE


def _shows_any(view: View, panorama: sphgeom.Panorama) -> bool:
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 9)] * 2), axis=-1)
    own = sphgeom.from_pixels(grid, (1, 1), extent=panorama.extent)
    seen = view.to_sphere(grid * view.size[::-1])
    return bool(sphgeom.box_contains(view.box, own).any() or covers(panorama.extent, seen).any())
