"""Equations 2 to 9, on tensors of any device.

Features are `(N, V·L, H, W)`, and block `v` is channels `v·L` to `(v+1)·L`. A RoI is
`(image, x0, y0, x1, y1)`, pooled by torchvision's `roi_align`, aligned, with 2×2 samples a bin.
That is linear, so whatever is summed or averaged over channels is so before it, and not after.
"""

from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional
from torchvision.ops import roi_align

from .bins import SIGMA, ViewBins, as_views, distances

__all__ = ["perspective_loss", "perspective_roi_pool", "view_responses", "view_weights"]

Views: TypeAlias = Tensor | ArrayLike
OutputSize: TypeAlias = int | tuple[int, int]


def view_weights(views: Views, centers: Views | ViewBins, sigma: float = SIGMA) -> Tensor:
    """Equation 2 with γ=1: `(N, V)` weights. An unknown view, NaN, gives ones.

    >>> view_weights(torch.tensor([[0.0, 15], [torch.nan, torch.nan]]), [[0, 0], [0, 15]])
    tensor([[0.6065, 1.0000],
            [1.0000, 1.0000]])
    """
    like = torch.as_tensor(views) if isinstance(views, Tensor) else torch.empty(0)
    weights = _exponents(views, centers, sigma).exp().nan_to_num(1)
    return weights.to(like.device, torch.promote_types(like.dtype, torch.float32))


def perspective_roi_pool(
    features: Tensor,
    rois: Tensor,
    weights: Tensor,
    output_size: OutputSize,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Equations 4 and 5: `(K, L, s, s)`, the blocks' vote under each image's `(N, V)` weights."""
    if weights.ndim != 2 or len(weights) != len(features):
        raise ValueError(f"weights must be ({len(features)}, V), not {tuple(weights.shape)}")
    blocks = _blocks(features, weights.shape[1])
    voted = torch.einsum("nvlhw,nv->nlhw", blocks, weights.to(blocks))
    return pool(voted, rois, output_size, spatial_scale)


def view_responses(
    features: Tensor,
    rois: Tensor,
    num_views: int,
    output_size: OutputSize,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Equation 6: `(K, V)`, the mean of each block over each RoI."""
    return pool(response_maps(features, num_views), rois, output_size, spatial_scale).mean((2, 3))


def perspective_loss(
    responses: Tensor,
    views: Views,
    centers: Views | ViewBins,
    sigma: float = SIGMA,
    *,
    one_hot: bool = False,
) -> Tensor:
    """Equations 7 to 9: the mean KL divergence over the RoIs whose view is known, or 0 if none is.

    `one_hot` is table 3's ablation: the cross entropy with the nearest bin.
    """
    exponents = _exponents(views, centers, sigma)
    if responses.shape != exponents.shape:
        raise ValueError(
            f"responses must be {tuple(exponents.shape)}, a row for each view and a column for "
            f"each bin, not {tuple(responses.shape)}"
        )
    known = (~exponents[:, 0].isnan()).nonzero()[:, 0]
    wanted = exponents[known].softmax(1)
    if one_hot:
        wanted = functional.one_hot(wanted.argmax(1), wanted.shape[1])
    logs = _at_least_single(responses)[known].log_softmax(1)
    return functional.kl_div(logs, wanted.to(logs), reduction="sum") / max(1, len(known))


def response_maps(features: Tensor, num_views: int) -> Tensor:
    """`(N, V, H, W)`: each block's mean over its channels. Half precision would blur a logit."""
    exact = torch.promote_types(features.dtype, torch.float32)
    return _blocks(features, num_views).mean(2, dtype=exact)


def pool(features: Tensor, rois: Tensor, output_size: OutputSize, spatial_scale: float) -> Tensor:
    if rois.ndim != 2 or rois.shape[1] != 5:
        raise ValueError(f"rois must be (K, 5), not {tuple(rois.shape)}")
    # roi_align would read outside the features. On a GPU, looking would stall it.
    if rois.is_cpu and not ((rois[:, 0] >= 0) & (rois[:, 0] < len(features))).all():
        raise ValueError(f"a RoI's image must be from 0 to {len(features) - 1}")
    # Half precision cannot hold a box's coordinates.
    exact = _at_least_single(features)
    pooled: Tensor = roi_align(exact, rois.to(exact), output_size, spatial_scale, 2, aligned=True)
    return pooled.to(features.dtype)


def _blocks(features: Tensor, count: int) -> Tensor:
    if features.ndim != 4 or count < 1 or features.shape[1] % count:
        raise ValueError(f"features must be (N, {count}·L, H, W), not {tuple(features.shape)}")
    return torch.unflatten(features, 1, (count, features.shape[1] // count))


def _exponents(views: Views, centers: Views | ViewBins, sigma: float) -> Tensor:
    """`-d²/2σ²` in float64 on the CPU."""
    if not 0 < sigma < np.inf:
        raise ValueError(f"sigma must be above 0, not {sigma}")
    bins = centers if isinstance(centers, ViewBins) else ViewBins(on_host(centers))
    arcs = distances(as_views(on_host(views)), bins.centers)
    return torch.from_numpy(-0.5 * (arcs / sigma) ** 2)


def on_host(views: Views) -> ArrayLike:
    return views.detach().cpu().double().numpy() if isinstance(views, Tensor) else views


def _at_least_single(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
