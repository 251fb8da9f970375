"""The time and peak memory of `psnet detect` on large GeoTIFFs. It needs 4 GB of temporary disk."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psnet
from benchmarks.harness import Row, duration
from benchmarks.psnet_work import map_model, write_city
from benchmarks.usage import measure

# The network's share of the memory is the same for every window, so a few measure it.
CASES = (("tiny", 2000), ("tiny", 20_000), ("default", 2000))
LINE = (
    "env OMP_NUM_THREADS=1 "
    "psnet detect city.tif --model model --off-nadir=10 --min-score=0 --device=cpu"
)


def rows() -> Iterator[Row]:
    for recipe, side in CASES:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            psnet.save(map_model(recipe, proposals=300), root / "model")
            write_city(root / "city.tif", side)
            start = _children_seconds()
            peak, seconds = measure(LINE, root).peak_bytes, _children_seconds() - start
            found = (root / "detections/city.geojson").read_bytes().count(b'"Feature"')
            work = f"{side:,}², {recipe} model, {found:,} boxes"
            spent = f"{duration(seconds)} of CPU"
            yield Row(work, f"{peak / 1e9:.2f} GB", spent, "", "2 GB", peak < 2e9)


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system
