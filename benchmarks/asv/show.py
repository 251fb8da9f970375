"""Writing the page of `sphgeom show`: the first time, and again with nothing changed."""

import os

import numpy as np

import sphgeom
from benchmarks.harness import scattered_boxes

from . import files


class Show(files.InFolder):
    params = [(1, 1024), (1, 5760), (1, 16384), (100, 256), (10_000, 256)]
    param_names = ("images, width",)
    number, warmup_time, timeout = 1, 0, 300  # each call needs a fresh folder

    def setup(self, case):
        super().setup()
        count, width = case
        paths = [self.folder / f"{number}.jpg" for number in range(count)]
        sphgeom.write_panorama(files.photo_like(width), paths[0])
        for path in paths[1:]:
            os.link(paths[0], path)
        boxes = scattered_boxes(30)
        self.labels = sphgeom.merge_labels(
            sphgeom.Labels.for_image(path, boxes + np.array([number / count, 0, 0, 0, 0]), "car")
            for number, path in enumerate(paths)
        )

    def time_show_labels(self, _):
        sphgeom.show_labels(self.labels, self.folder / "page.html")

    def peakmem_show_labels(self, _):
        sphgeom.show_labels(self.labels, self.folder / "page.html")


class ShowAgain(Show):
    def setup(self, case):
        super().setup(case)
        self.time_show_labels(case)
