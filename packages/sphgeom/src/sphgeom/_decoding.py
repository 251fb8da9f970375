"""Opening an image file: what its header says now, and its pixels on demand.

Pillow's readers are called by name, not through `Image.open`, whose pixel limit refuses real
panoramas and can be lifted only for the whole process.
"""

import importlib
import logging
import math
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np
import PIL.Image
import simplejpeg
from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile

from ._checks import MAX_PIXELS, Image, Size
from ._suffixes import RAW_CAMERAS, VIDEOS

_READERS: dict[tuple[bytes, ...], Callable[[BinaryIO], ImageFile]] = {
    (b"\xff\xd8\xff",): JpegImagePlugin.JpegImageFile,
    (b"\x89PNG",): PngImagePlugin.PngImageFile,
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): TiffImagePlugin.TiffImageFile,
    (b"RIFF",): WebPImagePlugin.WebPImageFile,
    (b"BM",): BmpImagePlugin.BmpImageFile,
}
_KEPT_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16L", "I;16B", "F")
_STRIP_PIXELS = 1 << 16
# Twice what a blank image reaches. The decoder would fill all the pixels before it complained.
_MOST_PIXELS_A_JPEG_BYTE = 1024

# They log the faults that they go on to raise, and with no handler Python would print those too.
for _library in ("PIL", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class Refusal(ValueError):
    """A fault that is already put in the user's words."""


@dataclass(frozen=True)
class ImageSource:
    """An open image file. `decode` gives the pixels as stored, before `orientation`."""

    stored_size: Size
    orientation: object
    xmp: bytes
    icc_profile: bytes | None
    exif: PIL.Image.Exif
    decode: Callable[[], Image]

    @property
    def size(self) -> Size:
        height, width = self.stored_size
        return (width, height) if self.orientation in (5, 6, 7, 8) else (height, width)

    def pixels(self) -> Image:
        """The upright image, as a writable C array."""
        with _damage_named():
            image = self.decode()
        if self.orientation in (5, 6, 7, 8):
            image = image.swapaxes(0, 1)
        if self.orientation in (2, 3, 6, 7):
            image = image[:, ::-1]
        if self.orientation in (3, 4, 7, 8):
            image = image[::-1]
        return np.ascontiguousarray(image)


def import_codec(name: str, need: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Refusal(f"{need} needs more codecs: pip install imagecodecs tifffile") from None


@contextmanager
def _damage_named() -> Iterator[None]:
    """Decoders raise errors of many types on a bad file."""
    try:
        yield
    except (Refusal, MemoryError):
        raise
    except PIL.Image.DecompressionBombError:  # WebP's reader applies Pillow's limit itself
        raise Refusal("it has more pixels than Pillow reads from WebP; use JPEG or PNG") from None
    except Exception as error:
        raise Refusal(f"the file is cut short or damaged ({error})") from error


@contextmanager
def open_image(path: str | os.PathLike[str]) -> Iterator[ImageSource]:
    """Opens `path`, and puts its name before any `ValueError` raised while it is open."""
    with Path(path).open("rb") as file:
        try:
            _refuse_by_suffix(Path(path).suffix.lower())
            with _damage_named():
                source = _read_header(file)
            height, width = source.size
            if height * width > MAX_PIXELS:
                raise ValueError(f"it is {width}×{height}, over the limit of one gigapixel")
            yield source
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error.__cause__


def _refuse_by_suffix(suffix: str) -> None:
    if suffix in RAW_CAMERAS:
        maker, program = RAW_CAMERAS[suffix]
        raise ValueError(
            f"it is a raw {maker} camera file, not yet stitched; "
            f"export it from {program} as an equirectangular image"
        )
    if suffix in VIDEOS:
        raise ValueError(
            "it is a video, not an image; save its frames with `ffmpeg -i VIDEO frame%05d.jpg`, "
            "and if it is stereo top-and-bottom keep one eye with `-vf crop=iw:ih/2:0:0`"
        )


def _read_header(file: BinaryIO) -> ImageSource:
    start = file.read(26)
    file.seek(0)
    reader = next((reader for magic, reader in _READERS.items() if start.startswith(magic)), None)
    if reader is None:
        raise Refusal(
            "it is not a JPEG, PNG, TIFF, WebP or BMP image" if start else "the file is empty"
        )
    if reader is TiffImagePlugin.TiffImageFile:
        return _tiff_source(file, start)
    picture = reader(file)
    if picture.format == "JPEG":
        return _source(picture, lambda: _decode_jpeg(file, picture))
    if picture.format == "PNG":
        picture.info.update(_png_metadata(file))
        depth, colour_type = start[24:26]
        if depth == 16 and colour_type != 0:  # Pillow would drop the low bytes without a word
            return _source(picture, lambda: _decode_deep_png(file))
    return _source(picture, lambda: _decode(picture))


def _source(picture: ImageFile, decode: Callable[[], Image]) -> ImageSource:
    exif, orientation = PIL.Image.Exif(), None
    with suppress(SyntaxError, ValueError, struct.error):  # broken EXIF spoils no pixels
        exif = PIL.Image.Image.getexif(picture)  # PNG's own method decodes the image
        orientation = exif.get(Tag.Orientation)
    xmp = picture.info.get("xmp", b"")
    if in_hex := picture.info.get("Raw profile type xmp"):  # ImageMagick's way, in PNG
        xmp = bytes.fromhex("".join(in_hex.split("\n")[3:]))
    return ImageSource(
        (picture.height, picture.width),
        orientation,
        _as_bytes(xmp),
        picture.info.get("icc_profile"),
        exif,
        decode,
    )


def _as_bytes(xmp: str | bytes) -> bytes:
    return xmp.encode() if isinstance(xmp, str) else bytes(xmp)


def _png_metadata(file: BinaryIO) -> dict[Any, Any]:
    """Tags may follow the pixels, where Pillow finds them only by decoding."""
    file.seek(8)
    stream = PngImagePlugin.PngStream(file)
    with suppress(struct.error, SyntaxError):  # if pixels are missing too, decoding says so
        while (chunk := stream.read())[0] != b"IEND":
            kind, position, length = chunk
            if kind in (b"iTXt", b"tEXt", b"zTXt", b"eXIf"):
                stream.call(kind, position, length)
            file.seek(position + length + 4)
    return stream.im_info


def _decode(picture: PIL.Image.Image) -> Image:
    picture.load()
    if picture.mode == "1":
        picture = picture.convert("L")
    elif picture.mode in ("L", "RGB") and picture.has_transparency_data:
        picture = picture.convert(picture.mode + "A")
    elif picture.mode not in _KEPT_MODES:
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    # A strip at a time, which stays in the cache: `np.array(picture)` makes three whole copies.
    width, height = picture.size
    rows = min(height, max(1, _STRIP_PIXELS // width))
    strip = PIL.Image.new(picture.mode, (width, rows))
    like = np.asarray(strip)
    image = np.empty((height, *like.shape[1:]), like.dtype.newbyteorder("="))
    for top in range(0, height, rows):
        strip.paste(picture, (0, -top))
        image[top : top + rows] = np.asarray(strip)[: height - top]
    return image


def _decode_jpeg(file: BinaryIO, picture: ImageFile) -> Image:
    """Straight into an array: Pillow's pixels, sooner and in under half the memory."""
    if picture.width * picture.height > _MOST_PIXELS_A_JPEG_BYTE * file.seek(0, os.SEEK_END):
        raise Refusal("the file is cut short")
    if picture.mode == "CMYK":
        return _decode(picture)
    file.seek(0)
    try:
        image = simplejpeg.decode_jpeg(file.read(), "GRAY" if picture.mode == "L" else "RGB")
    except ValueError as error:
        if "premature end of data" in str(error):  # which Pillow would fill with grey
            raise
        return _decode(picture)  # it forgives the harmless faults that some cameras' files have
    return np.asarray(image[..., 0] if picture.mode == "L" else image)


def _decode_deep_png(file: BinaryIO) -> Image:
    file.seek(0)
    return np.asarray(import_codec("imagecodecs", "16-bit colour").png_decode(file.read()))


def _pillow_keeps(tags: TiffImagePlugin.ImageFileDirectory_v2) -> bool:
    """Of other layouts it drops bits, signs or channels without a word."""
    sample = max(tags.get(Tag.BitsPerSample, [1])), "uif"[tags.get(Tag.SampleFormat, [1])[0] - 1]
    channels, extra = tags.get(Tag.SamplesPerPixel, 1), tags.get(Tag.ExtraSamples, ())
    if channels == 1 and sample in ((16, "u"), (32, "i"), (32, "f")):
        return True
    return bool(sample[0] <= 8 and sample[1] == "u" and len(extra) <= 1 and 0 not in extra)


def _check_parts(
    file: BinaryIO, needed: int, offsets: Sequence[int], counts: Sequence[int]
) -> None:
    """Of a TIFF. The libraries fill missing parts with black, or print lines of their own."""
    if len(offsets) < needed:
        raise Refusal("the file is damaged: it does not say where all its pixels are")
    if max(map(sum, zip(offsets, counts, strict=False)), default=0) > file.seek(0, os.SEEK_END):
        raise Refusal("the file is cut short")


def _tiff_source(file: BinaryIO, start: bytes) -> ImageSource:
    tags = TiffImagePlugin.ImageFileDirectory_v2(start[: 16 if b"+" in start[:4] else 8])
    file.seek(tags.next)
    tags.load(file)
    if not _pillow_keeps(tags):
        return _deep_tiff_source(file)
    file.seek(0)
    picture = TiffImagePlugin.TiffImageFile(file)

    def decode() -> Image:
        width, height = tags[Tag.ImageWidth], tags[Tag.ImageLength]
        rows = tags.get(Tag.TileLength) or tags.get(Tag.RowsPerStrip) or height
        parts = math.ceil(height / rows) * math.ceil(width / tags.get(Tag.TileWidth, width))
        offsets = tags.get(Tag.StripOffsets) or tags[Tag.TileOffsets]
        counts = tags.get(Tag.StripByteCounts) or tags.get(Tag.TileByteCounts, ())
        _check_parts(file, parts, offsets, counts)
        # Given its memory, the reader does not apply Pillow's limit.
        picture.im = PIL.Image.new(picture.mode, (width, height), None).im
        return _decode(picture)

    # For TIFF alone, Pillow turns the image upright itself.
    return replace(_source(picture, decode), orientation=None)


def _deep_tiff_source(file: BinaryIO) -> ImageSource:
    file.seek(0)
    tifffile = import_codec("tifffile", "a TIFF of this depth and number of channels")
    page = tifffile.TiffFile(file).pages.first
    if page.photometric.name not in ("MINISBLACK", "RGB") or page.imagedepth != 1:
        raise Refusal(f"it is a deep {page.photometric.name} TIFF; save it as RGB or grey")
    if page.imagelength * page.imagewidth * page.samplesperpixel > 4 * MAX_PIXELS:
        raise Refusal("it is over the limit of one gigapixel of four channels")

    def decode() -> Image:
        _check_parts(file, math.prod(page.chunked), page.dataoffsets, page.databytecounts)
        image = np.asarray(page.asarray())
        return np.moveaxis(image, 0, -1) if page.axes == "SYX" else image

    return ImageSource(
        (page.imagelength, page.imagewidth),
        page.tags.valueof(Tag.Orientation),
        _as_bytes(page.tags.valueof(Tag.XMLPacket, b"")),
        page.tags.valueof(Tag.InterColorProfile),
        PIL.Image.Exif(),
        decode,
    )
