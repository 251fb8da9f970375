"""What holds for every format, and the spherical ones and CSV in particular."""

import csv
import json
import warnings
from dataclasses import replace

import numpy as np
import pytest

from sphgeom import (
    LABEL_FORMATS,
    LabeledImage,
    Labels,
    LabelWarning,
    label_format,
    merge_labels,
    paired_box_iou,
    read_labels,
    write_labels,
)

pytestmark = pytest.mark.filterwarnings("ignore::sphgeom.LabelWarning")
SIZE = (2048, 4096)
NAMES = ["café", "自転車", 'a, "b"; c', "=1+1", "../x", "no", "007", "'q", "<a&b>", "# x: y", "-"]
FOLDERS = {"360-indoor": "b.json", "yolo": "labels/b.txt", "voc": "Annotations/b.xml"}


def one_each(folder, *stems, box=(10, 20, 30, 15), name="car"):
    images = (LabeledImage(folder / f"{stem}.jpg", SIZE) for stem in stems)
    return merge_labels(Labels.for_image(image, [box], [name]) for image in images)


def notes_of(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LabelWarning)
        call(*arguments)
    return " | ".join(str(each.message) for each in caught)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_names_images_and_boxes_survive(tmp_path, format):
    partial = LabeledImage(tmp_path / "p.jpg", (900, 1000), extent=(150, -40, -110, 50))
    images = [
        *(LabeledImage(tmp_path / "in" / f"{name}.png", SIZE) for name in NAMES[:5]),
        *(LabeledImage(tmp_path / name, SIZE) for name in ("u/1.jpg", "v/1.jpg", "v/1.png")),
        LabeledImage(tmp_path / "clip.mp4", SIZE, frame=3, time=0.1, pose=(10, 0, 0)),
        LabeledImage(tmp_path / "classes.jpg", (1000, 1000)),
        partial,
    ]
    boxes = [[539 - 0.5 * at, 5 * at - 30, 20, 12] for at in range(len(images))]
    labels = merge_labels(
        [
            *map(Labels.for_image, images, boxes, NAMES),
            Labels.for_image(LabeledImage(tmp_path / "empty.jpg", SIZE)),
        ]
    )
    assert notes_of(write_labels, labels, tmp_path / "out/set", format) == ""
    assert label_format(tmp_path / "out/set") == format
    assert [each.name for each in (tmp_path / "out").iterdir()] == ["set"]
    back = {image: part for image, part in read_labels(tmp_path / "out/set").by_image()}  # noqa: C416
    assert set(back) == set(labels.images)
    for image, part in labels.by_image():
        assert back[image].names.tolist() == part.names.tolist()
        assert (paired_box_iou(back[image].boxes, part.boxes) > 0.97).all()


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_labels_with_no_objects(tmp_path, format):
    write_labels(one_each(tmp_path, "a").select([]), tmp_path / "out", format)
    back = read_labels(tmp_path / "out")
    assert (len(back), back.images) == (0, one_each(tmp_path, "a").images)


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_whatever_is_lost_is_reported(tmp_path, format):
    labels = replace(
        one_each(tmp_path, "a", "b", box=(10, 20, 30, 15, 25)),
        scores=[0.5, 0.25],
        crowd=[True, False],
        ignore=[False, True],
        track_ids=[1, 1],
        extras=[{"colour": "red"}, None],
    )
    notes = notes_of(write_labels, labels, tmp_path / "out", format)
    back = read_labels(tmp_path / "out")
    kept = {
        "no roll": np.allclose(back.boxes[:, 4], 25),
        "no score": back.scores.tolist() == [0.5, 0.25],
        "no iscrowd": back.crowd[0],
        "no ignore": back.ignore[1],
        "no track_id": back.track_ids.tolist() == [1, 1],
        "colour": back.extras[0] == {"colour": "red"},
    }
    assert {loss: loss not in notes for loss in kept} == kept


@pytest.mark.parametrize("format", FOLDERS)
def test_an_export_replaces_the_last_and_nothing_else(tmp_path, format):
    out = tmp_path / "out"
    write_labels(one_each(tmp_path, "a", "b"), out, format)
    for name in ("notes.txt", "notes.json", "notes.xml"):
        (out / name).write_text('{"mine": 1}')
    write_labels(one_each(tmp_path, "a", "c", name="dog"), out, format)
    back = read_labels(out)
    assert [image.path.stem for image in back.images] == ["a", "c"]
    assert back.names.tolist() == ["dog", "dog"]
    assert len(list(out.glob("notes.*"))) == 3


@pytest.mark.parametrize("format", FOLDERS)
@pytest.mark.parametrize("stems", [("a",), ("a", "b")])
@pytest.mark.parametrize("whose", ["edited", "foreign"])
def test_a_users_labels_are_neither_lost_nor_mixed_in(tmp_path, format, stems, whose):
    write_labels(one_each(tmp_path, "a", "b"), tmp_path, format)
    if whose == "foreign":
        (tmp_path / f".sphgeom-{format}").unlink()
    else:
        with (tmp_path / FOLDERS[format]).open("a") as file:
            file.write("\n")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="did not write or that changed"):
        write_labels(one_each(tmp_path, *stems, box=(0, 0, 5, 5)), tmp_path, format)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("format", FOLDERS)
def test_an_export_shipped_with_its_images_finds_them(tmp_path, format):
    image = LabeledImage(tmp_path / "a.png", SIZE, extent=(-90, -30, 90, 60))
    write_labels(Labels.for_image(image, [0, 0, 9, 9], "car"), tmp_path / "set/out", format)
    (tmp_path / "set/out/images").mkdir()
    (tmp_path / "set/out/images/a.png").touch()
    moved = replace(image, path=tmp_path / "set/out/images/a.png")
    assert read_labels(tmp_path / "set").images == (moved,)


def test_an_index_cannot_name_files_outside_its_folder(tmp_path):
    write_labels(one_each(tmp_path, "a"), tmp_path / "out", "voc")
    index = tmp_path / "out/.sphgeom-voc"
    index.write_text(index.read_text().replace("Annotations/a.xml", "../a.xml"))
    with pytest.raises(ValueError, match="outside its folder"):
        write_labels(one_each(tmp_path, "b"), tmp_path / "out", "voc")


def test_an_unclear_path_says_why(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        read_labels(tmp_path / "absent")
    with pytest.raises(ValueError, match="no label files"):
        read_labels(tmp_path)
    (tmp_path / "prices.csv").write_text("a,b")
    with pytest.raises(ValueError, match=r"prices\.csv: its header lacks"):
        read_labels(tmp_path)
    with pytest.raises(ValueError, match="one of sphgeom, 360-indoor"):
        read_labels(tmp_path, "kitti")
    for format in ("yolo", "voc"):
        write_labels(one_each(tmp_path, "a"), tmp_path, format)
    with pytest.raises(ValueError, match="yolo and voc"):
        read_labels(tmp_path)
    assert len(read_labels(tmp_path, "voc")) == 1
    (tmp_path / "a.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(ValueError, match=r"a\.jpg: not a label file"):
        read_labels(tmp_path / "a.jpg")


def indoor_file(path, boxes):
    rows = [[0, 0, *np.radians(box[:2]).tolist(), *box[2:], "bed"] for box in boxes]
    path.write_text(json.dumps({"boxes": rows, "class": [3] * len(rows)}))


def test_360_indoor_is_wrapped_folded_and_capped(tmp_path):
    indoor_file(tmp_path / "a.json", [[-180.09, 5, 8, 8], [10, 90.09, 8, 4], [0, 0, 8, 304]])
    (tmp_path / "a.PNG").touch()
    with pytest.warns(LabelWarning, match="capped 1 box"):
        labels = read_labels(tmp_path)
    expected = [[179.91, 5, 8, 8, 0], [-170, 89.91, 8, 4, 0], [0, 0, 8, 179.99, 0]]
    np.testing.assert_allclose(labels.boxes, expected)
    assert labels.images == (LabeledImage(tmp_path / "a.PNG", (960, 1920)),)


def test_every_bad_file_of_a_folder_is_named(tmp_path):
    indoor_file(tmp_path / "a.json", [[0, 0, 8, 8], [0, 0, -8, 8]])
    indoor_file(tmp_path / "b.json", [[0, 2000, 8, 8]])
    with pytest.raises(ValueError, match=r"a.json: boxes\[1\]: fov_x.*b.json: boxes\[0\]: lat"):
        read_labels(tmp_path)


def test_all_real_360_indoor_boxes_load(real_data, tmp_path):
    table = np.load(real_data / "360-indoor/boxes.npy").astype(float)
    table = table[np.argsort(table[:, 0], kind="stable")]
    for rows in np.split(table, np.unique(table[:, 0], return_index=True)[1][1:]):
        indoor_file(tmp_path / f"{rows[0, 0]:05.0f}.json", rows[:, 2:].tolist())
    with pytest.warns(LabelWarning, match="capped 219 boxes"):
        assert len(read_labels(tmp_path)) == 89_148


def test_a_real_360_indoor_file_is_written_as_it_was(real_data, tmp_path):
    source = real_data / "360-indoor/image_00307.json"
    write_labels(read_labels(source), tmp_path, "360-indoor")
    ours, theirs = (json.loads(path.read_bytes()) for path in (tmp_path / source.name, source))
    assert ours["class"] == theirs["class"]
    for box, original in zip(ours["boxes"], theirs["boxes"], strict=True):
        assert box == pytest.approx(original)


def test_pandora_has_radians_and_an_anticlockwise_roll(tmp_path):
    write_labels(
        one_each(tmp_path, "a", box=(90, -45, 30, 15, 25)), path := tmp_path / "p", "pandora"
    )
    content = json.loads(path.read_bytes())
    assert content["annotations"][0]["bbox"] == pytest.approx([np.pi / 2, -np.pi / 4, 30, 15, 25])
    del content["annotations"][0]["bbox"][4]
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match="may be radians"):
        read_labels(path)
    np.testing.assert_allclose(read_labels(path, "pandora").boxes, [[90, -45, 30, 15, 0]])


def test_360vot_turns_clockwise_and_may_be_absent(tmp_path):
    def frame(*numbers):
        box = dict(zip(["clon", "clat", "fov_h", "fov_v", "rotation"], numbers, strict=True))
        return {"bfov": box | {"rotation": 0}, "rbfov": box}

    frames = [frame(5, 6, 20, 8, 30), frame(0, 0, 0, 0, 0), frame(0, 0, 100, 8, 0)]
    (tmp_path / "image").mkdir()
    (tmp_path / "label.json").write_text(json.dumps({f"{n}.jpg": f for n, f in enumerate(frames)}))
    with pytest.warns(LabelWarning, match="1 box of over 90°"):
        labels = read_labels(tmp_path)
    assert labels.boxes.tolist() == [[5, 6, 20, 8, -30], [0, 0, 100, 8, 0]]
    assert labels.image_index.tolist() == [0, 2]
    assert labels.images[1].path == tmp_path / "image/1.jpg"
    write_labels(labels, tmp_path / "out.json", "360vot")
    written = json.loads((tmp_path / "out.json").read_bytes())
    assert [each["rbfov"] for each in written.values()] == [each["rbfov"] for each in frames]
    with pytest.raises(ValueError, match="one object a frame"):
        write_labels(merge_labels([labels, labels]), tmp_path / "out.json", "360vot")


def test_csv_has_bearings_and_no_formulas(tmp_path):
    image = LabeledImage(tmp_path / "=a.jpg", pose=(295, 0, 0))
    names = ["=1+1", "@x", "+1", "\t=1", "1-2", " a\nb ", "12", "car"]
    labels = Labels.for_image(image, [[90, -5, 4, 4]] * len(names), names)
    write_labels(labels, tmp_path / "a.csv", "csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["class"] for row in rows] == [f"'{name}" for name in names[:6]] + names[6:]
    assert (rows[0]["file_name"], rows[0]["lat"], rows[0]["bearing"]) == ("'=a.jpg", "-5.0", "25.0")
    assert read_labels(tmp_path / "a.csv").names.tolist() == names


def test_csv_as_a_european_spreadsheet_saves_it(tmp_path):
    text = "Survey;;\r\n\r\nClass; File Name ;LON;lat;fov_x;fov_y;Who;\r\n"
    text += "car ;a.jpg;1,5;\u22122;3;4;me;\r\n;;;\r\n"
    (tmp_path / "a.CSV").write_bytes(text.encode("utf-8-sig"))
    labels = read_labels(tmp_path / "a.CSV")
    assert labels.boxes.tolist() == [[1.5, -2, 3, 4, 0]]
    assert (labels.classes, labels.extras.tolist()) == (("car",), [{"Who": "me"}])


def test_spellings_that_look_the_same_are_one_class(tmp_path):
    names = ["café b", "cafe\u0301\u00a0b", "Café b"]
    rows = "".join(f"a.jpg,{name},1,2,3,4\n" for name in names)
    (tmp_path / "a.csv").write_text(f"file_name,class,lon,lat,fov_x,fov_y\n{rows}", "utf-8")
    with pytest.warns(LabelWarning, match="differ in case"):
        assert read_labels(tmp_path / "a.csv").names.tolist() == ["café b", "café b", "Café b"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.jpg,car,1,x,3,4", "line 3: lat is 'x'"),
        ("a.jpg,car,1,95,3,4", "line 3: lat is 95"),
        ("a.jpg,car,1,2,3", "line 3: fov_y is missing"),
        ("a.jpg,,1,2,3,4", "line 3: class is blank"),
        (",car,1,2,3,4", "line 3: file_name is empty"),
        ("a.jpg,car,1,5,2,3,4", "line 3: it has 7 cells"),
        ('a.jpg,car,1,2,3,"4\nb.jpg,car,1,2,3,4', "line 3: .*quotation mark"),
        ("a.jpg,café,1,2,3,4", "save the file as UTF-8"),
    ],
)
def test_bad_csv(tmp_path, row, message):
    text = f"file_name,class,lon,lat,fov_x,fov_y\na.jpg,car,1,2,3,4\n{row}\n"
    (tmp_path / "a.csv").write_text(text, "cp1252")
    with pytest.raises(ValueError, match=f"a.csv: .*{message}"):
        read_labels(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        (",note", ',"5 inch\nb.jpg,car,1,2,3,4,', "line 2: .*quotation mark"),
        (",width,height", ",4.000,2.000", "line 2: width is '4.000'"),
        ("," * 1000, "", "line 1: .*1,000 columns"),
    ],
    ids=["open quote", "thousands", "columns"],
)
def test_csv_that_would_be_misread(tmp_path, columns, cells, message):
    text = f"file_name,class,lon,lat,fov_x,fov_y{columns}\na.jpg,car,1,2,3,4{cells}\n"
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_labels(tmp_path / "a.csv")


@pytest.mark.parametrize("format", FOLDERS)
def test_an_export_of_no_images_and_of_images_called_classes(tmp_path, format):
    write_labels(Labels(), tmp_path / "out", format)
    assert read_labels(tmp_path / "out").images == ()
    write_labels(one_each(tmp_path, "u/classes", "v/Classes"), tmp_path / "out", format)
    assert len(read_labels(tmp_path / "out")) == 2


def test_360vot_beside_another_folder_of_frames(tmp_path):
    (tmp_path / "image").mkdir()
    labels = merge_labels(Labels.for_image(tmp_path / name) for name in ("a.jpg", "image/b.jpg"))
    write_labels(labels, tmp_path / "label.json", "360vot")
    assert read_labels(tmp_path / "label.json").images == labels.images
