"""What each stage sees: the whole panorama reduced, and reprojection RoI pooling (equation 3)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import sphgeom

from .. import ops
from .._common.arrays import Floats, Pixels, Size
from .offsets import fields_of_view, tangent_sides

# As in `ops.reprojection_roi_pool`.
_WIDEST_VIEW = 170.0


class Scene(NamedTuple):
    """An RGB uint8 panorama at its full resolution, and the rotation or mirror that it is seen in.

    Augmentation only sets `turn`: the full panorama is never resampled.
    """

    panorama: sphgeom.Panorama
    turn: Floats | None = None

    def whole(self, size: Size) -> Pixels:
        """The whole sphere at `size`, black where a partial panorama has nothing."""
        image, extent = self.panorama.image, self.panorama.extent
        if self.turn is None and extent == sphgeom.WHOLE_SPHERE and self.panorama.size == size:
            return image
        turn = np.eye(3) if self.turn is None else self.turn
        return sphgeom.rotate_panorama(image, turn, size=size, extent=extent)


def as_batch(images: Sequence[Pixels] | Pixels) -> Tensor:
    """`(H, W, 3)` arrays as one `(N, 3, H, W)` tensor, with channels last in memory."""
    return torch.from_numpy(np.array(images, order="C")).permute(0, 3, 1, 2)


def expanded(proposals: Tensor, expand: float) -> Tensor:
    """The view through which RepNet sees each proposal."""
    fovs = proposals[:, 2:]
    return torch.cat([proposals[:, :2], (fovs * expand).minimum(fovs.clamp(min=_WIDEST_VIEW))], 1)


def references(views: Tensor, expand: float) -> Tensor:
    """The boxes that RepNet's offsets start from: the middle `1 / expand` of each view.

    RepNet cannot see how wide a view is. A small proposal is that part of its view; a wide one is
    less, by an amount that the patch does not show.
    """
    return torch.cat([views[:, :2], fields_of_view(tangent_sides(views) / expand)], 1)


def reproject(scenes: Sequence[Scene], views: Sequence[Tensor], patch: int) -> Tensor:
    """Each scene's views, as `(R, 3, patch, patch)` of 0 to 255 on the views' device."""
    return torch.cat([_patches(*each, patch) for each in zip(scenes, views, strict=True)])


def _patches(scene: Scene, views: Tensor, patch: int) -> Tensor:
    panorama, turn = scene
    if turn is not None:
        views = views.new_tensor(sphgeom.rotate_boxes(views.numpy(force=True), turn.T))
    if _reads_in_place(panorama, views):
        pixels = sphgeom.extract_views(panorama, views.numpy(force=True), (patch, patch))
        patches = as_batch(pixels).to(views.device).float()
    else:
        image = as_batch([panorama.image]).to(views.device).float()
        patches = ops.reprojection_roi_pool(image, [views], patch)
    return patches.flip(3) if turn is not None and np.linalg.det(turn) < 0 else patches


def _reads_in_place(panorama: sphgeom.Panorama, views: Tensor) -> bool:
    """The op needs the whole sphere as floats: on a CPU, making that costs more than the views."""
    return views.is_cpu or panorama.extent != sphgeom.WHOLE_SPHERE
