"""`reprcnn detect` over many files and long videos, with a stand-in for the model."""

import shlex
import tempfile
import time
from functools import partial
from pathlib import Path

import av

import reprcnn
import sphgeom
from benchmarks.harness import Row, duration, speedup
from benchmarks.long_runs import stand_in, write_clip, write_folder
from benchmarks.usage import measure

ROOT = Path(__file__).parents[2]
DETECT = """
import sys, reprcnn
from benchmarks.long_runs import stand_in
reprcnn.detect_files(sys.argv[1], sys.argv[2], model=stand_in(), every=0.5, video=True)
"""


def seconds(call, clock=time.perf_counter):
    start = clock()
    call()
    return clock() - start


def many_files(scratch):
    """Each size's cost is held against that of the size before."""
    reprcnn.detect_files(write_folder(scratch / "warm", 1), scratch / "warmed", model=stand_in())
    last = None
    for count in (100, 1_000, 10_000):
        folder = write_folder(scratch / f"{count}", count)
        run = partial(reprcnn.detect_files, folder, scratch / f"{count}-out", model=stand_in())
        each = seconds(run, time.process_time) / count
        work, ratio, last = f"{count:,} files of 64×32, CPU an image", each / (last or each), each
        yield Row(work, duration(each), ratio=f"{ratio:.2f}x", target="1.2x", met=ratio <= 1.2)
        yield Row(
            "  run again, when all is done", duration(seconds(run, time.process_time) / count)
        )


def overlap(scratch, count=24):
    folder, detector = write_folder(scratch / "large", count, 4096), stand_in(0.1)

    def in_turn():
        for path in folder.iterdir():
            panorama = sphgeom.read_panorama(path)
            found = detector.detect(panorama)
            drawn = sphgeom.draw_boxes(panorama, found.boxes, found.names, found.scores)
            sphgeom.write_panorama(drawn, scratch / "in-turn.jpg")

    theirs = seconds(in_turn)
    ours = seconds(partial(reprcnn.detect_files, folder, scratch / "large-out", model=detector))
    work = "4096×2048 JPEGs and a model of 100 ms, an image"
    yield speedup(work, ours / count, "one step after another", theirs / count)


def video(scratch):
    path = write_clip(scratch / "clip.mp4", 20, 2048)

    def decode_all(every):
        with av.open(path) as container:
            container.streams.video[0].thread_count = 1
            for number, frame in enumerate(container.decode(video=0)):
                if number % (30 * every) == 0:
                    frame.to_ndarray(format="rgb24", threads=1)

    for every in (0.5, 5):
        ours = seconds(lambda every=every: all(sphgeom.read_frames(path, every=every)))
        work = f"read_frames: 20 s of 2048×1024 H.264, every {every} s"
        yield speedup(work, ours, "a PyAV loop", seconds(partial(decode_all, every)))


def video_memory(scratch):
    for length in (6, 60):
        path = write_clip(scratch / f"{length}.mp4", length, 2048)
        line = shlex.join(["python", "-c", DETECT, str(path), str(scratch / f"{length}s")])
        peak = measure(line, ROOT).peak_bytes
        yield Row(f"Peak memory: {length} s of it, every 0.5 s, drawn", f"{peak / 1e6:.0f} MB")


def rows():
    for table in (many_files, overlap, video, video_memory):
        with tempfile.TemporaryDirectory() as scratch:
            yield from table(Path(scratch))
