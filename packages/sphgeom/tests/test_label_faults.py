"""Damaged label files, files past the limits, and writes that fail midway."""

import errno
import json
import os
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sphgeom
from sphgeom import LABEL_FORMATS, LabeledImage, Labels, read_labels, write_labels
from sphgeom.labels.formats import folders, records

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::sphgeom.LabelWarning"),
]
FOLDERS = ["360-indoor", "yolo", "voc"]
DEEP = "[" * 5000 + "]" * 5000
VALUES = [
    *'null true -1 0 0.5 360 1e9 1e308 -1e308 1e999 1e-320 NaN -Infinity "" "7" "nan" ".."'.split(),  # noqa: SIM905
    *("9" * 30, "9" * 400, "9" * 5000, '"\\u0000"', '"\\ud800"', f'"{"é" * 300}"', '"/"'),
    *("[]", "{}", "[[]]", "[1,2,3,4]", "[[1,2,3,4,5,6]]", '{"a":1}', "[" * 400 + "]" * 400, DEEP),
]
WORDS = [*(value.strip('"') for value in VALUES), '"', "\0", "\r", "<", "&x;", "*a", "x" * 140_000]


def sample(folder, box=(179, 20, 30, 15, 10), count=3):
    images = [
        LabeledImage(folder / "a.jpg", (90, 180), pose=(10, 0, 0)),
        LabeledImage(folder / "b.mp4", (60, 90), extent=(150, -40, -110, 50), frame=3, time=0.1),
        *(LabeledImage(folder / f"{n}.jpg", (90, 180)) for n in range(count - 2)),
    ]
    return Labels(
        images,
        ["car", "dog"],
        [0, 1],
        [0, 1],
        [box] * 2,
        scores=[0.5, 0.25],
        ignore=[True, False],
        track_ids=[1, 1],
    )


def seed_files(folder, format):
    """An export, with what only other tools write added to it."""
    write_labels(sample(folder), path := folder / "set", format)
    if format == "coco":
        content = json.loads(path.read_bytes())
        content["annotations"][0]["segmentation"] = [[170, 30, 180, 32, 175, 44]]
        for record, counts in zip(content["annotations"][1:], ([1, 3, 2], "132"), strict=True):
            record |= {"segmentation": {"size": [2, 3], "counts": counts}, "note": [1]}
        path.write_text(json.dumps(content))
    if format == "yolo":
        (path / "labels/0.txt").write_text("0 .45 .5 .5 .45 .55 .5 0.9\n1 .5 .5 .1 .1 .8\n")
    return path, sorted(each for each in (path, *path.rglob("*")) if each.is_file())


def with_a_changed_value(text, rng):
    document = json.loads(text)
    places = [(None, None, document)]
    for _, _, value in places:
        if isinstance(value, dict | list):
            keys = list(value) if isinstance(value, dict) else range(len(value))
            places += [(value, key, value[key]) for key in keys]
    parent, key, value = rng.choice(places[1:])
    if (chance := rng.random()) < 0.1:
        del parent[key]
    elif chance < 0.2 and isinstance(parent, list):
        parent.append(value)
    else:
        parent[key] = "<here>"
    return json.dumps(document).replace('"<here>"', rng.choice(VALUES)).encode()


def mutated(content, rng):
    chance, at = rng.random(), rng.randrange(len(content) + 1)
    if chance < 0.2:
        end = rng.choice([at + 1, at + 1, at + 9, max(0, at - 40), len(content)])
        return content[:at] + rng.randbytes(rng.randrange(2)) + content[end:]
    if content.startswith(b"{"):
        return with_a_changed_value(content, rng)
    word = rng.choice([*re.finditer(rb"[\w.-]+", content)])
    return content[: word.start()] + rng.choice(WORDS).encode() + content[word.end() :]


def read_and_convert(path, format, target):
    """Whatever is read can be written, or is refused by name; and what is written can be read."""
    try:
        labels = read_labels(path)
        write_labels(labels, target, format)
    except (ValueError, OSError) as error:
        return re.match(rf".*({re.escape(str(path))}|{re.escape(str(target))})", str(error))
    return len(read_labels(target, format).images) == len(labels.images)


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, format):
    (path, files), rng = seed_files(tmp_path, format), random.Random(0)
    for number in range(120):
        original = (file := rng.choice(files)).read_bytes()
        file.write_bytes(mutated(original, rng))
        assert read_and_convert(path, rng.choice(LABEL_FORMATS), tmp_path / f"{number}")
        file.write_bytes(original)


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_a_file_past_the_limit_is_refused_unread(tmp_path, format, monkeypatch):
    path, files = seed_files(tmp_path, format)
    monkeypatch.setattr(records, "MAX_BYTES", 50)
    with pytest.raises(ValueError, match=r"set: .*limit is"):
        read_labels(path, format)
    before = files[-1].read_bytes()
    with pytest.raises(ValueError, match=r"other: .*limit is"):
        write_labels(sample(tmp_path), tmp_path / "other", format)
    assert files[-1].read_bytes() == before
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("format", FOLDERS)
def test_a_folder_past_the_limit_is_refused(tmp_path, format, monkeypatch):
    path, _ = seed_files(tmp_path, format)
    monkeypatch.setattr(folders, "MAX_FILES", 2)
    with pytest.raises(ValueError, match="limit is 2 label files"):
        read_labels(path)
    with pytest.raises(ValueError, match="limit is 2 label files"):
        write_labels(sample(tmp_path), path, format)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_a_full_disk_is_named_and_changes_nothing(tmp_path, format):
    resource = pytest.importorskip("resource")
    write_labels(sample(tmp_path), tmp_path / "set", format)
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    # Room for each image's file, but not for an index or a file of them all.
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large: .*set") as caught:
            write_labels(sample(tmp_path, (179, 0, 9, 9), 200), tmp_path / "set", format)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "partial" not in str(caught.value)
    assert contents(tmp_path) == before


def fail_once_at(monkeypatch, stem, error):
    move, errors = Path.replace, [error]

    def failing(source, target):
        if target.stem == stem and errors:
            raise errors.pop()
        return move(source, target)

    monkeypatch.setattr(Path, "replace", failing)


@pytest.mark.parametrize("format", FOLDERS)
def test_ctrl_c_leaves_an_export_whole(tmp_path, format, monkeypatch):
    write_labels(sample(tmp_path, count=5), tmp_path, format)
    fail_once_at(monkeypatch, "a", KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        write_labels(new := sample(tmp_path, (170, 0, 20, 20)), tmp_path, format)
    back = read_labels(tmp_path)
    assert set(back.images) == set(new.images)
    np.testing.assert_allclose(back.boxes, new.boxes, atol=1)


@pytest.mark.parametrize("format", FOLDERS)
def test_a_failed_move_says_that_the_export_is_incomplete(tmp_path, format, monkeypatch):
    write_labels(sample(tmp_path), tmp_path, format)
    fail_once_at(monkeypatch, "a", OSError(errno.EIO, "Input/output error"))
    with pytest.raises(OSError, match="incomplete; write it again"):
        write_labels(sample(tmp_path, (170, 0, 20, 20)), tmp_path, format)
    for path in (tmp_path, next(tmp_path.rglob("a.*"))):
        with pytest.raises(ValueError, match="interrupted"):
            read_labels(path)


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
def test_a_killed_export_is_marked_and_the_next_clears_it_up(tmp_path):
    write_labels(sample(tmp_path), out := tmp_path / "out", "yolo")
    write_labels(new := sample(tmp_path, (170, 0, 20, 20)), tmp_path / "new.json")
    program = (
        "import os, sphgeom; from pathlib import Path; move = Path.replace\n"
        "Path.replace = lambda a, b: os.kill(os.getpid(), 9) if b.stem == 'a' else move(a, b)\n"
        "sphgeom.convert_labels('new.json', 'out', 'yolo')"
    )
    assert subprocess.call([sys.executable, "-c", program], cwd=tmp_path) == -signal.SIGKILL
    assert (out / "UNFINISHED-EXPORT").exists()
    with pytest.raises(ValueError, match="interrupted"):
        read_labels(out)
    write_labels(new, out, "yolo")
    np.testing.assert_allclose(read_labels(out).boxes, new.boxes, atol=0.01)
    assert sorted(each.name for each in out.iterdir()) == [".sphgeom-yolo", "data.yaml", "labels"]


def test_a_bad_target_is_refused_before_the_source_is_read(tmp_path):
    (source := tmp_path / "bad.json").write_text("{")
    with pytest.raises(NotADirectoryError, match=r"bad\.json"):
        sphgeom.convert_labels(source, source / "a.csv")
    with pytest.raises(ValueError, match="format must be"):
        sphgeom.convert_labels(source, tmp_path / "out", "kitti")


@pytest.mark.parametrize("part", ["labels", "data.yaml", "labels/a.txt"])
def test_converting_part_of_a_folder_does_not_overwrite_it(tmp_path, part):
    write_labels(sample(tmp_path), tmp_path, "yolo")
    with pytest.raises(ValueError, match="could overwrite"):
        sphgeom.convert_labels(tmp_path / part, tmp_path, "YOLO")
    assert len(sphgeom.convert_labels(tmp_path / part, tmp_path, "voc")) > 0


def test_no_part_of_a_folder_is_passed_over(tmp_path, monkeypatch):
    for folder in ("set/labels/train", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.txt").write_text("0 .5 .5 .1 .1")
    for link, target in (("val", "elsewhere"), ("same", "set/labels/train"), ("val/up", ".")):
        (tmp_path / "set/labels" / link).symlink_to(tmp_path / target)
    images = read_labels(tmp_path / "set").images
    assert [image.path.parent.name for image in images] == ["train", "val"]

    def forbidding(path, scan=os.scandir):
        if str(path).endswith("train"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scan(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", forbidding)
        with pytest.raises(PermissionError, match="train"):
            read_labels(tmp_path / "set")
