"""Flat boxes as ranges of longitude and latitude, and the spherical boxes that they bound."""

from contextlib import suppress

import numpy as np

from ..._checks import Floats, extent_width
from ...boxes import box_area, box_corners
from ...fitting import fit_box
from ...points import from_vectors, to_vectors, wrap_longitude
from ..model import Flags, Labels
from .records import WIDEST

# A box that fills less of its flat box than this is an unlikely reading of it.
LEAST_FILL = 0.1
# Degrees from a pole, or short of a full turn, that are still a whole one: a few pixels.
_SLACK = 1.0


def coverage(labels: Labels) -> Floats:
    """`(west, south, degrees of longitude, north)` of each object's image."""
    extents = [(*i.extent[:2], extent_width(i.extent), i.extent[3]) for i in labels.images]
    return np.asarray(np.array(extents, np.float64).reshape(-1, 4)[labels.image_index])


def to_degrees(xy: Floats, covered: Floats) -> Floats:
    """Columns of x, y, x, ... in fractions of the image, as unwrapped longitude and latitude."""
    west, south, span, north = covered.T[..., None]
    degrees = np.empty_like(xy)
    degrees[:, 0::2] = west + xy[:, 0::2] * span
    degrees[:, 1::2] = (north - xy[:, 1::2] * (north - south)).clip(-90, 90)
    return degrees


def bounds_area(bounds: Floats) -> Floats:
    """Steradians within each `(west, north, east, south)`."""
    west, north, east, south = np.radians(bounds.T)
    return np.asarray((east - west) * (np.sin(north) - np.sin(south)))


def boxes_within(bounds: Floats) -> tuple[Floats, Flags]:
    """The upright box whose outline has each `(west, north, east, south)`, and which were too big.

    This undoes an export exactly. Where no likely box has those bounds, the result is the tight box
    round them. A band that reaches a pole gives the square on the pole whose corners touch its rim.
    """
    west, north, east, south = bounds.T
    side = np.where(north + south < 0, -1.0, 1.0)  # mirrored into the north
    top, low = (
        np.radians(np.maximum(side * north, side * south)),
        np.radians(np.minimum(side * north, side * south)),
    )
    half_turn = np.radians(east - west) / 2
    # The top edge is highest at its middle, and its corners are the widest points. Above the
    # equator the bottom edge sags at its ends, so its middle is higher than the bounds.
    reach = np.tan(half_turn) * np.cos(top)
    bottom = np.where(low > 0, np.arcsin((np.sin(low) * np.hypot(1, reach)).clip(-1, 1)), low)
    half_height = (top - bottom) / 2
    half_width = np.arctan2(reach, np.cos(half_height))
    lon = wrap_longitude((west + east) / 2)
    angles = np.degrees([side * (top + bottom) / 2, 2 * half_width, 2 * half_height])
    boxes = np.column_stack([lon, *angles, np.zeros(len(lon))])
    boxes[:, 1] = boxes[:, 1].clip(-90, 90)
    boxes[:, 2:4] = boxes[:, 2:4].clip(0, WIDEST)
    unlikely = (east - west >= 180) | (box_area(boxes) < LEAST_FILL * bounds_area(bounds))

    polar = (east - west > 360 - _SLACK) & (np.degrees(top) > 90 - _SLACK)
    fov = np.degrees(2 * np.arctan2(np.cos(low), np.sqrt(2) * np.sin(low)))[polar]
    boxes[polar, :4] = np.column_stack([0 * fov, 90 * side[polar], *[fov.clip(0, WIDEST)] * 2])
    capped = polar & (low <= 0)
    rows = np.flatnonzero(unlikely & ~polar)
    for part in np.split(rows, range(1024, len(rows), 1024)):
        rims = np.empty((len(part), 2, 33, 2))
        rims[..., 0] = np.linspace(west[part], east[part], 33, axis=1)[:, None]
        rims[..., 1] = bounds[part, 1::2, None]
        boxes[part] = fitted(rims.reshape(-1, 66, 2))
    vast = np.isnan(boxes[:, 0])
    sides = np.minimum([east - west, north - south], WIDEST)
    boxes[vast] = np.column_stack([lon, (north + south) / 2, *sides, 0 * lon])[vast]
    return boxes, capped | vast


def fitted(sets: Floats) -> Floats:
    """The box round each of `(N, P, 2)` sets of points, or NaN if they pass a hemisphere."""
    if not len(sets):
        return np.empty((0, 5))
    with suppress(ValueError):
        return fit_box(sets)
    if len(sets) == 1:
        return np.full((1, 5), np.nan)
    return np.vstack([fitted(part) for part in np.array_split(sets, min(16, len(sets)))])


def outline_bounds(boxes: Floats, seam: Floats) -> Floats:
    """`(N, 2, 4)`: `(west, north, east, south)` of each box's pieces, cut at its longitude `seam`.

    Longitudes count from the seam, 0 to 360, and a second piece is NaN unless there is one. Both
    are NaN if an edge all but touches a pole. The extremes lie among a dozen points: the corners,
    the summits of the edges, and where they cross the seam.
    """
    # Turned so that the seam is the half of the plane y = 0 where x is negative.
    turned = boxes.copy()
    turned[:, 0] = wrap_longitude(wrap_longitude(boxes[:, 0]) - seam - 180)
    start = to_vectors(box_corners(turned))
    end = np.roll(start, -1, axis=1)
    x, y, z = np.moveaxis(normal := np.cross(start, end - start), -1, 0)
    rise, last_rise = (np.cross(normal, each)[..., 2:] for each in (start, end))
    summit = np.sign(rise) * np.stack([-x * z, -y * z, x * x + y * y], axis=-1)
    crossing = np.abs(end[..., 1:2]) * start + np.abs(start[..., 1:2]) * end
    crosses = (start[..., 1:2] * end[..., 1:2] < 0) & (crossing[..., :1] < 0)
    found = [
        start,
        np.where(rise * last_rise < 0, summit, start),
        np.where(crosses, crossing, start),
    ]
    lon, lat = np.moveaxis(from_vectors(np.concatenate(found, axis=1)), -1, 0)
    lon = 180 + turned[:, :1] + wrap_longitude(lon - turned[:, :1])
    west, east = lon.min(axis=1), lon.max(axis=1)
    lon += 360 * (west < 0)[:, None]

    bounds = np.empty((len(boxes), 2, 4))
    for piece, within in enumerate((lon <= 360 + 1e-9, lon >= 360 - 1e-9)):
        lons, lats = (np.where(within, each, np.nan) for each in (lon - 360 * piece, lat))
        extremes = (np.fmin, lons), (np.fmax, lats), (np.fmax, lons), (np.fmin, lats)
        bounds[:, piece] = np.column_stack([op.reduce(each, axis=1) for op, each in extremes])
    bounds[east - west > 179] = np.nan
    for side in (1, -1):  # the corners go clockwise, so every normal leans away from a pole within
        polar = (side * z < 0).all(axis=1)
        rim = side * (side * lat[polar]).min(axis=1)
        band = 0 * rim, np.maximum(rim, 90 * side), 0 * rim + 360, np.minimum(rim, 90 * side)
        bounds[polar, 0], bounds[polar, 1] = np.column_stack(band), np.nan
    bounds[np.abs(lat).max(axis=1) > 89.99] = np.nan
    return bounds
