"""`reprcnn detect`: what it writes, what it refuses, and what it never loses."""

import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import reprcnn
import sphgeom
from detection_support import disc_detector, discs
from reprcnn import folders, results
from reprcnn.cli import app


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(folders, "model_digest", lambda _: "discs")
    monkeypatch.setattr(folders, "load", lambda *_, **__: disc_detector((128, 128)))
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture
def rarely_rewritten(monkeypatch):
    """As in a long run."""
    monkeypatch.setattr(results, "_SHORT_FILE", 0)
    monkeypatch.setattr(results, "_REWRITE_SHARE", 1e-9)


def scene(path, colour="red", **options):
    sphgeom.write_image(discs((colour, 180, 0, 40), **options), path)


def saved(path="detections/labels.json"):
    """Each image's path, with the names found in it."""
    return {
        image.path.relative_to(Path.cwd()).as_posix(): part.names.tolist()
        for image, part in sphgeom.read_labels(path).by_image()
    }


def test_a_folder_with_two_files_of_one_name(run):
    scene("trip/a/view.png"), scene("trip/b/view.png", "blue")
    result = run("detect", "trip")
    assert result.exit_code == 0
    assert saved() == {"trip/a/view.png": ["red"], "trip/b/view.png": ["blue"]}
    boxes = sphgeom.read_labels("detections/labels.json").boxes
    assert sphgeom.box_iou(boxes, [180, 0, 40, 40]).min() > 0.85
    for text in ("1 red", "1 blue", "view.jpg", "view-2.jpg", "labels.json"):
        assert text in result.stdout
    assert sphgeom.read_panorama("detections/view-2.jpg").size == (360, 720)


def test_bad_files_are_one_line_each_and_the_rest_are_done(run):
    scene("good.png"), scene("square.png", size=(300, 300)), scene("cut.jpg")
    Path("cut.jpg").write_bytes(Path("cut.jpg").read_bytes()[:-2000])
    Path("text.jpg").write_text("not an image")
    bad = ["missing.jpg", "square.png", "text.jpg", "cut.jpg"]
    result = run("detect", *bad, "good.png")
    assert result.exit_code == 1
    assert [line.split(": ")[1] for line in result.stderr.splitlines()] == bad
    assert "--extent" in result.stderr
    assert saved() == {"good.png": ["red"]}


def test_extent_and_min_score(run):
    scene("part.png", size=(200, 200), extent=(130, -50, -130, 50))
    extent = ["--extent", "130", "-50", "-130", "50"]
    assert run("detect", "part.png", *extent).exit_code == 0
    assert saved() == {"part.png": ["red"]}
    assert sphgeom.read_labels("detections/labels.json").images[0].extent == (130, -50, -130, 50)
    assert "nothing" in run("detect", "part.png", *extent, "--min-score", "0.99").stdout
    assert saved() == {"part.png": []}


def test_later_runs_add_and_resume_skips(run):
    scene("a.png"), scene("b.png", "blue")
    run("detect", "a.png")
    scene("a.png", "green")
    assert "already done: 1" in run("detect", ".", "--resume").stdout
    assert saved() == {"a.png": ["red"], "b.png": ["blue"]}
    run("detect", "a.png")
    assert saved() == {"a.png": ["green"], "b.png": ["blue"]}
    assert sorted(path.name for path in Path("detections").glob("*.jpg")) == ["a.jpg", "b.jpg"]


def test_an_input_is_not_overwritten(run):
    scene("a.jpg")
    before = Path("a.jpg").read_bytes()
    assert run("detect", "a.jpg", "--out", ".").exit_code == 0
    assert Path("a.jpg").read_bytes() == before


@pytest.mark.parametrize("kind", ["truth", "other"])
def test_a_label_file_that_is_not_detections_is_not_overwritten(run, kind):
    scene("a.png")
    sphgeom.write_labels(sphgeom.Labels.for_image("a.png", [0, 0, 9, 9], ["car"]), "labels.json")
    if kind == "other":
        Path("labels.json").write_text('{"mine": 1}')
    before = Path("labels.json").read_bytes()
    result = run("detect", "a.png", "--out", ".")
    assert (result.exit_code, Path("labels.json").read_bytes()) == (1, before)
    assert "choose another folder" in result.stderr


def test_a_missing_model_is_one_line():
    scene("a.png")
    result = CliRunner().invoke(app, ["detect", "a.png", "--model", "nowhere"])
    assert result.exit_code == 1
    [line] = result.stderr.splitlines()
    assert line.startswith("error: nowhere: ")


def test_an_interrupted_run_keeps_what_it_finished(rarely_rewritten, monkeypatch):
    for name in "abc":
        scene(f"{name}.png")
    detector = disc_detector((128, 128))
    answers = [detector.detect("a.png")] * 2

    def detect(*_, **__):
        if not answers:
            raise KeyboardInterrupt
        return answers.pop()

    monkeypatch.setattr(detector, "detect", detect)
    with pytest.raises(KeyboardInterrupt):
        reprcnn.detect_files(".", "detections", model=detector)
    assert saved() == {"a.png": ["red"], "b.png": ["red"]}


def one_result(name):
    return sphgeom.Labels.for_image(name, [0, 0, 9, 9], ["car"], [0.9]), results.Origin()


def test_what_a_killed_run_had_not_folded_in_is_recovered(rarely_rewritten):
    killed = results.LabelLog(Path("detections"))  # never closed
    for name in "abc":
        killed.add(*one_result(name))
    assert list(saved()) == ["a"]
    results.LabelLog(Path("detections")).entries()
    assert list(saved()) == ["a", "b", "c"]
    assert not list(Path("detections").glob(".labels-*"))


def test_a_short_runs_label_file_is_always_up_to_date():
    killed = results.LabelLog(Path("detections"))
    for name in "abc":
        killed.add(*one_result(name))
    assert list(saved()) == ["a", "b", "c"]


def test_runs_side_by_side_keep_each_others_results():
    with results.LabelLog(Path("detections")) as one, results.LabelLog(Path("detections")) as two:
        for log, name in zip([one, two, one, two], "abcd", strict=True):
            log.add(*one_result(name))
    assert list(saved()) == ["a", "b", "c", "d"]


def test_help_imports_nothing_heavy():
    code = "import sys, reprcnn.cli; print(*{'numpy', 'torch', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
