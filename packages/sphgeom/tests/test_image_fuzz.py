"""Damaged image files and tags give a result, or one line that names the file."""

import io
import random
import re
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

import sphgeom
from image_files import AREA, noise, save, xmp

ROUNDS = 100
PACKET = xmp(128, 64, 64, 32, 8, 4, PoseHeadingDegrees=10, PosePitchDegrees=2)
NUMBERS = (
    *("", "0", "-0", "1", "-1", "2", "32", "64", "64", "128", "63.5", "1,5", "1e3", "x", "٣٢"),
    *("nan", "inf", "1e308", "-1e308", "1e-320", "1e-9", "1e17", "9" * 400, "&amp;", "&#10;a"),
)
WORDS = (0, 1, 2, 8, 255, 256, 4096, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1)


def survives(path):
    """Whether it is read. What is read can be turned and written, and then read again."""
    try:
        header = sphgeom.read_panorama_header(path)
        panorama = sphgeom.read_panorama(path)
    except ValueError as error:
        message = str(error)
    else:
        assert (header.size, header.extent) == (panorama.size, panorama.extent)
        for suffix in (".tif", ".png") if panorama.image.dtype == np.uint8 else (".tif",):
            sphgeom.write_panorama(
                panorama, copy := path.with_name(f"copy{suffix}"), metadata_from=path
            )
            assert sphgeom.read_panorama_header(copy).extent == header.extent
            copy.unlink()
        return True
    assert re.fullmatch(rf"{re.escape(str(path))}: .{{1,400}}", message)
    return False


def encoded(kind):
    exif = Image.Exif()
    exif.update({271: "maker", 274: 1, 34665: {36867: "2020"}, 34853: {1: "N", 2: (1.0, 2.0, 3.0)}})
    options = {"exif": exif, "icc_profile": b"0" * 16 + b"RGB " + b"0" * 20, "xmp": PACKET}
    picture, file = Image.fromarray(noise(32, 64, 3) // 128), io.BytesIO()
    if kind == "PNG":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", PACKET, zip=True)
        options["pnginfo"].add_text("Raw profile type xmp", f"\nxmp\n9\n{PACKET.hex()}", zip=True)
    elif kind == "TIFF":
        options = {"tiffinfo": {700: PACKET, 274: 1, 271: "maker"}, "compression": "raw"}
    picture.save(file, kind, **options)
    return file.getvalue()


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(min(len(data), rng.choice([40, 300, 1500, len(data)])) or 1)
        word = struct.pack(rng.choice(["<I", ">I"]), rng.choice(WORDS))
        new = rng.choice([rng.randbytes(1), word, word[:2], word[:1]])
        length = rng.choice([len(new)] * 12 + [0, 9, len(data)])
        data[at : at + length] = new
    return data


def with_true_checksums(png):
    """Or Pillow would refuse nearly every mutant before reading it."""
    at = 8
    while at + 12 + (length := int.from_bytes(png[at : at + 4])) <= len(png):
        end = at + 8 + length
        png[end : end + 4], at = zlib.crc32(png[at + 4 : end]).to_bytes(4), end + 4
    return png


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "BMP"])
def test_damaged_files(tmp_path, kind):
    rng, data, path, outcomes = random.Random(0), encoded(kind), tmp_path / "a.jpg", set()
    for _ in range(ROUNDS):
        mutant = mutated(data, rng)
        path.write_bytes(with_true_checksums(mutant) if kind == "PNG" else mutant)
        outcomes.add(survives(path))
    assert outcomes == {True, False}


def test_odd_tags(tmp_path):
    rng, outcomes = random.Random(0), set()
    for _ in range(3 * ROUNDS):
        tags = dict(zip(AREA, (128, 64, 64, 32, 8, 4), strict=True))
        names = [*AREA, "PoseHeadingDegrees", "PosePitchDegrees", "PoseRollDegrees"]
        for name in rng.sample(names, rng.randint(1, 4)):
            tags[name] = rng.choice([None, *NUMBERS])
        if rng.random() < 0.3:
            corner = " ".join(rng.choices(NUMBERS, k=2))
            tags["Extent"] = rng.choice([f"0 0 {corner}", f"{corner} 1 1"])
        packet = xmp(elements=rng.random() < 0.5, **tags)
        packet = bytes(mutated(packet, rng)) if rng.random() < 0.2 else packet
        outcomes.add(survives(save(tmp_path / "a.jpg", (64, 32), packet)))
    assert outcomes == {True, False}


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_tiff_that_lacks_strips_is_not_filled_with_black(tmp_path, dtype):
    tifffile.imwrite(path := tmp_path / "a.tif", noise(32, 64, 3, dtype=dtype), rowsperstrip=8)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["ImageLength"].overwrite(64)
    with pytest.raises(ValueError, match="damaged"):
        sphgeom.read_image(path)


def test_a_small_jpeg_that_claims_a_gigapixel_takes_no_memory(tmp_path):
    data = bytearray(encoded("JPEG"))
    at = data.index(b"\xff\xc0") + 5
    data[at : at + 4] = struct.pack(">HH", 22_000, 44_000)
    (path := tmp_path / "a.jpg").write_bytes(data)
    tracemalloc.start()
    with pytest.raises(ValueError, match="cut short"):
        sphgeom.read_image(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7


def test_an_extent_too_thin_to_count_in_pixels_is_refused():
    with pytest.raises(ValueError, match="under 1e-9"):
        sphgeom.Panorama(np.zeros((4, 8)), (0, 0, 1e-320, 1))
