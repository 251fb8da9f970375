import errno
import json
import shlex
import shutil
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from pycocotools.coco import COCO
from typer.testing import CliRunner

import sphgeom
from labelling_tools import (
    BACK,
    DOWN,
    FRONT,
    RIGHT,
    SIDE,
    TOOLS,
    UP,
    VIEWS,
    coco_text,
    cvat_coco,
    cvat_yolo,
    damaged,
    open_yolo,
    outline,
    put,
    roboflow_coco,
    roboflow_yolo,
    yolo_text,
)
from sphgeom.cli import app

pytestmark = pytest.mark.filterwarnings("error::sphgeom.LabelWarning")

OBJECTS = {
    "car": [10.123456789, -5.1, 20.2, 9.3, 0],
    "dining table": [45, -3, 30, 14, 0],  # cut by the front and the right views
    "seam": [179, 5, 16, 12, 0],
    "lamp": [33, 90, 24, 18, 0],
    "tilted": [-100, 12, 24, 10, 20],
    "speck": [-20, 20, 0.01, 0.02, 0],
    "wall": [-120, -40, 170, 110, 0],
    "twin": [-45, 10, 6, 12, 0],  # whole in the front and the left views
}


@pytest.fixture(autouse=True)
def _street(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sphgeom.write_image(np.zeros((32, 64, 3), np.uint8), "street.jpg")


def labelled(objects=OBJECTS, image=None):
    count = len(objects)
    return sphgeom.Labels.for_image(
        image or sphgeom.LabeledImage("street.jpg", (32, 64), pose=(295, 4, -2), extra={"by": "A"}),
        list(objects.values()),
        objects,
        np.linspace(0.1, 0.9, count),
        crowd=np.arange(count) == 1,
        ignore=np.arange(count) == 2,
        track_ids=[f"t{n}" for n in range(count)],
        ids=list(range(50, 50 + count)),
        extras=[{"colour": n, "bbox": [1, 2, 3, 4]} for n in range(count)],
        extra={"info": {"year": 2024}},
    )


def exported(labels=None):
    """The sheets by name, and the same lists by view."""
    sphgeom.export_views(labelled() if labels is None else labels, "flat", width=SIDE)
    sheets = open_yolo("flat")
    return sheets, list(sheets.values())


def imported(sheets, **options):
    return sphgeom.import_views("flat", cvat_coco(sheets, Path("back")), **options)


def find(sheet, name):
    return next(box for box in sheet if box[0] == name)


def remove(views, name):
    for sheet in views:
        sheet[:] = [box for box in sheet if box[0] != name]


def draw(views, name, box):
    for sheet, view in zip(views, VIEWS, strict=True):
        sheet.extend(filter(None, [outline(name, box, view)]))


def fates(result):
    return result.untouched, result.renamed, result.edited, result.added, result.deleted


def box_of(result, name):
    (box,) = result.labels.boxes[result.labels.names == name]
    return box


def iou(a, b):
    return sphgeom.box_iou(a, b).item()


def as_file(labels):
    sphgeom.write_labels(labels, "compared.json")
    return Path("compared.json").read_bytes()


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("name", ["car", "dining table", "seam", "lamp", "tilted"])
def test_the_flat_boxes_bound_what_the_pictures_show(name):
    sphgeom.write_image(sphgeom.box_mask(OBJECTS[name], (1024, 2048)), "street.jpg")
    sheets, views = exported(labelled({name: OBJECTS[name]}))
    assert any(views)
    for stem, sheet in sheets.items():
        y, x = np.nonzero(sphgeom.read_image(f"flat/images/{stem}.jpg")[..., 0] > 127)
        bounds = [x.min(), y.min(), x.max() + 1, y.max() + 1] if len(x) else []
        assert np.ravel([box[1:] for box in sheet]) * SIDE == pytest.approx(bounds, abs=1.5)


def test_coco_holds_the_same_boxes_as_yolo():
    sheets, _ = exported()
    sphgeom.export_views(labelled(), "coco", "coco", width=SIDE)
    coco = COCO("coco/annotations/instances_default.json")
    assert len(coco.imgs) == 6
    for number, image in coco.imgs.items():
        assert Path("coco/images", image["file_name"]).exists()
        listed = zip(coco.imgToAnns[number], sheets[image["file_name"][:-4]], strict=True)
        for annotation, (name, *corners) in listed:
            x, y, width, height = annotation["bbox"]
            assert coco.cats[annotation["category_id"]]["name"] == name
            assert np.divide([x, y, x + width, y + height], SIDE) == pytest.approx(
                corners, abs=1e-6
            )


@pytest.mark.parametrize("format", ["yolo", "coco"])
def test_an_export_comes_back_bit_for_bit(format):
    sphgeom.export_views(labelled(), "flat", format, fov=70, width=64)
    assert as_file(sphgeom.import_views("flat").labels) == as_file(labelled())


@pytest.mark.parametrize("tool", TOOLS)
def test_what_a_tool_does_to_the_files_changes_nothing(tool):
    result = sphgeom.import_views("flat", tool(exported()[0], Path("back")))
    assert (result.errors, result.views) == ((), 6)
    assert as_file(result.labels) == as_file(labelled())


@pytest.mark.parametrize("tool", TOOLS)
def test_corrections_in_every_tool(tool):
    sheets, views = exported()
    remove(views, "car")
    draw(views, "car", moved := [12, -3, 26, 12])
    remove(views, "dining table")
    find(views[BACK], "seam")[0] = "bed"
    draw(views, "cat", cat := [135, -5, 30, 20])
    result = sphgeom.import_views("flat", tool(sheets, Path("back")))
    assert fates(result) == (5, 1, 1, 1, 1)
    assert iou(box_of(result, "car"), moved) > 0.85  # a pixel of the smallest pictures is 0.9°
    assert iou(box_of(result, "cat"), cat) > 0.9
    assert box_of(result, "bed").tolist() == OBJECTS["seam"]
    labels = result.labels
    assert labels.ids.tolist() == [50, 52, 53, 54, 55, 56, 57, 58]
    assert labels.track_ids[[0, 1, -1]].tolist() == ["t0", "t2", None]
    assert labels.extras[:2].tolist() == [{"colour": 0}, {"colour": 2, "bbox": [1, 2, 3, 4]}]
    assert np.flatnonzero(np.isnan(labels.scores)).tolist() == [0, 1, 7]
    assert np.flatnonzero(labels.ignore).tolist() == [1]


@pytest.mark.parametrize(
    "box",
    [
        [20, 10, 12, 30],
        [-180, 0, 20, 10],
        [45, 0, 6, 6],  # whole in two views
        [135, 5, 60, 20],  # whole in none
        [45, 35, 30, 30],  # on the corner of three
        [0, 45, 20, 40],
        [0, 90, 30, 16],
        [90, -70, 20, 12],
        [0, 0, 150, 40],  # through a view
    ],
)
def test_a_new_object_becomes_one_box(box):
    sheets, views = exported(labelled({}))
    draw(views, "cat", box)
    assert iou(box_of(imported(sheets), "cat"), box) > 0.96


def tight_round_an_ellipse(name, box, view):
    turn = np.linspace(0, 2 * np.pi, 200)
    rim = sphgeom.view_to_sphere(1 + np.column_stack([np.cos(turn), np.sin(turn)]), box, (2, 2))
    xy = sphgeom.sphere_to_view(rim, view, (1, 1))
    return [name, *xy.min(axis=0), *xy.max(axis=0)]


@pytest.mark.parametrize("lamp", [[45, 70, 12, 12], [20, 65, 20, 12], [-120, 75, 9, 12]])
def test_a_box_drawn_tight_round_a_round_object_overhead(lamp):
    sheets, views = exported(labelled({"lamp": lamp}))
    views[UP][:] = [tight_round_an_ellipse(name, lamp, VIEWS[UP]) for name in ("lamp", "new")]
    result = imported(sheets)
    assert iou(box_of(result, "lamp"), lamp) > 0.75
    assert iou(box_of(result, "new"), lamp) > 0.75


def test_a_slip_of_the_mouse_does_not_lay_a_turned_box_on_its_side():
    sheets, views = exported(labelled({"post": (post := [-48, -62, 6, 16])}))
    flat = find(views[DOWN], "post")
    flat[1], flat[4] = flat[1] + 0.01, flat[4] + 0.01
    assert iou(box_of(imported(sheets), "post"), post) > 0.7


def test_an_edge_is_pulled_in_of_a_box_that_runs_far_past_the_view():
    sheets, views = exported(labelled({"floor": [-24, -20, 166, 46]}))
    (flat := find(views[FRONT], "floor"))[4] = 0.84
    after = sphgeom.boxes_to_view(box_of(imported(sheets), "floor"), VIEWS[FRONT], (1, 1))
    assert after[0] == pytest.approx(flat[1:], abs=0.01)


def test_neighbours_that_are_each_drawn_in_one_view_stay_apart():
    sheets, views = exported(labelled({}))
    views[FRONT].append(outline("person", [45, 0, 6, 16], VIEWS[FRONT]))
    views[RIGHT].append(outline("person", [58, 0, 30, 20], VIEWS[RIGHT]))
    assert imported(sheets).added == 2


def test_a_refitted_box_is_exported_as_it_was_drawn():
    rng = np.random.default_rng(0)
    sheets, views = exported(labelled({}))
    for number in range(40):
        corner, sides = rng.uniform(0.2, 0.55, 2), rng.uniform(0.08, 0.2, 2)
        views[number % 4].append([f"class {number}", *corner, *(corner + sides)])
    labels = imported(sheets).labels
    shutil.rmtree("flat")
    for before, after in zip(views, exported(labels)[1], strict=True):
        for name, *corners in before:
            assert find(after, name)[1:] == pytest.approx(corners, abs=0.1 / SIDE)


def test_neighbours_on_a_view_edge_stay_apart():
    sheets, views = exported(labelled({}))
    people = [[25, 0, 36, 20], [65, 0, 36, 20], [45, 20, 4, 9], [45, -20, 4, 9], [47, -21, 4, 9]]
    for box in people:
        draw(views, "person", box)
    draw(views, "coat", people[2])
    labels = imported(sheets).labels
    assert sorted(labels.names) == ["coat"] + ["person"] * 5
    assert sphgeom.box_iou(people, labels.boxes).max(axis=1).min() > 0.95


def test_an_object_drawn_round_the_horizon_is_capped():
    sheets, views = exported(labelled({}))
    for sheet in views[:3]:
        sheet.append(["fence", 0, 0.45, 1, 0.55])
    with pytest.warns(sphgeom.LabelWarning, match="capped 1 box"):
        box = box_of(imported(sheets), "fence")
    assert box[:3] == pytest.approx([90, 0, 179.99], abs=2)


@pytest.mark.parametrize(
    ("name", "view", "after"),
    [
        ("tilted", 3, [-98, 13, 28, 12, 20]),  # it keeps its roll
        ("seam", BACK, [-178, 5, 16, 12, 0]),
        ("lamp", UP, [33, 90, 28, 22, 0]),
        ("twin", FRONT, [-45, 10, 5, 8, 0]),  # the left view's untouched box is out of date
        ("dining table", FRONT, [42.5, -3, 35, 10, 0]),  # its far edge stays, out of sight
        ("dining table", FRONT, [38, -3, 16, 14, 0]),  # it no longer reaches the view's edge
    ],
)
def test_an_edit_in_one_view_wins(name, view, after):
    sheets, views = exported()
    find(views[view], name)[:] = outline(name, after, VIEWS[view])
    result = imported(sheets)
    assert fates(result) == (7, 0, 1, 0, 0)
    assert iou(box_of(result, name), after) > 0.96


def test_a_nudge_on_a_pole_does_not_spin_the_box():
    sheets, views = exported()
    lamp = find(views[UP], "lamp")
    lamp[1], lamp[3] = lamp[1] + 0.01, lamp[3] + 0.01
    box = box_of(imported(sheets), "lamp")
    assert outline("lamp", box, VIEWS[UP])[1:] == pytest.approx(lamp[1:], abs=1e-3)
    assert box[2:4] == pytest.approx([24, 18], abs=0.2)


def test_a_huge_box_can_be_pulled_in():
    sheets, views = exported(labelled({"wall": [50, 0, 140, 30]}))
    find(views[FRONT], "wall")[:] = outline("wall", [10, 0, 60, 30], VIEWS[FRONT])
    assert iou(box_of(imported(sheets), "wall"), [10, 0, 60, 30]) > 0.96


def test_an_edit_of_a_fragment_moves_its_own_edge_and_does_not_shrink_the_rest():
    sheets, views = exported(labelled({"sofa": [25, 0, 50, 20]}))
    find(views[RIGHT], "sofa")[:] = outline("sofa", [30, 0, 60, 8], VIEWS[RIGHT])
    with pytest.warns(sphgeom.LabelWarning, match="only where a small part.*sofa in street_01"):
        assert box_of(imported(sheets), "sofa") == pytest.approx([30, 0, 60, 20, 0], abs=1.5)


def test_a_piece_drawn_in_another_view_joins_its_object():
    sheets, views = exported(labelled({"tv": [30, 0, 22, 10], "bus": [-180 + 20, 0, 41, 20]}))
    assert not views[RIGHT]
    views[RIGHT].append(["tv", 0, 0.45, 0.02, 0.55])
    assert fates(imported(sheets)) == (2, 0, 0, 0, 0)
    remove(views, "tv")
    draw(views, "tv", [42, 0, 46, 10])
    result = imported(sheets)
    assert fates(result) == (1, 0, 1, 0, 0)
    assert iou(box_of(result, "tv"), [42, 0, 46, 10]) > 0.95


def test_an_object_deleted_from_only_some_views_is_kept():
    sheets, views = exported()
    remove([views[FRONT]], "dining table")
    with pytest.warns(sphgeom.LabelWarning, match="only some views.*dining table in street_01"):
        assert as_file(imported(sheets).labels) == as_file(labelled())


def test_an_object_made_smaller_leaves_a_view_without_a_warning():
    sheets, views = exported(labelled({"table": [45, -3, 30, 14]}))
    remove(views, "table")
    draw(views, "table", [34, -3, 10, 14])
    assert fates(imported(sheets)) == (0, 0, 1, 0, 0)


def test_people_drawn_in_place_of_a_crowd_are_no_crowd():
    sheets, views = exported(replace(labelled({"person": [0, 0, 30, 20]}), crowd=[True]))
    remove(views, "person")
    for lon in (-10, 0, 10):
        draw(views, "person", [lon, 0, 9, 20])
    assert imported(sheets).labels.crowd.tolist() == [False] * 3


def test_names_given_in_some_views():
    sheets, views = exported(labelled({"sofa": [30, 0, 50, 20]}))
    views[RIGHT][0][0] = "bed"
    assert imported(sheets).labels.names.tolist() == ["bed"]
    views[FRONT][0][0] = "bench"
    with pytest.warns(sphgeom.LabelWarning, match="overruled: bed in street_01"):
        assert imported(sheets).labels.names.tolist() == ["bench"]


def test_of_two_boxes_in_one_place_the_right_one_is_deleted():
    sheets, views = exported(labelled({"car": [0, 0, 9, 9], "truck": [0, 0, 9, 9]}))
    remove(views, "car")
    assert imported(sheets).labels.ids.tolist() == [51]


def test_the_smallest_and_largest_objects_can_be_deleted_and_unseen_ones_stay():
    with pytest.warns(sphgeom.LabelWarning, match="no view shows 1 object"):
        sheets, views = exported(labelled({**OBJECTS, "point": [0, 0, 0, 0, 0]}))
    _, x0, y0, x1, y1 = find(views[FRONT], "speck")
    assert (x1 - x0, y1 - y0) == pytest.approx((4 / SIDE, 4 / SIDE), abs=1e-4)
    with pytest.warns(sphgeom.LabelWarning, match=r"every box is gone from 1 image.*street\.jpg"):
        assert imported({stem: [] for stem in sheets}).labels.names.tolist() == ["point"]


def test_views_that_do_not_come_back():
    sheets, views = exported()
    remove(views, "car")
    del sheets[list(sheets)[UP]]
    with pytest.warns(sphgeom.LabelWarning, match="1 view, such as street_04.*are kept"):
        assert fates(imported(sheets)) == (7, 0, 0, 0, 1)
    assert fates(imported(sheets, missing="keep")) == (7, 0, 0, 0, 1)
    assert "lamp" not in imported(sheets, missing="empty").labels.names


def test_a_label_file_deleted_from_beside_its_picture_was_emptied():
    sheets, _ = exported()
    Path(f"flat/labels/{list(sheets)[UP]}.txt").unlink()
    with pytest.warns(sphgeom.LabelWarning, match="count as deleted"):
        assert sphgeom.import_views("flat").deleted == 1
    assert sphgeom.import_views("flat", missing="keep").deleted == 0
    with pytest.warns(sphgeom.LabelWarning, match="are kept"):
        assert sphgeom.import_views("flat", "flat/labels").deleted == 0


def test_labelimg_replaces_the_class_list_and_saves_one_file():
    sheets, views = exported()
    names = ["dog", "person", "cat", "lamp"]
    views[UP].append(["cat", 0.1, 0.4, 0.2, 0.5])
    put(Path("flat/labels/classes.txt"), "\n".join(names))
    put(Path(f"flat/labels/{list(sheets)[UP]}.txt"), yolo_text(views[UP], names, SIDE))
    with pytest.warns(sphgeom.LabelWarning, match="keep their old meaning"):
        assert sphgeom.import_views("flat").labels.names.tolist() == [*OBJECTS, "cat"]


def test_labelimgs_list_of_the_same_length_renames_nothing():
    sheets, views = exported(labelled({"car": [0, 0, 9, 9], "bus": [180, 0, 9, 9]}))
    views[FRONT].append(["cat", 0.1, 0.4, 0.2, 0.5])
    put(Path("flat/labels/classes.txt"), "car\ncat\n")
    put(
        Path(f"flat/labels/{next(iter(sheets))}.txt"), yolo_text(views[FRONT], ["car", "cat"], SIDE)
    )
    with pytest.warns(sphgeom.LabelWarning, match="keep their old meaning"):
        assert sphgeom.import_views("flat").labels.names.tolist() == ["car", "bus", "cat"]


def test_one_view_saved_beside_its_picture_deletes_nothing_from_the_others():
    sheets, views = exported()
    put(Path(f"flat/images/{next(iter(sheets))}.txt"), yolo_text(views[FRONT], list(OBJECTS)))
    with pytest.warns(sphgeom.LabelWarning, match="are kept"):
        assert sphgeom.import_views("flat", "flat/images").untouched == 8


def test_class_names_that_a_line_of_text_cannot_hold():
    labels = labelled({name: [20 * n, 0, 9, 9] for n, name in enumerate(["", "a\nb", "a b", " c"])})
    exported(labels)
    assert as_file(sphgeom.import_views("flat").labels) == as_file(labels)


def test_a_tools_list_of_classes_is_found_and_its_loss_is_noticed():
    cvat_yolo(exported()[0], Path("back"))
    with zipfile.ZipFile("windows.zip", "w") as archive:
        for file in Path("back").rglob("*.*"):
            archive.writestr("\\".join(file.parts), file.read_bytes())
    for returned in ("back/obj_train_data", "windows.zip"):
        assert sphgeom.import_views("flat", returned).untouched == 8
    Path("back/obj.names").unlink()
    with pytest.warns(sphgeom.LabelWarning, match="numbered them otherwise"):
        sphgeom.import_views("flat", "back")


def test_boxes_uploaded_twice_count_once():
    sheets, views = exported()
    draw(views, "cat", [45, 20, 20, 10])
    with pytest.warns(sphgeom.LabelWarning, match="exactly on another"):
        assert fates(imported({k: 2 * v for k, v in sheets.items()})) == (8, 0, 0, 1, 0)


def test_two_people_correct_different_views_of_one_export():
    sheets, _ = exported()
    hers, his = (list(map(list, sheets.values())) for _ in range(2))
    remove(hers, "car")
    draw(his, "cat", [90, 20, 9, 9])
    returned = [
        tool(dict(zip(sheets, views, strict=True)), Path(tool.__name__))
        for tool, views in ((cvat_yolo, hers), (roboflow_coco, his))
    ]
    assert fates(sphgeom.import_views("flat", returned)) == (7, 0, 0, 1, 1)
    draw(his, "cat", [0, 20, 9, 9])
    roboflow_coco(dict(zip(sheets, his, strict=True)), returned[1])
    with pytest.warns(sphgeom.LabelWarning, match="left views as they were"):
        assert "have different boxes" in sphgeom.import_views("flat", returned).errors[0]


def test_a_list_of_the_images_beside_the_labels_deletes_nothing():
    sheets, _ = exported()
    put(Path("back/annotations/images.json"), coco_text({stem: [] for stem in sheets}))
    with pytest.raises(ValueError, match="have different boxes"):
        imported(sheets)


def test_corrections_that_are_not_read_are_named():
    sheets, views = exported()
    Path(f"flat/labels/{list(sheets)[UP]}.txt").write_text("")
    remove(views, "car")
    returned = cvat_yolo(sheets, Path("back"))
    with pytest.warns(sphgeom.LabelWarning, match="changes to 1 view in the export's own"):
        assert sphgeom.import_views("flat", returned).deleted == 1
    assert sphgeom.import_views("flat", [returned, "flat"]).deleted == 2
    shutil.move(returned, "flat")
    put(Path("flat/annotations.xml"), f'<image name="{next(iter(sheets))}.jpg"/>')
    put(Path("flat/tasks.json"), json.dumps([{"image": stem} for stem in sheets]))
    with pytest.warns(sphgeom.LabelWarning, match="did not read 3 files"):
        sphgeom.import_views("flat")


def test_another_panorama_of_the_same_name_does_not_take_the_boxes():
    sheets, views = exported(labelled({}))
    draw(views, "cat", [0, 0, 9, 9])
    sphgeom.write_image(np.full((32, 64, 3), 90, np.uint8), "other/street.jpg")
    shutil.rmtree("flat")
    exported(sphgeom.Labels.for_image("other/street.jpg"))
    with pytest.raises(ValueError, match="that this export did not make"):
        imported(sheets)


def test_the_default_result_replaces_only_that_of_the_same_files():
    def output(line="import flat"):
        return json.loads(run(f"{line} --json").stdout)["output"]

    sheets, _ = exported()
    assert [output(), output()] == ["corrected.json"] * 2
    first = Path("corrected.json").read_bytes()
    assert output(f"import flat {cvat_coco(sheets, Path('back'))}") == "corrected-2.json"
    shutil.rmtree("flat")
    exported(labelled({"cat": [0, 0, 9, 9]}))
    assert output() == "corrected-3.json"
    assert Path("corrected.json").read_bytes() == first


@pytest.mark.parametrize("name", ["data.yaml", "classes.txt", "labels/classes.txt"])
def test_a_class_renamed_in_any_list(name):
    exported()
    put(file := Path("flat", name), file.read_text().replace("car", "van"))
    assert sphgeom.import_views("flat").labels.names.tolist() == ["van", *list(OBJECTS)[1:]]


@pytest.mark.parametrize("listing", [None, "names: ['0', '1', '2', '3', '4', '5', '6', '7']"])
def test_files_without_class_names_use_the_exports(listing):
    for stem, sheet in exported()[0].items():
        put(Path(f"back/{stem}.txt"), yolo_text(sheet, list(OBJECTS)))
    if listing:
        put(Path("back/data.yaml"), listing)
    assert as_file(sphgeom.import_views("flat", "back").labels) == as_file(labelled())


@pytest.mark.parametrize("format", ["yolo", "coco"])
def test_a_tools_files_unpacked_into_the_export(format):
    sheets, views = exported()
    shutil.rmtree("flat")
    sphgeom.export_views(labelled(), "flat", format, width=SIDE)
    remove(views, "car")
    roboflow_yolo(sheets, Path("flat"))
    for _ in range(2):  # the first result is not taken for a tool's file
        assert fates(sphgeom.import_views("flat", out="flat/new.json")) == (7, 0, 0, 0, 1)


def test_padded_pictures_and_augmented_copies():
    sheets, _ = exported()
    padded = {k: [[n, *np.multiply(box, 0.8)] for n, *box in v] for k, v in sheets.items()}
    with pytest.warns(sphgeom.LabelWarning) as caught:
        imported(padded)
    assert "nearly every box has moved" in str(caught[0].message)
    first = next(iter(sheets))
    with pytest.warns(sphgeom.LabelWarning, match="left views as they were"):
        result = imported({**sheets, f"{first}_padded": padded[first]})
    assert "no augmentation" in result.errors[0]
    assert result.untouched == 8


def test_a_rectangle_turned_in_cvat_and_a_stray_click():
    sheets, views = exported(labelled({"car": [0, 0, 30, 10]}))
    views[DOWN].append(["car", 0.5, 0.5, 0.5, 0.5])
    put(Path("back.json"), coco_text(sheets).replace('"rotation": 0.0', '"rotation": 90.0'))
    with pytest.warns(sphgeom.LabelWarning, match="left out 1 of the boxes"):
        box = box_of(sphgeom.import_views("flat", "back.json"), "car")
    assert box == pytest.approx([0, 0, 10, 30, 0], abs=0.05)


@pytest.mark.parametrize("tagged", [True, False])
def test_a_partial_panorama_across_the_seam(tagged):
    extent = (150, -20, -150, 10)
    white = np.full((60, 120, 3), 65535, np.uint16)[..., 0]
    sphgeom.write_panorama(white, "part.png", extent=extent if tagged else None)
    image = sphgeom.LabeledImage("part.png", extent=sphgeom.WHOLE_SPHERE if tagged else extent)
    labels = labelled({"seam": OBJECTS["seam"], "car": OBJECTS["car"]}, image)
    with pytest.warns(sphgeom.LabelWarning, match="no view shows 1 object"):
        sheets, (sheet,) = exported(labels)
    picture = np.asarray(PIL.Image.open(f"flat/images/{next(iter(sheets))}.jpg"))
    assert (picture[200, 200, 0], picture[200, 20, 0]) == (255, 0)
    sheet.append(outline("cat", [-170, -10, 8, 8], VIEWS[BACK]))
    result = imported(sheets)
    assert result.labels.images == labels.images
    assert fates(result) == (2, 0, 0, 1, 0)
    assert iou(box_of(result, "cat"), [-170, -10, 8, 8]) > 0.98


def test_frames_of_a_video():
    av = pytest.importorskip("av")
    with av.open("clip.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 10, width=64, height=32)
        for grey in (0, 100, 200):
            frame = av.VideoFrame.from_ndarray(np.full((32, 64, 3), grey, np.uint8))
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    frames = [sphgeom.LabeledImage("clip.mp4", (32, 64), frame=n, time=n / 10) for n in (1, 2)]
    labels = sphgeom.merge_labels(labelled({"car": OBJECTS["car"]}, frame) for frame in frames)
    sheets, views = exported(labels)
    greys = [sphgeom.read_image(f"flat/images/{stem}.jpg").mean() for stem in sheets]
    assert greys == pytest.approx([100] * 6 + [200] * 6, abs=4)
    remove(views[:6], "car")
    result = imported(sheets).labels
    assert (result.images, result.image_index.tolist()) == (tuple(frames), [1])


def test_images_of_one_name_are_not_confused():
    for folder in "ab":
        sphgeom.write_image(np.zeros((32, 64), np.uint8), f"{folder}/é 1.jpg")
    parts = [sphgeom.Labels.for_image(f"{folder}/é 1.jpg", [0, 0, 9, 9], "car") for folder in "ab"]
    sheets, views = exported(sphgeom.merge_labels(parts))
    remove(views[:6], "car")
    draw(views[:6], "cat", [45, 0, 6, 6])
    draw(views[6:], "cat", [45, 0, 6, 6])
    labels = imported(sheets).labels
    assert (labels.names.tolist(), labels.image_index.tolist()) == (
        ["car", "cat", "cat"],
        [1, 0, 1],
    )


def test_a_moved_export_still_finds_its_panoramas():
    exported()
    Path("downloads").mkdir()
    Path("flat").rename("downloads/flat")
    assert sphgeom.import_views("downloads/flat").labels.images == labelled().images


def test_the_commands_go_on_after_a_bad_file():
    warnings.simplefilter("always")
    put(Path("bad.jpg"), "no picture")
    labels = sphgeom.merge_labels(
        [sphgeom.Labels.for_image("bad.jpg", [0, 0, 9, 9], "x"), labelled()]
    )
    sphgeom.write_labels(labels, "labels.json")
    report = json.loads(run("export labels.json --min-score 0.15 --json", 1).stdout)
    assert (report["views"], report["objects"]) == (6, 7)
    assert "bad.jpg" in report["errors"][0]
    files = sorted(Path("exported/labels").glob("street*"))
    files[UP].write_text("")
    files[BACK].write_text("99 0.5 0.5 0.1 0.1")
    put(files[FRONT].with_suffix(".xml"), "<annotation/>")
    files[FRONT].write_text("")
    result = run("import exported --missing empty", 1)
    assert f"{files[BACK]}: line 1: class is 99" in result.stderr
    assert ".xml: only YOLO and COCO" in result.stderr
    assert "7 untouched, 0 renamed, 0 edited, 0 added, 1 deleted" in result.stdout
    assert set(labels.names) - set(sphgeom.read_labels("corrected.json").names) == {"car", "lamp"}


def test_nothing_is_overwritten():
    sphgeom.export_views(labelled(), "flat", "coco", width=64)
    before = {file: file.read_bytes() for file in Path().rglob("*.*")}
    with pytest.raises(ValueError, match="may hold corrections"):
        sphgeom.export_views(labelled(), "flat")
    for out in ("flat/annotations/instances_default.json", "flat/export.sphgeom", "street.jpg"):
        with pytest.raises(ValueError, match=r"never overwritten|name of an image"):
            sphgeom.import_views("flat", out=out)
    assert {file: file.read_bytes() for file in Path().rglob("*.*")} == before


@pytest.mark.parametrize("step", ["write_image", "pack", "write_record"])
def test_a_full_disk_leaves_no_pictures_that_could_not_be_imported(monkeypatch, step):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", "flat")

    monkeypatch.setattr(f"sphgeom.correction.exporting.{step}", fail)
    with pytest.raises(OSError, match="No space left"):
        sphgeom.export_views(labelled(), "flat", "coco", width=64)
    assert not list(Path("flat").iterdir())


def test_the_limit_on_the_boxes_of_a_view():
    many = sphgeom.Labels.for_image("street.jpg", np.tile([0, 0, 9, 9], (3001, 1)), "car")
    with pytest.raises(ValueError, match="3,001 boxes, over the limit"):
        sphgeom.export_views(many, "flat")
    sheets, views = exported()
    views[UP][:] *= 3001
    with pytest.warns(sphgeom.LabelWarning, match="left views as they were"):
        assert "3,001 boxes, over the limit" in imported(sheets).errors[0]


def test_damaged_files_give_a_result_or_name_themselves():
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", sphgeom.LabelWarning)
    sheets, _ = exported(labelled({"car": OBJECTS["car"], "lamp": OBJECTS["lamp"]}))
    archive, rng = cvat_yolo(sheets, Path("yolo")), np.random.default_rng(0)
    coco = cvat_coco(sheets, Path("coco")) / "annotations/instances_default.json"
    text = next(Path("yolo").rglob("*_00_*"))
    for file in map(Path, [archive, coco, text, "flat/export.sphgeom"]):
        whole, returned = file.read_bytes(), file if file.suffix != ".sphgeom" else coco
        for _ in range(25):
            file.write_bytes(damaged(whole, rng))
            try:
                errors = sphgeom.import_views("flat", returned).errors
            except ValueError as error:
                errors = [str(error)]
            assert all(file.name in error or returned.name in error for error in errors)
        file.write_bytes(whole)


def test_refusals():
    exported()
    other = replace(labelled(), boxes=labelled().boxes * 0.99)
    sphgeom.export_views(other, "other", width=64)
    put(Path("cut.zip"), "PK")
    put(Path(shutil.copytree("flat/labels", "back"), "classes.txt"), "")
    for arguments, message in [
        (("flat", next(Path("other/labels").glob("*_00_*"))), "that this export did not make"),
        (("flat", "cut.zip"), "cut.zip: it cannot be unpacked"),
        (("flat", "back"), "classes.txt is empty"),
        (("flat/labels",), "has no export.sphgeom"),
        (("cut.zip", "flat"), "name the folder of a finished export first"),
    ]:
        with pytest.raises(ValueError, match=message):
            sphgeom.import_views(*arguments)
    text = (record := Path("flat/export.sphgeom")).read_text()
    for old, new, message in [
        ('"version": 1', '"version": 2', "version 2, newer"),
        ('"objects": [0', '"objects": [80', r"views\[0\] does not fit"),
    ]:
        record.write_text(text.replace(old, new))
        with pytest.raises(ValueError, match=message):
            sphgeom.import_views("flat")
    with pytest.raises(ValueError, match=r"no image could be exported: .*gone\.jpg"):
        sphgeom.export_views(sphgeom.Labels.for_image("gone.jpg"), "new")
    with pytest.raises(ValueError, match="overlap from 5"):
        sphgeom.export_views(labelled(), "new", overlap=0)
