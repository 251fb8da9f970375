"""`load`: from a model's name to a detector."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ._common.hub import model_folder, refusal
from ._common.saved_format import read_config
from .defaults import DEFAULT_MODEL, FORMAT
from .detector import Detector


@contextmanager
def _no_collections() -> Iterator[None]:
    """The imports make a million objects that all stay, and searching them is time lost."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_no_collections()
def load(
    name_or_folder: str | os.PathLike[str] = DEFAULT_MODEL, *, device: str | None = None
) -> Detector:
    """A detector from the hub or a folder: a trained Rep R-CNN, or any of transformers'.

    `device` is as in torch; without it, a GPU is used if there is one. A model that cannot be had
    is a one-line `ValueError` that names it and the cause.
    """
    try:
        folder = model_folder(name_or_folder)
        trained = read_config(folder).get("format") == FORMAT
    except Exception as error:  # the hub's client has errors of its own for each failure
        raise refusal(name_or_folder, error) from error

    # Seconds of imports, which a mistyped name need not wait for.
    from ._common.devices import usable_device

    where = usable_device(device)
    try:
        if trained:
            from .model.saved import load_model
            from .model.trained import TrainedDetector

            return TrainedDetector(load_model(folder), where)
        from .flat import FlatDetector
        from .network import FlatNetwork

        return FlatDetector(FlatNetwork.from_pretrained(str(folder), where))
    except Exception as error:  # a damaged folder fails in as many ways as it has readers
        raise refusal(name_or_folder, error) from error
