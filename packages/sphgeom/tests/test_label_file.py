"""The model in memory, and sphgeom's own label file."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from sphgeom import (
    LabeledImage,
    Labels,
    match_images,
    merge_labels,
    read_labels,
    write_labels,
)


def document():
    return {
        "info": {"sphgeom": 1, "year": 2026},
        "licenses": [{"id": 1, "name": "CC0"}],
        "images": [
            {"id": 2**40, "file_name": "a/café.jpg", "width": 64, "height": 32, "license": 1},
            {
                "id": 7,
                "file_name": "clip.mp4",
                "width": 60,
                "height": 20,
                "extent": [170, -10, -170, 10],
                "pose": [295, 1, 2],
                "frame": 0,
                "time": 0.0,
            },
            {"id": 8, "file_name": "empty.jpg"},
        ],
        "categories": [{"id": 9, "name": "車", "supercategory": "x"}, {"id": 3, "name": "unused"}],
        "annotations": [
            {"id": 5, "image_id": 7, "category_id": 9, "bfov": [179, -5, 20, 9, 0], "score": 0.0},
            {
                "id": 2**33,
                "image_id": 2**40,
                "category_id": 9,
                "bfov": [0.1, 90, 1 / 3, 179, -30],
                "iscrowd": 1,
                "ignore": 1,
                "track_id": 0,
                "notes": {"by": ["é", None]},
            },
        ],
    }


def saved(path, content):
    path.write_text(json.dumps(content))
    return path


def test_everything_survives_a_read_and_a_write(tmp_path):
    write_labels(read_labels(saved(tmp_path / "in.json", document())), tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_bytes()) == document()


def test_columns(tmp_path):
    labels = read_labels(saved(tmp_path / "in.json", document()))
    assert labels.image_index.tolist() == [1, 0]
    assert labels.names.tolist() == ["車", "車"]
    np.testing.assert_equal(labels.scores, [0, np.nan])
    assert labels.images[0].path == tmp_path / "a" / "café.jpg"
    assert labels.images[1].size == (20, 60)
    assert [(image.frame, len(part)) for image, part in labels.by_image()] == [
        (None, 1),
        (0, 1),
        (None, 0),
    ]


def test_writing_rebases_paths(tmp_path):
    write_labels(read_labels(saved(tmp_path / "in.json", document())), tmp_path / "x/y/out.json")
    images = json.loads((tmp_path / "x/y/out.json").read_bytes())["images"]
    assert images[0]["file_name"] == "../../a/café.jpg"


def test_paths_hold_when_the_output_folder_is_a_link(tmp_path):
    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far/away")
    (tmp_path / "a.jpg").touch()
    write_labels(Labels.for_image(tmp_path / "a.jpg"), tmp_path / "link/labels.json")
    name = json.loads((tmp_path / "link/labels.json").read_bytes())["images"][0]["file_name"]
    assert (tmp_path / "link" / name).samefile(tmp_path / "a.jpg")
    assert read_labels(tmp_path / "link").images[0].path == tmp_path / "a.jpg"


def test_a_file_name_that_is_not_unicode(tmp_path):
    write_labels(Labels.for_image(tmp_path / "caf\udce9.jpg"), tmp_path / "labels.json")
    assert read_labels(tmp_path / "labels.json").images[0].path.name == "caf\udce9.jpg"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    content = document()
    content["images"][0]["file_name"] = "a\\café.jpg"
    content["annotations"][0] |= {"image_id": "7", "bfov": ["179", "-5", "20", "9"], "score": "0"}
    content["annotations"][1] |= {"iscrowd": 1.0, "ignore": True, "category_id": 9.0}
    (tmp_path / "in.json").write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    write_labels(read_labels(tmp_path / "in.json"), tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_bytes()) == document()


@pytest.mark.parametrize(
    ("listing", "field", "value", "message"),
    [
        ("annotations", "image_id", 99, r"annotations\[1\].image_id is 99"),
        ("annotations", "category_id", 1, r"annotations\[1\].category_id is 1"),
        ("annotations", "bfov", [0, 120, 5, 5], r"annotations\[1\].bfov: lat is 120.*swapped"),
        ("annotations", "bfov", [0, 0, 180, 5], r"annotations\[1\].bfov: fov_x is 180"),
        ("annotations", "bfov", [0, 0, 5, np.nan], r"annotations\[1\].bfov: fov_y is nan"),
        ("annotations", "bfov", [0, 0, 5], r"annotations\[1\].bfov: expected array of length"),
        ("annotations", "bfov", [0, "x", 5, 5], r"annotations\[1\].bfov\[1\]: expected float"),
        ("annotations", "bfov", ..., r"annotations\[1\]: missing the field bfov"),
        ("annotations", "score", np.nan, r"annotations\[1\].score is nan"),
        ("annotations", "iscrowd", 2, r"annotations\[1\].iscrowd"),
        ("images", "id", 2**40, r"images\[1\].id is \d+, as is images\[0\].id"),
        ("images", "file_name", ..., r"images\[1\]: missing the field file_name"),
        ("images", "width", -4, r"images\[1\]: size"),
        ("images", "extent", [0, 50, 9, 10], r"images\[1\]: extent needs"),
        ("categories", "name", ..., r"categories\[1\]: missing the field name"),
    ],
)
def test_a_fault_is_named_by_file_record_and_field(tmp_path, listing, field, value, message):
    content = document()
    content[listing][1][field] = value
    if value is ...:
        del content[listing][1][field]
    with pytest.raises(ValueError, match=f"bad.json: {message}"):
        read_labels(saved(tmp_path / "bad.json", content))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ('{"images": [', "not valid JSON.*line 1"),
        ("[" * 100_000, "not valid JSON"),
        ('[{"image_id": 1, "bbox": [1, 2, 3, 4]}]', "never matched by id"),
        ('{"name": "x"}', "not a label file"),
        ('{"images": [], "Annotations": []}', "missing the field annotations"),
        ('{"info": {"sphgeom": 2}, "pictures": 1}', "version 2.*upgrade"),
    ],
    ids=range(7),
)
def test_a_malformed_file(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(ValueError, match=f"bad.json: .*{message}"):
        read_labels(tmp_path / "bad.json")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    labels = read_labels(path := saved(tmp_path / "labels.json", document()))
    with pytest.raises(ValueError, match="cannot hold"):
        write_labels(replace(labels, extras=[None, {"x": object()}]), path)
    assert json.loads(path.read_bytes()) == document()
    assert list(tmp_path.iterdir()) == [path]


def test_an_image_is_never_overwritten(tmp_path):
    with pytest.raises(ValueError, match="name of an image"):
        write_labels(Labels.for_image(tmp_path / "a.JPG"), tmp_path / "a.JPG")


def test_merging(tmp_path):
    first = Labels.for_image("a.jpg", [[0, 0, 1, 1], [1, 0, 1, 1]], ["car", "dog"], ids=[1, 2])
    other = Labels.for_image("b.jpg", [[2, 0, 1, 1]], ["dog"], [0.5], ids=[1])
    again = Labels.for_image(LabeledImage("a.jpg", (8, 16)), [[3, 0, 1, 1]], ["cat"])
    merged = merge_labels([first, other, again])
    assert merged.names.tolist() == ["car", "dog", "dog", "cat"]
    assert merged.image_index.tolist() == [0, 0, 1, 0]
    replaced = merge_labels([first, other, again], replace_images=True)
    assert replaced.boxes[:, 0].tolist() == [2, 3]
    assert replaced.images[0].size == (8, 16)
    write_labels(merged, tmp_path / "labels.json")
    assert read_labels(tmp_path / "labels.json").ids.tolist() == [1, 2, 3, 4]
    assert len(merge_labels([]).images) == 0


def test_merged_ids_that_differ_only_in_type_can_be_read_back(tmp_path):
    images = LabeledImage(tmp_path / "a.jpg", id=1), LabeledImage(tmp_path / "b.jpg", id="1")
    merged = merge_labels(Labels.for_image(image, [0, 0, 1, 1], "car") for image in images)
    write_labels(merged, tmp_path / "labels.json")
    assert read_labels(tmp_path / "labels.json").image_index.tolist() == [0, 1]


def test_parts_share_their_classes_and_merge_back():
    labels = merge_labels(Labels.for_image(f"{name}.jpg", [0, 0, 1, 1], name) for name in "abc")
    a, b, c = (part for _, part in labels.by_image())
    assert a.classes is c.classes
    other = Labels.for_image("d.jpg", [[0, 0, 1, 1]] * 2, ["d", "b"])
    assert merge_labels([c, other, a, b]).names.tolist() == ["c", "d", "b", "a", "b"]
    with pytest.raises(ValueError, match="class a is listed 2 times"):
        replace(a, categories=a.categories + a.categories[:1])


def test_selecting_and_renaming():
    labels = Labels.for_image("a.jpg", [[lon, 0, 1, 1] for lon in range(3)], ["a", "b", "c"])
    assert labels.select([2, 0]).names.tolist() == ["c", "a"]
    assert labels.select([]).boxes.shape == (0, 5)
    assert labels.rename({"a": "c"}).classes == ("c", "b")
    assert labels.rename({"a": "b", "b": "a"}).names.tolist() == ["b", "a", "c"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 0, 1, 1]], ["a", "b"]), "1 boxes but 2 names"),
        (([[0, 0, 1, 1]], ["a"], [1, 2]), "scores must have shape"),
        (([[0, 0, 1, 1]], ["a"], [np.inf]), "scores row 0"),
        (([[0, 91, 1, 1]], ["a"]), "row 0: lat"),
    ],
)
def test_bad_arrays(arguments, message):
    with pytest.raises(ValueError, match=message):
        Labels.for_image("a.jpg", *arguments)


def matched(paths, among):
    return match_images([*map(LabeledImage, paths)], [*map(LabeledImage, among)]).tolist()


def test_images_match_by_the_longest_unique_tail():
    among = ["/d/a/1.jpg", "/d/b/1.jpg", "/d/b/é.jpg"]
    assert matched(["/x/b/1.jpg", "/d/a/1.jpg", "/e\u0301.jpg", "/2.jpg"], among) == [1, 0, 2, -1]
    with pytest.raises(ValueError, match="ambiguous"):
        matched(["/x/c/1.jpg"], among)
    with pytest.raises(ValueError, match="both match"):
        matched(["/d/c/é.jpg", "/d/b/é.jpg"], among)


def test_frames_tell_images_apart():
    among = [LabeledImage("/d/clip.mp4", frame=frame) for frame in (0, 1)]
    sought = [LabeledImage("/x/clip.mp4", frame=frame) for frame in (1, 2, None)]
    assert match_images(sought, among).tolist() == [1, -1, -1]


def test_the_label_file_needs_no_heavy_library(tmp_path):
    program = (
        "import sys, sphgeom; sphgeom.write_labels(sphgeom.read_labels(sys.argv[1]), sys.argv[1]);"
        "print({'numba', 'shapely', 'matplotlib', 'PIL'} & set(sys.modules))"
    )
    path = saved(tmp_path / "labels.json", document())
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == "set()\n"


def test_a_web_address_is_not_rebased(tmp_path):
    image = {"id": 1, "file_name": "https://example.org/a/b.jpg"}
    document = {"info": {"sphgeom": 1}, "images": [image], "categories": [], "annotations": []}
    (tmp_path / "a.json").write_text(json.dumps(document))
    write_labels(read_labels(tmp_path / "a.json"), tmp_path / "elsewhere/b.json")
    (written,) = json.loads((tmp_path / "elsewhere/b.json").read_text())["images"]
    assert written["file_name"] == image["file_name"]
