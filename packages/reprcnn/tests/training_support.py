"""Made-up photographs in VOC's and COCO's layouts. Each class is a rectangle of a pure colour."""

import json

import numpy as np
import torch

import sphgeom
from reprcnn._common.tensor_files import read_tensors

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
GREY = 96


def photograph(objects, mark, size=(120, 160)):
    """`mark` makes files differ that would be alike."""
    image = np.full((*size, 3), GREY, np.uint8)
    image[:8, :8] = GREY - 4 * mark
    for name, (x0, y0, x1, y1), *_ in objects:
        image[y0:y1, x0:x1] = COLOURS[name]
    return image


def write_voc(root, sets, year="VOC2012"):
    """`sets` maps a list's name to each photograph's `(name, bounds[, difficult])` objects."""
    folder = root / "VOCdevkit" / year
    for part in ("ImageSets/Main", "Annotations"):
        (folder / part).mkdir(parents=True)
    for shade, (listing, photographs) in enumerate(sets.items()):
        stems = [f"{year}-{listing}-{index}" for index in range(len(photographs))]
        (folder / f"ImageSets/Main/{listing}.txt").write_text("\n".join(stems) + "\n")
        for index, (stem, objects) in enumerate(zip(stems, photographs, strict=True)):
            image = photograph(objects, index)
            image[-8:, :8] = GREY - 8 * shade
            sphgeom.write_image(image, folder / f"JPEGImages/{stem}.jpg", quality=100)
            records = "".join(
                f"<object><part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
                f"<name>{name}</name><difficult>{int(any(hard))}</difficult><bndbox>"
                f"<ymax>{y1}</ymax><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin><xmax>{x1}</xmax>"
                "</bndbox></object>"
                for name, (x0, y0, x1, y1), *hard in objects
            )
            size = "<size><width>160</width><height>120</height></size>"
            xml = f"<annotation>{size}{records}</annotation>"
            (folder / f"Annotations/{stem}.xml").write_text(xml)
    return root


def lone_objects(count):
    names = list(COLOURS)
    return [[(names[i % 3], (50, 30, 90 + 8 * (i % 4), 90 - 8 * (i % 3)))] for i in range(count)]


def write_coco(root, count=6):
    """Each photograph has a red person, a fragment of another, a crowd and a dog, all blue."""
    (root / "annotations").mkdir(parents=True)
    diamond = [40, 10, 70, 55, 40, 100, 10, 55]
    fragment, dog = [90, 5, 110, 5, 110, 25, 90, 25], [90, 30, 150, 30, 150, 110, 90, 110]
    crowd = {"counts": [0, 19200], "size": [120, 160]}
    for first, name in ((2**31, "train2017"), (2**32, "val2017")):
        images, annotations = [], []
        for index in range(count):
            objects = [("red", (0, 0, 80, 120)), ("blue", (80, 0, 160, 120))]
            file = f"{first + index}.png"
            sphgeom.write_image(photograph(objects, 0), root / name / file)
            with (root / name / file).open("ab") as tail:
                tail.write(file.encode())
            images.append({"id": first + index, "file_name": file, "height": 120, "width": 160})
            for kind, mask in ((1, [diamond]), (1, [fragment]), (1, crowd), (18, [dog])):
                record = {"category_id": kind, "segmentation": mask, "iscrowd": int(mask is crowd)}
                annotations.append(record | {"image_id": first + index})
        categories = [{"id": 1, "name": "person"}, {"id": 18, "name": "dog"}]
        document = {"images": images, "categories": categories, "annotations": annotations}
        (root / f"annotations/instances_{name}.json").write_text(json.dumps(document))
    return root


def write_backgrounds(folder, count=4):
    for index in range(count):
        sphgeom.write_image(np.full((32, 64, 3), 40 + index, np.uint8), folder / f"{index}.png")
    return folder


def shows(image, name):
    """Where an image has that colour."""
    return np.abs(image.astype(int) - COLOURS[name]).max(axis=-1) < 80


def weights(folder):
    return read_tensors(folder / "model.safetensors")[0]


def same_weights(a, b):
    first, second = weights(a), weights(b)
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
