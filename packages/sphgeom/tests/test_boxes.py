import numpy as np
import pytest
import shapely
import spherely
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

import geometry_oracles as oracle
import sphgeom

WHOLE = (-180, -90, 180, 90)
EXTENTS = [WHOLE, (-100, -30, 60, 90), (120, -70, -100, 40), (30, -60, 30, 60)]


def test_area_matches_s2():
    boxes = oracle.random_boxes(0, 101, (0.1, 179))
    assert_allclose(
        sphgeom.box_area(boxes), spherely.area(oracle.polygons(boxes), radius=1), rtol=1e-10
    )


@given(oracle.boxes)
def test_corners_and_edges_lie_on_the_box(box):
    assert_allclose(oracle.vectors(sphgeom.box_corners(box)[0]), oracle.corners(box), atol=1e-12)
    edges = sphgeom.box_edges(box, points_per_edge=5)[0]
    assert sphgeom.box_contains(box, edges).all()
    assert not sphgeom.box_contains(np.subtract(box, (0, 0, 1e-5, 1e-5, 0)), edges).any()


def test_contains_matches_the_definition():
    boxes, points = oracle.random_boxes(1, 30, (5, 179)), oracle.random_boxes(2, 1001)[:, :2]
    expected = [oracle.holds(box, oracle.vectors(points)) for box in boxes]
    assert_array_equal(sphgeom.box_contains(boxes, points), expected)
    assert_array_equal(sphgeom.box_contains((0, 0, 0, 0), [(0, 0), (180, 0)]), [[True, False]])


def test_empty_input():
    assert sphgeom.box_area([]).shape == (0,)
    assert sphgeom.box_corners([]).shape == (0, 4, 2)
    assert sphgeom.box_contains([], [(0, 0)]).shape == (0, 1)
    assert sphgeom.box_contains((0, 0, 9, 9), []).shape == (1, 0)
    assert sphgeom.box_outlines([], (4, 8)).shape == (0,)
    assert sphgeom.rotate_boxes([], np.eye(3)).shape == (0, 5)
    assert sphgeom.boxes_from_view([], (0, 0, 9, 9), (4, 4)).shape == (0, 5)
    assert sphgeom.boxes_to_view([], (0, 0, 9, 9), (4, 4)).shape == (0, 4)


@pytest.mark.parametrize("extent", EXTENTS)
def test_mask_matches_the_definition(extent):
    units = oracle.vectors(oracle.pixel_points((45, 91), extent))
    for box in oracle.random_boxes(3, 100, (5, 179)):
        assert_array_equal(sphgeom.box_mask(box, (45, 91), extent=extent), oracle.holds(box, units))


@pytest.mark.parametrize("extent", EXTENTS)
@given(box=oracle.boxes)
def test_outlines_enclose_the_box_and_nothing_else(extent, box):
    (outline,) = sphgeom.box_outlines(box, (40, 80), extent=extent)
    assert outline.is_valid
    assert outline.geom_type in ("Polygon", "MultiPolygon")
    assert outline.is_empty or shapely.box(0, 0, 80, 40).covers(outline)
    y, x = np.mgrid[:40, :80] + 0.5
    held = oracle.holds(box, oracle.vectors(oracle.pixel_points((40, 80), extent)))
    wrong = shapely.contains_xy(outline, x, y) != held
    if not outline.is_empty or min(box[2:4]) > 1:
        assert (shapely.distance(outline.boundary, shapely.points(x[wrong], y[wrong])) <= 0.1).all()


def test_outlines_at_the_seam_and_the_poles():
    boxes = [(180, 0, 20, 20), (170, 0, 20, 20), (0, 85, 40, 40), (0, -85, 40, 40), (0, 0, 0, 9)]
    seam, beside, north, south, empty = sphgeom.box_outlines(boxes, (180, 360))
    assert [len(shapely.get_parts(outline)) for outline in (seam, beside, north, south)] == [
        2,
        1,
        1,
        1,
    ]
    assert north.bounds[:3] == (0, 0, 360)
    assert south.bounds[2:] == (360, 180)
    assert empty.is_empty


@settings(max_examples=300)
@given(oracle.upright_boxes)
def test_fitting_a_boxs_corners_gives_it_back(box):
    fitted = sphgeom.fit_box(oracle.directions(oracle.corners(box)))
    assert fitted[4] == 0
    assert sphgeom.box_iou(fitted, box)[0, 0] > 1 - 1e-6


def test_a_box_nearly_half_a_turn_long_is_not_fitted_with_a_hemisphere():
    boxes = oracle.random_boxes(9, 400, (1, 170))
    boxes[:, 3:] = 179.9, 0
    fitted = sphgeom.fit_box(oracle.directions(np.array([oracle.corners(box) for box in boxes])))
    assert sphgeom.paired_box_iou(fitted, boxes).min() > 1 - 1e-6


@pytest.mark.parametrize("width", [177, 179.9, 179.999])
def test_any_points_within_a_hemisphere_are_fitted(width):
    boxes = oracle.random_boxes(3, 150, (1, 170))
    boxes[:, 2] = width
    corners = np.array([oracle.corners(box) for box in boxes])[:, [0, 0, 0, 0, 0, 1, 2, 3]]
    for cloud, box in zip(corners, sphgeom.fit_box(oracle.directions(corners)), strict=True):
        local = cloud @ oracle.matrix(*box[:2], 0)
        angles = np.degrees(np.arctan2(local[:, 1:], local[:, :1]))
        assert_allclose(np.abs(angles).max(axis=0), box[2:4] / 2, atol=1e-6)


def test_a_fit_touches_on_all_four_sides():
    rng = np.random.default_rng(4)
    regions = oracle.random_boxes(4, 300, (1, 140))
    clouds = np.array([oracle.rays(box, *rng.uniform(-1, 1, (2, 11))) for box in regions])
    for cloud, box in zip(clouds, sphgeom.fit_box(oracle.directions(clouds)), strict=True):
        local = cloud @ oracle.matrix(*box[:2], 0)
        angles = np.degrees(np.arctan2(local[:, 1:], local[:, :1]))
        assert_allclose([angles.max(axis=0), -angles.min(axis=0)], [box[2:4] / 2] * 2, atol=1e-9)


def test_fitting_one_point_and_too_many():
    assert_allclose(sphgeom.fit_box([(30, 40)]), [30, 40, 0, 0, 0], atol=1e-10)
    for points in (
        [(0, 0), (120, 0), (-120, 0)],
        [(0, 0), (180, 0)],
        oracle.random_boxes(5, 99)[:, :2],
    ):
        with pytest.raises(ValueError, match="hemisphere"):
            sphgeom.fit_box(points)
    with pytest.raises(ValueError, match="at least one"):
        sphgeom.fit_box([])


@given(oracle.boxes)
def test_view_mappings(view):
    xy = np.array([[0, 0], [30, 20], [7.5, 3.25], [15, 10]])
    points = sphgeom.view_to_sphere(xy, view, (20, 30))
    expected = oracle.rays(view, xy[:, 0] / 15 - 1, 1 - xy[:, 1] / 10)
    assert_allclose(oracle.vectors(points), expected, atol=1e-11)
    assert_allclose(sphgeom.sphere_to_view(points, view, (20, 30)), xy, atol=1e-6)
    assert np.isnan(sphgeom.sphere_to_view((view[0] + 180, -view[1]), view, (20, 30))).all()


@given(oracle.upright_boxes)
def test_a_centred_box_is_kept_exactly(view):
    (box,) = sphgeom.boxes_from_view([(20, 10, 80, 40)], view, (50, 100))
    fovs = 2 * np.degrees(np.arctan(0.6 * np.tan(np.radians(view[2:4]) / 2)))
    assert sphgeom.box_iou(box, (*view[:2], *fovs))[0, 0] > 1 - 1e-9
    assert_allclose(sphgeom.boxes_to_view(box, view, (50, 100)), [(20, 10, 80, 40)], atol=1e-5)


@pytest.mark.parametrize("view", [(0, 0, 100, 100, 0), (170, 60, 90, 70, 45), (0, 90, 90, 90, 0)])
def test_a_round_object_gets_its_own_size_anywhere_in_a_view(view):
    for x, y in [(0.5, 0.5), (-0.6, 0.1), (0, -0.5)]:
        centre = oracle.directions(oracle.rays(view, x, y))
        angle = np.linspace(0, 2 * np.pi, 200)
        rim = oracle.directions(oracle.rays((*centre, 10, 10, 0), np.cos(angle), np.sin(angle)))
        xy = sphgeom.sphere_to_view(rim, view, (400, 400))
        box = sphgeom.boxes_from_view([*xy.min(axis=0), *xy.max(axis=0)], view, (400, 400))
        assert sphgeom.box_iou(box, (*centre, 10, 10))[0, 0] > 0.8


def test_boxes_to_view_bounds_what_is_seen():
    view, size = (160, 50, 100, 80, 20), (120, 150)
    boxes = oracle.random_boxes(6, 200, (30, 170))
    flat = sphgeom.boxes_to_view(boxes, view, size)
    assert_array_equal(np.isnan(flat).all(axis=1), oracle.s2_iou(boxes, [view])[:, 0] == 0)
    for polygon, found in zip(oracle.polygons(boxes), flat, strict=True):
        part = spherely.intersection(polygon, oracle.polygons([view])[0])
        if not spherely.is_empty(part):
            corners = shapely.get_coordinates(
                shapely.from_wkt(spherely.to_wkt(part, precision=13), on_invalid="fix")
            )
            xy = sphgeom.sphere_to_view(corners, view, size)
            assert_allclose(found, [*xy.min(axis=0), *xy.max(axis=0)], atol=1e-8)


@pytest.mark.parametrize("xyxy", [[(5, 0, 4, 9)], [(0, 0, np.nan, 9)], [(0, 0, 9)]])
def test_bad_flat_boxes_are_refused(xyxy):
    with pytest.raises(ValueError, match="xyxy"):
        sphgeom.boxes_from_view(xyxy, (0, 0, 90, 90), (9, 9))


@pytest.mark.parametrize(
    ("fov", "overlap"),
    [(170, 0), (90, 0), (89, 0), (100, 20), (90, 30), (60, 0), (45, 15), (12, 2)],
)
def test_cover_sees_everything_even_without_its_overlap(fov, overlap):
    views = sphgeom.cover_sphere(fov, overlap)
    assert_array_equal(views[:, 2:], [(fov, fov, 0)] * len(views))
    narrowed = views - (0, 0, overlap, overlap, 0)
    assert sphgeom.box_contains(narrowed, oracle.pixel_points((150, 301))).any(axis=0).all()
    assert len(views) == 6 or sphgeom.box_area(narrowed).sum() < 2 * 4 * np.pi


@pytest.mark.parametrize("arguments", [(0, 0), (180, 0), (60, 60), (60, -1), (np.nan, 0)])
def test_cover_refuses(arguments):
    with pytest.raises(ValueError, match="fov"):
        sphgeom.cover_sphere(*arguments)
