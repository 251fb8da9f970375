"""Writing panoramas and flat images, atomically. A format that cannot hold one refuses it."""

import io
import os
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import PIL.Image
import simplejpeg
from numpy.typing import ArrayLike
from PIL import PngImagePlugin
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag

from ._checks import Image, as_image
from ._decoding import import_codec, open_image
from ._suffixes import IMAGE_FORMATS
from .atomic import atomic_write
from .gpano import xmp_packet
from .panorama import PanoramaLike, as_panorama

# The dtypes, the channel counts and the longest side that each format holds. TIFF holds anything.
_HOLDS = {
    "JPEG": (("uint8",), (1, 3), 65500),
    "WEBP": (("uint8",), (3, 4), 16383),
    "PNG": (("uint8", "uint16"), (1, 2, 3, 4), 2**31 - 1),
}
# Where a file's tags go: after so many bytes of header, and before the first marker of its pixels.
_TAG_SPANS = {"JPEG": (20, b"\xff\xdb", 0), "PNG": (33, b"IDAT", 4)}


@dataclass(frozen=True)
class _Metadata:
    xmp: bytes = b""
    icc_profile: bytes | None = None
    exif: bytes = b""


def write_image(
    image: ArrayLike,
    path: str | os.PathLike[str],
    *,
    quality: int = 95,
    metadata_from: str | os.PathLike[str] | None = None,
) -> None:
    """Writes a flat image as the JPEG, PNG, TIFF or WebP that the suffix names.

    `quality`, 1 to 100, is for JPEG and WebP. The colour profile of the image file `metadata_from`
    is copied.
    """
    profile = None
    if metadata_from is not None:
        with open_image(metadata_from) as source:
            profile = source.icc_profile
    _write(as_image(image), path, quality, _Metadata(icc_profile=profile))


def write_panorama(
    panorama: PanoramaLike,
    path: str | os.PathLike[str],
    *,
    extent: ArrayLike | None = None,
    quality: int = 95,
    metadata_from: str | os.PathLike[str] | None = None,
) -> None:
    """As `write_image`, with GPano tags for the panorama's extent and pose.

    Except into TIFF, the camera, author, time and place of `metadata_from` are copied too.
    """
    panorama = as_panorama(panorama, extent=extent)
    profile, exif = None, b""
    if metadata_from is not None:
        with open_image(metadata_from) as source:
            profile = source.icc_profile
            with suppress(SyntaxError, ValueError, TypeError, struct.error):  # broken EXIF
                exif = _lasting_exif(source.exif)
    xmp = xmp_packet(panorama.size, panorama.extent, panorama.pose, panorama.tilt)
    _write(panorama.image, path, quality, _Metadata(xmp, profile, exif))


def _lasting_exif(exif: PIL.Image.Exif) -> bytes:
    """The tags that stay true when an image is turned or resized."""
    kept = PIL.Image.Exif()
    for tag in exif.keys() & {Tag.Make, Tag.Model, Tag.DateTime, Tag.Artist, Tag.Copyright}:
        kept[tag] = exif[tag]
    times = (Tag.DateTimeOriginal, Tag.SubsecTimeOriginal, Tag.OffsetTimeOriginal)
    if time := {tag: value for tag, value in exif.get_ifd(IFD.Exif).items() if tag in times}:
        kept[IFD.Exif] = time
    facing = (GPS.GPSImgDirection, GPS.GPSImgDirectionRef)
    if place := {tag: v for tag, v in exif.get_ifd(IFD.GPSInfo).items() if tag not in facing}:
        kept[IFD.GPSInfo] = place
    return kept.tobytes() if kept else b""


def _write(image: Image, path: str | os.PathLike[str], quality: int, metadata: _Metadata) -> None:
    image = image.astype(image.dtype.newbyteorder("="), copy=False)
    if image.dtype == bool:
        image = image * np.uint8(255)
    if image.shape[2:] == (1,):
        image = image[..., 0]
    # A profile names its colour space, which may no longer be the image's: CMYK is read as RGB.
    if (metadata.icc_profile or b"")[16:20] != (b"RGB " if _channels(image) >= 3 else b"GRAY"):
        metadata = replace(metadata, icc_profile=None)
    try:
        kind = _format(image, Path(path).suffix)
        if not 1 <= quality <= 100:
            raise ValueError(f"quality must be from 1 to 100, not {quality}")
        with atomic_write(path) as file:
            if kind == "JPEG":
                _write_jpeg(image, file, quality, metadata)
            elif _pillow_holds(image):
                PIL.Image.fromarray(image).save(file, kind, **_options(kind, quality, metadata))
            elif kind == "PNG":
                _write_deep_png(image, file, metadata)
            else:
                _write_deep_tiff(image, file, metadata)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _channels(image: Image) -> int:
    return 1 if image.ndim == 2 else int(image.shape[2])


def _format(image: Image, suffix: str) -> str:
    kind = IMAGE_FORMATS.get(suffix.lower(), "")
    if kind == "TIFF":
        return kind
    if kind not in _HOLDS:
        raise ValueError(f"the suffix must be .jpg, .png, .tif or .webp, not {suffix!r}")
    dtypes, counts, longest = _HOLDS[kind]
    channels = _channels(image)
    if image.dtype.name not in dtypes:
        lost = f"{image.dtype} pixels"
    elif channels not in counts:
        lost = {1: "grey", 2: "grey with alpha", 4: "alpha"}.get(channels, f"{channels} channels")
    elif max(image.shape[:2]) > longest:
        lost = f"a side of over {longest} pixels"
    else:
        return kind
    fits_png = image.dtype.name in _HOLDS["PNG"][0] and channels <= 4
    raise ValueError(f"{kind} cannot hold {lost}; use {'.png or .tif' if fits_png else '.tif'}")


def _pillow_holds(image: Image) -> bool:
    if image.dtype == np.uint8:
        return _channels(image) <= 4
    return image.ndim == 2 and image.dtype.name in ("uint16", "int32", "float32")


def _options(kind: str, quality: int, metadata: _Metadata) -> dict[str, Any]:
    """Pillow takes XMP in a different way for each format."""
    options: dict[str, Any] = {"icc_profile": metadata.icc_profile}
    if kind == "TIFF":
        tags = {Tag.XMLPacket: metadata.xmp} if metadata.xmp else {}
        return options | {"tiffinfo": tags, "compression": "tiff_adobe_deflate"}
    options["exif"] = metadata.exif
    if kind == "PNG":
        text = PngImagePlugin.PngInfo()
        if metadata.xmp:
            text.add_itxt("XML:com.adobe.xmp", metadata.xmp)
        # After PNG's filters, run lengths pack a photograph nearly as well, 3 to 4 times faster.
        return options | {"pnginfo": text, "compress_type": zlib.Z_RLE}
    return options | {"xmp": metadata.xmp, "quality": quality}


def _write_tagged(encoded: bytes, kind: str, file: BinaryIO, metadata: _Metadata) -> None:
    """For encoders that write no tags: these are taken from a one-pixel file of Pillow's."""
    start, marker, length_bytes = _TAG_SPANS[kind]
    PIL.Image.new("L", (1, 1)).save(pixel := io.BytesIO(), kind, **_options(kind, 100, metadata))
    tags = pixel.getvalue()[start : pixel.getvalue().rindex(marker) - length_bytes]
    file.writelines([encoded[:start], tags, memoryview(encoded)[start:]])


def _write_jpeg(image: Image, file: BinaryIO, quality: int, metadata: _Metadata) -> None:
    """Straight from the array, which Pillow would first copy."""
    space, subsampling = ("GRAY", "Gray") if image.ndim == 2 else ("RGB", "420")
    pixels = np.ascontiguousarray(np.atleast_3d(image))
    encoded = simplejpeg.encode_jpeg(pixels, quality, space, subsampling)
    _write_tagged(encoded, "JPEG", file, metadata)


def _write_deep_png(image: Image, file: BinaryIO, metadata: _Metadata) -> None:
    codecs = import_codec("imagecodecs", "16-bit colour")
    encoded = codecs.png_encode(np.ascontiguousarray(image), strategy=zlib.Z_RLE)
    _write_tagged(encoded, "PNG", file, metadata)


def _write_deep_tiff(image: Image, file: BinaryIO, metadata: _Metadata) -> None:
    channels, xmp = _channels(image), metadata.xmp
    import_codec("tifffile", f"a TIFF of {channels} {image.dtype} channels").imwrite(
        file,
        image,
        photometric="rgb" if channels in (3, 4) else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=["unassalpha"] if channels in (2, 4) else None,
        compression="zlib",
        metadata=None,
        iccprofile=metadata.icc_profile,
        extratags=[(Tag.XMLPacket.value, "B", len(xmp), xmp, True)] if xmp else None,
    )
