"""A run: a folder of trained stages, and the models put together from them."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import torch

from .._common.backbones import freeze_up_to, normalisation
from .._common.ownership import digest
from .._common.tensor_files import load_weights, read_tensors
from .._common.training.hardware import Hardware
from .._common.training.loop import CHECKPOINT, WEIGHTS, fit
from .._common.training.processes import Processes
from ..data.examples import Examples, upright
from ..data.labeled import LabeledSet
from ..data.synthesis import generator_of
from ..model.anchors import fit_anchors
from ..model.backbone import check_backbone
from ..model.config import INFERENCE_SETTINGS, REPNET_SETTINGS
from ..model.rep_rcnn import RepRCNN
from ..model.repnet import RepNet
from ..model.saved import is_saved, save_model
from ..model.sphrpn import SphRPN
from .recipes import Recipe, as_recipe
from .samples import Samples
from .steps import repnet_losses, sphrpn_losses

Part = TypeVar("Part", SphRPN, RepNet)


def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    recipe: Recipe | str = "default",
    settings: Mapping[str, object] | None = None,
    resume: bool = False,
    hardware: Hardware | None = None,
) -> Path:
    """What `reprcnn train` does: trains on a label file, and saves the model in the folder `out`.

    `settings` change the recipe: `{"sphrpn.steps": 500}`. `out` must be new or empty or, with
    `resume`, hold this same run.
    """
    with open_run(
        LabeledSet(data), Path(out), as_recipe(recipe, settings), resume, hardware
    ) as run:
        run.save()
    return Path(out)


@contextmanager
def open_run(
    data: LabeledSet, folder: Path, recipe: Recipe, resume: bool, hardware: Hardware | None
) -> Iterator["Run"]:
    """Checks the data, completes the recipe from it, and takes the folder."""
    data.check_size()
    check_backbone(recipe.model.backbone)
    mean, std = normalisation(recipe.model.backbone)
    processes = Processes(hardware or Hardware())
    processes.check_run(folder, resume)
    fingerprint = processes.on_first(data.check)
    examples = generator_of(data) if recipe.synthesize else data
    anchors = recipe.model.anchors or fit_anchors(upright(data.boxes))
    model = replace(recipe.model, classes=examples.classes, mean=mean, std=std, anchors=anchors)
    recipe = replace(recipe, model=model)
    with processes.running(folder, fingerprint, recipe, resume):
        yield Run(folder, recipe, examples, len(data), processes)


class Run:
    """Trains each stage once. A stage's folder is named after the settings that decide it."""

    def __init__(
        self, folder: Path, recipe: Recipe, examples: Examples, epoch: int, processes: Processes
    ) -> None:
        self.folder, self.recipe, self.processes = folder, recipe, processes
        self.examples, self.epoch = examples, epoch

    def save(self) -> None:
        """Saves the model of the run's own recipe, unless that has been done."""
        if not self.processes.on_first(lambda: is_saved(self.folder)):
            model = self.model(self.recipe)
            self.processes.on_first(lambda: save_model(model, self.folder))

    def model(self, recipe: Recipe, repnet_recipe: Recipe | None = None) -> RepRCNN:
        """The trained model of a recipe, or its SphRPN in front of another recipe's RepNet."""
        sphrpn = self._sphrpn(recipe)
        repnet = self._repnet(repnet_recipe or recipe) if recipe.model.second_stage else None
        return RepRCNN(recipe.model, sphrpn, repnet).eval()

    def _sphrpn(self, recipe: Recipe) -> SphRPN:
        folder = self._folder("sphrpn", recipe, [*REPNET_SETTINGS, *INFERENCE_SETTINGS], "repnet")
        network, trained = self._start(SphRPN, recipe, folder)
        if not trained:
            freeze_up_to(network.backbone, recipe.sphrpn.frozen_stride)
            model = RepRCNN(recipe.model, network, None).place(self.processes.fabric.device)
            losses = functools.partial(sphrpn_losses, model, recipe.sphrpn)
            samples = self._samples(recipe, full_resolution=False)
            fit(network, losses, samples, recipe.sphrpn, self.epoch, self.processes, folder)
        return network

    def _repnet(self, recipe: Recipe) -> RepNet:
        folder = self._folder("repnet", recipe, INFERENCE_SETTINGS)
        network, trained = self._start(RepNet, recipe, folder)
        if not trained:
            model = RepRCNN(recipe.model, self._sphrpn(recipe).eval(), network)
            model.place(self.processes.fabric.device).precision = self.processes.dtype
            if recipe.repnet.start_from_sphrpn:
                network.start_from(model.sphrpn)
            freeze_up_to(network.backbone, recipe.repnet.frozen_stride)
            losses = functools.partial(repnet_losses, model, recipe.repnet)
            samples = self._samples(recipe, full_resolution=True)
            fit(network, losses, samples, recipe.repnet, self.epoch, self.processes, folder)
        return network

    def _folder(self, stage: str, recipe: Recipe, idle: Sequence[str], *idle_parts: str) -> Path:
        """`idle` settings of the model, and `idle_parts` of the recipe, do not touch this stage."""
        settings: dict[str, Any] = msgspec.to_builtins(recipe)
        settings["model"] |= dict.fromkeys(idle)
        settings |= dict.fromkeys([*idle_parts, "scoring_overlap"])
        return self.folder / "stages" / f"{stage}-{digest(settings)}"

    def _start(self, kind: type[Part], recipe: Recipe, folder: Path) -> tuple[Part, bool]:
        """The network, and whether it has its final weights."""
        trained, begun = self.processes.on_first(
            lambda: ((folder / WEIGHTS).exists(), (folder / CHECKPOINT).exists())
        )
        torch.manual_seed(recipe.seed)
        network = kind(recipe.model, pretrained=recipe.pretrained and not (trained or begun))
        if trained:
            load_weights(network, read_tensors(folder / WEIGHTS)[0], folder / WEIGHTS)
        return network, trained

    def _samples(self, recipe: Recipe, full_resolution: bool) -> Samples:
        augmentation = recipe.augmentation
        if recipe.synthesize:  # each example is new, and already lies anywhere
            augmentation = replace(augmentation, turn=False, tilt=0)
        seed = recipe.seed, int(full_resolution)
        return Samples(self.examples, augmentation, recipe.model.input_size, seed, full_resolution)
