"""A detector that costs nothing and needs no torch. Run as a script, it is `reprcnn` with it."""

import os
import signal
import time
from pathlib import Path

import numpy as np

import sphgeom
from reprcnn import folders
from reprcnn.detector import Detections, Detector


class Brightness(Detector):
    """Finds one object, at the longitude that the first pixel's value gives."""

    classes = ("spot",)

    def __init__(self, identity="brightness", before=lambda seen: None):
        self.identity, self.before, self.seen = identity, before, []

    def find(self, panorama):
        self.before(self.seen)
        self.seen.append(int(panorama.image[0, 0, 0]))
        return Detections(np.array([[self.seen[-1], 0, 30, 30, 0.0]]), np.array([0.9]), ["spot"])


def flat(value, size=(16, 32)):
    return np.full((*size, 3), value, np.uint8)


def write_images(folder, values):
    for value in values:
        sphgeom.write_image(flat(value), Path(folder, f"{value}.png"))


def write_model(folder="model", weights="one"):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "config.json").write_text("{}")
    Path(folder, "model.safetensors").write_text(weights)


def longitudes(path="out/labels.json"):
    """Each image's stem or frame, with its objects' longitudes."""
    return {
        image.path.stem if image.frame is None else image.frame: part.boxes[:, 0].tolist()
        for image, part in sphgeom.read_labels(path).by_image()
    }


def _in_a_process(seen):
    """Dies after `KILL_AFTER` images. Under torchrun, waits until both processes have work."""
    if str(len(seen)) == os.environ.get("KILL_AFTER"):
        os.kill(os.getpid(), signal.SIGKILL)
    if rank := os.environ.get("RANK"):
        with Path(f"calls-{rank}").open("a") as file:
            file.write(".")
        deadline = time.monotonic() + 60
        while len(list(Path().glob("calls-*"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)


if __name__ == "__main__":
    from reprcnn import results
    from reprcnn.cli import app

    results._SHORT_FILE = 0  # as in a long run
    folders.load = lambda *_, **__: Brightness(before=_in_a_process)
    app()
