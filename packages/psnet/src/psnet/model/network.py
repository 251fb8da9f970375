"""The detector (figure 3 and algorithm 1)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads, fastrcnn_loss
from torchvision.ops import batched_nms, box_iou, clip_boxes_to_image

import sphgeom

from .. import ops
from .._common.settings import changed
from ..bins import ViewBins, as_views, distances
from .backbone import STRIDE, Backbone
from .config import ModelConfig
from .heads import BaselineHead, PerspectiveHead, Predictions
from .inputs import Target, batched, scaled_target
from .proposals import Proposer, inside_ignored
from .view_reader import ViewReader

# A ResNet centres a cell on its first pixel, and aligned pooling looks for it in the middle.
CELL_OFFSET = (STRIDE - 1) / 2
_POSITIVE_IOU = 0.5
# An estimate averages the bins this near the likeliest: front and back must not average to a side.
_NEIGHBOURHOOD = 60


class Encoded(NamedTuple):
    """What a batch's RoIs share. `scales` takes each image's boxes to the network's pixels."""

    images: ImageList
    scales: Tensor
    conv4: Tensor
    features: Tensor
    weights: Tensor


class PSNet(nn.Module):
    """Called as torchvision's detectors are: `model(images, targets)`, with `views=` if given.

    `classes` are names, without the background. `bins` default to PASCAL3D+'s, and `settings` are
    those under `model.` in a recipe. A target has `boxes` and `labels` from 1, and may have each
    object's `views` and boxes that are `ignored`. In training the result is a dict of losses.
    Otherwise each image gets `boxes`, `labels`, `scores` and `views`: estimated in the learned
    mode, the image's own in the given mode, and NaN from the baseline.
    """

    def __init__(
        self,
        classes: Sequence[str],
        bins: ViewBins | ArrayLike | None = None,
        *,
        pretrained: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__()
        bins = ViewBins.pascal3d() if bins is None else bins
        self.bins = bins if isinstance(bins, ViewBins) else ViewBins(bins)
        settings |= {"classes": classes, "bins": self.bins.centers.tolist()}
        self.config = config = changed(ModelConfig(), settings, ())
        if not (config.classes and config.anchors) or config.mode == "auto":
            raise ValueError("a model needs classes, anchors, and a mode other than auto")
        baseline = config.mode == "baseline"
        self.backbone = Backbone(config.backbone, pretrained, baseline, config.dilated)
        self.rpn = Proposer(self.backbone.conv4_channels, config)
        kind = BaselineHead if baseline else PerspectiveHead
        self.head: BaselineHead | PerspectiveHead = kind(self.backbone.conv5_channels, config)
        self.view_reader: ViewReader | None = None
        if config.view_reader and config.mode == "learned" and len(self.bins) > 1:
            sizes = self.backbone.conv4_channels, len(config.classes), len(self.bins)
            self.view_reader = ViewReader(*sizes)
        # Only for its sampling and its box coder.
        thresholds = _POSITIVE_IOU, _POSITIVE_IOU, config.samples, config.positive_share
        self.regions = RoIHeads(None, None, None, *thresholds, None, 0, 0, 0)
        self.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        return self.head.logits.weight.device

    def forward(
        self,
        images: Sequence[Tensor],
        targets: Sequence[Target] | None = None,
        *,
        views: ops.Views | None = None,
        resize: bool = True,
    ) -> dict[str, Tensor] | list[dict[str, Tensor]]:
        """`views` has one for each image. Without `resize`, they are at the network's scale."""
        if not self.training:
            return self.find(self.encode(images, views, resize), views)
        if targets is None or len(targets) != len(images):
            raise ValueError("in training, each image needs a target")
        return self._losses(self.encode(images, views, resize), targets)

    def check_views(self, views: ops.Views | None, count: int = 1) -> None:
        """Raises `ValueError` if the model needs `count` images' views, and these won't do."""
        if self.config.mode != "given":
            return
        if views is None:
            raise ValueError(
                "this model needs the view that each image was taken from, and none was given: "
                "add --off-nadir DEG or --view AZ EL (in Python, view= or views=)"
            )
        if len(given := as_views(ops.on_host(views))) != count:
            raise ValueError(f"{count} images need as many views, not {len(given)}")
        self.bins.check(given, self.config.sigma)

    def encode(
        self, images: Sequence[Tensor], views: ops.Views | None = None, resize: bool = True
    ) -> Encoded:
        self.check_views(views, len(images))
        batch = batched([each.to(self.device) for each in images], self.config, resize)
        originals = torch.tensor([each.shape[1:] for each in images])
        scales = (torch.tensor(batch.image_sizes) / originals).flip(1).repeat(1, 2)
        weights = torch.ones(len(images), len(self.bins))
        if self.config.mode == "given" and views is not None:
            weights = ops.view_weights(views, self.bins, self.config.sigma)
        conv4 = self.backbone(batch.tensors)
        features = self.head.prepare(self.backbone, conv4)
        return Encoded(batch, scales.to(self.device), conv4, features, weights.to(self.device))

    def find(
        self, encoded: Encoded, views: ops.Views | None = None, most: int | None = None
    ) -> list[dict[str, Tensor]]:
        """`most` takes the place of the setting `proposals`."""
        most = most or self.config.proposals
        proposals, _ = self.rpn.keeping(most)(encoded.images, {"conv4": encoded.conv4})
        logits, offsets = self._predict(encoded, proposals)
        counts = [len(each) for each in proposals]
        probabilities = logits.softmax(1).split_with_sizes(counts)
        decoded = self.regions.box_coder.decode(offsets, proposals).split(counts)
        found = []
        for index, size in enumerate(encoded.images.image_sizes):
            boxes = clip_boxes_to_image(decoded[index], size).reshape(-1, logits.shape[1], 4)[:, 1:]
            scores = probabilities[index][:, 1:]
            solid = (boxes[..., 2:] - boxes[..., :2] >= 1).all(2)
            rows, classes = (solid & (scores >= self.config.least_score)).nonzero().T
            boxes, scores = boxes[rows, classes], scores[rows, classes]
            kept = batched_nms(boxes, scores, classes, self.config.nms)[:most]
            boxes = boxes[kept] / encoded.scales[index]
            found.append({"boxes": boxes, "labels": classes[kept] + 1, "scores": scores[kept]})
        own = self._views_of(encoded, found, views)
        return [each | {"views": seen} for each, seen in zip(found, own, strict=True)]

    def class_probabilities(self, encoded: Encoded, boxes: Sequence[Tensor]) -> Tensor:
        """`(K, classes + 1)` for each image's boxes, which are in its own pixels."""
        return self._predict(encoded, _scaled(encoded, boxes)).logits.softmax(1)

    def view_responses(self, encoded: Encoded, boxes: Sequence[Tensor]) -> Tensor:
        """Equation 6: `(K, V)` for each image's boxes, which are in its own pixels."""
        return self.head.responses(encoded.features, _rois(_scaled(encoded, boxes)))

    def _predict(self, encoded: Encoded, boxes: Sequence[Tensor]) -> Predictions:
        given = self.backbone, encoded.features, _rois(boxes), encoded.weights
        predictions: Predictions = self.head(*given)
        return predictions

    def _views_of(
        self, encoded: Encoded, found: Sequence[dict[str, Tensor]], views: ops.Views | None
    ) -> Sequence[Tensor]:
        boxes = [each["boxes"] for each in found]
        counts = [len(each) for each in boxes]
        if self.config.mode == "learned":
            if self.view_reader is None:
                logits = self.view_responses(encoded, boxes)
            else:
                labels = torch.cat([each["labels"] for each in found])
                logits = self.view_reader(encoded.conv4, _rois(_scaled(encoded, boxes)), labels)
            shares = logits.softmax(1).numpy(force=True)
            centers = self.bins.centers
            near = distances(centers, centers)[shares.argmax(1)] <= _NEIGHBOURHOOD
            points = sphgeom.from_vectors((shares * near) @ sphgeom.to_vectors(centers))
            points[:, 0] = points[:, 0].round(4) % 360
        elif self.config.mode == "given" and views is not None:
            points = as_views(ops.on_host(views)).repeat(counts, axis=0)
        else:
            return [each.new_full((len(each), 2), torch.nan) for each in boxes]
        return torch.from_numpy(points).to(boxes[0]).split_with_sizes(counts)

    def _losses(self, encoded: Encoded, given: Sequence[Target]) -> dict[str, Tensor]:
        config = self.config
        pairs = zip(given, encoded.scales, strict=True)
        targets = [scaled_target(*pair, len(config.classes)) for pair in pairs]
        proposals, losses = self.rpn(encoded.images, {"conv4": encoded.conv4}, targets)
        proposals = [_trainable(*pair) for pair in zip(proposals, targets, strict=True)]
        boxes, matches, labels, wanted = self.regions.select_training_samples(proposals, targets)
        logits, offsets = self._predict(encoded, boxes)
        if len(logits):
            classifier, box = fastrcnn_loss(logits, offsets, labels, wanted)
        else:  # the whole batch is ignored, and a mean of nothing would be NaN
            classifier, box = logits.sum(), offsets.sum()
        named: dict[str, Tensor] = {"loss_classifier": classifier, "loss_box_reg": box, **losses}
        if config.mode == "learned":
            positive = [each > 0 for each in labels]
            rois = _rois([each[rows] for each, rows in zip(boxes, positive, strict=True)])
            views = [t["views"][m[p]] for t, m, p in zip(targets, matches, positive, strict=True)]
            truth = torch.cat(views), self.bins, config.sigma
            responses = self.head.responses(encoded.features, rois)
            loss = ops.perspective_loss(responses, *truth, one_hot=config.one_hot)
            named["loss_view"] = config.view_weight * loss
            if self.view_reader is not None:
                classes = torch.cat(labels)[torch.cat(positive)]
                read = self.view_reader(encoded.conv4, rois, classes)
                named["loss_view_reader"] = ops.perspective_loss(read, *truth)
        return named


def _scaled(encoded: Encoded, boxes: Sequence[Tensor]) -> list[Tensor]:
    return [each.to(scale) * scale for each, scale in zip(boxes, encoded.scales, strict=True)]


def _rois(boxes: Sequence[Tensor]) -> Tensor:
    pad = nn.functional.pad
    return torch.cat([pad(each + CELL_OFFSET, (1, 0), value=i) for i, each in enumerate(boxes)])


def _trainable(proposals: Tensor, target: dict[str, Tensor]) -> Tensor:
    is_object = (box_iou(proposals, target["boxes"]) >= _POSITIVE_IOU).any(1)
    return proposals[is_object | ~inside_ignored(proposals, target)]
