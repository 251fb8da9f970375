"""Runs the ops' tests and timings on a GPU, from a bare checkout.

It installs and downloads nothing, and needs torch, torchvision, Numba, lazy_loader, Rich,
pytest and Hypothesis. The rows for the detectors also need timm, msgspec and safetensors.
"""

import argparse
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES = [str(ROOT), *map(str, sorted(ROOT.glob("packages/*/src")))]
TESTS = [
    *(
        ROOT / f"packages/reprcnn/tests/test_ops_{name}.py"
        for name in ("conv", "in_torch", "overlap", "roi_pool")
    ),
    ROOT / "packages/psnet/tests/test_perspective_ops.py",
]
# Each stage is cut short at its limit, so that the whole stays under 10 minutes.
TEST_SECONDS, TIMING_SECONDS = 300, 220


def run_tests(rehearse):
    chosen = ["-k", "portable"] if rehearse else ["-m", "gpu"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen, *TESTS]
    paths = os.pathsep.join(filter(None, [*SOURCES, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    try:
        return subprocess.run(command, cwd=ROOT, env=environment, timeout=TEST_SECONDS).returncode
    except subprocess.TimeoutExpired:
        print(f"The tests did not finish in {TEST_SECONDS} s.", file=sys.stderr)
        return 1


def detector_row(device, shrink):
    """From a panorama in the host's memory to its boxes there, on random weights."""
    from benchmarks.harness import Row, duration, race

    title = "Rep R-CNN, the paper's recipe, 50 proposals"
    try:
        from benchmarks import training_work as work
    except ModuleNotFoundError as error:
        return Row(title, f"not run: {error.name} is missing")
    smaller = {} if shrink == 1 else {"backbone": "test_resnet", "height": 64, "patch": 32}
    detector = work.untrained("paper", device, **smaller)
    (seconds,) = race(partial(detector.detect, work.picture(512, 1024)))
    return Row(
        title, duration(seconds), "the paper's, on a V100: 178 ms", "", "15 ms", seconds < 0.015
    )


def psnet_rows(device, shrink):
    from benchmarks.harness import Row

    try:
        from benchmarks.psnet_work import speed_rows

        return list(speed_rows(device, shrink))
    except ModuleNotFoundError as error:
        return [Row("PSNet", f"not run: {error.name} is missing")]


def timings(device, shrink):
    """The table's rows, with every size divided by `shrink`."""
    import torch

    from benchmarks import ops_work as work
    from benchmarks.harness import Row, duration, race, speedup
    from reprcnn import ops

    def waited(call):
        return lambda: (call(), work.finished(device))

    def peak(function, tensors):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        output = function(*tensors)
        torch.autograd.grad(output, tensors, torch.ones_like(output))
        return torch.cuda.max_memory_allocated() - before

    input, boxes = torch.rand(1, 3, 512, 1024, device=device), work.boxes_on(device, 50)
    ours, theirs = race(
        waited(partial(ops.reprojection_roi_pool, input, [boxes], 224 // shrink)),
        waited(partial(work.grid_sample_patches, input, boxes, 224 // shrink)),
    )
    yield speedup(f"RoI pooling, 50 boxes at {224 // shrink}²", ours, "grid_sample", theirs, 3)
    ours, flat = race(*map(waited, work.loss_steps(device, 100_000 // shrink)))
    yield work.cost(f"IoU loss, {100_000 // shrink:,} pairs", ours, "flat gIoU", flat, 2)
    boxes = work.boxes_on(device, 1000 // shrink)
    (ours,) = race(waited(partial(ops.box_iou, boxes, boxes)))
    yield Row(f"box_iou, {len(boxes)} by as many", duration(ours), "", "", "0.5 ms", ours < 5e-4)
    yield detector_row(device, shrink)
    yield from psnet_rows(device, shrink)

    layers = work.VGG16 + work.OTHERS if shrink == 1 else [work.VGG16[0], work.OTHERS[-1]]
    for full_size in layers:
        layer = full_size._replace(height=full_size.height // shrink)
        yield from work.conv_rows(layer, (2, None), (2, 2), device, torch.bfloat16)
        if device.type == "cuda":
            tensors = layer.tensors(work.CHANNELS_LAST, device, torch.bfloat16)
            ours, flat = peak(layer.spherical, tensors), peak(layer.flat, tensors)
            yield work.cost(f"{layer}, peak memory", ours, "conv2d", flat, 1.5, work.megabytes)


def until(deadline, rows):
    for row in rows:
        yield row
        if time.monotonic() > deadline:
            print("Out of time: the table is incomplete.", file=sys.stderr)
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="run the GPU's code on the CPU, at small sizes; the timings then mean nothing",
    )
    rehearse = parser.parse_args().rehearse
    # This script's own folder goes, because its `asv` would hide the library of that name.
    sys.path[:1] = SOURCES
    import torch

    from benchmarks.harness import show
    from reprcnn.ops import _dispatch

    if rehearse:
        _dispatch.runs_kernels = lambda tensor: False
        device, shrink, title = torch.device("cpu"), 16, "A rehearsal on the CPU"
    elif torch.cuda.is_available():
        device, shrink, title = torch.device("cuda"), 1, torch.cuda.get_device_name()
    else:
        parser.exit(1, "There is no CUDA device. --rehearse runs the same code on the CPU.\n")
    status = run_tests(rehearse)
    rows = until(time.monotonic() + TIMING_SECONDS, timings(device, shrink))
    show(f"{title}, torch {torch.__version__}", rows)
    return status


if __name__ == "__main__":
    sys.exit(main())
