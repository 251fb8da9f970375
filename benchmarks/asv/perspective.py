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
        psnet.ops.perspective_roi_pool(self.features, self.rois, self.responses[:1], 7, 1 / 16)

    def time_pooling_with_backward(self, _):
        self.pool()

    def time_view_responses(self, _):
        psnet.ops.view_responses(self.features, self.rois, 32, 7, 1 / 16)

    def time_view_weights(self, *_):
        psnet.ops.view_weights(self.views, self.bins)

    def time_perspective_loss(self, _):
        psnet.ops.perspective_loss(self.responses, self.views, self.bins)

    peakmem_perspective_roi_pool = time_perspective_roi_pool
    peakmem_pooling_with_backward = time_pooling_with_backward
    peakmem_view_responses = time_view_responses
    peakmem_view_weights = time_view_weights
    peakmem_perspective_loss = time_perspective_loss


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

    peakmem_detect = time_detect
    peakmem_detect_geotiff = time_detect_geotiff
    peakmem_write_geojson = time_write_geojson
    peakmem_detect_files = time_detect_files
    peakmem_explain = time_explain


class SavedModels(_InFolder):
    params = (["tiny", "small", "paper-pascal3d"],)
    param_names = ("recipe",)

    def setup(self, recipe):
        from benchmarks.psnet_work import map_model

        super().setup(recipe)
        self.model = map_model(recipe)
        psnet.save(self.model, self.root / "model")

    def time_save(self, _):
        psnet.save(self.model, self.new_folder())

    def time_load(self, _):
        psnet.load(self.root / "model", device="cpu")

    peakmem_save = time_save
    peakmem_load = time_load


class Training(_InFolder):
    params = ([1, 3, 30],)
    param_names = ("tiles",)

    def setup(self, tiles):
        from benchmarks.psnet_work import map_model

        super().setup(tiles)
        self.folder = psnet.simulate(self.new_folder(), tiles=tiles, size=128)
        self.data, self.model = psnet.read_data(self.folder, "all"), map_model("tiny")
        held_out = psnet.simulate(self.new_folder(), tiles=1, size=128, seed=1)
        self.held_out = psnet.read_data(held_out, "all")
        self.options = {"recipe": "tiny", "settings": {"training.steps": tiles}}

    def time_simulate(self, tiles):
        psnet.simulate(self.new_folder(), tiles=tiles, size=128)

    def time_read_data(self, _):
        psnet.read_data(self.folder, "all")

    def time_train(self, _):
        psnet.train(self.data, self.new_folder(), **self.options)

    def time_evaluate(self, _):
        psnet.evaluate(self.model, self.data)

    def time_run_experiment(self, _):
        psnet.run_experiment("table2", self.data, self.held_out, self.new_folder(), **self.options)

    peakmem_simulate = time_simulate
    peakmem_read_data = time_read_data
    peakmem_train = time_train
    peakmem_evaluate = time_evaluate
    peakmem_run_experiment = time_run_experiment
