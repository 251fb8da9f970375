"""RepNet, the reprojection network (section 3.4)."""

import torch
from torch import Tensor, nn

from .backbone import Normalise, make_backbone
from .config import ModelConfig
from .sphrpn import SphRPN, start_output


class RepNet(nn.Module):
    """From `(R, 3, patch, patch)` views of 0 to 255 to `(R, classes + 1)` logits, and offsets.

    The offsets are `(R, 1, 4)` or, with `class_boxes`, `(R, classes, 4)`.
    """

    def __init__(self, config: ModelConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.normalise = Normalise(config.mean, config.std)
        self.backbone = make_backbone(config.backbone, pretrained)
        pooled, placed = self.backbone.head_hidden_size, 0
        # VGG's head keeps where things are in the patch. The others' pool that away, and a box
        # needs it: so a few channels of the last map bypass the pooling.
        self.layout = None
        if config.layout_channels:
            narrow = nn.Conv2d(self.backbone.num_features, config.layout_channels, 1)
            self.layout = nn.Sequential(narrow, nn.LeakyReLU(0.1), nn.Flatten())
            placed = config.layout_channels * (config.patch // 32) ** 2
        self.boxes = len(config.classes) if config.class_boxes else 1
        self.classify = nn.Linear(pooled + placed, len(config.classes) + 1)
        self.regress = nn.Linear(pooled + placed, 4 * self.boxes)
        start_output(self.classify, 0.01)
        start_output(self.regress, 0.001)

    def start_from(self, sphrpn: SphRPN) -> None:
        """Copies SphRPN's SphConv filters into the plain ones. Deeper layers keep their own."""
        self.backbone.load_state_dict(self.backbone.state_dict() | sphrpn.backbone.state_dict())

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        if not len(patches):  # timm's attention cannot take an empty batch
            logits, offsets = self.forward(patches.new_zeros(1, *patches.shape[1:]))
            return logits[:0], offsets[:0]
        maps = self.backbone.forward_features(self.normalise(patches))
        features = self.backbone.forward_head(maps, pre_logits=True)
        if self.layout is not None:
            features = torch.cat([features, self.layout(maps)], 1)
        offsets = self.regress(features).view(len(patches), self.boxes, 4)
        return self.classify(features).float(), offsets.float()
