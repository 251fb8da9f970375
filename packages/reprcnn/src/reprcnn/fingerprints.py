"""Short names for a model, a file and an image's labels, which change whenever those do."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import sphgeom

from ._common.hub import model_folder, refusal
from ._common.ownership import digest
from .detector import Detector


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return digest(hashlib.file_digest(file, "sha256").digest())


def file_stamp(path: Path) -> str:
    """While this stays the same, a file need not be read to know that its digest has."""
    status = path.stat()
    return f"{status.st_size}-{digest([status.st_mtime_ns, status.st_ctime_ns])}"


def stamped_size(stamp: str) -> str:
    return stamp.partition("-")[0]


def model_digest(model: Detector | str | os.PathLike[str]) -> str | None:
    """Of the weights and settings. It is `None` for a user's own class with no `identity`."""
    if isinstance(model, Detector):
        return _loaded_digest(model) if model.identity is None else digest(model.identity)
    try:
        folder = model_folder(model)
        files = sorted([*folder.glob("*config.json"), *folder.glob("model*.safetensors")])
        return digest([(path.name, file_digest(path)) for path in files])
    except Exception as error:  # the hub's client has errors of its own for each failure
        raise refusal(model, error) from error


def _loaded_digest(detector: Detector) -> str | None:
    """Of the tensors as they now are, since they may have been trained or changed since loading."""
    holder: Any = getattr(detector, "network", detector)
    # By name, as importing these classes takes seconds. Any other may have state that is not seen.
    if {type(each).__module__.partition(".")[0] for each in (detector, holder)} != {"reprcnn"}:
        return None
    import torch

    weights = hashlib.sha256()
    for tensor in holder.model.state_dict().values():
        weights.update(tensor.reshape(-1).view(torch.uint8).numpy(force=True))
    settings = holder.model.config, getattr(holder, "processor", None)
    return digest([weights.digest(), repr(settings), getattr(detector, "view_size", None)])


def labels_digest(labels: sphgeom.Labels) -> str:
    """Of all that one might correct in one image's labels, but not of ids or the file's name."""
    [image] = labels.images
    record = image.size, image.extent, image.pose, image.time, dict(image.extra)
    names = [labels.categories[index].name for index in labels.class_index]
    columns = labels.crowd, labels.ignore, labels.track_ids, labels.extras
    # Rounded, as another program may write the same numbers with other digits.
    numbers = (labels.boxes.round(9) + 0.0, labels.scores.round(9))
    values = [record, names, *(column.tolist() for column in (*numbers, *columns))]
    return digest(json.dumps(values, sort_keys=True))
