"""Each `reprcnn` command on three sizes of input, start-up included.

All but the first row use the tiny model or recipe, as a real network's cost would hide ours.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import sphgeom
from benchmarks import long_runs, training_work
from benchmarks.harness import Row
from benchmarks.usage import by_size

WIDTHS, COUNTS = (512, 4096, 12_960), (1, 50, 500)
TINY = "--recipe tiny --set sphrpn.steps={size} --set repnet.steps={size} --out {out}"


def panoramas(folder: Path) -> dict[str, int]:
    for width in WIDTHS:
        sphgeom.write_panorama(long_runs.scene(width), folder / f"{width}.jpg")
    return {f"{width:,} wide": width for width in WIDTHS}


def default_model(folder: Path) -> Iterator[Row]:
    yield by_size("reprcnn detect {size}.jpg --out {out}", folder, panoramas(folder))


def one_file(folder: Path) -> Iterator[Row]:
    training_work.write_model("tiny", folder / "tiny")
    sizes = {f"{text}, tiny model": width for text, width in panoramas(folder).items()}
    yield by_size("reprcnn demo {size}.jpg --model tiny --out {out}", folder, sizes)


def many_files(folder: Path) -> Iterator[Row]:
    training_work.write_model("tiny", folder / "tiny")
    for count in COUNTS:
        training_work.write_panoramas(folder / f"{count}", 1024, count)
    sizes = {f"{count} of 1024×512, tiny model": count for count in COUNTS}
    yield by_size("reprcnn detect {size} --model tiny --out {out}", folder, sizes)
    yield by_size("reprcnn eval tiny {size}/labels.json", folder, sizes)


def video(folder: Path) -> Iterator[Row]:
    training_work.write_model("tiny", folder / "tiny")
    sizes = {f"{seconds} s of 2048×1024 video, tiny model": seconds for seconds in (1, 6, 60)}
    for seconds in sizes.values():
        long_runs.write_clip(folder / f"{seconds}.mp4", seconds, 2048)
    line = "reprcnn detect {size}.mp4 --every 0.5 --video --model tiny --out {out}"
    yield by_size(line, folder, sizes)


def synthesis(folder: Path) -> Iterator[Row]:
    training_work.write_photographs(folder / "source")
    training_work.write_panoramas(folder / "scenes", 2048)
    for kind, more in (("voc360", ""), ("coco-men", "--backgrounds scenes")):
        line = f"reprcnn synth {kind} source {more} --train {{size}} --val 0 --test 0 --out {{out}}"
        yield by_size(line, folder, {f"{count} of {kind}": count for count in COUNTS})


def training(folder: Path) -> Iterator[Row]:
    counts = 1, 15, 150
    for count in counts:
        training_work.write_panoramas(folder / f"{count}", 256, count)
    sizes = {f"{count} images and steps, tiny recipe": count for count in counts}
    yield by_size(f"reprcnn train {{size}}/labels.json {TINY}", folder, sizes)
    data = "{size}/labels.json"
    yield by_size(f"reprcnn experiment table2 {data} {data} {TINY}", folder, sizes)


TABLES = default_model, one_file, many_files, video, synthesis, training


def rows() -> Iterator[Row]:
    for table in TABLES:
        with tempfile.TemporaryDirectory() as folder:
            yield from table(Path(folder))
