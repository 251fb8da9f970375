"""Every `psnet` command with the tiny recipe, on a tiny input, a usual one and ten times that."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import psnet
from benchmarks.harness import Row
from benchmarks.psnet_work import map_model, write_city, write_photograph
from benchmarks.usage import by_size

TILES, SIDES, COUNTS = (1, 3, 30), (100, 900, 2850), (1, 10, 100)
SIZES = ((96, 128), (960, 1280), (3000, 4000))
TINY = "--split all --recipe tiny --accelerator cpu --out {out}"

COMMANDS = {
    "psnet simulate --size 128 --tiles {size} --out {out}": {
        f"{27 * n} images of 128²": n for n in TILES
    },
    f"psnet train {{size}} {TINY}": {
        f"{27 * n} images, {7 * n} steps": f"tiles-{n} --set training.steps={7 * n}" for n in TILES
    },
    "psnet eval maps tiles-{size} --split all --device cpu": {f"{27 * n} images": n for n in TILES},
    f"psnet experiment table2 {{size}} --test held-out --test-split all {TINY}": {
        f"{27 * n} images, 3×{3 * n} steps": f"tiles-{n} --set training.steps={3 * n}"
        for n in TILES
    },
    "psnet detect {size}.tif --model maps --off-nadir 10 --device cpu --out {out}": {
        f"a GeoTIFF of {side:,}²": side for side in SIDES
    },
    "psnet detect photographs-{size} --model plain --min-score 0.3 --device cpu --out {out}": {
        f"{n} of 640×480": n for n in COUNTS
    },
    "psnet explain {size}.jpg --model plain --device cpu --out {out}.png": {
        f"{width}×{height}": width for height, width in SIZES
    },
}


def prepare(root: Path) -> None:
    psnet.save(map_model("tiny"), root / "maps")
    psnet.save(map_model("tiny", mode="learned", ground_size=0), root / "plain")
    psnet.simulate(root / "held-out", tiles=1, size=128, seed=1)
    for tiles, side, count, size in zip(TILES, SIDES, COUNTS, SIZES, strict=True):
        psnet.simulate(root / f"tiles-{tiles}", tiles=tiles, size=128)
        write_city(root / f"{side}.tif", side)
        write_photograph(root / f"{size[1]}.jpg", *size)
        for number in range(count):
            write_photograph(root / f"photographs-{count}/{number}.jpg", 480, 640)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        for line, sizes in COMMANDS.items():
            yield by_size(line, Path(folder), sizes)
