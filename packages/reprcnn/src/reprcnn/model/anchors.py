"""Spherical anchors (section 3.1), and the fixed views of multi-projection (section 4.1)."""

import math

import numpy as np
import torch
from torch import Tensor

from .._common.arrays import Floats, Size
from .config import Shapes


def spherical_anchors(grid: Size, shapes: Shapes) -> Tensor:
    """A box of each `(fov_x, fov_y)` on each cell of a feature map: by row, column, then shape."""
    rows, columns = grid
    anchors = torch.empty(rows, columns, len(shapes), 4)
    anchors[..., 0] = ((torch.arange(columns) + 0.5) * (360 / columns) - 180)[:, None]
    anchors[..., 1] = (90 - (torch.arange(rows) + 0.5) * (180 / rows))[:, None, None]
    anchors[..., 2:] = torch.tensor(shapes)
    return anchors.view(-1, 4)


def fixed_views(count: int, shapes: Shapes) -> Tensor:
    """Squares of the anchors' typical size, spread evenly over the sphere on a Fibonacci spiral."""
    index = torch.arange(count, dtype=torch.float64)
    lon = (index * 180 * (3 - math.sqrt(5))) % 360 - 180
    lat = (1 - (2 * index + 1) / count).asin().rad2deg()
    fov = torch.full_like(lon, float(np.exp(np.log(shapes).mean())))
    return torch.stack([lon, lat, fov, fov], 1).float()


def fit_anchors(boxes: Floats, count: int = 9) -> Shapes:
    """At most `count` shapes that suit these boxes: the k-means of their log fields of view."""
    sizes = np.log(boxes[:, 2:4].clip(0.1, 179))
    by_area = sizes[np.argsort(sizes.sum(axis=1), kind="stable")]
    centres = by_area[((np.arange(count) + 0.5) / count * len(sizes)).astype(int)]
    for _ in range(30):
        nearest = ((centres**2).sum(axis=1) - 2 * sizes @ centres.T).argmin(axis=1)
        centres = np.array([sizes[nearest == each].mean(axis=0) for each in np.unique(nearest)])
    centres = centres[np.argsort(centres.sum(axis=1), kind="stable")]
    return tuple((x, y) for x, y in np.exp(centres).round(2).tolist())
