"""A network's optimizer."""

from typing import Any

import torch
from torch import nn

from .schedule import Schedule

# A tensor that starts at zero must still move.
_LEAST_SIZE = 0.01


def make_optimizer(network: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    """With `relative_rate`, each tensor of the backbone learns in proportion to its starting size.

    Adam moves every weight about as far. MobileNet's tensors differ 300-fold in size once their
    batch norms are folded in, so a rate that trains the large ones wipes out the small.
    """
    plain: list[nn.Parameter] = []
    groups: list[dict[str, Any]] = [{"params": plain, "scale": 1.0}]
    for name, weights in network.named_parameters():
        if weights.requires_grad and schedule.relative_rate and name.startswith("backbone."):
            size = max(_LEAST_SIZE, weights.detach().square().mean().sqrt().item())
            groups.append({"params": [weights], "scale": schedule.relative_rate * size})
        elif weights.requires_grad:
            plain.append(weights)
    rate, decay = schedule.learning_rate, schedule.weight_decay
    if schedule.optimizer == "sgd":
        return torch.optim.SGD(groups, rate, momentum=0.9, weight_decay=decay)
    # Lightning's float16 scaler cannot clip the gradients of a fused optimizer, so only on a CPU.
    return torch.optim.AdamW(groups, rate, weight_decay=decay, fused=plain[0].is_cpu or None)


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = rate * group["scale"]
