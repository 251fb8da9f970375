"""The length of a training run, and its optimizer's settings."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

# Epochs of a small data set are too few steps to learn anything.
_LEAST_STEPS = 1000


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How one network is trained. docs/training.md describes each setting."""

    epochs: Annotated[float, Meta(gt=0, le=1e6)] = 20
    steps: Annotated[int, Meta(ge=0)] = 0
    batch: Annotated[int, Meta(ge=1, le=65_536)]
    optimizer: Literal["sgd", "adamw"] = "sgd"
    learning_rate: Annotated[float, Meta(gt=0, le=1e30)] = 0.001
    relative_rate: Annotated[float, Meta(ge=0, le=1000)] = 0.0
    schedule: Literal["step", "stairs", "cosine"] = "step"
    weight_decay: Annotated[float, Meta(ge=0, le=10)] = 0.0005
    clip: Annotated[float, Meta(ge=0)] = 0.0
    frozen_stride: Annotated[int, Meta(ge=0, le=16)] = 0

    def step_count(self, images: int, batch: int) -> int:
        return self.steps or max(_LEAST_STEPS, math.ceil(self.epochs * images / batch))

    def rate(self, step: int, count: int) -> float:
        """Falls tenfold at each quarter or at the third only, or warms up and follows a cosine."""
        if self.schedule == "stairs":
            return self.learning_rate / float(10 ** (4 * step // count))
        if self.schedule == "step":
            return self.learning_rate * (1 if step < 0.75 * count else 0.1)
        warmth = min(1, (step + 1) / (0.05 * count))
        return self.learning_rate * warmth * (1 + math.cos(math.pi * step / count)) / 2
