"""A saved model: a folder with `config.json` and `model.safetensors`."""

from pathlib import Path

import torch

from .._common.saved_format import load_config, save_config
from .._common.tensor_files import load_weights, read_tensors, write_tensors
from ..defaults import FORMAT
from .config import ModelConfig
from .rep_rcnn import RepRCNN

VERSION = 1


def save_model(model: RepRCNN, folder: Path) -> None:
    """`config.json` is written last, so a folder that has one is complete."""
    write_tensors(model.state_dict(), folder / "model.safetensors")
    save_config(folder, FORMAT, VERSION, model.config)


def is_saved(folder: Path) -> bool:
    return (folder / "config.json").exists() and (folder / "model.safetensors").exists()


def load_model(folder: Path) -> RepRCNN:
    """The model on the CPU. It downloads nothing, and every tensor must be there."""
    config = load_config(folder, FORMAT, VERSION, ModelConfig)
    if not (config.classes and config.anchors):
        raise ValueError("config.json must have at least one of both classes and anchors")
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        model = RepRCNN.untrained(config)
    load_weights(model, read_tensors(folder / "model.safetensors")[0], "model.safetensors")
    return model.eval()
