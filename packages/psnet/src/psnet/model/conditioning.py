"""What `model.conditioned` adds, so that new layers learn from a few hundred images.

Rectified features are mostly a constant. Under Adam it drowns what tells one input from another,
and the paper's head stacks four such layers. None of this has parameters.
"""

import torch
from torch import Tensor, nn

_STEPS_MEASURED = 20


class Standardize(nn.Module):
    """Takes away each channel's mean, and divides by the spread of them all.

    Both are measured in the first steps, and then fixed. Two images are too few for a batch norm,
    and under a running mean, which the gradient cannot see, the features grow without bound.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.ones(()))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        last = features.movedim(1, -1)
        if self.training and last.numel():
            seen = last.detach().float().flatten(0, -2)
            share = (self.count.add_(1) <= _STEPS_MEASURED) / self.count
            self.mean.lerp_(seen.mean(0), share)
            self.variance.lerp_((seen - self.mean).square().mean(), share)
        return ((last - self.mean) * (self.variance + 1e-5).rsqrt()).movedim(-1, 1)


class Centre(nn.Module):
    """Takes away the mean over the channels."""

    def forward(self, features: Tensor) -> Tensor:
        return features - features.mean(1, keepdim=True)


def start_small(layer: nn.Conv2d | nn.Linear, deviation: float) -> None:
    nn.init.normal_(layer.weight, std=deviation)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
