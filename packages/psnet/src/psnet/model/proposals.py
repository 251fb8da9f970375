"""torchvision's region proposal network, with the paper's head and with boxes to ignore."""

import copy

import torch
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import box_area

from .conditioning import Centre, Standardize, start_small
from .config import ModelConfig

RATIOS = (0.5, 1.0, 2.0)


def inside_ignored(boxes: Tensor, target: dict[str, Tensor]) -> Tensor:
    """Which boxes lie mostly in one that counts neither way, and so may not be background."""
    ignored = target["ignored"]
    corner = torch.maximum(boxes[:, None, :2], ignored[:, :2])
    sides = torch.minimum(boxes[:, None, 2:], ignored[:, 2:]) - corner
    inside: Tensor = sides.clamp(min=0).prod(2) > 0.5 * box_area(boxes)[:, None]
    return inside.any(1)


class _Head(nn.Module):
    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__()
        width, anchors = config.rpn_channels, len(config.anchors) * len(RATIOS)
        self.standardize = Standardize(channels) if config.conditioned else nn.Identity()
        self.centre = Centre() if config.conditioned else nn.Identity()
        self.conv = nn.Conv2d(channels, width, 3, padding=1)
        self.logits = nn.Conv2d(width, 2 * anchors, 1)
        self.offsets = nn.Conv2d(width, 4 * anchors, 1)
        for layer in (self.conv, self.logits, self.offsets):
            start_small(layer, 0.01)

    def forward(self, levels: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        hidden = self.centre(self.conv(self.standardize(levels[0])).relu_())
        # The sigmoid of this difference is the softmax of the two logits.
        background, foreground = self.logits(hidden).float().chunk(2, dim=1)
        return [foreground - background], [self.offsets(hidden).float()]


class _Anchors(AnchorGenerator):  # type: ignore[misc]
    def forward(self, images: object, levels: list[Tensor]) -> list[Tensor]:
        # They take the features' dtype, and half precision cannot hold a coordinate.
        anchors: list[Tensor] = super().forward(images, [levels[0][:, :1].detach().float()])
        return anchors


class Proposer(RegionProposalNetwork):  # type: ignore[misc]
    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__(
            _Anchors((config.anchors,), (RATIOS,)),
            _Head(channels, config),
            fg_iou_thresh=config.rpn_positive,
            bg_iou_thresh=0.3,
            batch_size_per_image=config.rpn_samples,
            positive_fraction=0.5,
            pre_nms_top_n={},
            post_nms_top_n={},
            nms_thresh=config.proposal_nms,
        )
        self.config, self.kept = config, config.proposals

    def keeping(self, count: int) -> "Proposer":
        """The same layers, with that many proposals outside training."""
        twin = copy.copy(self)
        twin.kept = count
        return twin

    def post_nms_top_n(self) -> int:
        return self.config.training_proposals if self.training else self.kept

    def pre_nms_top_n(self) -> int:
        """Faster R-CNN's 12,000 for 2,000 in training, and its 6,000 for 300."""
        return max(6 * self.post_nms_top_n(), 0 if self.training else 20 * self.config.proposals)

    def assign_targets_to_anchors(
        self, anchors: list[Tensor], targets: list[dict[str, Tensor]]
    ) -> tuple[list[Tensor], list[Tensor]]:
        labels, boxes = super().assign_targets_to_anchors(anchors, targets)
        for own, label, target in zip(anchors, labels, targets, strict=True):
            label.masked_fill_((label == 0) & inside_ignored(own, target), -1)
        return labels, boxes
