"""Tensors on disk, as safetensors: nothing is unpickled."""

from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

import sphgeom


def load_weights(network: nn.Module, tensors: dict[str, Tensor], source: object) -> None:
    expected = network.state_dict()
    for name in sorted(expected.keys() | tensors.keys()):
        if name not in tensors or name not in expected:
            state = "has the unknown" if name in tensors else "lacks the"
            raise ValueError(f"{source} {state} tensor {name}")
        if (shape := tuple(tensors[name].shape)) != expected[name].shape:
            raise ValueError(f"{source}: {name} is {shape}, not {tuple(expected[name].shape)}")
        if not tensors[name].isfinite().all():
            raise ValueError(f"{source}: {name} has values that are not finite")
    network.load_state_dict(tensors)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's tensors, and its notes."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def write_tensors(
    tensors: dict[str, Tensor], path: Path, notes: dict[str, str] | None = None
) -> None:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with sphgeom.atomic_write(path) as file:
        file.write(safetensors.torch.save(packed, notes))
