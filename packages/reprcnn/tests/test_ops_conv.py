import math
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import ops_support
from ops_support import (
    LAYOUTS,
    assert_near,
    assert_same_function,
    direction_image,
    slow_conv,
    slow_samples,
)
from reprcnn import ops
from reprcnn.ops.cpu import threads
from reprcnn.ops.portable import sampling

device, set_threads = ops_support.device, ops_support.set_threads

# input shape, filters, kernel, stride, dilation, groups
LAYERS = {
    "first layer": ((2, 3, 16, 32), 20, (3, 3), 1, 1, 1),
    "stem": ((1, 3, 30, 61), 16, (7, 7), 2, 1, 1),
    "several tiles": ((1, 70, 17, 26), 41, (3, 3), 1, 1, 1),
    "many filters": ((1, 16, 6, 12), 310, (3, 3), 2, 1, 1),
    "pointwise": ((2, 9, 7, 14), 5, (1, 1), 3, 1, 1),
    "oblong": ((2, 12, 11, 23), 18, (5, 3), (1, 3), (2, 1), 3),
    "dilated over the poles": ((1, 8, 8, 16), 8, (3, 3), 1, 6, 1),
    "groups of four": ((1, 32, 9, 16), 32, (3, 3), 1, 1, 8),
    "groups of eight": ((2, 24, 9, 19), 24, (3, 3), 2, 1, 3),
    "depthwise": ((2, 16, 12, 24), 16, (3, 3), 1, 1, 16),
    "depthwise, strided": ((1, 40, 16, 32), 40, (3, 3), 2, 1, 40),
    "depthwise, ragged": ((3, 13, 9, 5), 13, (5, 5), 2, 2, 13),
    "depthwise, in several parts": ((2, 37, 3, 520), 37, (3, 3), 1, 1, 37),
    "depthwise, read in place": ((2, 24, 10, 45), 24, (5, 5), 2, 1, 24),
    "depthwise, past its kernel": ((1, 8, 14, 61), 8, (3, 3), 5, 1, 8),
    "groups in several parts": ((1, 40, 3, 530), 60, (3, 3), 1, 1, 10),
    "first layer, written in place": ((1, 3, 24, 50), 32, (3, 3), 2, 1, 1),
    "depthwise, doubled": ((1, 6, 8, 16), 12, (3, 3), 1, 1, 6),
    "one pixel": ((2, 4, 1, 1), 3, (3, 3), 1, 1, 1),
    "one channel": ((1, 1, 2, 4), 1, (7, 7), 1, 1, 1),
    "stride past the size": ((1, 5, 6, 7), 4, (3, 3), 9, 1, 1),
}


def check_layer(device, shape, filters, kernel, stride, dilation, groups, layout):
    input = torch.randn(shape).contiguous(memory_format=layout)
    weight = torch.randn(filters, shape[1] // groups, *kernel).contiguous(memory_format=layout)
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    assert_same_function(
        lambda *tensors: ops.sph_conv2d(*tensors, **options),
        lambda *tensors: slow_conv(*tensors, **options),
        (input, weight, torch.randn(filters)),
        device,
    )


def check_pool(device, input, kernel, stride, dilation):
    assert_same_function(
        lambda x: ops.sph_max_pool2d(x, kernel, stride, dilation=dilation),
        lambda x: slow_samples(x, kernel, stride, dilation).flatten(4).max(4).values,
        [input],
        device,
    )


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_conv_and_its_gradients_match_the_slow_loop(device, name, layout):
    check_layer(device, *LAYERS[name], layout)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_max_pool_and_its_gradient_match_the_slow_loop(device, name, layout):
    shape, _, kernel, stride, dilation, _ = LAYERS[name]
    check_pool(
        device, torch.randn(shape).contiguous(memory_format=layout), kernel, stride, dilation
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_layers_split_into_many_parts(device, seed, set_threads, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(threads, "_SHARE_NANOSECONDS", 1e-3)
    monkeypatch.setattr(sampling, "SMALLEST_PART_BYTES", int(rng.choice([1, 10**4, 10**5])))
    set_threads(int(rng.integers(2, 6)))
    groups = int(rng.choice([1, 1, 2, 8, 11]))
    channels, filters = (1, 1) if seed % 3 == 0 else rng.integers(1, 1 + 48 // groups, 2).tolist()
    shape = int(rng.integers(1, 4)), groups * channels, *rng.integers(1, [20, 34]).tolist()
    kernel = tuple(rng.choice([1, 3, 3, 5], 2).tolist())
    stride, dilation = rng.choice([1, 1, 2, 3], (2, 2)).tolist()
    layout = LAYOUTS[seed % 2]
    check_layer(device, shape, groups * filters, kernel, stride, dilation, groups, layout)
    check_pool(device, torch.randn(shape), kernel, stride, dilation)


def test_taps_lie_where_the_paper_puts_them(device):
    """From the paper's formula alone, at the seam and in the rows next to both poles."""
    height, width = 64, 128
    image = direction_image(height, width).to(device)
    taps = ops.sph_conv2d(image.transpose(0, 1), torch.eye(9, device=device).view(9, 1, 3, 3))
    for row, column in [(0, 0), (0, 77), (1, 127), (31, 0), (40, 127), (63, 5)]:
        lon, lat = math.pi * ((column + 0.5) / 64 - 1), math.pi * (0.5 - (row + 0.5) / 64)
        east = np.array([-math.sin(lon), math.cos(lon), 0])
        centre = np.array([east[1] * math.cos(lat), -east[0] * math.cos(lat), math.sin(lat)])
        for tap, (j, i) in enumerate((j, i) for j in (1, 0, -1) for i in (-1, 0, 1)):
            x, y = (
                math.tan(i * math.pi / 64),
                math.tan(j * math.pi / 64) / math.cos(i * math.pi / 64),
            )
            ray = centre + x * east + y * np.cross(centre, east)
            assert_near(taps[:, tap, row, column], ray / np.linalg.norm(ray), 1e-3)


def test_at_the_equator_it_is_the_flat_convolution(device):
    input, weight = torch.randn(1, 4, 33, 66), torch.randn(5, 4, 5, 5)
    flat = nn.functional.conv2d(
        nn.functional.pad(input, (2, 2, 2, 2), "circular"), weight, stride=2
    )
    assert_near(
        ops.sph_conv2d(input.to(device), weight.to(device), stride=2)[:, :, 8], flat[:, :, 8]
    )


@pytest.mark.parametrize(("stride", "turn"), [(1, 1), (1, 29), (2, 6), (3, 33)])
def test_turning_the_panorama_turns_the_output(device, stride, turn):
    input = torch.randn(2, 8, 18, 36, device=device)
    for layer in (
        ops.SphConv2d(8, 6, 3, stride),
        ops.SphConv2d(8, 8, 5, stride, groups=8, dilation=2),
        ops.SphMaxPool2d(3, stride),
    ):
        layer.to(device)
        assert_near(layer(input.roll(turn, 3)), layer(input).roll(turn // stride, 3))


@pytest.mark.parametrize("groups", [1, 8])
def test_any_strides_give_the_same_result(device, groups):
    weight = torch.randn(8, 8 // groups, 3, 6, device=device)[..., ::2]
    bias = torch.randn(16, device=device)[::2]
    for input in (
        torch.randn(2, 16, 20, 40, device=device)[:, ::2, 3:15, 1::2],
        torch.randn(2, 12, 30, 11, device=device).permute(0, 3, 1, 2)[:, 2:10, :, 3:27],
        torch.randn(24, 12, 8, 2, device=device).permute(3, 2, 1, 0),
        torch.randn(1, 8, 12, 1, device=device).expand(2, -1, -1, 16),
    ):
        found = []
        for tensors in [(input, weight, bias), [t.contiguous() for t in (input, weight, bias)]]:
            leaves = [tensor.detach().requires_grad_() for tensor in tensors]
            output = ops.sph_conv2d(*leaves, groups=groups)
            found.append([output, *torch.autograd.grad(output.sum(), leaves)])
        for strided, packed in zip(*found, strict=True):
            assert_near(strided, packed)


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (12, 3), (16, 4), (5, 5)])
def test_a_nan_reaches_only_the_outputs_that_read_it(device, channels, groups):
    input = torch.randn(1, channels, 16, 32, device=device)
    input[0, -1, 8, 8] = math.nan
    layer = ops.SphConv2d(channels, 2 * groups if groups < 4 else channels, 3, groups=groups)
    for output in (layer.to(device)(input), ops.sph_max_pool2d(input, 3, 1)):
        lost = output.isnan().cpu()
        assert lost[0, -1, 7:10, 7:10].all()
        lost[0, -output.shape[1] // groups :, 6:11, 6:11] = False
        assert not lost.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("size", [(9, 18), (5, 9), (8, 4), (2, 15), (1, 1), (400, 801)], ids=str)
def test_max_pool_takes_minus_infinity_as_a_mask(device, size, dtype):
    input = torch.full((1, 2, *size), -math.inf, device=device, dtype=dtype)
    input[0, 1] = -3
    for kernel, dilation in [(3, 1), (5, 2)]:
        pooled = ops.sph_max_pool2d(input, kernel, 1, dilation=dilation)
        assert_near(pooled, input, 4 * torch.finfo(dtype).eps)


def test_one_of_equal_samples_gets_the_max_pools_gradient(device):
    input = torch.zeros(1, 3, 9, 20, device=device, requires_grad=True)
    (gradient,) = torch.autograd.grad(ops.sph_max_pool2d(input, 3, 2).sum(), input)
    first_taps = slow_samples(input.cpu(), 3, 2)[..., 0, 0]
    assert_near(gradient, torch.autograd.grad(first_taps.sum(), input)[0])


def test_average_pool_matches_the_slow_loop(device):
    assert_same_function(
        ops.SphAvgPool2d((3, 5), 2),
        lambda x: slow_samples(x, (3, 5), 2).mean((4, 5)),
        [torch.randn(2, 5, 9, 19)],
        device,
    )


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_gradcheck_twice_over(device, groups):
    shapes = (1, 4, 4, 7), (4, 4 // groups, 3, 3), (4,)
    tensors = [torch.randn(s, dtype=torch.float64, device=device).requires_grad_() for s in shapes]

    def conv(*tensors):
        return ops.sph_conv2d(*tensors, stride=(1, 2), groups=groups)

    options = {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(conv, tensors, **options)
    assert torch.autograd.gradgradcheck(conv, tensors, **options)
    assert torch.autograd.gradcheck(ops.SphMaxPool2d(3, 2), tensors[:1], **options)
    assert torch.autograd.gradgradcheck(ops.SphMaxPool2d(3, 2), tensors[:1], **options)


def test_a_gradient_penalty_matches_the_slow_loop(device):
    def penalty(conv, pool, input, weight):
        score = pool(conv(input, weight)).square().sum()
        return torch.autograd.grad(score, input, create_graph=True)[0]

    assert_same_function(
        partial(penalty, ops.sph_conv2d, ops.SphMaxPool2d(3, 2)),
        partial(penalty, slow_conv, lambda x: slow_samples(x, 3, 2).flatten(4).max(4).values),
        [torch.randn(2, 3, 8, 15), torch.randn(4, 3, 3, 3)],
        device,
    )


def test_state_dicts_interchange_with_torch():
    flat, spherical = nn.Conv2d(4, 6, 3, groups=2), ops.SphConv2d(4, 6, 3, groups=2)
    spherical.load_state_dict(flat.state_dict())
    assert torch.equal(spherical.weight, flat.weight)
    nn.Conv2d(4, 6, 3, bias=False).load_state_dict(ops.SphConv2d(4, 6, 3, bias=False).state_dict())
    nn.MaxPool2d(3).load_state_dict(ops.SphMaxPool2d(3).state_dict())


def test_an_image_needs_no_batch(device):
    image = torch.randn(3, 9, 18, device=device)
    for layer in (ops.SphConv2d(3, 4, 3, 2, device=device), ops.SphMaxPool2d(3)):
        assert torch.equal(layer(image), layer(image[None])[0])
    assert ops.SphMaxPool2d(3)(image).shape == (3, 3, 6)


X, W = torch.zeros(1, 4, 8, 16), torch.zeros(6, 4, 3, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.sph_conv2d(X, W[..., :2]), ValueError, "must be odd.*3×2"),
        (lambda: ops.sph_conv2d(X[0, 0], W), ValueError, r"\(N, C, H, W\).*\(8, 16\)"),
        (lambda: ops.sph_conv2d(X[:, :, :0], W), ValueError, "at least one"),
        (lambda: ops.sph_conv2d(X[:, :3], W), ValueError, "must have 4 channels.*not 3"),
        (lambda: ops.sph_conv2d(X, W[0]), ValueError, "weight must have shape"),
        (lambda: ops.sph_conv2d(X, W[:, :1], groups=4), ValueError, "6 filters.*4 groups"),
        (lambda: ops.sph_conv2d(X, W, groups=0), ValueError, "groups must be"),
        (lambda: ops.sph_conv2d(X, W, torch.zeros(5)), ValueError, r"bias must have shape \(6,\)"),
        (lambda: ops.sph_conv2d(X, W, stride=0), ValueError, "stride must be a positive"),
        (lambda: ops.sph_conv2d(X, W, dilation=1.5), ValueError, "dilation must be a positive"),
        (lambda: ops.sph_conv2d(X, W.to("meta")), ValueError, "same device as input, cpu"),
        (lambda: ops.sph_conv2d(X, W.double()), TypeError, "weight must be torch.float32"),
        (lambda: ops.sph_conv2d(X.byte(), W), TypeError, "float32.*not torch.uint8"),
        (lambda: ops.sph_conv2d(X.numpy(), W), TypeError, "must be a tensor"),
        (lambda: ops.sph_max_pool2d(X, 1001, 1), ValueError, "at most 4,194,304, not 8 times 1001"),
        (lambda: ops.SphConv2d(3, 4, 2), ValueError, "must be odd"),
        (lambda: ops.SphMaxPool2d(2), ValueError, "must be odd"),
        (lambda: ops.SphMaxPool2d(3)(X.long()), TypeError, "not torch.int64"),
    ],
)
def test_bad_input_says_what_was_expected(call, error, message):
    with pytest.raises(error, match=message):
        call()
