"""The settings of a model. Their defaults are the paper's, for PASCAL3D+."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from ..bins import SIGMA

# msgspec enforces these limits wherever settings are read.
Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
Deviation: TypeAlias = Annotated[float, Meta(gt=0, le=1)]
Count: TypeAlias = Annotated[int, Meta(ge=1, le=10_000)]
Side: TypeAlias = Annotated[int, Meta(ge=32, le=4096)]
AnchorSizes: TypeAlias = Annotated[
    tuple[Annotated[float, Meta(ge=2, le=4096)], ...], Meta(max_length=16)
]

# More than this in one picture, and the RPN's NMS would cost more than the network.
_MOST_ADDED_PROPOSALS = 1000

# These change no weights.
INFERENCE_SETTINGS = ("size", "max_size", "proposal_nms", "proposals", "least_score", "nms")
FROM_THE_DATA = ("classes", "mean", "std", "ground_size", "grey")


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """docs/psnet.md describes each setting. Training fills in what is empty or "auto"."""

    classes: Annotated[tuple[str, ...], Meta(max_length=10_000)] = ()
    mode: Literal["learned", "given", "baseline", "auto"] = "learned"
    bins: tuple[tuple[float, float], ...] = ()
    sigma: Annotated[float, Meta(ge=0.1, le=180)] = SIGMA
    one_hot: bool = False
    view_weight: Annotated[float, Meta(ge=0, le=1000)] = 1.0
    view_reader: bool = False

    backbone: str = "resnet101"
    dilated: bool = False
    rpn_channels: Count = 512
    reduced_channels: Count = 1024
    block_channels: Annotated[int, Meta(ge=1, le=512)] = 50
    hidden: Count = 2048
    conditioned: bool = False
    dropout: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    anchors: AnchorSizes = (128, 256, 512)

    size: Side = 600
    max_size: Side = 1000
    ground_size: Annotated[float, Meta(ge=0, le=1e6)] = 0.0
    zoom: Annotated[float, Meta(ge=0.1, le=4)] = 1.0
    white: Annotated[float, Meta(gt=0, le=65_535)] = 3000.0
    grey: bool = False
    mean: tuple[Share, Share, Share] = (0.485, 0.456, 0.406)
    std: tuple[Deviation, Deviation, Deviation] = (0.229, 0.224, 0.225)

    rpn_positive: Annotated[float, Meta(ge=0.3, le=1)] = 0.7
    rpn_samples: Count = 256
    training_proposals: Count = 2000
    samples: Count = 128
    positive_share: Share = 0.25
    proposal_nms: Share = 0.7
    proposals: Count = 300
    least_score: Share = 0.01
    nms: Share = 0.3

    def scale(self, height: int, width: int) -> float:
        """From an image's pixels to the network's. A map keeps its scale on the ground."""
        if self.ground_size:
            return self.zoom
        return min(self.size / min(height, width), self.max_size / max(height, width))

    def proposals_for(self, height: int, width: int) -> int:
        """A map is not shrunk to `size` by `max_size`, so a larger one gets more in proportion."""
        share = height * width * self.scale(height, width) ** 2 / (self.size * self.max_size)
        return max(self.proposals, min(_MOST_ADDED_PROPOSALS, round(share * self.proposals)))
