"""A run: from a data set and a recipe to a saved model."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from .._common.backbones import normalisation
from .._common.saved_format import save_config
from .._common.training.hardware import Hardware
from .._common.training.loop import CHECKPOINT, WEIGHTS, fit
from .._common.training.processes import Processes
from ..data.dataset import DataSet
from ..data.layouts import as_data
from ..model.backbone import check_backbone
from ..model.network import PSNet
from ..model.saved import FORMAT, VERSION
from .recipes import Recipe, as_recipe
from .samples import Samples, losses_of

_ANCHOR_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def train(
    data: DataSet | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    recipe: Recipe | str = "default",
    settings: Mapping[str, object] | None = None,
    resume: bool = False,
    hardware: Hardware | None = None,
) -> Path:
    """What `psnet train` does: trains on a data set, and saves the model in the folder `out`.

    `settings` change the recipe: `{"training.steps": 500}`. `out` must be new or empty or, with
    `resume`, hold this same run.
    """
    chosen, examples = as_recipe(recipe, settings), as_data(data, "train")
    processes = Processes(hardware or Hardware())
    processes.check_run(Path(out), resume)
    chosen, fingerprint = processes.on_first(lambda: completed(chosen, examples))
    run(examples, fingerprint, chosen, Path(out), resume, processes)
    return Path(out)


def normalised(recipe: Recipe) -> Recipe:
    """With the mean and deviation that its backbone wants."""
    check_backbone(recipe.model.backbone)
    mean, std = normalisation(recipe.model.backbone)
    return replace(recipe, model=replace(recipe.model, mean=mean, std=std))


def completed(recipe: Recipe, data: DataSet) -> tuple[Recipe, str]:
    """Checks the data, and gives the recipe with all that they decide, and their digest."""
    config = data.completed(normalised(recipe).model)
    if recipe.augmentation.flip and not config.ground_size:
        raise ValueError("augmentation.flip is for GeoTIFFs: it would turn photographs upside down")
    survey = data.check(config, training=True)
    fitted = np.unique(np.quantile(survey.sizes, _ANCHOR_QUANTILES).clip(4, 4096).round())
    config = replace(config, anchors=config.anchors or tuple(fitted.tolist()))
    return replace(recipe, model=config), survey.fingerprint


def run(
    data: DataSet,
    fingerprint: str,
    recipe: Recipe,
    folder: Path,
    resume: bool,
    processes: Processes,
) -> None:
    """Trains what is left of a completed recipe."""
    with processes.running(folder, fingerprint, recipe, resume):
        names = "model.safetensors", WEIGHTS, CHECKPOINT
        named, trained, begun = processes.on_first(lambda: [(folder / n).exists() for n in names])
        if not (named or trained):
            torch.manual_seed(recipe.seed)
            model = PSNet(**vars(recipe.model), pretrained=recipe.pretrained and not begun)
            model.backbone.freeze(recipe.training.frozen_stride)
            model.to(processes.fabric.device)
            samples = Samples(data, recipe)
            name = "Faster R-CNN" if recipe.model.mode == "baseline" else "PSNet"
            fit(model, losses_of, samples, recipe.training, len(data), processes, folder, name)

        def finish() -> None:
            if not named:
                (folder / WEIGHTS).replace(folder / "model.safetensors")
            if not (folder / "config.json").exists():
                save_config(folder, FORMAT, VERSION, recipe.model)

        processes.on_first(finish)
