"""Finding objects: loading a model, one panorama, and runs over many files or frames."""

import tempfile
from pathlib import Path

import reprcnn
import sphgeom
from benchmarks.harness import scattered_boxes
from benchmarks.long_runs import stand_in, write_clip, write_folder


class Load:
    """Trained models of two recipes, and the default model."""

    params = (("tiny", "small", "detr"),)
    param_names = ("model",)
    timeout = 600  # the first run downloads the model

    def setup(self, name):
        from benchmarks.training_work import write_model

        self.folder = tempfile.TemporaryDirectory()
        self.arguments = [] if name == "detr" else [write_model(name, Path(self.folder.name))]
        self.time_load(name)  # imports

    def teardown(self, _):
        self.folder.cleanup()

    def time_load(self, _):
        reprcnn.load(*self.arguments)

    peakmem_load = time_load


class Detect:
    params = ((1024, 4096, 16384),)
    param_names = ("width",)
    timeout, number, repeat, rounds, warmup_time = 600, 1, 2, 1, 0

    def setup(self, width):
        from reprcnn.sample import sample_panorama

        turn = sphgeom.rotation_matrix(0, 0)
        self.panorama = sphgeom.rotate_panorama(sample_panorama(), turn, size=(width // 2, width))
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "sample.jpg")
        sphgeom.write_panorama(self.panorama, self.path)
        self.detector = reprcnn.load()
        self.detector.detect(self.panorama)

    def teardown(self, width):
        self.folder.cleanup()

    def time_detect(self, width):
        self.detector.detect(self.panorama)

    def peakmem_detect(self, width):
        self.detector.detect(self.panorama)

    def time_detect_files(self, width):
        with tempfile.TemporaryDirectory() as out:  # a second run into one folder would skip it
            reprcnn.detect_files(self.path, out, model=self.detector)

    def peakmem_detect_files(self, width):
        self.time_detect_files(width)


class ManyImages:
    """With a model that takes no time."""

    params = (("files", "frames"), (30, 300, 3_000))
    param_names = ("of", "images")
    timeout, number, repeat, rounds, warmup_time = 600, 1, 2, 1, 0

    def setup(self, kind, images):
        self.folder = tempfile.TemporaryDirectory()
        root = Path(self.folder.name)
        self.input = write_folder(root / "one", 1)
        self.time_detect_files()  # compiles
        if kind == "files":
            self.input = write_folder(root / "many", images)
        else:
            self.input = write_clip(root / "clip.mp4", images // 30, 256)

    def teardown(self, *_):
        self.folder.cleanup()

    def time_detect_files(self, *_):
        out = tempfile.mkdtemp(dir=self.folder.name)
        reprcnn.detect_files(self.input, out, model=stand_in(), every=0, video=True)

    peakmem_detect_files = time_detect_files


class LongRun:
    """Saving each result as it comes. The time should grow no faster than the images."""

    params = ((100, 1_000, 10_000),)
    param_names = ("images",)
    timeout, number, repeat, rounds, warmup_time = 600, 1, 1, 1, 0

    def time_saving_results(self, images):
        from reprcnn.results import LabelLog, Origin

        found = scattered_boxes(20), ["car"] * 20, [0.9] * 20
        with tempfile.TemporaryDirectory() as folder, LabelLog(Path(folder)) as log:
            for number in range(images):
                log.add(sphgeom.Labels.for_image(Path(folder, f"{number}.jpg"), *found), Origin())

    def peakmem_saving_results(self, images):
        self.time_saving_results(images)
