"""Scoring a model: AP50, viewpoint accuracy, and equation 11."""

import math
import os
import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import torch

import sphgeom

from ._common.arrays import Flags, Floats, Indices
from ._common.progress import tracked
from .boxes import iou
from .collects import BANDS
from .data.dataset import DataSet, Example
from .data.layouts import as_data
from .detection import Detections, look
from .model.network import PSNet

_AZIMUTH_BINS = 8


@dataclass(frozen=True)
class ViewScores:
    """Over the `detections` that found an object whose view is known.

    `azimuth_accuracy` is the share in the right one of eight bins, and `commonest_accuracy` is
    what always guessing each class's commonest would get. A model whose bins have one azimuth, as
    a satellite's do, has neither. `median_error` is in degrees of arc.
    """

    detections: int
    azimuth_accuracy: float | None
    commonest_accuracy: float | None
    median_error: float


@dataclass(frozen=True)
class Scores:
    """VOC's AP at IoU 0.5, from 0 to 1, with classes and bands that have no objects left out.

    `by_band` is for off-nadir images, and `views` for a model that estimates them. `compactness`
    and `separation` are equation 11's; one class has no separation.
    """

    images: int
    objects: int
    ap50: float
    per_class: dict[str, float]
    by_band: dict[str, float]
    views: ViewScores | None
    compactness: float
    separation: float | None

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


def evaluate(model: PSNet, data: DataSet | str | os.PathLike[str]) -> Scores:
    """What `psnet eval` does. A path's split is "val". Classes match by name."""
    data = as_data(data, "val")
    check_classes(model.config.classes, data)
    if unknown := sorted({*data.classes} - {*model.config.classes}):
        message = f"{data.source}: the model lacks {', '.join(unknown)}, which score 0"
        warnings.warn(message, sphgeom.LabelWarning, stacklevel=2)
    boxes, found, features = [], [], []
    with closing(data.loaded(model.config)) as loaded:
        for (pixels, true), example in zip(
            tracked(loaded, "Detecting", len(data)), data.examples, strict=True
        ):
            # Only the image's view: an object's own label must not reach the detector.
            encoded, detections = look(model, pixels, example.view)
            with torch.no_grad():
                probabilities = model.class_probabilities(encoded, [torch.from_numpy(true)])
            boxes.append(true)
            found.append(detections)
            features.append(probabilities.numpy(force=True))
    estimates = model.config.mode == "learned" and len(model.bins) > 1
    centers = model.bins.centers if estimates else None
    return score(data.examples, boxes, found, np.concatenate(features), centers)


def check_classes(classes: Sequence[str], data: DataSet) -> None:
    """A set that could not be read has its own problems to report."""
    if classes and data.classes and not {*classes} & {*data.classes}:
        raise ValueError(f"{data.source}: has none of the model's classes, such as {classes[0]}")


def score(
    examples: Sequence[Example],
    boxes: Sequence[Floats],
    found: Sequence[Detections],
    features: Floats,
    centers: Floats | None,
) -> Scores:
    """Each example has true `boxes` and what was `found`, and each object its `features`.

    `centers` are the bins of a model that estimates views.
    """
    objects = [each for example in examples for each in example.objects]
    names, ignored = np.array([o.name for o in objects]), np.array([o.ignored for o in objects])
    true_images, found_images = (
        np.arange(len(examples)).repeat([len(each) for each in side]) for side in (boxes, found)
    )
    detections = Detections.joined(found)
    matching = sphgeom.match_detections(
        sphgeom.Instances(np.concatenate(boxes), true_images, names, ignore=ignored),
        sphgeom.Instances(
            detections.boxes, found_images, detections.names, scores=detections.scores
        ),
        iou,
        paired=True,
        protocol="voc",
    )
    curves = matching.curves()
    per_class = {str(name): curves.score(i).ap50 for i, name in enumerate(matching.classes)}
    azimuths, angles = np.abs([each.view for each in examples]).T
    by_band = {}
    for band, (low, high) in BANDS.items() if (azimuths == 0).all() else ():
        inside = (low <= angles) & (angles < high)
        by_band[band] = matching.curves(inside[true_images], inside[found_images]).score().ap50
    true_views = np.concatenate([each.views for each in examples])
    known = ~ignored & ~np.isnan(true_views).any(axis=1)
    views = None
    if centers is not None:
        views = _view_scores(
            true_views, known, names, detections.views, matching.matches(), centers
        )
    return Scores(
        len(examples),
        curves.score().objects,
        curves.score().ap50,
        {name: ap for name, ap in per_class.items() if not math.isnan(ap)},
        {band: ap for band, ap in by_band.items() if not math.isnan(ap)},
        views,
        *compactness_and_separation(features[~ignored], names[~ignored]),
    )


def _view_scores(
    true: Floats, known: Flags, names: Any, estimates: Floats, matches: Indices, centers: Floats
) -> ViewScores | None:
    hits = (matches >= 0) & known[matches]
    if not hits.any():
        return None
    true, names, estimates = true[matches[hits]], names[matches[hits]], estimates[hits]
    error = float(np.median(sphgeom.geodesic_distance(true, estimates)))
    if np.ptp(centers[:, 0] % 360) == 0:
        return ViewScores(len(true), None, None, error)
    right, guessed = (
        np.floor(each[:, 0] * _AZIMUTH_BINS / 360 + 0.5).astype(int) % _AZIMUTH_BINS
        for each in (true, estimates)
    )
    # The commonest among these very objects, which no fixed guess can beat.
    commonest = sum(np.bincount(right[names == name]).max() for name in np.unique(names))
    return ViewScores(
        len(true), float((right == guessed).mean()), float(commonest / len(true)), error
    )


def compactness_and_separation(features: Floats, names: Any) -> tuple[float, float | None]:
    """Equation 11, with a cluster for each name.

    >>> compactness_and_separation(np.array([[0, 1.0], [0, 3], [4, 5]]), np.array(["a", "a", "b"]))
    (0.5, 5.0)
    """
    from scipy.spatial.distance import pdist

    kinds, codes = np.unique(names, return_inverse=True)
    clusters = [features[codes == code] for code in range(len(kinds))]
    centres = [each.mean(axis=0) for each in clusters]
    spreads = [np.linalg.norm(x - w, axis=1).mean() for x, w in zip(clusters, centres, strict=True)]
    return float(np.mean(spreads)), float(pdist(centres).mean()) if len(centres) > 1 else None
