"""Labels in memory, their files in every format, and scoring."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

import sphgeom
from benchmarks.harness import scattered_boxes


def detection_run(
    images: int, classes: int = 80, objects: int = 8, detections: int = 100
) -> tuple[sphgeom.Labels, sphgeom.Labels]:
    """Truth, and detections of which a third are near an object and score higher."""
    rng = np.random.default_rng(0)
    listed = tuple(sphgeom.LabeledImage(Path(f"{n:06d}.jpg"), (960, 1920)) for n in range(images))
    names = tuple(sphgeom.Category(f"class {n}") for n in range(classes))
    boxes = scattered_boxes(images * objects).round(4)
    kinds = rng.integers(0, classes, len(boxes))
    truth = sphgeom.Labels(listed, names, np.arange(images).repeat(objects), kinds, boxes)

    on = np.arange(images).repeat(detections)
    source, near = on * objects + rng.integers(0, objects, len(on)), rng.random(len(on)) < 1 / 3
    noisy = boxes[source]
    noisy[:, :4] += rng.normal(0, 0.08, (len(on), 4)) * noisy[:, [2, 3, 2, 3]]
    noisy[:, 1] = noisy[:, 1].clip(-90, 90)
    return truth, sphgeom.Labels(
        listed,
        names,
        on,
        np.where(near, kinds[source], rng.integers(0, classes, len(on))),
        np.where(near[:, None], noisy, scattered_boxes(len(on), seed=1)).round(4),
        scores=(rng.random(len(on)) ** np.where(near, 1, 4)).round(6),
    )


class Model:
    params = ((1, 500, 5000), (80, 5000))
    param_names = ("images", "classes")

    def setup(self, images, classes):
        self.truth, self.found = detection_run(images, classes)
        self.parts = [part for _, part in self.found.by_image()]
        self.moved = [sphgeom.LabeledImage(Path("/copy", i.path.name)) for i in self.truth.images]

    def time_for_image(self, *_):
        for part in self.parts:
            sphgeom.Labels.for_image(part.images[0], part.boxes, part.names, part.scores)

    def time_by_image(self, *_):
        list(self.found.by_image())

    def time_select(self, *_):
        self.found.select(self.found.scores > 0.5)

    def time_rename(self, *_):
        self.found.rename({"class 0": "class 1"})

    def time_merge_labels(self, *_):
        sphgeom.merge_labels(self.parts)

    def time_match_images(self, *_):
        sphgeom.match_images(self.moved, self.truth.images)

    peakmem_by_image = time_by_image
    peakmem_merge_labels = time_merge_labels
    peakmem_match_images = time_match_images


class Files:
    params = (sphgeom.LABEL_FORMATS, (1, 200, 2000))
    param_names = ("format", "images")
    number = 1  # a second export into one folder would find nothing to change

    def setup(self, format, images):
        warnings.simplefilter("ignore", sphgeom.LabelWarning)
        self.labels, _ = detection_run(images, 37, 1 if format == "360vot" else 25, 1)
        self.folder = tempfile.TemporaryDirectory()
        self.path, self.out = Path(self.folder.name, "labels"), Path(self.folder.name, "out")
        sphgeom.write_labels(self.labels, self.path, format)
        sphgeom.read_labels(self.path)

    def teardown(self, *_):
        self.folder.cleanup()

    def time_label_format(self, *_):
        sphgeom.label_format(self.path)

    def time_read_labels(self, *_):
        sphgeom.read_labels(self.path)

    def time_write_labels(self, format, _):
        sphgeom.write_labels(self.labels, self.out, format)

    def time_convert_labels(self, *_):
        sphgeom.convert_labels(self.path, self.out.with_suffix(".json"))

    peakmem_label_format = time_label_format
    peakmem_read_labels = time_read_labels
    peakmem_write_labels = time_write_labels
    peakmem_convert_labels = time_convert_labels


class Scores:
    params = (("coco", "voc"), (10, 500, 5000))
    param_names = ("protocol", "images")

    def setup(self, protocol, images):
        self.truth, self.found = detection_run(images)
        self.sides = [
            sphgeom.Instances(side.boxes, side.image_index, side.class_index, scores=side.scores)
            for side in (self.truth, self.found)
        ]
        sphgeom.evaluate(*detection_run(2))

    def time_evaluate(self, protocol, _):
        sphgeom.evaluate(self.truth, self.found, protocol=protocol)

    def time_match_detections(self, protocol, _):
        sphgeom.match_detections(*self.sides, sphgeom.box_iou, protocol=protocol).curves()

    peakmem_evaluate = time_evaluate
    peakmem_match_detections = time_match_detections


class CrowdedImage:
    params = (10, 1000, 10_000)
    param_names = ("objects",)

    def setup(self, objects):
        boxes = scattered_boxes(objects, fov=(0.5, 3))
        self.labels = sphgeom.Labels.for_image("crowd.jpg", boxes, "person", boxes[:, 2])
        sphgeom.evaluate(*detection_run(2))

    def time_evaluate(self, _):
        sphgeom.evaluate(self.labels, self.labels, protocol="voc")

    peakmem_evaluate = time_evaluate


class Plots:
    params = (3, 80, 800)
    param_names = ("classes",)

    def setup(self, classes):
        self.result = sphgeom.evaluate(*detection_run(500, classes))

    def time_plot_precision_recall(self, _):
        sphgeom.plot_precision_recall(self.result).draw_without_rendering()

    def time_plot_ap_by_latitude(self, _):
        sphgeom.plot_ap_by_latitude(self.result).draw_without_rendering()

    peakmem_plot_precision_recall = time_plot_precision_recall
    peakmem_plot_ap_by_latitude = time_plot_ap_by_latitude
