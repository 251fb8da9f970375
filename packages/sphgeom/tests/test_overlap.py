import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

import geometry_oracles as oracle
import sphgeom

# IoUs computed at 60 digits by polygon clipping.
CASES = np.loadtxt(
    Path(__file__).parent / "data/iou.csv", delimiter=",", skiprows=1, usecols=range(1, 12)
)
MEASURES = [sphgeom.box_iou, sphgeom.sph_iou, sphgeom.pixel_iou]


@pytest.mark.parametrize("swap", [1, -1])
def test_hard_cases(swap):
    a, b = (CASES[:, :5], CASES[:, 5:10])[::swap]
    assert_allclose(sphgeom.paired_box_iou(a, b), CASES[:, 10], rtol=0, atol=1e-11)
    assert_allclose(sphgeom.box_iou(a, b).diagonal(), CASES[:, 10], rtol=0, atol=1e-11)


@pytest.mark.parametrize("fov", [(1, 60), (60, 179)])
def test_matches_s2(fov):
    a, b = oracle.random_boxes(0, 61, fov), oracle.random_boxes(1, 83, fov)
    assert_allclose(sphgeom.box_iou(a, b), oracle.s2_iou(a, b), rtol=0, atol=1e-11)


def test_boxes_on_a_lattice_match_s2():
    """Shared edges, shared corners and corners on edges, in every combination."""
    fields = (0, 45, 90), (0, 45, 90), (90, 45), (90, 135), (0, 45, 90)
    boxes = np.array(list(itertools.product(*fields)), float)
    # Nudged for S2, which can mistake a box that merely touches for the rest of the sphere.
    nudged = boxes + np.random.default_rng(0).uniform(-1e-7, 0, boxes.shape)
    assert_allclose(sphgeom.box_iou(boxes, boxes), oracle.s2_iou(boxes, nudged), rtol=0, atol=1e-7)


@pytest.mark.parametrize("nudge", [0, 1e-15, 1e-14, 1e-13, 1e-11])
def test_rounding_never_flips_a_degenerate_pair(nudge):
    rng = np.random.default_rng(1)
    choices = [(0, 10, 20, 90), (0, 10, 80, 90), (20, 40, 90), (20, 40, 90), (0, 45, 90, 180)]
    a, b = (np.column_stack([rng.choice(c, 20_000) for c in choices]).astype(float) for _ in "ab")
    moved, far = (b - rng.uniform(0, size, b.shape) for size in (nudge * 100, 1e-6))
    assert_allclose(
        sphgeom.paired_box_iou(a, moved), sphgeom.paired_box_iou(far, a), rtol=0, atol=1e-6
    )


@settings(max_examples=500)
@given(oracle.boxes, oracle.boxes, oracle.turns)
def test_bounds_symmetry_and_rotation_invariance(a, b, turn):
    ious = sphgeom.box_iou([a, b], [a, b])
    small, large = np.sort(sphgeom.box_area([a, b]))
    assert 0 <= ious[0, 1] <= small / large * (1 + 1e-15)
    assert ious[0, 1] == pytest.approx(ious[1, 0], abs=1e-11)
    assert_allclose(ious.diagonal(), 1, rtol=0, atol=1e-11)
    turned = sphgeom.rotate_boxes([a, b], sphgeom.rotation_matrix(*turn))
    assert sphgeom.box_iou(*turned)[0, 0] == pytest.approx(ious[0, 1], abs=1e-10)


@pytest.mark.parametrize(
    "fov", [(1e-9, 1e-8), (0.01, 0.02), (1, 100), (179.9, 180), (180 - 1e-10, 180 - 1e-13)]
)
def test_identical_boxes_give_exactly_one(fov):
    boxes = oracle.random_boxes(2, 2000, fov)
    assert_array_equal(sphgeom.paired_box_iou(boxes, boxes), 1)


def test_any_finite_longitude_is_a_box():
    boxes = [(lon, 10, 20, 20, -lon) for lon in (1e15, 1e17, 1e30, 1e308)]
    assert_array_equal(sphgeom.paired_box_iou(boxes, boxes), 1)


def test_near_hemispheres_share_a_lune():
    widest = np.nextafter(180, 0)
    apart = np.array([1e-3, 30, 90, 179])
    others = np.column_stack([apart, 0 * apart, np.full((4, 2), widest), [0, 20, 45, 70]])
    expected = (180 - apart) / (180 + apart)
    assert_allclose(sphgeom.box_iou([0, 0, widest, widest], others)[0], expected, atol=1e-11)


def test_intersection_of_nested_and_touching_boxes():
    a, b = [[10, 20, 80, 80], [0, 0, 20, 20]], [[15, 25, 9, 9], [20, 0, 20, 20]]
    expected = [sphgeom.box_area(b)[0], 0]
    assert_array_equal(sphgeom.paired_box_intersection(a, b), expected)
    assert_array_equal(sphgeom.box_intersection(a, b).diagonal(), expected)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5000), (5000, 3), (130, 129)])
@pytest.mark.parametrize(
    ("matrix", "paired"),
    [(sphgeom.box_iou, sphgeom.paired_box_iou), (sphgeom.sph_iou, sphgeom.paired_sph_iou)],
)
def test_a_matrix_holds_every_pair(shape, matrix, paired):
    a, b = (oracle.random_boxes(n, n, rolled=False) for n in shape)
    expected = paired(a.repeat(len(b), axis=0), np.tile(b, (len(a), 1))).reshape(shape)
    assert_allclose(matrix(a, b), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("measure", MEASURES)
def test_empty_input_and_empty_boxes(measure):
    boxes = [[0, 0, 0, 20], [0, 0, 20, 0], [0, 0, 0, 0], [0, 0, 20, 20]]
    assert_array_equal(measure(boxes, boxes), np.diag([0, 0, 0, 1]))
    assert measure([], boxes).shape == (0, 4)
    assert measure(boxes, np.empty((0, 4))).shape == (4, 0)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(
    ("box", "message"),
    [
        ((0, 91, 9, 9), "b row 1: lat is 91.*swapped"),
        ((0, 0, 180, 9), "b row 1: fov_x is 180"),
        ((0, 0, 9, -1), "b row 1: fov_y is -1"),
        ((np.inf, 0, 9, 9), "b row 1: lon is inf"),
        ((0, np.nan, 9, 9), "b row 1: lat is nan"),
        ((0, 0, 9), "b must be"),
    ],
)
def test_invalid_boxes_are_named(measure, box, message):
    with pytest.raises(ValueError, match=message):
        measure([(0, 0, 9, 9)], [(0, 0, 9, 9), box])


def papers_sph_iou(a, b):
    def patches(lon, lat, width, height, _):
        low, high = lat - height / 2, lat + height / 2
        yield lon, width, max(low, -90), min(high, 90)
        if high > 90 or low < -90:
            yield lon + 180, width, *((180 - high, 90) if high > 90 else (-90, -180 - low))

    def shared(p, q, shift):
        left, right = ((patch[0] + shift + 180) % 360 for patch in (p, q))
        width = min(left + p[1] / 2, right + q[1] / 2) - max(left - p[1] / 2, right - q[1] / 2)
        return max(width, 0) * np.sin(np.radians(max(min(p[3], q[3]) - max(p[2], q[2]), 0)) / 2)

    def area(a, b):
        return sum(
            max(shared(p, q, 0), shared(p, q, 180)) for p in patches(*a) for q in patches(*b)
        )

    return area(a, b) / (area(a, a) + area(b, b) - area(a, b))


def test_sph_iou_follows_the_paper():
    a, b = (oracle.random_boxes(seed, 41, (10, 170), rolled=False) for seed in (3, 4))
    expected = [[papers_sph_iou(p, q) for q in b] for p in a]
    assert_allclose(sphgeom.sph_iou(a, b), expected, atol=1e-13)
    assert_array_equal(sphgeom.paired_sph_iou(a, a), 1)
    assert sphgeom.sph_iou((178, 0, 20, 20), (-177, 0, 20, 20)) == pytest.approx(0.6)


def test_sph_iou_refuses_roll():
    with pytest.raises(ValueError, match="b row 0: roll is 5"):
        sphgeom.sph_iou((0, 0, 9, 9), (0, 0, 9, 9, 5))


def test_pixel_iou_counts_only_within_an_extent():
    a, b, extent = [(180, 0, 40, 20)], [(-160, 0, 40, 20)], (180, -30, -160, 30)
    # The two boxes' halves in there are mirror images, so each is the other's but for its corners.
    masks = [sphgeom.box_mask(box, (60, 20), extent=extent) for box in (a, b)]
    weights = np.cos(np.radians(29.5 - np.arange(60)))[:, None]
    expected = (weights * (masks[0] & masks[1])).sum() / (weights * (masks[0] | masks[1])).sum()
    assert 0.9 < expected < 1
    assert sphgeom.pixel_iou(a, b, (60, 20), extent=extent) == pytest.approx(expected)
    assert sphgeom.paired_pixel_iou(a, b, (60, 20), extent=extent) == pytest.approx(expected)


def test_pixel_iou_matches_dense_masks():
    size, boxes = (61, 127), oracle.random_boxes(5, 40, (10, 170))
    points = oracle.pixel_points(size).reshape(-1, 2)
    masks = np.array([oracle.holds(box, oracle.vectors(points)) for box in boxes])
    shared = masks * np.cos(np.radians(points[:, 1])) @ masks.T
    expected = shared / (shared.diagonal() + shared.diagonal()[:, None] - shared)
    assert_allclose(sphgeom.pixel_iou(boxes, boxes, size), expected, atol=1e-13)
    assert_allclose(
        sphgeom.paired_pixel_iou(boxes[1:], boxes[:-1], size), expected.diagonal(1), atol=1e-13
    )


def test_pixel_iou_converges_to_the_exact_iou():
    a, b = oracle.random_boxes(6, 40, (20, 90)), oracle.random_boxes(7, 50, (20, 90))
    errors = [
        np.abs(sphgeom.pixel_iou(a, b, (h, 2 * h)) - sphgeom.box_iou(a, b)).max()
        for h in (128, 1024, 8192)
    ]
    assert errors[2] < errors[1] / 6 < errors[0] / 36
    assert errors[2] < 1e-4


def test_flat_boxes_that_coincide_near_a_pole_are_scored_on_the_sphere():
    # Both span every column from the top row down to the same latitude: flat IoU 1.
    a, b = (0, 90, 10, 60, 0), (90, 90, 10, 60, 0)
    bounds = [outline.bounds for outline in sphgeom.box_outlines([a, b], (180, 360))]
    assert_allclose(*bounds, atol=1e-9)
    assert sphgeom.box_iou(a, b)[0, 0] < 0.1


def greedy(ious, scores, threshold, labels):
    kept = []
    for index in sorted(range(len(scores)), key=lambda index: -scores[index]):
        if not (ious[kept, index] * (labels[kept] == labels[index]) > threshold).any():
            kept.append(index)
    return kept


@pytest.mark.parametrize("threshold", [0, 0.1, 0.45, 0.5, 0.7, 1])
@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("count", [150, 900])
def test_nms_matches_a_plain_loop(threshold, classes, count):
    rng = np.random.default_rng(8)
    boxes = np.vstack([oracle.random_boxes(8, count, (0.5, 120)), [[0, 0, 0, 9, 0]] * 2])
    boxes = np.vstack([boxes, boxes[:50]])
    scores, labels = (
        rng.random(len(boxes)).round(2),
        rng.choice(["a", "b", "c"][:classes], len(boxes)),
    )
    expected = greedy(sphgeom.box_iou(boxes, boxes), scores, threshold, labels)
    assert_array_equal(
        sphgeom.nms(boxes, scores, threshold, labels if classes > 1 else None), expected
    )


@pytest.mark.parametrize("threshold", [0, 0.3, 0.5])
@pytest.mark.parametrize("place", [(0, 0), (180, 60), (-540, -86), (0, 90)])
def test_nms_finds_small_rivals_across_its_grid(threshold, place):
    rng = np.random.default_rng(2)
    boxes = rng.uniform((-9, -9, 0.5, 0.5, 0), (9, 9, 2, 2, 90), (1200, 5))
    boxes = sphgeom.rotate_boxes(boxes, sphgeom.rotation_matrix(*place))
    boxes[:, 0] += 360 * rng.integers(-2, 3, len(boxes))
    scores = rng.random(len(boxes))
    expected = greedy(sphgeom.box_iou(boxes, boxes), scores, threshold, np.zeros(len(boxes)))
    assert len(expected) < len(boxes) - 50
    assert_array_equal(sphgeom.nms(boxes, scores, threshold), expected)


def test_a_long_row_is_split_between_tiles_and_threads():
    a, b = oracle.random_boxes(1, 130, (20, 90)), oracle.random_boxes(2, 2500, (20, 90))
    expected = sphgeom.paired_box_iou(a.repeat(len(b), axis=0), np.tile(b, (len(a), 1)))
    with sphgeom.thread_limit(3):
        assert_allclose(sphgeom.box_iou(a, b).ravel(), expected, atol=1e-12)
        assert_allclose(sphgeom.box_iou(b, a[:7]).T.ravel(), expected[: 7 * len(b)], atol=1e-12)


@pytest.mark.parametrize("measure", MEASURES)
def test_too_many_pairs_are_refused(measure):
    boxes = np.ones((70_000, 4))
    with pytest.raises(ValueError, match="70,000×70,000 pairs of boxes are over the limit"):
        measure(boxes, boxes)


@pytest.mark.parametrize("measure", MEASURES[1:])
def test_nms_takes_any_measure(measure):
    boxes = oracle.random_boxes(9, 60, (40, 90), rolled=False)
    scores, labels = np.random.default_rng(9).random(60), np.arange(60) % 2
    expected = greedy(measure(boxes, boxes), scores, 0.2, labels)
    assert_array_equal(sphgeom.nms(boxes, scores, 0.2, labels, overlap=measure), expected)


def test_nms_of_nothing():
    kept = sphgeom.nms([], [], 0.5, [])
    assert (kept.shape, kept.dtype) == ((0,), np.int64)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], 0.5), "scores"),
        (([np.nan], 0.5), "NaN"),
        (([1], 50), "iou_threshold"),
        (([1], 0.5, [1, 2]), "labels"),
    ],
)
def test_nms_refuses(arguments, message):
    with pytest.raises(ValueError, match=message):
        sphgeom.nms([(0, 0, 9, 9)], *arguments)
