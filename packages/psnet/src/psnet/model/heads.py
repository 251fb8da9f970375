"""From conv4 and RoIs to class logits and box offsets: PSNet's way, and Faster R-CNN's."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .. import ops
from .backbone import STRIDE, Backbone
from .conditioning import Centre, Standardize, start_small
from .config import ModelConfig

POOLED = 7
# When conditioned, a block can win the view without swamping the others in the vote.
_RESPONSE_GAIN = 10.0


class Predictions(NamedTuple):
    """`(K, classes)` and `(K, 4·classes)`, with the background first."""

    logits: Tensor
    offsets: Tensor


class PerspectiveHead(nn.Module):
    """conv5 runs once on the whole map, so a RoI costs only two fully connected layers."""

    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__()
        self.views, inputs = len(config.bins), config.block_channels * POOLED**2
        self.dropout = nn.Dropout2d(config.dropout)
        self.reduce = nn.Conv2d(channels, config.reduced_channels, 1, bias=False)
        blocks = self.views * config.block_channels
        self.perspective_conv = nn.Conv2d(config.reduced_channels, blocks, 1)
        self.class_hidden = nn.Linear(inputs, config.hidden)
        self.box_hidden = nn.Linear(inputs, config.hidden)
        self.logits = nn.Linear(config.hidden, len(config.classes) + 1)
        self.offsets = nn.Linear(config.hidden, 4)
        start_small(self.perspective_conv, 0.01)
        start_small(self.logits, 0.01)
        start_small(self.offsets, 0.001)

        on = config.conditioned
        self.standardize = Standardize(channels) if on else nn.Identity()
        self.centre = Centre() if on else nn.Identity()
        self.normalize = nn.LayerNorm(inputs, elementwise_affine=False) if on else nn.Identity()
        self.gain = _RESPONSE_GAIN if on else 1.0
        if on:
            self._start_alike(config.block_channels)

    def _start_alike(self, channels: int) -> None:
        """All views, and all places in a RoI, start the same, and so learn together at first."""
        conv, hidden = self.perspective_conv, self.class_hidden.weight
        with torch.no_grad():
            conv.weight.copy_(conv.weight[:channels].repeat(self.views, 1, 1, 1))
            for_one_place = torch.randn(len(hidden), channels, 1) * 3 / (POOLED**2 * channels**0.5)
            hidden.view(len(hidden), channels, -1).copy_(for_one_place)
        assert conv.bias is not None
        nn.init.constant_(conv.bias, 0.3)

    def prepare(self, backbone: Backbone, conv4: Tensor) -> Tensor:
        """Equation 1: the perspective structural feature, `(N, V·L, H, W)`."""
        uniform = self.dropout(self.standardize(backbone.conv5(conv4)))
        blocks: Tensor = self.perspective_conv(self.centre(self.reduce(uniform).relu_()))
        return blocks.relu_()

    def responses(self, blocks: Tensor, rois: Tensor) -> Tensor:
        """Equation 6, as the logits of equation 7."""
        return self.gain * ops.view_responses(blocks, rois, self.views, POOLED, 1 / STRIDE).float()

    def forward(self, _: Backbone, blocks: Tensor, rois: Tensor, weights: Tensor) -> Predictions:
        voted = ops.perspective_roi_pool(blocks, rois, weights, POOLED, 1 / STRIDE)
        voted = self.normalize(voted.flatten(1))
        logits = self.logits(self.centre(self.class_hidden(voted).relu_())).float()
        offsets = self.offsets(self.centre(self.box_hidden(voted).relu_())).float()
        return Predictions(logits, offsets.repeat(1, logits.shape[1]))


class BaselineHead(nn.Module):
    """conv5 runs on each RoI, and each class has its own box."""

    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__()
        self.standardize = Standardize(channels) if config.conditioned else nn.Identity()
        self.dropout = nn.Dropout(config.dropout)
        self.logits = nn.Linear(channels, len(config.classes) + 1)
        self.offsets = nn.Linear(channels, 4 * (len(config.classes) + 1))
        start_small(self.logits, 0.01)
        start_small(self.offsets, 0.001)

    def prepare(self, backbone: Backbone, conv4: Tensor) -> Tensor:
        return conv4

    def responses(self, conv4: Tensor, rois: Tensor) -> Tensor:
        raise ValueError("the baseline has no views to respond to")

    def forward(self, backbone: Backbone, conv4: Tensor, rois: Tensor, _: Tensor) -> Predictions:
        pooled = ops.pool(conv4, rois, POOLED, 1 / STRIDE)
        features = backbone.conv5(pooled.contiguous(memory_format=torch.channels_last))
        summary = self.dropout(self.standardize(features.mean((2, 3))))
        return Predictions(self.logits(summary).float(), self.offsets(summary).float())
