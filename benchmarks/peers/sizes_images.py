"""The image commands on tiny, usual and ten times larger inputs."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import sphgeom

from ..asv.files import WIDTHS, photo_like
from ..harness import Row, scattered_boxes
from ..usage import by_size

FILES = (1, 100, 1000)
BOXES = (1, 1000, 10_000)


def _label(image: Path, count: int, path: Path) -> None:
    names = [f"class {index % 80}" for index in range(count)]
    sphgeom.write_labels(sphgeom.Labels.for_image(image, scattered_boxes(count), names), path)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for width in WIDTHS:
            sphgeom.write_panorama(photo_like(width), image := folder / f"{width}.jpg")
            sphgeom.to_cubemap_file(image, [folder / f"{width}_dice.jpg"])
            _label(image, 30, folder / f"{width}.json")
        for count in BOXES:
            _label(folder / f"{WIDTHS[1]}.jpg", count, folder / f"boxes{count}.json")
        for count in FILES:
            (folder / f"files{count}").mkdir()
            for index in range(count):
                os.link(folder / f"{WIDTHS[0]}.jpg", folder / f"files{count}/{index}.jpg")

        widths = {f"{width:,} wide": width for width in WIDTHS}
        for line in (
            "view {size}.jpg",
            "cubemap {size}.jpg",
            "rotate --labels {size}.json --lat 20",
            "draw {size}.json",
        ):
            yield by_size(f"sphgeom {line} --out {{out}}", folder, widths)
        back = by_size("sphgeom cubemap {size}_dice.jpg --to-panorama --out {out}", folder, widths)
        yield replace(back, work=back.work.replace(":", " --to-panorama:"))
        files = {f"{count:,} × {WIDTHS[0]} wide": count for count in FILES}
        yield by_size("sphgeom view files{size} --out {out}", folder, files)
        boxes = dict(zip(("1 box", "1,000", "10,000"), BOXES, strict=True))
        yield by_size("sphgeom draw boxes{size}.json --out {out}", folder, boxes)
