import json
import re
import shlex
import shutil
import threading
from pathlib import Path

import cv2
import numpy as np
import py360convert
import pytest
from typer.testing import CliRunner

import sphgeom
from image_files import noise, save, xmp
from sphgeom.cli import app

BOXES = [[179, -5, 30, 20, 0], [20, 40, 24, 16, 15]]
NAMES = ["[/b]car", "tv"]


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_json(line, status=0):
    return json.loads(run(f"{line} --json", status).stdout)


def write_labels(path, image="street.jpg", names=NAMES, scores=None, **columns):
    image = sphgeom.LabeledImage(image, (64, 128))
    sphgeom.write_labels(sphgeom.Labels.for_image(image, BOXES, names, scores, **columns), path)


def directions():
    centres = np.stack(np.meshgrid(np.arange(128), np.arange(64)), axis=-1) + 0.5
    return (127.5 + 127 * sphgeom.to_vectors(sphgeom.from_pixels(centres, (64, 128)))).astype("u1")


@pytest.fixture(autouse=True)
def _street(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(Path("street.jpg"), directions())
    write_labels("labels.json")
    write_labels("detections.json", names=[NAMES[0], "tvmonitor"], scores=[0.9, 0.3])


@pytest.mark.parametrize("command", ["view", "cubemap", "rotate", "draw", "convert", "eval"])
def test_the_examples_in_help_run(command):
    examples = re.findall(rf"^ +sphgeom ({command} .*)$", run(f"{command} --help").stdout, re.M)
    assert len(examples) == 2
    for example in examples:
        run(example)


def test_version():
    assert re.fullmatch(r"sphgeom \d\S+\n", run("--version").stdout)


def test_view_is_the_librarys():
    save(Path("deep.png"), image := noise(64, 128, dtype="uint16"))
    run("view deep.png --lon -170 --lat 20 --fov 60 --fov-y 40 --roll 5 --width 30 -o v.png")
    expected = sphgeom.extract_views(image, [-170, 20, 60, 40, 5], (19, 30))
    np.testing.assert_array_equal(sphgeom.read_image("v.png"), expected, strict=True)


def test_view_defaults_keep_sharpness_and_square_pixels():
    (result,) = run_json("view street.jpg")["results"]
    assert (result["output"], result["width"]) == (str(Path("views/street_lon0_lat0.jpg")), 41)
    (result,) = run_json("view street.jpg --width 40 --height 20")["results"]
    assert result["view"] == pytest.approx([0, 0, 90, 53.130102, 0])


def test_a_bad_file_ends_nothing():
    save(Path("in/[red]phone.jpg"), (40, 30))
    Path("in/cut.jpg").write_bytes(Path("street.jpg").read_bytes()[:900])
    shutil.copy("street.jpg", "in/z.JPG")
    result = run("view gone.jpg in --json", status=1)
    causes = ["gone.jpg: No such file", r"\[red]phone.jpg: .*--extent", "cut.jpg: .*cut short"]
    for line, cause in zip(result.stderr.splitlines(), causes, strict=True):
        assert re.match(f"error: .*{cause}", line)
    report = json.loads(result.stdout)
    assert (len(report["results"]), len(report["errors"])) == (1, 3)
    run("view 'in/[red]phone.jpg' --extent -20 -15 20 15")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("view street.jpg --fov 200", "fov_x is 200"),
        ("view street.jpg --fov 0", "fov_x is 0"),
        ("view street.jpg --extent 0 50 10 40", "south < north"),
        ("view street.jpg -o street.jpg", "never overwritten"),
        ("view street.jpg --lon 1 --lon 2 -o v.jpg", "name a folder"),
        ("view street.jpg -o labels.json", "is a file"),
        ("cubemap street.jpg --to-panorama", "street.jpg: "),
        ("rotate", "name the images"),
        ("rotate street.jpg --level", "street.jpg: .*pose"),
        ("rotate street.jpg --lon nan", "finite"),
        ("draw gone.json", "gone.json"),
        ("draw labels.json -o street.jpg", "never overwritten"),
        ("convert labels.json labels.json --to coco", "never overwritten"),
        ("convert labels.json . --to 360-indoor", "could overwrite"),
        ("convert labels.json street.jpg --to csv", "an image"),
        ("convert labels.json somewhere", "--to"),
        ("convert labels.json a.json --to nonsense", "nonsense"),
        ("eval labels.json street.jpg", "street.jpg"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(line, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert re.fullmatch(f"error: .*{cause}.*\n", run(line, status=1).stderr)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("layout", ["dice", "strip", "faces"])
def test_cubemap_there_and_back(layout):
    run(f"cubemap street.jpg --layout {layout} --format png")
    (result,) = run_json("cubemap cubemaps --to-panorama")["results"]
    assert Path(result["output"]) == Path("panoramas/street.png")
    difference = sphgeom.read_panorama(result["output"]).image - directions().astype(float)
    assert np.abs(difference).mean() < 2


def test_threads_change_neither_names_nor_results(monkeypatch):
    for index in range(9):
        save(Path(f"in/{index}/a.png"), noise(64 >> index % 3, 128 >> index % 3) + index)
    Path("in/4/a.png").write_text("damaged")
    reports = []
    for threads in (1, 4):
        monkeypatch.setattr(sphgeom, "get_num_threads", lambda count=threads: count)
        report = run_json("rotate in --lon 90", status=1)
        reports.append((report, {file: file.read_bytes() for file in Path("rotated").glob("a*")}))
        shutil.rmtree("rotated")
    assert len(reports[0][0]["results"]) == 8
    assert reports[0] == reports[1]


def test_an_interrupted_run_keeps_the_labels_of_what_it_finished(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("sphgeom.cli.running.say", interrupt)
    run("rotate --labels labels.json --lon 10", status=130)
    assert sphgeom.read_labels("rotated/labels.json").boxes[1, 0] == pytest.approx(30)


def test_a_lone_job_runs_where_ctrl_c_reaches_it(monkeypatch):
    def interrupted(*_, **__):
        assert threading.current_thread() is threading.main_thread()
        raise KeyboardInterrupt

    monkeypatch.setattr(sphgeom, "get_num_threads", lambda: 4)
    monkeypatch.setattr(sphgeom, "view_file", interrupted)
    assert run("view street.jpg", status=130).stderr == "interrupted\n"


def test_one_file_needs_no_list():
    assert sphgeom.view_file("street.jpg", (0, 0, 90, 90), "view.png", width=8) == [(8, 8)]
    assert sphgeom.to_cubemap_file("street.jpg", Path("cube.png")) == 32
    assert sphgeom.from_cubemap_file("cube.png", "back.png") == (64, 128)


def test_a_missing_face_is_named():
    run("cubemap street.jpg --layout faces")
    Path("cubemaps/street_up.jpg").unlink()
    (line,) = run("cubemap cubemaps --to-panorama", status=1).stderr.splitlines()
    assert "street_up.jpg: No such file" in line


@pytest.mark.parametrize("turn", ["--lon 100 --lat -30 --roll 20", "--level", "--north --lon 10"])
def test_rotate_keeps_boxes_on_their_objects(turn):
    save(Path("a.png"), directions(), xmp(PoseHeadingDegrees=40, PoseRollDegrees=25))
    write_labels("a.json", "a.png")
    run(f"rotate --labels a.json {turn}")
    turned = sphgeom.read_labels("rotated/labels.json")
    panorama = sphgeom.read_panorama(turned.images[0].path)
    assert np.abs(turned.boxes - BOXES).max() > 10
    assert turned.images[0].pose == pytest.approx(panorama.pose)
    before = sphgeom.extract_views(directions(), BOXES, (4, 4))
    after = sphgeom.extract_views(panorama, turned.boxes, (4, 4))
    np.testing.assert_allclose(after, before.astype(float), atol=3)
    np.testing.assert_allclose(
        sphgeom.bearings(turned.boxes[:, :2], panorama.pose),
        sphgeom.bearings(np.array(BOXES)[:, :2], (40, 0, 25)),
    )


def test_rotating_again_keeps_the_other_images_labels():
    shutil.copy("street.jpg", "other.jpg")
    write_labels("other.json", "other.jpg", extras=[{"bbox": [1, 2, 3, 4], "note": "x"}, None])
    parts = map(sphgeom.read_labels, ["labels.json", "other.json"])
    sphgeom.write_labels(sphgeom.merge_labels(parts), "labels.json")
    assert "left out: bbox" in run("rotate --labels labels.json --lon 10 -o .").stderr
    run("rotate street.jpg --labels labels.json --lon 30 -o .")
    turned = sphgeom.read_labels("labels-2.json")
    assert {image.path.name: part.boxes[1, 0].round() for image, part in turned.by_image()} == {
        "street-2.jpg": 50,
        "other-2.jpg": 30,
    }
    assert {"note": "x"} in turned.extras.tolist()
    assert sphgeom.read_labels("labels.json").boxes[1, 0] == 20


def test_draw():
    (result,) = run_json("draw detections.json --min-score 0.5 --format png")["results"]
    expected = sphgeom.draw_boxes(sphgeom.read_image("street.jpg"), BOXES[:1], NAMES[:1], [0.9])
    np.testing.assert_array_equal(sphgeom.read_image(result["output"]), expected)
    shutil.copy("street.jpg", "other.jpg")
    assert "other.jpg: it is not among" in run("draw labels.json .", status=1).stderr


def test_results_of_other_labels_are_not_replaced():
    outputs = [
        Path(run_json(line)["results"][0]["output"]).name
        for line in (
            "draw labels.json",
            "draw detections.json",
            "draw labels.json",
            "rotate --labels labels.json --lon 10",
            "rotate street.jpg --lon 20",  # would leave the turned labels on another image
        )
    ]
    assert outputs == ["street.jpg", "street-2.jpg", "street.jpg", "street.jpg", "street-2.jpg"]


def test_real_chart_is_not_mirrored_on_any_face(real_data):
    chart = real_data / "odd-panoramas/rgba_direction_chart.png"
    run(f"cubemap '{chart}' --face-size 128 --layout strip -o strip.png")
    small = cv2.resize(sphgeom.read_image(chart), (768, 384), interpolation=cv2.INTER_AREA)
    theirs = py360convert.e2c(small, 128, cube_format="list")
    for face, other in zip(np.hsplit(sphgeom.read_image("strip.png"), 6), theirs, strict=True):
        poses = [np.rot90(side, turns) for side in (face, face[::-1]) for turns in range(4)]
        assert np.argmin([np.abs(pose - other.astype(float)).mean() for pose in poses]) == 0


def test_convert_says_what_is_lost():
    result = run("convert detections.json voc --to voc --json")
    assert "roll" in " ".join(json.loads(result.stdout)["warnings"])
    assert re.search("^warning: .*roll", result.stderr, re.M)
    assert run_json("convert detections.json copy.json")["warnings"] == []


def test_eval():
    assert "OLD=NEW" in run("eval labels.json detections.json --rename tv", status=2).stderr
    assert run_json("eval labels.json detections.json")["ap"] == pytest.approx(0.5)
    line = "eval labels.json detections.json --rename tvmonitor=tv --protocol voc"
    assert "has a roll" in run(f"{line} --overlap sph_iou", status=1).stderr
    assert run_json(line)["ap"] == pytest.approx(1)
    assert re.search(r"\[/b]car +1 +100\.0", run(f"{line} --plots plots").stdout)
    assert len(list(Path("plots").glob("*.png"))) == 2
    assert "tvmonitor" in run("eval labels.json detections.json").output


def test_rotate_spares_labels_that_were_corrected_without_a_change_of_length():
    run("rotate --labels labels.json --lon 10")
    corrected = Path("rotated/labels.json").read_text().replace('"tv"', '"pc"')
    Path("rotated/labels.json").write_text(corrected)
    run("rotate --labels labels.json --lon 10")
    assert Path("rotated/labels.json").read_text() == corrected


def test_extent_places_flat_labels_in_every_command():
    # The middle of a 2:1 image, and a box a tenth as wide: the whole sphere would make it 36°.
    Path("street.txt").write_text("0 0.5 0.5 0.1 0.2\n")
    Path("classes.txt").write_text("car")
    box = [[60, 0, 12, 12, 0]]
    sphgeom.write_labels(sphgeom.Labels.for_image("street.jpg", box, "car", [1]), "found.json")
    extent = "--extent 0 -30 120 30"
    run(f"rotate --labels street.txt {extent}")
    assert sphgeom.read_labels("rotated/labels.json").boxes == pytest.approx(np.array(box))
    assert run_json(f"eval street.txt found.json {extent}")["ap"] == 1
    for labels, out in (("street.txt", "flat.png"), ("rotated/labels.json", "turned.png")):
        run(f"draw {labels} street.jpg {extent} --out {out}")
    assert (sphgeom.read_image("flat.png") == sphgeom.read_image("turned.png")).all()


def test_different_views_get_different_files():
    run("view street.jpg --lon 10.123451 --lon 10.123452")
    run("view street.jpg --fov-y 30")
    run("view street.jpg --fov-y 60")
    assert len(list(Path("views").glob("*.jpg"))) == 4
