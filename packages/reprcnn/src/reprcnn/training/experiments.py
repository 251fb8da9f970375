"""The paper's experiments (sections 4.2 and 4.3), and ours. Each row is a setting of one model."""

import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sphgeom

from .._common.files import write_json
from .._common.ownership import digest
from .._common.training.hardware import Hardware
from .._common.training.plots import plot_lines
from ..data.labeled import LabeledSet
from ..model.rep_rcnn import RepRCNN
from ..model.trained import TrainedDetector
from ..scoring import detect_labeled
from .recipes import Recipe, as_recipe
from .runs import Run, open_run


@dataclass(frozen=True)
class Row:
    """Changes to the run's recipe, and the paper's mAP on VOC360 and on COCO-Men.

    A row uses the run's own RepNet, unless it is about how RepNet is trained.
    """

    name: str
    settings: Mapping[str, object] = field(default_factory=dict)
    paper: tuple[float | None, float | None] = (None, None)
    own_repnet: bool = False


_PLAIN = {"model.spherical": False}
_ALONE = {"model.second_stage": False, "model.rpn_classes": True}
_EXACT = {"model.overlap": "exact"}
_FULL = Row("Rep R-CNN", {}, (71.88, 81.48))
_TABLE_2 = (
    Row("RPN", _PLAIN | _ALONE, (30.91, 42.79)),
    Row("SphRPN", _ALONE, (44.71, 50.26)),
    Row("RPN + RepNet", _PLAIN, (63.82, 72.81)),
    _FULL,
)
_BY_PROPOSALS = {10: (69.70, None), 20: (71.88, 74.72), 50: (71.65, 81.48), 100: (None, 81.34)}

EXPERIMENTS: dict[str, tuple[Row, ...]] = {
    "full": (_FULL,),
    "table1": (
        # The paper's figures for these two are of ERP-SSD and Sphere-SSD.
        Row("One stage, plain convolution", _PLAIN | _ALONE, (32.69, 44.20)),
        Row("One stage, SphConv", _ALONE, (48.25, 54.79)),
        Row("Multi-projection, 200 views", {"model.fixed_views": 200}, (49.16, 62.35)),
        *(
            Row(f"Rep R-CNN, {count} proposals", {"model.proposals": count}, paper)
            for count, paper in _BY_PROPOSALS.items()
        ),
    ),
    "table2": _TABLE_2,
    "latitude": _TABLE_2,
    "departures": (
        Row("SphIoU for matching", {"model.overlap": "sph_iou"}, own_repnet=True),
        Row("Exact IoU for matching", _EXACT, own_repnet=True),
        Row(
            "Exact IoU for matching and as the loss",
            _EXACT | {"sphrpn.box_loss": "iou", "repnet.box_loss": "iou"},
            own_repnet=True,
        ),
    ),
}


@dataclass(frozen=True)
class Result:
    """A row's VOC scores, its median `seconds` a panorama, and the paper's mAP from 0 to 1.

    `folder` has its table.
    """

    name: str
    scores: sphgeom.Evaluation
    seconds: float
    paper: float | None
    folder: Path

    def to_dict(self) -> dict[str, Any]:
        plain = {"name": self.name, "seconds": self.seconds, "paper_ap50": self.paper}
        return plain | self.scores.to_dict()


def run_experiment(
    name: str,
    train: str | os.PathLike[str],
    test: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    recipe: Recipe | str = "paper",
    settings: Mapping[str, object] | None = None,
    hardware: Hardware | None = None,
) -> dict[str, list[Result]]:
    """What `reprcnn experiment` does: trains on one label file, and scores on another.

    `name` is one of `EXPERIMENTS`, or "all". Whatever `out` already holds of this recipe and data
    is used again, be it a checkpoint, a trained stage or a row's detections. Only the first process
    gets the results.
    """
    if name not in (*EXPERIMENTS, "all"):
        raise ValueError(f"the experiment must be {', '.join(EXPERIMENTS)} or all, not {name!r}")
    recipe = as_recipe(recipe, settings)
    model = recipe.model
    if name != "full" and (model.fixed_views or not (model.spherical and model.second_stage)):
        raise ValueError(
            f"the rows of {name} start from the whole Rep R-CNN, and would be misnamed: leave "
            "model.spherical, model.second_stage and model.fixed_views as they are"
        )
    truth, results = LabeledSet(test), {}
    with open_run(LabeledSet(train), Path(out), recipe, True, hardware) as run:
        fingerprint = run.processes.on_first(truth.check)
        for each in EXPERIMENTS if name == "all" else [name]:
            files = [_detections(run, row, truth, fingerprint) for row in EXPERIMENTS[each]]
            if run.processes.fabric.is_global_zero:
                rows = zip(EXPERIMENTS[each], files, strict=True)
                folder = _results_folder(run.folder / "results", truth.path.stem, fingerprint)
                results[each] = [_scored(*pair, truth, run.recipe, folder) for pair in rows]
                _report(each, results[each], folder)
        run.save()
    return results


def _detections(run: Run, row: Row, truth: LabeledSet, fingerprint: str) -> Path:
    recipe = run.recipe.with_settings(row.settings)
    repnet = recipe if row.own_repnet else run.recipe
    places = [ascii(image.path) for image in truth.labels.images]
    file = run.folder / "detections" / f"{digest([recipe, repnet, fingerprint, places])}.json"

    def detect(model: RepRCNN) -> None:
        model.precision = run.processes.dtype
        detector = TrainedDetector(model, run.processes.fabric.device)
        sphgeom.write_labels(detect_labeled(detector, truth.labels), file)

    if not run.processes.on_first(file.exists):
        model = run.model(recipe, repnet)
        run.processes.on_first(lambda: detect(model))
    return file


def _results_folder(parent: Path, stem: str, fingerprint: str) -> Path:
    """`stem`, or `stem-2` and so on if that has the results of another test set."""
    for number in itertools.count(1):
        folder = parent / (stem if number == 1 else f"{stem}-{number}")
        mark = folder / f".test-{fingerprint}"
        if mark.exists() or not any(folder.glob("*")):
            break
    folder.mkdir(parents=True, exist_ok=True)
    mark.touch()
    return folder


def _scored(row: Row, file: Path, truth: LabeledSet, recipe: Recipe, folder: Path) -> Result:
    found = sphgeom.read_labels(file, "sphgeom")
    scores = sphgeom.evaluate(truth.labels, found, protocol="voc", overlap=recipe.scoring_overlap)
    note = truth.labels.extra.get("synthesis")
    kind = str(note.get("kind")) if isinstance(note, dict) else ""
    paper = dict(zip(("voc360", "coco-men"), row.paper, strict=True)).get(kind)
    return Result(row.name, scores, found.extra["seconds"], paper and round(paper / 100, 4), folder)


def _report(name: str, results: list[Result], folder: Path) -> None:
    write_json([each.to_dict() for each in results], folder / f"{name}.json")
    if name == "latitude":
        middles = [sum(band) / 2 for band in results[0].scores.by_latitude]
        lines = {r.name: [100 * s.ap50 for s in r.scores.by_latitude.values()] for r in results}
        path = folder / "latitude.png"
        plot_lines(path, middles, lines, "AP by latitude", "Latitude (degrees)", "AP50")
