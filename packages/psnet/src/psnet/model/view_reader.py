"""Beyond the paper: an object's view from where its parts lie in its box.

Equation 6 averages over the box, and ImageNet's features are much the same in a mirror, so it can
hardly tell a car that faces left from one that faces right.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import ops
from .backbone import STRIDE
from .conditioning import Standardize

_GRID = 4
_MOST_WEIGHTS = 500_000_000
# Adam moves every weight about as far, so the logits would move in proportion to the inputs' count.
_GAIN = 500


class ViewReader(nn.Module):
    """A linear map of conv4 on a grid over the box: one for all classes, plus the class's own."""

    def __init__(self, channels: int, classes: int, views: int) -> None:
        super().__init__()
        inputs, outputs = channels * _GRID**2, (classes + 1) * views
        if inputs * outputs > _MOST_WEIGHTS:
            raise ValueError(
                f"{classes} classes of {views} views are too many for model.view_reader: "
                "set it to false"
            )
        self.views = views
        self.standardize = Standardize(channels)
        self.logits = nn.Linear(inputs, outputs)
        for weights in self.logits.parameters():
            nn.init.zeros_(weights)

    def forward(self, conv4: Tensor, rois: Tensor, labels: Tensor) -> Tensor:
        """`(K, V)` logits, for labels from 1."""
        grid = self.standardize(ops.pool(conv4, rois, _GRID, 1 / STRIDE)).flatten(1)
        grid = functional.layer_norm(grid, grid.shape[1:]) * (_GAIN / grid.shape[1])
        logits = torch.unflatten(self.logits(grid).float(), 1, (-1, self.views))
        return logits[:, 0] + logits[torch.arange(len(labels), device=labels.device), labels]
