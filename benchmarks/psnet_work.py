"""Models, inputs and the rival for PSNet's benchmarks."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.ops import roi_align

import psnet
import sphgeom
from benchmarks.harness import Row, race, speedup
from psnet import ops


def pooling_steps(
    device: torch.device, count: int, views: int = 32, channels: int = 50
) -> list[Callable[[], tuple[torch.Tensor, ...]]]:
    """Ours and the literal way, on a 600×600 image's map. Each gives its result and gradient."""
    torch.manual_seed(0)
    features = torch.rand(1, views * channels, 38, 38, device=device, requires_grad=True)
    weights, corners = torch.rand(1, views, device=device), 400 * torch.rand(count, 2)
    boxes = [torch.zeros(count, 1), corners, corners + 16 + 184 * torch.rand(count, 2)]
    rois, upstream = torch.cat(boxes, 1).to(device), torch.rand(count, channels, 7, 7).to(device)

    def ours() -> torch.Tensor:
        return ops.perspective_roi_pool(features, rois, weights, 7, 1 / 16)

    def literal() -> torch.Tensor:
        pooled = roi_align(features, rois, 7, 1 / 16, 2, True).unflatten(1, (views, channels))
        return (pooled * weights[0, :, None, None, None]).sum(1)

    def step(pool: Callable[[], torch.Tensor]) -> Callable[[], tuple[torch.Tensor, ...]]:
        return lambda: (voted := pool(), *torch.autograd.grad(voted, features, upstream))

    return [step(ours), step(literal)]


def untrained(mode: str, device: torch.device, **settings: object) -> psnet.PSNet:
    """The paper's PASCAL3D+ model on ResNet-50. Every class of every proposal goes to NMS."""
    torch.manual_seed(0)
    classes, chosen = [f"class {n}" for n in range(12)], {"backbone": "resnet50"} | settings
    return psnet.PSNet(classes, mode=mode, **chosen).to(device).eval()


def speed_rows(device: torch.device, shrink: int = 1) -> Iterator[Row]:
    def waited(call: Callable[[], object]) -> Callable[[], object]:
        return lambda: (call(), device.type == "cuda" and torch.cuda.synchronize())

    for count, target in ((300, 10), (3, None)):
        ours, literal = pooling_steps(device, max(1, count // shrink))
        torch.testing.assert_close(ours(), literal(), rtol=1e-4, atol=1e-4)
        seconds = race(waited(ours), waited(literal), rounds=3)
        work = f"Pooling and voting, {count} RoIs, with backward"
        yield speedup(work, seconds[0], "pool, then sum", seconds[1], target)

    side, proposals = max(64, 600 // shrink), 300 // shrink
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), dtype=np.uint8)
    anchors = [each / shrink for each in (128, 256, 512)]
    sizes = {"size": side, "proposals": proposals, "anchors": anchors}
    models = [untrained(mode, device, **sizes) for mode in ("learned", "baseline")]
    for model in models:
        model.rpn.register_forward_hook(lambda _, __, found: _expect(len(found[0][0]), proposals))
    ours, baseline = race(*(lambda m=m: psnet.detect(m, pixels) for m in models), rounds=3)
    work = f"Detecting, ResNet-50, {side}², {proposals} proposals"
    yield speedup(work, ours, "Faster R-CNN", baseline, 1.4)


def _expect(found: int, proposals: int) -> None:
    if found != proposals:
        raise RuntimeError(f"the race needs {proposals} proposals on each side, not {found}")


def write_city(path: Path, side: int) -> Path:
    """Four bands of 16-bit noise at 0.5 m, in uncompressed strips as SpaceNet's are."""
    import rasterio

    block = np.random.default_rng(0).integers(1, 3000, (4, min(side, 500), side), dtype=np.uint16)
    place = {"crs": "EPSG:32616", "transform": rasterio.Affine(0.5, 0, 7e5, 0, -0.5, 3.7e6)}
    with (
        rasterio.Env(GDAL_CACHEMAX=2**27),
        rasterio.open(path, "w", "GTiff", side, side, 4, dtype="uint16", **place) as tiff,
    ):
        for top in range(0, side, 500):
            tiff.write(block[:, : side - top], window=((top, min(side, top + 500)), (0, side)))
    return path


def write_photograph(path: Path, height: int, width: int) -> Path:
    """Smooth colours, which a JPEG holds in about as many bytes as a real scene."""
    colours = np.random.default_rng(0).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    sphgeom.write_image(np.asarray(Image.fromarray(colours).resize((width, height))), path)
    return path


def map_model(recipe: str, **settings: object) -> psnet.PSNet:
    torch.manual_seed(0)
    chosen = {"classes": ["building"], "bins": psnet.ViewBins.mvoi(), "mode": "given"}
    chosen |= {"anchors": (16, 32, 64), "ground_size": 0.5}
    return psnet.PSNet(**vars(psnet.RECIPES[recipe].model) | chosen | settings).eval()
