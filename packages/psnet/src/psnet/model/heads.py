"""From conv4 and RoIs to class logits and box offsets: PSNet's way, and Faster R-CNN's."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .. import ops
from .backbone import STRIDE, Backbone
from .config import ModelConfig
from .proposals import start_small

POOLED = 7


class Predictions(NamedTuple):
    """`(K, classes)` and `(K, 4·classes)`, with the background first."""

    logits: Tensor
    offsets: Tensor


class PerspectiveHead(nn.Module):
    """conv5 runs once on the whole map, so a RoI costs only two fully connected layers."""

    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__()
        self.normalize = config.normalize
        inputs = config.block_channels * POOLED**2
        self.reduce = nn.Conv2d(channels, config.reduced_channels, 1, bias=False)
        blocks = len(config.bins) * config.block_channels
        self.perspective_conv = nn.Conv2d(config.reduced_channels, blocks, 1)
        self.class_hidden = nn.Linear(inputs, config.hidden)
        self.box_hidden = nn.Linear(inputs, config.hidden)
        self.logits = nn.Linear(config.hidden, len(config.classes) + 1)
        self.offsets = nn.Linear(config.hidden, 4)
        start_small(self.perspective_conv, 0.01)
        start_small(self.logits, 0.01)
        start_small(self.offsets, 0.001)

    def prepare(self, backbone: Backbone, conv4: Tensor) -> Tensor:
        """Equation 1: the perspective structural feature, `(N, V·L, H, W)`."""
        blocks: Tensor = self.perspective_conv(self.reduce(backbone.conv5(conv4)).relu_())
        return blocks.relu_()

    def forward(self, _: Backbone, blocks: Tensor, rois: Tensor, weights: Tensor) -> Predictions:
        voted = ops.perspective_roi_pool(blocks, rois, weights, POOLED, 1 / STRIDE).flatten(1)
        if self.normalize:
            # A sum of V rectified blocks is mostly a constant, which drowns what tells RoIs apart.
            voted = nn.functional.layer_norm(voted, voted.shape[1:])
        logits = self.logits(self.class_hidden(voted).relu_()).float()
        offsets = self.offsets(self.box_hidden(voted).relu_()).float()
        return Predictions(logits, offsets.repeat(1, logits.shape[1]))


class BaselineHead(nn.Module):
    """conv5 runs on each RoI, and each class has its own box."""

    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__()
        self.logits = nn.Linear(channels, len(config.classes) + 1)
        self.offsets = nn.Linear(channels, 4 * (len(config.classes) + 1))
        start_small(self.logits, 0.01)
        start_small(self.offsets, 0.001)

    def prepare(self, backbone: Backbone, conv4: Tensor) -> Tensor:
        return conv4

    def forward(self, backbone: Backbone, conv4: Tensor, rois: Tensor, _: Tensor) -> Predictions:
        pooled = ops.pool(conv4, rois, POOLED, 1 / STRIDE).contiguous(
            memory_format=torch.channels_last
        )
        summary = backbone.conv5(pooled).mean((2, 3))
        return Predictions(self.logits(summary).float(), self.offsets(summary).float())
