"""Whole commands on all cores, start-up included, beside a plain py360convert script."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

import sphgeom

from ..asv.files import photo_like
from ..harness import Row, duration, race, scattered_boxes, speedup
from ..usage import ENVIRONMENT

SCRIPT = """
import glob, sys, numpy, PIL.Image, py360convert
for path in glob.glob(sys.argv[1] + "/*.jpg"):
    image = numpy.asarray(PIL.Image.open(path))
    PIL.Image.fromarray(py360convert.{}).save("peer.jpg", quality=95)
"""
FILES = 10


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        run = partial(subprocess.run, cwd=folder, env=ENVIRONMENT, check=True, capture_output=True)

        def ours(line: str) -> partial:
            return partial(run, [sys.executable, "-m", "sphgeom", *line.split()])

        (seconds,) = race(ours("--help"))
        yield Row("sphgeom --help", duration(seconds), target="under 0.3 s", met=seconds < 0.3)

        image, path = photo_like(4096), Path(folder, "one/a.jpg")
        for target in (path, *(Path(folder, f"many/{index}.jpg") for index in range(FILES))):
            sphgeom.write_panorama(image, target)
        cv2.setNumThreads(1)
        times = race(
            lambda: sphgeom.read_panorama(path),
            lambda: np.array(PIL.Image.open(path)),
            lambda: cv2.imread(path, cv2.IMREAD_COLOR_RGB),
        )
        yield speedup("read_panorama, a 4096-wide JPEG", times[0], "Pillow", times[1])
        yield speedup("read_panorama, a 4096-wide JPEG", times[0], "OpenCV", times[2])

        for command, call in [
            ("view --width 1024", "e2p(image, 90, 0, 0, (1024, 1024))"),
            ("cubemap", "e2c(image, 1024)"),
        ]:
            for inputs, count in (("one", 1), ("many", FILES)):
                peer = partial(run, [sys.executable, "-c", SCRIPT.format(call), inputs])
                times = race(ours(f"{command} {inputs}"), peer, seconds=0, rounds=3)
                work = f"sphgeom {command}, {count} × 4096 wide"
                yield speedup(work, times[0], "py360convert", times[1])

        labeled = sphgeom.LabeledImage(path, image.shape[:2])
        labels = sphgeom.Labels.for_image(labeled, scattered_boxes(30), "car", np.ones(30))
        sphgeom.write_labels(labels, Path(folder, "a.json"))
        for line in (
            "rotate one --lat 20",
            "draw a.json",
            "convert a.json a.csv",
            "eval a.json a.json",
        ):
            yield Row(f"sphgeom {line}", duration(*race(ours(line), seconds=0, rounds=3)))
