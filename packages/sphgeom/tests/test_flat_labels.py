"""YOLO, COCO and VOC: the seam, the poles, masks and partial panoramas."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import sphgeom
from sphgeom import LabeledImage, Labels, LabelWarning, paired_box_iou, read_labels, write_labels
from sphgeom.labels.formats.masks import Polygons, points_round, run_points

pytestmark = [
    pytest.mark.filterwarnings("ignore::sphgeom.LabelWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools"),
]
FLAT = ["yolo", "coco", "voc"]
HEIGHT, WIDTH = SIZE = (720, 1440)


def export(folder, format, boxes, size=SIZE, **fields):
    image = LabeledImage(folder / "a.jpg", size, **fields)
    write_labels(Labels.for_image(image, boxes, "car"), folder / "out", format)
    return folder / "out"


def flat_boxes(path, format):
    """The pixel boxes in a file, read as the format's own tools do."""
    if format == "coco":
        boxes = np.array([each["bbox"] for each in COCO(path).anns.values()])
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    if format == "yolo":
        _, x, y, w, h = np.loadtxt(path / "labels/a.txt", ndmin=2).T
        return np.column_stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2]) * np.tile(
            [WIDTH, HEIGHT], 2
        )
    boxes = ElementTree.parse(path / "Annotations/a.xml").findall("object/bndbox")
    return np.array([[int(each.text) for each in box] for box in boxes]) - np.array([1, 1, 0, 0])


def coco_file(folder, annotations, size=SIZE):
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": size[0], "width": size[1]}],
        "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "dog"}],
        "annotations": [{"image_id": 1, "category_id": 1, **each} for each in annotations],
    }
    (folder / "coco.json").write_text(json.dumps(content))
    return folder / "coco.json"


@pytest.mark.parametrize("format", FLAT)
@pytest.mark.parametrize("box", [[179, -5, 20, 9], [-180, 50, 30, 20], [-170, -60, 25, 25]])
def test_a_box_on_the_seam_is_two_pieces_and_then_one_box(tmp_path, format, box):
    pieces = flat_boxes(path := export(tmp_path, format, [box]), format)
    assert (pieces >= 0).all()
    assert (pieces <= [WIDTH, HEIGHT] * 2).all()
    y, x = np.nonzero(sphgeom.box_mask(box, SIZE))
    sides = (x > WIDTH / 2, x < WIDTH / 2)
    tight = [[x[s].min(), y[s].min(), x[s].max() + 1, y[s].max() + 1] for s in sides]
    np.testing.assert_allclose(pieces, tight, atol=2)
    back = read_labels(path)
    assert len(back) == 1
    assert paired_box_iou(back.boxes, [box]) > 0.95


@pytest.mark.parametrize(("format", "least"), [("yolo", 0.99), ("coco", 0.99), ("voc", 0.95)])
def test_upright_boxes_come_back(tmp_path, format, least):
    boxes = np.random.default_rng(0).uniform([-180, -60, 8, 8], [180, 60, 40, 40], (150, 4))
    back = read_labels(export(tmp_path, format, boxes, (4000, 8000)))
    assert paired_box_iou(back.boxes, boxes).min() > least


@pytest.mark.parametrize("format", FLAT)
def test_a_box_over_a_pole(tmp_path, format):
    box = [0, -90, 30, 30]
    (piece,) = flat_boxes(path := export(tmp_path, format, [box]), format)
    np.testing.assert_allclose(piece[[0, 2, 3]], [0, WIDTH, HEIGHT], atol=0.01)
    assert paired_box_iou(read_labels(path).boxes, [box]) > 0.95


def test_polar_thin_cut_and_unseen_boxes_are_reported(tmp_path):
    with pytest.warns(LabelWarning) as caught:
        export(
            tmp_path,
            "yolo",
            [[0, 85, 30, 30], [0, 50, 90, 0.5], [0, -30, 9, 9], [0, -60, 9, 9]],
            extent=(-180, -30, 180, 90),
        )
    notes = " ".join(str(each.message) for each in caught)
    for loss in ("1 box over a pole", "1 box too thin", "cut 1 box", "left out 1 box"):
        assert loss in notes


def test_another_tools_pieces_join_only_if_alike_and_meeting(tmp_path):
    pieces = [
        {"bbox": [0, 342, 20, 38], "score": 0.9},
        {"bbox": [0, 100, 20, 20]},  # nothing faces it
        {"bbox": [1420, 100, 20, 20], "category_id": 2},
        {"bbox": [1400, 500, 40, 20]},
        {"bbox": [1399, 340, 40, 40], "score": 0.7},  # clipped to the last pixel
        {"bbox": [1420, 200, 40, 20], "category_id": 2},  # runs over the edge
    ]
    labels = read_labels(coco_file(tmp_path, pieces))
    assert labels.names.tolist() == ["car", "dog", "car", "car", "dog"]
    np.testing.assert_allclose(labels.boxes[3], [177.375, 0, 15.25, 10, 0], atol=1e-9)
    assert labels.scores[3] == 0.9
    assert labels.boxes[4, 0] == -180


def test_a_flat_box_that_no_spherical_box_has_is_covered(tmp_path):
    flat = [[540, 200, 360, 20], [700, 0, 100, 80], [0, 300, 1440, 420]]
    with pytest.warns(LabelWarning, match="capped 1 box"):
        labels = read_labels(coco_file(tmp_path, [{"bbox": box} for box in flat]))
    middles = sphgeom.from_pixels([[720, 210], [750, 40], [720, 600]], SIZE)
    assert sphgeom.box_contains(labels.boxes, middles).diagonal().all()
    assert labels.boxes[:, 2:4].min() > 5


def plain_runs(mask):
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False, append=~mask[-1, -1]))
    return np.diff(changes, prepend=0).tolist()


def packed_runs(mask):
    return coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()


@pytest.mark.parametrize("encode", [plain_runs, packed_runs])
def test_run_lengths_give_each_columns_ends(encode):
    rng = np.random.default_rng(1)
    for density in (0, 0.02, 0.5, 0.98, 1):
        mask = rng.random((37, 23)) < density
        expected = {
            (x + dx, y)
            for x in np.flatnonzero(mask.any(axis=0))
            for y in (mask[:, x].argmax(), 37 - mask[::-1, x].argmax())
            for dx in (0, 1)
        }
        points = np.round(run_points(encode(mask), 37, 23) * [23, 37])
        assert set(map(tuple, points)) == expected


@pytest.mark.parametrize("encode", [plain_runs, packed_runs])
@pytest.mark.parametrize("box", [[178, 55, 40, 20], [20, -70, 30, 25]])
def test_a_box_is_fitted_to_its_mask(tmp_path, encode, box):
    mask = {"size": SIZE, "counts": encode(sphgeom.box_mask(box, SIZE))}
    labels = read_labels(coco_file(tmp_path, [{"bbox": [0, 0, *SIZE[::-1]], "segmentation": mask}]))
    assert paired_box_iou(labels.boxes, [box]) > 0.95


def test_exported_masks_are_the_boxes_outlines(tmp_path):
    box = [175, 60, 40, 15, 30]
    coco = COCO(export(tmp_path, "coco", [box]))
    drawn = np.any([coco.annToMask(each) for each in coco.anns.values()], axis=0)
    true = sphgeom.box_mask(box, SIZE)
    assert (drawn & true).sum() / (drawn | true).sum() > 0.98
    assert sum(each["area"] for each in coco.anns.values()) == pytest.approx(true.sum(), rel=0.01)


def test_real_coco_masks_lie_in_their_boxes(real_data):
    path = real_data / "coco/annotations/instances_val2017.json"
    labels, coco = read_labels(path, extent=(-40, -30, 40, 30)), COCO(path)
    assert len(labels) == len(coco.anns)
    for row in [*np.flatnonzero(labels.crowd), *range(20)]:
        mask = coco.annToMask(coco.anns[labels.ids[row]])
        xy = np.argwhere(mask)[:, ::-1] + 0.5
        points = sphgeom.from_pixels(xy, mask.shape, extent=(-40, -30, 40, 30))
        assert sphgeom.box_contains(labels.boxes[row], points).mean() > 0.99


def test_an_image_that_is_not_two_to_one_needs_an_extent(tmp_path):
    path = coco_file(tmp_path, [{"bbox": [0, 40, 20, 20]}, {"bbox": [80, 40, 20, 20]}], (100, 100))
    with pytest.raises(ValueError, match=r"images\[0\].*--extent"):
        read_labels(path)
    expected = [[160, 0, 10, 10, 0], [-160, 0, 10, 10, 0]]
    np.testing.assert_allclose(read_labels(path, extent=(155, -25, -155, 25)).boxes, expected)
    tagged = sphgeom.Panorama(np.zeros((100, 100), np.uint8), (155, -25, -155, 25))
    sphgeom.write_panorama(tagged, tmp_path / "a.jpg")
    np.testing.assert_allclose(read_labels(path).boxes, expected, atol=0.3)


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"bbox": [5, 5, -1, 5]}, "bbox: its width is negative"),
        ({"bbox": [5000, 5, 1, 5]}, "bbox: it lies outside"),
        ({"bbox": [5, 5, np.nan, 5]}, "bbox: .*not a finite"),
        ({}, "bbox: expected"),
        ({"segmentation": [[1, 2, 3]]}, "segmentation: .*3 coordinates"),
        ({"segmentation": {"size": SIZE, "counts": [5, 5]}}, "segmentation: .*do not add up"),
        ({"segmentation": {"size": SIZE, "counts": "é"}}, "segmentation: .*not COCO's"),
        ({"segmentation": {"size": SIZE[::-1], "counts": [5]}}, "segmentation: its size"),
    ],
)
def test_bad_coco(tmp_path, annotation, message):
    with pytest.raises(ValueError, match=rf"coco.json: annotations\[1\].{message}"):
        read_labels(coco_file(tmp_path, [{"bbox": [9, 9, 9, 9]}, annotation]))


def yolo_folder(root, lines):
    for folder in ("images/val", "labels/val"):
        (root / folder).mkdir(parents=True)
    for name in ("a.png", "blank.jpg"):
        Image.new("L", (8, 4)).save(root / "images/val" / name)
    (root / "labels/val/a.txt").write_bytes(lines.encode("utf-8-sig"))
    (root / "data.yaml").write_text("val: images/val\nnames: [car, no]\n")
    return root


@pytest.mark.parametrize("part", ["", "data.yaml", "labels", "labels/val"])
def test_an_ultralytics_data_set(tmp_path, part):
    lines = "1 0.75 0.5 0.1 0.1 0.8\r\n\r\n0 .45 .5 .5 .45 .55 .5 .5 .55\r\n"
    labels = read_labels(yolo_folder(tmp_path, lines) / part)
    assert labels.names.tolist() == ["no", "car"]
    np.testing.assert_allclose(labels.boxes, [[90, 0, 36, 18, 0], [0, 0, 36, 18, 0]], atol=0.01)
    np.testing.assert_equal(labels.scores, [0.8, np.nan])
    assert [(i.path.name, i.size) for i in labels.images] == [
        ("a.png", (4, 8)),
        ("blank.jpg", (4, 8)),
    ]


def test_yolo_names_come_from_a_list_or_are_numbers(tmp_path):
    (tmp_path / "a.TXT").write_text("1 .5 .5 .1 .1")
    with pytest.warns(LabelWarning, match="so they are numbers"):
        assert read_labels(tmp_path).classes == ("1",)
    (tmp_path / "Classes.TXT").write_bytes(b"\xef\xbb\xbfcar\r\ndog \r\n\r\n")
    assert read_labels(tmp_path).classes == ("car", "dog")


def test_yolo_export_mirrors_the_images_and_keeps_the_users_settings(tmp_path):
    labels = read_labels(yolo_folder(tmp_path, "1 0.75 0.5 0.1 0.1"))
    (tmp_path / "labels/val/a.txt").unlink()
    write_labels(labels, tmp_path, "yolo")
    assert (tmp_path / "labels/val/a.txt").read_text().startswith("1 0.7500000 0.5000000")
    assert yaml.safe_load((tmp_path / "data.yaml").read_text())["val"] == "images/val"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 .5 .5 .1 .1", "class is 2"),
        ("0 .5 .5 .1", "expected class x y"),
        ("0 .5 x .1 .1", "'x', not a number"),
        ("0 500 200 10 10", "not a fraction"),
        ("0 .5 .5 .1 .1 .9 1", "track ids"),
    ],
)
def test_bad_yolo(tmp_path, line, message):
    with pytest.raises(ValueError, match=f"a.txt: line 2: .*{message}"):
        read_labels(yolo_folder(tmp_path, f"0 .5 .5 .1 .1\n{line}"))


VOC = """<annotation><object>
  <part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>
  <bndbox><ymax>95</ymax><xmax>190</xmax><xmin>171</xmin><ymin>86.0</ymin></bndbox>
  <difficult>1</difficult><name> person </name></object>
  <size><height>180</height><width>360</width></size><filename>a.png</filename></annotation>"""


def test_voc_counts_from_one_and_parts_are_not_objects(tmp_path):
    (tmp_path / "a.XML").write_text(VOC)
    labels = read_labels(tmp_path)
    np.testing.assert_allclose(labels.boxes, [[0, 0, 20, 10, 0]], atol=1e-9)
    assert (labels.classes, labels.ignore.tolist()) == (("person",), [True])
    assert labels.images == (LabeledImage(tmp_path / "a.png", (180, 360)),)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<xmax>190</xmax>", "", "object 1: xmax is missing"),
        (">190<", ">100<", "object 1: bndbox: its width is negative"),
        (" person ", "", "object 1: missing <name>"),
        ("</annotation>", "", "not valid XML"),
        ("<annotation>", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>', "Entities"),
    ],
)
def test_bad_voc(tmp_path, old, new, message):
    (tmp_path / "a.xml").write_text(VOC.replace(old, new))
    with pytest.raises(ValueError, match=f"a.xml: .*{message}"):
        read_labels(tmp_path / "a.xml")


@pytest.mark.parametrize("format", FLAT)
@pytest.mark.parametrize("size", [None, (360, 720)])
def test_an_export_takes_the_extent_from_the_images_tags(tmp_path, format, size):
    part = sphgeom.Panorama(np.zeros((360, 720), np.uint8), (0, -30, 120, 30))
    sphgeom.write_panorama(part, tmp_path / "a.jpg")
    boxes = flat_boxes(export(tmp_path, format, [(30, 0, 10, 10)], size), format)
    assert boxes[0] / (2 if format == "yolo" else 1) == pytest.approx([150, 150, 210, 210], abs=0.1)


def test_a_given_extent_reaches_an_export_from_spherical_labels(tmp_path):
    source = export(tmp_path, "csv", [(30, 0, 10, 10)], (360, 720))
    sphgeom.convert_labels(source, tmp_path / "voc", "voc", extent=(0, -30, 120, 30))
    assert flat_boxes(tmp_path / "voc", "voc").tolist() == [[150, 150, 210, 210]]


def test_yolo_track_ids_are_not_taken_for_scores(tmp_path):
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.1 0.1 1\n")
    assert read_labels(tmp_path / "a.txt").scores.tolist() == [1]
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.1 0.1 1\n0 0.2 0.5 0.1 0.1 2\n")
    with pytest.raises(ValueError, match=r"line 2: .*track ids"):
        read_labels(tmp_path / "a.txt")


def test_yolo_images_with_no_objects_may_lie_beside_the_labels(tmp_path):
    (folder := tmp_path / "labels").mkdir()
    (folder / "a.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    for name in ("a.png", "b.png"):
        Image.new("L", (8, 4)).save(folder / name)
    assert [image.path.name for image in read_labels(folder).images] == ["a.png", "b.png"]


def test_csv_takes_bearings_from_the_images_tags(tmp_path):
    posed = sphgeom.Panorama(np.zeros((4, 8), np.uint8), pose=(295, 0, 0))
    sphgeom.write_panorama(posed, tmp_path / "a.jpg")
    rows = export(tmp_path, "csv", [(90, 0, 10, 10)], None).read_text("utf-8-sig").splitlines()
    assert dict(zip(*(row.split(",") for row in rows), strict=True))["bearing"] == "25.0"


@pytest.mark.parametrize(
    "polygon",
    [[0] * 6, [700, 340], [700, 340, 40, 40], [0.48, 0.47, 0.51, 0.47, 0.5, 0.53]],
)
def test_a_placeholder_mask_does_not_replace_its_bbox(tmp_path, polygon):
    file = coco_file(tmp_path, [{"bbox": [700, 340, 40, 40], "segmentation": [polygon]}])
    assert read_labels(file).boxes[0] == pytest.approx([0, 0, 10, 10, 0])


def test_yolo_keypoints_are_not_a_polygon(tmp_path):
    (tmp_path / "data.yaml").write_text("names: [person]\nkpt_shape: [3, 2]\n")
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.1 0.1 0.5 0.5 0.52 0.52 0.48 0.48\n")
    with pytest.warns(LabelWarning, match="keypoints"):
        assert read_labels(tmp_path).boxes[0] == pytest.approx([0, 0, 36, 18, 0])


def test_voc_in_fractions_is_refused(tmp_path):
    file = export(tmp_path, "voc", [(0, 0, 10, 10)]) / "Annotations/a.xml"
    file.write_text(re.sub(r"(m..>)(\d+)", r"\g<1>0.\2", file.read_text()))
    with pytest.raises(ValueError, match="object 1: bndbox: it is in fractions"):
        read_labels(file)


@pytest.mark.parametrize(
    "extent", [(-180, -90, 180, 90), (30, -70, 30, 90), (100, -60, -20, 70), (-170, -90, 175, 90)]
)
def test_bounds_in_closed_form_are_those_of_the_traced_outlines(tmp_path, extent):
    rng = np.random.default_rng(0)
    boxes = rng.uniform([-400, -90, 1, 1, -180], [400, 90, 120, 120, 180], (150, 5))
    # Edges along the seam and the equator, and through a pole.
    boxes[:6] = [
        [170, 0, 20, 20, 0],
        [-170, 10, 20, 20, 0],
        [0, 80, 20, 20, 0],
        [180, -80, 20, 20, 0],
        [30, 0, 179.9, 179.9, 0],
        [0, 0, 0, 5, 0],
    ]
    closed, traced = (
        flat_boxes(export(tmp_path / format, format, boxes, extent=extent), format)
        for format in ("yolo", "coco")
    )
    # A tenth of a pixel across a traced edge is more along the seam that cuts it.
    np.testing.assert_allclose(closed, traced, atol=0.5)


def test_any_number_of_our_own_seam_pieces_join(tmp_path):
    boxes = np.random.default_rng(0).uniform([178, -5, 8, 8], [182, 5, 20, 20], (3300, 4))
    back = read_labels(path := export(tmp_path, "yolo", boxes))
    assert paired_box_iou(back.boxes, boxes).min() > 0.999
    lines = (path / "labels/a.txt").read_text().splitlines(keepends=True)
    (path / "labels/a.txt").write_text("".join(lines[1::2] + lines[::2]))
    with pytest.raises(ValueError, match="6,600 loose pieces"):
        read_labels(path)


@pytest.mark.parametrize("format", ["yolo", "voc"])
def test_neighbours_across_the_seam_stay_apart_in_an_unedited_export(tmp_path, format):
    boxes = [[174.75, 0, 10, 10], [-174.75, 0, 10, 10], [-175, 0, 10, 10], [175, 0, 10, 10]]
    path = export(tmp_path, format, boxes)
    assert len(read_labels(path)) == 4
    with next(path.rglob("a.*")).open("a") as file:
        file.write("\n")
    assert len(read_labels(path)) == 2


def test_voc_pieces_join_however_their_name_is_spelled_or_nested(tmp_path):
    file = export(tmp_path, "voc", [(180, 0, 10, 10)]) / "Annotations/a.xml"
    text = file.read_text().replace("car", "a\u00a0b", 1).replace("car", "a b")
    file.write_text(re.sub("(?s)<object>.*</object>", r"<objects>\g<0></objects>", text), "utf-8")
    assert read_labels(file).names.tolist() == ["a b"]


def test_voc_in_utf_16_may_have_no_entities_either(tmp_path):
    (tmp_path / "a.xml").write_text(VOC, "utf-16")
    assert len(read_labels(tmp_path / "a.xml")) == 1
    (tmp_path / "a.xml").write_text(f'<!DOCTYPE a [<!ENTITY b "c">]>{VOC}', "utf-16")
    with pytest.raises(ValueError, match="Entities"):
        read_labels(tmp_path / "a.xml")


def test_a_scribbled_polygon_takes_no_more_room_than_its_corners():
    scribble = Polygons([[0, 0, 1, 1] * 10_000], 1, 1)
    assert len(next(points_round([scribble]))) == 20_000


def test_masks_of_each_kind_and_size_are_fitted_in_one_file(tmp_path):
    boxes = np.random.default_rng(0).uniform([-170, -50, 6, 6], [170, 50, 15, 15], (300, 4))
    rings = [sphgeom.to_pixels(edge, SIZE).ravel().tolist() for edge in sphgeom.box_edges(boxes)]
    masks = [[ring] for ring in rings]
    masks[1] = {"size": SIZE, "counts": packed_runs(sphgeom.box_mask(boxes[1], SIZE))}
    masks[2] = [rings[2][:64], rings[2][64:]]
    masks[3] = [[0, 100, 700, 90, 1400, 100, 1400, 600, 0, 600]]
    with pytest.warns(LabelWarning) as caught:
        labels = read_labels(coco_file(tmp_path, [{"segmentation": mask} for mask in masks]))
    assert "capped 1 box" in str(caught[1].message)
    assert np.flatnonzero(paired_box_iou(labels.boxes, boxes) < 0.9).tolist() == [3]
