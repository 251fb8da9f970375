import numpy as np
import pytest
import shapely
from scipy import ndimage
from scipy.spatial import KDTree

import sphgeom
from image_files import noise
from sphgeom.drawing import fonts

SIZE = (256, 512)


def blank(size=SIZE):
    return np.zeros((*size, 3), np.uint8)


def true_outline(box, size, extent):
    """Pixel positions along the edges of a view, densely."""
    along, zero = np.linspace(0, 1, 200_000), np.zeros(200_000)
    border = np.hstack([[along, zero], [along, zero + 1], [zero, along], [zero + 1, along]]).T
    lon, lat = sphgeom.view_to_sphere(border, box, (1, 1)).T
    west, south, east, north = extent
    turn = 360 / ((east - west) % 360 or 360) * size[1]
    x, y = (lon - west) % 360 / 360 * turn, (north - lat) / (north - south) * size[0]
    points = np.unique((x + 1j * y).round(1))
    return np.concatenate([points - turn, points, points + turn]).view(float).reshape(-1, 2)


@pytest.mark.parametrize("extent", [sphgeom.WHOLE_SPHERE, (150, -40, -140, 88)])
@pytest.mark.parametrize(
    "box",
    [
        (179, -5, 40, 30, 0),
        (-170, 50, 60, 20, 30),
        (170, 80, 50, 50, 0),  # over the pole
        (180, 70, 30, 40, 0),  # an edge through it
        (0, 90, 100, 100, 10),
        (100, 0, 170, 170, 0),
    ],
)
def test_outlines_lie_on_the_edges_and_nowhere_else(box, extent):
    picture = sphgeom.draw_boxes(blank(), [box], extent=extent, line_width=2)
    centres = np.stack(np.meshgrid(np.arange(512), np.arange(256)), axis=-1) + 0.5
    distance = KDTree(true_outline(box, SIZE, extent)).query(centres, distance_upper_bound=3)[0]
    expected = np.clip(1.5 - distance, 0, 1)  # the share of the pixel that the line covers
    drawn = picture.max(axis=-1) / max(sphgeom.class_color(""))
    assert expected.sum() > 100
    assert np.abs(drawn - expected)[2:].max() < 0.25


def captions(picture, name):
    """The `(rows, columns)` of each solid patch of the class's colour."""
    colour = (picture == sphgeom.class_color(name)).all(axis=-1)
    solid = ndimage.binary_opening(ndimage.binary_fill_holes(colour), np.ones((8, 8)))
    return ndimage.find_objects(ndimage.label(solid)[0])


def test_names_stay_inside_and_apart():
    boxes = [(179.5, 0, 9, 9)] * 3 + [(-180, 2, 9, 9), (0, 89, 9, 9), (90, -89, 9, 9)]
    names = [f"class {index}" for index in range(len(boxes))]
    picture = sphgeom.draw_boxes(blank(), boxes, names, line_width=1)
    tags = []
    for name in names:
        ((rows, columns),) = captions(picture, name)
        tags.append(shapely.box(columns.start, rows.start, columns.stop, rows.stop))
    assert max(tag.area for tag in tags) < 1.1 * min(tag.area for tag in tags)
    assert shapely.union_all(tags).area == sum(tag.area for tag in tags)


def test_names_do_not_hide_small_objects():
    boxes = [(lon, lat, 4, 8) for lon, lat in [(0, 0), (3, 0), (6, 1), (2, 2), (-4, 3)]]
    named, plain = (sphgeom.draw_boxes(blank(), boxes, "cat", text_size=n) for n in (11, 999))
    assert len(captions(named, "cat")) >= 2
    np.testing.assert_array_equal(named[124:131, 248:266], plain[124:131, 248:266])


def test_in_a_crowd_the_best_score_is_named():
    names = [f"class {index}" for index in range(40)]
    picture = sphgeom.draw_boxes(blank(), [(0, 0, 5, 5)] * 40, names, np.linspace(0, 1, 40))
    assert captions(picture, names[-1])
    assert not captions(picture, names[0])


@pytest.mark.parametrize("width", [256, 1024, 4096])
def test_names_are_readable_at_any_size(width):
    picture = sphgeom.draw_boxes(blank((width // 2, width)), [(0, 0, 40, 40)], ["car"], [0.9])
    ((rows, _),) = captions(picture, "car")
    assert rows.stop - rows.start >= max(14, width / 80)


@pytest.mark.parametrize("system_fonts", [fonts._SYSTEM_FONTS, ()])
@pytest.mark.parametrize("pair", [("猫", "犬"), ("кот", "пёс"), ("é", "ü")])
def test_other_scripts_can_be_told_apart(monkeypatch, pair, system_fonts):
    monkeypatch.setattr(fonts, "_SYSTEM_FONTS", system_fonts)
    monkeypatch.setattr("sphgeom.drawing.boxes.class_color", lambda _: (255, 255, 255))
    first, second = (sphgeom.draw_boxes(blank(), [(0, 0, 40, 40)], [name]) for name in pair)
    assert (first != second).any()


def test_accents_are_kept_where_a_font_has_them():
    assert fonts.choose_font("café кот", 12, None)[0] == "café кот"


def test_a_class_keeps_its_colour():
    alone = sphgeom.draw_boxes(blank(), [(0, 0, 9, 9)], ["car"])
    among = sphgeom.draw_boxes(blank(), [(120, 0, 9, 9), (0, 0, 9, 9)], ["bus", "car"])
    np.testing.assert_array_equal(alone[:, :350], among[:, :350])
    assert sphgeom.class_color("car") != sphgeom.class_color("bus")


@pytest.mark.parametrize("size", [(1, 2), (20, 20), (64, 128)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float16", "float64"])
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,), (6,)])
def test_any_image(size, dtype, channels):
    image = noise(*size, *channels, dtype=dtype)[:, ::-1]
    image.flags.writeable = False
    drawn = sphgeom.draw_boxes(sphgeom.Panorama(image, pose=(1, 2, 3)), [(0, 0, 0, 90)], ["x" * 99])
    assert (drawn.image.shape, drawn.image.dtype, drawn.pose) == ((*size, 3), np.uint8, (1, 2, 3))


def test_no_boxes_give_a_copy():
    drawn = sphgeom.draw_boxes(image := noise(8, 16, 3), [], [], [])
    np.testing.assert_array_equal(drawn, image)
    assert not np.shares_memory(drawn, image)


def test_bad_arguments():
    with pytest.raises(ValueError, match="1 boxes but 2 names"):
        sphgeom.draw_boxes(blank(), [(0, 0, 9, 9)], ["a", "b"])
    with pytest.raises(OSError, match=r"gone\.ttf"):
        sphgeom.draw_boxes(blank(), [(0, 0, 9, 9)], ["a"], font="gone.ttf")


@pytest.mark.parametrize(
    ("pixels", "dtype", "expected"),
    [
        ([[0, 257 * 100, 65535]], "uint16", [0, 100, 255]),
        ([[np.nan, -1, 0.4, 1.02]], "float32", [0, 0, 102, 255]),
        ([[0, 100, 200]], "float64", [0, 100, 200]),
        ([[0, 2, 10, 10]], "float32", [0, 51, 255, 255]),
        ([[False, True]], "bool", [0, 255]),
        ([[[200, 255], [200, 51], [200, 0]]], "uint8", [200, 40, 0]),
    ],
)
def test_to_rgb8(pixels, dtype, expected):
    assert sphgeom.to_rgb8(np.array(pixels, dtype))[0].T.tolist() == [expected] * 3


def test_too_many_boxes_are_refused():
    with pytest.raises(ValueError, match="limit of 100,000"):
        sphgeom.draw_boxes(np.zeros((4, 8)), np.ones((100_001, 4)))
