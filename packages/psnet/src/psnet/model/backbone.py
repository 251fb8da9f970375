"""timm's ResNets, cut after conv4."""

from typing import Any

from torch import Tensor, nn

from .._common.backbones import create_backbone, freeze_up_to, is_of_family

STRIDE = 16


def check_backbone(name: str) -> None:
    if not is_of_family(name, ["resnet"]):
        raise ValueError(
            f"the backbone must be one of timm's ResNets, such as resnet50, not {name!r}"
        )


class Backbone(nn.Module):
    """Its batch norms never train. With `strided`, conv5 halves its input.

    Without, its weights see a neighbourhood half as wide as they were trained on, unless `dilated`.
    """

    def __init__(self, name: str, pretrained: bool, strided: bool, dilated: bool = False) -> None:
        super().__init__()
        check_backbone(name)
        self.resnet: Any = create_backbone(name, pretrained)
        self.conv4_channels: int = self.resnet.feature_info[-2]["num_chs"]
        self.conv5_channels: int = self.resnet.num_features
        if not strided:
            _remove_stride(self.resnet.layer4, dilated)
        for norm in self.modules():
            # timm starts a block's last norm at zero. Frozen so, its branch could never learn.
            if isinstance(norm, nn.BatchNorm2d) and not norm.weight.any():
                nn.init.constant_(norm.weight, 0.25)
        self.freeze(4)
        self.train()

    def freeze(self, stride: int) -> None:
        """Trains only the convolutions beyond that stride."""
        self.requires_grad_(True)
        freeze_up_to(self.resnet, stride)
        for norm in self.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.requires_grad_(False)

    def train(self, mode: bool = True) -> "Backbone":
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        """conv4, at a stride of 16."""
        net = self.resnet
        stem = net.maxpool(net.act1(net.bn1(net.conv1(images))))
        conv4: Tensor = net.layer3(net.layer2(net.layer1(stem)))
        return conv4

    def conv5(self, conv4: Tensor) -> Tensor:
        features: Tensor = self.resnet.layer4(conv4)
        return features


def _remove_stride(stage: nn.Module, dilated: bool) -> None:
    halved = False
    for path, layer in list(stage.named_modules()):
        # A shortcut reads the stage's input, though it is listed after the layers beside it.
        if dilated and halved and isinstance(layer, nn.Conv2d) and "downsample" not in path:
            layer.dilation, layer.padding = (2, 2), tuple(side - 1 for side in layer.kernel_size)
        halved |= getattr(layer, "stride", 1) in (2, (2, 2)) and not [*layer.children()]
        if isinstance(layer, nn.AvgPool2d):
            stage.set_submodule(path, nn.Identity())
        elif hasattr(layer, "stride"):
            layer.stride = (1, 1)
