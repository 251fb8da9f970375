"""The paper's synthetic sets: their sources split three ways, and written as images and labels."""

import functools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, TypeAlias, TypeVar

import msgspec
import numpy as np

import sphgeom
from sphgeom.atomic import check_writable

from .._common.checks import try_each
from .._common.ownership import digest, owning
from .._common.photographs import Photograph, leave_out
from .._common.prefetch import prefetched
from .._common.progress import tracked
from .._common.settings import checked
from .._common.voc import read_voc, voc_has_set
from ..fingerprints import file_digest
from .backgrounds import Background, Canvases, list_backgrounds
from .coco_men import CocoMen
from .coco_people import read_coco_people
from .labeled import LabeledSet, read_labeled
from .voc360 import Voc360

Kind: TypeAlias = Literal["voc360", "coco-men"]
Generator: TypeAlias = Voc360 | CocoMen
Source = TypeVar("Source", Photograph, Background)

SPLITS = ("train", "val", "test")
PAPER_COUNTS: dict[Kind, tuple[int, ...]] = {
    "voc360": (15_000, 1_800, 4_955),
    "coco-men": (4_000, 2_000, 1_000),
}
# The share of the sources that a split other than `train` takes, if it has none of its own.
_HELD_OUT = 1_800 / 16_800
_MOST_PANORAMAS = 1_000_000


@dataclass(frozen=True)
class Synthesis:
    """All that decides a synthetic set. Its paths are relative to the set's folder."""

    kind: Kind
    source: str
    backgrounds: str | None
    train_sets: tuple[str, ...]
    test_sets: tuple[str, ...]
    counts: dict[str, int]
    width: Annotated[int, msgspec.Meta(ge=64, le=16_384, multiple_of=2)]
    seed: Annotated[int, msgspec.Meta(ge=0)]


def synthesize(
    kind: Kind,
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    backgrounds: str | os.PathLike[str] | None = None,
    train: int | None = None,
    val: int | None = None,
    test: int | None = None,
    train_sets: Sequence[str] = (),
    test_sets: Sequence[str] = (),
    width: int = 1024,
    seed: int = 0,
) -> dict[str, Path]:
    """What `reprcnn synth` does. Returns each split's label file.

    `train`, `val` and `test` count panoramas, and are the paper's if not given. `val` is made from
    photographs held out of `train_sets`. Run again, it finishes the splits that a kill left undone.
    """
    root, folder = Path(source).resolve(strict=True), Path(out)
    if kind not in PAPER_COUNTS:
        raise ValueError(f"kind must be voc360 or coco-men, not {kind!r}")
    if kind == "coco-men" and backgrounds is None:
        raise ValueError("COCO-Men needs backgrounds: a folder of panoramas, or their label file")
    usual = ("train2017", "val2017")
    if kind == "voc360":
        usual = ("trainval", "test") if voc_has_set(root, "test") else ("train", "val")
    given = zip(SPLITS, (train, val, test), PAPER_COUNTS[kind], strict=True)
    plan = Synthesis(
        kind,
        _relative(root, folder),
        None if backgrounds is None else _relative(Path(backgrounds).resolve(strict=True), folder),
        tuple(train_sets) or usual[:1],
        tuple(test_sets) or usual[1:],
        {split: paper if count is None else count for split, count, paper in given},
        width,
        seed,
    )
    for split, count in plan.counts.items():
        if not 0 <= count <= _MOST_PANORAMAS:
            raise ValueError(f"{split} must be from 0 to {_MOST_PANORAMAS:,}, not {count:,}")
    plan = checked(msgspec.to_builtins(plan), Synthesis)
    if backgrounds is not None and folder.resolve().is_relative_to(Path(backgrounds).resolve()):
        raise ValueError(f"{folder}: is in {backgrounds}, so its images would become backgrounds")
    check_writable(folder)
    generators = _generators(plan, folder)
    files = {split: folder / f"{split}.json" for split in generators}
    with owning(folder / "synthesis.json", plan, resume=True):
        for split, generator in generators.items():
            if files[split].exists():
                _check_unchanged(LabeledSet(files[split]), generator)
        for split, generator in generators.items():
            if not files[split].exists():
                _write_split(plan, split, generator, files[split])
    return files


def generator_of(data: LabeledSet) -> Generator:
    """What made a split of a synthetic set: it can make any number more from the same sources."""
    note = data.labels.extra.get("synthesis")
    if not isinstance(note, dict):
        raise ValueError(f"{data.path}: `reprcnn synth` did not write it, so it names no sources")
    plan = checked(note, Synthesis, f"{data.path}: its synthesis")
    generator = _generators(plan, data.path.parent).get(str(note.get("split")))
    return _check_unchanged(data, generator)


def _check_unchanged(data: LabeledSet, generator: Generator | None) -> Generator:
    """One more source, or one fewer, can move another from one split to the next."""
    note = data.labels.extra.get("synthesis")
    written_from = note.get("sources") if isinstance(note, dict) else None
    if generator is None or _sources_digest(generator) != written_from:
        raise ValueError(
            f"{data.path}: its photographs or backgrounds have changed since it was written, so "
            "new examples could draw on another split's; run `reprcnn synth` into a new folder"
        )
    return generator


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder.resolve())).as_posix()


def _generators(plan: Synthesis, folder: Path) -> dict[str, Generator]:
    wanted = [split for split in SPLITS if plan.counts.get(split)]
    if not wanted:
        raise ValueError("at least one of train, val and test must have a panorama")
    read = read_voc if plan.kind == "voc360" else read_coco_people
    root = Path(os.path.normpath(folder.resolve() / plan.source))
    tests = read(root, plan.test_sets) if "test" in wanted else []
    # A photograph that is listed twice, or copied, is kept for testing alone.
    photographs, tested = _usable(tests + read(root, plan.train_sets)), set(tests)
    shares = _divided([each for each in photographs if each not in tested], wanted, ["val"], plan)
    shares["test"] = [each for each in photographs if each in tested]
    classes = tuple(sorted({one.name for each in photographs for one in each.objects}))

    scenery: Mapping[str, Sequence[Background]] = dict.fromkeys(wanted, ())
    if plan.backgrounds is not None:
        scenery = _scenery(
            Path(os.path.normpath(folder.resolve() / plan.backgrounds)), wanted, plan
        )

    generators: dict[str, Generator] = {}
    for split in wanted:
        if not shares[split]:
            raise ValueError(f"{root}: has no photograph with a usable object left for {split}")
        canvases = Canvases(scenery[split], (plan.width // 2, plan.width))
        make = Voc360 if plan.kind == "voc360" else CocoMen
        generators[split] = make(shares[split], classes, canvases)
    return generators


def _usable(photographs: list[Photograph]) -> list[Photograph]:
    def tried(photograph: Photograph) -> Photograph:
        photograph.pixels()
        return photograph

    labelled = [each for each in photographs if not all(one.difficult for one in each.objects)]
    readable, problems = try_each(tried, labelled, "Checking photographs")
    leave_out(problems)
    return _distinct(readable)


def _scenery(place: Path, wanted: Sequence[str], plan: Synthesis) -> dict[str, list[Background]]:
    """Each split's backgrounds. A video's frames are much alike, so they all go to one."""
    readable, problems = try_each(_tried_background, list_backgrounds(place), "Checking")
    leave_out(problems)
    by_file: dict[Path, list[Background]] = {}
    for each in readable:
        by_file.setdefault(each.path, []).append(each)
    files, least = _distinct([own[0] for own in by_file.values()]), len({*wanted, "train"})
    if len(files) < least:
        raise ValueError(
            f"{place}: has {len(files)} panoramas or videos; each split needs its own, so {least}"
        )
    shares = _divided(files, wanted, ["val", "test"], plan).items()
    return {split: [each for file in own for each in by_file[file.path]] for split, own in shares}


def _tried_background(background: Background) -> Background:
    read_labeled(background.image)
    return background


def _distinct(sources: list[Source]) -> list[Source]:
    """The first of those whose files are the same, byte for byte."""
    lengths = [each.path.stat().st_size for each in sources]
    repeats = Counter(lengths)
    first: dict[object, Source] = {}
    for source, length in zip(sources, lengths, strict=True):
        key = length if repeats[length] == 1 else file_digest(source.path)
        first.setdefault(key, source)
    return list(first.values())


def _divided(
    sources: list[Source], wanted: Sequence[str], held_out: Sequence[str], plan: Synthesis
) -> dict[str, list[Source]]:
    """Shuffled: a share for each wanted split of `held_out`, and the rest for train."""
    rest = sorted(sources, key=lambda each: digest([plan.seed, ascii(each.path.name)]))
    count, shares = max(1, round(_HELD_OUT * len(rest))), {}
    for split in held_out:
        if split in wanted:
            shares[split], rest = rest[:count], rest[count:]
    return shares | {"train": rest}


def _sources_digest(generator: Generator) -> str:
    names = [each.path.name for each in generator.photographs]
    names += [each.name for each in generator.canvases.backgrounds]
    return digest([ascii(name) for name in names])


def _write_split(plan: Synthesis, split: str, generator: Generator, file: Path) -> None:
    count = plan.counts[split]
    write = functools.partial(_write_example, generator, [plan.seed, SPLITS.index(split)], file)
    written = prefetched(write, range(count), sphgeom.get_num_threads())
    labels = sphgeom.merge_labels(tracked(written, f"Making {split}", count))
    note = msgspec.to_builtins(plan) | {"split": split, "sources": _sources_digest(generator)}
    sphgeom.write_labels(replace(labels, extra={"synthesis": note}), file)


def _write_example(generator: Generator, seed: list[int], file: Path, index: int) -> sphgeom.Labels:
    example = generator.example(index % len(generator), np.random.default_rng([*seed, index]))
    path = file.with_suffix("") / f"{index:06}.jpg"
    sphgeom.write_panorama(example.panorama, path)
    image = sphgeom.LabeledImage(path, example.panorama.size, extra={"sources": [*example.sources]})
    return sphgeom.Labels(
        (image,),
        tuple(map(sphgeom.Category, generator.classes)),
        np.zeros_like(example.classes),
        example.classes,
        example.boxes.round(4),
        ignore=example.ignored,
    )
