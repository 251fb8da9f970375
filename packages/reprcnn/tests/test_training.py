"""Whole runs of the tiny recipe: learning, resuming, sharing, stopping, saving and experiments."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.fabric.plugins import Precision
from torch import nn
from typer.testing import CliRunner

import reprcnn
import sphgeom
from reprcnn._common.ownership import owning
from reprcnn._common.tensor_files import read_tensors, write_tensors
from reprcnn._common.training.checkpoint import Checkpoint
from reprcnn._common.training.curves import Curves
from reprcnn._common.training.loop import DivergedError
from reprcnn._common.training.optimizer import make_optimizer, set_rate
from reprcnn.cli import app
from reprcnn.training import runs
from reprcnn.training.experiments import EXPERIMENTS
from stand_in import Brightness
from training_support import lone_objects, same_weights, weights, write_voc

REPRCNN = Path(sys.executable).with_name("reprcnn")
CPU = reprcnn.Hardware(accelerator="cpu", precision="float32")
ON_CPU = ["--accelerator", "cpu", "--precision", "float32"]
AUGMENTED = {"augmentation.turn": True, "augmentation.mirror": True, "augmentation.tilt": 10}


def steps(count):
    return {"sphrpn.steps": count, "repnet.steps": count}


def options(settings):
    changes = [f"--set={name}={json.dumps(value)}" for name, value in settings.items()]
    return ["--recipe", "tiny", *ON_CPU, *changes]


def train(data, out, settings, **more):
    return reprcnn.train(data, out, recipe="tiny", settings=settings, **{"hardware": CPU} | more)


def command(*arguments, status=0):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def environment():
    """Sums, and so the last bits of the weights, depend on the number of threads."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return os.environ | {
        "OMP_NUM_THREADS": str(torch.get_num_threads()),
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": loopback,
    }


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_voc(root, {"train": lone_objects(8), "val": lone_objects(3)})
    counts = "--train", 8, "--val", 0, "--test", 3
    command("synth", "voc360", root, "--out", root / "set", "--width", 256, *counts)
    return root / "set/train.json"


@pytest.fixture(scope="module")
def brief(data, tmp_path_factory):
    """A saved model that has hardly been trained."""
    return train(data, tmp_path_factory.mktemp("brief"), steps(2))


def test_tiny_overfits_and_its_model_serves_every_command(data, tmp_path):
    model = tmp_path / "model"
    command("train", data, "--out", model, *options({}))
    assert json.loads(command("eval", model, data, "--json").stdout)["ap50"] > 0.9
    for stage in ("sphrpn", "repnet"):
        (file,) = model.glob(f"stages/{stage}-*/curves.csv")
        losses = np.genfromtxt(file, delimiter=",", names=True)["classification"]
        assert losses[-1] < losses[0] / 3
        assert file.with_suffix(".png").exists()

    # Only the two files are needed, and detection imports nothing that training alone needs.
    shutil.rmtree(model / "stages")
    script = (
        "import sys; from reprcnn.cli import app; app(sys.argv[1:], standalone_mode=False); "
        "assert not {'lightning', 'transformers', 'matplotlib'} & sys.modules.keys()"
    )
    arguments = (
        data.with_suffix(""),
        "--model",
        model,
        "--min-score=0.2",
        "--out",
        tmp_path / "seen",
    )
    subprocess.run([sys.executable, "-c", script, "detect", *arguments], check=True)
    found = tmp_path / "seen/labels.json"
    assert sphgeom.evaluate(data, found).ap50 > 0.9
    assert reprcnn.load(train(found, tmp_path / "again", steps(1))).classes == (
        sphgeom.read_labels(found).classes
    )


def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path, monkeypatch):
    settings, out = steps(24) | AUGMENTED | {"repnet.relative_rate": 2}, tmp_path / "killed"
    arguments = ["train", data, "--out", out, *options(settings), "--checkpoint-every=0"]
    with subprocess.Popen([REPRCNN, *arguments, "--workers=2"], env=environment()) as run:
        while run.poll() is None and not list(out.glob("stages/sphrpn-*/checkpoint.safetensors")):
            time.sleep(0.005)
        run.kill()
    assert not (out / "config.json").exists()
    with pytest.raises(ValueError, match="--resume"):
        train(data, out, settings)

    # It is stopped again, in the second stage, and each time no step is taken twice.
    losses, calls = runs.repnet_losses, []

    def interrupted(*given):
        calls.append(given)
        if len(calls) == 10:
            raise KeyboardInterrupt
        return losses(*given)

    monkeypatch.setattr(runs, "repnet_losses", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(data, out, settings, resume=True, hardware=replace(CPU, checkpoint_seconds=0))
    command(*arguments, "--resume")
    assert len(calls) == 10 + 24 - 8
    assert same_weights(out, train(data, tmp_path / "whole", settings))
    (curves,) = out.glob("stages/repnet-*/curves.csv")
    assert np.genfromtxt(curves, delimiter=",", names=True)["step"].tolist() == [10, 20, 24]


def test_two_processes_learn_what_one_does(data, tmp_path):
    settings = steps(4) | {"synthesize": True}
    # Adam would magnify rounding errors, and hide a gradient that is summed and not averaged.
    for stage in ("sphrpn", "repnet"):
        settings |= {f"{stage}.optimizer": "sgd", f"{stage}.learning_rate": 0.01}
    arguments = ["train", data, "--out", tmp_path / "two", *options(settings), "--devices=2"]
    subprocess.run([REPRCNN, *arguments], env=environment(), check=True, timeout=600)
    two, one = weights(tmp_path / "two"), weights(train(data, tmp_path / "one", settings))
    torch.testing.assert_close(two, one, rtol=0, atol=1e-5)
    assert one["repnet.classify.bias"].abs().max() > 1e-3


WAITING = """
import time
from datetime import timedelta
from torch.distributed.distributed_c10d import _set_pg_timeout
from reprcnn import Hardware
from reprcnn._common.training.processes import Processes

processes = Processes(Hardware("cpu", devices=2))
processes.fabric.barrier()
_set_pg_timeout(timedelta(seconds=0.2))  # in place of half an hour
assert processes.on_first(lambda: time.sleep(1) or "checked") == "checked"
_set_pg_timeout(timedelta(minutes=1))
processes.fabric.barrier()
"""


def test_the_others_wait_for_the_first_process_longer_than_for_a_step(tmp_path):
    (script := tmp_path / "waiting.py").write_text(WAITING)
    assert subprocess.run([sys.executable, script], env=environment(), timeout=600).returncode == 0


def test_a_resumed_run_keeps_its_batch(tmp_path):
    network = nn.Linear(1, 1)
    parts = network, make_optimizer(network, reprcnn.RECIPES["paper"].repnet), Precision()
    checkpoint = Checkpoint(tmp_path / "checkpoint", *parts, Curves(tmp_path, 9), batch=4)
    checkpoint.save(3, {})
    assert checkpoint.restore() == 3
    with pytest.raises(ValueError, match="batches of 4, but this many processes take 1"):
        replace(checkpoint, batch=1).restore()


def test_images_with_nothing_to_learn_from_train_in_mixed_precision(data, tmp_path):
    labels = sphgeom.read_labels(data)
    # One image has an object, one has none, and in one every proposal is inside a crowd.
    everywhere = sphgeom.cover_sphere(170, 80)
    crowd = sphgeom.Labels.for_image(labels.images[2], everywhere, "red", crowd=[True] * 6)
    parts = [next(labels.by_image())[1], sphgeom.Labels.for_image(labels.images[1]), crowd]
    sphgeom.write_labels(sphgeom.merge_labels(parts), tmp_path / "labels.json")
    settings = steps(3) | {"sphrpn.batch": 1, "repnet.batch": 1, "model.stride": 8}
    mixed = replace(CPU, precision="bfloat16")
    half = weights(train(tmp_path / "labels.json", tmp_path / "half", settings, hardware=mixed))
    assert all(each.dtype == torch.float32 and each.isfinite().all() for each in half.values())
    assert not same_weights(
        tmp_path / "half", train(tmp_path / "labels.json", tmp_path / "full", settings)
    )


def test_the_papers_recipe_trains(data, tmp_path):
    shrunk = {"model.backbone": "test_resnet", "model.height": 64, "model.patch": 32}
    settings = steps(2) | shrunk | {"pretrained": False, "sphrpn.batch": 2}
    model = reprcnn.train(data, tmp_path, recipe="paper", settings=settings, hardware=CPU)
    detector = reprcnn.load(model)
    assert len(detector.detect(data.with_suffix("") / "000000.jpg", min_score=0))
    assert weights(model)["sphrpn.classify.bias"].shape == (9 * 2,)
    assert weights(model)["repnet.regress.bias"].shape == (3 * 4,)
    with pytest.raises(ValueError, match="SphRPN must name the classes"):
        detector.with_settings(second_stage=False)
    paper = reprcnn.RECIPES["paper"].sphrpn
    assert paper.step_count(15_000, 16) == 18_750
    assert [paper.rate(step, 20) for step in (0, 14, 15)] == [1e-3, 1e-3, 1e-4]


def test_a_relative_rate_moves_small_and_large_tensors_by_the_same_share():
    layers = {"backbone": nn.ParameterList([0.02 * torch.ones(3), 5 * torch.ones(3)])}
    network = nn.ModuleDict(layers | {"head": nn.ParameterList([torch.ones(3)])})
    stage = replace(reprcnn.RECIPES["small"].repnet, relative_rate=2, weight_decay=0)
    optimizer = make_optimizer(network, stage)
    set_rate(optimizer, 0.01)
    sum(each.sum() for each in network.parameters()).backward()
    optimizer.step()
    moved = [each[0].item() for each in network.parameters()]
    assert moved == pytest.approx([0.98 * 0.02, 0.98 * 5, 0.99])


def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(data, tmp_path):
    settings = {"sphrpn.optimizer": "sgd", "sphrpn.learning_rate": 100, "sphrpn.clip": 0}
    with pytest.raises(
        DivergedError, match=r"SphRPN's loss is (nan|inf) at step \d+; the last good"
    ):
        train(data, tmp_path, settings, hardware=replace(CPU, checkpoint_seconds=0))
    (checkpoint,) = tmp_path.glob("stages/*/checkpoint.safetensors")
    assert all(each.isfinite().all() for each in read_tensors(checkpoint)[0].values())
    assert not (tmp_path / "config.json").exists()


def test_a_run_never_overwrites_anothers_folder(data, brief, tmp_path):
    before = (brief / "model.safetensors").stat()
    for given, out, settings, message in (
        (data, brief, steps(3), r"whose sphrpn\.steps is 2, not 3"),
        (data.with_name("test.json"), brief, steps(2), "whose data is"),
        (data, data.parent, steps(2), "is not empty"),
    ):
        with pytest.raises(ValueError, match=message):
            train(given, out, settings, resume=True)
    record = brief / "run.json"
    working = owning(record, json.loads(record.read_text()), resume=True)
    with working, pytest.raises(ValueError, match="another run is working in it"):
        train(data, brief, steps(2), resume=True)
    # The same data in another place is the same run, which is already done.
    moved = shutil.copytree(data.parent, tmp_path / "moved")
    train(moved / data.name, brief, steps(2), resume=True)
    assert (brief / "model.safetensors").stat().st_mtime_ns == before.st_mtime_ns


def test_resuming_restores_a_lost_model_file(data, brief, tmp_path):
    (shutil.copytree(brief, tmp_path / "run") / "model.safetensors").unlink()
    assert same_weights(train(data, tmp_path / "run", steps(2), resume=True), brief)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ('{"height": "512"}', 'whose height is "512", not 512'),
        ("{}", "whose height is unset, not 512"),
        ("[]", "is not the record of a run"),
    ],
)
def test_a_record_that_differs_is_told_apart(record, message, tmp_path):
    (file := tmp_path / "run.json").write_text(record)
    with pytest.raises(ValueError, match=message), owning(file, {"height": 512}, resume=True):
        pass
    assert file.read_text() == record


@pytest.mark.parametrize("change", ["spherical=false", "second_stage=false", "fixed_views=9"])
def test_no_row_is_scored_under_anothers_name(change, data, tmp_path):
    arguments = "table2", data, data, "--out", tmp_path, *options({}), f"--set=model.{change}"
    assert "would be misnamed" in command("experiment", *arguments, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set=steps=5"], "did you mean sphrpn.steps or repnet.steps?"),
        (["--set=sphrpn.batch=0"], "Expected `int` >= 1 - at `sphrpn.batch`"),
        (["--set=model.height=100"], "multiple of 16"),
        (["--set=repnet.negative=0.9"], "negative, 0.9, is above positive"),
        (["--set=model.backbone=resnet18.nothing"], "Invalid pretrained tag"),
        (["--set=seed"], "--set takes NAME=VALUE"),
        (["--recipe=huge"], "one of default, paper, small, tiny"),
        (["--devices=0"], "devices must be at least 1"),
        (["--precision=float16"], "float16 needs a GPU"),
    ],
)
def test_a_wrong_option_is_one_line(arguments, message, data, tmp_path):
    result = command("train", data, "--out", tmp_path / "run", *options({}), *arguments, status=1)
    (line,) = result.stderr.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


def test_eval_lists_every_missing_image_and_overwrites_nothing(data, brief, tmp_path):
    moved = shutil.copy(data, tmp_path)
    assert len(command("eval", brief, moved, status=1).stderr.splitlines()) == 1 + 8
    assert "exists already" in command("eval", brief, data, "--out", moved, status=1).stderr
    assert ".json" in command("eval", brief, data, "--out", tmp_path / "a.csv", status=1).stderr
    assert "not patch" in command("eval", brief, data, "--set=model.patch=64", status=1).stderr
    command("eval", brief, data, "--set=model.proposals=1", "--out", tmp_path / "found.json")
    assert 0 < len(sphgeom.read_labels(tmp_path / "found.json")) <= 8 * 3


def test_scoring_decodes_each_image_once_and_lists_all_that_are_damaged(
    data, tmp_path, monkeypatch
):
    truth = sphgeom.read_labels(shutil.copytree(data.parent, tmp_path / "set") / data.name)
    read, original = [], sphgeom.read_labeled
    monkeypatch.setattr(sphgeom, "read_labeled", lambda each: read.append(each) or original(each))
    reprcnn.detect_labeled(Brightness(), truth)
    assert read == list(truth.images)
    for image in truth.images[2::4]:
        os.truncate(image.path, 900)
    with pytest.raises(ValueError, match=r"(?s)has 2 problems.*000002.*000006"):
        reprcnn.detect_labeled(Brightness(), truth)


def test_eval_learns_that_it_cannot_write_before_it_loads_the_model(data):
    for option in (f"--out={data}/found.json", f"--plots={data}/plots"):
        assert "Not a directory" in command("eval", "nowhere", data, option, status=1).stderr


def change_config(change):
    def damage(folder):
        document = json.loads((folder / "config.json").read_text())
        change(document)
        (folder / "config.json").write_text(json.dumps(document))

    return damage


def change_weights(change):
    def damage(folder):
        change(tensors := {name: each.clone() for name, each in weights(folder).items()})
        write_tensors(tensors, folder / "model.safetensors")

    return damage


DAMAGE = {
    "format_version is 2, and this reprcnn reads up to 1": change_config(
        lambda config: config.update(format_version=2, novelty=1)
    ),
    "no config.json": lambda folder: (folder / "config.json").unlink(),
    "no model.safetensors": lambda folder: (folder / "model.safetensors").unlink(),
    "model.safetensors is damaged": lambda folder: os.truncate(folder / "model.safetensors", 9999),
    "lacks the setting expand": change_config(lambda config: config.pop("expand")),
    "`float` <= 1.0 - at `final_nms`": change_config(lambda config: config.update(final_nms=45)),
    "not 'hf-hub:a/b'": change_config(lambda config: config.update(backbone="hf-hub:a/b")),
    "classify.bias is (4,), not (2,)": change_config(lambda config: config.update(classes=["a"])),
    "lacks the tensor repnet.regress.bias": change_weights(lambda w: w.pop("repnet.regress.bias")),
    "not finite": change_weights(lambda w: w["repnet.regress.bias"].fill_(torch.nan)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_or_newer_model_is_refused_by_name(message, brief, tmp_path):
    folder = shutil.copytree(brief, tmp_path / "model", ignore=shutil.ignore_patterns("stages"))
    DAMAGE[message](folder)
    with pytest.raises(ValueError, match="model: the model cannot be loaded") as caught:
        reprcnn.load(folder)
    assert message in str(caught.value)


def test_every_experiment_runs_and_trains_each_stage_once(data, tmp_path, monkeypatch):
    fit, trained = runs.fit, []
    monkeypatch.setattr(runs, "fit", lambda *given: [trained.append(given[-1].name), fit(*given)])
    arguments = data, data.with_name("test.json"), "--out", tmp_path, *options(steps(2))
    printed = {name: command("experiment", name, *arguments).stdout for name in EXPERIMENTS}
    # SphRPN plain, spherical, with SphIoU and with the IoU loss; RepNet behind the last three.
    assert sorted(name[:6] for name in trained) == ["repnet"] * 3 + ["sphrpn"] * 4
    for name, rows in EXPERIMENTS.items():
        results = json.loads((tmp_path / f"results/test/{name}.json").read_text())
        assert [each["name"] for each in results] == [row.name for row in rows]
        assert all(row.name in printed[name] for row in rows)
        assert all(each["objects"] == 3 and each["protocol"] == "voc" for each in results)
    assert "71.9" in printed["table2"]
    assert (tmp_path / "results/test/latitude.png").exists()
    # Ten settings differ. Three differ only in how many proposals they allow.
    found = [sphgeom.read_labels(file).boxes.tobytes() for file in tmp_path.glob("detections/*")]
    assert len(found) == 10
    assert len(set(found)) >= 8

    monkeypatch.setattr(runs.Run, "model", None)
    again = command("experiment", "all", *arguments).stdout
    assert all(printed[name].partition("Results:")[0] in again for name in EXPERIMENTS)
    assert reprcnn.load(tmp_path).classes == ("blue", "green", "red")


def test_test_sets_of_one_name_keep_their_own_results(data, brief, tmp_path):
    run, test = shutil.copytree(brief, tmp_path / "run"), data.with_name("test.json")
    sphgeom.write_labels(sphgeom.read_labels(data), tmp_path / "test.json")
    for truth, name in ((test, "test"), (tmp_path / "test.json", "test-2"), (test, "test")):
        printed = command("experiment", "full", data, truth, "--out", run, *options(steps(2)))
        assert printed.stdout.endswith(f"{name}\n")
    tables = [json.loads(file.read_text()) for file in sorted(run.glob("results/*/full.json"))]
    assert [row["objects"] for [row] in tables] == [3, 8]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_tiny_overfits_on_a_gpu(precision, data, tmp_path):
    hardware = reprcnn.Hardware("cuda", devices=1, precision=precision)
    detector = reprcnn.load(train(data, tmp_path, {}, hardware=hardware), device="cuda")
    truth = sphgeom.read_labels(data)
    assert sphgeom.evaluate(truth, reprcnn.detect_labeled(detector, truth)).ap50 > 0.9
