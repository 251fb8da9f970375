"""A damaged file is read, or is refused by name. No reader crashes, or passes on a bad number."""

import copy
import io
import json
import random

import numpy as np
import pytest
import scipy.io

import psnet
from psnet.data.mvoi import LABEL_FOLDERS
from psnet_support import CORNER, UTM, write_coco, write_tiff

pytestmark = pytest.mark.filterwarnings("ignore::sphgeom.LabelWarning", "error::RuntimeWarning")

ROUNDS = 100
ODD = (None, True, -1, 0, 0.5, 1e308, 10**400, np.nan, np.inf, "", "7", "é\0", [], [[]], [1, 2], {})
SCRAPS = (b"", b",", b";", b'"', b"\n", b"\r", b"\0", b"\xff", b"-", b"e999", b"nan", b"[", b"{")


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def altered(document, rng, odd=ODD):
    """With one value, at any depth, replaced or lost."""
    document = copy.deepcopy(document)
    holder, key = rng.choice(list(places(document)))
    holder[key] = rng.choice(odd)
    if rng.random() < 0.2:
        del holder[key]
    return document


def damaged(content, rng):
    start = rng.randrange(len(content))
    rest = content[start + rng.choice([0, 1, 1, 5, len(content)]) :]
    return content[:start] + rng.choice(SCRAPS) + rest


def spoilt_json(document):
    def spoil(rng):
        if rng.random() < 0.2:
            return damaged(json.dumps(document).encode(), rng)
        return json.dumps(altered(document, rng)).encode()

    return spoil


def survives(file, spoil, read):
    rng, outcomes = random.Random(0), set()
    file.parent.mkdir(parents=True, exist_ok=True)
    for _ in range(ROUNDS):
        file.write_bytes(spoil(rng))
        try:
            data = read()
            problems, examples = data.problems, data.examples
        except ValueError as error:
            problems, examples = [str(error)], []
        assert all(str(file.parents[1]) in each for each in problems)
        for each in examples:
            assert np.isfinite(each.boxes).all()
            assert not (np.abs(each.views) > (360, 90)).any()
        outcomes.add(bool(problems))
    assert outcomes == {True, False}


def test_coco(tmp_path):
    document = json.loads((file := write_coco(tmp_path, [0])).read_text()) | {"info": {"psnet": 1}}
    survives(file, spoilt_json(document), lambda: psnet.read_data(file))


@pytest.mark.parametrize("name", ["tables/views.csv", "Annotations/a.xml"])
def test_voc_and_its_table_of_viewpoints(tmp_path, name):
    for folder in ("Annotations", "ImageSets/Main", "tables"):
        (tmp_path / folder).mkdir(parents=True)
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    size, car = "<size><width>9</width><height>9</height></size>", f"<name>car</name>{box}"
    (tmp_path / "Annotations/a.xml").write_text(f"<a>{size}{f'<object>{car}</object>' * 3}</a>")
    table = b"image_id,object_index,azimuth,elevation\na,0,350.5,359\na,1,,\na,2,10,-20\n"
    (tmp_path / "tables/views.csv").write_bytes(table)
    whole = (file := tmp_path / name).read_bytes()
    survives(
        file,
        lambda rng: damaged(whole, rng),
        lambda: psnet.read_data(tmp_path, "all", viewpoints=tmp_path / "tables/views.csv"),
    )


@pytest.mark.parametrize(
    ("crs", "x", "y", "side"), [(UTM, *CORNER, 9), ("EPSG:4326", -84.4811, 33.64, 0.005)]
)
def test_footprints(tmp_path, crs, x, y, side):
    tile = tmp_path / "nadir10_catid_1030010003993E00/Pan-Sharpen/a_1_1.tif"
    write_tiff(tile, np.ones((4, 64, 64), np.uint16))
    ring = [[x - side, y + side], [x + side, y + side], [x + side, y - side], [x - side, y - side]]
    document = {
        "crs": {"properties": {"name": crs}},
        "features": [{"geometry": {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}}],
    }
    file = tmp_path / LABEL_FOLDERS[1] / "a_1_1.geojson"
    survives(file, spoilt_json(document), lambda: psnet.read_data(tmp_path, "all"))


@pytest.mark.parametrize("compressed", [False, True])
def test_mat_files(tmp_path, compressed):
    view = {"azimuth": 31.5, "elevation": -4.0, "distance": 5.0, "azimuth_coarse": 30.0}
    car = {"class": "car", "bbox": [1.0, 2, 30, 40], "difficult": 0, "viewpoint": view}
    file, whole = tmp_path / "Annotations/car_pascal/a.mat", {"record": {"objects": car}}
    odd = [each for each in ODD if each not in (None, 10**400)]

    def spoil(rng):
        changed, written = rng.random() < 0.3, io.BytesIO()
        record = altered(whole, rng, odd) if changed else whole
        scipy.io.savemat(written, record, do_compression=compressed)
        content = bytearray(written.getvalue())
        if not changed:  # mostly a tag's type, flags or length
            place = rng.randrange(128, len(content) - 1, 4) + (rng.random() < 0.2)
            content[place] = rng.randrange(32)
        return content if rng.random() < 0.9 else damaged(content, rng)

    survives(file, spoil, lambda: psnet.read_data(tmp_path, "all"))
