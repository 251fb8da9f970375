"""The time and peak memory of `psnet detect` on large GeoTIFFs. It needs 4 GB of temporary disk."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psnet
from benchmarks.harness import Row, duration
from benchmarks.psnet_work import map_model, write_city

# The network's share of the memory is the same for every window, so a few measure it.
CASES = (("tiny", 2000), ("tiny", 20_000), ("default", 2000))


def rows() -> Iterator[Row]:
    for recipe, side in CASES:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            psnet.save(map_model(recipe, proposals=300), root / "model")
            city = write_city(root / "city.tif", side)
            options = "--model", root / "model", "--off-nadir=10", "--min-score=0", "--device=cpu"
            command = [Path(sys.executable).with_name("psnet"), "detect", city, *options]
            start = time.perf_counter()
            child = subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                raise subprocess.CalledProcessError(status, command)
            seconds, peak = time.perf_counter() - start, usage.ru_maxrss * 1024
            found = (root / "detections/city.geojson").read_bytes().count(b'"Feature"')
            spent = f"{duration(seconds)}, {duration(usage.ru_utime + usage.ru_stime)} of it CPU"
            work = f"{side:,}², {recipe} model, {found:,} boxes"
            yield Row(work, f"{peak / 1e9:.2f} GB", spent, "", "2 GB", peak < 2e9)
