"""The ops against equations 2 to 9, written out as loops."""

import itertools
import math

import numpy as np
import pytest
import torch

from psnet import ViewBins, ops

V, L, S, SCALE = 3, 2, 2, 0.25
CENTERS = [[0, 0], [20, 10], [350, -15]]
ROIS = [[0, 2, 3, 20, 17], [1, -6, -2, 9.5, 30], [1, 10, 10, 10.5, 11], [0, 0, 0, 28, 24]]


def distance(a, b):
    """Equation 3."""
    (a1, e1), (a2, e2) = np.radians(a), np.radians(b)
    across = math.cos(e1) * math.cos(e2) * math.sin((a1 - a2) / 2) ** 2
    return 2 * math.asin(math.sqrt(math.sin((e1 - e2) / 2) ** 2 + across))


def kernel(center, view):
    """Equation 2."""
    if math.isnan(view[0]):
        return 1
    return math.exp(-(distance(center, view) ** 2) / (2 * (math.pi / 12) ** 2))


def sample(plane, y, x):
    height, width = plane.shape
    if not (-1 <= y <= height and -1 <= x <= width):
        return 0
    y, x = np.clip(y, 0, height - 1), np.clip(x, 0, width - 1)
    return sum(
        plane[i, j] * max(0, 1 - abs(y - i)) * max(0, 1 - abs(x - j))
        for i, j in np.ndindex(height, width)
    )


def pooled_blocks(features, views):
    """Equation 4: `r[k, v, l, i, j]`."""
    r = np.zeros((len(ROIS), V, L, S, S))
    for k, v, layer, i, j in np.ndindex(r.shape):
        image, (x0, y0, x1, y1) = ROIS[k][0], np.multiply(ROIS[k][1:], SCALE) - 0.5
        values = [
            sample(
                features[image, v * L + layer],
                y0 + (i + dy) * (y1 - y0) / S,
                x0 + (j + dx) * (x1 - x0) / S,
            )
            for dy, dx in itertools.product((0.25, 0.75), repeat=2)
        ]
        r[k, v, layer, i, j] = kernel(CENTERS[v], views[image]) * sum(values) / len(values)
    return r


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return request.param


@pytest.fixture
def features():
    return torch.from_numpy(np.random.default_rng(0).normal(size=(2, V * L, 6, 7)))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_pooling_and_voting(features, device, layout):
    views = [[355, 4], [math.nan, math.nan]]
    weights = ops.view_weights(torch.tensor(views, device=device).double(), CENTERS)
    given = features.to(device, memory_format=layout), torch.tensor(ROIS, device=device)
    voted = ops.perspective_roi_pool(*given, weights, S, SCALE)
    expected = pooled_blocks(features.numpy(), views).sum(axis=1)  # equation 5
    np.testing.assert_allclose(voted.cpu(), expected, atol=1e-12)


def test_responses_and_loss(features, device):
    r = pooled_blocks(features.numpy(), [[math.nan] * 2] * 2)
    expected = r.sum(axis=(2, 3, 4)) / (L * S * S)  # equation 6
    responses = ops.view_responses(features.to(device), torch.tensor(ROIS), V, S, SCALE)
    np.testing.assert_allclose(responses.cpu(), expected, atol=1e-12)

    views, divergences, entropies = [[10, 5], [math.nan] * 2, [340, -20], [22, 9]], [], []
    for row in (0, 2, 3):
        p = np.exp(expected[row]) / np.exp(expected[row]).sum()  # equation 7
        wanted = np.array([kernel(center, views[row]) for center in CENTERS])  # equation 8
        wanted /= wanted.sum()
        divergences.append(sum(wanted * np.log(wanted)) - sum(wanted * np.log(p)))  # equation 9
        entropies.append(-np.log(p[wanted.argmax()]))
    assert ops.perspective_loss(responses, views, CENTERS).item() == pytest.approx(
        np.mean(divergences)
    )
    one_hot = ops.perspective_loss(responses, views, CENTERS, one_hot=True)
    assert one_hot.item() == pytest.approx(np.mean(entropies))


def test_gradients(features):
    rois, weights = torch.tensor(ROIS).double(), torch.rand(2, V).double().requires_grad_()

    def both(features, weights):
        responses = ops.view_responses(features, rois, V, S, SCALE)
        loss = ops.perspective_loss(responses, [[10, 5]] * len(rois), CENTERS)
        return ops.perspective_roi_pool(features, rois, weights, S, SCALE), loss

    assert torch.autograd.gradcheck(both, (features.requires_grad_(), weights), fast_mode=True)


def test_nothing_to_pool_or_learn(features):
    none = torch.empty(0, 5)
    assert ops.perspective_roi_pool(features, none, torch.ones(2, V), 7).shape == (0, L, 7, 7)
    assert ops.view_responses(features, none, V, 7).shape == (0, V)
    for count in (0, 2):
        responses = torch.ones(count, V, requires_grad=True)
        loss = ops.perspective_loss(responses, torch.full((count, 2), math.nan), CENTERS)
        loss.backward()
        assert loss == 0
        assert not responses.grad.any()


def test_a_view_far_from_every_bin_still_has_a_target():
    loss = ops.perspective_loss(torch.zeros(1, V), [[170, 0]], CENTERS, sigma=1)
    assert loss.item() == pytest.approx(math.log(V))


def test_half_precision_keeps_far_boxes_in_place():
    ramp = (torch.arange(2000) % 8).bfloat16().expand(1, 1, 2, 2000)
    rois = torch.tensor([[0, 1003, 0, 1004, 1.0]])
    assert ops.perspective_roi_pool(ramp, rois, torch.ones(1, 1), 1).item() == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: ops.view_responses(f, torch.tensor(ROIS), 4, S), "must be .N, 4·L"),
        (lambda f: ops.view_responses(f, torch.ones(1, 4), V, S), "rois must be"),
        (
            lambda f: ops.view_responses(f, torch.full((1, 5), 2.0), V, S),
            "image must be from 0 to 1",
        ),
        (lambda f: ops.perspective_roi_pool(f, torch.ones(1, 5), torch.ones(1, V), S), "weights"),
        (lambda f: ops.view_weights([[0, 91]], CENTERS), "elevation 91"),
        (lambda f: ops.view_weights([[math.inf, 0]], CENTERS), "azimuth inf"),
        (lambda f: ops.view_weights([[0, 0]], CENTERS, sigma=0), "sigma"),
        (lambda f: ops.perspective_loss(torch.ones(1, 2), [[0, 0]], CENTERS), "responses must be"),
    ],
)
def test_refusals(features, call, message):
    with pytest.raises(ValueError, match=message):
        call(features)


def test_the_papers_bins():
    mvoi = ViewBins.mvoi()
    assert len(mvoi) == 26
    assert mvoi.centers[[0, 7, 8, -1], 1] == pytest.approx([-32.5, -7.8, 8.3, 53.7])
    assert np.diff(ViewBins.mvoi(9).centers[:, 1]) == pytest.approx([86.5 / 9] * 8)
    assert ViewBins.pascal3d().centers[8 * 2 + 3].tolist() == [135, 37.5]
    assert mvoi.nearest([[0, -8], [math.nan, 0]]).tolist() == [7, -1]
    mvoi.check([0, -77])
    with pytest.raises(ValueError, match=r"\(0, -78\) is not within 45°"):
        mvoi.check([0, -78])


def test_fitted_bins_cover_their_views():
    rng = np.random.default_rng(0)
    for count, azimuths in ((5, 360), (100, 0), (100, 360)):
        views = rng.uniform((0, -60), (azimuths, 60), (count, 2))
        bins = ViewBins.fitted(views)
        assert len(bins) <= 32
        assert bins.covers(views).all()
