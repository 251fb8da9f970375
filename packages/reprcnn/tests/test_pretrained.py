"""The default model from the hub, on real photographs."""

import numpy as np
import pytest
from typer.testing import CliRunner

import reprcnn
import sphgeom
from reprcnn._common.hub import model_folder
from reprcnn.cli import app
from reprcnn.defaults import DEFAULT_MODEL
from reprcnn.sample import PHOTOGRAPHS, sample_panorama


@pytest.fixture(scope="module", autouse=True)
def model_at_hand():
    try:
        model_folder(DEFAULT_MODEL)
    except (OSError, ValueError) as error:
        pytest.skip(f"{DEFAULT_MODEL} cannot be had: {error}")


def assert_one_box_each(found, names, photographs):
    for name, (_, lon, lat, width) in zip(names, photographs, strict=True):
        [box] = found.boxes[np.equal(found.names, name)]
        assert sphgeom.geodesic_distance(box[:2], [lon, lat]) < width / 4
        assert width / 4 < box[2:4].max() < width * 1.2


def test_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["demo"], catch_exceptions=False)
    assert result.exit_code == 0
    assert "sample.jpg" in result.stdout
    assert sphgeom.read_panorama("demo/sample.jpg").size == (1024, 2048)
    found = sphgeom.read_labels("demo/labels.json")
    assert_one_box_each(found, ["person", "motorcycle", "cat", "cup"], PHOTOGRAPHS)


def test_objects_on_the_seam_and_right_over_the_poles():
    photographs = [
        ("chelsea.png", 180, 40, 50),
        ("astronaut.png", 25, 90, 50),
        ("motorcycle_left.png", -110, -84, 60),
    ]
    found = reprcnn.load().detect(sample_panorama(photographs))
    assert_one_box_each(found, ["cat", "person", "motorcycle"], photographs)
