"""A saved model: a folder with `config.json` and `model.safetensors`."""

import os
from pathlib import Path
from typing import Any

import torch

from .._common.devices import usable_device
from .._common.hub import model_folder, refusal
from .._common.saved_format import load_config, save_config
from .._common.tensor_files import load_weights, read_tensors, write_tensors
from .config import INFERENCE_SETTINGS, ModelConfig
from .network import PSNet

FORMAT, VERSION = "psnet", 2
# The settings that each version added, as earlier models had them.
_ADDED = {2: {"view_reader": False, "dilated": False}}


def save(model: PSNet, folder: str | os.PathLike[str]) -> None:
    """Writes a model to a folder that holds none. One that has `config.json` is complete."""
    if Path(folder, "config.json").exists():
        raise ValueError(f"{folder}: holds a model already, which is not overwritten")
    write_tensors(model.state_dict(), Path(folder, "model.safetensors"))
    save_config(Path(folder), FORMAT, VERSION, model.config)


def load(folder: str | os.PathLike[str], *, device: str | None = None, **settings: Any) -> PSNet:
    """A saved model, ready to detect, from a folder or from `owner/name` on the hub.

    `device` is as in torch; without it, a GPU is used if there is one. `settings` may change those
    that touch no weights, such as `proposals=100`.
    """
    if unknown := settings.keys() - {*INFERENCE_SETTINGS}:
        known = ", ".join(INFERENCE_SETTINGS)
        raise ValueError(f"a trained model can change {known}, but not {min(unknown)}")
    where = usable_device(device)
    try:
        found = model_folder(folder)
        config = load_config(found, FORMAT, VERSION, ModelConfig, _ADDED)
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
            model = PSNet(**vars(config) | settings)
        load_weights(model, read_tensors(found / "model.safetensors")[0], "model.safetensors")
    except Exception as error:  # the hub's client has errors of its own for each failure
        raise refusal(folder, error) from error
    return model.to(where).eval()
