"""What a run has to do: each input's images, less those that are done or corrected."""

import secrets
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from numpy.typing import ArrayLike

import sphgeom
from sphgeom.batch import Batch
from sphgeom.video import Eye, extent_keys

from ._common.ownership import digest
from .fingerprints import file_digest, file_stamp
from .results import Entry, LabelLog, Origin


@dataclass(eq=False)
class Input:
    """A file, with its one image or its chosen frames, of which `wanted` are still to be done."""

    source: Path
    stamp: str
    images: list[sphgeom.LabeledImage] = field(default_factory=list)
    wanted: list[sphgeom.LabeledImage] = field(default_factory=list)
    job: str = ""

    @cached_property
    def content(self) -> str:
        return file_digest(self.source)

    def made(self, origin: Origin | None) -> bool:
        """Whether labels of that origin are what this run would find again."""
        if origin is None or origin.job != self.job:
            return False
        return origin.stamp == self.stamp or origin.content == self.content


def open_inputs(
    batch: Batch, every: float, extent: ArrayLike | None, eye: Eye | None
) -> list[Input]:
    """The sources that open, with all of their images. The others are failures of `batch`."""
    inputs = []
    for source in batch.sources:
        try:
            inputs.append(each := Input(source, file_stamp(source)))
            if sphgeom.is_video(source):
                # The frames before a cut stay in the list.
                each.images += sphgeom.list_frames(source, every=every, extent=extent, eye=eye)
            else:
                header = vars(sphgeom.read_panorama_header(source, extent=extent))
                each.images = [sphgeom.LabeledImage(source, **header, extra=extent_keys(extent))]
        except Exception as error:  # whatever one file does, the others are still done
            batch.fail(source, error)
    return [each for each in inputs if each.images]


@dataclass
class Plan:
    """What becomes of the labels that were there before.

    `corrected` counts the images that are kept as a person left them, and `outdated` those of
    another model or score that `resume` adds to. `obsolete` has the keys of the outdated frames of
    this run's videos that it does not choose again.
    """

    corrected: int = 0
    outdated: int = 0
    obsolete: set[str] = field(default_factory=set)


def make_plan(
    inputs: list[Input],
    log: LabelLog,
    earlier: dict[str, Entry],
    model: str | None,
    min_score: float,
    resume: bool,
) -> Plan:
    """Sets each input's `job` and `wanted`. `model` is its digest, if it has one."""
    plan, frames = Plan(), frames_by_video(earlier)
    method = digest([model or secrets.token_hex(), float(min_score), version("reprcnn")])
    for each in inputs:
        each.job = f"{method}-{digest([each.images[0].extent, dict(each.images[0].extra)])}"
        chosen = {log.key(image): image for image in each.images}
        for key, image in chosen.items():
            if (entry := earlier.get(key)) and entry.corrected:
                plan.corrected += 1
            elif not (entry and (resume or each.made(entry.origin))):
                each.wanted.append(image)
        if frames and not resume:
            for key in frames.get(log.key(sphgeom.LabeledImage(each.source)), []):
                entry = earlier[key]
                if not (key in chosen or entry.corrected or each.made(entry.origin)):
                    plan.obsolete.add(key)
    if resume and model and any(each.wanted for each in inputs):
        jobs = (entry.origin.job for entry in earlier.values() if entry.origin)
        plan.outdated = sum(not job.startswith(method) for job in jobs if job)
    return plan


def frames_by_video(entries: dict[str, Entry]) -> dict[str, list[str]]:
    """The keys of each video's frames, under the key of the file."""
    frames: dict[str, list[str]] = {}
    for key, entry in entries.items():
        if entry.labels.images[0].frame is not None:
            frames.setdefault(key.rpartition("/")[0], []).append(key)
    return frames
