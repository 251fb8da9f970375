"""Matching against pycocotools and a plain VOC loop, and `evaluate` on the sphere."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import sphgeom
from sphgeom import Instances, LabeledImage, Labels, LabelWarning, evaluate, match_detections


def flat_iou(a, b, crowd=0):
    return coco_mask.iou(a, b, [crowd] * len(b))


def flat_share(a, b):
    return flat_iou(a, b, crowd=1)


def flat_case(seed, objects=150, detections=900):
    """Coarse boxes and scores, so that overlaps tie and fall exactly on thresholds."""
    rng = np.random.default_rng(seed)
    boxes = np.hstack([rng.integers(0, 4, (objects, 2)), rng.integers(1, 16, (objects, 2))]) * 10.0
    images, classes = rng.choice([3, 70, 2**33, 9], objects), rng.choice([1, 2, 5], objects)
    truth = Instances(boxes, images, classes, crowd=rng.random(objects) < 0.03)
    near = rng.integers(0, objects, detections)
    found = Instances(
        boxes[near] + rng.integers(0, 3, (detections, 4)) * 5,
        np.where(rng.random(detections) < 0.3, 9, images[near]),
        np.where(rng.random(detections) < 0.4, rng.choice([1, 1, 1, 8], detections), classes[near]),
        scores=rng.integers(0, 30, detections) / 30,
    )
    return truth, found


def pycocotools_result(truth, found):
    def dataset(side, **columns):
        columns |= {"bbox": side.boxes, "image_id": side.images, "category_id": side.classes}
        columns |= {"area": side.boxes[:, 2:].prod(axis=1), "id": np.arange(len(side.boxes)) + 1}
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        coco = COCO()
        coco.dataset = {
            "images": [{"id": each} for each in (3, 70, 2**33, 9)],
            "categories": [{"id": each} for each in (1, 2, 5, 8)],
            "annotations": [dict(zip(columns, row, strict=True)) for row in rows],
        }
        coco.createIndex()
        return coco

    oracle = COCOeval(
        dataset(truth, iscrowd=truth.crowd), dataset(found, score=found.scores), "bbox"
    )
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    return oracle


@pytest.mark.parametrize("seed", range(4))
def test_flat_iou_reproduces_pycocotools(seed):
    truth, found = flat_case(seed)
    oracle = pycocotools_result(truth, found)
    for at, limit in enumerate(oracle.params.maxDets):
        matching = match_detections(
            truth, found, flat_iou, crowd_overlap=flat_share, max_detections=limit
        )
        assert matching.dropped > 0
        for band, (low, high) in enumerate(oracle.params.areaRng):
            areas = (side.boxes[:, 2:].prod(axis=1) for side in (truth, found))
            curves = matching.curves(*((area >= low) & (area <= high) for area in areas))
            for ours, theirs in (
                (curves.precision, oracle.eval["precision"][..., band, at].swapaxes(1, 2)),
                (curves.recall, oracle.eval["recall"][..., band, at]),
            ):
                np.testing.assert_allclose(np.nan_to_num(ours, nan=-1), theirs, rtol=0, atol=1e-12)
    score = matching.curves().score()
    ours = [score.ap, score.ap50, score.ap75, score.recall]
    np.testing.assert_allclose(ours, oracle.stats[[0, 1, 2, 8]], rtol=0, atol=1e-12)


def voc_loop(truth, found, kind, eleven_points):
    taken, hits = set(), []
    for row in np.argsort(-found.scores):
        if found.classes[row] != kind:
            continue
        here = np.flatnonzero((truth.images == found.images[row]) & (truth.classes == kind))
        overlaps = flat_iou(found.boxes[[row]], truth.boxes[here])[0]
        best = here[overlaps.argmax()] if overlaps.max() >= 0.5 else None
        if best is None or not truth.ignore[best]:
            hits.append(best is not None and best not in taken)
            taken.add(best)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    recall = np.cumsum(hits) / np.sum((truth.classes == kind) & ~truth.ignore)
    if eleven_points:
        return np.mean([precision[recall >= step / 10].max(initial=0) for step in range(11)])
    return np.diff(recall, prepend=0) @ np.maximum.accumulate(precision[::-1])[::-1]


@pytest.mark.parametrize("protocol", ["voc", "voc07"])
def test_voc_agrees_with_a_plain_loop(protocol):
    truth, found = flat_case(5)
    truth = replace(truth, crowd=None, ignore=np.arange(150) % 7 == 0)
    found = replace(found, scores=np.random.default_rng(0).random(900))
    expected = np.mean([voc_loop(truth, found, kind, protocol == "voc07") for kind in (1, 2, 5)])
    score = match_detections(truth, found, flat_iou, protocol=protocol).curves().score()
    assert score.ap == score.ap50 == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"scores": None}, {}, "need scores"),
        ({"scores": np.full(900, np.nan)}, {}, "scores row 0"),
        ({"images": [1, 2]}, {}, "images must have shape"),
        ({"classes": ["car"] * 900}, {}, "names on both sides"),
        ({}, {"crowd_overlap": None}, "crowd_overlap must be given"),
        ({}, {"overlap": lambda a, b: np.zeros(len(a))}, "must return shape"),
        ({}, {"overlap": lambda a, b: flat_iou(a, b) * np.nan}, "is nan"),
        ({}, {"protocol": "kitti"}, "one of coco, voc, voc07"),
        ({}, {"max_detections": 0}, "at least 1"),
    ],
)
def test_bad_matching_input(change, options, message):
    truth, found = flat_case(0)
    options = {"overlap": flat_iou, "crowd_overlap": flat_share} | options
    with pytest.raises(ValueError, match=message):
        match_detections(truth, replace(found, **change), **options)


def scene(boxes, scores=None, names="car", path="a.jpg", **columns):
    return Labels.for_image(path, boxes, names, scores, **columns)


def test_an_object_across_the_seam_matches_its_own_label():
    result = evaluate(scene([[179.9, 0, 20, 10]]), scene([[-179.9, 0, 20, 10]], [0.5]))
    assert result.ap == result.seam.ap == 1


def test_a_pair_near_the_pole_is_scored_on_the_sphere(tmp_path):
    # Both hold the pole and reach down equally far, so their flat boxes are the same.
    truth, found = scene([[0, 75, 8, 34]]), scene([[180, 75, 8, 34]], [0.5])
    for name, labels in (("truth", truth), ("found", found)):
        with pytest.warns(LabelWarning):
            sphgeom.write_labels(labels, tmp_path / name, "yolo")
    assert len({file.read_text() for file in tmp_path.glob("*/labels/a.txt")}) == 1
    assert evaluate(truth, found).ap50 == 0


@pytest.mark.parametrize("protocol", ["coco", "voc"])
def test_crowds_and_ignored_objects_count_neither_way(protocol):
    boxes = [[0, 0, 10, 10], [0, 0, 80, 60], [100, 0, 10, 10], [140, 0, 10, 10]]
    truth = scene(boxes, crowd=[0, 1, 0, 0], ignore=[0, 0, 1, 1])
    found = scene([[20, 0, 5, 5], [-20, 0, 5, 5], boxes[2], boxes[0]], [0.9, 0.8, 0.7, 0.1])
    result = evaluate(truth, found, protocol=protocol)
    assert (result.ap, result.objects) == (1, 1)
    assert evaluate(truth.select([0]), found, protocol=protocol).ap == 0.25


def test_breakdowns():
    boxes = [[0, 70, 5, 5], [175, 0, 20, 20], [50, -40, 50, 50], [0, -90, 12, 12]]
    truth = scene(boxes, names=["a", "a", "b", "b"])
    found = scene([*boxes[:2], [90, 10, 20, 20]], [0.5, 0.5, 0.9], names="a")
    result = evaluate(truth, found)
    report = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert [band["ap"] for band in report["by_latitude"]] == [0, 0, None, 0.5, None, 1]
    assert [(band["ap"], band["objects"]) for band in report["by_size"]] == [
        (1, 1),
        (0.25, 2),
        (0, 1),
    ]
    assert (result.seam.ap, result.seam.objects) == (0.5, 2)
    assert result.per_class["a"].ap == pytest.approx(2 / 3)
    assert result.per_class["b"].ap == 0


def test_the_seam_cuts_the_boxes_that_hold_a_point_of_it():
    low, high = [-360, -90, 1, 1, -180], [360, 90, 150, 90, 180]
    boxes = np.random.default_rng(0).uniform(low, high, (300, 5))
    seam = np.column_stack([np.full(9001, 180), np.linspace(-90, 90, 9001)])
    expected = sphgeom.box_contains(boxes, seam).any(axis=1).sum()
    assert evaluate(scene(boxes), scene([], [])).seam.objects == expected


@pytest.mark.parametrize("name", ["box_iou", "sph_iou", "pixel_iou"])
def test_a_named_overlap_is_its_function(name):
    rng = np.random.default_rng(0)
    boxes = rng.uniform([-180, -80, 10, 10], [180, 80, 50, 50], (40, 4))
    truth = scene(boxes, crowd=np.arange(40) < 3)
    found = scene(boxes + rng.normal(0, 2, (40, 4)), rng.random(40))
    named = evaluate(truth, found, overlap=name.replace("box_iou", "exact"))
    given = evaluate(truth, found, overlap=lambda a, b: getattr(sphgeom, name)(a, b))
    assert 0.1 < named.ap < 0.9
    assert named.to_dict() == given.to_dict()


def test_many_pairs_are_measured_in_batches():
    boxes = np.random.default_rng(0).uniform([-180, -80, 1, 1], [180, 80, 5, 5], (400, 4))
    for overlap in ("exact", lambda a, b: sphgeom.box_iou(a, b)):
        found = scene(boxes, np.ones(400))
        assert evaluate(scene(boxes), found, overlap=overlap, max_detections=400).ap == 1
    with pytest.warns(LabelWarning, match="left out 300 detections"):
        assert evaluate(scene(boxes), found).recall == 0.25


def test_a_crowded_image_is_searched_by_latitude_and_loses_no_pair():
    rng = np.random.default_rng(0)
    boxes = rng.uniform([-180, -90, 1, 1, -90], [180, 90, 60, 60, 90], (600, 5))
    near = boxes + rng.normal(0, 0.1, boxes.shape) * boxes[:, [2, 3, 2, 3, 2]]
    near[:, 1] = near[:, 1].clip(-90, 90)
    images, classes = rng.integers(0, 2, (2, 600))
    truth = Instances(boxes, images, classes)
    found = Instances(near, images, classes + 2 * (np.arange(600) < 9), scores=rng.random(600))
    searched, every = (
        match_detections(truth, found, overlap, paired=paired, protocol="voc").matches().tolist()
        for overlap, paired in ((sphgeom.paired_box_iou, True), (sphgeom.box_iou, False))
    )
    assert searched == every
    assert 200 < np.count_nonzero(np.array(every) >= 0) < 590


@pytest.mark.parametrize("limit", ["MAX_MEASURED", "MAX_KEPT"])
@pytest.mark.parametrize("overlap", ["exact", lambda a, b: sphgeom.box_iou(a, b)])
def test_too_many_pairs_are_refused(limit, overlap, monkeypatch):
    monkeypatch.setattr(f"sphgeom.metrics.pairs.{limit}", 99)
    boxes = [[0, 0, 9, 9]] * 10
    assert evaluate(scene(boxes), scene(boxes[1:], np.ones(9)), overlap=overlap).recall == 0.9
    with pytest.raises(ValueError, match="over 99 pairs"):
        evaluate(scene(boxes), scene(boxes, np.ones(10)), overlap=overlap, max_detections=10**30)


def test_files_match_by_path_and_name_never_by_id(tmp_path):
    def labels(folder, order, names, scores):
        parts = {
            lon: scene(
                [[lon, 0, 9, 9]], scores, name, LabeledImage(tmp_path / folder / f"{lon}.jpg")
            )
            for lon, name in zip((0, 50), names, strict=True)
        }
        sphgeom.write_labels(
            sphgeom.merge_labels(map(parts.get, order)), tmp_path / f"{folder}.json"
        )
        return tmp_path / f"{folder}.json"

    truth = labels("truth", (0, 50), ["tv", "café"], None)
    found = labels("found", (50, 0), ["tvmonitor", " Cafe\u0301"], [0.5])
    result = evaluate(truth, found)
    assert (result.ap, result.unknown_classes) == (0.5, {"tvmonitor": 1})
    assert evaluate(truth, found, rename={"tvmonitor": "tv"}).ap == 1
    with pytest.raises(ValueError, match=r"truth.json: annotations\[0\].*no score.*swapped"):
        evaluate(found, truth)
    with pytest.raises(ValueError, match=r"1 image that .*truth.json lacks, such as .*a.jpg"):
        evaluate(truth, scene([[0, 0, 9, 9]], [0.5]))


def test_labels_without_scores_can_be_compared():
    labels = scene([[0, 0, 9, 9], [50, 0, 9, 9]])
    with pytest.warns(UserWarning, match="no scores"):
        assert evaluate(labels, labels).ap == 1


def test_sph_iou_names_a_rolled_box():
    with pytest.raises(ValueError, match=r"the truth: annotations\[1\] has a roll of 5"):
        evaluate(scene([[0, 0, 9, 9, 0], [0, 0, 9, 9, 5]]), scene([], []), overlap="sph_iou")


def test_empty_sides():
    truth = scene([[0, 0, 9, 9]])
    assert evaluate(truth, scene([], [])).ap == 0
    with pytest.warns(LabelWarning, match="lacks 1 image"):
        assert evaluate(truth, Labels()).ap == 0
    assert np.isnan(evaluate(scene([]), scene([[0, 0, 9, 9]], [0.5])).ap)
    assert evaluate(Labels(), Labels(), protocol="voc").to_dict()["ap"] is None


def test_plots(tmp_path):
    names = ["$\\oops$", "_hidden"]
    boxes = [[0, 0, 9, 9], [0, 70, 9, 9]]
    result = evaluate(scene(boxes, names=names), scene(boxes[:1], [0.5], names[:1]))
    figure = sphgeom.plot_precision_recall(result, tmp_path / "pr.png")
    assert [line.get_ydata().mean() for line in figure.axes[0].lines] == [1, 0, 0.5]
    assert figure.legends[0].get_texts()[1].get_text() == "_hidden: 0.00"
    assert (tmp_path / "pr.png").read_bytes().startswith(b"\x89PNG")
    figure = sphgeom.plot_ap_by_latitude(result, tmp_path / "latitude.svg")
    assert [bar.get_height() for bar in figure.axes[0].containers[0]] == [0, 0, 0, 1, 0, 0]
    assert b"<svg" in (tmp_path / "latitude.svg").read_bytes()
