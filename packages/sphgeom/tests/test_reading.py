import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import sphgeom
from image_files import noise, save, xmp

WHOLE = (-180, -90, 180, 90)
SUFFIXES = [".jpg", ".png", ".tif", ".webp"]


def assert_refused(path, cause, **options):
    with pytest.raises((ValueError, OSError), match=cause) as caught:
        sphgeom.read_panorama(path, **options)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


@pytest.mark.parametrize("elements", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_tags_in_every_format(tmp_path, suffix, elements):
    angles = {"PoseHeadingDegrees": 355.96, "PosePitchDegrees": -2, "PoseRollDegrees": 3.5}
    packet = xmp(360, 180, 90, 60, 45, 20, elements=elements, **angles)
    path = save(tmp_path / f"a{suffix}", (90, 60), packet)
    for read in (sphgeom.read_panorama(path), sphgeom.read_panorama_header(path)):
        assert read.size == (60, 90)
        assert read.extent == pytest.approx((-135, 10, -45, 70))
        assert read.pose == (355.96, -2, 3.5)


@pytest.mark.parametrize(
    ("size", "area", "extent"),
    [
        ((305, 103), (4096, 2048, 4096, 1380, 0, 480), (-180, -73.48, 180, 47.81)),  # stale
        ((200, 100), (10000, 5000, 10000, 5000, 0, 0), WHOLE),
        ((780, 333), (8106, 4053, 7798, 3330, 70, 0), (-176.89, -57.89, 169.43, 90)),
        ((90, 60), (360, 180, 90, 60, 300, 60), (120, -30, -150, 30)),  # over the seam
        ((90, 60), (360, 180, 90, 60, -60, 60), (120, -30, -150, 30)),
        ((90, 60), (360, 180, 90, 60, 270, 60), (90, -30, 180, 30)),
        ((70, 35), (70, 35, 70, 35, 3, 0), (-164.57, -90, -164.57, 90)),  # a full turn
        ((120, 60), (360, 180, 120, 60, 120, 60), (-60, -30, 60, 30)),  # 2:1, yet cropped
        ((360, 60), (360, None, 360, 60, None, 60), (-180, -30, 180, 30)),
        ((361, 181), (360, 180, 361, 181, 0, 0), WHOLE),
        ((200, 100), ("200.0", "100.0", "200.0", "100.0", "", ""), WHOLE),
        ((201, 100), (), WHOLE),
    ],
)
def test_extent(tmp_path, size, area, extent):
    panorama = sphgeom.read_panorama(save(tmp_path / "a.jpg", size, xmp(*area)))
    assert panorama.extent == pytest.approx(extent, abs=0.005)
    assert panorama.pose is None


@pytest.mark.parametrize(
    "packet",
    [
        xmp(PoseHeadingDegrees=295.5, prefix="other"),
        xmp(PoseHeadingDegrees="295,5"),
        xmp(PoseHeadingDegrees=-64.5, PoseRollDegrees=""),
        xmp(PoseHeadingDegrees=295.5, ProjectionType="Equirectangular") + b"\0\0  ",
        b"\xef\xbb\xbf" + xmp(PoseHeadingDegrees=295.5).replace(b"\n", b"\r\n"),
        xmp(PoseHeadingDegrees=295.5, CaptureSoftware="X").replace(b'"X"', b'"caf\xe9"'),
    ],
)
def test_tags_as_programs_write_them(tmp_path, packet):
    assert sphgeom.read_panorama(save(tmp_path / "a.jpg", (8, 4), packet)).pose == (295.5, 0, 0)


@pytest.mark.parametrize("in_hex", [False, True])
def test_png_tags_after_the_pixels(tmp_path, in_hex):
    packet = xmp(360, 180, 90, 60, 45, 20)
    chunk = png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + packet)
    if in_hex:
        text = f"Raw profile type xmp\0\nxmp\n{len(packet):8}\n{packet.hex()}\n"
        chunk = png_chunk(b"tEXt", text.encode())
    path = save(tmp_path / "a.png", (90, 60))
    path.write_bytes(path.read_bytes()[:-12] + chunk + path.read_bytes()[-12:])
    assert sphgeom.read_panorama_header(path).extent == pytest.approx((-135, 10, -45, 70))


@pytest.mark.parametrize(
    ("size", "packet", "cause"),
    [
        ((120, 90), b"", "120×90.*--extent"),
        ((120, 90), xmp(), "--extent"),
        ((90, 90), b"", "stereo top-and-bottom"),
        ((90, 90), xmp(90, 45, 90, 45, 0, 0), "stereo top-and-bottom"),
        ((90, 90), xmp(90, 90, 90, 90, 0, 0), "stereo top-and-bottom"),
        ((90, 30), xmp(90, 45, 90, 45, 0, 0), "not the shape of its GPano tags"),
        ((90, 30), xmp(90, 45, 90, 30, 0, 30), "outside the sphere"),
        ((90, 30), xmp(90, 45, 90, 30, 0), "CroppedAreaTopPixels is missing"),
        ((90, 45), xmp(0, 0, 90, 45, 0, 0), "FullPanoWidthPixels is 0"),
        ((90, 45), xmp("wide"), "FullPanoWidthPixels is 'wide'"),
        ((90, 45), xmp(PoseRollDegrees="NaN"), "PoseRollDegrees"),
        ((90, 45), xmp()[:-60], "not valid XMP"),
        ((90, 45), b'<!DOCTYPE a [<!ENTITY b "c">]>' + xmp(), "not valid XMP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unknown_extent_is_refused_until_given(tmp_path, size, packet, cause):
    path = save(tmp_path / "a.jpg", size, packet)
    assert_refused(path, cause)
    assert sphgeom.read_panorama(path, extent=(170, -5, -170, 5)).extent == (170, -5, -170, 5)


def test_other_projections_are_refused(tmp_path):
    path = save(tmp_path / "a.jpg", (80, 40), xmp(ProjectionType="cylindrical"))
    assert_refused(path, "cylindrical")
    assert_refused(path, "cylindrical", extent=WHOLE)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.insp", "raw Insta360.*Insta360 Studio"),
        ("a.INSV", "raw Insta360"),
        ("a.360", "raw GoPro.*GoPro Player"),
        ("a.MP4", "video.*stereo top-and-bottom"),
    ],
)
def test_raw_and_video_files_are_refused(tmp_path, name, cause):
    # An .insp really is a 2:1 JPEG, of two fisheye circles.
    assert_refused(save(tmp_path / name, (80, 40), format="JPEG"), cause)


def test_files_that_are_no_image(tmp_path):
    path = tmp_path / "a.jpg"
    assert_refused(path, "No such file")
    assert_refused(tmp_path, "directory|denied")
    path.touch()
    assert_refused(path, "empty")
    path.write_text("<html>")
    assert_refused(path, "not a JPEG")


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("kept", [0.002, 0.02, 0.5, 0.95])
@pytest.mark.parametrize("kind", [*SUFFIXES, ".bmp", "deep.png", "deep.tif", "zip.tif"])
def test_cut_short(tmp_path, capfd, kind, kept):
    path = tmp_path / f"a{kind}"
    if kind.startswith("deep"):
        cv2.imwrite(path, noise(64, 128, 3, dtype="uint16"))
    elif kind == "zip.tif":
        tifffile.imwrite(path, noise(64, 128, 3), compression="zlib")
    else:
        save(path, noise(64, 128, 3))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    assert_refused(path, "cut short")
    assert capfd.readouterr().err == ""


def test_a_jpeg_cut_short_and_then_closed(tmp_path):
    path = save(tmp_path / "a.jpg", noise(64, 128, 3))
    path.write_bytes(path.read_bytes()[:3000] + b"\xff\xd9")
    assert_refused(path, "cut short")


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"keep_rgb": True}])
@pytest.mark.parametrize("stray", [b"", b"\0" * 99])
def test_jpeg_pixels_are_pillows(tmp_path, options, stray):
    path = save(tmp_path / "a.jpg", noise(33, 66, 3), **options)
    expected = np.array(Image.open(path))
    path.write_bytes(path.read_bytes()[:-2] + stray + b"\xff\xd9" + b"a camera's trailer")
    np.testing.assert_array_equal(read := sphgeom.read_image(path), expected, strict=True)
    assert read.flags.carray


def test_contents_decide_the_format(tmp_path):
    image = noise(4, 8, 4)
    path = save(tmp_path / "a.JPG", image, format="PNG")
    np.testing.assert_array_equal(sphgeom.read_image(path), image, strict=True)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_depth_and_channels_are_kept(tmp_path, suffix, dtype, channels):
    image = noise(300, 600, *channels, dtype=dtype)
    path = tmp_path / f"a{suffix}"
    if suffix == ".tif":
        tifffile.imwrite(path, image, byteorder=">")
    else:
        cv2.imwrite(path, image[..., [2, 1, 0, 3][: channels[0]]] if channels else image)
    read = sphgeom.read_panorama(path).image
    np.testing.assert_array_equal(read, image, strict=True)
    assert read.flags.carray


def test_planar_float_tiff(tmp_path):
    planes = noise(3, 8, 16, dtype="float32")
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    read = sphgeom.read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(read, planes.transpose(1, 2, 0), strict=True)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_deep_colour_without_the_extra(tmp_path, monkeypatch, suffix):
    cv2.imwrite(path := tmp_path / f"a{suffix}", noise(4, 8, 3, dtype="uint16"))
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    assert_refused(path, r"pip install imagecodecs")


@pytest.mark.parametrize(
    ("mode", "colour", "name", "options", "expected"),
    [
        ("P", (255, 0, 0), "a.png", {}, [255, 0, 0]),
        ("P", (255, 0, 0), "a.png", {"transparency": 0}, [255, 0, 0, 0]),
        ("RGB", (1, 2, 3), "a.png", {"transparency": (1, 2, 3)}, [1, 2, 3, 0]),
        ("LA", (9, 99), "a.png", {}, [9, 99]),
        ("1", 1, "a.png", {}, 255),
        ("CMYK", (0, 255, 255, 0), "a.jpg", {}, [255, 0, 0]),
        ("CMYK", (0, 255, 255, 0), "a.tif", {}, [255, 0, 0]),
        ("F", 2.5, "a.tif", {}, 2.5),
    ],
)
def test_modes(tmp_path, mode, colour, name, options, expected):
    Image.new(mode, (8, 4), colour).save(tmp_path / name, **options)
    assert sphgeom.read_panorama(tmp_path / name).image[1, 1].tolist() == expected


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_exif_rotation(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    stored = noise(16, 8, 3) if orientation > 4 else noise(8, 16, 3)
    path = save(tmp_path / f"a{suffix}", stored, exif=exif)
    with Image.open(path) as picture:
        expected = np.asarray(ImageOps.exif_transpose(picture))
    np.testing.assert_array_equal(sphgeom.read_panorama(path).image, expected)
    assert sphgeom.read_image_size(path) == sphgeom.read_panorama_header(path).size == (8, 16)


@pytest.mark.filterwarnings("ignore:::PIL")
def test_broken_exif_spoils_nothing(tmp_path):
    path = save(tmp_path / "a.jpg", (8, 4), exif=b"Exif\0\0garbage!")
    assert sphgeom.read_panorama(path).size == (4, 8)


def test_over_a_gigapixel_is_refused_from_the_header(tmp_path):
    path = save(tmp_path / "a.png", (8, 4))
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 46000, 23000, 8, 2, 0, 0, 0))
    path.write_bytes(path.read_bytes()[:8] + header + path.read_bytes()[33:])
    assert_refused(path, "46000×23000, over the limit of one gigapixel")


def test_a_jpeg_over_pillows_limit(tmp_path):
    Image.new("L", (20992, 10496), 77).save(tmp_path / "a.jpg")
    panorama = sphgeom.read_panorama(tmp_path / "a.jpg")
    assert panorama.size == (10496, 20992)
    assert panorama.image[-1, -1] == 77


@pytest.mark.filterwarnings("error")
def test_pillows_limit_is_neither_obeyed_nor_changed(tmp_path, monkeypatch):
    paths = [save(tmp_path / f"a{suffix}", (80, 40)) for suffix in (".jpg", ".png", ".tif")]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)

    def read(path):
        return sphgeom.read_panorama(path).size, Image.MAX_IMAGE_PIXELS

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(read, paths * 30)) == {((40, 80), 10)}


@pytest.mark.parametrize(
    ("name", "extent", "heading"),
    [
        ("gpano_cropped_stale.jpg", (-180, -73.48, 180, 47.81), None),
        ("gpano_stale_heading.jpg", WHOLE, 295),
        ("gpano_in_png.png", WHOLE, 355.96),
    ],
)
def test_real_tags(real_data, name, extent, heading):
    panorama = sphgeom.read_panorama(real_data / "odd-panoramas" / name)
    assert panorama.extent == pytest.approx(extent, abs=0.005)
    assert panorama.pose == (heading and pytest.approx((heading, 0, 0)))


def test_real_refusals(real_data):
    assert_refused(real_data / "odd-panoramas/gpano_cropped_stale_strip.jpg", "cylindrical")
    assert_refused(real_data / "video/congo_stereo_tb.mp4", "stereo top-and-bottom")
    assert_refused(cut := real_data / "odd-panoramas/gpano_truncated_left_offset.jpg", "cut short")
    extent = sphgeom.read_panorama_header(cut).extent
    assert extent == pytest.approx((-176.89, -57.89, 169.43, 90), abs=0.005)


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("grey_earth_mask.jpg", (32, 32), "uint8"),
        ("depth16_hotel_twin.png", (32, 32), "uint16"),
        ("rgba_direction_chart.png", (32, 32, 4), "uint8"),
    ],
)
def test_real_views_keep_channels_and_depth(real_data, name, shape, dtype):
    panorama = sphgeom.read_panorama(real_data / "odd-panoramas" / name)
    view = sphgeom.extract_views(panorama, [0, 0, 60, 60], (32, 32))
    assert (view.shape, view.dtype) == (shape, dtype)
