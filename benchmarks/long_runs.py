"""Inputs and a stand-in detector, with which a run's time is all in reading, drawing and saving."""

import shutil
import time
from pathlib import Path

import numpy as np

import sphgeom
from benchmarks.harness import scattered_boxes


def stand_in(seconds: float = 0):
    """Finds one car. Like a GPU, it leaves the CPU free for the `seconds` that it takes."""
    from reprcnn import Detections, Detector

    class StandIn(Detector):
        classes, identity = ("car",), "stand-in"
        found = Detections(scattered_boxes(1), np.array([0.9]), ["car"])

        def find(self, panorama):
            time.sleep(seconds)
            return self.found

    return StandIn()


def scene(width: int) -> np.ndarray:
    """Smooth patches of colour, with some grain."""
    rng = np.random.default_rng(0)
    patches = rng.integers(0, 240, (32, 64, 3), np.uint8)
    image = sphgeom.rotate_panorama(patches, np.eye(3), size=(width // 2, width))
    return image + rng.integers(0, 8, image.shape, np.uint8)


def write_folder(folder: Path, count: int, width: int = 64) -> Path:
    sphgeom.write_panorama(scene(width), folder / "0.jpg")
    for number in range(1, count):
        shutil.copyfile(folder / "0.jpg", folder / f"{number}.jpg")
    return folder


def write_clip(path: Path, seconds: int, width: int) -> Path:
    """H.264 at 30 frames a second: one second from a keyframe, repeated."""
    import av

    image, second = scene(width), path.with_stem("second")
    with av.open(second, "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "g": "30"})
        stream.height, stream.width = image.shape[:2]
        for number in range(30):
            turned = np.roll(image, 4 * number, axis=1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(turned, format="rgb24")))
        container.mux(stream.encode())
    with av.open(path, "w") as container:
        for start in range(seconds):
            with av.open(second) as source:
                if not start:
                    stream = container.add_stream_from_template(source.streams.video[0])
                for packet in source.demux():
                    if packet.dts is not None:
                        packet.pts += int(start / packet.time_base)
                        packet.dts += int(start / packet.time_base)
                        packet.stream = stream
                        container.mux(packet)
    return path
