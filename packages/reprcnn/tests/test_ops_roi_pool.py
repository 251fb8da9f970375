import math

import numpy as np
import pytest
import torch

import ops_support
import sphgeom
from ops_support import (
    LAYOUTS,
    assert_near,
    assert_same_function,
    direction_image,
    hostile_boxes,
    random_boxes,
    with_gradients,
)
from reprcnn import ops
from reprcnn.ops.cpu import threads
from reprcnn.ops.portable import roi_pool as portable

device, set_threads = ops_support.device, ops_support.set_threads

AWKWARD = torch.tensor(
    [
        [180, 0, 60, 40, 0],
        [-179.9, 30, 4, 3, 45],
        [0, 90, 50, 50, 0],
        [33, -88, 120, 100, 10],
        [0, 0, 175, 175, 0],
        [90, -45, 0.01, 0.01, 0],
    ]
)


def pool(input, boxes, size, expand=1.0):
    return ops.reprojection_roi_pool(input, [each.to(input.device) for each in boxes], size, expand)


def views_of(image, boxes, size):
    pixels = image.cpu().double().permute(1, 2, 0).numpy()
    return torch.from_numpy(sphgeom.extract_views(pixels, boxes, size)).permute(0, 3, 1, 2)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((3, 64, 128), (20, 30)),
        ((3, 200, 400), (8, 6)),
        ((10, 33, 47), (6, 8)),
        ((1, 16, 32), (40, 300)),
        ((5, 40, 80), (31, 33)),
        ((19, 24, 48), (7, 18)),
        ((2, 1, 1), (2, 2)),
    ],
)
def test_patches_are_sphgeoms_views(device, shape, size, layout, monkeypatch):
    monkeypatch.setattr(portable, "VALUES_AT_ONCE", 10_000)
    input = torch.rand(3, *shape).contiguous(memory_format=layout)
    boxes = [AWKWARD, AWKWARD[:0], random_boxes(20)[:, :4].float()]
    expected = [views_of(*pair, size) for pair in zip(input, boxes, strict=True)]
    assert_near(pool(input.to(device), boxes, size), torch.cat(expected), 1e-3)
    assert_near(pool(input.to(device).double(), boxes, size), torch.cat(expected), 1e-7)


def test_each_pixel_shows_its_own_direction(device):
    size, boxes = (
        (9, 14),
        torch.tensor([[180, 0, 6, 4, 0], [20, 89, 5, 5, 30], [-70, -50, 9, 3, 0.0]]),
    )
    patches = pool(direction_image(128, 256).to(device), [boxes], size).cpu().double()
    for box, patch in zip(boxes.tolist(), patches, strict=True):
        for row, column in np.ndindex(size):
            point = sphgeom.view_to_sphere([column + 0.5, row + 0.5], box, size)
            shown = sphgeom.from_vectors(patch[:, row, column])
            assert sphgeom.geodesic_distance(point, shown) < 0.02 * 360 / 256


def test_shrinking_a_checkerboard_gives_flat_grey(device):
    board = (torch.arange(512)[:, None] + torch.arange(1024)) % 2 * 255.0
    boxes = torch.tensor([[0, 0, 60, 60], [0, 90, 60, 60.0]])
    patches = pool(board[None, None].to(device), [boxes], 22).flatten(1)
    assert patches.std(1).max() < 4
    assert_near(patches.mean(1), [127.5, 127.5], 0.01)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("channels", [5, 21])
def test_gradient_is_the_transpose_of_the_views(device, layout, channels, set_threads, monkeypatch):
    monkeypatch.setattr(threads, "_SHARE_NANOSECONDS", 1e-3)
    set_threads(4)
    boxes, size = [AWKWARD, random_boxes(3)], (18, 16)
    # The views of each one-pixel image are the columns of the op's matrix.
    matrices = [views_of(torch.eye(12 * 23).view(-1, 12, 23), each, size) for each in boxes]

    def by_matrix(input):
        pairs = zip(matrices, input.flatten(2), strict=True)
        return torch.cat([torch.einsum("kpyx,cp->kcyx", *pair) for pair in pairs])

    input = torch.randn(2, channels, 12, 23).contiguous(memory_format=layout)
    assert_same_function(lambda x: pool(x, boxes, size), by_matrix, [input], device, 3e-4)


def test_gradcheck(device):
    input = torch.randn(1, 2, 6, 12, dtype=torch.float64, device=device, requires_grad=True)
    options = {"fast_mode": True, "nondet_tol": 1e-10}
    assert torch.autograd.gradcheck(lambda x: pool(x, [AWKWARD], 3), [input], **options)


def test_turning_the_panorama_and_the_boxes_changes_nothing(device):
    input, turn = torch.rand(1, 3, 36, 72, device=device), torch.tensor([35.0, 0, 0, 0, 0])
    assert_near(pool(input.roll(7, 3), [AWKWARD + turn], 10), pool(input, [AWKWARD], 10), 1e-3)


def test_expand_stops_at_170_degrees_or_the_boxs_own_size(device):
    input = torch.rand(1, 3, 32, 64, device=device)
    given = torch.tensor([[10, 20, 30, 100], [10, 20, 175, 40.0]])
    meant = torch.tensor([[10, 20, 60, 170], [10, 20, 175, 80.0]])
    assert_near(pool(input, [given], 8, expand=2), pool(input, [meant], 8))


@pytest.mark.parametrize("size", [1, (5, 19)])
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_no_box_reads_outside_the_image(device, size, layout):
    """The image lies in a sea of large numbers, which any stray read would bring in."""
    sea = torch.full((3, 5, 96, 192), 1e6, device=device).contiguous(memory_format=layout)
    image, boxes = sea[1:2, 1:4, 32:64, 64:128].fill_(1), hostile_boxes()
    patches, gradient = with_gradients(lambda x: pool(x, [boxes], size), image)
    assert_near(patches, boxes.isfinite().all(1).view(-1, 1, 1, 1).expand_as(patches), 1e-3)
    assert gradient.isfinite().all()


def test_a_nan_pixel_spoils_only_the_pixels_that_see_it(device):
    input = torch.rand(1, 2, 32, 64)
    input[0, :, 14, 30] = math.nan
    boxes = torch.tensor([[0, 0, 60, 60], [100, -40, 30, 30.0]])
    assert_near(pool(input.to(device), [boxes], 16), views_of(input[0], boxes, (16, 16)), 1e-3)


@pytest.mark.parametrize("sky", [1e10, -3e38])
def test_huge_pixels_do_not_drown_the_others(device, sky):
    input = torch.rand(1, 2, 64, 128)
    input[0, 0, :20] = sky
    for boxes in torch.tensor([[[30, -40, 60, 60.0]], [[0, 70, 3, 3]]]):
        patch, view = pool(input.to(device), [boxes], 16), views_of(input[0], boxes, (16, 16))
        for channel in range(2):
            assert_near(patch[:, channel], view[:, channel], 1e-3)


def test_half_precision_does_not_move_the_samples(device):
    input = torch.rand(1, 1, 512, 1024, device=device).bfloat16()
    patches = pool(input, [AWKWARD], 16)
    assert patches.dtype == torch.bfloat16
    assert_near(patches, pool(input.float(), [AWKWARD], 16), 2**-8)


X, B = torch.zeros(1, 3, 8, 16), torch.zeros(2, 4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((X[0], [B], 7), ValueError, r"\(N, C, H, W\), not \(3, 8, 16\)"),
        ((X.byte(), [B], 7), TypeError, "not torch.uint8"),
        ((X, B, 7), TypeError, "a list with one .* tensor for each image"),
        ((X, [B, B], 7), ValueError, "1 images, not 2"),
        ((X, [B[:, :3]], 7), ValueError, r"boxes\[0\] must have shape"),
        ((X, [B.to("meta")], 7), ValueError, "same device"),
        ((X, [B], 0), ValueError, "output_size must be a positive"),
        ((X, [B], (1, 10**5)), ValueError, "at most 65,536 a side"),
        ((X, [B], 7, math.nan), ValueError, "expand must be a positive"),
    ],
)
def test_bad_input_says_what_was_expected(arguments, error, message):
    with pytest.raises(error, match=message):
        ops.reprojection_roi_pool(*arguments)
