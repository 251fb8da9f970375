"""Detection over files and folders, with a label file and pictures as the result."""

import io
import os
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext, redirect_stderr
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import ArrayLike

import sphgeom
from sphgeom.batch import Batch
from sphgeom.video import Eye, check_every

from ._common.ownership import digest
from ._common.settings import check_min_score
from .defaults import DEFAULT_EVERY, DEFAULT_MIN_SCORE, DEFAULT_MODEL
from .detector import Detector
from .fingerprints import model_digest
from .loading import load
from .pipeline import Pipeline
from .planning import Input, find_moves, keys_by_file, make_plan, open_inputs
from .results import Entry, LabelLog
from .team import Team, TorchrunTeam


@dataclass(frozen=True)
class Finished:
    """An input, its picture, and how many objects of each class are in it, or in its `frames`."""

    source: Path
    picture: Path
    counts: Counter[str]
    frames: int | None = None


@dataclass(frozen=True)
class Run:
    """What `detect_files` did. Each of `errors` names a file and the cause.

    `skipped` counts the inputs that needed no detection, and `earlier` has their results, except
    with `resume`. `corrected` counts the images whose labels were kept as a person left them.
    """

    labels: Path
    done: list[Finished]
    skipped: int
    errors: list[str]
    earlier: list[Finished]
    corrected: int


def detect_files(
    inputs: Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    model: Detector | str | os.PathLike[str] = DEFAULT_MODEL,
    min_score: float = DEFAULT_MIN_SCORE,
    extent: ArrayLike | None = None,
    device: str | None = None,
    resume: bool = False,
    every: float | None = None,
    eye: Eye | None = None,
    video: bool = False,
    distributed: bool = False,
) -> Run:
    """What `reprcnn detect` does: adds to `out/labels.json`, and draws a picture of each input.

    A bad file is one line on standard error, and the others are still done. An image is skipped if
    this model and these settings have done it, if its labels were corrected since or, with
    `resume`, if the label file has it at all. A video gives a frame `every` so many seconds, and
    with `video` they are drawn as one. With `distributed`, all of torchrun's processes must make
    this call: they share the work, and each returns the whole result.
    """
    check_min_score(min_score)
    seconds = DEFAULT_EVERY if every is None else every
    check_every(seconds)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    team = TorchrunTeam() if distributed else Team()
    # Every process makes the same plan, and the first speaks for all.
    with redirect_stderr(io.StringIO()) if team.rank else nullcontext():
        about_video = every is not None or eye is not None or video
        batch = Batch(paths, out, "detect", videos="always" if about_video else "alone")
        if batch.out_is_file:
            raise ValueError(f"{batch.out}: names a file, but the results need a folder")
        log = LabelLog(batch.folder)
        entries, named = log.entries(), len(batch.sources)
        if resume:
            known = {entry.image.path.resolve() for entry in entries.values()}
            batch.sources = [
                each
                for each in batch.sources
                if sphgeom.is_video(each) or each.resolve() not in known
            ]
        # A mistyped name is reported at once, and not after a model has been fetched for it.
        opened = open_inputs(batch, log, seconds, extent, eye)
        weights = model_digest(model) if opened else None
        if moves := find_moves(opened, entries):
            log.follow(moves)
            entries = log.entries()
        plan = make_plan(opened, log, entries, weights, min_score, resume)
        for doubt in plan.doubts:
            warnings.warn(f"{log.path}: {doubt}", sphgeom.LabelWarning, stacklevel=2)
    suffixes = {
        each: ".mp4" if video and sphgeom.is_video(each.source) else ".jpg" for each in opened
    }
    pictures = {each: batch.output(each.source, suffix=suffixes[each]) for each in opened}
    pipeline, reported = Pipeline(batch, log, team, pictures), len(batch.errors)

    detector = None
    if any(each.wanted for each in opened):
        log.check_writable()
        detector = model if isinstance(model, Detector) else load(model, device=team.device(device))
    work = [(pictures[each].name, [image.frame for image in each.wanted]) for each in opened]
    if len(set(team.gather(digest([ascii(work), weights, min_score])))) > 1:
        raise ValueError("torchrun's processes differ in their inputs, model or folder of results")
    if detector is not None:
        with log:
            pipeline.detect(opened, detector, min_score)
    if team.rank == 0:
        log.remove(plan.obsolete)
    failures = team.gather([place for place, each in enumerate(opened) if each in pipeline.failed])
    pipeline.failed.update(opened[place] for places in failures for place in places)

    results = _results(pipeline, log.entries() if detector or plan.obsolete else entries)
    errors = [error["error"] for error in batch.errors]
    shared = team.gather(errors[reported:], hours=24)  # one may be drawing a long video
    errors[reported:] = [line for lines in shared for line in lines]
    done = [result for each, result in results.items() if each.wanted]
    earlier = [result for each, result in results.items() if not each.wanted]
    skipped = named - len(batch.sources) + len(earlier)
    return Run(log.path, done, skipped, errors, [] if resume else earlier, plan.corrected)


def _results(pipeline: Pipeline, entries: dict[str, Entry]) -> dict[Input, Finished]:
    """Each input's result, once the pictures that are missing or outdated have been drawn."""
    by_file, results, undrawn = keys_by_file(entries), {}, []
    for each, picture in pipeline.pictures.items():
        is_video = sphgeom.is_video(each.source)
        own = [entries[key] for key in by_file.get(each.key, [])]
        if each in pipeline.failed and not (is_video and own):
            continue
        if not own:
            raise ValueError(
                f"{pipeline.log.path}: lacks {each.source}: it was taken out during the run, or "
                "torchrun's processes do not share this folder"
            )
        if (is_video or not each.wanted) and not pipeline.is_drawn(each, own):
            undrawn.append((each, own))
        counts = Counter(name for entry in own for name in entry.labels.names)
        results[each] = Finished(each.source, picture, counts, len(own) if is_video else None)
    for number in pipeline.team.share(len(undrawn)):
        pipeline.draw(*undrawn[number])
    return results
