"""Training's state part of the way through, in one safetensors file: nothing is unpickled."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import torch
from lightning.fabric.plugins import Precision
from torch import Tensor, nn

from ..tensor_files import load_weights, read_tensors, write_tensors
from .curves import Curves


@dataclass(frozen=True)
class Checkpoint:
    """The learning rate and the samples are functions of the step, and need no saving."""

    path: Path
    network: nn.Module
    optimizer: torch.optim.Optimizer
    precision: Precision
    curves: Curves
    batch: int

    def buffers(self) -> dict[str, Tensor]:
        """A copy for `save`, taken before a step's forward pass changes them."""
        return {name: each.clone() for name, each in self.network.named_buffers()}

    def save(self, step: int, buffers: dict[str, Tensor]) -> None:
        weights = self.network.state_dict().items()
        tensors = {f"network/{name}": buffers.get(name, each) for name, each in weights}
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": each for name, each in state.items()}
        notes = {
            "step": step,
            "batch": self.batch,
            "scales": [group["scale"] for group in self.optimizer.param_groups],
            "scaler": self.precision.state_dict(),
            "curves": self.curves.rows,
        }
        write_tensors(tensors, self.path, {name: json.dumps(each) for name, each in notes.items()})

    def restore(self) -> int:
        """Puts everything back as it was saved, and returns the steps done by then."""
        if not self.path.exists():
            return 0
        tensors, notes = read_tensors(self.path)
        if not notes.keys() >= {"step", "batch", "scales", "scaler", "curves"}:
            raise ValueError(f"{self.path}: is not a checkpoint")
        if int(notes["batch"]) != self.batch:
            raise ValueError(
                f"{self.path}: was trained on batches of {notes['batch']}, but this many processes "
                f"take {self.batch}; resume with as many as before"
            )
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        load_weights(self.network, groups.pop("network", {}), self.path)
        state = {int(index): each for index, each in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        # The file packs every tensor one way, and a fused optimizer needs its weights' own layout.
        for weights, moments in self.optimizer.state.items():
            for name, moment in moments.items():
                if moment.ndim:
                    moments[name] = torch.empty_like(weights).copy_(moment)
        scales = json.loads(notes["scales"])
        for settings, scale in zip(self.optimizer.param_groups, scales, strict=True):
            settings["scale"] = scale
        # A run in float16 may be resumed in another precision, and the reverse.
        if scaler := json.loads(notes["scaler"]):
            self.precision.load_state_dict(scaler)
        self.curves.rows[:] = json.loads(notes["curves"])
        return int(notes["step"])
