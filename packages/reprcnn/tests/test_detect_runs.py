"""Long runs of `reprcnn detect`: reruns, corrections, video, kills and several processes."""

import errno
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import reprcnn
import sphgeom
import stand_in
from reprcnn import folders, planning, results
from reprcnn.cli import app
from reprcnn.data.labeled import LabeledSet
from reprcnn.fingerprints import model_digest
from stand_in import Brightness, flat, longitudes, write_images, write_model
from video_files import av, steady, write_clip

TIMES = [0, 0.1, 0.45, 0.52, 0.6, 1.7, 1.9, 2.0, 2.2]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images("in", [10, 20, 30])
    write_model()


def seen_by(inputs="in", identity="brightness", **options):
    detector = Brightness(identity)
    assert reprcnn.detect_files(inputs, "out", model=detector, **options).errors == []
    return detector.seen


@pytest.fixture
def command(monkeypatch):
    """Runs `detect`. The result's `seen` is `None` if no model was loaded."""

    def run(*arguments):
        loaded = []
        monkeypatch.setattr(
            folders, "load", lambda *_, **__: loaded.append(Brightness()) or loaded[0]
        )
        arguments = ["detect", *arguments, "--model", "model", "--out", "out"]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        result.seen = loaded[0].seen if loaded else None
        return result

    return run


def edit(change, path=Path("out/labels.json")):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document, indent=2))


def move_first_box(document):
    document["annotations"][0]["bfov"][0] = -5


def clip(path="clip.mp4", times=TIMES, start=0, size=(16, 32), **options):
    """Frame `n` has the value `start + 10 n`, to within 1."""
    return write_clip(
        path, times, lambda n: flat(start + 10 * n, size), options={"qp": "0"}, **options
    )


def tens(values):
    return [round(value / 10) for value in values]


def test_a_rerun_skips_until_the_weights_the_settings_or_the_file_change(command):
    assert command("in").seen == [10, 20, 30]
    again = command("in")
    assert again.seen is None
    assert "already done: 3" in again.stdout
    assert "1 spot" in again.stdout
    write_model(weights="two")
    assert command("in").seen == [10, 20, 30]
    Path("model/config.json").write_text('{"proposals": 1}')
    assert command("in").seen == [10, 20, 30]
    before = Path("in/20.png").stat()
    sphgeom.write_image(flat(21), "in/20.png")
    os.utime("in/20.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    write_images("in", [40])
    assert command("in").seen == [21, 40]
    assert longitudes() == {"10": [10], "20": [21], "30": [30], "40": [40]}
    assert len(command("in", "--min-score", "0.6").seen) == 4
    assert len(command("in", "--min-score", "0.6", "--extent", "0", "-9", "90", "9").seen) == 4


def test_a_copy_of_the_whole_folder_is_still_done(tmp_path_factory, monkeypatch):
    seen_by()
    copy = tmp_path_factory.mktemp("elsewhere") / "copy"
    monkeypatch.chdir(shutil.copytree(".", copy, copy_function=shutil.copy))
    assert seen_by() == []


def test_a_detector_of_unknown_identity_is_never_skipped():
    assert seen_by(identity=None) == seen_by(identity=None) == [10, 20, 30]
    assert seen_by(identity=None, resume=True) == []


def test_a_loaded_model_is_known_by_its_tensors():
    from detection_support import save_tiny_model

    detector, twin = (reprcnn.load(save_tiny_model("detr", Path("tiny"))) for _ in range(2))
    assert model_digest(detector) == model_digest(twin)
    next(twin.network.model.parameters()).add_(1e-3)
    assert model_digest(detector) != model_digest(twin)


def test_resume_keeps_another_models_labels_and_says_so(command):
    command("in")
    write_model(weights="two"), write_images("in", [40])
    result = command("in", "--resume")
    assert result.seen == [40]
    assert "another model or minimum score made 3" in result.stderr


@pytest.mark.parametrize(
    "correction",
    [
        move_first_box,
        lambda document: document["annotations"].pop(0),
        lambda document: document["annotations"][0].pop("score"),
        lambda document: document["annotations"][0].update(ignore=1),
        lambda document: document["annotations"][0].update(note="checked"),
        lambda document: document["images"][0].update(pose=[90, 0, 0]),
    ],
)
def test_corrections_outlive_any_rerun(command, correction):
    def first_image():
        document = json.loads(Path("out/labels.json").read_text())
        return document["images"][0], [a for a in document["annotations"] if a["image_id"] == 1]

    command("in")
    edit(correction)
    corrected = first_image()
    write_model(weights="two"), sphgeom.write_image(flat(11), "in/10.png")
    for expected in ([20, 30], None):
        result = command("in")
        assert (result.seen, result.exit_code, first_image()) == (expected, 0, corrected)
        assert "corrected by hand: 1" in result.stdout
    edit(lambda document: document.update(images=[], annotations=[]))
    assert command("in").seen == [11, 20, 30]


def test_a_correction_made_during_a_run_is_kept():
    seen_by()
    detector = Brightness("other", lambda seen: seen or edit(move_first_box))
    reprcnn.detect_files("in", "out", model=detector)
    assert longitudes() == {"10": [-5], "20": [20], "30": [30]}


def test_labels_of_unknown_origin_are_copied_before_they_are_replaced():
    seen_by()
    Path("out/.origins").unlink()
    edit(move_first_box)
    before = Path("out/labels.json").read_bytes()
    assert seen_by(resume=True) == []
    with pytest.warns(sphgeom.LabelWarning, match="labels-before-1.json"):
        assert seen_by() == [10, 20, 30]
    assert [path.read_bytes() for path in Path("out").glob("labels-before*")] == [before]
    assert longitudes()["10"] == [10]


def test_a_lost_or_outdated_picture_is_drawn_without_the_model(command):
    command("in")
    before = {path.name: path.read_bytes() for path in Path("out").glob("*.jpg")}
    Path("out/20.jpg").unlink()
    edit(move_first_box)
    assert command("in").seen is None
    same = {path.name: path.read_bytes() == before[path.name] for path in Path("out").glob("*.jpg")}
    assert same == {"10.jpg": False, "20.jpg": True, "30.jpg": True}


def test_a_death_between_the_labels_and_the_ledger_is_no_correction(monkeypatch):
    seen_by()
    sphgeom.write_image(flat(11), "in/10.png")
    with monkeypatch.context() as patch:
        patch.setattr(results.json, "dumps", dying_at_the_ledger(json.dumps))
        with pytest.raises(SystemExit):
            seen_by()
    run = reprcnn.detect_files("in", "out", model=Brightness())
    assert (run.skipped, run.corrected, longitudes()["10"]) == (3, 0, [11])


def dying_at_the_ledger(dumps):
    return lambda value, **options: sys.exit() if "version" in value else dumps(value, **options)


def test_a_full_disk_ends_the_run_and_keeps_what_was_saved(command, monkeypatch):
    def full(_, path, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    command("in/10.png")
    write_images("in", range(40, 60))
    monkeypatch.setattr(sphgeom, "write_panorama", full)
    result = command("in")
    assert (result.exit_code, len(result.seen), list(longitudes())) == (1, 2, ["10", "20"])
    assert result.stderr == "error: out/20.jpg: No space left on device\n"


def test_a_picture_that_cannot_be_drawn_costs_no_labels(command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sphgeom, "draw_boxes", lambda *_: np.empty(2**60, np.uint8))
        assert command("in").stderr.count("not enough memory") == 3
    assert command("in").seen is None
    assert len(list(Path("out").glob("*.jpg"))) == 3


def test_a_result_that_a_power_cut_emptied_is_done_again(command):
    command("in/10.png")
    Path("out/.labels-1-a.json").touch()
    result = command("in")
    assert (result.seen, result.exit_code, list(Path("out").glob(".labels-*"))) == ([20, 30], 0, [])


def test_a_label_file_that_is_broken_for_a_while_fails_no_image():
    seen_by()
    path = Path("out/labels.json")
    whole = path.read_text()
    detector = Brightness("other", lambda seen: path.write_text("{" if len(seen) < 2 else whole))
    assert reprcnn.detect_files("in", "out", model=detector).errors == []
    assert seen_by(identity="other") == []


def test_a_correction_saved_while_the_file_is_being_merged_is_kept(monkeypatch):
    seen_by()
    write_images("in", [40])
    edits, in_order = [move_first_box], results._in_order

    def interrupted(*given):
        if edits:
            edit(edits.pop())
        return in_order(*given)

    monkeypatch.setattr(results, "_in_order", interrupted)
    seen_by()
    assert longitudes() == {"10": [-5], "20": [20], "30": [30], "40": [40]}


def test_labels_and_corrections_follow_files_that_are_moved(command):
    clip("in/clip.mp4"), shutil.copy("in/30.png", "in/twin.png")
    command("in", "--every=1")
    edit(move_first_box)
    before = longitudes()
    Path("in/10.png").rename("in/renamed.png"), Path("in").rename("archive")
    result = command("archive", "--every=1")
    assert (result.seen, result.stderr) == (None, "")
    assert "corrected by hand: 1" in result.stdout
    assert longitudes() == {"renamed": before.pop("10"), **before}
    assert all(image.path.exists() for image in sphgeom.read_labels("out/labels.json").images)


def test_labels_follow_when_their_folder_is_moved_or_linked(command):
    command("in")
    edit(move_first_box)
    Path("far/away").mkdir(parents=True), Path("out").rename("far/away/out")
    Path("out").symlink_to("far/away/out")
    assert command("in").seen is None
    assert longitudes("far/away/out/labels.json") == {"10": [-5], "20": [20], "30": [30]}
    assert all(image.path.exists() for image in sphgeom.read_labels("out/labels.json").images)


def test_a_touched_file_is_read_through_only_once(monkeypatch):
    seen_by()
    os.utime("in/10.png", (1, 1))
    read, file_digest = [], planning.file_digest
    monkeypatch.setattr(
        planning, "file_digest", lambda path: read.append(path) or file_digest(path)
    )
    assert (seen_by(), seen_by(), read) == ([], [], [Path("in/10.png")])


def test_a_file_that_changes_before_its_turn_gets_its_true_size():
    write_images("in", [40, 50])
    detector = Brightness(before=lambda seen: seen or sphgeom.write_image(big, "in/50.png"))
    big = flat(50, (32, 64))
    reprcnn.detect_files("in", "out", model=detector)
    assert seen_by() == [50]
    assert sphgeom.read_labels("out/labels.json").images[-1].size == (32, 64)


def test_labels_that_are_not_this_runs_are_told_of(command):
    command("in")
    edit(move_first_box)
    sphgeom.write_image(flat(11), "in/10.png"), Path("in/20.png").unlink()
    write_images("in", [40]), write_model(weights="two")
    mixed, changed, gone = command("in/10.png", "in/40.png").stderr.splitlines()
    assert "another model or minimum score made 2 " in mixed
    assert re.search(r"changed since their labels were corrected, .*10\.png$", changed)
    assert re.search(r"are gone, .*20\.png$", gone)
    assert longitudes() == {"10": [-5], "20": [20], "30": [30], "40": [40]}


def test_untouched_labels_that_were_exported_and_imported_are_no_correction(command):
    command("in")
    sphgeom.export_views("out/labels.json", "flat")
    sphgeom.write_labels(sphgeom.import_views("flat").labels, "out/labels.json")
    write_model(weights="two")
    assert command("in").seen == [10, 20, 30]


def test_too_many_images_are_refused_before_the_model_is_loaded(command, monkeypatch):
    monkeypatch.setattr(planning, "MOST_IMAGES", 4)
    assert command("in").exit_code == 0
    for arguments in (["in", str(clip())], ["clip.mp4"], ["clip.mp4", "--every=0"]):
        result = command(*arguments)
        assert (result.exit_code, result.seen) == (1, None)
        assert "and the limit is 4;" in result.stderr


def test_write_protected_labels_are_refused_before_the_model_is_loaded(command):
    command("in/10.png")
    Path("out/labels.json").chmod(0o444)
    result = command("in")
    assert (result.seen, result.stderr.count("write-protected")) == (None, 1)


def test_a_wrong_extent_is_one_line_for_all_files(command):
    assert len(command("in", "--extent", "0", "50", "9", "-50").stderr.splitlines()) == 1


def test_a_damaged_ledger_loses_nothing():
    seen_by()
    edit(move_first_box)
    files = {path: path.read_bytes() for path in map(Path, ("out/labels.json", "out/.origins"))}
    rng, ledger = np.random.default_rng(0), files[Path("out/.origins")].decode()
    for _ in range(12):
        start, end = sorted(rng.choice([i for i, c in enumerate(ledger) if c in '",:[]'], 2))
        for path in (*Path("out").glob("labels-before*"), *files):
            path.write_bytes(files[path]) if path in files else path.unlink()
        Path("out/.origins").write_text(ledger[: start + 1] + rng.choice(["", "7"]) + ledger[end:])
        with warnings.catch_warnings(action="ignore", category=sphgeom.LabelWarning):
            seen_by()
        assert [-5] in [longitudes(path)["10"] for path in Path("out").glob("labels*.json")]


def test_the_next_image_is_read_during_detection_but_not_all_of_them(monkeypatch):
    write_images("in", range(40, 60))
    read, second, leads, original = [], threading.Event(), [], sphgeom.read_labeled

    def reading(image):
        read.append(image)
        if len(read) == 2:
            second.set()
        return original(image)

    monkeypatch.setattr(sphgeom, "read_labeled", reading)
    detector = Brightness(
        before=lambda seen: leads.append(second.wait(9) and len(read) - len(seen))
    )
    reprcnn.detect_files("in", "out", model=detector)
    assert 2 <= leads[0] <= max(leads) <= 3


def test_a_video_has_its_frames_own_times(command):
    result = command(str(clip()), "--every", "0.5")
    images = sphgeom.read_labels("out/labels.json").images
    assert [(image.frame, image.time) for image in images] == [(0, 0), (3, 0.52), (5, 1.7), (7, 2)]
    assert tens(lon for [lon] in longitudes().values()) == [0, 3, 5, 7]
    assert "clip.mp4 (4 frames)" in result.stdout
    assert sphgeom.read_image_size("out/clip.jpg") == (16, 32)


def test_a_rerun_of_a_video_does_only_what_is_new(command):
    def drawn_times():
        with av.open("out/clip.mp4") as container:
            return [frame.time for frame in container.decode()]

    assert tens(command(str(clip()), "--video").seen) == [0, 5, 7]
    assert drawn_times() == [0, 1.7, 2]
    assert tens(command("clip.mp4", "--every", "0.5", "--video").seen) == [3]
    assert (list(longitudes()), drawn_times()) == ([0, 3, 5, 7], [0, 0.52, 1.7, 2])
    written = Path("out/clip.mp4").stat().st_mtime_ns
    assert command("clip.mp4", "--video").seen is None
    assert Path("out/clip.mp4").stat().st_mtime_ns == written
    clip(times=TIMES[:6], start=50)
    result = command("clip.mp4", "--video")
    assert (tens(result.seen), "drops 2 outdated frames" in result.stderr) == ([5, 10], True)
    assert (list(longitudes()), drawn_times()) == ([0, 5], [0, 1.7])


def test_a_folders_videos_are_taken_when_asked_for_or_alone(command):
    clip("in/a.mp4"), clip("clips/b.mp4")
    assert command("in").seen == [10, 20, 30]
    assert tens(command("in", "--every", "9").seen) == [0]
    assert tens(command("in", "--video").seen) == [5, 7]
    assert tens(command("clips").seen) == [0, 5, 7]


def test_a_stereo_video_and_one_that_is_cut_short(command):
    clip("stereo.mp4", size=(32, 32))
    whole = clip("cut.mp4", steady(18), movflags="faststart").read_bytes()
    Path("cut.mp4").write_bytes(whole[:-40])
    result = command("stereo.mp4", "cut.mp4", "--every", "0.2", "--video")
    first, second = result.stderr.splitlines()
    assert (result.exit_code, tens(result.seen)[:3]) == (1, [0, 5, 10])
    assert "--eye left" in first
    assert second.startswith("error: cut.mp4: the file is cut short after")
    assert Path("out/cut.mp4").exists()
    assert command("stereo.mp4", "--eye", "left").exit_code == 0


@pytest.mark.parametrize("options", [{"eye": "right"}, {"extent": sphgeom.WHOLE_SPHERE}])
def test_what_detect_wrote_can_be_scored_and_trained_on(options):
    sphgeom.write_image(flat(90, (20, 40 if "eye" in options else 30)), "still.png")
    seen_by([clip(size=(32, 32)), "still.png"], **options)
    truth = sphgeom.read_labels("out/labels.json")
    assert sphgeom.evaluate(truth, reprcnn.detect_labeled(Brightness(), truth)).ap == 1
    examples, rng = LabeledSet("out/labels.json"), np.random.default_rng(0)
    before = examples.check()
    values = [examples.example(index, rng).panorama.image[0, 0, 0] for index in (2, 0, 3, 1)]
    assert tens(values) == [7, 0, 9, 5]
    edit(lambda document: document["images"][0].update(frame=1))
    assert LabeledSet("out/labels.json").check() != before


def in_a_process(*launcher, **variables):
    arguments = [stand_in.__file__, "detect", "in", "--model=model", "--out=out", "--every=0"]
    command = [sys.executable, *launcher, *arguments, "--video"]
    environment = os.environ | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)


def test_a_rerun_after_a_kill(command):
    write_images("in", range(40, 50))
    assert in_a_process(KILL_AFTER="8").returncode == -9
    assert command("in").seen in (list(range(44, 50)), list(range(45, 50)))  # one was being saved
    assert longitudes() == {str(value): [value] for value in (10, 20, 30, *range(40, 50))}


def test_two_processes_share_a_folder_and_end_with_one_label_file(command):
    write_images("in/a", range(40, 50)), write_images("in/b", [40])
    write_clip("in/clip.mp4", steady(40), flat)
    Path("in/bad.jpg").write_text("not an image")
    sphgeom.write_image(
        np.random.default_rng(0).integers(0, 255, (64, 128), np.uint8), "in/cut.jpg"
    )
    Path("in/cut.jpg").write_bytes(Path("in/cut.jpg").read_bytes()[:-2000])
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    result = in_a_process("-m", "torch.distributed.run", "--nproc-per-node=2", *address)
    errors = [
        line.split(": ")[1] for line in result.stderr.splitlines() if line.startswith("error")
    ]
    assert (result.returncode, errors) == (1, ["in/bad.jpg", "in/cut.jpg"]), result.stderr
    assert result.stdout.count("Labels: ") == 1
    calls = [len(Path(f"calls-{rank}").read_text()) for rank in (0, 1)]
    assert sum(calls) == len(sphgeom.read_labels("out/labels.json").images) == 14 + 40
    assert [key for key in longitudes() if isinstance(key, int)] == list(range(40))
    assert len(list(sphgeom.list_frames("out/clip.mp4"))) == 40
    assert len(list(Path("out").glob("*.jpg"))) == 14
    assert [path.name for path in Path("out").glob("*.json")] == ["labels.json"]
    assert command("in", "--every=0", "--video").seen == []
