"""The ops inside the rest of torch: layouts, autocast, compilation, workers and DDP."""

import functools
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import distributed, nn
from torch.utils.data import DataLoader

import ops_support
from ops_support import LAYOUTS, assert_near, random_boxes, with_gradients
from reprcnn import ops
from reprcnn.ops.cpu import max_pool, memory, stencil, threads
from reprcnn.ops.taps import make_window

device, set_threads = ops_support.device, ops_support.set_threads

needs_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork"
)


def small_network():
    torch.manual_seed(0)
    layers = ops.SphConv2d(3, 8, 3), ops.SphMaxPool2d(3, 2), ops.SphConv2d(8, 8, 3, groups=8)
    return nn.Sequential(*layers)


def every_op(network, image, boxes):
    """One number that depends on all the ops."""
    patches = ops.reprojection_roi_pool(network(image), [boxes] * image.shape[0], (3, 4), 1.2)
    others = boxes.flip(0) * 0.5
    overlap = ops.box_iou(boxes, others).sum() + ops.paired_box_iou(boxes, others).sum()
    return patches.square().mean() + ops.box_iou_loss(boxes, others, "mean") + overlap


def large_job(seed):
    """Large enough to be shared among threads."""
    image = torch.randn(1, 3, 128, 256, generator=torch.Generator().manual_seed(seed))
    return every_op(NETWORK, image, random_boxes(400, seed).float()).detach()


NETWORK = small_network()


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_outputs_and_gradients_keep_the_inputs_layout(device, layout):
    image = torch.randn(2, 3, 8, 16, device=device).contiguous(memory_format=layout)
    boxes = [random_boxes(2).to(device)] * 2
    pool = functools.partial(ops.reprojection_roi_pool, boxes=boxes, output_size=4)
    assert pool(image).is_contiguous(memory_format=layout)
    for tensor in with_gradients(small_network().to(device), image):
        assert tensor.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_lowers_the_convolution_but_not_the_geometry(device, dtype):
    layer, image = ops.SphConv2d(3, 8, 3).to(device), torch.randn(1, 3, 64, 512, device=device)
    boxes = random_boxes(30).float().to(device)
    with torch.autocast(device, dtype):
        lowered = with_gradients(layer, image)
        iou, kept = ops.box_iou(boxes, boxes), ops.nms(boxes, boxes[:, 0], 0.1)
        assert ops.SphMaxPool2d(3)(lowered[0]).dtype == dtype
    assert [tensor.dtype for tensor in lowered] == [dtype, torch.float32]
    for ours, exact in zip(lowered, with_gradients(layer, image), strict=True):
        assert_near(ours, exact, 3 * torch.finfo(dtype).eps)
    assert torch.equal(iou, ops.box_iou(boxes, boxes))
    assert torch.equal(kept, ops.nms(boxes, boxes[:, 0], 0.1))


@pytest.mark.parametrize(("images", "count"), [(0, 3), (2, 0), (0, 0)])
def test_empty_batches_run_forward_and_backward(device, images, count):
    network = small_network().to(device)
    image = torch.randn(images, 3, 8, 16, device=device, requires_grad=True)
    boxes = random_boxes(count).float().to(device).requires_grad_()
    patches = ops.reprojection_roi_pool(network(image), [boxes] * images, (3, 4))
    iou = ops.box_iou(boxes, boxes[:0])
    assert (patches.shape, iou.shape) == ((0, 8, 3, 4), (count, 0))
    assert ops.nms(boxes[:0], boxes[:0, 0], 0.5).tolist() == []
    (patches.sum() + iou.sum() + ops.box_iou_loss(boxes[:0], boxes[:0], "mean")).backward()
    for leaf in (image, boxes, *network.parameters()):
        assert torch.equal(leaf.grad, torch.zeros_like(leaf))


def test_meta_tensors_give_shapes():
    image, boxes = torch.empty(2, 3, 9, 18, device="meta"), torch.empty(5, 4, device="meta")
    features = small_network().to("meta")(image)
    assert features.shape == (2, 8, 5, 9)
    assert ops.reprojection_roi_pool(features, [boxes, boxes], 7).shape == (10, 8, 7, 7)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_forward_mode_is_refused_and_not_zero():
    image, boxes = torch.randn(1, 3, 8, 16), random_boxes(3)
    for function, given in [
        (NETWORK, image),
        (lambda x: ops.reprojection_roi_pool(x, [boxes], 3), image),
        (lambda x: ops.box_iou_loss(x, boxes), boxes),
    ]:
        with pytest.raises(NotImplementedError, match="only in reverse mode"):
            torch.func.jvp(function, (given,), (given,))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_torch_func_finds_the_same_gradients(device):
    network, boxes = small_network().to(device), random_boxes(4).float().to(device)
    images = torch.randn(3, 1, 3, 8, 16, device=device)

    def loss(weights, image, boxes):
        return every_op(lambda x: torch.func.functional_call(network, weights, x), image, boxes)

    weights = dict(network.named_parameters())
    per_sample = torch.func.vmap(torch.func.grad(loss, (0, 1, 2)), (None, 0, None))
    to_weights, *others = per_sample(weights, images, boxes)
    for index, image in enumerate(images):
        leaves = *weights.values(), image.clone().requires_grad_(), boxes.clone().requires_grad_()
        expected = torch.autograd.grad(loss(weights, *leaves[-2:]), leaves)
        for ours, theirs in zip([*to_weights.values(), *others], expected, strict=True):
            assert_near(ours[index], theirs)
    tiny = images[0, :, :, :2, :4]
    assert_near(torch.func.jacrev(network)(tiny), torch.autograd.functional.jacobian(network, tiny))


def test_options_may_be_numpys_numbers():
    image, boxes = torch.randn(1, 4, 8, 16), [random_boxes(3)]
    layer = ops.SphConv2d(4, 4, np.int64(3), np.int32(2), groups=np.int64(2))
    assert torch.equal(layer(image), ops.sph_conv2d(image, *layer.parameters(), 2, groups=2))
    patches = ops.reprojection_roi_pool(image, boxes, np.int64(3), np.float32(1.5))
    assert torch.equal(patches, ops.reprojection_roi_pool(image, boxes, 3, 1.5))


def test_training_after_inference_mode(device):
    """Nothing cached during inference may be unfit for autograd."""
    network, image = small_network().to(device), torch.randn(1, 3, 11, 21, device=device)
    boxes = random_boxes(4).float().to(device)
    with torch.inference_mode():
        expected = every_op(network, image, boxes)
    assert_near(with_gradients(functools.partial(every_op, network), image, boxes)[0], expected)


@pytest.mark.parametrize("name", ["conv", "depthwise", "max pool", "roi", "iou", "loss", "nms"])
def test_opcheck(name):
    image = torch.randn(2, 4, 7, 12).contiguous(memory_format=torch.channels_last).requires_grad_()
    boxes, others = (random_boxes(5, seed).float().requires_grad_() for seed in (0, 1))
    dense, single = (torch.randn(4, each, 3, 3, requires_grad=True) for each in (4, 1))
    steps, torch_ops = ([2, 1], [1, 2]), torch.ops.reprcnn
    op, *arguments = {
        "conv": (torch_ops.sph_conv2d, image, dense, torch.randn(4).requires_grad_(), *steps, 1),
        "depthwise": (torch_ops.sph_conv2d, image, single, None, *steps, 4),
        "max pool": (torch_ops.sph_max_pool2d, image, [3, 3], *steps),
        "roi": (torch_ops.reprojection_roi_pool, image, boxes.detach(), [2, 3], [3, 4], 1.2),
        "iou": (torch_ops.box_iou, boxes, others),
        "loss": (torch_ops.box_closeness, boxes, others, True, True),
        "nms": (torch_ops.nms, boxes.detach(), torch.rand(5), 0.1, None),
    }[name]
    assert set(torch.library.opcheck(op.default, tuple(arguments)).values()) == {"SUCCESS"}


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


@pytest.mark.usefixtures("fresh_compiler")
def test_one_compiled_graph_serves_every_size():
    run = functools.partial(every_op, small_network())
    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")
    for height, count, stance in [(10, 6, "default"), (13, 7, "fail_on_recompile")]:
        inputs = torch.randn(2, 3, height, 2 * height), random_boxes(count).float()
        with torch.compiler.set_stance(stance):
            found = with_gradients(compiled, *inputs)
        for ours, eager in zip(found, with_gradients(run, *inputs), strict=True):
            assert_near(ours, eager)


@pytest.mark.usefixtures("fresh_compiler")
def test_no_op_breaks_a_graph(device):
    network = small_network().to(device)

    def run(image, boxes):
        patches = ops.reprojection_roi_pool(network(image), [boxes], 3)
        fixed = boxes.detach().flip(0)
        kept = ops.nms(fixed, fixed[:, 0], 0.1)
        return (
            patches.sum()
            + ops.box_iou_loss(boxes, fixed, "sum")
            + ops.box_iou(fixed, fixed).sum()
            + kept.sum()
        )

    inputs = torch.randn(1, 3, 8, 16, device=device), random_boxes(6).float().to(device)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(run, fullgraph=True, dynamic=True, backend="eager")
        found = with_gradients(compiled, *inputs)
    for ours, eager in zip(found, with_gradients(run, *inputs), strict=True):
        assert_near(ours, eager)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_the_host_never_waits_for_the_gpu():
    run = functools.partial(every_op, small_network().cuda())
    inputs = torch.randn(2, 3, 16, 32).cuda().requires_grad_(), random_boxes(6).cuda()
    expected = run(*inputs)  # uploads the tables of taps
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = run(*inputs)
        found.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_near(found, expected)


def test_calls_from_many_threads(set_threads):
    set_threads(2)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(large_job, range(8)))
    assert_near(torch.stack(found), torch.stack([large_job(seed) for seed in range(8)]))


def test_an_error_on_a_worker_thread_reaches_the_caller(set_threads):
    set_threads(2)
    with pytest.raises(ZeroDivisionError):
        threads.run_ranges(lambda start, _: 1 / (start - 1), 2, 1e9)


def test_a_kernel_that_gets_no_memory_raises(set_threads):
    set_threads(2)
    # Expanded tensors take no memory, but a ring of such rows would take petabytes.
    image = memory.images(torch.zeros(1).expand(1, 2**45, 4, 8))._replace(channel_stride=1)
    with pytest.raises(MemoryError, match="working memory"):
        max_pool._forward(2, image, image, stencil.stencil_of(make_window((4, 8), *[(1, 1)] * 3)))


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_after_a_threaded_call_in_the_parent(set_threads):
    set_threads(2)
    expected = torch.stack([large_job(seed) for seed in range(2)])
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    loader = DataLoader(range(2), batch_size=None, collate_fn=large_job, **options)
    assert_near(torch.stack(list(loader)), expected)


def train_one_rank(rank, folder, images, expected):
    torch.set_num_threads(1)
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    network = nn.parallel.DistributedDataParallel(small_network())
    every_op(network, images[rank, None], random_boxes(4)).backward()
    for parameter, gradient in zip(network.parameters(), expected, strict=True):
        assert_near(parameter.grad, gradient)
    distributed.destroy_process_group()


@needs_fork
@pytest.mark.skipif(torch.cuda.is_available(), reason="autograd cannot fork once it has a GPU")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_two_ranks_of_ddp_find_the_whole_batchs_gradient(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    network, images = small_network(), torch.randn(2, 3, 8, 16)
    expected = torch.autograd.grad(every_op(network, images, random_boxes(4)), network.parameters())
    torch.multiprocessing.start_processes(
        train_one_rank, (tmp_path, images, expected), nprocs=2, start_method="fork"
    )
