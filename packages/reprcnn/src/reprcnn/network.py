"""A pretrained flat detector from transformers: images in, boxes and class probabilities out."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn
from torchvision.ops import box_convert

from ._common.arrays import Floats, Pixels, Size

# On a CPU a batch is no faster once its activations leave the cache. A GPU needs a large one.
_CPU_BATCH_PIXELS = 400_000
_GPU_BATCH_PIXELS = 4_000_000

# What COCO checkpoints call the ids that COCO skips.
_UNUSED_CLASS = "N/A"


class FlatNetwork:
    """A detector of the DETR family, with the processor that says how to scale its input.

    `classes` are its distinct class names. `input_size` is `None` if it takes images of any size.
    """

    def __init__(self, model: Any, processor: Any, device: torch.device) -> None:
        self.model = model.eval().requires_grad_(False)
        fold_batch_norms(self.model)
        self.model.to(device, memory_format=torch.channels_last)
        self.processor, self.device = processor, device

        names = [str(name) for _, name in sorted(model.config.id2label.items())]
        self.classes = tuple(dict.fromkeys(name for name in names if name != _UNUSED_CLASS))
        self._class_of_label = np.equal.outer(names, self.classes).astype(np.float64)
        size = processor.size
        height = size.get("height") or size.get("max_height")
        width = size.get("width") or size.get("max_width")
        self.input_size: Size | None = (height, width) if height and width else None

    @classmethod
    def from_pretrained(cls, source: str, device: torch.device) -> "FlatNetwork":
        """Loads a folder. It runs none of the folder's code and unpickles nothing."""
        options: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
        with _silence():
            config = transformers.AutoConfig.from_pretrained(source, **options)
            if type(config) not in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
                raise ValueError(f"it is a {config.model_type} model, not an object detector")
            if not any(Path(source).glob("*processor_config.json")):
                raise ValueError("it has no preprocessor_config.json; save its image processor too")
            model, report = transformers.AutoModelForObjectDetection.from_pretrained(
                source,
                config=config,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **options,
            )
            processor = transformers.AutoImageProcessor.from_pretrained(source, **options)
        # transformers would fill these with random numbers.
        if lacking := sorted({*report["missing_keys"], *(k[0] for k in report["mismatched_keys"])}):
            raise ValueError(
                f"{len(lacking)} of its tensors are missing or misshapen, among them {lacking[0]}"
            )
        return cls(model, processor, device)

    def __call__(self, images: Sequence[Pixels]) -> list[tuple[Floats, Floats]]:
        """For each RGB image, `(Q, 4)` xyxy boxes in its pixels and `(Q, classes)` scores."""
        limit = _CPU_BATCH_PIXELS if self.device.type == "cpu" else _GPU_BATCH_PIXELS
        results: list[tuple[Floats, Floats]] = []
        for shape, group in itertools.groupby(images, key=lambda image: image.shape):
            alike, step = list(group), max(1, limit // (shape[0] * shape[1]))
            for start in range(0, len(alike), step):
                results += zip(*self._predict(np.stack(alike[start : start + step])), strict=True)
        return results

    @torch.inference_mode()
    def _predict(self, batch: Pixels) -> tuple[Floats, Floats]:
        images = torch.from_numpy(batch).to(self.device).permute(0, 3, 1, 2)
        if self.input_size not in (None, batch.shape[1:3]):
            images = nn.functional.interpolate(
                images.float(), self.input_size, mode="bilinear", antialias=True
            )
        inputs = self.processor(
            images,
            do_resize=False,
            do_pad=False,
            input_data_format="channels_first",
            return_tensors="pt",
        )
        pixels = inputs["pixel_values"].contiguous(memory_format=torch.channels_last)
        outputs = self.model(pixel_values=pixels)
        logits, labels = outputs.logits, len(self._class_of_label)
        # A softmax head has one more logit, for "no object". The others score each class alone.
        scores = logits.softmax(-1)[..., :labels] if logits.shape[-1] > labels else logits.sigmoid()
        corners = box_convert(outputs.pred_boxes, "cxcywh", "xyxy").clamp(0, 1)
        height, width = batch.shape[1:3]
        return (
            corners.cpu().numpy() * np.array([width, height, width, height], np.float64),
            np.minimum(scores.cpu().numpy() @ self._class_of_label, 1),
        )


def fold_batch_norms(model: nn.Module) -> None:
    """Folds each frozen batch norm into its convolution: a quarter of DETR's time on a CPU."""
    for parent in list(model.modules()):
        for (first, conv), (second, norm) in itertools.pairwise(list(parent.named_children())):
            # Neighbours need not feed one another, but those that are named so do.
            chained = isinstance(parent, nn.Sequential) or re.fullmatch(
                r"conv(\d) bn\1|convolution normalization", f"{first} {second}"
            )
            frozen = type(norm).__name__.endswith("FrozenBatchNorm2d")
            if chained and frozen and type(conv) is nn.Conv2d:
                # The norm is affine, so two probes give its terms, whatever its epsilon.
                probes = torch.arange(2.0, dtype=torch.float64).view(2, 1, 1, 1)
                shift, at_one = norm(probes.expand(2, conv.out_channels, 1, 1)).flatten(1)
                scale = at_one - shift
                bias = shift if conv.bias is None else shift + scale * conv.bias
                conv.weight.mul_(scale.float().view(-1, 1, 1, 1))
                conv.bias = nn.Parameter(bias.float(), requires_grad=False)
                setattr(parent, second, nn.Identity())


@contextmanager
def _silence() -> Iterator[None]:
    """Keeps transformers' loading report and bar off the terminal, and its settings as found."""
    logging: Any = transformers.logging
    verbosity, hook = logging.get_verbosity(), logging.set_tqdm_hook(_no_bar)
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def _no_bar(make: Any, arguments: Any, options: dict[str, Any]) -> Any:
    return make(*arguments, **options | {"disable": True})
