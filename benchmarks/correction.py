"""How near a box drawn in flat views comes to the truth: `python -m benchmarks.correction [FOV]`.

Objects are laid over the sphere. Each is drawn as a person would draw it: the bounds, in whole
pixels, of its part in each view that shows a tenth of it. The truth is the tight box round it.
"""

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import shapely

import sphgeom

COUNT, SIDE = 600, 1024
FOV = float(sys.argv[1]) if len(sys.argv) > 1 else 100
VIEWS = sphgeom.cover_sphere(FOV, 10)
SQUARE = shapely.box(-1, -1, 1, 1)


def people():
    """The outlines of COCO's people, each stretched over the square."""
    files = Path(os.environ.get("SPHGEOM_TEST_DATA", "missing"), "coco").rglob("*.json")
    masks = [
        a["segmentation"] for f in sorted(files) for a in json.loads(f.read_text())["annotations"]
    ]
    rings = [np.reshape(m[0], (-1, 2)) for m in masks if isinstance(m, list) and len(m) == 1]
    rings = [(2 * (r - r.min(axis=0)) / np.ptp(r, axis=0) - 1) * (1, -1) for r in rings]
    return [shapely.Polygon(ring).buffer(0) for ring in rings]


def places(rng):
    """Upright boxes, even over the sphere, of 4° to 60° and up to three times as long as wide."""
    lat = np.degrees(np.arcsin(rng.uniform(-1, 1, COUNT)))
    size, shape = 4 * 15 ** rng.random(COUNT), 3 ** rng.uniform(-0.5, 0.5, COUNT)
    return np.column_stack([rng.uniform(-180, 180, COUNT), lat, size * shape, size / shape])


def drawn(shape, box):
    """The tight box round `shape` laid in `box`, and its flat xyxy by view."""
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 24)] * 2), axis=-1).reshape(-1, 2)
    rim = shapely.get_coordinates(shapely.segmentize(shape, 0.02))
    inside = grid[shapely.contains_xy(shape, *grid.T)]
    points = sphgeom.view_to_sphere(np.vstack([rim, inside]) * (1, -1) + 1, box, (2, 2))
    flat = {}
    for number, held in enumerate(sphgeom.box_contains(VIEWS, points)):
        if held.mean() >= 0.1:
            xy = sphgeom.sphere_to_view(points[held], VIEWS[number], (SIDE, SIDE))
            flat[number] = np.concatenate([xy.min(axis=0), xy.max(axis=0)]).round()
    return sphgeom.fit_box(points), flat


def corrected(folder, before, flats):
    """Exports `before`, draws `flats` in its place, and imports. Each object has its own class."""
    names = [f"object {n}" for n in range(COUNT)]
    sphgeom.write_image(np.zeros((32, 64, 3), np.uint8), folder / "a.jpg")
    labels = sphgeom.Labels.for_image(folder / "a.jpg", before, names[: len(before)])
    sphgeom.export_views(labels, folder / "flat", "coco", fov=FOV, width=SIDE)
    document = json.loads((folder / "flat/annotations/instances_default.json").read_text())
    document["categories"] = [{"id": n, "name": name} for n, name in enumerate(names)]
    document["annotations"] = [
        {"image_id": view + 1, "category_id": n, "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for n, flat in enumerate(flats)
        for view, (x0, y0, x1, y1) in flat.items()
    ]
    (folder / "flat/annotations/instances_default.json").write_text(json.dumps(document))
    labels = sphgeom.import_views(folder / "flat").labels
    return labels.boxes, np.array([int(name.split()[1]) for name in labels.names])


def main():
    warnings.simplefilter("ignore", sphgeom.LabelWarning)
    shapes = {"fills its box": [SQUARE], "ellipse": [shapely.Point(0, 0).buffer(1)]}
    print("| Object | Box | Within ±45° | Beyond | In several views | Worst 5% | Split |")
    for name, outlines in (shapes | {"COCO person": people()}).items():
        rng = np.random.default_rng(0)
        if not outlines:
            continue
        pairs = [drawn(outlines[n % len(outlines)], box) for n, box in enumerate(places(rng))]
        truth, flats = np.array([box for box, _ in pairs]), [flat for _, flat in pairs]
        off = truth.copy()
        off[:, :4] += rng.normal(0, 0.1, (COUNT, 4)) * truth[:, [2, 3, 2, 3]]
        off[:, 1] = off[:, 1].clip(-90, 90)
        for kind, before in (("new", []), ("edited", off)):
            with tempfile.TemporaryDirectory() as folder:
                boxes, of = corrected(Path(folder), before, flats)
            iou = np.zeros(COUNT)
            np.maximum.at(iou, of, sphgeom.paired_box_iou(boxes, truth[of]))
            low, several = np.abs(truth[:, 1]) < 45, np.array([len(flat) > 1 for flat in flats])
            figures = [*(iou[rows].mean() for rows in (low, ~low, several)), np.quantile(iou, 0.05)]
            cells = " | ".join(f"{figure:.2f}" for figure in figures)
            print(f"| {name} | {kind} | {cells} | {np.count_nonzero(np.bincount(of) > 1)} |")


if __name__ == "__main__":
    main()
