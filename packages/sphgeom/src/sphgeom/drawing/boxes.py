"""A picture of a panorama with its boxes."""

import colorsys
import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Image, as_boxes, as_floats
from ..boxes import box_edges
from ..panorama import Panorama, PanoramaLike, as_panorama
from ..points import to_pixels
from ..rgb import to_rgb8
from .captions import Captions, Colour
from .strokes import flatten_rings, pixels_per_degree, stroke

_MOST_BOXES = 100_000
_POINTS_PER_EDGE = 16
# Round the outline, by distance from the middle of the top edge, where a name looks best.
_STEPS = (np.arange(4 * _POINTS_PER_EDGE) + 1.5 * _POINTS_PER_EDGE) % (4 * _POINTS_PER_EDGE)
_ANCHOR_ORDER = np.argsort(np.abs(_STEPS - 2 * _POINTS_PER_EDGE), kind="stable")


def class_color(name: str) -> Colour:
    """The RGB that `draw_boxes` gives a class: the same in every picture, and light enough for
    black text."""
    shade, hue = divmod(zlib.crc32(name.encode(errors="backslashreplace")), 360)
    red, green, blue = colorsys.hls_to_rgb(hue / 360, (0.5, 0.62, 0.74)[shade % 3], 1)
    # Blue and red are dark, so they are mixed with white.
    luma = 0.3 * red + 0.59 * green + 0.11 * blue
    white = max(0, (0.55 - luma) / (1 - luma))
    red, green, blue = (round(255 * (part + white * (1 - part))) for part in (red, green, blue))
    return red, green, blue


@overload
def draw_boxes(
    panorama: Panorama,
    boxes: ArrayLike,
    names: Sequence[str] | Image | None = None,
    scores: ArrayLike | None = None,
    *,
    extent: ArrayLike | None = None,
    line_width: float | None = None,
    text_size: int | None = None,
    font: str | os.PathLike[str] | None = None,
) -> Panorama: ...
@overload
def draw_boxes(
    panorama: ArrayLike,
    boxes: ArrayLike,
    names: Sequence[str] | Image | None = None,
    scores: ArrayLike | None = None,
    *,
    extent: ArrayLike | None = None,
    line_width: float | None = None,
    text_size: int | None = None,
    font: str | os.PathLike[str] | None = None,
) -> Image: ...
def draw_boxes(
    panorama: PanoramaLike,
    boxes: ArrayLike,
    names: Sequence[str] | Image | None = None,
    scores: ArrayLike | None = None,
    *,
    extent: ArrayLike | None = None,
    line_width: float | None = None,
    text_size: int | None = None,
    font: str | os.PathLike[str] | None = None,
) -> Panorama | Image:
    """A copy of the panorama as 8-bit RGB (see `to_rgb8`), with each box outlined and named.

    `line_width` and `text_size` are in pixels, and by default grow with the image. Where there is
    no room for every name, the best of each class come first, then the best scores. A NaN score is
    not shown. `font` is a font file, for a script that none of the usual system fonts has.
    """
    source = as_panorama(panorama, extent=extent)
    boxes = as_boxes(boxes)
    count, (height, width) = len(boxes), source.size
    if count > _MOST_BOXES:
        raise ValueError(f"{count:,} boxes are over the limit of {_MOST_BOXES:,} for one picture")
    if names is None or isinstance(names, str):
        names = [names or ""] * count
    texts = [str(name) for name in names]
    scores = np.full(count, np.nan) if scores is None else as_floats(scores, "scores").ravel()
    for argument, given in (("names", texts), ("scores", scores)):
        if len(given) != count:
            raise ValueError(f"there are {count} boxes but {len(given)} {argument}")
    span = max(width, 1.5 * height)  # what decides the scale when the image is fitted to a screen
    line_width = max(1.5, span / 700) if line_width is None else line_width
    text_size = max(11, round(span / 105)) if text_size is None else text_size
    for argument, pixels in (("line_width", line_width), ("text_size", text_size)):
        if not 1 <= pixels <= 1000:
            raise ValueError(f"{argument} must be from 1 to 1000 pixels, not {pixels}")

    image = to_rgb8(source.image)
    if np.may_share_memory(image, source.image):
        image = np.array(image, order="C")
    colours = {name: class_color(name) for name in set(texts)}
    best_first = np.argsort(-scores, kind="stable").tolist()

    rings = box_edges(boxes, points_per_edge=_POINTS_PER_EDGE)
    pieces, owners = flatten_rings(rings, source.size, source.extent)
    bounds = np.searchsorted(owners, np.arange(count + 1))
    scratch = np.zeros(source.size, np.uint8)
    turn = 360 * pixels_per_degree(source.size, source.extent)[0]
    for index in reversed(best_first):
        outline = pieces[bounds[index] : bounds[index + 1]]
        colour = np.array(colours[texts[index]], np.float64)
        stroke(image, scratch, outline, colour, float(line_width), turn)

    captions = Captions(image, int(text_size), font)
    anchors = to_pixels(rings[:, _ANCHOR_ORDER], source.size, extent=source.extent)
    x, y = anchors[..., 0], anchors[..., 1]
    seen = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
    for index in range(count):
        captions.keep_clear(anchors[index, seen[index]])
    best_of_class = {texts[index]: index for index in reversed(best_first)}
    for index in sorted(best_first, key=lambda index: best_of_class[texts[index]] != index):
        name, score = texts[index], "" if np.isnan(scores[index]) else f"{scores[index]:.2f}"
        if name or score:
            captions.add(name, score, colours[name], anchors[index, seen[index]])
    return replace(source, image=image) if isinstance(panorama, Panorama) else image
