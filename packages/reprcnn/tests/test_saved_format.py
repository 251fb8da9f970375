"""Format version 1 is released. The files in format_1/ are as it was written: never change them."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import reprcnn
from reprcnn._common.saved_format import load_config
from reprcnn._common.tensor_files import write_tensors
from reprcnn.model.config import ModelConfig
from reprcnn.model.rep_rcnn import RepRCNN
from reprcnn.model.saved import save_model

RELEASED = Path(__file__).with_name("format_1")


def shapes(recipe):
    rows = map(str.split, (RELEASED / recipe / "tensors.txt").read_text("utf-8").splitlines())
    return {name: tuple(map(int, shape)) for name, *shape in rows}


def made_up(name, shape):
    """The legacy generator's numbers are the same in every NumPy."""
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-2.4, 2.4, shape)
    return torch.from_numpy(values / np.sqrt(np.prod(shape[1:]) if shape[1:] else 100)).float()


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.copy(RELEASED / "default/config.json", folder)
    tensors = {name: made_up(name, shape) for name, shape in shapes("default").items()}
    write_tensors(tensors, folder / "model.safetensors")
    return folder


def test_a_released_model_loads_and_its_weights_mean_the_same(released):
    detector = reprcnn.load(released, device="cpu")
    detector.model.precision = torch.float32
    blocks = np.random.RandomState(0).randint(0, 256, (8, 16, 3)).astype(np.uint8)
    found = detector.detect(blocks.repeat(8, 0).repeat(8, 1), min_score=0)
    expected = json.loads((RELEASED / "default/found.json").read_text("utf-8"))
    order = np.lexsort((found.boxes[:, 0], found.names))  # rounding may swap two close scores
    assert [found.names[row] for row in order] == expected["names"]
    np.testing.assert_allclose(found.boxes[order], expected["boxes"], atol=0.02)
    np.testing.assert_allclose(found.scores[order], expected["scores"], atol=0.002)


def test_version_1_is_still_written_as_it_was(released, tmp_path):
    save_model(reprcnn.load(released, device="cpu").model, tmp_path)
    assert (tmp_path / "config.json").read_text("utf-8") == (released / "config.json").read_text(
        "utf-8"
    )


def test_the_papers_model_keeps_its_tensors():
    config = load_config(RELEASED / "paper", "reprcnn", 1, ModelConfig)
    with torch.device("meta"):
        tensors = RepRCNN.untrained(config).state_dict()
    assert {name: each.shape for name, each in tensors.items()} == shapes("paper")


@pytest.mark.parametrize(
    ("version", "message"),
    [('"1"', None), ("1.0", None), ('"2"', "is 2, and"), ("0", "1 or more"), ("true", "`bool`")],
)
def test_a_version_is_a_whole_number_however_it_is_written(version, message, tmp_path):
    text = (RELEASED / "paper/config.json").read_text("utf-8")
    (tmp_path / "config.json").write_bytes(
        text.replace('_version": 1', f'_version": {version}').encode()
    )
    if message is None:
        assert load_config(tmp_path, "reprcnn", 1, ModelConfig).classes == ("car", "café table")
    else:
        with pytest.raises(ValueError, match=f"format_version.*{message}"):
            load_config(tmp_path, "reprcnn", 1, ModelConfig)
