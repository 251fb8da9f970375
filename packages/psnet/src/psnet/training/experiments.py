"""Our rows of the paper's tables 1 to 7. Each is a setting of one model."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from .._common.files import write_json
from .._common.ownership import check_available, digest
from .._common.training.hardware import Hardware
from .._common.training.processes import Processes
from ..bins import ViewBins
from ..data.dataset import DataSet
from ..data.layouts import as_data
from ..model.saved import load
from ..scoring import Scores, check_classes, evaluate
from .recipes import Recipe, as_recipe
from .runs import completed, normalised, run

_MOST_SEEDS = 100


@dataclass(frozen=True)
class Row:
    """Changes to the recipe, and the paper's figures as it prints them."""

    name: str
    settings: Mapping[str, object]
    paper: Mapping[str, float] = field(default_factory=dict)


def _mvoi(*figures: float) -> dict[str, float]:
    return dict(zip(("NADIR", "OFF", "VOFF", "AP50"), figures, strict=True))


_BASELINE, _GIVEN, _LEARNED = ({"model.mode": each} for each in ("baseline", "given", "learned"))
_ON_MVOI = Row("Faster R-CNN", _BASELINE, _mvoi(42.7, 35.0, 18.1, 33.4))
_BY_VIEWS = {9: (42.9, 36.7, 20.6, 34.6), 18: (42.7, 36.6, 20.6, 34.5), 26: (42.9, 37.1, 20.9, 35)}
_BY_CHANNELS = {
    10: (41.4, 35.0, 20.1, 33.9),
    20: (43.1, 37.2, 20.7, 35.1),
    30: (43.8, 37.3, 21.7, 35.9),
    40: (43.3, 37.1, 21.1, 35.2),
    50: _BY_VIEWS[26],
}
_BY_DEPTH = {
    34: ((19.4, 14.9, 8.1, 14.4), (22.2, 18.9, 9.6, 17.1)),
    50: ((40.1, 31.1, 19.7, 31.9), (42.3, 34.6, 20.1, 33.6)),
    101: ((42.7, 35.0, 18.1, 33.4), _BY_CHANNELS[30]),
}


def _views(count: int) -> dict[str, object]:
    return {"model.bins": ViewBins.mvoi(count).centers.tolist(), "model.block_channels": 50}


EXPERIMENTS: dict[str, tuple[Row, ...]] = {
    "table1": (
        _ON_MVOI,
        # With one bin there is no view to learn, and its loss is zero.
        Row("Without the view", _LEARNED | _views(1), _mvoi(40.0, 32.1, 19.8, 32.7)),
        *(Row(f"{n} views", _GIVEN | _views(n), _mvoi(*paper)) for n, paper in _BY_VIEWS.items()),
    ),
    "table2": (
        _ON_MVOI,
        Row("PSNet, view given", _GIVEN, _mvoi(*_BY_CHANNELS[30])),
        Row("PSNet, view learned", _LEARNED, _mvoi(43.8, 37.5, 21.2, 35.8)),
    ),
    "table3": (
        Row("One-hot loss", {**_LEARNED, "model.one_hot": True}, {"AP50": 82.2}),
        Row("Perspective-sensitive loss", _LEARNED, {"AP50": 84.0}),
    ),
    "table4": tuple(
        Row(f"L = {count}", {**_GIVEN, "model.block_channels": count}, _mvoi(*paper))
        for count, paper in _BY_CHANNELS.items()
    ),
    "table5": tuple(
        Row(
            f"{name}, ResNet-{depth}",
            mode | {"model.backbone": f"resnet{depth}.tv_in1k"},
            _mvoi(*paper),
        )
        for depth, papers in _BY_DEPTH.items()
        for name, mode, paper in (
            ("Faster R-CNN", _BASELINE, papers[0]),
            ("PSNet", _GIVEN, papers[1]),
        )
    ),
    "table6": (
        Row("Faster R-CNN", _BASELINE, {"AP50": 80.2}),
        Row("PSNet", _LEARNED, {"AP50": 84.0}),
    ),
    "table7": (
        Row("Faster R-CNN", _BASELINE, {"CP": 0.3412, "SP": 1.1577}),
        Row("PSNet", _LEARNED, {"CP": 0.2838, "SP": 1.2044}),
    ),
}
_ON_PASCAL3D = ("table3", "table6", "table7")


@dataclass(frozen=True)
class Result:
    """One run of a row. `model` is its folder, within the experiment's."""

    name: str
    seed: int
    model: str
    scores: Scores
    paper: Mapping[str, float]


def run_experiment(
    name: str,
    train: DataSet | str | os.PathLike[str],
    test: DataSet | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    recipe: Recipe | str | None = None,
    settings: Mapping[str, object] | None = None,
    seeds: int = 1,
    hardware: Hardware | None = None,
) -> list[Result]:
    """What `psnet experiment` does: trains and scores each row of a table, once for each seed.

    Without `recipe`, it is the paper's for that table. Whatever `out` already holds of these
    settings and data is used again, be it a checkpoint, a model or its scores.
    """
    if name not in EXPERIMENTS:
        raise ValueError(f"the experiment must be one of {', '.join(EXPERIMENTS)}, not {name!r}")
    if not 1 <= seeds <= _MOST_SEEDS:
        raise ValueError(f"seeds must be from 1 to {_MOST_SEEDS}, not {seeds}")
    papers = "paper-pascal3d" if name in _ON_PASCAL3D else "paper-mvoi"
    base, folder = as_recipe(recipe or papers, settings), Path(out)
    data, truth = as_data(train, "train"), as_data(test, "val")
    if leaked := {e.path.resolve() for e in data.examples} & {
        e.path.resolve() for e in truth.examples
    }:
        raise ValueError(f"{min(leaked)}: is in both the training and the test images")
    processes = Processes(hardware or Hardware())
    record = folder / "experiments.json"

    def planned() -> tuple[list[Recipe], str, str]:
        """Checks every row before any trains, and gives their recipes and both sets' digests.

        No row changes how an image is read, so each set is decoded once, as for the baseline.
        """
        check_available(record, resume=True)
        check_classes(data.classes, truth)
        shared, own = completed(base.with_settings(_BASELINE), data)
        rows = [normalised(shared.with_settings(row.settings)) for row in EXPERIMENTS[name]]
        for each in rows:
            data.check_views(each.model, training=True)
            truth.check_views(each.model, training=False)
        return rows, own, truth.check(shared.model, training=False).fingerprint

    def scored(model: Path, fingerprint: str) -> Scores:
        if not (file := model / f"scores-{fingerprint}.json").exists():
            write_json(evaluate(load(model, device=str(processes.fabric.device)), truth), file)
        try:
            return msgspec.json.decode(file.read_bytes(), type=Scores)
        except msgspec.DecodeError as error:
            raise ValueError(f"{file}: {error}; delete it to score again") from None

    (recipes, own, tested), results = processes.on_first(planned), []
    with processes.owning(record, {"format": "psnet experiments"}, True):
        for seed in range(base.seed, base.seed + seeds):
            for row, chosen in zip(EXPERIMENTS[name], recipes, strict=True):
                seeded = chosen.with_settings({"seed": seed})
                model = f"models/{seeded.model.mode}-{digest([seeded, own])}"
                run(data, own, seeded, folder / model, True, processes)
                scores = processes.on_first(functools.partial(scored, folder / model, tested))
                results.append(Result(row.name, seed, model, scores, row.paper))
        processes.on_first(lambda: write_json(results, folder / f"{name}.json"))
    return results
