"""Exporting views for a labelling tool, and importing the corrections."""

import json
import warnings

import numpy as np

import sphgeom
from benchmarks.asv.files import InFolder, photo_like
from benchmarks.harness import scattered_boxes


def panoramas(folder, count, width, objects=25):
    """Labels of ten classes, on `count` links to one panorama."""
    sphgeom.write_panorama(photo_like(width), folder / "panorama.jpg")
    images = tuple(sphgeom.LabeledImage(folder / f"{n}.jpg") for n in range(count))
    for image in images:
        image.path.hardlink_to(folder / "panorama.jpg")
    rows = np.arange(count * objects)
    boxes = scattered_boxes(len(rows), fov=(3, 40))
    return sphgeom.Labels(images, tuple("abcdefghij"), rows // objects, rows % 10, boxes)


def correct(folder, format):
    """Makes every fifth flat box a fifth narrower, and draws two new ones in each view."""
    new = [[0.1, 0.4, 0.2, 0.1], [0.9, 0.4, 0.1, 0.1]]
    if format == "coco":
        document = json.loads((folder / "annotations/instances_default.json").read_text())
        for annotation in document["annotations"][::5]:
            annotation["bbox"][2] *= 0.8
        document["annotations"] += [
            {"image_id": image["id"], "category_id": 1, "bbox": [image["width"] * v for v in box]}
            for image in document["images"]
            for box in new
        ]
        (folder / "annotations/instances_default.json").write_text(json.dumps(document))
        return
    for file in folder.glob("labels/*_v*.txt"):
        rows = np.array(file.read_text().split(), float).reshape(-1, 5)
        rows[::5, 3] *= 0.8
        added = [[0, x + w / 2, y + h / 2, w, h] for x, y, w, h in new]
        np.savetxt(file, np.vstack([rows, added]), "%g")


class Export(InFolder):
    params = ([(1, 1024), (10, 4096), (100, 4096)],)
    param_names = ("panoramas and width",)
    number, warmup_time = 1, 0  # a folder takes one export

    def setup(self, size):
        super().setup()
        self.labels = panoramas(self.folder, *size)
        first = next(self.labels.by_image())[1]
        sphgeom.export_views(first, self.folder / "compiled", width=64)

    def time_export_views(self, size):
        sphgeom.export_views(self.labels, self.folder / "flat")

    peakmem_export_views = time_export_views


class Import(InFolder):
    params = (("yolo", "coco"), (1, 100, 1000))
    param_names = ("format", "panoramas")

    def setup(self, format, count):
        super().setup()
        warnings.simplefilter("ignore", sphgeom.LabelWarning)
        labels = panoramas(self.folder, count, 64)
        sphgeom.export_views(labels, self.folder / "flat", format, width=128)
        correct(self.folder / "flat", format)
        sphgeom.import_views(self.folder / "flat")

    def time_import_views(self, format, count):
        sphgeom.import_views(self.folder / "flat", out=self.folder / "corrected.json")

    peakmem_import_views = time_import_views
