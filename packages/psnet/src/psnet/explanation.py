"""Each view's response map, as a picture (figures 7 to 9)."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

import sphgeom
from sphgeom.batch import refuse_to_overwrite

from . import ops
from ._common.arrays import Floats, Pixels
from .detection import look, read_picture
from .maps.raster import is_map_for, open_raster
from .maps.windows import WINDOW
from .model.backbone import STRIDE
from .model.network import CELL_OFFSET, PSNet

_COLUMNS, _PANEL_INCHES, _MOST_PANELS = 8, 2.0, 128
# Of a GeoTIFF, only this much is shown round a small box, or a building would be a dot.
_MAP_SIDE = 256


def explain(
    model: PSNet,
    image: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    view: ArrayLike | None = None,
    box: Sequence[float] | None = None,
    bands: Sequence[int] | None = None,
    white: float | None = None,
) -> Floats:
    """Draws every block's mean response over the image, to the PNG file `out`.

    Each panel is titled with its view's share for one object: `box`, `(x0, y0, x1, y1)` in the
    file's pixels, or else the best detection. The shares, `(V,)`, are returned: equation 7 in the
    learned mode, and each block's part of the vote in the given mode. `bands` and `white` are as
    for `detect_geotiff`.
    """
    if model.config.mode == "baseline":
        raise ValueError("the baseline has no view maps: explain a PSNet")
    if len(model.bins) > _MOST_PANELS:
        raise ValueError(
            f"{len(model.bins)} views are too many to draw; the most is {_MOST_PANELS}"
        )
    if Path(out).suffix.lower() != ".png":
        raise ValueError(f"{out}: must end in .png")
    refuse_to_overwrite(out, [image])
    model.check_views(view)
    pixels, region = _surroundings(model, image, box, bands, white)
    encoded, found = look(model, pixels, view)
    title = "the given box"
    if region is None and len(found):
        region, title = found.boxes[0], f"{found.names[0]}, scored {found.scores[0]:.2f}"
    elif region is None:
        region, title = (
            np.array([0.0, 0, *pixels.shape[1::-1]]),
            "the whole image: nothing was found",
        )
    responses = model.view_responses(encoded, [torch.from_numpy(region[None])])[0]
    maps = ops.response_maps(encoded.features, len(model.bins))[0]
    shares = responses.softmax(0)
    if model.config.mode == "given":
        maps = maps * encoded.weights[0, :, None, None]
        shares = torch.nn.functional.normalize(responses * encoded.weights[0], p=1, dim=0)
    # A cell is centred on its first pixel.
    corners = np.array([0, 0, maps.shape[2], maps.shape[1]]) * STRIDE - CELL_OFFSET
    covered = corners / encoded.scales[0].numpy(force=True)
    result = shares.numpy(force=True).astype(float)
    figure = _figure(pixels, maps.numpy(force=True), covered, region, model.bins.centers, result)
    figure.suptitle(f"{Path(image).name}: {title}", parse_math=False)
    with sphgeom.atomic_write(out) as file:
        figure.savefig(file, format="png")
    return result


def _surroundings(
    model: PSNet,
    image: str | os.PathLike[str],
    box: Sequence[float] | None,
    bands: Sequence[int] | None,
    white: float | None,
) -> tuple[Pixels, Floats | None]:
    """The pixels to show, and the box in them."""
    region = None if box is None else np.array(box, float)
    if region is not None and not (region.shape == (4,) and np.isfinite(region).all()):
        raise ValueError(f"box must be (x0, y0, x1, y1), not {box}")
    if is_map_for(model.config, image):
        with open_raster(image, model.config, bands, white) as raster:
            raster.check_white()
            size = np.array(raster.size[::-1])
            region = None if region is None else raster.from_file(region[None])[0]
            centre = size / 2 if region is None else (region[:2] + region[2:]) / 2
            needed = 0 if region is None else 1.25 * (region[2:] - region[:2]).max()
            side = np.minimum(size, int(np.clip(needed, _MAP_SIDE, WINDOW)))
            corner = np.clip(centre - side / 2, 0, size - side).astype(int)
            pixels, _ = raster.read([*corner, *(corner + side)])
            region = None if region is None else region - np.tile(corner, 2)
    else:
        pixels = read_picture(image, model.config)
    if region is not None:
        region = region.clip(0, pixels.shape[1::-1] * 2)
        if not (region[2:] > region[:2]).all():
            raise ValueError(f"{image}: the box {box} covers none of it")
    return pixels, region


def _figure(
    pixels: Pixels, maps: Floats, covered: Floats, region: Floats, centers: Floats, shares: Floats
) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle
    from PIL import Image

    height, width = pixels.shape[:2]
    (small := Image.fromarray(pixels)).thumbnail((256, 256))
    columns = min(_COLUMNS, len(maps))
    rows, aspect = math.ceil(len(maps) / columns), np.clip(height / width, 0.3, 2)
    inches = max(6, columns * _PANEL_INCHES), rows * (_PANEL_INCHES * aspect + 0.3) + 0.6
    figure = Figure(figsize=inches, dpi=100)
    figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.75 / inches[1], 0.04, 0.22)
    for index, (azimuth, elevation) in enumerate(centers):
        axes, best = figure.add_subplot(rows, columns, index + 1), index == shares.argmax()
        axes.imshow(small, extent=(0, width, height, 0))
        scale: dict[str, Any] = {"vmin": maps.min(), "vmax": maps.max(), "cmap": "inferno"}
        extent = tuple(covered[[0, 2, 3, 1]])
        axes.imshow(maps[index], extent=extent, alpha=0.65, interpolation="bilinear", **scale)
        (x0, y0, x1, y1), colour = region, "lime" if best else "white"
        axes.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, color=colour))
        label = f"az {azimuth:g}°, el {elevation:g}°: {shares[index]:.0%}"
        axes.set_title(label, size=9, weight="bold" if best else "normal", pad=3)
        axes.set(xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()
    return figure
