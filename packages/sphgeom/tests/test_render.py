import mmap
import tracemalloc

import numpy as np
import py360convert
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates

import geometry_oracles as oracle
import sphgeom

FILTERS = ["nearest", "bilinear", "bicubic"]
VIEWS = np.array(
    [
        (20, 10, 60, 50, 0),
        (180, 0, 90, 90, 0),
        (-180, 35, 70, 40, 25),
        (0, 90, 90, 90, 0),
        (40, -90, 50, 50, 0),
        (77, 78, 60, 60, -100),
    ],
    float,
)
DIRECTIONS = oracle.direction_panorama(256)
PIXEL = 180 / 256


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


def smooth(height):
    """Bytes that vary gently over the sphere, poles and seam included."""
    return (127.5 + 120 * oracle.direction_panorama(height)).round().astype(np.uint8)


@pytest.mark.parametrize("size", [(16, 16), (33, 33), (100, 120), (300, 300)])
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_shows_the_directions_that_it_should(view, size):
    seen = sphgeom.extract_views(DIRECTIONS, view, size)
    # A pixel that spans a pole averages over a bow tie, not a square.
    limit = 0.02 if size[0] > 33 else 0.1
    assert oracle.degrees_apart(seen, oracle.view_rays(view, size)).max() < limit * PIXEL


@pytest.mark.parametrize(
    "view", [(20, 10, 40, 30, 0), (180, -30, 30, 30, 70), (-100, 55, 20, 20, 0)]
)
def test_enlarging_is_plain_interpolation(view):
    panorama = noise(64, 128, dtype=float)
    lon, lat = np.moveaxis(oracle.directions(oracle.view_rays(view, (41, 53))), -1, 0)
    at = (90 - lat) / 180 * 64 - 0.5, (lon + 180) / 360 * 128 - 0.5
    for order, name in enumerate(FILTERS[:2]):
        expected = map_coordinates(panorama, at, order=order, mode="grid-wrap")
        assert_allclose(
            sphgeom.extract_views(panorama, view, (41, 53), interpolation=name), expected, atol=1e-9
        )


def test_bicubic_reproduces_a_parabola():
    panorama = oracle.pixel_points((90, 180))[..., 1] ** 2
    view = (0, 10, 30, 30, 30)
    expected = oracle.directions(oracle.view_rays(view, (50, 50)))[..., 1] ** 2
    assert_allclose(
        sphgeom.extract_views(panorama, view, (50, 50), interpolation="bicubic"),
        expected,
        atol=1e-8,
    )


@pytest.mark.parametrize("interpolation", FILTERS[1:])
@pytest.mark.parametrize("lat", [0, 45, 90, -90])
@pytest.mark.parametrize("side", [64, 63])
def test_a_shrunk_checkerboard_is_grey(lat, side, interpolation):
    board = (np.indices((1024, 2048)).sum(axis=0) % 2 * 255).astype(np.uint8)
    view = sphgeom.extract_views(
        board, (180, lat, 90, 90), (side, side), interpolation=interpolation
    )
    assert view.std() < 4
    assert abs(view.mean() - 127.5) < 1


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float16, np.float32, ">u2", bool])
def test_white_stays_white(dtype, interpolation):
    white = np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 1
    for size in ((5, 5), (70, 70)):
        views = sphgeom.extract_views(
            np.full((40, 80, 3), white, dtype), VIEWS, size, interpolation=interpolation
        )
        assert views.dtype == dtype
        assert (views == white).all()


@pytest.mark.parametrize("interpolation", FILTERS[1:])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 9])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_every_fast_path_agrees_with_one_channel_of_floats(dtype, channels, interpolation):
    panorama = noise(96, 192, channels, dtype=dtype)
    for size in ((9, 17), (20, 24), (60, 270)):
        options = {"views": VIEWS, "size": size, "interpolation": interpolation}
        expected = np.stack(
            [
                sphgeom.extract_views(plane.astype(float), **options)
                for plane in panorama.transpose(2, 0, 1)
            ],
            axis=-1,
        )
        found = sphgeom.extract_views(panorama, **options)
        assert_allclose(
            found.clip(0, 255), expected.clip(0, 255), atol=0.6 if dtype == np.uint8 else 1e-4
        )


LAYOUTS = {
    "slice": lambda image: image[3:-3, 5:-7],
    "strided": lambda image: image[::2, ::3],
    "reversed channels": lambda image: image[..., 2::-1],
    "reversed packed channels": lambda image: image[..., :3].copy()[..., ::-1],
    "without alpha": lambda image: image[..., :3],
    "one channel": lambda image: image[..., 1],
    "upside down": lambda image: image[..., :3].copy()[::-1],
    "mirrored": lambda image: image[:, ::-1],
    "planar": lambda image: image.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "fortran": np.asfortranarray,
    "broadcast": lambda image: np.broadcast_to(image[..., :1], (*image.shape[:2], 3)),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_result(layout, dtype):
    panorama = LAYOUTS[layout](noise(66, 132, 4, dtype=dtype))
    for render in (
        lambda p: sphgeom.extract_views(p, VIEWS, (24, 27)),
        lambda p: sphgeom.to_cubemap(p, 19),
    ):
        assert_array_equal(render(panorama), render(panorama.copy(order="C")))


def test_a_huge_read_only_map_is_not_copied(tmp_path):
    shape = (16384, 32768, 3)
    sparse = np.memmap(tmp_path / "huge", np.uint8, "w+", shape=shape)
    sparse[-300:, :] = 7
    panorama = np.memmap(tmp_path / "huge", np.uint8, "r", shape=shape)
    sphgeom.extract_views(noise(4, 8, 3), VIEWS, (4, 4))  # compiles
    tracemalloc.start()
    views = sphgeom.extract_views(panorama, [(180, -89, 2, 2), (180, 0, 2, 2)], (64, 64))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (views[0] == 7).all()
    assert not views[1].any()
    assert peak < panorama.nbytes / 100


@pytest.mark.skipif(not hasattr(mmap, "PROT_READ"), reason="needs mprotect")
@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize(
    ("channels", "dtype"), [(1, "u1"), (2, "u1"), (3, "u1"), (4, "u1"), (2, "f4"), (3, "f4")]
)
def test_nothing_is_read_outside_the_image(channels, dtype, interpolation):
    import ctypes

    page = mmap.PAGESIZE
    shape = (page // 128, 128, channels)
    length = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.frombuffer(mmap.mmap(-1, length + 2 * page), np.uint8)
    panorama = memory[page:-page].view(dtype).reshape(shape)
    panorama[...] = 9
    for guard in (memory[:page], memory[-page:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), page, 0) == 0
    views = np.vstack(
        [oracle.random_boxes(0, 60, (0.001, 179.999)), [(178, -88, 9, 9, 0), (-178, 88, 9, 9, 0)]]
    )
    for image in (panorama, panorama[::-1], panorama[:, ::-1], panorama[..., ::-1]):
        for size in ((1, 1), (2, 9), (40, 40)):
            for extent in (None, (-170, -89, 179, 89)):
                found = sphgeom.extract_views(
                    image, views, size, interpolation=interpolation, extent=extent, fill=9
                )
                assert_allclose(found, 9, rtol=1e-6)


def test_nearest_invents_no_labels():
    labels = np.random.default_rng(1).choice([-5, 7, 2**31 - 1], (32, 64)).astype(np.int32)
    assert set(sphgeom.extract_views(labels, VIEWS, (9, 9), interpolation="nearest").flat) == {
        -5,
        7,
        2**31 - 1,
    }


def test_nan_stays_where_it_is():
    depth = np.ones((32, 64), np.float32)
    depth[10, 20] = np.nan
    assert_array_equal(sphgeom.rotate_panorama(depth, np.eye(3)), depth)


@pytest.mark.parametrize(
    "extent", [(-90, -45, 45, 67.5), (135, -90, -90, 22.5), (-180, -45, 180, 45)]
)
def test_a_partial_panorama_shows_its_part_and_fill_elsewhere(extent):
    west, south, east, north = extent
    size = round((north - south) / PIXEL), round(((east - west) % 360 or 360) / PIXEL)
    part = sphgeom.Panorama(oracle.vectors(oracle.pixel_points(size, extent)), extent)
    for view in VIEWS:
        seen, rays = (
            sphgeom.extract_views(part, view, (150, 150), fill=(9, 8, 7)),
            oracle.view_rays(view, (150, 150)),
        )
        lon, lat = np.moveaxis(oracle.directions(rays), -1, 0)
        span = (east - west) % 360
        across = span / 2 - np.abs((lon - west - span / 2 + 180) % 360 - 180) if span else np.inf
        depth = np.minimum(across, np.minimum(lat - south, north - lat))
        assert (seen[depth < -0.1] == (9, 8, 7)).all()
        assert (oracle.degrees_apart(seen, rays)[depth > 0.1] < PIXEL).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"views": (0, 0, 0, 9)}, "fov_x is 0"),
        ({"views": (0, 0, 200, 9)}, "fov_x is 200"),
        ({"views": (0, 0, 9, np.nan)}, "fov_y is nan"),
        ({"size": (0, 4)}, "size"),
        ({"size": (4.5, 4)}, "size"),
        ({"size": (10**5, 10**5)}, "gigapixel"),
        ({"interpolation": "cubic"}, "nearest, bilinear, bicubic"),
        ({"panorama": np.zeros(9)}, "panorama must have shape"),
        ({"panorama": "street.jpg"}, "panorama must be an array"),
        ({"extent": (0, 50, 90, 10)}, "south < north"),
        ({"extent": (0, 0, 9, 9), "fill": 300}, "fill"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        sphgeom.extract_views(
            **{"panorama": noise(4, 8), "views": (0, 0, 9, 9), "size": (4, 4)} | arguments
        )


def test_shapes():
    grey, colour = noise(8, 16), noise(8, 16, 3)
    assert sphgeom.extract_views(grey, VIEWS[0], (2, 3)).shape == (2, 3)
    assert sphgeom.extract_views(colour, VIEWS[:1], (2, 3)).shape == (1, 2, 3, 3)
    assert sphgeom.extract_views(colour, [], (2, 3)).shape == (0, 2, 3, 3)
    assert sphgeom.extract_views(noise(1, 1), VIEWS, (2, 3)).shape == (6, 2, 3)


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_turn_by_whole_pixels_loses_nothing(dtype, interpolation):
    panorama = noise(150, 300, 3, dtype=dtype) * (np.iinfo(dtype).max // 255)
    turned = sphgeom.rotate_panorama(
        panorama, sphgeom.rotation_matrix(36, 0), interpolation=interpolation
    )
    assert_array_equal(turned, np.roll(panorama, 30, axis=1))
    assert_array_equal(
        sphgeom.rotate_panorama(panorama, np.diag([1, -1, 1]), interpolation=interpolation),
        panorama[:, ::-1],
    )


@given(oracle.turns)
def test_rotation_moves_content_and_its_inverse_brings_it_back(turn):
    panorama, matrix = oracle.direction_panorama(48), oracle.matrix(*turn)
    turned = sphgeom.rotate_panorama(panorama, matrix)
    assert oracle.degrees_apart(turned, panorama @ matrix).max() < 0.2
    assert oracle.degrees_apart(sphgeom.rotate_panorama(turned, matrix.T), panorama).max() < 0.3


def test_boxes_and_image_turn_together():
    box, matrix, size = (170, 50, 40, 25, 10), sphgeom.rotation_matrix(60, 35, -20), (200, 400)
    turned = sphgeom.rotate_panorama(sphgeom.box_mask(box, size), matrix)
    expected = sphgeom.box_mask(sphgeom.rotate_boxes(box, matrix), size)
    assert (turned & expected).sum() / (turned | expected).sum() > 0.97


def test_turning_a_partial_panorama_keeps_its_resolution_and_its_bearings():
    part = sphgeom.Panorama(noise(30, 60, 3), (100, -10, 160, 20), (40, 5, -3))
    shifted = sphgeom.rotate_panorama(part, sphgeom.rotation_matrix(45, 0))
    assert shifted.extent == pytest.approx((145, -10, -155, 20))
    assert_array_equal(shifted.image, part.image)
    matrix = sphgeom.rotation_matrix(45, 20, 10)
    tilted = sphgeom.rotate_panorama(part, matrix)
    assert sphgeom.rotate_panorama(part, matrix, size=(9, 18)).extent == sphgeom.WHOLE_SPHERE
    bearing = sphgeom.bearings(sphgeom.rotate_points((120, 5), matrix), tilted.pose)
    assert bearing == pytest.approx(sphgeom.bearings((120, 5), part.pose))


@pytest.mark.parametrize(
    "extent",
    [(150, -10, -150, 20), (-180, -30, 180, 40), (30, 50, 30, 90), (-170, -90, 160, 90)],
)
def test_a_tilted_partial_panorama_is_the_least_crop_of_the_whole(extent):
    west, south, east, north = extent
    part = sphgeom.Panorama(np.ones((north - south, (east - west) % 360 or 360), np.uint8), extent)
    for angles in [(0, 2, 1), (0, 90, 0), (0, 0, 180), *oracle.random_boxes(3, 25)[:, [0, 1, 4]]]:
        matrix = sphgeom.rotation_matrix(*angles)
        whole = sphgeom.rotate_panorama(part, matrix, size=(180, 360)).image
        tilted = sphgeom.rotate_panorama(part, matrix)
        (height, width), (left, _, _, top) = tilted.size, map(round, tilted.extent)
        crop = np.roll(whole, -left - 180, axis=1)[90 - top :][:height, :width]
        assert crop.sum() == whole.sum()
        assert (tilted.image != crop).sum() <= 2  # a ray along the border may fall either way
        assert height <= whole.any(axis=1).sum() + 5
        assert top == 90 or top - height == -90 or width <= 1.1 * whole.any(axis=0).sum() + 5


def test_a_sharp_narrow_panorama_is_levelled_without_padding():
    # At this resolution the whole sphere would be 2.6 gigapixels.
    part = sphgeom.Panorama(np.zeros((200, 400), np.uint8), (-1, 0, 1, 1), (80, 3, 2))
    assert sphgeom.level_panorama(part).image.size < 1.15 * part.image.size


@pytest.mark.parametrize("interpolation", FILTERS[1:])
@pytest.mark.parametrize(("width", "side"), [(128, 32), (132, 45), (130, 20), (256, 9)])
def test_cube_faces_are_views(width, side, interpolation):
    panorama = noise(width // 2, width, 3, dtype=float)
    views = [
        (*centre, 90, 90) for centre in [(0, 0), (90, 0), (180, 0), (-90, 0), (0, 90), (0, -90)]
    ]
    faces = sphgeom.to_cubemap(panorama, side, interpolation=interpolation)
    expected = sphgeom.extract_views(panorama, views, (side, side), interpolation=interpolation)
    if side % 2:  # exactly on a pole, which way a window lies is arbitrary
        faces[4:, side // 2, side // 2] = expected[4:, side // 2, side // 2]
    assert_allclose(faces, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("dice", "dice"), ("strip", "horizon"), ("list", "list"), ("dict", "dict")]
)
def test_layouts_are_py360converts(ours, theirs):
    panorama = smooth(128)
    arranged = sphgeom.arrange_cubemap(sphgeom.to_cubemap(panorama, 64), ours)
    expected = py360convert.e2c(panorama, 64, cube_format=theirs)
    if ours == "dict":
        assert list(arranged) == list(expected)
    pair = [list(cube.values()) if ours == "dict" else cube for cube in (arranged, expected)]
    assert np.abs(np.subtract(*pair, dtype=int)).max() <= 4
    assert np.abs(sphgeom.from_cubemap(expected, (128, 256)) - panorama.astype(int)).max() <= 4
    assert_array_equal(sphgeom.split_cubemap(arranged), sphgeom.to_cubemap(panorama, 64))


@pytest.mark.parametrize(
    ("interpolation", "limit"), [("nearest", 2.6), ("bilinear", 0.15), ("bicubic", 0.15)]
)
@pytest.mark.parametrize(
    ("size", "extent"),
    [
        ((200, 400), None),
        ((101, 204), None),
        ((90, 182), None),
        ((32, 64), None),
        ((45, 90), None),
        ((70, 90), (150, 10, -120, 80)),
    ],
)
def test_a_cubemap_leaves_no_seams(size, extent, interpolation, limit):
    views = [
        (*centre, 90, 90, 0) for centre in [(0, 0), (90, 0), (180, 0), (-90, 0), (0, 90), (0, -90)]
    ]
    faces = [oracle.view_rays(view, (32, 32)) for view in views]
    panorama = sphgeom.from_cubemap(faces, size, interpolation=interpolation, extent=extent)
    expected = oracle.vectors(oracle.pixel_points(size, extent or sphgeom.WHOLE_SPHERE))
    assert oracle.degrees_apart(panorama, expected).max() < limit
    assert np.linalg.norm(panorama, axis=-1).min() > 0.99


@pytest.mark.parametrize("side", [1, 2, 7])
@pytest.mark.parametrize("size", [(1, 1), (1, 4), (2, 4), (3, 6), (6, 12), (9, 18), (64, 128)])
def test_every_pixel_of_a_cubemaps_panorama_is_written(side, size):
    assert (sphgeom.from_cubemap(np.full((6, side, side, 3), 201, np.uint8), size) == 201).all()


@pytest.mark.parametrize(
    "faces",
    [noise(5, 4, 4, 3), noise(9, 9), [noise(4, 4)] * 5 + [noise(3, 3)], {"F": noise(4, 4)}, []],
)
def test_what_is_no_cubemap_is_refused(faces):
    with pytest.raises(ValueError, match="cubemap"):
        sphgeom.from_cubemap(faces, (4, 8))


@pytest.mark.parametrize("view", VIEWS)
def test_paste_is_the_inverse_of_a_view(view):
    blank = np.zeros_like(DIRECTIONS)
    pasted = sphgeom.paste_view(blank, oracle.view_rays(view, (200, 200)), view)
    assert_array_equal(pasted.any(axis=-1), oracle.holds(view, DIRECTIONS))
    inner = oracle.holds(view - (0, 0, 3, 3, 0), DIRECTIONS)
    assert oracle.degrees_apart(pasted, DIRECTIONS)[inner].max() < 0.02 * PIXEL
    assert not blank.any()


def test_paste_blends_alpha_without_fringes():
    image = np.zeros((20, 20, 4), np.uint8)
    image[:, :10], image[:, 10:] = (200, 0, 0, 128), (0, 255, 0, 0)
    panorama = np.full((90, 180, 3), (0, 0, 100), np.uint8)
    assert sphgeom.paste_view(panorama, image, (180, 0, 60, 60), out=panorama) is panorama
    assert_array_equal(panorama[45, -5], (100, 0, 50))
    assert_array_equal(panorama[45, 5], (0, 0, 100))
    assert not panorama[..., 1].any()
    clear = sphgeom.paste_view(np.zeros((90, 180, 4), np.uint8), image, (180, 0, 60, 60))
    assert_array_equal(clear[45, [-5, 5]], [(200, 0, 0, 128), (0, 0, 0, 0)])


def test_paste_shrinks_without_aliasing_onto_a_partial_panorama():
    board = (np.indices((600, 600)).sum(axis=0) % 2 * 255).astype(np.uint8)
    part = sphgeom.Panorama(np.zeros((40, 80), np.uint8), (140, -20, -140, 20), (1, 2, 3))
    pasted = sphgeom.paste_view(part, board, (180, 0, 60, 60))
    assert (pasted.extent, pasted.pose) == (part.extent, part.pose)
    assert np.abs(pasted.image[:, 11:-11] - 127.5).max() < 4
    assert not pasted.image[:, :10].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": noise(4, 4, 3, dtype=float)}, "float64"),
        ({"image": noise(4, 4)}, "channels"),
        ({"out": noise(4, 8)}, "out"),
        ({"view": VIEWS}, "single"),
    ],
)
def test_paste_refuses(arguments, message):
    with pytest.raises(ValueError, match=message):
        sphgeom.paste_view(
            **{"panorama": noise(4, 8, 3), "image": noise(4, 4, 3), "view": VIEWS[0]} | arguments
        )


def test_real_odd_images_keep_their_channels_and_depth(real_data):
    for name in ("grey_earth_mask.jpg", "depth16_hotel_twin.png", "rgba_direction_chart.png"):
        panorama = sphgeom.read_panorama(real_data / "odd-panoramas" / name)
        faces = sphgeom.to_cubemap(panorama, 128)
        expected = np.array(py360convert.e2c(panorama.image, 1024, cube_format="list"))
        assert (faces.dtype, faces.shape[3:]) == (panorama.image.dtype, panorama.image.shape[2:])
        shrunk = expected.reshape(6, 128, 8, 128, 8, -1).mean(axis=(2, 4))
        assert np.abs(faces.reshape(shrunk.shape) - shrunk).mean() < 0.01 * panorama.image.max()


def test_channels_first_and_paths_are_refused():
    with pytest.raises(ValueError, match="channels last"):
        sphgeom.extract_views(noise(3, 64, 128), VIEWS, (8, 8))
    with pytest.raises(ValueError, match="read_panorama"):
        sphgeom.to_cubemap("street.jpg", 8)


def test_rgb_pasted_on_rgba_is_opaque():
    photo, view = np.full((8, 8, 3), (9, 8, 7), np.uint8), (180, 0, 60, 60)
    pasted = sphgeom.paste_view(np.zeros((32, 64, 4), np.uint8), photo, view)
    assert_array_equal(pasted, sphgeom.box_mask(view, (32, 64))[..., None] * (9, 8, 7, 255))


def test_every_float16_value_survives():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(128, 256, 2)
    same = sphgeom.rotate_panorama(values, np.eye(3), interpolation="nearest")
    assert_array_equal(same, values)


@pytest.mark.parametrize("channels", [1, 3])
def test_float16_is_read_in_place_and_rounded_once(channels):
    panorama = np.random.default_rng(0).uniform(-9, 9, (512, 1024, channels)).astype(np.float16)
    panorama[256, 0] = np.nan
    arguments = [[180, 0, 20, 20], [30, 85, 60, 60]], (40, 40)
    expected = sphgeom.extract_views(panorama.astype(np.float32), *arguments)
    views = sphgeom.extract_views(panorama, *arguments)
    assert_allclose(views, expected, atol=0.01)
    tracemalloc.start()
    sphgeom.extract_views(panorama, *arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < panorama.nbytes / 2
