import math
from pathlib import Path

import numpy as np
import pytest
import torch

import ops_support
import sphgeom
from ops_support import assert_near, hostile_boxes, random_boxes, with_gradients
from reprcnn import ops
from reprcnn.ops import overlap
from reprcnn.ops.portable import overlap as portable

device, set_threads = ops_support.device, ops_support.set_threads

CASES = Path(__file__).parents[2] / "sphgeom/tests/data/iou.csv"
DEGENERATE = {
    "identical": ([10, 20, 30, 40, 5], [10, 20, 30, 40, 5]),
    "identical and tiny": ([-179.99, -60, 0.01, 0.01, 0], [-179.99, -60, 0.01, 0.01, 0]),
    "touching": ([0, 0, 20, 20, 0], [20, 0, 20, 20, 0]),
    "shared edges": ([0, 0, 20, 20, 0], [0, 0, 20, 40, 0]),
    "nested": ([50, 10, 5, 5, 0], [50, 10, 60, 60, 0]),
    "disjoint": ([0, 0, 10, 10, 0], [90, 0, 10, 10, 0]),
    "antipodal": ([0, 0, 10, 10, 0], [180, 0, 10, 10, 0]),
    "on one pole": ([0, 90, 30, 30, 0], [45, 90, 30, 30, 0]),
    "on both poles": ([0, 90, 30, 30, 0], [0, -90, 30, 30, 0]),
    "no area": ([0, 0, 0, 0, 0], [0, 0, 20, 20, 0]),
    "two points": ([0, 0, 0, 0, 0], [0, 0, 0, 0, 0]),
    "a line, apart": ([0, 0, 0, 30, 0], [50, 0, 20, 20, 0]),
    "hemispheres": ([0, 0, 180, 180, 0], [90, 0, 179.999, 179.999, 0]),
}


def nearby_pairs(count):
    """About half of these overlap."""
    a, b = random_boxes(count, 1, (5, 150)), random_boxes(count, 2, (5, 150))
    b[::2, :2] = a[::2, :2] * 0.9
    return a, b


def slow_nms(boxes, scores, threshold, labels):
    iou, kept = sphgeom.box_iou(boxes, boxes), []
    for box in sorted(range(len(boxes)), key=lambda index: -scores[index]):
        if not any(iou[box, other] > threshold and labels[box] == labels[other] for other in kept):
            kept.append(box)
    return kept


def test_iou_matches_the_cases_computed_at_60_digits(device):
    table = torch.from_numpy(np.loadtxt(CASES, delimiter=",", skiprows=1, usecols=range(1, 12)))
    a, b, iou = table[:, :5].to(device), table[:, 5:10].to(device), table[:, 10]
    assert_near(ops.paired_box_iou(a, b), iou, 1e-10)
    assert_near(ops.box_iou(a, b).diagonal(), iou, 1e-10)
    assert_near(ops.box_iou_loss(a, b).clamp(max=1), 1 - iou, 1e-10)


@pytest.mark.parametrize("counts", [(700, 400), (9, 1100), (1, 1)])
def test_matrix_is_sphgeoms_when_split_into_blocks(device, counts, monkeypatch, set_threads):
    monkeypatch.setattr(portable, "PAIRS_AT_ONCE", 50_000)
    set_threads(2)
    a, b = random_boxes(counts[0], 1)[:, :4].float(), random_boxes(counts[1], 2).float()
    iou = ops.box_iou(a.to(device), b.to(device))
    assert iou.dtype == torch.float32
    assert_near(iou, sphgeom.box_iou(a, b), 1e-7)


def test_loss_of_disjoint_boxes_is_one_plus_the_gap(device):
    a, b = nearby_pairs(120)
    apart = torch.from_numpy(sphgeom.paired_box_iou(a, b) == 0)
    a, b = a[apart], b[apart]
    assert len(a) > 20
    outlines = (sphgeom.to_vectors(sphgeom.box_edges(x, points_per_edge=200)) for x in (a, b))
    gaps = [math.degrees(math.acos((p @ q.T).max())) for p, q in zip(*outlines, strict=True)]
    excess = torch.tensor(gaps) - 180 * (ops.box_iou_loss(a.to(device), b.to(device)).cpu() - 1)
    assert -1e-4 < excess.min() <= excess.max() < 0.3  # sampled outlines can only overshoot


def test_loss_is_continuous_and_rises_as_boxes_part(device):
    pred = torch.tensor([0, 0, 20, 30.0], device=device).repeat(1500, 1)
    target = pred.clone()
    pred[:, 0] = torch.arange(1500) / 10
    steps = ops.box_iou_loss(pred, target).diff()
    assert 0 < steps.min() <= steps.max() < 0.011


@pytest.mark.parametrize("op", [ops.box_iou_loss, ops.paired_box_iou])
@pytest.mark.parametrize("fields", [4, 5])
def test_gradients_match_finite_differences(device, op, fields):
    pair = [boxes[:, :fields].to(device) for boxes in nearby_pairs(300)]
    leaves = [boxes.clone().requires_grad_() for boxes in pair]
    gradients = torch.autograd.grad(op(*leaves).sum(), leaves)
    for side, field in np.ndindex(2, fields):
        ends = []
        for step in (1e-6, -1e-6):
            moved = [boxes.clone() for boxes in pair]
            moved[side][:, field] += step
            ends.append(op(*moved))
        assert_near(gradients[side][:, field], (ends[0] - ends[1]) / 2e-6, 1e-6)


@pytest.mark.parametrize("op", [ops.box_iou, ops.paired_box_iou, ops.box_iou_loss])
def test_gradcheck(device, op):
    pair = [boxes.to(device).requires_grad_() for boxes in nearby_pairs(6)]
    assert torch.autograd.gradcheck(op, pair, fast_mode=True)


def test_the_matrix_has_the_gradients_of_its_pairs(device, monkeypatch):
    monkeypatch.setattr(overlap, "_PAIRS_AT_ONCE", 100)
    a, b = random_boxes(30, 1)[:, :4].to(device), random_boxes(20, 2).to(device)

    def by_pairs(a, b):
        return ops.paired_box_iou(a.repeat_interleave(20, 0), b.repeat(30, 1)).view(30, 20)

    found = with_gradients(lambda a, b: ops.box_iou(a, b).triu(), a, b)
    expected = with_gradients(lambda a, b: by_pairs(a, b).triu(), a, b)
    for ours, theirs in zip(found, expected, strict=True):
        assert_near(ours, theirs, 1e-10)


@pytest.mark.parametrize("op", [ops.box_iou, ops.box_iou_loss])
def test_a_second_derivative_is_refused_and_not_left_out(device, op):
    a, b = (boxes.to(device).requires_grad_() for boxes in nearby_pairs(6))
    (gradient,) = torch.autograd.grad(op(a.sin() + a, b).sum(), a, create_graph=True)
    assert_near(gradient, torch.autograd.grad(op(a.sin() + a, b).sum(), a)[0])
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(gradient.square().sum(), a)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_degenerate_pairs_have_finite_gradients(device, dtype):
    a, b = torch.tensor(list(DEGENERATE.values()), dtype=dtype, device=device).unbind(1)
    loss, *gradients = with_gradients(ops.box_iou_loss, a, b)
    assert ((loss >= 0) & (loss <= 2)).all()
    for gradient in gradients:
        assert gradient.dtype == dtype
        assert gradient.abs().max() < 1
        assert not gradient[:2].any()  # identical boxes are where descent should stop
    assert gradients[0][2, 0] != 0  # touching boxes are not


def test_identical_boxes_of_any_shape_get_no_gradient(device):
    boxes = random_boxes(2000).float()
    boxes[:, 2:4] = 179 * (0.01 / 179) ** torch.rand(2000, 2)
    loss, *gradients = with_gradients(ops.box_iou_loss, boxes.to(device), boxes.to(device))
    assert loss.max() < 1e-6
    assert not torch.cat(gradients).any()


def test_descent_finds_the_target_from_anywhere(device):
    starts = [[60, 10, 10, 10], [-170, 0, 20, 20], [40, 60, 30, 10], [179, -5, 5, 5], [0, 0, 9, 9]]
    goals = [[0, 0, 20, 30], [170, 5, 10, 10], [100, 70, 20, 20], [-179, 0, 60, 40], [180, 0, 9, 9]]
    pred = torch.tensor(starts, dtype=torch.float32, device=device, requires_grad=True)
    target = torch.tensor(goals, dtype=torch.float32, device=device)
    optimiser = torch.optim.Adam([pred], betas=(0.7, 0.8))
    for step in range(200):
        optimiser.param_groups[0]["lr"] = 8 * (1 - step / 200) ** 2
        optimiser.zero_grad()
        ops.box_iou_loss(pred, target, "sum").backward()
        optimiser.step()
    assert ops.paired_box_iou(pred, target).min() > 0.95


def test_loss_is_symmetric_and_unchanged_by_rotation(device):
    a, b = nearby_pairs(200)
    turn = sphgeom.rotation_matrix(40, 70, -25)
    turned = (torch.from_numpy(sphgeom.rotate_boxes(x, turn)).to(device) for x in (b, a))
    assert_near(ops.box_iou_loss(*turned), ops.box_iou_loss(a.to(device), b.to(device)), 1e-10)


def test_reductions(device):
    a, b = (boxes.to(device) for boxes in nearby_pairs(10))
    assert_near(ops.box_iou_loss(a, b, "mean"), ops.box_iou_loss(a, b).mean())
    assert_near(ops.box_iou_loss(a, b, "sum"), ops.box_iou_loss(a, b).sum())
    assert ops.box_iou_loss(a[:0], b[:0], "mean") == 0


def test_any_numbers_give_a_result_in_range_or_nan(device):
    boxes = hostile_boxes().to(device)
    finite = boxes.isfinite().all(1)
    iou = ops.box_iou(boxes, boxes)
    assert torch.equal(iou.isnan(), ~(finite[:, None] & finite))
    assert 0 <= iou.nan_to_num().min() <= iou.nan_to_num().max() <= 1
    for other in (boxes.new_tensor([160, 70, 50, 50, 0]), boxes.new_tensor([0, -50, 9, 9, 0])):
        loss, *gradients = with_gradients(ops.box_iou_loss, boxes, other.expand_as(boxes))
        for values in (loss, *(gradient.sum(1) for gradient in gradients)):
            assert torch.equal(values.isfinite(), finite)
    kept = ops.nms(boxes, torch.ones(len(boxes), device=device), 0.5)
    assert set((~finite).nonzero()[:, 0].tolist()) < set(kept.tolist())


def test_out_of_range_fields_are_clamped_or_carried_over_the_pole(device):
    given = torch.tensor([[10, 100, 30, 20, 15], [370, 5, 250, 20, 0], [10, 5, -20, 20, 0.0]])
    meant = [[-170, 80, 30, 20, 15], [10, 5, 179.9999999, 20, 0], [10, 5, 0, 20, 0]]
    others = random_boxes(200)
    expected = sphgeom.box_iou(meant, others)
    assert_near(ops.box_iou(given.to(device), others.to(device)), expected, 1e-7)
    pairs = given.repeat_interleave(200, 0).to(device), others.repeat(3, 1).to(device)
    assert_near(ops.paired_box_iou(*pairs), expected.ravel(), 1e-7)


def test_a_masked_nan_does_not_reach_the_gradient(device):
    pred = torch.tensor([[0, 0, 20, 20.0]] * 2, device=device, requires_grad=True)
    target = torch.tensor([[5, 0, 20, 20], [math.nan] * 4], device=device)
    ops.box_iou_loss(pred, target)[0].backward()
    assert pred.grad[0, 0] < 0
    assert not pred.grad[1].any()


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5, 1])
@pytest.mark.parametrize("classes", [None, 3])
def test_nms_matches_the_slow_loop(device, threshold, classes, monkeypatch):
    monkeypatch.setattr(portable, "CAPS_AT_ONCE", 40_000)
    monkeypatch.setattr(portable, "PAIRS_AT_ONCE", 5_000)
    boxes, scores = random_boxes(400, fov=(20, 70)), torch.randint(50, (400,)).float()
    labels = torch.randint(classes or 1, (400,))
    given = labels.to(device) if classes else None
    kept = ops.nms(boxes.to(device), scores.to(device), threshold, given)
    assert kept.device.type == device
    assert kept.tolist() == slow_nms(boxes, scores.tolist(), threshold, labels.tolist())


def test_nms_follows_a_long_chain_and_ranks_nan_last(device):
    boxes = torch.tensor([[4.0 * step, 0, 10, 10] for step in range(61)], device=device)
    scores = -boxes[:, 0]
    assert ops.nms(boxes, scores, 0.3).tolist() == list(range(0, 61, 2))
    scores[0] = math.nan
    assert ops.nms(boxes, scores, 0.3).tolist() == list(range(1, 61, 2))


B = torch.zeros(3, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.box_iou(B[0], B), ValueError, r"a must have shape \(N, 4\) or \(N, 5\)"),
        (lambda: ops.box_iou(B, B[:, :3]), ValueError, r"b must have shape.*\(3, 3\)"),
        (lambda: ops.box_iou(B, B.to("meta")), ValueError, "same device"),
        (lambda: ops.box_iou(B.long(), B), TypeError, "float32.*not torch.int64"),
        (lambda: ops.paired_box_iou(B, B[:2]), ValueError, "same number of boxes, not 3 and 2"),
        (lambda: ops.box_iou_loss(B, B.tolist()), TypeError, "target must be a tensor"),
        (lambda: ops.box_iou_loss(B, B, "max"), ValueError, "reduction must be"),
        (lambda: ops.nms(B, B[0], 0.5), ValueError, r"scores must have shape \(3,\)"),
        (lambda: ops.nms(B, B[:, 0], 50), ValueError, "from 0 to 1"),
        (lambda: ops.nms(B, B[:, 0], 0.5, B[:, 0]), TypeError, "tensor of integers"),
        (lambda: ops.nms(B, B[:, 0], 0.5, B[0].long()), ValueError, "labels must have shape"),
    ],
)
def test_bad_input_says_what_was_expected(call, error, message):
    with pytest.raises(error, match=message):
        call()
