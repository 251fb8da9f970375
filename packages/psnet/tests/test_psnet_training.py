import errno
import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import psnet
import sphgeom
from psnet._common.checks import DataSetError
from psnet._common.tensor_files import read_tensors
from psnet._common.training.loop import DivergedError
from psnet.boxes import iou
from psnet.cli import app
from psnet.data.dataset import Example
from psnet.training import experiments, runs
from psnet.training.experiments import EXPERIMENTS
from psnet_support import edit_json, scene, write_coco

CPU = psnet.Hardware("cpu", precision="float32")
COMMAND = [sys.executable, "-c", "from psnet.cli import app; app()"]


def psnet_command(*arguments, status=0):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def same_weights(a, b):
    first, second = (read_tensors(each / "model.safetensors")[0] for each in (a, b))
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("photographs"))


@pytest.fixture(scope="module")
def trained(labels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    psnet_command("train", labels, "--recipe", "tiny", "--out", folder)
    return folder


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    psnet_command("simulate", "--out", folder, "--tiles", 12, "--size", 64)
    for collect in sorted(folder.glob("*_catid_*"))[2:]:
        collect.rename(collect.with_name(collect.name.replace("catid", "unused")))
    return folder


def test_tiny_overfits_boxes_and_views(trained, labels):
    scores = json.loads(psnet_command("eval", trained, labels, "--json").stdout)
    assert scores["ap50"] > 0.9
    assert scores["views"]["azimuth_accuracy"] > 0.9 > scores["views"]["commonest_accuracy"]
    assert scores["compactness"] < 0.2 < 1 < scores["separation"]
    assert "AP50, blue" in psnet_command("eval", trained, labels).stdout
    header = (trained / "curves.csv").read_text().splitlines()[0]
    assert "loss_view" in header.split(",")


def test_what_detect_writes_is_a_data_set(trained, labels, tmp_path):
    image, objects = scene(0)
    sphgeom.write_image(image.repeat(3, axis=0).repeat(3, axis=1), large := tmp_path / "large.png")
    (tmp_path / "bad.jpg").write_text("no picture")
    run = psnet_command(
        "detect",
        tmp_path / "bad.jpg",
        large,
        "--model",
        trained,
        "--out",
        tmp_path / "out",
        status=1,
    )
    assert "bad.jpg: " in run.stderr
    (example,) = psnet.read_data(tmp_path / "out/large.json").examples
    assert example.path.resolve() == large
    for name, box, azimuth in objects:
        best = next(each for each in example.objects if each.name == name)
        assert iou(np.array(best.box), 3.0 * np.array(box)) > 0.6
        assert sphgeom.geodesic_distance(best.view, (azimuth, 0)) < 20
    assert sphgeom.read_image_size(tmp_path / "out/large.jpg") == (288, 384)


def test_explain_marks_the_objects_view(trained, labels, tmp_path, monkeypatch):
    model, image = psnet.load(trained), labels.with_name("0.png")
    _, box, azimuth = scene(0)[1][0]
    shares = psnet.explain(model, image, tmp_path / "a.png", box=box)
    assert model.bins.centers[shares.argmax()].tolist() == [azimuth, 0]
    monkeypatch.chdir(tmp_path)
    psnet_command("explain", image, "--model", trained)
    assert sphgeom.read_image_size("0-views.png")[1] == 1600
    assert "exists already" in psnet_command("explain", image, "--model", trained, status=1).stderr
    assert (
        "is an input"
        in psnet_command("explain", image, "--model", trained, "--out", image, status=1).stderr
    )


def test_a_model_of_maps_through_every_command(simulated, tmp_path):
    model, tile = tmp_path / "model", next(simulated.glob("*_catid_*/*/*.tif"))
    flips = "--set", "augmentation.flip=true"
    psnet_command("train", simulated, "--split", "all", "--recipe", "tiny", "--out", model, *flips)
    scores = json.loads(psnet_command("eval", model, simulated, "--split", "all", "--json").stdout)
    assert scores["by_band"] == {"NADIR": scores["ap50"]}
    assert scores["ap50"] > 0.5
    detect = "detect", tile, "--model", model, "--out", tmp_path / "found"
    assert "needs the view" in psnet_command(*detect, status=1).stderr
    assert "not within 45°" in psnet_command(*detect, "--off-nadir", -85, status=1).stderr
    assert "not both" in psnet_command(*detect, "--off-nadir", 1, "--view", 0, 1, status=1).stderr
    assert not (tmp_path / "found").exists()
    psnet_command(*detect, "--off-nadir", -10.5)
    assert [each.name for each in (tmp_path / "found").glob("[!.]*")] == [f"{tile.stem}.geojson"]
    shares = psnet.explain(network := psnet.load(model), tile, tmp_path / "a.png", view=(0, 50))
    assert shares @ network.bins.centers[:, 1] > 30


def test_a_killed_run_resumes_to_the_same_weights(labels, tmp_path):
    settings = {"training.steps": 40, "augmentation.mirror": True, "augmentation.zoom": 1.2}
    changes = [f"--set={name}={json.dumps(value)}" for name, value in settings.items()]
    options = "--recipe=tiny", "--accelerator=cpu", "--precision=float32", "--checkpoint-every=0"
    arguments = "train", str(labels), f"--out={tmp_path / 'killed'}", *options, *changes
    with subprocess.Popen([*COMMAND, *arguments]) as process:
        while not (tmp_path / "killed/curves.csv").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    with pytest.raises(ValueError, match="its training has not ended"):
        psnet.load(tmp_path / "killed")
    assert "--resume" in psnet_command(*arguments, status=1).stderr
    psnet_command(*arguments, "--resume")
    psnet.train(labels, tmp_path / "whole", recipe="tiny", settings=settings, hardware=CPU)
    assert same_weights(tmp_path / "killed", tmp_path / "whole")
    assert (
        "holds another run"
        in psnet_command(*arguments, "--resume", "--set=seed=1", status=1).stderr
    )


@pytest.mark.parametrize(
    ("name", "writes"),
    [
        ("checkpoint.safetensors", 2),
        ("curves.csv", 0),
        ("weights.safetensors", 0),
        ("config.json", 0),
    ],
)
def test_a_full_disk_loses_nothing(labels, tmp_path, monkeypatch, name, writes):
    write, left = sphgeom.atomic_write, iter(range(writes))

    def filling(path):
        if path.name == name and next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        return write(path)

    options = "--recipe=tiny", "--set=training.steps=5", "--accelerator=cpu", "--checkpoint-every=0"
    with monkeypatch.context() as full:
        full.setattr(sphgeom, "atomic_write", filling)
        run = psnet_command("train", labels, *options, "--out", tmp_path / "a", status=1)
    (line,) = run.stderr.splitlines()
    assert f"{name}: No space left" in line
    assert ("last good checkpoint" in line) == (name != "config.json")
    psnet_command("train", labels, *options, "--out", tmp_path / "a", "--resume")
    psnet_command("train", labels, *options, "--out", tmp_path / "b")
    assert same_weights(tmp_path / "a", tmp_path / "b")


@pytest.fixture
def decoded(monkeypatch):
    names, load = [], Example.load
    monkeypatch.setattr(Example, "load", lambda e, c: names.append(e.path.name) or load(e, c))
    return names


def test_an_unusable_folder_is_refused_before_any_work(labels, tmp_path, decoded):
    held_out = write_coco(tmp_path, [9])
    for out, cause in ((tmp_path, "is not empty"), (held_out / "run", "Not a directory")):
        for command in (("train", labels), ("experiment", "table6", labels, "--test", held_out)):
            assert cause in psnet_command(*command, "--recipe=tiny", "--out", out, status=1).stderr
    assert not decoded


def test_too_little_memory_is_one_line_and_leaves_the_folder_free(labels, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "losses_of", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    run = psnet_command("train", labels, "--recipe=tiny", "--out", tmp_path, status=1)
    assert run.stderr.startswith("error: there is not enough memory; choose a smaller batch")
    monkeypatch.undo()
    smaller = "--set=training.batch=1", "--set=training.steps=1"
    psnet_command("train", labels, "--recipe=tiny", *smaller, "--out", tmp_path)


def test_scoring_decodes_each_image_once_and_lists_every_problem(trained, tmp_path, decoded):
    model, labels = psnet.load(trained), write_coco(tmp_path, range(4))
    psnet.evaluate(model, labels)
    assert decoded == ["0.png", "1.png", "2.png", "3.png"]
    for index in (1, 3):
        (tmp_path / f"{index}.png").write_text("")
    with pytest.raises(DataSetError, match=r"(?s)2 problems.*1\.png.*3\.png"):
        psnet.evaluate(model, labels)


def test_an_experiment_checks_its_data_once_for_all_rows(labels, tmp_path, decoded, monkeypatch):
    def first_run(data, fingerprint, recipe, *_):
        assert sorted(decoded) == [f"{index}.png" for index in (*range(6), 9)]
        alone = psnet.RECIPES["tiny"].with_settings(EXPERIMENTS["table3"][0].settings)
        assert (recipe, fingerprint) == runs.completed(alone, data)
        raise InterruptedError

    monkeypatch.setattr(experiments, "run", first_run)
    held_out = write_coco(tmp_path, [9])
    with pytest.raises(InterruptedError):
        psnet.run_experiment("table3", labels, held_out, tmp_path / "runs", recipe="tiny")
    edit_json(held_out, lambda d: [each.update(name="bus") for each in d["categories"]])
    with pytest.raises(ValueError, match="has none of the model's classes"):
        psnet.run_experiment("table3", labels, held_out, tmp_path / "runs", recipe="tiny")


def test_two_processes_train_one_model(labels, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import os, sys, psnet\n"
        "from psnet.training import runs\n"
        "fit = runs.fit\n"
        "def noted(model, *rest):\n"
        "    fit(model, *rest)\n"
        "    psnet.save(model, sys.argv[2] + os.environ.get('LOCAL_RANK', '0'))\n"
        "runs.fit = noted\n"
        "psnet.train(*sys.argv[1:], recipe='tiny', settings={'training.steps': 30},\n"
        "            hardware=psnet.Hardware('cpu', devices=2, precision='float32'))\n"
    )
    subprocess.run([sys.executable, script, labels, tmp_path / "run"], check=True, timeout=280)
    # Each saw other samples, so they agree only if they shared their gradients.
    assert same_weights(tmp_path / "run0", tmp_path / "run1")
    assert same_weights(tmp_path / "run0", tmp_path / "run")
    losses = np.loadtxt(tmp_path / "run/curves.csv", delimiter=",", skiprows=1)[:, 1:-3].sum(axis=1)
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_mixed_precision_and_images_with_no_objects(tmp_path, accelerator):
    if accelerator == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    edit_json(labels := write_coco(tmp_path), lambda d: d.update(annotations=d["annotations"][:1]))
    hardware, brief = psnet.Hardware(accelerator, precision="bfloat16"), {"training.steps": 4}
    folder = psnet.train(labels, tmp_path / "run", recipe="tiny", settings=brief, hardware=hardware)
    assert psnet.evaluate(psnet.load(folder), labels).objects == 1


def test_a_loss_that_is_not_finite_stops_the_run(labels, tmp_path):
    wild = {"training.learning_rate": 1e12, "training.optimizer": "sgd", "training.clip": 0}
    with pytest.raises(DivergedError):
        psnet.train(labels, tmp_path, recipe="tiny", settings=wild, hardware=CPU)
    assert not (tmp_path / "config.json").exists()


def test_bad_data_stops_a_run_before_it_writes(tmp_path):
    labels = write_coco(tmp_path)
    for index in (1, 4):
        (tmp_path / f"{index}.png").write_text("")
    run = psnet_command("train", labels, "--recipe", "tiny", "--out", tmp_path / "run", status=1)
    assert "has 2 problems" in run.stderr
    assert not (tmp_path / "run").exists()


def test_every_experiment_runs_and_trains_each_model_once(labels, simulated, tmp_path, monkeypatch):
    fitted, fit = [], runs.fit
    monkeypatch.setattr(runs, "fit", lambda *given: [fitted.append(given[-2:]), fit(*given)])
    held_out = write_coco(tmp_path, [9])
    brief = (
        "--recipe=tiny",
        "--set=training.steps=1",
        "--set=model.proposals=2",
        "--set=model.samples=2",
    )
    for name, rows in EXPERIMENTS.items():
        data = (
            (labels, "--test", held_out) if name in ("table3", "table6", "table7") else (simulated,)
        )
        run = psnet_command("experiment", name, *data, *brief, "--out", tmp_path / "runs")
        results = json.loads((tmp_path / f"runs/{name}.json").read_text())
        assert [each["name"] for each in results] == [row.name for row in rows]
        assert len({each["model"] for each in results}) == len(rows)
        assert all(row.name in run.stdout for row in rows)
    assert len(fitted) == len({*fitted}) == 20
    psnet_command(
        "experiment",
        "table6",
        labels,
        "--test",
        held_out,
        *brief,
        "--seeds=2",
        "--out",
        tmp_path / "runs",
    )
    assert len(fitted) == 22
    assert all((name == "Faster R-CNN") == ("baseline" in folder.name) for folder, name in fitted)
    leak = psnet_command(
        "experiment", "table6", labels, *brief, "--out", tmp_path / "runs", status=1
    )
    assert "in both the training and the test images" in leak.stderr
