"""A page's pictures: each image, or frame of a video, as an 8-bit JPEG that a browser can hold."""

import base64
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import numpy as np
import PIL.Image
import simplejpeg

from .._checks import Extent, Image
from ..labels.formats.images import size_on_disk
from ..labels.model import LabeledImage
from ..panorama import Panorama
from ..rgb import to_rgb8
from ..terminal import describe_error
from ..threads import pool_for_images
from ..video import read_labeled
from .scripts import Scripts, as_json, script_name

_QUALITY = 85
_STRIP_ROWS = 256
# The unknown keys of an image that `read_labeled` goes by.
_READ_BY = ("eye", "whole_sphere")


@dataclass
class Picture:
    """Once made, an image's picture is either a `script` or an `error`."""

    image: LabeledImage
    script: str | None = None
    error: str | None = None

    def fail(self, error: Exception) -> None:
        self.script = None
        self.error = describe_error(error).removeprefix(f"{self.image.path}: ")


def make_pictures(
    images: Sequence[LabeledImage],
    scripts: Scripts,
    max_width: int,
    extent: Extent | None,
    progress: Callable[[int], object],
) -> list[Picture]:
    """Writes the pictures that `scripts` lacks. Only a failure to write ends the run."""
    pictures = [_planned(image, max_width, extent) for image in images]
    by_file: dict[Path, list[tuple[Picture, str]]] = {}
    # A video's frames are read fastest in order.
    for picture in sorted(pictures, key=lambda picture: picture.image.frame or 0):
        if picture.script and not scripts.has(picture.script):
            by_file.setdefault(picture.image.path, []).append((picture, picture.script))
    progress(len(pictures) - sum(map(len, by_file.values())))
    stopped = Event()

    def write(of_one_file: list[tuple[Picture, str]]) -> None:
        for picture, script in of_one_file:
            if stopped.is_set():
                return
            try:
                parts = _as_json_parts(read_labeled(picture.image, extent=extent), max_width)
            except Exception as error:  # whatever one file does, the others are still done
                picture.fail(error)
            else:
                scripts.write(script, *parts)
            progress(1)

    sizes = (size_on_disk(path) or group[0][0].image.size for path, group in by_file.items())
    with pool_for_images(sizes) as pool:
        try:
            list(pool.map(write, by_file.values()))
        finally:
            stopped.set()  # or Ctrl-C would wait for the end of a video
    return pictures


def _planned(image: LabeledImage, max_width: int, extent: Extent | None) -> Picture:
    """Names the script after all that its contents depend on."""
    picture = Picture(image)
    try:
        status = image.path.stat()
    except (OSError, ValueError) as error:
        picture.fail(error)
    else:
        file = os.path.realpath(image.path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        described = image.frame, image.extent, image.pose, *map(image.extra.get, _READ_BY)
        picture.script = script_name(ascii((file, described, extent, max_width, _QUALITY)))
    return picture


def _as_json_parts(panorama: Panorama, max_width: int) -> list[bytes]:
    """`[extent, pose, url]`, in parts, as a JSON encoder would take long over the URL."""
    start = f'[{as_json(panorama.extent)},{as_json(panorama.pose)},"data:image/jpeg;base64,'
    return [start.encode(), base64.b64encode(_jpeg(panorama.image, max_width)), b'"]']


def _jpeg(image: Image, max_width: int) -> bytes:
    """With none of the file's tags, since a page may be passed on."""
    rgb = to_rgb8(image)
    height, width = rgb.shape[:2]
    if (scale := max_width / max(height, width)) < 1:
        rgb = _shrunk(rgb, max(1, round(height * scale)), max(1, round(width * scale)))
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(rgb), _QUALITY, "RGB", "420"))


def _shrunk(rgb: Image, height: int, width: int) -> Image:
    """Narrowed a strip at a time, as Pillow would first copy the whole image."""
    narrow = PIL.Image.new("RGB", (width, len(rgb)))
    for top in range(0, len(rgb), _STRIP_ROWS):
        strip = PIL.Image.fromarray(rgb[top : top + _STRIP_ROWS])
        narrow.paste(strip.resize((width, strip.height), PIL.Image.Resampling.HAMMING), (0, top))
    return np.asarray(narrow.resize((width, height), PIL.Image.Resampling.HAMMING))
