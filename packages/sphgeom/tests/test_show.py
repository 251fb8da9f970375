"""The files that `sphgeom show` writes. test_show_browser.py opens them."""

import base64
import errno
import io
import json
import re
import shlex
import shutil
import webbrowser
from pathlib import Path

import av
import numpy as np
import PIL.Image
import pytest
from typer.testing import CliRunner

import sphgeom
from image_files import noise, save
from sphgeom.cli import app
from sphgeom.page.scripts import Scripts

BOXES = [[179, -5, 30, 20, 0], [20, 10, 24, 16, 0]]


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def labels_of(*images):
    parts = (sphgeom.Labels.for_image(each, BOXES, ["tv", "car"], [0.2, 0.9]) for each in images)
    return sphgeom.merge_labels(parts)


def read_page(path):
    """Each image's record, with its objects and its pixels."""
    index = json.loads(re.search(r'application/json">(.*?)</', Path(path).read_text("utf-8"))[1])

    def data(name):
        text = (Path(path).parent / index["folder"] / name).read_text()
        return json.loads(text.removeprefix("sphgeomData(").removesuffix(");\n"))

    lists = [objects for chunk in index["chunks"] for objects in data(chunk)]
    for image, objects in zip(index["images"], lists, strict=True):
        image["names"] = [index["classes"][kind]["name"] for kind, *_ in objects]
        image["boxes"] = [box for _, _, box, _ in objects]
        if image["picture"]:
            image["extent"], _, url = data(image["picture"])
            jpeg = base64.b64decode(url.partition(",")[2])
            image["pixels"] = np.asarray(PIL.Image.open(io.BytesIO(jpeg))).astype(int)
    return index["images"]


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).iterdir()}


@pytest.fixture(autouse=True)
def _street(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(Path("street.jpg"), noise(64, 128, 3))
    for name in ("labels.json", "detections.json"):
        sphgeom.write_labels(labels_of("street.jpg"), name)


def test_the_examples_in_help_run(monkeypatch, tmp_path):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    for example in re.findall(r"^ +sphgeom (show .*)$", run("show --help").stdout, re.M):
        run(example)
    assert opened == [(tmp_path / "shown/labels.html").as_uri()]
    assert read_page("shown/labels.html")[0]["names"] == ["car", "tv"]
    assert read_page("review.html")[0]["names"] == ["car"]


@pytest.mark.filterwarnings("ignore::sphgeom.LabelWarning")
@pytest.mark.parametrize("name", ["yolo", "voc", "coco", "csv", "pandora"])
def test_other_label_formats(name):
    target = {"yolo": "labels", "voc": "Annotations", "csv": "a.csv"}.get(name, "a.json")
    sphgeom.write_labels(labels_of("street.jpg"), target, name)
    (result,) = json.loads(run(f"show {target} --json").stdout)["results"]
    (image,) = read_page(result["output"])
    assert image["pixels"].shape == (64, 128, 3)
    boxes = [box for _, box in sorted(zip(image["names"], image["boxes"], strict=True))]
    assert sphgeom.paired_box_iou(boxes, BOXES[::-1]).min() > 0.6  # flat formats lose shape


@pytest.mark.parametrize("max_width", [8192, 500])
def test_deep_grey_and_large_images(max_width):
    ramp = np.add.outer(np.linspace(0, 0.5, 600), np.linspace(0, 0.5, 1200))
    save(Path("deep.png"), (ramp * 65535).astype(np.uint16))
    save(Path("float.tif"), ramp.astype(np.float32))
    save(Path("grey.jpg"), (ramp * 255).astype(np.uint8))
    labels = labels_of("deep.png", "float.tif", "grey.jpg")
    width = min(max_width, 1200)
    expected = np.add.outer(np.linspace(0, 127.5, width // 2), np.linspace(0, 127.5, width))
    for image in read_page(sphgeom.show_labels(labels, "a.html", max_width=max_width).path):
        assert np.abs(image["pixels"] - expected[..., None]).max() < 4


def test_bad_images_do_not_end_the_run(tmp_path):
    Path("cut.jpg").write_bytes(Path("street.jpg").read_bytes()[:-900])
    save(Path("photo.jpg"), (40, 30))
    sphgeom.write_labels(labels_of("gone.jpg", "cut.jpg", "photo.jpg", "street.jpg"), "labels.json")
    errors = run("show labels.json", 1).stderr.splitlines()
    images = read_page("shown/labels.html")
    causes = ["No such file", "cut short", "--extent"]
    for image, line, cause in zip(images[:3], errors, causes, strict=True):
        assert cause in image["error"]
        assert line == f"error: {tmp_path / image['name']}: {image['error']}"
    assert ["pixels" in image for image in images] == [False, False, False, True]
    assert all(image["names"] == ["car", "tv"] for image in images)
    assert tmp_path.name not in Path("shown/labels.html").read_text("utf-8")


def test_frames_of_a_video():
    with av.open("clip.mp4", "w") as video:
        stream = video.add_stream("mpeg4", rate=10, width=128, height=64)
        for number in range(12):
            pixels = np.full((64, 128, 3), 20 * number, np.uint8)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        video.mux(stream.encode())
    frames = [sphgeom.LabeledImage("clip.mp4", frame=n, time=n / 10) for n in (9, 99, 2)]
    page = sphgeom.show_labels(labels_of(*frames), "a.html")
    late, missing, early = read_page(page.path)
    assert late["name"] == "clip.mp4 · frame 9 · 0.90 s"
    assert [late["pixels"].mean(), early["pixels"].mean()] == pytest.approx([180, 40], abs=5)
    assert page.errors == ((frames[1], missing["error"]),)
    assert "no frame 99" in missing["error"]
    sphgeom.write_labels(labels_of(frames[0]), "labels.json")
    Path("moved").mkdir()
    shutil.move("clip.mp4", "moved")
    run("show labels.json moved")
    assert read_page("shown/labels.html")[0]["pixels"].mean() == pytest.approx(180, abs=5)


def test_extent_overrides_the_files():
    run("show labels.json")
    run("show labels.json --extent -40 -10 40 30")
    assert read_page("shown/labels.html")[0]["extent"] == [-40, -10, 40, 30]


def test_some_images_or_copies_of_them():
    sphgeom.write_labels(labels_of("old/a.jpg", "old/b.jpg", "old/c.jpg"), "labels.json")
    for name in ("c", "b", "other"):
        save(Path(f"new/{name}.jpg"), (16, 8))
    assert "other.jpg: it is not among" in run("show labels.json new", 1).stderr
    images = read_page("shown/labels.html")
    assert [(i["name"], i["error"], len(i["boxes"])) for i in images] == [
        ("b.jpg", None, 2),
        ("c.jpg", None, 2),
    ]


def test_a_rerun_redoes_only_what_changed():
    save(Path("b.bmp"), np.zeros((8, 16, 3), np.uint8))
    page = sphgeom.show_labels(labels_of("street.jpg", "b.bmp"), "a.html")
    (page.folder / "mine.js").write_text("mine")
    before, (_, old) = stamps(page.folder), read_page("a.html")
    save(Path("b.bmp"), np.full((8, 16, 3), 200, np.uint8))  # of the same size
    steps = []
    sphgeom.show_labels(
        labels_of("street.jpg", "b.bmp"), "a.html", progress=lambda *step: steps.append(step)
    )
    after, (_, new) = stamps(page.folder), read_page("a.html")
    assert steps == [(1, 2), (1, 2)]
    assert (new["pixels"] == 200).all()
    del before[old["picture"]], after[new["picture"]]
    assert before == after


def test_a_full_disk_ends_the_run_and_leaves_the_earlier_page(monkeypatch):
    run("show labels.json")

    def write(scripts, name, *_):
        raise OSError(errno.ENOSPC, "No space left on device", name)

    monkeypatch.setattr(Scripts, "write", write)
    assert "No space left" in run("show labels.json --max-width 32", 1).stderr
    assert read_page("shown/labels.html")[0]["pixels"].shape == (64, 128, 3)


def test_nothing_of_the_users_is_overwritten():
    Path("shown").mkdir()
    mine = [Path("shown/labels.html"), Path("mine.html"), Path("b_files")]
    for path in mine:
        path.write_text("mine")
    for _ in range(2):
        assert "labels-2.html" in run("show labels.json").stdout
    Path("other").mkdir()
    shutil.copy("labels.json", "other")
    assert "labels-3.html" in run("show other/labels.json street.jpg").stdout
    assert "is not overwritten" in run("show labels.json -o mine.html", 1).stderr
    assert "b_files: is a file" in run("show labels.json -o b.html", 1).stderr
    assert "must end in .html" in run("show labels.json -o street.jpg", 1).stderr
    with pytest.raises(ValueError, match=r"must end in \.html"):
        sphgeom.show_labels("labels.json", "labels.json")
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_no_images():
    assert read_page(sphgeom.show_labels(sphgeom.Labels(), "a.html").path) == []
