"""Perspective sampling (section 3.1.1). A view is `(azimuth, elevation)` in degrees."""

import operator

import numpy as np
from numpy.typing import ArrayLike

import sphgeom

from ._common.arrays import Flags, Floats, Indices
from .collects import COLLECTS

SIGMA = 15.0
MOST_BINS = 1024


def as_views(views: ArrayLike, name: str = "a view") -> Floats:
    """`(N, 2)` views, from one or several. An unknown one is NaN."""
    array = np.array(views, np.float64, ndmin=2)
    if array.ndim != 2 or array.shape[1] != 2:
        raise ValueError(f"{name} must be (azimuth, elevation), not of shape {np.shape(views)}")
    for column, field, limit in ((0, "azimuth", 360), (1, "elevation", 90)):
        if (wrong := np.abs(array[:, column]) > limit).any():
            value = array[wrong, column][0]
            raise ValueError(f"{name} has the {field} {value:g}, outside -{limit} to {limit}")
    return array


def distances(views: Floats, centers: Floats) -> Floats:
    """Equation 3: `(N, V)` degrees of arc, and NaN for an unknown view."""
    known = ~np.isnan(views).any(axis=1)
    arcs = np.full((len(views), len(centers)), np.nan)
    arcs[known] = sphgeom.geodesic_distance(views[known, None], centers)
    return arcs


class ViewBins:
    """The centres of V perspective intervals, `(V, 2)`.

    >>> bins = ViewBins.pascal3d()
    >>> len(bins), bins.nearest([[95, 5], [350, 40]]), bins.centers[10]
    (32, array([10, 16]), array([90.,  0.]))
    """

    def __init__(self, centers: ArrayLike) -> None:
        self.centers = as_views(centers, "a bin")
        self.centers.flags.writeable = False
        if not 1 <= len(self) <= MOST_BINS or np.isnan(self.centers).any():
            raise ValueError(f"there must be 1 to {MOST_BINS:,} bins, and none may be NaN")

    def __len__(self) -> int:
        return len(self.centers)

    def __repr__(self) -> str:
        return f"ViewBins({self.centers.tolist()})"

    @classmethod
    def pascal3d(cls) -> "ViewBins":
        """Eight azimuths at each of four elevations, the lowest first."""
        return cls([(az, el) for el in (-52.5, 0, 37.5, 75) for az in range(0, 360, 45)])

    @classmethod
    def mvoi(cls, count: int = 26) -> "ViewBins":
        """The collects' signed angles, the two steepest as one; or `count` equal parts of them."""
        angles = sorted(each.angle for each in COLLECTS.values())
        if count == len(angles) - 1:
            return cls([(0, each) for each in (*angles[:-2], sum(angles[-2:]) / 2)])
        return cls._dividing(angles[0], angles[-1], count)

    @classmethod
    def fitted(cls, views: ArrayLike) -> "ViewBins":
        """Bins for the views of whole images: those views if they are few, or else a grid."""
        distinct = np.unique(as_views(views), axis=0)
        if len(distinct) <= 32:
            return cls(distinct)
        if distinct[:, 0].any():
            return cls.pascal3d()
        return cls._dividing(distinct[0, 1], distinct[-1, 1], 26)

    @classmethod
    def _dividing(cls, low: float, high: float, count: int) -> "ViewBins":
        if not 1 <= operator.index(count) <= MOST_BINS:
            raise ValueError(f"count must be from 1 to {MOST_BINS:,}, not {count}")
        return cls([(0, low + (high - low) * (each + 0.5) / count) for each in range(count)])

    def nearest(self, views: ArrayLike) -> Indices:
        """The bin of each view, or -1 for an unknown one."""
        arcs = distances(as_views(views), self.centers)
        return np.where(np.isnan(arcs[:, 0]), -1, arcs.argmin(axis=1))

    def covers(self, views: ArrayLike, sigma: float = SIGMA) -> Flags:
        """Whether each view is within 3σ of a bin. Beyond that it would pool next to nothing."""
        return np.asarray(distances(as_views(views), self.centers).min(axis=1) <= 3 * sigma)

    def check(self, views: ArrayLike, sigma: float = SIGMA) -> None:
        """Raises `ValueError` unless all are covered."""
        for azimuth, elevation in as_views(views)[~self.covers(views, sigma)]:
            raise ValueError(
                f"the view ({azimuth:g}, {elevation:g}) is not within {3 * sigma:g}° "
                "of any that the model knows"
            )
