"""`sphgeom convert` and `sphgeom eval` on tiny, usual and ten times larger inputs."""

import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import sphgeom

from ..asv.labels import detection_run
from ..harness import Row
from ..usage import by_size

IMAGES = (1, 500, 5000)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in IMAGES:
            truth, found = detection_run(count, objects=10)
            sphgeom.write_labels(truth, folder / f"{count}.json")
            sphgeom.write_labels(found, folder / f"found{count}.json")
            with warnings.catch_warnings(action="ignore", category=sphgeom.LabelWarning):
                for format in ("yolo", "coco", "voc"):
                    sphgeom.write_labels(truth, folder / f"{format}{count}", format)

        sizes = {f"{count:,} × 10 objects": count for count in IMAGES}
        for format in ("csv", "yolo", "coco", "voc"):
            row = by_size(f"sphgeom convert {{size}}.json {{out}} --to {format}", folder, sizes)
            yield replace(row, work=row.work.replace(":", f" --to {format}:"))
        for format in ("yolo", "coco", "voc"):
            row = by_size(f"sphgeom convert {format}{{size}} {{out}}.json", folder, sizes)
            yield replace(row, work=row.work.replace(":", f" --from {format}:"))
        sizes = {f"{count:,} × 100 detections": count for count in IMAGES}
        yield by_size("sphgeom eval {size}.json found{size}.json", folder, sizes)
