"""The parts of Rep R-CNN, against sphgeom and against slow, obvious loops."""

import math
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from torch import nn

import sphgeom
from reprcnn import ops
from reprcnn._common.backbones import freeze_up_to
from reprcnn._common.precision import fast_dtype
from reprcnn.model import matching, reprojection
from reprcnn.model.anchors import fit_anchors, fixed_views, spherical_anchors
from reprcnn.model.backbone import make_backbone
from reprcnn.model.config import PAPER_ANCHORS, ModelConfig
from reprcnn.model.loss import multitask_loss
from reprcnn.model.matching import BACKGROUND, NEITHER, Objective, Truth, match, sample
from reprcnn.model.offsets import decode, encode
from reprcnn.model.rep_rcnn import RepRCNN
from reprcnn.model.reprojection import Scene, as_batch, expanded, reproject
from reprcnn.model.sphiou import OVERLAPS, sph_iou, sph_nms
from reprcnn.model.sphrpn import SphRPN

CONFIG = ModelConfig(
    classes=("a", "b"),
    backbone="test_resnet",
    overlap="exact",
    height=64,
    rpn_channels=8,
    rpn_classes=True,
    patch=32,
    layout_channels=4,
    proposals=5,
    least_score=0,
)
OBJECTIVE = Objective(positive=0.7, negative=0.3, samples=8, positive_share=0.25, box_weight=3)


def scattered(count, seed=0, fov=(5, 120)):
    rng = np.random.default_rng(seed)
    centres = rng.uniform((-180, -90), (180, 90), (count, 2))
    return torch.from_numpy(np.hstack([centres, rng.uniform(*fov, (count, 2))]))


def smooth(height, seed=0):
    """A panorama whose colour changes slowly with direction."""
    xy = np.stack(np.meshgrid(np.arange(2 * height), np.arange(height)), -1) + 0.5
    vectors = sphgeom.to_vectors(sphgeom.from_pixels(xy, (height, 2 * height)))
    waves = np.sin(vectors @ np.random.default_rng(seed).normal(0, 2, (3, 3)))
    return (127.5 + 127 * waves).astype(np.uint8)


def truth(boxes, classes, ignored=()):
    boxes, ignored = (torch.tensor(each).float().view(-1, 4) for each in (boxes, ignored))
    return Truth(boxes, torch.tensor(classes, dtype=torch.int64), ignored)


def test_anchors_lie_on_the_cells_centres():
    anchors = spherical_anchors((4, 8), PAPER_ANCHORS).view(4, 8, 9, 4)
    assert anchors[1, 6, 0].tolist() == [*sphgeom.from_pixels([6.5, 1.5], (4, 8)), 30, 30]
    assert anchors[0, 0, :, 2:].prod(1).sqrt().tolist() == pytest.approx(np.repeat([30, 60, 90], 3))
    assert (anchors[0, 0, :3, 2] / anchors[0, 0, :3, 3]).tolist() == pytest.approx([1, 0.5, 2])


def test_the_fixed_views_leave_no_gap():
    views = fixed_views(200, PAPER_ANCHORS).numpy()
    gaps = sphgeom.geodesic_distance(scattered(2000)[:, None, :2].numpy(), views[:, :2]).min(axis=1)
    assert len(views) == 200
    assert gaps.max() < 12


def test_fitted_anchors_suit_small_objects():
    boxes = scattered(500, fov=(2, 12)).numpy() * (0, 0, 1, 1)
    fits = [
        sphgeom.box_iou(boxes, [(0, 0, *shape) for shape in shapes]).max(axis=1).mean()
        for shapes in (fit_anchors(boxes), PAPER_ANCHORS)
    ]
    assert fits[0] > 0.7
    assert fits[1] < 0.1
    assert fit_anchors(np.array([[0, 0, 4.0, 9.0]] * 3)) == ((4, 9),)


def test_offsets_are_measured_on_the_references_tangent_plane():
    references = torch.cat([scattered(50), torch.tensor([[179.9, 0, 9, 9], [0, 90, 9, 9]])])
    offsets = torch.from_numpy(np.random.default_rng(1).normal(0, 2, (52, 4)))
    boxes = decode(offsets, references)
    sides = 2 * np.tan(np.radians(references[:, 2:].numpy() / 2))
    xy = sphgeom.gnomonic(boxes[:, :2].numpy(), references[:, :2].numpy())
    np.testing.assert_allclose(xy / sides, 0.1 * offsets[:, :2], atol=1e-9)
    torch.testing.assert_close(encode(boxes, references), offsets)


def test_any_offsets_give_valid_boxes_and_finite_gradients():
    references = torch.tensor([[0, 90, 30, 30], [180, -90, 179.9, 1e-6], [0, 0, 90, 90.0]])
    for size in (0.0, 1e30, -1e30):
        offsets = torch.full((3, 4), size, requires_grad=True)
        boxes = decode(offsets, references)
        boxes.sum().backward()
        assert (sphgeom.box_area(boxes.detach().numpy()) > 0).all()
        assert offsets.grad.isfinite().all()


def test_sphiou_and_its_suppression_are_sphgeoms():
    boxes, scores = scattered(150), scattered(150, seed=1)[:, 0]
    np.testing.assert_allclose(sph_iou(boxes, boxes), sphgeom.sph_iou(boxes, boxes), atol=1e-9)
    for labels in (None, torch.arange(150) % 3):
        expected = sphgeom.nms(boxes, scores, 0.2, labels, overlap=sphgeom.sph_iou)
        assert sph_nms(boxes, scores, 0.2, labels).tolist() == expected.tolist()
    assert sph_nms(boxes[:0], scores[:0], 0.2).tolist() == []


@pytest.mark.parametrize(
    ("name", "iou"), [("exact", sphgeom.box_iou), ("sph_iou", sphgeom.sph_iou)]
)
def test_matching_follows_the_thresholds(name, iou):
    anchors, boxes = spherical_anchors((8, 16), PAPER_ANCHORS), scattered(6, fov=(55, 95)).tolist()
    labels, matched = match(anchors, truth(boxes, range(1, 7)), OBJECTIVE, OVERLAPS[name])
    assert (labels > 0).any()
    for row, ious in enumerate(iou(anchors.numpy(), boxes)):
        if ious.max() >= 0.7:
            assert labels[row] == ious.argmax() + 1
            assert matched[row].tolist() == pytest.approx(boxes[ious.argmax()])
        else:
            assert labels[row] == (BACKGROUND if ious.max() < 0.3 else NEITHER)


def test_a_crowd_matched_a_few_at_a_time_is_matched_as_a_whole(monkeypatch):
    anchors, boxes = spherical_anchors((8, 16), PAPER_ANCHORS), scattered(30, fov=(20, 95)).tolist()
    crowd = truth([*boxes[:20], boxes[0]], range(1, 22), boxes[20:])
    given = anchors, crowd, replace(OBJECTIVE, nearest=6), OVERLAPS["exact"]
    whole = match(*given)
    monkeypatch.setattr(matching, "_MOST_PAIRS", 4 * len(anchors))
    assert all(map(torch.equal, match(*given), whole))


def test_an_object_that_no_anchor_touches_gets_the_nearest():
    anchors = spherical_anchors((8, 16), [(2, 2)])
    objective = replace(OBJECTIVE, nearest=1)
    labels, _ = match(anchors, truth([[175, 5, 1, 1]], [2]), objective, OVERLAPS["exact"])
    assert anchors[labels == 2].tolist() == [[168.75, 11.25, 2, 2]]


def test_what_is_inside_an_ignored_box_is_not_background():
    references = torch.tensor([[0.0, 0, 5, 5], [20, 0, 10, 10], [90, 0, 10, 10]])
    crowd = [[0, 0, 80, 80]]
    for objects, expected in (
        (truth([], [], crowd), NEITHER),
        (truth([20, 0, 10, 10], [1], crowd), 1),
    ):
        labels, _ = match(references, objects, OBJECTIVE, OVERLAPS["exact"])
        assert labels.tolist() == [NEITHER, expected, BACKGROUND]


def test_sampling_keeps_the_ratio_and_fills_up_with_negatives():
    labels, luck = torch.tensor([1] * 10 + [NEITHER] * 10 + [BACKGROUND] * 10), torch.Generator()
    assert labels[sample(labels, OBJECTIVE, luck)].tolist() == [1] * 2 + [BACKGROUND] * 6
    hardest = sample(labels[9:], OBJECTIVE, luck, hardness=torch.arange(21.0))
    assert hardest.tolist() == [0, 20, 19, 18, 17, 16, 15, 14]


def test_the_loss_is_equation_4():
    references = torch.tensor([[0.0, 0, 20, 20]] * 2)
    logits, offsets = torch.zeros(2, 3), torch.full((2, 2, 4), 99.0)
    offsets[0, 1] = torch.tensor([0.5, 0, 3, 0])
    given = logits, offsets, references, torch.tensor([2, BACKGROUND]), references
    losses = multitask_loss(*given, OBJECTIVE, images=1)
    assert losses["classification"].item() == pytest.approx(2 * math.log(3) / 8)
    assert losses["box"].item() == pytest.approx(3 * (0.5 * 0.5**2 + 2.5) / 8)
    iou = sphgeom.box_iou(decode(offsets[0, 1], references[0]).numpy(), [0, 0, 20, 20]).item()
    exact = multitask_loss(*given, replace(OBJECTIVE, box_loss="iou"), images=1)
    assert exact["box"].item() == pytest.approx(3 * 5 * (1 - iou) / 8, rel=1e-4)


@pytest.mark.parametrize("in_place", [True, False], ids=["cpu", "as-on-a-gpu"])
def test_patches_are_the_ops_however_the_scene_is_turned(in_place, monkeypatch):
    monkeypatch.setattr(reprojection, "_reads_in_place", lambda *_: in_place)
    panorama = sphgeom.Panorama(smooth(128))
    boxes = torch.tensor([[180.0, 10, 40, 30], [30, 85, 50, 50], [-70, -40, 150, 20]])
    for turn in (None, sphgeom.rotation_matrix(40, 9, 5) @ np.diag([1, -1, 1])):
        scene = Scene(panorama, turn)
        turned = as_batch([scene.whole((128, 256))]).float()
        expected = ops.reprojection_roi_pool(turned, [boxes], 32, expand=1.2)
        patches = reproject([scene, scene], [expanded(boxes, 1.2), boxes[:0]], 32)
        assert (patches - expected).abs().max() < 4


def test_the_second_look_sees_what_the_first_cannot():
    stripes = np.tile(np.arange(2048) // 4 % 2 * 255, (1024, 1)).astype(np.uint8)
    scene = Scene(sphgeom.Panorama(np.dstack([stripes] * 3)))
    assert scene.whole((64, 128)).std() < 5
    assert reproject([scene], [torch.tensor([[0.0, 0, 5, 5]])], 32).std() > 80


@pytest.mark.parametrize(
    "name",
    ["test_resnet", "mobilenetv3_small_050", "mobilenetv2_035", "mobilenetv4_hybrid_medium_075"],
)
def test_folding_batch_norms_keeps_the_output(name, monkeypatch):
    flat = timm.create_model(name, num_classes=0).eval()
    for layer in flat.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for values in (layer.running_var, layer.running_mean, layer.weight, layer.bias):
                nn.init.uniform_(values, 0.5, 1)
    images = torch.randn(2, 3, 32, 32)
    expected = flat(images)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: flat)
    folded = make_backbone(name, pretrained=False).train()
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules())
    torch.testing.assert_close(folded(images), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "stride"),
    [
        ("vgg11_bn", 16),
        ("resnet10t", 8),
        ("mobilenetv2_035", 16),
        ("tf_mobilenetv3_small_075", 8),
        ("mobilenetv4_conv_small_050", 16),
        ("mobilenetv4_hybrid_medium_075", 16),
    ],
)
def test_each_family_is_a_backbone(name, stride, monkeypatch):
    if name.startswith("vgg"):  # its head, at full width, takes seconds to make
        create = timm.create_model
        monkeypatch.setattr(timm, "create_model", lambda *a, **k: create(*a, mlp_ratio=0.01, **k))
    model = RepRCNN.untrained(replace(CONFIG, backbone=name, stride=stride, height=32))
    model.repnet.start_from(model.sphrpn)
    copies = model.repnet.backbone.state_dict()
    for key, filters in model.sphrpn.backbone.state_dict().items():
        assert torch.equal(filters, copies[key])
        assert filters.data_ptr() != copies[key].data_ptr()
    for network, width in ((model.sphrpn, 64), (model.repnet, 32)):
        freeze_up_to(network.backbone, 4)
        sum(each.sum() for each in network(torch.rand(1, 3, 32, width))).backward()
        trained = [each.requires_grad for each in network.backbone.parameters()]
        assert trained == sorted(trained)
        assert (trained[0], trained[-1]) == (False, True)
        # Several processes can only share a network whose weights are all used.
        assert all(each.grad is not None for each in network.parameters() if each.requires_grad)
    assert [each.shape for each in model.repnet(torch.empty(0, 3, 32, 32))] == [(0, 3), (0, 2, 4)]


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "hf-hub:timm/resnet18", "nothing"])
def test_other_backbones_are_refused(name):
    with pytest.raises(ValueError, match="VGGs, ResNets or MobileNets"):
        make_backbone(name, pretrained=False)


@pytest.mark.parametrize("spherical", [True, False])
def test_only_sphrpn_has_no_seam(spherical):
    torch.manual_seed(0)
    network, image = SphRPN(replace(CONFIG, spherical=spherical)), as_batch([smooth(64)])
    before, after = (network(each)[1].view(4, 8, -1) for each in (image, image.roll(48, 3)))
    assert torch.allclose(before.roll(3, 1), after, atol=1e-3 * before.std().item()) == spherical


@pytest.mark.parametrize(
    "settings",
    [{}, {"overlap": "sph_iou"}, {"second_stage": False, "candidates": 9}, {"fixed_views": 7}],
    ids=str,
)
def test_a_batch_gives_what_its_panoramas_give_alone(settings):
    torch.manual_seed(0)
    model = RepRCNN.untrained(replace(CONFIG, **settings)).eval()
    model.precision = torch.float32
    for layer in (model.sphrpn.classify, model.repnet.classify if model.repnet else None):
        if layer is not None:  # far-apart scores, whose order rounding cannot change
            layer.weight.data *= 100
    panoramas = sphgeom.Panorama(smooth(64)), sphgeom.Panorama(smooth(90, 1), (100, -20, -120, 50))
    scenes = [*map(Scene, panoramas)]
    for scene, found in zip(scenes, model(scenes), strict=True):
        assert len(found.boxes)
        torch.testing.assert_close(found, model([scene])[0], rtol=1e-3, atol=1e-3)
    assert model([]) == []


@pytest.mark.parametrize(
    ("ability", "dtype"), [("avx2", torch.float32), ("amx_bf16", torch.bfloat16)]
)
def test_a_cpu_uses_bfloat16_only_if_it_has_it(ability, dtype, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {ability: True})
    assert fast_dtype(torch.device("cpu")) == dtype
