"""Reprojection RoI pooling from a summed-area table.

A window's sum is four reads whatever its size, so the host need never ask how large the windows
are. Between whole pixels the table is exactly bilinear. It is in float64, because each sum is a
small difference of large ones.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..formulas.patch import NEGLIGIBLE, Camera, aim, footprint, in_pixels, ray_to, source_area
from ..taps import Pair
from . import tensors

# Output values worked on at a time; each takes about 200 bytes meanwhile.
VALUES_AT_ONCE = 2**22
# Above any 16-bit level. Masks and the sky of a depth map are often 1e9 or more.
_HUGE = 65536.0


def _summed_areas(image: Tensor, margin: int) -> Tensor:
    """The table of `(C, H, W)` with `margin` rows past each pole and half a turn past the seam.

    One huge pixel would drown every later sum, so huge pixels get `C` channels of their own. A
    next channel counts them, and a last one the pixels that are not finite.
    """
    _, height, width = image.shape
    numbers = image.nan_to_num(0, 0, 0)
    huge = numbers.abs() > _HUGE
    counts = huge.any(0, keepdim=True), ~image.isfinite().all(0, keepdim=True)
    image = torch.cat([numbers * ~huge, numbers * huge, *counts])
    # Over a pole and round, the rows repeat every two heights.
    rows = torch.arange(-margin, height + margin, device=image.device) % (2 * height)
    columns = torch.arange(width + width // 2 + 2, device=image.device)
    over = rows >= height
    columns = (columns + over[:, None] * (width // 2)) % width
    table = image.new_zeros((len(image), len(rows) + 1, columns.shape[1] + 1), dtype=torch.float64)
    table[:, 1:, 1:] = image[:, torch.where(over, 2 * height - 1 - rows, rows)[:, None], columns]
    return table.cumsum_(2).cumsum_(1)


def _means(table: Tensor, margin: int, camera: Camera, size: Pair, source: Pair) -> Tensor:
    """`(K, C, h, w)` for cameras whose numbers are each `(K, 1, 1)`."""
    like = camera.ahead[0]
    y, x = (torch.arange(n, dtype=like.dtype, device=like.device) - (n - 1) / 2 for n in size)
    ray = ray_to(camera, x, y[:, None])
    window = in_pixels(tensors, footprint(tensors, camera, ray, source[1]), *source)
    area = source_area(tensors, window, *source)
    left, top, wide, tall = (value.double() for value in area)
    per_x, per_y = 2 / (table.shape[2] - 1), 2 / (table.shape[1] - 1)
    xs = torch.stack([left, left + wide]) * per_x - 1
    ys = (torch.stack([top, top + tall]) + margin) * per_y - 1
    corners = torch.stack([xs.expand(2, *xs.shape), ys[:, None].expand(2, *ys.shape)], -1)
    sums = functional.grid_sample(table[None], corners.view(1, 4, -1, 2), align_corners=True)[0]
    sums = sums[:, 3] - sums[:, 2] - sums[:, 1] + sums[:, 0]
    (plain, huge), (has_huge, has_nan) = sums[:-2].chunk(2), sums[-2:] > NEGLIGIBLE
    means = torch.where(has_huge, plain + huge, plain) / (wide * tall).flatten()
    means = torch.where(has_nan, torch.nan, means)
    return means.view(-1, *wide.shape).transpose(0, 1)


def pool(input: Tensor, boxes: Tensor, counts: Sequence[int], size: Pair, expand: float) -> Tensor:
    """Autograd differentiates this as it stands."""
    _, channels, height, width = input.shape
    camera, finite = aim(tensors, tensors.fields(boxes), expand, *size)
    numbers = torch.stack([*camera.ahead, *camera.across, *camera.down])[..., None, None]
    numbers = numbers.to(torch.promote_types(input.dtype, torch.float32))
    step, margin = max(1, VALUES_AT_ONCE // (max(channels, 3) * size[0] * size[1])), height // 2 + 2
    # With no boxes at all, the empty result still depends on the input.
    patches = [input[:0, :, :1, :1].expand(-1, -1, *size)]
    for image, own in zip(input, torch.split(numbers, list(counts), 1), strict=True):
        if own.shape[1] == 0:
            continue
        table = _summed_areas(image, margin)
        for part in torch.split(own, step, 1):
            camera = Camera(*((x, y, z) for x, y, z in torch.split(part, 3)))
            patches.append(_means(table, margin, camera, size, (height, width)).to(input.dtype))
    return torch.where(finite.view(-1, 1, 1, 1), torch.cat(patches), 0)
