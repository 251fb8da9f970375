"""reprcnn beside one plain pass over the panorama, and plain tiling.

All three run the same network, with its batch norms folded, in float32. The rows on real images
need SPHGEOM_TEST_DATA: a folder with `360-indoor/labels.json`, `pasted/labels.json` and
`panoramas/`. The whole table takes about half an hour on one core.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

import reprcnn
import sphgeom
from benchmarks.harness import Row, duration, race, threads
from reprcnn import Detections
from reprcnn._common.hub import model_folder
from reprcnn.defaults import DEFAULT_MODEL
from reprcnn.network import FlatNetwork
from reprcnn.sample import sample_panorama

Method = Callable[[np.ndarray], Detections]

LEAST_SCORE = 0.05
PLAIN_SIZE = (666, 1332)
TILE_SIZE = (512, 512)
TILES = [(lon, 0, 100, 100) for lon in range(0, 360, 45)]
TILES += [(lon, lat, 100, 100) for lat in (-45, 45) for lon in range(45, 360, 90)]
TILES += [(0, lat, 100, 100) for lat in (-90, 90)]
TURNS = (45, 133, 180)
SUBJECTS = {
    "astronaut.png": "person",
    "motorcycle_left.png": "motorcycle",
    "chelsea.png": "cat",
    "coffee.png": "cup",
}


def shrunk(image: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(image).resize(PLAIN_SIZE[::-1], Image.Resampling.BILINEAR))


def plain_pass(network: FlatNetwork, image: np.ndarray) -> Detections:
    """One pass over the whole panorama, with boxes fitted to their edges' middles."""
    [(xyxy, scores)] = network([shrunk(image)])
    # No box holds half a turn.
    kept = (scores.max(axis=1) >= LEAST_SCORE) & (xyxy[:, 2] - xyxy[:, 0] < PLAIN_SIZE[1] * 0.49)
    (left, top, right, bottom), scores = xyxy[kept].T, scores[kept]
    x, y = (left + right) / 2, (top + bottom) / 2
    middles = np.array([[left, y], [x, top], [right, y], [x, bottom]]).transpose(2, 0, 1)
    boxes = sphgeom.fit_box(sphgeom.from_pixels(middles, PLAIN_SIZE))
    return Detections(
        boxes, scores.max(axis=1), [network.classes[i] for i in scores.argmax(axis=1)]
    )


def plain_tiling(network: FlatNetwork, image: np.ndarray) -> Detections:
    """Eighteen views of 100°, merged by NMS."""
    outputs = network(list(sphgeom.extract_views(image, TILES, TILE_SIZE)))
    boxes = np.concatenate(
        [
            sphgeom.boxes_from_view(xyxy, view, TILE_SIZE)
            for view, (xyxy, _) in zip(TILES, outputs, strict=True)
        ]
    )
    scores = np.concatenate([scores for _, scores in outputs])
    best, classes = scores.max(axis=1), scores.argmax(axis=1)
    kept = sphgeom.nms(boxes, best, 0.5, classes)
    kept = kept[best[kept] >= LEAST_SCORE]
    return Detections(boxes[kept], best[kept], [network.classes[i] for i in classes[kept]])


def read(path: Path) -> np.ndarray:
    return sphgeom.to_rgb8(sphgeom.read_panorama(path).image)


def detect_all(method: Method, truth: sphgeom.Labels) -> sphgeom.Labels:
    found = ((image, method(read(image.path))) for image in truth.images)
    return sphgeom.merge_labels(
        sphgeom.Labels.for_image(image, each.boxes, each.names, each.scores)
        for image, each in found
    )


def ranked_together(labels: sphgeom.Labels, classes: tuple[str, ...]) -> sphgeom.Labels:
    """One class, with a frame for each real one: boxes still match only within their class."""
    labels = labels.select(np.isin(labels.names, classes))
    frames = [replace(image, frame=n) for image in labels.images for n in range(len(classes))]
    frame = np.array([classes.index(name) for name in labels.names], int)
    return replace(
        labels,
        images=frames,
        image_index=labels.image_index * len(classes) + frame,
        categories=["object"],
        class_index=np.zeros(len(labels), int),
    )


def found_again(before: Detections, after: Detections, turn: float) -> np.ndarray:
    """For each detection scored 0.9 or more, whether it is still there after the turn."""
    moved = sphgeom.rotate_boxes(before.boxes, sphgeom.rotation_matrix(turn, 0))
    same = np.equal.outer(np.array(before.names, object), np.array(after.names, object))
    matches = same & (sphgeom.box_iou(moved, after.boxes) >= 0.5) & (after.scores >= 0.5)
    return matches.any(axis=1)[before.scores >= 0.9]


def steadiness(method: Method, paths: list[Path]) -> tuple[float, int]:
    """The share of confident detections that survive the turns, and how many there were."""
    again = []
    for image in map(read, paths):
        before = method(image)
        for turn in TURNS:
            after = method(sphgeom.rotate_panorama(image, sphgeom.rotation_matrix(turn, 0)))
            again.extend(found_again(before, after, turn))
    return float(np.mean(again)), len(again) // len(TURNS)


def boxed_once(method: Method) -> int:
    """Of four photographs, each on the seam and over both poles, how many get exactly one box."""
    once, files = 0, list(SUBJECTS)
    for shift in range(len(files)):
        places = [
            (180, 20 * shift - 30),
            (70 * shift, 90 - 4 * shift),
            (-50 * shift, 4 * shift - 90),
        ]
        placed = [(files[(shift + n) % len(files)], *at, 55) for n, at in enumerate(places)]
        found = method(sample_panorama(placed).image)
        names = [
            name for name, score in zip(found.names, found.scores, strict=True) if score >= 0.5
        ]
        once += sum(names.count(SUBJECTS[file]) == 1 for file, *_ in placed)
    return once


def peers(plain: object, tiling: object) -> str:
    return f"plain pass: {plain}; tiling: {tiling}"


def accuracy_rows(methods: list[Method], data: Path) -> Iterator[Row]:
    def figures(results: list[sphgeom.Evaluation]) -> tuple[str, str, str]:
        ours, *others = (f"{100 * each.ap:.1f} ({100 * each.ap50:.1f})" for each in results)
        return ours, peers(*others), f"{results[0].ap / results[1].ap:.2f}x"

    evaluate = partial(sphgeom.evaluate, max_detections=10_000)
    truth = sphgeom.read_labels(data / "360-indoor/labels.json")
    pool = partial(ranked_together, classes=truth.classes)
    rooms = [evaluate(pool(truth), pool(detect_all(each, truth))) for each in methods]
    work = f"Real rooms, {len(truth)} objects ranked together: AP (AP50)"
    yield Row(work, *figures(rooms), "1x", rooms[0].ap >= rooms[1].ap)

    truth = sphgeom.read_labels(data / "pasted/labels.json")
    pasted = [evaluate(truth, detect_all(each, truth)) for each in methods]
    work = f"Pasted photographs, {len(truth)} objects: AP (AP50)"
    yield Row(work, *figures(pasted), "46, 2x", pasted[0].ap >= max(0.46, 2 * pasted[1].ap))

    paths = sorted((data / "panoramas").iterdir())[1::2]
    shares, counts = zip(*(steadiness(each, paths) for each in methods), strict=True)
    ours, *others = (f"{share:.1%}" for share in shares)
    work = f"{len(paths)} real photographs turned: found again"
    yield Row(work, ours, peers(*others), "", "95%", shares[0] >= 0.95)
    ratio = counts[0] / counts[1]
    work = "Their detections scored 0.9 or more"
    yield Row(work, str(counts[0]), peers(*counts[1:]), f"{ratio:.2f}x", "about 1x", ratio >= 0.8)


def seam_rows(methods: list[Method]) -> Iterator[Row]:
    ours, *others = map(boxed_once, methods)
    work = "Of 12 objects on the seam or over a pole, those with one box"
    yield Row(work, str(ours), peers(*others), "", "12", ours == 12)


def time_rows(methods: list[Method]) -> Iterator[Row]:
    """On the demo's panorama, which like any other with objects takes every second look."""
    image, folder = sample_panorama().image, model_folder(DEFAULT_MODEL)
    model = transformers.AutoModelForObjectDetection.from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)

    @torch.inference_mode()
    def stock_pass() -> object:
        return model(**processor(shrunk(image).copy(), do_resize=False, return_tensors="pt"))

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with threads(2):
        calls = [partial(each, image) for each in methods]
        ours, plain, tiling, stock = race(*calls, stock_pass, rounds=3)
    torch.set_num_threads(before)
    others = peers(duration(plain), duration(tiling))
    ratio = ours / plain
    yield Row(
        "Time on 2 threads", duration(ours), others, f"{ratio:.2f}x", "5x at most", ratio <= 5
    )
    unfolded = f"plain pass in stock transformers: {duration(stock)}"
    yield Row("The same", duration(ours), unfolded, f"{ours / stock:.2f}x")


def contenders() -> list[Method]:
    detector = reprcnn.load(device="cpu")
    others = (partial(method, detector.network) for method in (plain_pass, plain_tiling))
    return [partial(detector.detect, min_score=LEAST_SCORE), *others]


def rows() -> Iterator[Row]:
    methods = contenders()
    if data := os.environ.get("SPHGEOM_TEST_DATA"):
        yield from accuracy_rows(methods, Path(data))
    else:
        yield Row("Accuracy on real images", "skipped: SPHGEOM_TEST_DATA is not set")
    yield from seam_rows(methods)
    yield from time_rows(methods)
