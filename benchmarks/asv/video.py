"""Reading and drawing video. Time should grow with a clip's length, and memory should not."""

import tempfile
from pathlib import Path

import sphgeom
from benchmarks.harness import scattered_boxes
from benchmarks.long_runs import write_clip


class Video:
    params = ((1, 10, 100),)
    param_names = ("seconds",)
    timeout, number, repeat, rounds = 300, 1, 2, 1

    def setup(self, seconds):
        self.folder = tempfile.TemporaryDirectory()
        self.path = write_clip(Path(self.folder.name, "clip.mp4"), seconds, 2048)
        found = scattered_boxes(20), ["car"] * 20
        frames = sphgeom.list_frames(self.path, every=0.5)
        self.labels = sphgeom.merge_labels(sphgeom.Labels.for_image(i, *found) for i in frames)

    def teardown(self, seconds):
        self.folder.cleanup()

    def time_is_video(self, seconds):
        sphgeom.is_video(self.path)

    def time_list_frames(self, seconds):
        self.path.touch()  # or its timestamps would be remembered
        list(sphgeom.list_frames(self.path))

    def time_read_labeled(self, seconds):
        sphgeom.read_labeled(self.labels.images[-1])

    def time_read_frames(self, seconds):
        for _ in sphgeom.read_frames(self.path, every=0.5):
            pass

    def time_draw_video(self, seconds):
        sphgeom.draw_video(self.path, self.labels, self.path.with_stem("drawn"))

    peakmem_is_video = time_is_video
    peakmem_list_frames = time_list_frames
    peakmem_read_labeled = time_read_labeled
    peakmem_read_frames = time_read_frames
    peakmem_draw_video = time_draw_video
