"""`show`, `export` and `import` as whole commands, at three sizes."""

import tempfile
from pathlib import Path

import sphgeom
from benchmarks.asv.correction import correct, panoramas
from benchmarks.usage import by_size


def rows():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for count in (1, 10, 100):
            (folder / f"{count}").mkdir()
            labels = panoramas(folder / f"{count}", count, 4096 if count > 1 else 1024)
            sphgeom.write_labels(labels, folder / f"{count}.json")
        sizes = {"1 of 1024": 1, "10 of 4096": 10, "100 of 4096": 100}
        yield by_size("sphgeom show {size}.json --out {out}", folder, sizes)
        yield by_size("sphgeom export {size}.json --out {out}", folder, sizes)

        sizes = {"1 panorama": 1, "100": 100, "1,000": 1000}
        for count in sizes.values():
            (small := folder / f"small-{count}").mkdir()
            sphgeom.export_views(panoramas(small, count, 64), small / "flat", width=128)
            correct(small / "flat", "yolo")
        yield by_size("sphgeom import small-{size}/flat --out {out}.json", folder, sizes)
