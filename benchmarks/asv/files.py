"""Panorama files, pose, drawing, and the work of each command."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import PIL.Image

import sphgeom
from benchmarks.harness import noise_panorama, scattered_boxes
from sphgeom.batch import Batch

from .calls import Calls

POSE = (295.0, 4.0, -2.0)
WIDTHS = [256, 4096, 12_960]  # the last has ten times the pixels


def photo_like(width):
    """Smooth enough to compress as a photograph does."""
    return np.array(PIL.Image.fromarray(noise_panorama(width // 8)).resize((width, width // 2)))


class InFolder:
    def setup(self, *_):
        self.temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self.temporary.name)

    def teardown(self, *_):
        self.temporary.cleanup()


class CallsInFolder(InFolder, Calls):
    def setup(self, name, size):
        InFolder.setup(self)
        Calls.setup(self, name, size)


class AtomicWrite(CallsInFolder):
    @staticmethod
    def write(path, content):
        with sphgeom.atomic_write(path) as file:
            file.write(content)

    calls = {"atomic_write": lambda given: AtomicWrite.write(*given)}
    params = (list(calls), [1, 10**7, 10**8])

    def make_input(self, count):
        return self.folder / "a", bytes(count)


class Jpegs(CallsInFolder):
    suffix = ".jpg"
    calls = {
        "read_panorama": lambda f: sphgeom.read_panorama(f.path),
        "read_panorama_header": lambda f: sphgeom.read_panorama_header(f.path),
        "read_image": lambda f: sphgeom.read_image(f.path),
        "read_image_size": lambda f: sphgeom.read_image_size(f.path),
        "write_panorama": lambda f: sphgeom.write_panorama(f.panorama, f.out),
        "write_image": lambda f: sphgeom.write_image(f.panorama.image, f.out),
    }
    params = (list(calls), WIDTHS)

    def make_input(self, width):
        path, out = (self.folder / f"{name}{width}{self.suffix}" for name in "ab")
        panorama = sphgeom.Panorama(photo_like(width), pose=POSE)
        sphgeom.write_panorama(panorama, path)
        labels = sphgeom.Labels.for_image(path, scattered_boxes(30), "car")
        return SimpleNamespace(path=path, out=out, panorama=panorama, labels=labels)


class Pngs(Jpegs):
    suffix = ".png"


class Tiffs(Jpegs):
    suffix = ".tif"


class FileJobs(Jpegs):
    calls = {
        "level_panorama": lambda f: sphgeom.level_panorama(f.panorama),
        "view_file": lambda f: sphgeom.view_file(f.path, [30, 10, 90, 90], [f.out]),
        "to_cubemap_file": lambda f: sphgeom.to_cubemap_file(f.path, [f.out]),
        "draw_file": lambda f: sphgeom.draw_file(f.path, f.labels, f.out),
        "rotate_file": lambda f: sphgeom.rotate_file(f.path, f.out, level=True, labels=f.labels),
    }
    params = (list(calls), WIDTHS)


class CubemapFiles(Jpegs):
    calls = {"from_cubemap_file": lambda f: sphgeom.from_cubemap_file([f.out], f.path)}
    params = (list(calls), WIDTHS)

    def make_input(self, width):
        files = super().make_input(width)
        sphgeom.to_cubemap_file(files.path, [files.out])
        return files


class Drawing(Calls):
    calls = {"draw_boxes": lambda given: sphgeom.draw_boxes(*given)}
    # The panorama's width, and the boxes.
    params = (list(calls), [(256, 1), (4096, 100), (12_960, 100), (4096, 1000), (4096, 10_000)])

    def make_input(self, size):
        width, count = size
        names = [f"class {index % 80}" for index in range(count)]
        return noise_panorama(width), scattered_boxes(count), names, np.ones(count)


class DeepImages(Calls):
    calls = {"to_rgb8": lambda image: sphgeom.to_rgb8(image)}
    params = (list(calls), WIDTHS)

    def make_input(self, width):
        return noise_panorama(width, "uint16")


class Poses(Calls):
    calls = {"bearings": lambda points: sphgeom.bearings(points, POSE)}
    params = (list(calls), [1, 100_000, 1_000_000])

    def make_input(self, count):
        return scattered_boxes(count)[:, :2].copy()


class SmallCalls(Calls):
    calls = {
        "pose_matrix": lambda pose: sphgeom.pose_from_matrix(sphgeom.pose_matrix(pose)),
        "leveling_matrix": lambda pose: sphgeom.leveling_matrix(pose),
        "class_color": lambda _: sphgeom.class_color("car"),
    }
    params = (list(calls), [295])

    def make_input(self, heading):
        return heading, *POSE[1:]


class ManyFiles(CallsInFolder):
    @staticmethod
    def name_results(sources, out):
        batch = Batch(sources, out, "view")
        list(batch.run(batch.output))

    calls = {"Batch": lambda given: ManyFiles.name_results(*given)}
    params = (list(calls), [1, 1000, 10_000])

    def make_input(self, count):
        return [self.folder / f"{index}/same.jpg" for index in range(count)], self.folder / "out"


class Conversion(CallsInFolder):
    calls = {"convert_labels": lambda path: sphgeom.convert_labels(path, path.with_suffix(".csv"))}
    params = (list(calls), [1, 10_000, 100_000])

    def make_input(self, count):
        labels = sphgeom.Labels.for_image("a.jpg", scattered_boxes(count), "car")
        sphgeom.write_labels(labels, path := self.folder / "labels.json")
        return path
