import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import psnet
from psnet import PSNet, ViewBins
from psnet.folders import _drawn
from psnet.model.backbone import Backbone
from psnet.model.conditioning import Standardize
from psnet.model.network import _rois
from psnet.model.view_reader import ViewReader
from psnet_support import edit_json, tiny_model

BOX = torch.tensor([[10.0, 20, 60, 70]])
TARGET = {"boxes": BOX, "labels": torch.tensor([2]), "views": torch.tensor([[90.0, 0]])}
LOSSES = {"loss_classifier", "loss_box_reg", "loss_objectness", "loss_rpn_box_reg"}


@pytest.fixture
def images():
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(3, *size, generator=generator) for size in ((96, 128), (200, 150))]


@pytest.mark.parametrize(
    ("mode", "parameters", "gmac"), [("given", 60_400_464, 86.8), ("baseline", 46_939_712, 129.1)]
)
def test_the_published_sizes(mode, parameters, gmac):
    with torch.device("meta"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "any", lambda _: True)  # a meta tensor has no values
        model = PSNet(["building"], ViewBins.mvoi(), mode=mode)
    assert sum(each.numel() for each in model.parameters() if each.requires_grad) == parameters
    with FlopCounterMode(display=False) as counter, torch.device("meta"), torch.no_grad():
        conv4 = model.backbone(torch.empty(1, 3, 600, 600))
        model.rpn.head([conv4])
        features = model.head.prepare(model.backbone, conv4)
        model.head(model.backbone, features, torch.empty(300, 5), torch.empty(1, 26))
    # The authors' ResNet strides in a block's first convolution, and timm's in its second.
    assert counter.get_total_flops() / 2e9 == pytest.approx(gmac, rel=0.05)


@pytest.mark.parametrize("name", ["resnet18", "resnet26d", "resnet26", "resnetblur18"])
def test_conv5_keeps_the_stride(name):
    backbone = Backbone(name, pretrained=False, strided=False)
    features = backbone.conv5(backbone(torch.rand(1, 3, 48, 80)))
    assert features.shape == (1, backbone.conv5_channels, 3, 5)


@pytest.mark.parametrize("name", ["resnet18", "resnet26"])
def test_a_dilated_conv5_computes_what_the_strided_one_does_at_every_cell(name):
    strided, dilated = Backbone(name, False, strided=True), Backbone(name, False, False, True)
    dilated.load_state_dict(strided.state_dict())
    conv4 = torch.rand(1, strided.conv4_channels, 8, 10)
    torch.testing.assert_close(dilated.conv5(conv4)[..., ::2, ::2], strided.conv5(conv4))


def test_the_view_reader_tells_mirror_images_apart_by_class():
    """The two boxes have the same mean, and the classes disagree on which way each faces."""
    conv4 = torch.zeros(2, 3, 4, 4)
    conv4[0, :, :, 0] = conv4[1, :, :, 3] = 1
    rois = torch.tensor([[0.0, 0, 0, 64, 64], [1, 0, 0, 64, 64]] * 2)
    labels, views = torch.tensor([1, 1, 2, 2]), torch.tensor([0, 1, 1, 0])
    reader = ViewReader(3, classes=2, views=2)
    torch.nn.functional.cross_entropy(reader(conv4, rois, labels), views).backward()
    torch.optim.SGD(reader.parameters(), 1e-3).step()
    assert reader(conv4, rois, labels).argmax(1).tolist() == views.tolist()
    with pytest.raises(ValueError, match=r"too many for model\.view_reader"):
        ViewReader(1024, classes=10_000, views=32)


def test_a_roi_reads_the_cell_that_is_centred_on_it():
    backbone, image = Backbone("resnet18", False, False), torch.ones(1, 3, 512, 512)
    backbone.resnet.maxpool = torch.nn.AvgPool2d(3, 2, 1)
    for weights in backbone.parameters():
        if weights.ndim == 4:
            torch.nn.init.constant_(weights, 1 / weights[0].numel())
    roi = _rois([torch.tensor([[240.0, 230, 272, 290]])])
    psnet.ops.pool(backbone(image.requires_grad_()), roi, 7, 1 / 16).sum().backward()
    influence = image.grad[0].sum(0) / image.grad.sum()
    centres = torch.arange(512) + 0.5
    assert (influence.sum(0) @ centres).item() == pytest.approx(256, abs=0.2)
    assert (influence.sum(1) @ centres).item() == pytest.approx(260, abs=0.2)


@pytest.mark.parametrize("mode", ["learned", "given", "baseline"])
def test_the_calling_convention(mode, images):
    model, views = tiny_model(mode=mode), [[45, 0], [90, 30]]
    for image, view, found in zip(images, views, model(images, views=views), strict=True):
        count = len(found["scores"])
        assert 0 < count <= 20
        assert found["boxes"].min() >= 0
        assert (found["boxes"][:, 2:] <= torch.tensor(image.shape[:0:-1]) + 1e-3).all()
        assert {*found["labels"].tolist()} <= {1, 2}
        assert found["scores"].tolist() == sorted(found["scores"].tolist(), reverse=True)
        assert found["views"].shape == (count, 2)
        assert found["views"].isnan().any() == (mode == "baseline")
        assert (found["views"].tolist() == [view] * count) == (mode == "given")
    empty = {"boxes": BOX[:0], "labels": torch.tensor([], dtype=torch.int64)}
    losses = model.train()(images, [TARGET, empty], views=views)
    assert losses.keys() == LOSSES | (
        {"loss_view", "loss_view_reader"} if mode == "learned" else set()
    )
    sum(losses.values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    assert not any(each.training for each in model.backbone.modules())


def test_a_given_view_trains_only_the_blocks_near_it(images):
    model = tiny_model(bins=[[0, -60], [0, 60]], mode="given").train()
    sum(model(images[:1], [TARGET], views=[0, 60]).values()).backward()
    far, near = model.head.perspective_conv.weight.grad.abs().chunk(2)
    assert far.max() < 1e-9 * near.max()


def test_an_objects_label_does_not_reach_detection(images):
    model = tiny_model()
    assert torch.equal(model(images)[0]["views"], model(images, [TARGET] * 2)[0]["views"])


@pytest.mark.parametrize(
    ("strengths", "view"), [({8: 30, 15: 30}, (337.5, 0)), ({10: 30, 14: 29.9}, (90, 0))]
)
def test_an_estimate_lies_between_neighbours_and_not_between_opposites(strengths, view, images):
    model = tiny_model(view_reader=False)
    with torch.no_grad():
        model.head.perspective_conv.weight.zero_()
        for block, strength in strengths.items():
            model.head.perspective_conv.bias.view(32, -1)[block] = strength
    np.testing.assert_allclose(model(images)[0]["views"][0], view, atol=0.01)


def test_what_is_ignored_is_not_background(images):
    target = {
        "boxes": BOX[:0],
        "labels": BOX[:0, 0].long(),
        "ignored": torch.tensor([[0, 0, 128, 96]]),
    }
    model = tiny_model().train()
    assert model(images[:1], [target])["loss_classifier"] == 0
    anchors = torch.tensor([[10.0, 10, 30, 30], [120, 90, 160, 130]])
    assert model.rpn.assign_targets_to_anchors([anchors], [target])[0][0].tolist() == [-1, 0]


def test_half_precision_keeps_boxes_in_single(images):
    model = tiny_model()
    with torch.autocast("cpu", torch.bfloat16):
        assert model(images)[0]["boxes"].dtype == torch.float32
        losses = model.train()(images, [TARGET] * 2)
    assert all(each.dtype == torch.float32 and each.isfinite() for each in losses.values())


def test_half_precision_does_not_round_the_views_logits():
    features = torch.rand(1, 2 * 50, 4, 4, generator=torch.Generator().manual_seed(0)).bfloat16()
    roi = torch.tensor([[0.0, 0, 0, 4, 4]])
    half, single = (psnet.ops.view_responses(x, roi, 2, 7) for x in (features, features.float()))
    torch.testing.assert_close(half, single)


def test_labels_grow_with_the_picture():
    box, views = np.array([[0.0, 0, 2900, 290]]), np.zeros((1, 2))
    found = psnet.Detections(box, np.ones(1), np.array(["car"]), views)
    drawn = _drawn(np.zeros((300, 3000, 3), np.uint8), found, with_views=True)
    assert drawn[10:280, 10:2800].any(axis=(1, 2)).sum() > 30


def test_bytes_and_floats_are_the_same_image(images):
    model, pixels = tiny_model(), (255 * images[0]).byte()
    torch.testing.assert_close(model([pixels]), model([pixels / 255]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("size", [(1, 1), (2, 900), (33, 17)])
def test_odd_sizes(size):
    found = psnet.detect(tiny_model(), np.zeros(size, np.uint8), min_score=0)
    assert (found.boxes[:, 2:] <= np.add(size[::-1], 1e-3)).all()


@pytest.mark.parametrize(
    ("views", "message"),
    [
        (None, "needs the view.*--off-nadir"),
        ([[0, 0], [0, 0]], "as many views"),
        ([180, 0], "not within 45°"),
        ([math.nan, 0], "not within 45°"),
        ([0, 95], "elevation 95"),
    ],
)
def test_a_model_that_needs_the_view_says_so(views, message, images):
    with pytest.raises(ValueError, match=message):
        tiny_model(bins=ViewBins.mvoi(), mode="given")(images[:1], views=views)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"labels": torch.tensor([3])}, "from 1 to 2"), ({"boxes": BOX.flip(1)}, "some width")],
)
def test_bad_targets(change, message, images):
    with pytest.raises(ValueError, match=message):
        tiny_model().train()(images[:1], [TARGET | change])


def test_a_saved_model_is_the_same_and_is_not_overwritten(tmp_path, images):
    psnet.save(model := tiny_model(), tmp_path)
    torch.testing.assert_close(psnet.load(tmp_path, device="cpu")(images), model(images))
    assert len(psnet.load(tmp_path, proposals=3)(images)[0]["scores"]) == 3
    with pytest.raises(ValueError, match="not overwritten"):
        psnet.save(model, tmp_path)
    with pytest.raises(ValueError, match="but not hidden"):
        psnet.load(tmp_path, hidden=3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "format_version is 3"),
        ({"format": "reprcnn"}, '"format": "psnet"'),
        ({"hidden": 65}, "head.box_hidden.bias is"),
        ({"mode": "baseline"}, "unknown tensor"),
        ({"backbone": "hf-hub:someone/resnet18"}, "timm's ResNets"),
    ],
)
def test_a_wrong_model_is_refused_by_name(tmp_path, change, message):
    psnet.save(tiny_model(), tmp_path)
    edit_json(tmp_path / "config.json", lambda document: document.update(change))
    with pytest.raises(ValueError, match=f"{tmp_path}.*{message}"):
        psnet.load(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
def test_each_released_format_loads(tmp_path, version):
    """The folder has a released config.json, and its tensors' names and shapes."""
    from safetensors.torch import save_file

    folder = Path(__file__).parent / f"format_{version}"
    (tmp_path / "config.json").write_bytes((folder / "config.json").read_bytes())
    shapes = json.loads((folder / "tensors.json").read_text())
    save_file(
        {name: torch.ones(shape) for name, shape in shapes.items()}, tmp_path / "model.safetensors"
    )
    config = psnet.load(tmp_path).config
    assert config.classes == ("red", "blue")
    assert config.dilated == config.view_reader == (version > 1)


def test_help_imports_nothing_heavy_and_nothing_imports_the_other_model():
    code = (
        "import sys, psnet.cli; assert not {'numpy', 'torch'} & {*sys.modules};"
        "from psnet import *; assert not {'reprcnn', 'rasterio'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_standardizing_stops_following_the_features():
    layer, features = Standardize(2), torch.tensor([[1.0, 10], [5, 14]])
    for _ in range(20):
        assert layer(features).flatten().tolist() == pytest.approx([-1, -1, 1, 1], abs=1e-4)
    assert layer(features + 2).flatten().tolist() == pytest.approx([0, 0, 2, 2], abs=1e-4)
