"""Reprojection R-CNN: making its data, training it and running it."""

import tempfile
from pathlib import Path

import reprcnn
import sphgeom


class _InFolder:
    timeout = 600

    def prepare(self):
        """Returns the helpers, which import torch."""
        from benchmarks import training_work

        self.scratch = tempfile.TemporaryDirectory()
        self.root = Path(self.scratch.name)
        return training_work

    def new_folder(self):
        return tempfile.mkdtemp(dir=self.root)

    def teardown(self, *_):
        self.scratch.cleanup()


class Synthesis(_InFolder):
    params = (["voc360", "coco-men"], [1, 100, 1000])
    param_names = ("kind", "panoramas")

    def setup(self, kind, _):
        work = self.prepare()
        work.write_photographs(self.root)
        self.backgrounds = work.write_panoramas(self.root / "own", 2048)
        self.time_synthesize(kind, 1)  # compiles

    def time_synthesize(self, kind, count):
        options = {"backgrounds": self.backgrounds, "train": count, "val": 0, "test": 0}
        reprcnn.synthesize(kind, self.root, self.new_folder(), **options)

    peakmem_synthesize = time_synthesize


class Training(_InFolder):
    """As many steps as panoramas."""

    params = ([1, 30, 300],)
    param_names = ("steps",)
    number, repeat, rounds, warmup_time = 1, 2, 1, 0

    def setup(self, steps):
        work = self.prepare()
        self.labels = work.write_panoramas(self.root, 256, 1)
        self.time_train(1)  # compiles
        self.labels = work.write_panoramas(self.root, 256, steps)

    def options(self, steps):
        settings = {"sphrpn.steps": steps, "repnet.steps": steps}
        return {"recipe": "tiny", "settings": settings, "hardware": reprcnn.Hardware("cpu")}

    def time_train(self, steps):
        reprcnn.train(self.labels, self.new_folder(), **self.options(steps))

    def time_run_experiment(self, steps):
        data = self.labels, self.labels
        reprcnn.run_experiment("table2", *data, self.new_folder(), **self.options(steps))

    peakmem_train, peakmem_run_experiment = time_train, time_run_experiment


class Inference(_InFolder):
    params = ([512, 4096, 12_960], [10, 100])
    param_names = ("width", "proposals")

    def setup(self, width, proposals):
        import torch

        work = self.prepare()
        self.detector = work.untrained("small", torch.device("cpu"), True, proposals=proposals)
        self.truth = sphgeom.read_labels(work.write_panoramas(self.root, width, 2))
        self.panorama = sphgeom.read_panorama(self.truth.images[0].path)
        self.time_detect()  # compiles

    def time_detect(self, *_):
        self.detector.detect(self.panorama)

    def time_detect_labeled(self, *_):
        reprcnn.detect_labeled(self.detector, self.truth)

    peakmem_detect, peakmem_detect_labeled = time_detect, time_detect_labeled
