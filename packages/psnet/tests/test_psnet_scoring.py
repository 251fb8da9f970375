import contextlib
import io
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from psnet import ViewBins
from psnet.data.dataset import Example, Labeled
from psnet.detection import Detections
from psnet.scoring import score

HIT, MISS = [0, 0, 10, 10], [50, 50, 60, 60]


def found(*rows):
    """Each row is `(name, box, score, azimuth)`."""
    names, boxes, scores, azimuths = map(np.array, zip(*rows, strict=True))
    return Detections(boxes.astype(float), scores, names, np.column_stack([azimuths, 0 * scores]))


def scored(examples, detections, centers=None):
    features = np.zeros((sum(len(each.objects) for each in examples), 2))
    return score(examples, [each.boxes for each in examples], detections, features, centers)


def test_each_band_is_scored_on_its_own_images():
    examples = [
        Example(Path(), (Labeled("b", HIT),), view=(0, angle)) for angle in (-25.4, 27.4, 54)
    ]
    hit, false = ("b", HIT, 0.5, 0), ("b", MISS, 0.9, 0)
    scores = scored(examples, [found(hit), found(false, hit), found(false)])
    assert scores.by_band == {"NADIR": 1, "OFF": 0.5, "VOFF": 0}
    assert scores.ap50 == pytest.approx(2 / 3 * 2 / 4)
    assert (scores.views, scores.separation) == (None, None)


def test_viewpoints_are_scored_on_true_detections_with_a_known_view():
    cases = [
        ("car", 350, 20),
        ("car", 10, 25),
        ("car", 90, 100),
        ("bus", 180, 0),
        ("bus", np.nan, 0),
    ]
    examples = [Example(Path(), (Labeled(name, HIT, (true, 0)),)) for name, true, _ in cases]
    detections = [found((name, HIT, 0.5, guess), (name, MISS, 0.9, 0)) for name, _, guess in cases]
    examples.append(Example(Path(), (Labeled("car", HIT, (0, 0), ignored=True),)))
    scores = scored(
        examples, [*detections, found(("car", HIT, 1.0, 0))], ViewBins.pascal3d().centers
    )
    assert tuple(vars(scores.views).values()) == pytest.approx((4, 2 / 4, 3 / 4, 22.5))
    assert (scores.objects, scores.by_band) == (5, {})


def test_a_satellites_views_have_no_azimuth_to_score():
    examples = [Example(Path(), (Labeled("b", HIT),), view=(0, 20))]
    views = scored(examples, [found(("b", HIT, 0.5, 0))], ViewBins.mvoi().centers).views
    assert tuple(vars(views).values()) == (1, None, None, pytest.approx(20))


def test_ap50_is_near_pycocotools():
    """It samples the curve at 101 recalls, where VOC integrates it."""
    rng, examples, detections, truth, guesses = np.random.default_rng(0), [], [], [], []
    for image in range(60):
        corners = np.column_stack([np.arange(4) * 100, np.zeros(4)])
        boxes, names = np.hstack([corners, corners + 40]), rng.choice(["a", "b"], 4).tolist()
        moved, scores = boxes + rng.normal(0, 6, (4, 4)), rng.random(4)
        examples.append(Example(Path(), tuple(map(Labeled, names, boxes))))
        detections.append(found(*zip(names, moved, scores, [0] * 4, strict=True)))
        for records, side in ((truth, boxes), (guesses, moved)):
            for name, box, value in zip(names, side, scores, strict=True):
                bbox, place = (
                    [*box[:2], *(box[2:] - box[:2])],
                    {"image_id": image, "category_id": ord(name)},
                )
                records.append(
                    place
                    | {
                        "bbox": bbox,
                        "score": value,
                        "id": len(records) + 1,
                        "area": 1,
                        "iscrowd": 0,
                    }
                )
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": i} for i in range(60)],
        "categories": [{"id": 97}, {"id": 98}],
        "annotations": truth,
    }
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
        peer = COCOeval(coco, coco.loadRes(guesses), "bbox")
        peer.evaluate(), peer.accumulate(), peer.summarize()
    assert 0.3 < peer.stats[1] < 0.9
    assert scored(examples, detections).ap50 == pytest.approx(peer.stats[1], abs=0.008)
