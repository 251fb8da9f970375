"""The third step: what all the looks saw, merged on the sphere into one box per object.

Looks vote. An object's score is the mean of the log-odds that they gave it, each weighted by how
well that look showed the place, and a look that showed it well and saw nothing votes against. So a
fragment cut by one look's border is outvoted by the looks that saw the whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import sphgeom

from ._common.arrays import Flags, Floats, Indices
from .looks import Look, View, quality

# Below this a sighting is nothing seen, and seeing nothing is a vote of this score.
LEAST_SCORE = 0.05
# Keeps one certain look from outweighing all the others.
_MOST_SCORE = 0.999
# The usual test of whether two boxes are of one object.
_SAME_OBJECT_IOU = 0.5
# Two sightings whose class scores overlap less than this are of two things: a rider and a bicycle.
_LEAST_LIKENESS = 0.05
# A sighting cut by its look's border counts only where there is nothing better.
_CUT_WEIGHT = 0.1
# The share of a box that is nearly all of it.
_NEARLY_ALL = 0.8
_TINY = 1e-6


@dataclass(frozen=True)
class Sightings:
    """What one look saw: `(N, 5)` boxes, `(N, classes)` scores, and which its border cuts."""

    look: Look
    boxes: Floats
    scores: Floats
    cut: Flags

    @cached_property
    def strength(self) -> Floats:
        """Each sighting's best score, weighted by how well the look shows it."""
        weights = self.look.votes * quality([self.look], self.boxes)[:, 0]
        return np.asarray(self.scores.max(axis=1) * weights)


@dataclass(frozen=True)
class Objects:
    """Merged objects, best first.

    `whole` is whether any look saw it uncut. `views` is `(N, views)`: how well each view saw it.
    """

    boxes: Floats
    scores: Floats
    classes: Indices
    whole: Flags
    views: Floats


def merge(seen: Sequence[Sightings]) -> Objects:
    """One object for each group of sightings that agree."""
    if not any(len(each.boxes) for each in seen):
        none = np.empty(0)
        return Objects(np.empty((0, 5)), none, none.astype(np.intp), none > 0, np.empty((0, 0)))
    looks = [each.look for each in seen]
    boxes = np.concatenate([each.boxes for each in seen])
    scores = np.concatenate([each.scores for each in seen])
    cut = np.concatenate([each.cut for each in seen])
    trust = np.where(cut, _CUT_WEIGHT, 1)
    strength = np.concatenate([each.strength for each in seen]) * trust + _TINY
    members = _group(boxes, scores, strength, [len(each.boxes) for each in seen])
    saw = members >= 0

    # Squared, as a mean weights by inverse variance: a look half as good errs twice as far.
    merged = _mean_boxes(boxes[members], saw * strength[members] ** 2)
    weights = quality(looks, merged) * [look.votes for look in looks]
    weights = np.where(saw, weights * trust[members] + _TINY, weights)
    is_view = np.array([isinstance(look, View) for look in looks])
    views = weights[:, is_view]
    # Any view of a very large object swells its ends, by 1 / cos³, so a miss there says little.
    evenness = np.cos(np.radians(merged[:, 2:4].max(axis=1, keepdims=True) / 2)) ** 3
    weights = np.where(is_view & ~saw, weights * evenness, weights)
    given = scores[members] * saw[..., None]
    classes = np.einsum("ol,olc->oc", weights, given).argmax(axis=1)
    votes = given[np.arange(len(classes)), :, classes].clip(LEAST_SCORE, _MOST_SCORE)
    mean = 1 / (1 + np.exp(np.average(np.log(1 / votes - 1), axis=1, weights=weights)))

    order = np.argsort(-mean, kind="stable")
    whole = np.asarray((saw & ~cut[members]).any(axis=1))
    return Objects(merged[order], mean[order], classes[order], whole[order], views[order])


def settle(objects: Objects) -> tuple[Floats, Floats, Indices]:
    """The final boxes, scores and classes, best first.

    A score is halved if no look saw the object whole, and if the box repeats a better one. That
    puts it under 0.5, yet keeps it for those who rank everything: some repeats are real neighbours.
    """
    scores = objects.scores * np.where(objects.whole, 1, 0.5)
    order = np.argsort(-scores, kind="stable")
    boxes, scores, classes = objects.boxes[order], scores[order], objects.classes[order]
    areas, shared = sphgeom.box_area(boxes), sphgeom.box_intersection(boxes, boxes)
    iou = shared / (areas[:, None] + areas - shared)
    # A large part of an object, such as a chair's seat. A much smaller box is one behind it.
    part = (shared > _NEARLY_ALL * np.minimum.outer(areas, areas)) & (iou > _SAME_OBJECT_IOU / 2)
    alike = classes[:, None] == classes
    repeats = np.where(alike, part | (iou > _SAME_OBJECT_IOU), iou > _NEARLY_ALL)
    first = np.ones(len(boxes), bool)
    for index in range(len(boxes)):
        first[index] = not (repeats[index, :index] & first[:index]).any()
    scores = scores * np.where(first, 1, 0.5)
    order = np.argsort(-scores, kind="stable")
    order = order[scores[order] > LEAST_SCORE + _TINY]
    return boxes[order], scores[order], classes[order]


def _group(boxes: Floats, scores: Floats, strength: Floats, counts: list[int]) -> Indices:
    """`(objects, looks)`: which sighting each look has of each object, or -1.

    The strongest sighting not yet taken founds an object, and takes its best match in each look.
    """
    look_of = np.repeat(np.arange(len(counts)), counts)
    iou = sphgeom.box_iou(boxes, boxes)
    roots = np.sqrt(scores / scores.sum(axis=1, keepdims=True))
    best = scores.max(axis=1)
    free, groups = np.ones(len(boxes), bool), []
    for founder in np.argsort(-strength, kind="stable"):
        if not free[founder]:
            continue
        near = np.flatnonzero(free & (iou[founder] > _SAME_OBJECT_IOU))
        likeness = roots[near] @ roots[founder]
        order = np.argsort(iou[founder, near] * likeness * best[near], kind="stable")
        group = np.full(len(counts), -1)
        for match in near[order[likeness[order] > _LEAST_LIKENESS]]:  # the best comes last
            group[look_of[match]] = match
        group[look_of[founder]] = founder
        free[group[group >= 0]] = False
        groups.append(group)
    return np.array(groups)


def _mean_boxes(boxes: Floats, weights: Floats) -> Floats:
    """The weighted means of `(objects, looks, 5)` upright boxes."""
    shares = (weights / weights.sum(axis=1, keepdims=True))[..., None]
    centres = sphgeom.from_vectors((sphgeom.to_vectors(boxes[..., :2]) * shares).sum(axis=1))
    return np.column_stack([centres, (boxes[..., 2:] * shares).sum(axis=1)])
