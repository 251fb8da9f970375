"""Made-up data in each layout. An object is a rectangle of a pure colour, lit on one side."""

import json

import numpy as np
import rasterio
import torch
from rasterio import Affine

import psnet
import sphgeom

COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}
UTM, CORNER = "EPSG:32616", (733_600, 3_725_100)
NORTH_UP = Affine(0.5, 0, CORNER[0], 0, -0.5, CORNER[1])


def scene(index):
    """Two objects, as `(name, box, azimuth)`. The white stripe is on the side that each faces."""
    rng = np.random.default_rng(index)
    image, objects = np.full((96, 128, 3), 90, np.uint8), []
    for left, name in zip((0, 64), rng.permutation(list(COLOURS)), strict=True):
        x, y = left + rng.integers(2, 14), rng.integers(4, 40)
        width, height, azimuth = *rng.integers(34, 48, 2), (90, 270)[index % 2]
        image[y : y + height, x : x + width] = COLOURS[name]
        stripe = x if azimuth == 90 else x + width - 10
        image[y : y + height, stripe : stripe + 10] = 255
        objects.append(
            (str(name), [int(each) for each in (x, y, x + width, y + height)], int(azimuth))
        )
    return image, objects


def write_coco(folder, indices=range(6), name="labels.json"):
    images, annotations = [], []
    for index in indices:
        image, objects = scene(index)
        sphgeom.write_image(image, folder / f"{index}.png")
        images.append({"id": index, "file_name": f"{index}.png", "height": 96, "width": 128})
        annotations += [
            {
                "image_id": index,
                "category_id": list(COLOURS).index(colour) + 1,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "view": [azimuth, 0],
            }
            for colour, (x0, y0, x1, y1), azimuth in objects
        ]
    categories = [{"id": number, "name": each} for number, each in enumerate(COLOURS, 1)]
    document = {"images": images, "categories": categories, "annotations": annotations}
    (folder / name).write_text(json.dumps(document))
    return folder / name


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def write_tiff(path, bands, transform=NORTH_UP, crs=UTM, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    placed = {"transform": transform, "crs": crs}
    with rasterio.open(path, "w", "GTiff", dtype=bands.dtype, **shape, **placed, **options) as tiff:
        tiff.write(bands)
    return path


def tiny_model(classes=("red", "blue"), bins=None, **settings):
    torch.manual_seed(0)
    tiny = vars(psnet.RECIPES["tiny"].model) | {"mode": "learned", "anchors": (16, 40)}
    return psnet.PSNet(**tiny | settings | {"classes": classes, "bins": bins}).eval()
