"""The CPU kernels on tensors that lie between pages which cannot be read: a stray read crashes."""

import ctypes
import mmap
import sys

import pytest
import torch

from ops_support import LAYOUTS, assert_near, hostile_boxes, random_boxes
from reprcnn import ops

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def fenced(tensor, at_end):
    """A copy of a dense tensor, right against a forbidden page at its start or its end."""
    page = mmap.PAGESIZE
    room = -(-tensor.nbytes // page) * page
    memory = torch.frombuffer(mmap.mmap(-1, room + 2 * page), dtype=torch.uint8)
    protect = ctypes.CDLL(None).mprotect
    for fence in (0, page + room):
        assert protect(ctypes.c_void_p(memory.data_ptr() + fence), ctypes.c_size_t(page), 0) == 0
    start = page + at_end * (room - tensor.nbytes)
    flat = memory[start : start + tensor.nbytes].view(tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride()).copy_(tensor)


def check_fenced(function, *tensors):
    """Runs forward and backward with every operand fenced, and compares with a plain run."""
    found = []
    for place in (torch.clone, lambda t: fenced(t, False), lambda t: fenced(t, True)):
        leaves = [place(tensor).requires_grad_() for tensor in tensors]
        output = function(*leaves)
        gradients = torch.autograd.grad(output, leaves, place(torch.ones_like(output)))
        found.append(torch.cat([each.flatten() for each in (output, *gradients)]))
    assert_near(torch.stack(found[1:]), found[0].expand(2, -1))


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (19, 1), (10, 2), (11, 11), (16, 16)])
@pytest.mark.parametrize("width", [16, 35, 48])
def test_convolution_and_pooling(layout, stride, channels, groups, width):
    input = torch.randn(2, channels, 7, width).contiguous(memory_format=layout)
    weight, bias = torch.randn(channels, channels // groups, 3, 3), torch.randn(channels)
    check_fenced(lambda *t: ops.sph_conv2d(*t, stride, groups=groups), input, weight, bias)
    check_fenced(ops.SphMaxPool2d(3, stride), input)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("channels", [1, 3, 18])
@pytest.mark.parametrize("size", [1, (5, 19), (24, 32)], ids=str)
def test_roi_pooling_with_any_box(layout, channels, size):
    input = torch.randn(1, channels, 16, 32).contiguous(memory_format=layout)
    # Small boxes all along the first and last rows, where the quickest reads are nearest the ends.
    lon, lat = torch.linspace(-180, 180, 97), torch.tensor([-84.0, -80, 80, 84])
    edges = torch.cartesian_prod(lon, lat, *torch.tensor([[0.1], [0.1], [0.0]]))
    boxes = torch.cat([hostile_boxes(), edges, random_boxes(20).float()])
    check_fenced(lambda image: ops.reprojection_roi_pool(image, [boxes], size), input)


@pytest.mark.parametrize("op", [ops.box_iou, ops.box_iou_loss])
@pytest.mark.parametrize("fields", [4, 5])
def test_overlap_with_any_box(op, fields):
    boxes = hostile_boxes().double()[:, :fields].contiguous()
    check_fenced(op, boxes, boxes.flip(0))
