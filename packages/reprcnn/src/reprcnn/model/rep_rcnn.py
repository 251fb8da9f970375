"""Reprojection R-CNN: the two stages together, and the inference of section 3.6."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .._common.precision import autocast, fast_dtype
from .anchors import fixed_views
from .config import ModelConfig
from .loss import offsets_for
from .offsets import decode
from .repnet import RepNet
from .reprojection import Scene, as_batch, expanded, references, reproject
from .sphiou import OVERLAPS
from .sphrpn import SphRPN

# On a CPU a batch of patches is no faster once its activations leave the cache.
_CPU_BATCH_PIXELS = 200_000
_GPU_BATCH_PIXELS = 13_000_000
_MOST_OBJECTS = 100


class Found(NamedTuple):
    """One panorama's `(N, 4)` boxes, best first, with their scores and their classes from 1."""

    boxes: Tensor
    scores: Tensor
    classes: Tensor


class RepRCNN(nn.Module):
    """Finds the objects in a batch of scenes of any sizes.

    Every row of the paper's tables is a setting of `config`. `precision` is that of the networks
    when they are not being trained: by default, the fastest on their device.
    """

    def __init__(self, config: ModelConfig, sphrpn: SphRPN, repnet: RepNet | None) -> None:
        super().__init__()
        self.config, self.sphrpn, self.repnet = config, sphrpn, repnet
        self.overlap = OVERLAPS[config.overlap]
        self.precision: torch.dtype | None = None

    @classmethod
    def untrained(cls, config: ModelConfig) -> "RepRCNN":
        return cls(config, SphRPN(config), RepNet(config) if config.second_stage else None)

    @property
    def device(self) -> torch.device:
        return self.sphrpn.anchors.device

    def place(self, device: torch.device) -> "RepRCNN":
        """Moves it to `device`, in the memory layout that is fastest there."""
        placed: RepRCNN = self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return placed

    @torch.no_grad()
    def forward(self, scenes: Sequence[Scene]) -> list[Found]:
        config = self.config
        if not scenes:
            return []
        if not config.second_stage:
            logits, offsets = self._first_look(self._reduced(scenes))
            pairs = zip(logits.softmax(-1)[..., 1:], offsets, strict=True)
            return [self._select(*each, self.sphrpn.anchors) for each in pairs]
        if config.fixed_views:
            boxes = fixed_views(config.fixed_views, config.anchors).to(self.device)
            proposals = [(boxes, torch.ones_like(boxes[:, 0]))] * len(scenes)
        else:
            proposals = self.propose(self._reduced(scenes), config.proposals)
        views = [expanded(boxes, config.expand) for boxes, _ in proposals]
        logits, offsets = self._second_look(reproject(scenes, views, config.patch))
        objectness = torch.cat([scores for _, scores in proposals])
        scores = logits.softmax(-1)[:, 1:] * objectness[:, None] ** config.objectness_weight
        outputs = scores, offsets, references(torch.cat(views), config.expand)
        by_scene = (torch.split(each, [len(own) for own in views]) for each in outputs)
        return [self._select(*each) for each in zip(*by_scene, strict=True)]

    @torch.no_grad()
    def propose(self, images: Tensor, count: int) -> list[tuple[Tensor, Tensor]]:
        """For each image, SphRPN's best `count` boxes after NMS, and their objectness."""
        logits, offsets = self._first_look(images)
        anchors = self.sphrpn.anchors
        # Ranked by the log odds, as probabilities near 1 would tie.
        odds = logits[..., 1:].logsumexp(-1) - logits[..., 0]
        odds, rows = odds.topk(min(self.config.candidates, len(anchors)))
        candidates = decode(offsets[:, :, 0].take_along_dim(rows[..., None], 1), anchors[rows])
        proposals = []
        for boxes, ranking in zip(candidates, odds, strict=True):
            kept = self.overlap.nms(boxes, ranking, self.config.proposal_nms)[:count]
            proposals.append((boxes[kept], ranking[kept].sigmoid()))
        return proposals

    def _reduced(self, scenes: Sequence[Scene]) -> Tensor:
        return as_batch([scene.whole(self.config.input_size) for scene in scenes]).to(self.device)

    def _autocast(self) -> torch.autocast:
        return autocast(self.device, self.precision or fast_dtype(self.device))

    def _first_look(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with self._autocast():
            logits, offsets = self.sphrpn(images)
        return logits, offsets

    def _second_look(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        if self.repnet is None:
            raise ValueError("this model was trained without RepNet, so it has no second stage")
        pixels = _CPU_BATCH_PIXELS if patches.is_cpu else _GPU_BATCH_PIXELS
        with self._autocast():
            parts = map(self.repnet, torch.split(patches, max(8, pixels // self.config.patch**2)))
            logits, offsets = zip(*parts, strict=True)
        return torch.cat(logits), torch.cat(offsets)

    def _select(self, scores: Tensor, offsets: Tensor, starts: Tensor) -> Found:
        """Drops what scores too low among `(R, classes)`, and suppresses within each class."""
        config, class_count = self.config, scores.shape[1]
        scores, places = scores.flatten().topk(min(config.candidates, scores.numel()))
        enough = scores >= config.least_score
        scores, places = scores[enough], places[enough]
        rows, classes = places // class_count, places % class_count + 1
        boxes = decode(offsets_for(offsets, rows, classes), starts[rows])
        kept = self.overlap.nms(boxes, scores, config.final_nms, classes)
        kept = kept[: max(_MOST_OBJECTS, config.proposals)]
        return Found(boxes[kept], scores[kept], classes[kept])
