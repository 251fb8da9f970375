"""A trained Rep R-CNN as a `Detector`."""

from collections.abc import Sequence

import numpy as np
import torch

import sphgeom

from .._common.settings import checked
from ..detector import Detections, Detector
from .config import INFERENCE_SETTINGS, ModelConfig
from .rep_rcnn import Found, RepRCNN
from .reprojection import Scene


class TrainedDetector(Detector):
    """`reprcnn.load` makes one from a folder that `reprcnn train` wrote."""

    def __init__(self, model: RepRCNN, device: torch.device) -> None:
        self.model, self.classes = model.eval().place(device), model.config.classes

    def with_settings(self, **settings: object) -> "TrainedDetector":
        """The same weights with other settings of inference, such as `proposals=20`."""
        if unknown := settings.keys() - {*INFERENCE_SETTINGS}:
            known = ", ".join(INFERENCE_SETTINGS)
            raise ValueError(f"a trained model can change {known}, but not {min(unknown)}")
        config = checked(vars(self.model.config) | settings, ModelConfig)
        model = RepRCNN(config, self.model.sphrpn, self.model.repnet)
        return TrainedDetector(model, self.model.device)

    def find(self, panorama: sphgeom.Panorama) -> Detections:
        return self.find_batch([panorama])[0]

    def find_batch(self, panoramas: Sequence[sphgeom.Panorama]) -> list[Detections]:
        """`find` on several RGB uint8 panoramas at once. They may differ in size."""
        return [self._detections(found) for found in self.model([*map(Scene, panoramas)])]

    def _detections(self, found: Found) -> Detections:
        boxes = np.zeros((len(found.boxes), 5))
        boxes[:, :4] = found.boxes.numpy(force=True)
        boxes[:, 0] = sphgeom.wrap_longitude(boxes[:, 0])
        names = [self.classes[each - 1] for each in found.classes.tolist()]
        return Detections(boxes, found.scores.numpy(force=True).astype(np.float64), names)
