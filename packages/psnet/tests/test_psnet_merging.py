"""Merging windows, with a stand-in detector that errs as a real one does."""

import itertools

import numpy as np
import pytest
import shapely
from shapely import affinity

from psnet.boxes import iou
from psnet.detection import Detections
from psnet.maps.merging import Seen, merged
from psnet.maps.windows import OVERLAP, _spans

SIDE = 3200
OUTLINES = (
    shapely.box(-0.5, -0.3, 0.5, 0.3),
    shapely.box(-0.5, -0.08, 0.5, 0.08),
    shapely.box(-0.5, -0.5, 0.5, -0.25) | shapely.box(-0.5, -0.5, -0.25, 0.5),
)


def town(rng, length):
    """Blocks, sheds and Ls, half of them turned, each alone in a square."""
    cell = int(1.5 * length)
    buildings = []
    for centre in itertools.product(range(cell // 2, SIDE - cell // 2, cell), repeat=2):
        size, turn = length * rng.uniform(0.5, 1), rng.choice([0, 90, *rng.uniform(0, 360, 2)])
        shape = affinity.scale(OUTLINES[rng.integers(3)], size, size, origin=(0, 0))
        buildings.append(affinity.translate(affinity.rotate(shape, turn, (0, 0)), *centre))
    return np.array(buildings)


def glimpsed(buildings, bounds, rng):
    """Boxes are a little off, stop short of the window's edge, and score as well in pieces."""
    parts = shapely.clip_by_rect(buildings, *bounds)
    boxes = shapely.bounds(parts[shapely.area(parts) > 30]).reshape(-1, 4)
    short = (boxes == bounds) * rng.exponential(4, boxes.shape) * (1, 1, -1, -1)
    spread = 0.5 + 0.02 * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    boxes = (boxes + short + rng.normal(0, spread)).clip(
        np.tile(bounds[:2], 2), np.tile(bounds[2:], 2)
    )
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)]
    count = len(boxes)
    scores, names = rng.uniform(0.5, 1, count), np.full(count, "building")
    return Seen(bounds, Detections(boxes, scores, names, np.zeros((count, 2))))


def faults(length, seed):
    """Of the buildings that an edge cuts: how many, those with no close box, and spare boxes."""
    rng, spans = np.random.default_rng(seed), list(enumerate(_spans(SIDE)))
    buildings = town(rng, length)
    windows = {
        (row, column): glimpsed(buildings, np.array([left, top, right, bottom], float), rng)
        for (row, (top, bottom)), (column, (left, right)) in itertools.product(spans, spans)
    }
    found = merged(windows, np.array([0, 0, SIDE, SIDE], float), OVERLAP)
    true, edges = shapely.bounds(buildings), np.ravel(_spans(SIDE))
    cut = ((true[:, :2, None] < edges) & (edges < true[:, 2:, None])).any(axis=(1, 2))
    poor = iou(true[cut, None], found.boxes).max(axis=1) < 0.7
    return int(cut.sum()), int(poor.sum()), len(found) - len(true)


@pytest.mark.parametrize("length", [45, 130, 300])
def test_a_building_that_an_edge_cuts_gets_one_whole_box(length):
    cut, poor, spare = faults(length, 0)
    assert cut > 20
    assert poor <= 0.03 * cut
    assert abs(spare) <= 0.03 * cut
