"""Making timm's networks into backbones."""

import itertools
from collections.abc import Iterable
from typing import Any

import timm
from timm.layers.norm_act import freeze_batch_norm_2d
from timm.models import is_model, list_models
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from .causes import first_line


def is_of_family(name: str, families: Iterable[str]) -> bool:
    """Whether it is one of the models in those modules of timm's."""
    # A colon would name a repository or a folder, and a saved model may ask for neither.
    known = ":" not in name and is_model(name)
    return known and any(name.partition(".")[0] in list_models(module=each) for each in families)


def create_backbone(name: str, pretrained: bool) -> Any:
    """The network without its classifier."""
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0)
    except Exception as error:  # the hub's client has errors of its own for each failure
        raise ValueError(f"the backbone {name} cannot be loaded: {first_line(error)}") from error


def fold_norms(network: Any) -> Any:
    """Folds each batch norm, as it now stands, into the convolution before it.

    One that opens a block, as before MobileNetV4's attention, has none, and is frozen.
    """
    layers = [
        (path, layer)
        for path, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)
    ]
    for (_, conv), (path, norm) in itertools.pairwise(layers):
        if not isinstance(norm, nn.BatchNorm2d):
            continue
        if not isinstance(conv, nn.Conv2d):
            network.set_submodule(path, freeze_batch_norm_2d(norm))  # type: ignore[no-untyped-call]
        else:
            if conv.out_channels != norm.num_features:
                raise ValueError(f"the backbone has a batch norm, {path}, with no convolution")
            statistics: Any = norm.running_mean, norm.running_var
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight,
                conv.bias,
                statistics[0],
                statistics[1],
                norm.eps,
                norm.weight,
                norm.bias,
            )
            conv.bias.requires_grad_()
            network.set_submodule(path, getattr(norm, "act", nn.Identity()))
    return network


def normalisation(name: str) -> tuple[Any, Any]:
    """The mean and deviation of the pixels that a backbone was trained on."""
    try:
        settings = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise ValueError(str(error)) from None
    return (settings.mean, settings.std) if settings else ((0.5,) * 3, (0.5,) * 3)


def freeze_up_to(network: Any, stride: int) -> None:
    """Stops the training of the layers that make the feature maps of that stride or less."""
    names = [name for name, _ in network.named_modules()]
    levels = [level["module"] for level in network.feature_info if level["reduction"] <= stride]
    if levels:
        for name in names[1 : names.index(levels[-1])]:
            for weights in network.get_submodule(name).parameters(recurse=False):
                weights.requires_grad_(False)
        network.get_submodule(levels[-1]).requires_grad_(False)
