"""Models and made-up data for the benchmarks of Reprojection R-CNN."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import sphgeom
from benchmarks.harness import scattered_boxes
from reprcnn.model.config import PAPER_ANCHORS
from reprcnn.model.rep_rcnn import RepRCNN
from reprcnn.model.repnet import RepNet
from reprcnn.model.saved import save_model
from reprcnn.model.sphrpn import SphRPN
from reprcnn.model.trained import TrainedDetector
from reprcnn.training.recipes import RECIPES


def untrained(
    recipe: str, device: torch.device, pretrained: bool = False, **settings: object
) -> TrainedDetector:
    """A detector of 20 classes that takes every proposal for an object, so NMS has work to do."""
    classes = tuple(f"class {n}" for n in range(20))
    config = replace(RECIPES[recipe].model, classes=classes, anchors=PAPER_ANCHORS, **settings)
    torch.manual_seed(0)
    repnet = RepNet(config, pretrained)
    repnet.classify.bias.data[1] = 10
    return TrainedDetector(RepRCNN(config, SphRPN(config, pretrained), repnet), device)


def write_model(recipe: str, folder: Path) -> Path:
    save_model(untrained(recipe, torch.device("cpu")).model, folder)
    return folder


def picture(height: int, width: int, seed: int = 0) -> np.ndarray:
    """Blobs with grain, which make a JPEG about as large as a photograph does."""
    rng = np.random.default_rng(seed)
    blobs = Image.fromarray(rng.integers(0, 248, (height // 16, width // 16, 3), dtype=np.uint8))
    grain = rng.integers(0, 8, (height, width, 1), dtype=np.uint8)
    return np.asarray(blobs.resize((width, height), Image.Resampling.BILINEAR)) + grain


def write_panoramas(folder: Path, width: int, count: int = 4) -> Path:
    """A label file of panoramas with 20 objects each."""
    parts = []
    for index in range(count):
        sphgeom.write_image(picture(width // 2, width, index), path := folder / f"{index}.jpg")
        parts.append(sphgeom.Labels.for_image(path, scattered_boxes(20, index), "class 0"))
    sphgeom.write_labels(sphgeom.merge_labels(parts), folder / "labels.json")
    return folder / "labels.json"


def write_photographs(root: Path, count: int = 8) -> Path:
    """The same photographs of a person, laid out both as VOC's `train` and as COCO's."""
    for part in ("ImageSets/Main", "Annotations", "annotations"):
        (root / part).mkdir(parents=True, exist_ok=True)
    (root / "ImageSets/Main/train.txt").write_text("\n".join(map(str, range(count))))
    images, people = [], []
    for index in range(count):
        for part in ("JPEGImages", "train2017"):
            sphgeom.write_image(picture(480, 640, index), root / part / f"{index}.jpg")
        (root / f"Annotations/{index}.xml").write_text(
            "<annotation><size><width>640</width><height>480</height></size><object>"
            "<name>person</name><bndbox><xmin>200</xmin><ymin>100</ymin><xmax>350</xmax>"
            "<ymax>400</ymax></bndbox></object></annotation>"
        )
        images.append({"id": index, "file_name": f"{index}.jpg", "height": 480, "width": 640})
        outline = [275, 100, 350, 250, 275, 400, 200, 250]
        people.append({"image_id": index, "category_id": 1, "segmentation": [outline]})
    coco = {"images": images, "annotations": people, "categories": [{"id": 1, "name": "person"}]}
    (root / "annotations/instances_train2017.json").write_text(json.dumps(coco))
    return root
