import itertools
import json
import shutil
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio.features
import rasterio.warp
import scipy.io
from PIL import Image

import psnet
import sphgeom
from psnet._common.checks import DataSetError
from psnet.collects import BANDS, COLLECTS
from psnet.data.matlab import read_variable
from psnet.data.mvoi import split_of
from psnet.data.simulation import _real_shapes, _rendered, _Solid
from psnet.maps.raster import is_geotiff
from psnet.training.augmentation import Augmentation, Scene
from psnet.training.runs import completed
from psnet_support import CORNER, UTM, edit_json, scene, write_coco, write_tiff

TINY = psnet.RECIPES["tiny"]
SOUTH, NORTH = "1030010003993E00", "1030010003CAF100"  # both "nadir10"
TILE = "733600_3725068"


def problems_of(data, **settings):
    with pytest.raises(DataSetError) as caught:
        completed(TINY.with_settings(settings), data)
    return caught.value.problems


def polygon(*corners):
    ring = [[CORNER[0] + x / 2, CORNER[1] - y / 2] for x, y in (*corners, corners[0])]
    return {"type": "Polygon", "coordinates": [ring]}


def write_mvoi(root, geometries, later=False, tile=TILE, crs="urn:ogc:def:crs:EPSG::32616"):
    bands = np.broadcast_to(np.uint16([300, 600, 6000, 9])[:, None, None], (4, 64, 64))
    for each in (SOUTH, NORTH):
        folder = f"{'' if later else 'Atlanta_'}nadir10_catid_{each}"
        kind = "PS-RGBNIR" if later else "Pan-Sharpen"
        write_tiff(root / folder / kind / f"{kind}_{folder}_{tile}.tif", bands)
    file = (
        root
        / ("geojson_buildings" if later else "geojson/spacenet-buildings")
        / f"b_{tile}.geojson"
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    document = {"features": [{"type": "Feature", "geometry": each} for each in geometries]}
    file.write_text(json.dumps(document | ({"crs": {"properties": {"name": crs}}} if crs else {})))
    return file


HOUSE = polygon((10, 20), (30, 20), (20, 50))


@pytest.mark.parametrize("later", [False, True])
def test_mvoi(tmp_path, later):
    bowtie = polygon((40, 0), (60, 20), (60, 0), (40, 20))
    cut, offcut = polygon((54, 40), (74, 60), (54, 60)), polygon((62, 30), (70, 30), (62, 33))
    useless = [
        polygon((1, 1), (1e308, 2), (3, 9)),
        None,
        polygon((1, 1), (2, 2), (3, 3)),
        {"type": "Polygon", "coordinates": []},
    ]
    write_mvoi(tmp_path, [HOUSE, bowtie, cut, offcut, *useless], later)
    write_mvoi(tmp_path, [], later, tile="1_1")
    with pytest.warns(sphgeom.LabelWarning, match="4 of its footprints"):
        data = psnet.read_data(tmp_path, "all")
    assert [each.view for each in data.examples] == [(0, -10.5)] * 2 + [(0, 10.6)] * 2
    config = completed(TINY, data)[0].model
    assert (config.mode, len(config.bins), config.ground_size) == ("given", 26, 0.5)
    pixels, boxes = data.examples[1].load(config)
    assert pixels[0, 0].tolist() == [255, 51, 26]
    expected = [[10, 20, 30, 50], [40, 0, 60, 20], [54, 40, 64, 60], [62, 30, 64, 33]]
    np.testing.assert_allclose(boxes, expected, atol=1e-6)
    assert [each.ignored for each in data.examples[1].objects] == [False] * 3 + [True]
    assert data.examples[0].objects == ()


@pytest.mark.parametrize("crs", [None, "EPSG:4326", "urn:ogc:def:crs:OGC:1.3:CRS84", "metres"])
def test_footprints_in_any_crs(tmp_path, crs):
    degrees = rasterio.warp.transform_geom(UTM, "EPSG:4326", HOUSE)
    write_mvoi(
        tmp_path, [HOUSE if crs == "metres" else degrees], crs=None if crs == "metres" else crs
    )
    boxes = psnet.read_data(tmp_path, "all").examples[0].boxes
    np.testing.assert_allclose(boxes, [[10, 20, 30, 50]], atol=1e-3)


@pytest.mark.parametrize(
    "respelt",
    [
        lambda ring: ring[:-1],
        lambda ring: [[*point, 0.0] for point in ring],
        lambda ring: [[*map(str, point)] for point in ring],
    ],
    ids=["unclosed", "with heights", "as text"],
)
def test_footprints_as_other_programs_write_them(tmp_path, respelt):
    house = HOUSE | {"coordinates": [respelt(HOUSE["coordinates"][0])]}
    door = {"type": "Point", "coordinates": CORNER}
    file = write_mvoi(
        tmp_path, [house, {"type": "GeometryCollection", "geometries": [house, door]}]
    )
    assert psnet.read_data(tmp_path, "all").examples[0].boxes.tolist() == [[10, 20, 30, 50]] * 2
    assert len(_real_shapes(file)) == 2


def test_threads_that_open_tiffs_leave_warnings_on(tmp_path, monkeypatch):
    path, opened = write_tiff(tmp_path / "a.tif", np.ones((1, 2, 2), np.uint8)), rasterio.open
    monkeypatch.setattr(rasterio, "open", lambda *a, **k: time.sleep(0.02) or opened(*a, **k))
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(is_geotiff, path)
        time.sleep(0.01)
        assert threads.submit(is_geotiff, path).result() == first.result()
    assert warnings.filters == before


def test_mvoi_is_split_by_tile(tmp_path):
    for tile in range(12):
        write_mvoi(tmp_path, [HOUSE], tile=f"7_{tile}")
    train, val = (
        [each.path.stem.split("_")[-1] for each in psnet.read_data(tmp_path, split).examples]
        for split in ("train", "val")
    )
    assert val
    assert len(train + val) == 24
    assert not {*train} & {*val}
    assert np.mean([split_of(f"{x}_7") == "val" for x in range(0, 450_000, 450)]) == pytest.approx(
        0.2, abs=0.03
    )


def test_mvois_problems_are_listed_together(tmp_path):
    write_mvoi(tmp_path, [HOUSE])
    write_mvoi(tmp_path, [], tile="1_1").unlink()
    write_mvoi(tmp_path, [], tile="1_2").write_text("{")
    write_mvoi(tmp_path, [HOUSE], tile="1_3", crs="EPSG:32617")
    write_mvoi(tmp_path, [HOUSE], tile="1_4", crs="some/folder:1")
    folder = tmp_path / f"Atlanta_nadir10_catid_{SOUTH}"
    shutil.copytree(folder, tmp_path / "nadir7_catid_ABC")
    for name, count, crs in (("two", 2, UTM), ("grey", 1, UTM), ("lost", 4, None)):
        write_tiff(
            folder / f"Pan-Sharpen/{name}_{TILE}.tif", np.ones((count, 64, 64), np.uint16), crs=crs
        )
    (folder / f"Pan-Sharpen/cut_{TILE}.tif").write_bytes(b"II*\0")
    text = "\n".join(problems_of(psnet.read_data(tmp_path, "all")))
    for expected in (
        "catid_ABC: ABC is not the catalog id",
        "1_1.tif: has no *_1_1.geojson",
        "b_1_2.geojson: is not valid JSON",
        "b_1_3.geojson: none of its footprints lies on its tile",
        "b_1_4.geojson: its crs must be a code",
        f"two_{TILE}.tif: has 2 bands",
        f"grey_{TILE}.tif: has 1 band, but the model is for colour",
        f"lost_{TILE}.tif: has no CRS",
        f"cut_{TILE}.tif: is damaged",
    ):
        assert expected in text


def test_the_real_tile(real_data, tmp_path):
    source = real_data / "spacenet4"
    for file, name in (
        ("sample_geotiff.tif", f"nadir10_catid_{NORTH}/PS-RGBNIR/x_733601_3724689.tif"),
        ("geotiff_labels.geojson", "geojson_buildings/x_733601_3724689.geojson"),
    ):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(source / file, tmp_path / name)
    data = psnet.read_data(tmp_path, "all")
    config = completed(TINY, data)[0].model
    pixels, boxes = data.examples[0].load(config)
    assert (pixels.shape, config.grey, len(boxes)) == ((900, 900, 3), True, 43)
    features = json.loads((source / "geotiff_labels.geojson").read_text())["features"]
    with rasterio.open(source / "sample_geotiff.tif") as tile:
        for feature, box in zip(features, boxes, strict=True):
            burnt = rasterio.features.rasterize(
                [feature["geometry"]], tile.shape, 0, transform=tile.transform, all_touched=True
            )
            rows, columns = burnt.nonzero()
            assert box == pytest.approx(
                [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1
            )


def test_the_collects_are_spacenets(real_data):
    table = np.genfromtxt(real_data / "spacenet4/collects.csv", None, delimiter=",", names=True)
    assert len(table) == len(COLLECTS)
    bands = dict(zip(("Nadir", "Off-Nadir", "Very Off-Nadir"), BANDS.values(), strict=True))
    for row in table:
        angle, (low, high) = COLLECTS[row["catalog_id"]].angle, bands[row["category"]]
        assert angle == row["signed_angle_deg"]
        assert low <= abs(angle) < high


def test_simulated_roofs_lean_away_from_the_satellite(tmp_path):
    data = psnet.read_data(psnet.simulate(tmp_path / "a", tiles=1, size=128, seed=1), "all")
    assert sorted(each.view[1] for each in data.examples) == sorted(
        c.angle for c in COLLECTS.values()
    )
    again = psnet.read_data(psnet.simulate(tmp_path / "b", tiles=1, size=128, seed=1), "all")
    assert completed(TINY, data)[1] == completed(TINY, again)[1]

    square = np.array([[54.0, 54], [74, 54], [74, 74], [54, 74]])
    for collect in COLLECTS.values():
        solid = _Solid(square, 20, np.full(3, 250.0), True)
        red = _rendered(Image.new("RGB", (256, 256)), [solid], collect, np.random.default_rng(0))[2]
        row = np.nonzero(red > 2750)[0].mean() + 0.5
        north = 20 * np.tan(np.radians(abs(collect.angle))) * np.cos(np.radians(collect.heading))
        assert row == pytest.approx(64 - north, abs=1.5)


def write_mat(root, folder, stem, *objects):
    (root / "Annotations" / folder).mkdir(parents=True, exist_ok=True)
    fields = ("class", "bbox", "difficult", "viewpoint")
    array = np.array(list(objects), [(each, object) for each in fields])
    scipy.io.savemat(root / f"Annotations/{folder}/{stem}.mat", {"record": {"objects": array}})
    sphgeom.write_image(scene(0)[0], image := root / f"Images/{folder}/{stem}.jpg")
    if folder.endswith("imagenet"):
        image.rename(image.with_suffix(".JPEG"))


def test_pascal3d(tmp_path):
    fine = {
        "azimuth": 31.5,
        "elevation": -4,
        "distance": 5,
        "azimuth_coarse": 30,
        "elevation_coarse": 0,
    }
    car, bus, empty = [11, 21, 40, 50], [51, 1, 90, 60], np.empty((0, 0))
    person = ("person", car, 0, empty)
    write_mat(tmp_path, "car_pascal", "a", ("car", car, 0, fine), ("bus", bus, 1, empty), person)
    write_mat(
        tmp_path, "bus_pascal", "a", ("car", car, 0, empty), ("bus", bus, 1, fine | {"distance": 0})
    )
    write_mat(tmp_path, "car_imagenet", "n1", ("car", car, 0, empty))
    data = psnet.read_data(tmp_path, "all")
    assert data.classes == ("bus", "car")
    both, lone = data.examples
    assert [tuple(each) for each in both.objects] == [
        ("car", [10, 20, 40, 50], (31.5, -4), False),
        ("bus", [50, 0, 90, 60], (30, 0), True),
    ]
    assert lone.path.name == "n1.JPEG"
    assert np.isnan(lone.views).all()
    assert completed(TINY, data)[0].model.mode == "learned"

    with pytest.raises(ValueError, match=r"train.txt: is missing.*split all"):
        psnet.read_data(tmp_path)
    lists = {
        "PASCAL/VOCdevkit/VOC2012/ImageSets/Main/val": "a",
        "Image_sets/car_imagenet_val": "n1",
    }
    for name, text in lists.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / f"{name}.txt").write_text(text)
    assert [len(psnet.read_data(tmp_path, each)) for each in ("val", "pascal-val")] == [2, 1]

    (tmp_path / "Annotations/car_pascal/cut.mat").write_bytes(b"MATLAB 5.0")
    write_mat(tmp_path, "car_pascal", "steep", ("car", car, 0, fine | {"elevation": 120}))
    cut, steep = problems_of(psnet.read_data(tmp_path, "all"))
    assert "cut.mat: " in cut
    assert "steep.mat: the view has the elevation 120" in steep


def flattened(value):
    """Every field's name, word and number, in order."""
    if isinstance(value, dict):
        return [part for name, each in value.items() for part in (name, *flattened(each))]
    if isinstance(value, list) or np.asarray(value).dtype == object:
        parts = value if isinstance(value, list) else value.ravel("F")
        return [part for each in parts for part in flattened(each)]
    return np.ravel(value, "F").real.tolist()


@pytest.mark.parametrize(
    ("kind", "saved_by"),
    [
        *itertools.product(
            ["struct", "structarr", "structnest", "cellnest", "3dmatrix"],
            ["6.1_SOL2", "6.5.1_GLNX86", "7.4_GLNX86"],
        ),
        ("unicode", "7.4_GLNX86"),
    ],
)
def test_matlabs_own_files_read_as_with_scipy(kind, saved_by):
    """Of either byte order, compressed or not."""
    file = Path(scipy.io.matlab.__file__).parent / f"tests/data/test{kind}_{saved_by}.mat"
    if not file.exists():
        pytest.skip("this SciPy has no test data")
    expected = scipy.io.loadmat(file, simplify_cells=True)[f"test{kind}"]
    assert flattened(read_variable(file.read_bytes(), f"test{kind}")) == flattened(expected)


def test_a_mat_file_that_unpacks_without_end_is_refused(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"a": np.zeros(2_100_000)}, do_compression=True)
    with pytest.raises(ValueError, match="unpacks to over 16 MB"):
        read_variable((tmp_path / "a.mat").read_bytes(), "record")


@pytest.fixture
def voc(tmp_path):
    box = "<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>40</xmax><ymax>50</ymax></bndbox>"
    objects = "".join(
        f"<object><name>{name}</name>{box}</object>" for name in ("person", "car", "car")
    )
    for folder in ("Annotations", "ImageSets/Main"):
        (tmp_path / folder).mkdir(parents=True)
    for stem in "abc":
        size = "<size><width>256</width><height>192</height></size>"
        (tmp_path / f"Annotations/{stem}.xml").write_text(
            f"<annotation>{size}{objects}</annotation>"
        )
        sphgeom.write_image(scene(0)[0], tmp_path / f"JPEGImages/{stem}.jpg")
    (tmp_path / "ImageSets/Main/train.txt").write_text("a\nc\n")
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "image_id,object_index,azimuth,elevation\na,1,350,359\nb,1,,\n",
        "\ufeff Elevation ,AZIMUTH,Image_ID,Object Index,class\r\n\r\n"
        '-1," 350.0",a.jpg,1.0,Car\r\n,,,,\r\n',
        "image_id;object_index;azimuth;elevation\nJPEGImages\\a.JPG;1;350;-1\n",
        "\nimage_id\tobject_index\tazimuth\televation\na\t1\t350\t-1\n",
    ],
)
def test_voc_with_a_table(voc, text):
    (voc / "views.csv").write_bytes(text.encode())
    data = psnet.read_data(voc, viewpoints=voc / "views.csv")
    (example,) = data.examples
    np.testing.assert_array_equal(example.views, [[350, -1], [np.nan] * 2])
    assert data.classes == ("car",)
    # The image is stored at half the size that it was labelled at.
    assert example.load(TINY.model)[1].tolist() == [[5, 10, 20, 25]] * 2


def test_a_tables_problems(voc):
    rows = (
        "a,1,0,0,",
        "a,1,5,5,",
        "a,2,0,100,",
        "a,2,left,0,",
        "b,3,0,0,",
        "c,0,0,0,car",
        "z,0,0,0,",
        "a,2,90,,",
    )
    (voc / "views.csv").write_text(
        "\n".join(["image_id,object_index,azimuth,elevation,class", *rows])
    )
    problems = problems_of(psnet.read_data(voc, "all", viewpoints=voc / "views.csv"))
    expected = (
        "3: object 1 of a",
        "4: the view has the elevation 100",
        "5: azimuth must be",
        "9: the view needs both",
        "6: b has 3",
        "7: that object of c is a person",
        "z.xml",
    )
    assert [part in line for part, line in zip(expected, problems, strict=True)] == [True] * 7


def test_the_real_viewpoints(real_data):
    folder = real_data / "pascal3d"
    splits = [
        psnet.read_data(real_data / "voc", str(folder / name), viewpoints=folder / "viewpoints.csv")
        for name in ("train.txt", "val.txt")
    ]
    assert [len(each) for each in splits] == [337, 298]
    views = np.concatenate([each.views for split in splits for each in split.examples])
    assert (np.isfinite(views).all(axis=1).sum(), len(splits[0].classes)) == (1384, 12)


def test_coco_views_sit_on_the_image_or_the_object(tmp_path):
    labels = write_coco(tmp_path, range(2))
    assert completed(TINY, psnet.read_data(labels))[0].model.mode == "learned"
    assert (
        "has no view of the whole image"
        in problems_of(psnet.read_data(labels), **{"model.mode": "given"})[0]
    )

    def move(document):
        del document["annotations"][0]["view"]
        for image in document["images"]:
            image |= {"view": ["0", "25"], "id": str(image["id"])}

    edit_json(labels, move)
    data = psnet.read_data(labels)
    assert data.examples[0].views.tolist() == [[0, 25], [scene(0)[1][1][2], 0]]
    config = completed(TINY, data)[0].model
    assert (config.mode, config.bins) == ("given", ((0, 25),))


def test_cocos_problems_are_listed_together(tmp_path):
    def spoil(document):
        changes = {"view": [0, 99]}, {"category_id": 9}, {"bbox": [1, 2]}, {"bbox": [500, 0, 9, 9]}
        for record, change in zip(document["annotations"], changes, strict=False):
            record |= change
        document["images"][2]["width"] = 500

    edit_json(labels := write_coco(tmp_path, range(4)), spoil)
    (tmp_path / "3.png").unlink()
    text = "\n".join(problems_of(psnet.read_data(labels)))
    for expected in (
        "[0]: the view has the elevation 99",
        "[1]: no usable category",
        "[2]: Expected `array` of length 4",
        "covers none of the image",
        "2.png: is 128×96",
        "3.png",
    ):
        assert expected in text


@pytest.mark.parametrize("flags", [(0, 1), (0.0, 1.0), ("0", "1"), ("false", "true"), (None, True)])
def test_cocos_flags(tmp_path, flags):
    def mark(document):
        for record, flag in zip(document["annotations"], flags, strict=True):
            record["iscrowd"] = flag

    edit_json(labels := write_coco(tmp_path, [0]), mark)
    assert [each.ignored for each in psnet.read_data(labels).examples[0].objects] == [False, True]


def test_cocos_names_and_version(tmp_path):
    def respell(document):
        document["info"] = {"psnet": 1.0}
        document["categories"][0]["name"] = " cafe\u0301"
        document["categories"] += [{"id": 3, "name": ""}, {"id": 4, "name": "red\0"}]

    edit_json(labels := write_coco(tmp_path, [0]), respell)
    data = psnet.read_data(labels)
    assert data.classes[0] == "caf\u00e9"
    assert ["needs a name" in each for each in data.problems] == [True] * 2
    edit_json(labels, lambda document: document.update(info={"psnet": 2}))
    with pytest.raises(ValueError, match="its format is 2"):
        psnet.read_data(labels)


def test_images_that_are_all_elsewhere_are_one_problem(tmp_path):
    labels = write_coco(tmp_path / "images").rename(tmp_path / "labels.json")
    assert problems_of(psnet.read_data(labels)) == [
        f"{tmp_path / '0.png'}: is missing, and so are all the other images"
    ]


def test_cocos_own_layout(tmp_path):
    (tmp_path / "annotations").mkdir()
    labels = write_coco(tmp_path / "val2017", [0]).rename(tmp_path / "annotations/a_val2017.json")
    assert psnet.read_data(labels).examples[0].path == tmp_path / "val2017/0.png"


def test_limits(tmp_path):
    def crowd(document):
        document["annotations"] = document["annotations"][:1] * 10_001
        document["categories"] += [{"id": n, "name": f"{n}"} for n in range(3, 10_002)]

    edit_json(labels := write_coco(tmp_path, [0]), crowd)
    objects, classes = problems_of(psnet.read_data(labels))
    assert "0.png: has 10,001 objects, and the limit is 10,000" in objects
    assert "has 10,001 classes" in classes
    with labels.open("wb") as file:
        file.truncate(1_100_000_000)
    with pytest.raises(ValueError, match=r"labels.json: is 1,100.0 MB, .* is 1,000 MB"):
        psnet.read_data(labels)


def test_maps_that_would_be_blank_do_not_train(tmp_path):
    write_mvoi(tmp_path, [HOUSE])
    first, second = tmp_path.glob("*/*/*.tif")
    write_tiff(first, np.full((4, 64, 64), 20_000, np.uint16))
    data = psnet.read_data(tmp_path, "all")
    assert completed(TINY, data)[0].model.white == 3000
    shutil.copy(first, second)
    (problem,) = problems_of(data)
    assert "about 20,000 to 20,000, and the model's white of 3000 would leave it white" in problem
    assert completed(TINY.with_settings({"model.white": 65_535}), data)[0].model.white == 65_535


def test_data_are_made_and_read_without_torch(tmp_path):
    code = (
        "import sys, psnet; psnet.read_data(psnet.simulate(sys.argv[1], tiles=1, size=64), 'all');"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == 0


def test_a_maps_size_is_checked(tmp_path):
    def to_maps(document):
        document["images"][0]["file_name"] = "same.tif"
        document["images"][1]["file_name"] = "half.tif"
        document["images"][2] |= {"height": 96, "width": 5000}

    edit_json(labels := write_coco(tmp_path, range(3)), to_maps)
    write_tiff(tmp_path / "same.tif", np.ones((3, 96, 128), np.uint8))
    write_tiff(tmp_path / "half.tif", np.ones((3, 48, 64), np.uint8))
    sphgeom.write_image(np.zeros((96, 5000), np.uint8), tmp_path / "2.png")
    half, long = problems_of(psnet.read_data(labels))
    assert "half.tif: is 64×48, but was labelled at 128×96" in half
    assert "2.png: is 5,000×96, and a model of maps takes 4,096" in long


def lit_scene(view=(0, 20)):
    image, objects = scene(0)
    boxes, views = (
        np.array([o[1] for o in objects], float),
        np.array([(o[2], 10.0) for o in objects]),
    )
    return Scene(image, np.array(view, float), boxes, views, np.zeros(2, bool))


def test_flips_change_the_view_with_the_image():
    plain = lit_scene()
    mirrored, flipped = plain.flipped(north_south=False), plain.flipped(north_south=True)
    assert (mirrored.view.tolist(), flipped.view.tolist()) == ([0, 20], [0, -20])
    for each in (plain, mirrored, flipped):
        for (x0, y0, x1, y1), (azimuth, _) in zip(each.boxes.astype(int), each.views, strict=True):
            assert (each.pixels[y0:y1, x0:x1] != 90).all()
            assert each.pixels[y0, x0].all() == (azimuth % 360 == 90)


def test_a_flip_never_leaves_the_bins():
    config = replace(TINY.model, mode="given", bins=((90, 0),))
    rng, mirror = np.random.default_rng(0), Augmentation(mirror=True)
    assert {mirror.apply(lit_scene((90, 0)), config, rng).view[0] for _ in range(20)} == {90}


def test_boxes_follow_zooms_and_crops():
    config, rng = replace(TINY.model, bins=((0, 0),)), np.random.default_rng(0)
    ignored = 0
    for _ in range(40):
        made = Augmentation(mirror=True, zoom=2, crop=64).apply(lit_scene(), config, rng)
        assert max(made.pixels.shape[:2]) <= 64
        painted = np.abs(made.pixels[..., 1].astype(int) - 90) > 45
        areas = (made.boxes[:, 2:] - made.boxes[:, :2]).prod(axis=1)
        assert painted.sum() == pytest.approx(areas.sum(), rel=0.1, abs=40)
        for x0, y0, x1, y1 in made.boxes[~made.ignored].round().astype(int):
            assert painted[y0:y1, x0:x1].mean() > 0.85
        ignored += made.ignored.sum()
    assert 0 < ignored < 60
