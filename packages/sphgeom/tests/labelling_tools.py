"""An export as a labelling tool sees it, and the ways in which tools save it.

A sheet is one view's boxes: a list of `[name, x0, y0, x1, y1]` in fractions of the picture.
"""

import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import PIL.Image

import sphgeom

SIDE = 400
VIEWS = sphgeom.cover_sphere(100, 10)
FRONT, RIGHT, BACK, LEFT, UP, DOWN = range(6)


def open_yolo(folder):
    names = Path(folder, "classes.txt").read_text("utf-8").splitlines()
    sheets = {}
    for picture in sorted(Path(folder, "images").iterdir()):
        lines = Path(folder, "labels", f"{picture.stem}.txt").read_text().splitlines()
        rows = [[float(word) for word in line.split()] for line in lines]
        sheets[picture.stem] = [
            [names[int(k)], x - w / 2, y - h / 2, x + w / 2, y + h / 2] for k, x, y, w, h in rows
        ]
    return sheets


def outline(name, box, view):
    """The flat box round what a view shows of a box, from many points. None if that is little."""
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 300)] * 2), axis=-1)
    xy = sphgeom.sphere_to_view(sphgeom.view_to_sphere(grid, box, (1, 1)), view, (1, 1))
    held = ((xy >= 0) & (xy <= 1)).all(axis=-1)
    return [name, *xy[held].min(axis=0), *xy[held].max(axis=0)] if held.mean() > 0.05 else None


def classes_of(sheets):
    return sorted({box[0] for sheet in sheets.values() for box in sheet}, reverse=True)


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def yolo_text(sheet, names, side=None, end="\n"):
    """In reverse order, to six digits, and in whole pixels if `side` is given."""
    lines = []
    for name, *corners in reversed(sheet):
        x0, y0, x1, y1 = np.round(np.multiply(corners, side)) / side if side else corners
        numbers = (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0
        lines.append(f"{names.index(name)} " + " ".join(f"{n:.6f}" for n in numbers) + end)
    return "".join(lines)


def coco_text(sheets, rename="{}.jpg".format, side=SIDE, whole=float):
    names = ["project", *classes_of(sheets)]
    stems = sorted(sheets, reverse=True)
    boxes = [(n, box) for n, stem in enumerate(stems) for box in reversed(sheets[stem])]
    images = [{"file_name": rename(stem), "width": side, "height": side} for stem in stems]
    annotations = [
        {
            "image_id": image,
            "category_id": names.index(name),
            "bbox": [whole(side * value) for value in (x0, y0, x1 - x0, y1 - y0)],
            "segmentation": [],
            "attributes": {"occluded": False, "rotation": 0.0},
        }
        for image, (name, x0, y0, x1, y1) in boxes
    ]
    lists = {"images": images, "categories": [{"name": n} for n in names]}
    lists["annotations"] = annotations
    return json.dumps({k: [{"id": n, **r} for n, r in enumerate(v)] for k, v in lists.items()})


def cvat_yolo(sheets, to):
    names = classes_of(sheets)
    put(to / "obj.names", "\n".join(names))
    put(to / "train.txt", "".join(f"data/obj_train_data/{stem}.jpg\n" for stem in sheets))
    for stem, sheet in sheets.items():
        put(to / "obj_train_data" / f"{stem}.txt", yolo_text(sheet, names))
    return shutil.make_archive(to, "zip", to)


def cvat_coco(sheets, to):
    put(to / "annotations/instances_default.json", coco_text(sheets, whole=lambda v: round(v, 2)))
    return to


def datumaro_coco(sheets, to):
    """A file for each of COCO's tasks."""
    empty = coco_text({stem: [] for stem in sheets})
    for task in ("captions", "image_info", "labels", "panoptic", "person_keypoints", "stuff"):
        put(to / f"annotations/{task}_default.json", empty)
    return cvat_coco(sheets, to)


def label_studio_coco(sheets, to):
    put(to / "result.json", coco_text(sheets, "images\\7f3a09c1-{}.jpg".format, whole=int))
    return to / "result.json"


def label_studio_yolo(sheets, to):
    names = classes_of(sheets)
    put(to / "classes.txt", "\n".join(names))
    put(to / "notes.json", '{"categories": [], "info": {"contributor": "Label Studio"}}')
    for stem, sheet in sheets.items():
        put(to / "labels" / f"7f3a09c1-{stem}.txt", yolo_text(sheet, names))
    return to / "labels"


def _hashed(stem):
    return f"{stem}_jpg.rf.{hashlib.md5(stem.encode()).hexdigest()}"


def roboflow_yolo(sheets, to):
    """Split, stretched to 160×160, and with dashes in the names."""
    names = classes_of(sheets)
    put(to / "data.yaml", f"nc: {len(names)}\nnames: {[n.replace(' ', '-') for n in names]}\n")
    put(to / "README.roboflow.txt", "Resize to 160x160 (Stretch)")
    for number, (stem, sheet) in enumerate(sheets.items()):
        split = to / ("train", "valid")[number % 2]
        put(split / "labels" / f"{_hashed(stem)}.txt", yolo_text(sheet, names, 160))
        (split / "images").mkdir(exist_ok=True)
        PIL.Image.new("L", (160, 160)).save(split / "images" / f"{_hashed(stem)}.jpg")
    return to


def roboflow_coco(sheets, to):
    for start, split in enumerate(("train", "valid")):
        part = dict(list(sheets.items())[start::2])
        text = coco_text(part, lambda stem: f"{_hashed(stem)}.jpg", 160, round)
        put(to / split / "_annotations.coco.json", text)
    return to


def labelimg_on_smaller_pictures(sheets, to):
    names = ["dog", "person", *classes_of(sheets)]
    put(to / "classes.txt", "\ufeff" + "\r\n".join(names))
    for stem, sheet in sheets.items():
        put(to / f"{stem.upper()}.TXT", yolo_text(sheet, names, 150, "\r\n"))
    return to


def label_studio_oriented(sheets, to):
    """Four corners to a line, in its YOLO_OBB format."""
    names = classes_of(sheets)
    put(to / "classes.txt", "".join(f"{name}\n" for name in names))
    for stem, sheet in sheets.items():
        rows = [(names.index(n), a, b, c, b, c, d, a, d) for n, a, b, c, d in sheet]
        put(to / "labels" / f"{stem}.txt", "".join(" ".join(map(str, r)) + "\n" for r in rows))
    return to


def damaged(content, rng):
    """With a few bytes, or one number, changed."""
    if rng.random() < 0.5:
        data = np.frombuffer(content, np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
        return data.tobytes()
    numbers = list(re.finditer(rb"[0-9.]+", content))
    start, end = numbers[rng.integers(len(numbers))].span()
    odd = [
        b"0",
        b"1",
        b"-1",
        b"0.5",
        b"179.9",
        b"1e-300",
        b"1e308",
        b"NaN",
        b"null",
        b"[]",
        b"9" * 30,
    ]
    return content[:start] + odd[rng.integers(len(odd))] + content[end:]


TOOLS = [
    cvat_yolo,
    cvat_coco,
    datumaro_coco,
    label_studio_coco,
    label_studio_yolo,
    label_studio_oriented,
    roboflow_yolo,
    roboflow_coco,
    labelimg_on_smaller_pictures,
]
