"""timm's VGGs, ResNets and MobileNets, prepared for detection."""

from typing import Any

import torch
from torch import Tensor, nn

from .._common.backbones import create_backbone, fold_norms, is_of_family

_FAMILIES = ("vgg", "resnet", "mobilenetv3", "efficientnet")  # MobileNetV2 is in the last


def check_backbone(name: str) -> None:
    if not is_of_family(name, _FAMILIES):
        raise ValueError(
            f"the backbone must be one of timm's VGGs, ResNets or MobileNets, such as vgg16, "
            f"resnet18 or mobilenetv3_large_100, not {name!r} (RepVGG, ResNetV2, MobileNetV5 and "
            "the like are other architectures)"
        )


def make_backbone(name: str, pretrained: bool) -> Any:
    """The network without its classifier, and with its batch norms folded into convolutions.

    A few panoramas make poor statistics. Without norms a step is also quicker, and does not depend
    on how the batch is shared among processes.
    """
    check_backbone(name)
    return fold_norms(create_backbone(name, pretrained))


def level_of(network: Any, stride: int) -> int:
    """The index in `feature_info` of the last feature map of that stride."""
    return max(i for i, level in enumerate(network.feature_info) if level["reduction"] == stride)


class Normalise(nn.Module):
    """From RGB of 0 to 255 to what the backbone expects, with channels last in memory."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        centre, spread = torch.tensor(mean).view(3, 1, 1), torch.tensor(std).view(3, 1, 1)
        self.register_buffer("scale", 1 / (255 * spread), persistent=False)
        self.register_buffer("shift", -centre / spread, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        scaled = (images.float() * self.scale).add_(self.shift)
        return scaled.contiguous(memory_format=torch.channels_last)
