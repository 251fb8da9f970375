"""PSNet: its ops, detection, data sets and training."""

import tempfile
from pathlib import Path

import numpy as np

import psnet


class Ops:
    params = ([3, 300, 3000],)
    param_names = ("rois",)

    def setup(self, count):
        import torch

        from benchmarks.psnet_work import pooling_steps

        self.pool = pooling_steps(torch.device("cpu"), count)[0]
        self.features, self.rois = torch.rand(1, 1600, 38, 38), 600 * torch.rand(count, 5).sort()[0]
        self.rois[:, 0] = 0
        self.views, self.responses = 90 * torch.rand(count, 2), torch.rand(count, 32)
        self.bins = psnet.ViewBins.pascal3d()
        self.time_view_weights()  # compiles

    def time_perspective_roi_pool(self, _):
        self.pool()

    def time_view_responses(self, _):
        psnet.ops.view_responses(self.features, self.rois, 32, 7, 1 / 16)

    def time_view_weights(self, *_):
        psnet.ops.view_weights(self.views, self.bins)

    def time_perspective_loss(self, _):
        psnet.ops.perspective_loss(self.responses, self.views, self.bins)

    peakmem_perspective_roi_pool = time_perspective_roi_pool


class _InFolder:
    timeout = 600

    def setup(self, _):
        self.scratch = tempfile.TemporaryDirectory()
        self.root = Path(self.scratch.name)

    def new_folder(self):
        return tempfile.mkdtemp(dir=self.root)

    def teardown(self, _):
        self.scratch.cleanup()


class Detection(_InFolder):
    params = ([100, 900, 2850],)
    param_names = ("side",)

    def setup(self, side):
        from benchmarks.psnet_work import map_model, write_city

        super().setup(side)
        self.model, self.city = map_model("tiny"), write_city(self.root / "city.tif", side)
        self.for_photographs = map_model("tiny", mode="learned", ground_size=0)
        self.pixels = np.zeros((side, side, 3), np.uint8)
        self.found = psnet.detect_geotiff(self.model, self.city, view=(0, 10), min_score=0)

    def time_detect(self, _):
        psnet.detect(self.for_photographs, self.pixels)

    def time_detect_geotiff(self, _):
        psnet.detect_geotiff(self.model, self.city, view=(0, 10))

    def time_write_geojson(self, _):
        psnet.write_geojson(self.found, self.root / "found.geojson")

    def time_detect_files(self, _):
        psnet.detect_files(self.model, [self.city], self.new_folder(), view=(0, 10))

    def time_explain(self, _):
        psnet.explain(self.model, self.city, self.root / "views.png", view=(0, 10))

    def time_save_and_load(self, _):
        psnet.save(self.model, folder := self.new_folder())
        psnet.load(folder)

    peakmem_detect_geotiff = time_detect_geotiff


class Training(_InFolder):
    params = ([8, 80],)
    param_names = ("tiles",)

    def setup(self, tiles):
        super().setup(tiles)
        self.folder = psnet.simulate(self.new_folder(), tiles=tiles, size=64)
        self.options = {"recipe": "tiny", "settings": {"training.steps": tiles}}
        self.model = psnet.load(psnet.train(self.folder, self.new_folder(), **self.options))

    def time_simulate(self, tiles):
        psnet.simulate(self.new_folder(), tiles=tiles, size=64)

    def time_read_data(self, _):
        psnet.read_data(self.folder)

    def time_train(self, _):
        psnet.train(self.folder, self.new_folder(), **self.options)

    def time_evaluate(self, _):
        psnet.evaluate(self.model, self.folder)

    def time_run_experiment(self, _):
        psnet.run_experiment("table2", self.folder, self.folder, self.new_folder(), **self.options)

    peakmem_train = time_train
