"""Finding the objects in a GeoTIFF of any size, a window at a time."""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._common.arrays import Floats
from .._common.progress import tracked
from .._common.settings import check_min_score
from ..defaults import DEFAULT_MIN_SCORE
from ..detection import Detections, detect
from ..model.network import PSNet
from .merging import Seen, merged
from .raster import open_raster

# MVOI's tile. At 0.5 m, a building under about 50 m long is whole in some window.
WINDOW, OVERLAP = 900, 128


@dataclass(frozen=True, eq=False)
class MapDetections(Detections):
    """Each box is `(west, south, east, north)` in `crs`, which is the GeoTIFF's."""

    crs: Any


def detect_geotiff(
    model: PSNet,
    path: str | os.PathLike[str],
    *,
    view: ArrayLike | None = None,
    min_score: float = DEFAULT_MIN_SCORE,
    bands: Sequence[int] | None = None,
    white: float | None = None,
) -> MapDetections:
    """The objects in a GeoTIFF, in map coordinates. It is never in memory whole.

    `bands` are the red, green and blue ones, from 1. Values of `white` and above are white.
    """
    check_min_score(min_score)
    model.check_views(view)
    windows = {}
    with open_raster(path, model.config, bands, white) as raster, raster.caching(WINDOW):
        raster.check_white()
        rows, columns = (_spans(side) for side in raster.size)
        places = itertools.product(range(len(rows)), range(len(columns)))
        for row, column in tracked(places, Path(path).name, len(rows) * len(columns)):
            (top, bottom), (left, right) = rows[row], columns[column]
            pixels, valid = raster.read((left, top, right, bottom))
            if valid.any():
                found = detect(model, pixels, view=view, min_score=min_score)
                x, y = ((found.boxes[:, :2] + found.boxes[:, 2:]) / 2).astype(int).T
                found = found[valid[y, x]]
                found.boxes[:] += (left, top) * 2
                windows[row, column] = Seen(np.array([left, top, right, bottom], float), found)
    found = merged(windows, np.array([0, 0, *raster.size[::-1]], float), OVERLAP)
    x, y = raster.transform @ (found.boxes[:, [0, 2]], found.boxes[:, [3, 1]])
    boxes: Floats = np.stack([x, y], axis=2).reshape(-1, 4)
    return MapDetections(boxes, found.scores, found.names, found.views, raster.crs)


def _spans(length: int) -> list[tuple[int, int]]:
    """The fewest windows that cover it, all as long, and with just the overlap between them."""
    count = max(1, math.ceil((length - OVERLAP) / (WINDOW - OVERLAP)))
    starts = [each * (length - OVERLAP) // count for each in range(count + 1)]
    return [(start, following + OVERLAP) for start, following in itertools.pairwise(starts)]
