"""The synthetic sets, whose labels are checked against their pixels, and label files as data."""

import itertools
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import reprcnn
import sphgeom
from reprcnn._common.checks import DataSetError
from reprcnn._common.voc import read_voc
from reprcnn.data import labeled
from reprcnn.data.backgrounds import Background, Canvases
from reprcnn.data.coco_people import read_coco_people
from reprcnn.data.examples import Augmentation, upright
from reprcnn.data.labeled import LabeledSet
from reprcnn.data.synthesis import generator_of
from reprcnn.training.samples import Samples
from training_support import (
    COLOURS,
    lone_objects,
    shows,
    write_backgrounds,
    write_coco,
    write_voc,
)

CROWDED = [("red", (60, 40, 100, 80)), ("green", (102, 30, 150, 60)), ("blue", (30, 60, 58, 90), 1)]


def directions(mask):
    return sphgeom.from_pixels(np.argwhere(mask)[:, ::-1] + 0.5, mask.shape)


def grown(boxes, degrees):
    return boxes + np.array([0, 0, degrees, degrees, 0])


def sources(file):
    return {name for image in sphgeom.read_labels(file).images for name in image.extra["sources"]}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.fixture
def voc(tmp_path):
    return write_voc(tmp_path / "voc", {"train": lone_objects(9), "val": lone_objects(3)})


def small_set(voc, out, **options):
    return reprcnn.synthesize("voc360", voc, out, **{"train": 8, "val": 2, "test": 3} | options)


def test_voc360_boxes_are_tight_and_upright(voc, tmp_path):
    file = small_set(voc, tmp_path / "set", train=12, val=0, test=0)["train"]
    for image, labels in sphgeom.read_labels(file).by_image():
        pixels = sphgeom.read_image(image.path)
        mask, box = shows(pixels, labels.names[0]), sphgeom.box_mask(labels.boxes[0], (512, 1024))
        assert (mask & box).sum() > 0.9 * (mask | box).sum()
        assert labels.boxes[0, 4] == 0
        assert 29.9 < labels.boxes[0, 2:4].max() < 100.1


def test_every_object_in_a_crop_is_labelled_or_ignored(tmp_path):
    voc = write_voc(tmp_path / "voc", {"train": [CROWDED]})
    file = small_set(voc, tmp_path / "set", train=24, val=0, test=0, width=512)["train"]
    states = set()
    for image, labels in sphgeom.read_labels(file).by_image():
        pixels = sphgeom.read_image(image.path)
        states |= set(zip(labels.names, labels.ignore, strict=True))
        for name in COLOURS:
            if len(points := directions(shows(pixels, name))):
                boxes = grown(labels.boxes[labels.names == name], 2)
                assert sphgeom.box_contains(boxes, points).any(axis=0).mean() > 0.85
    assert {("blue", True), ("green", True), ("green", False), ("red", False)} <= states
    assert ("blue", False) not in states


def test_the_seed_alone_decides_the_set(voc, tmp_path, monkeypatch):
    made = []
    for name, seed, threads in (("a", 0, 1), ("b", 0, 3), ("c", 1, 1)):
        monkeypatch.setattr(sphgeom, "get_num_threads", lambda threads=threads: threads)
        small_set(voc, tmp_path / name, width=64, seed=seed)
        made.append(contents(tmp_path / name))
    assert made[0] == made[1] != made[2]


def test_no_photograph_or_background_is_in_two_splits(voc, tmp_path):
    year, backgrounds = voc / "VOCdevkit/VOC2012", write_backgrounds(tmp_path / "backgrounds", 3)
    # A test photograph is listed for training too, another is copied there, as is a background.
    with (year / "ImageSets/Main/train.txt").open("a") as listing:
        listing.write("VOC2012-val-0\n")
    shutil.copy(year / "JPEGImages/VOC2012-val-1.jpg", year / "JPEGImages/VOC2012-train-1.jpg")
    shutil.copy(backgrounds / "0.png", backgrounds / "copy.png")
    files = small_set(voc, tmp_path / "set", width=64, train=16, backgrounds=backgrounds)
    used = [sources(file) for file in files.values()]
    assert all(not a & b for a, b in itertools.combinations(used, 2))
    assert [len(each) for each in used] == [7 + 1, 1 + 1, 3 + 1]
    assert not {"VOC2012-train-1.jpg", "copy.png"} & set().union(*used)

    fresh, rng = generator_of(LabeledSet(files["train"])), np.random.default_rng(5)
    assert {name for i in range(len(fresh)) for name in fresh.example(i, rng).sources} == used[0]
    (backgrounds / "1.png").rename(backgrounds / "other.png")
    (backgrounds / "2.png").rename(backgrounds / "another.png")
    (year / "ImageSets/Main/train.txt").write_text("VOC2012-train-2\nVOC2012-train-3")
    with pytest.raises(ValueError, match="have changed since it was written"):
        generator_of(LabeledSet(files["train"]))


def test_the_papers_sets_are_the_default(tmp_path):
    write_voc(tmp_path, {"trainval": lone_objects(2), "test": lone_objects(3)[2:]}, "VOC2007")
    write_voc(tmp_path, {"trainval": lone_objects(5)[3:], "test": lone_objects(3)}, "VOC2012")
    for secret in tmp_path.rglob("VOC2012-test-[12].xml"):
        secret.unlink()
    files = small_set(tmp_path / "VOCdevkit", tmp_path / "set", val=0, width=64)
    assert sources(files["test"]) == {"VOC2007-test-0.jpg"}
    assert {name[:16] for name in sources(files["train"])} == {
        "VOC2007-trainval",
        "VOC2012-trainval",
    }


def test_coco_men_has_whole_people_who_hardly_overlap(tmp_path):
    coco, backgrounds = write_coco(tmp_path / "coco"), write_backgrounds(tmp_path / "backgrounds")
    options = {"backgrounds": backgrounds, "train": 24, "val": 2, "test": 2, "width": 512}
    files = reprcnn.synthesize("coco-men", coco, tmp_path / "set", **options)
    assert all(not a & b for a, b in itertools.combinations(map(sources, files.values()), 2))
    counts = set()
    for image, labels in sphgeom.read_labels(files["train"]).by_image():
        pixels, boxes = sphgeom.read_image(image.path), labels.boxes
        counts.add(len(boxes))
        assert np.triu(sphgeom.sph_iou(boxes, boxes), 1).max() < 0.1
        assert not shows(pixels, "blue").any()
        assert sphgeom.box_contains(grown(boxes, 2), directions(shows(pixels, "red"))).any(0).all()
        # A diamond fills half of its box.
        filled = shows(sphgeom.extract_views(pixels, boxes, (32, 32)), "red").mean(axis=(1, 2))
        assert filled == pytest.approx(0.55, abs=0.17)
    assert counts == {3, 4, 5, 6}


def test_people_already_in_a_background_are_ignored(tmp_path):
    image, box = np.zeros((128, 256, 3), np.uint8), (50, 20, 20, 30)
    image[sphgeom.box_mask(box, (128, 256))] = COLOURS["green"]
    sphgeom.write_image(image, tmp_path / "crowd.png")
    known = sphgeom.Labels.for_image(tmp_path / "crowd.png", [box, box], ["person", "dog"], [1, 1])
    sphgeom.write_labels(known, tmp_path / "known.json")
    options = {
        "backgrounds": tmp_path / "known.json",
        "train": 6,
        "val": 0,
        "test": 0,
        "width": 256,
    }
    files = reprcnn.synthesize(
        "coco-men", write_coco(tmp_path / "coco"), tmp_path / "set", **options
    )
    for image, labels in sphgeom.read_labels(files["train"]).by_image():
        points = directions(shows(sphgeom.read_image(image.path), "green"))
        assert labels.ignore.sum() == 1
        assert sphgeom.box_contains(grown(labels.boxes[labels.ignore], 4), points).all()


def test_all_of_a_videos_frames_are_backgrounds_of_one_split(voc, tmp_path):
    from video_files import steady, write_clip

    clips = [
        write_clip(
            tmp_path / f"{n}.mp4", steady(3), lambda k, n=n: np.full((16, 32, 3), n + k, "B")
        )
        for n in (50, 150)
    ]
    frames = [
        sphgeom.Labels.for_image(each) for clip in clips for each in sphgeom.list_frames(clip)
    ]
    sphgeom.write_labels(sphgeom.merge_labels(frames), known := tmp_path / "known.json")
    files = small_set(voc, tmp_path / "set", backgrounds=known, width=64, train=16, val=0, test=16)
    used = [sorted(name for name in sources(file) if ".mp4" in name) for file in files.values()]
    assert sorted(used) == [[f"{n}.mp4 frame {k}" for k in range(3)] for n in (150, 50)]


def test_a_backgrounds_objects_are_known_by_cocos_names_too(tmp_path):
    (path,) = write_backgrounds(tmp_path, 1).iterdir()
    names = "kite", "tv", "Person", "dining table", "couch", "potted plant", "motorcycle"
    boxes = np.array([[0, 0, 10 + row, 9, 0.0] for row in range(len(names))])
    canvases = Canvases([Background(sphgeom.LabeledImage(path), boxes, names)], (32, 64))
    classes = "diningtable", "motorbike", "person", "pottedplant", "sofa", "tvmonitor"
    drawn = canvases.draw(classes, np.random.default_rng(0))
    assert drawn.classes.tolist() == [5, 2, 0, 4, 3, 1]
    assert drawn.boxes[:, 2] == pytest.approx(boxes[1:, 2])
    assert drawn.ignored.all()


def test_a_year_without_its_labels_is_not_dropped_in_silence(tmp_path):
    write_voc(tmp_path, {"trainval": lone_objects(2)}, "VOC2007")
    write_voc(tmp_path, {"trainval": lone_objects(1)}, "VOC2012")
    shutil.rmtree(tmp_path / "VOCdevkit/VOC2012/Annotations")
    with pytest.warns(sphgeom.LabelWarning, match=r"VOC2012-trainval-0\.xml"):
        assert len(read_voc(tmp_path, ["trainval"])) == 2


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("<difficult>0", "<difficult>No", False),
        ("<difficult>0", "<difficult> TRUE ", True),
        ("<difficult>0", "<difficult>maybe", "<difficult> must be 0 or 1, not 'maybe'"),
        ("<width>160", "<width>0", "its <size> is 0×120"),
    ],
)
def test_a_voc_file_is_understood_or_named(before, after, expected, tmp_path):
    (file,) = write_voc(tmp_path, {"val": lone_objects(1)}).rglob("*.xml")
    file.write_text(file.read_text().replace(before, after))
    if isinstance(expected, bool):
        assert read_voc(tmp_path, ["val"])[0].objects[0].difficult == expected
    else:
        with pytest.warns(sphgeom.LabelWarning, match=f"{file.name}: {expected}"):
            assert read_voc(tmp_path, ["val"]) == []


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ('"person"', '"people"', "it has no category named person"),
        ("[[40, 10,", "[[10,", r"annotations\[0\]: a polygon .* has an x with no y"),
    ],
)
def test_a_coco_file_is_refused_with_its_cause(before, after, message, tmp_path):
    file = write_coco(tmp_path, 1) / "annotations/instances_val2017.json"
    file.write_text(file.read_text().replace(before, after))
    with pytest.raises(ValueError, match=f"{file.name}: {message}"):
        read_coco_people(tmp_path, ["val2017"])


def test_a_mutated_coco_file_is_read_or_refused_by_name(tmp_path):
    file = write_coco(tmp_path, 1) / "annotations/instances_val2017.json"
    tokens, rng = re.split(r"([][{},:])", file.read_text()), np.random.default_rng(0)
    odd = ["", "-1", "0", "1e308", '"nan"', '"inf"', "9" * 30, "null", "[]", "{}", '"\\u0000"']
    for _ in range(300):
        changes = dict(zip(rng.integers(len(tokens), size=2), rng.choice(odd, 2), strict=True))
        file.write_text("".join(changes.get(at, token) for at, token in enumerate(tokens)))
        try:
            photographs = read_coco_people(tmp_path, ["val2017"])
        except ValueError as error:
            photographs = []
            assert str(error).startswith(f"{file}: ")  # noqa: PT017
        assert all(np.isfinite(one.bounds).all() for each in photographs for one in each.objects)


@pytest.mark.parametrize(
    ("limit", "message"), [("MOST_CLASSES", "2 classes"), ("MOST_OBJECTS_IN_IMAGE", "2 objects")]
)
def test_too_much_to_train_on_is_refused_before_decoding(limit, message, tmp_path, monkeypatch):
    monkeypatch.setattr(labeled, limit, 1)
    labels = sphgeom.Labels.for_image(tmp_path / "none.jpg", [[0, 0, 9, 9]] * 2, ["a", "b"])
    sphgeom.write_labels(labels, tmp_path / "labels.json")
    with pytest.raises(ValueError, match=f"has {message}, and training takes 1 "):
        reprcnn.train(tmp_path / "labels.json", tmp_path / "run", recipe="tiny")


def test_bad_sources_are_named_and_left_out(voc, tmp_path):
    year = voc / "VOCdevkit/VOC2012"
    (year / "JPEGImages/VOC2012-train-0.jpg").write_bytes(b"nothing")
    (year / "Annotations/VOC2012-train-1.xml").write_text("<annotation>")
    (year / "Annotations/VOC2012-train-2.xml").unlink()
    sphgeom.write_image(np.zeros((160, 120, 3), np.uint8), year / "JPEGImages/VOC2012-train-3.jpg")
    with pytest.warns(sphgeom.LabelWarning, match=r"VOC2012-train-[0-3]\.") as caught:
        files = small_set(voc, tmp_path / "set", val=0, width=64)
    assert (len(caught), len(sources(files["train"]))) == (4, 5)


def test_sources_are_read_as_people_save_them(voc, tmp_path):
    year, coco = voc / "VOCdevkit/VOC2012", write_coco(tmp_path / "coco", 1)
    (year / "ImageSets/Main/val.txt").write_bytes(b"\xef\xbb\xbfVOC2012-val-0  1\r\n\r\n")
    (photograph,) = read_voc(year, ["val"])
    assert [(each.name, *each.bounds) for each in photograph.objects] == [("red", 50, 30, 90, 90)]
    file = coco / "annotations/instances_val2017.json"
    document = json.loads(file.read_text())
    document["annotations"][0] |= {"category_id": "1", "iscrowd": "0"}
    document["annotations"][2]["iscrowd"] = 1.0
    file.write_text(json.dumps(document), "utf-8-sig")
    (photograph,) = read_coco_people(coco, ["val2017"])
    assert [each.bounds.tolist() for each in photograph.objects] == [[10, 10, 70, 100]]


def test_synthesis_finishes_its_own_folder_and_touches_no_other(voc, tmp_path):
    files = small_set(voc, tmp_path / "set", width=64)
    whole = contents(tmp_path / "set")
    files["val"].unlink()
    small_set(voc, tmp_path / "set", width=64)
    with pytest.raises(ValueError, match="whose seed is 0, not 1"):
        small_set(voc, tmp_path / "set", width=64, seed=1)
    assert contents(tmp_path / "set") == whole
    with pytest.raises(ValueError, match="is not empty"):
        small_set(voc, voc, width=64)
    with pytest.raises(ValueError, match="has 2 panoramas or videos; each split needs its own"):
        small_set(voc, tmp_path / "new", backgrounds=write_backgrounds(tmp_path / "two", 2))
    with pytest.raises(ValueError, match=r"has no ImageSets/Main/tran\.txt"):
        small_set(voc, tmp_path / "new", train_sets=["tran"])


def test_a_set_is_not_finished_from_other_sources(voc, tmp_path):
    files = small_set(voc, tmp_path / "set", width=64)
    (held_out,) = sources(files["val"])
    files["val"].unlink()
    # Without it, val would take a photograph that train has used.
    next(voc.rglob(held_out)).unlink()
    with (
        pytest.warns(sphgeom.LabelWarning),
        pytest.raises(
            ValueError, match=r"train\.json: its photographs or backgrounds have changed"
        ),
    ):
        small_set(voc, tmp_path / "set", width=64)
    assert not files["val"].exists()


def test_a_wrong_plan_is_refused_before_anything_is_written(voc, tmp_path):
    backgrounds = write_backgrounds(tmp_path / "backgrounds")
    for options, message in (
        ({"backgrounds": backgrounds}, "its images would become backgrounds"),
        ({"val": 10**7}, "val must be from 0 to 1,000,000, not 10,000,000"),
        ({"width": 101}, "multiple of 2 - at `width`"),
    ):
        with pytest.raises(ValueError, match=message):
            small_set(voc, backgrounds / "set", **options)
    assert not (backgrounds / "set").exists()


def test_rolled_boxes_are_refitted_upright():
    boxes = np.array([[10, 0, 40, 10, 90], [10, 50, 20, 20, 33], [-170, 80, 40, 10, 180.0]])
    expected = [[10, 0, 10, 40, 0], [10, 50, 20, 20, 0], [-170, 80, 40, 10, 0]]
    np.testing.assert_allclose(upright(boxes), expected, atol=0.1)


def test_any_box_can_be_refitted():
    rng = np.random.default_rng(0)
    boxes = rng.uniform((-180, -90, 0, 0, -180), (180, 90, 180, 180, 180), (3000, 5))
    boxes[:2000, 2:4] = rng.choice([0, 1e-9, 4, 179, np.nextafter(180, 0)], (2000, 2))
    boxes[::7, 1] = 90
    fitted = upright(boxes)
    assert (
        sphgeom.box_contains(grown(fitted[:, :5].clip(max=(180, 90, 178, 178, 0)), 1), boxes[:, :2])
        .diagonal()
        .all()
    )


def test_augmentation_turns_mirrors_and_tilts_within_its_limit():
    rng = np.random.default_rng(0)
    turns = np.array([Augmentation().draw(rng) for _ in range(200)])
    assert 9 < np.degrees(np.arccos(turns[:, 2, 2])).max() <= 10
    assert 70 < (np.linalg.det(turns) < 0).sum() < 130
    assert np.histogram(sphgeom.from_vectors(turns[:, :, 0])[:, 0], 4, (-180, 180))[0].min() > 30


@pytest.mark.parametrize("full_resolution", [False, True])
def test_augmented_boxes_stay_on_their_objects(full_resolution, tmp_path):
    extent, box = (90, -45, -90, 45), (170, 10, 40, 30, 0)
    image = np.zeros((128, 256), np.uint16)
    image[sphgeom.box_mask(box, image.shape, extent=extent)] = 65535
    sphgeom.write_panorama(image, tmp_path / "part.png", extent=extent)
    labels = sphgeom.Labels.for_image(tmp_path / "part.png", [box], ["thing"], [0.9])
    sphgeom.write_labels(labels, tmp_path / "labels.csv", "csv")
    data = LabeledSet(tmp_path / "labels.csv")
    samples = Samples(data, Augmentation(), (128, 256), (0,), full_resolution)
    for sample in map(samples, range(6)):
        mask, held = sample.image[..., 0] > 127, sphgeom.box_mask(sample.truth.boxes[0], (128, 256))
        assert (mask & held).sum() > 0.8 * (mask | held).sum()
        assert sample.scene.panorama.extent == (extent if full_resolution else sphgeom.WHOLE_SPHERE)


def test_all_of_a_data_sets_problems_are_listed_together(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (32, 64, 3), dtype=np.uint8)
    for name in ("good", "cut", "flat-box"):
        sphgeom.write_image(noise, tmp_path / f"{name}.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-900])
    sphgeom.write_image(noise[:, :40], tmp_path / "phone.jpg")
    sphgeom.write_panorama(noise, tmp_path / "part.jpg", extent=(90, -20, 170, 20))
    names = "good", "cut", "missing", "phone", "part", "flat-box"
    labels = sphgeom.merge_labels(
        sphgeom.Labels.for_image(tmp_path / f"{name}.jpg", [0, 0, 9, 9 * ("-" not in name)], "car")
        for name in names
    )
    sphgeom.write_labels(labels, tmp_path / "labels.json")
    with pytest.raises(DataSetError, match="has 5 problems") as caught:
        reprcnn.train(tmp_path / "labels.json", tmp_path / "run", recipe="tiny")
    causes = "cut short", "No such file", "--extent", "outside the image's extent", "no area"
    for problem, name, cause in zip(caught.value.problems, names[1:], causes, strict=True):
        assert f"{name}.jpg" in problem
        assert cause in problem
    assert not (tmp_path / "run").exists()

    empty = replace(labels.select([]), images=labels.images[:1])
    sphgeom.write_labels(empty, tmp_path / "labels.json")
    with pytest.raises(DataSetError, match="it has no objects"):
        LabeledSet(tmp_path / "labels.json").check()
