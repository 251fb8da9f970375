"""What a run has to do: each input's images, less those that are done or corrected."""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from numpy.typing import ArrayLike

import sphgeom
from sphgeom.batch import Batch
from sphgeom.video import Eye, extent_keys

from ._common.ownership import digest
from .fingerprints import file_digest, file_stamp, stamped_size
from .results import Entry, LabelLog, Origin

# The label file is rewritten whole, and a run holds all of it in memory.
MOST_IMAGES = 200_000

_OUTDATED = "another model or minimum score made {count:,} of the images' labels, such as {image}"
_DROPPED = "this run drops {count:,} outdated frames that it does not choose, such as {image}"
_CHANGED = "{count:,} of the images changed since their labels were corrected, such as {image}"
_MISSING = "the files of {count:,} of its images are gone, such as {image}"


@dataclass(eq=False)
class Input:
    """A file, with its one image or its chosen frames, of which `wanted` are still to be done."""

    source: Path
    key: str
    stamp: str
    images: list[sphgeom.LabeledImage] = field(default_factory=list)
    wanted: list[sphgeom.LabeledImage] = field(default_factory=list)
    job: str = ""

    @cached_property
    def content(self) -> str:
        return file_digest(self.source)

    def is_source_of(self, origin: Origin | None) -> bool:
        if origin is None or stamped_size(origin.stamp) != stamped_size(self.stamp):
            return False
        try:
            return origin.stamp == self.stamp or origin.content == self.content
        except OSError:  # gone since it was opened: reading its pixels will say so
            return False

    def made(self, origin: Origin | None) -> bool:
        """Whether labels of that origin are what this run would find again."""
        return origin is not None and origin.job == self.job and self.is_source_of(origin)


def open_inputs(
    batch: Batch, log: LabelLog, every: float, extent: ArrayLike | None, eye: Eye | None
) -> list[Input]:
    """The sources that open, with all of their images. The others are failures of `batch`."""
    inputs, extra, count = [], extent_keys(extent), len(batch.sources)
    for source in batch.sources:
        _check_count(count, log)
        try:
            each = Input(source, log.key(sphgeom.LabeledImage(source)), file_stamp(source))
            inputs.append(each)
            if sphgeom.is_video(source):
                # The frames before a cut stay in the list.
                each.images += sphgeom.list_frames(source, every=every, extent=extent, eye=eye)
            else:
                header = vars(sphgeom.read_panorama_header(source, extent=extent))
                each.images = [sphgeom.LabeledImage(source, **header, extra=extra)]
            count += len(each.images) - 1
        except Exception as error:  # whatever one file does, the others are still done
            batch.fail(source, error)
    return [each for each in inputs if each.images]


def _check_count(images: int, log: LabelLog) -> None:
    if images > MOST_IMAGES:
        raise ValueError(
            f"{log.path}: would have {images:,} images and frames, and the limit is "
            f"{MOST_IMAGES:,}; share the inputs among several folders of results"
        )


def find_moves(inputs: list[Input], earlier: dict[str, Entry]) -> dict[str, tuple[Path, str]]:
    """The new path and stamp of each saved image whose file was moved, renamed or copied."""
    by_file, named, moves = keys_by_file(earlier), {each.key for each in inputs}, {}
    # Each gone file's keys, by its size and then its content: few inputs need to be read.
    gone: dict[str, dict[str, list[list[str]]]] = {}
    for file, keys in by_file.items():
        first = earlier[keys[0]]
        if file not in named and first.origin and not os.path.lexists(first.image.path):
            alike = gone.setdefault(stamped_size(first.origin.stamp), {})
            alike.setdefault(first.origin.content, []).append(keys)
    for each in inputs:
        keys, alike = by_file.get(each.key, []), gone.get(stamped_size(each.stamp), {})
        with suppress(OSError):
            if moved := bool(not keys and alike and alike.get(each.content)):
                keys = alike[each.content].pop(0)
            for key in keys:
                image, origin = earlier[key].image, earlier[key].origin or Origin()
                stamp = each.stamp if each.is_source_of(origin) else origin.stamp
                if moved or stamp != origin.stamp:
                    moves[key] = each.source if moved else image.path, stamp
    return moves


@dataclass
class Plan:
    """What becomes of the labels that were there before.

    `corrected` counts the images that are kept as a person left them. `obsolete` has the keys of
    the outdated frames of this run's videos that it does not choose again. Each of `doubts` is
    about labels that a user may take for this run's, or miss after it.
    """

    corrected: int = 0
    obsolete: set[str] = field(default_factory=set)
    doubts: list[str] = field(default_factory=list)


def make_plan(
    inputs: list[Input],
    log: LabelLog,
    earlier: dict[str, Entry],
    model: str | None,
    min_score: float,
    resume: bool,
) -> Plan:
    """Sets each input's `job` and `wanted`. `model` is its digest, if it has one."""
    plan, by_file, wanted = Plan(), keys_by_file(earlier), set()
    doubts: dict[str, list[str]] = {_OUTDATED: [], _DROPPED: [], _CHANGED: [], _MISSING: []}
    method = digest([model or secrets.token_hex(), float(min_score), version("reprcnn")])
    for each in inputs:
        first = each.images[0]
        each.job = f"{method}-{digest([first.size, first.extent, first.pose, dict(first.extra)])}"
        chosen, kept = {log.key(image): image for image in each.images}, set()
        for key in by_file.pop(each.key, []):
            entry = earlier[key]
            if entry.corrected:
                plan.corrected += 1
                if entry.origin and entry.origin.content and not each.is_source_of(entry.origin):
                    doubts[_CHANGED].append(key)
            elif not (resume or each.made(entry.origin)):
                if key not in chosen:
                    doubts[_DROPPED].append(key)
                continue
            kept.add(key)
        each.wanted = [image for key, image in chosen.items() if key not in kept]
        wanted |= chosen.keys() - kept
    plan.obsolete = {*doubts[_DROPPED]}
    _check_count(len((earlier.keys() | wanted) - plan.obsolete) if wanted else 0, log)

    for keys in by_file.values():
        if not os.path.lexists(earlier[keys[0]].image.path):
            doubts[_MISSING] += keys
    for key, entry in earlier.items() if model and wanted else ():
        job, stays = entry.origin and entry.origin.job, not (key in wanted or key in plan.obsolete)
        if stays and job and not job.startswith(method) and not entry.corrected:
            doubts[_OUTDATED].append(key)
    plan.doubts = [
        text.format(count=len(keys), image=earlier[keys[0]].image)
        for text, keys in doubts.items()
        if keys
    ]
    return plan


def keys_by_file(entries: dict[str, Entry]) -> dict[str, list[str]]:
    """The key of each file, with those of its frames or of its one image."""
    files: dict[str, list[str]] = {}
    for key, entry in entries.items():
        file = key if entry.image.frame is None else key.rpartition("/")[0]
        files.setdefault(file, []).append(key)
    return files
