"""Reading, detecting, drawing and saving, side by side, so that the network does not wait."""

import errno
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import count
from math import prod
from pathlib import Path
from typing import NamedTuple

import sphgeom
from sphgeom.batch import Batch
from sphgeom.terminal import describe_error

from ._common.ownership import digest
from ._common.prefetch import prefetched
from ._common.progress import tracked
from .detector import Detections, Detector
from .fingerprints import labels_digest
from .planning import Input
from .results import Entry, LabelLog, Origin
from .team import Team

# A process takes this many frames in a row, since decoding one needs those before it.
_FRAMES_TOGETHER = 16
# Overlapping holds six panoramas. Any larger than this go one at a time.
_MOST_PIXELS = 1 << 26
# No other file would fare better.
_FATAL = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class Task(NamedTuple):
    """An image to be done, and its number among all of them."""

    input: Input
    image: sphgeom.LabeledImage
    number: int


@dataclass
class Pipeline:
    """One process's work. `pictures` has each input's, and `failed` the inputs that went wrong."""

    batch: Batch
    log: LabelLog
    team: Team
    pictures: dict[Input, Path]
    failed: set[Input] = field(default_factory=set)

    def detect(self, inputs: list[Input], detector: Detector, min_score: float) -> None:
        """Does this process's share of the images that are wanted."""
        total = sum(len(each.wanted) for each in inputs)
        overlap = all(prod(each.images[0].size or ()) <= _MOST_PIXELS for each in inputs)
        panoramas = prefetched(self._read, self._tasks(inputs), int(overlap))
        # The first process shows how far they all are.
        progress = (
            n for n in (() if self.team.rank else tracked(range(total), "Detecting", total))
        )
        saving: Future[None] | None = None
        # Leaving the block waits for the last save, so Ctrl-C loses nothing that was found.
        with ThreadPoolExecutor(1) as saver, closing(panoramas), closing(progress):
            for task, panorama in filter(None, panoramas):
                next((number for number in progress if number >= task.number), None)
                with self._attempt(task.input):
                    found = detector.detect(panorama, min_score=min_score)
                    if saving:
                        saving.result()
                    saving = saver.submit(self._save, task, panorama, found)
                    if not overlap:
                        saving.result()
                del panorama
        if saving:
            saving.result()

    def _tasks(self, inputs: list[Input]) -> Iterator[Task]:
        numbers = count()
        runs = [
            [Task(each, image, next(numbers)) for image in each.wanted[at : at + _FRAMES_TOGETHER]]
            for each in inputs
            for at in range(0, len(each.wanted), _FRAMES_TOGETHER)
        ]
        return (task for place in self.team.share(len(runs)) for task in runs[place])

    def _read(self, task: Task) -> tuple[Task, sphgeom.Panorama] | None:
        with self._attempt(task.input):
            # Before the pixels: if the file changes in between, the next run does it again.
            _ = task.input.content
            return task, sphgeom.read_labeled(task.image)
        return None

    def _save(self, task: Task, panorama: sphgeom.Panorama, found: Detections) -> None:
        each, image, _ = task
        with self._attempt(each):
            labels = sphgeom.Labels.for_image(image, found.boxes, found.names, found.scores)
            origin = Origin(each.job, each.stamp, each.content)
            self.log.add(labels, origin)  # first, as a rerun can draw the picture from it
            if image.frame is None:
                drawn = sphgeom.draw_boxes(panorama, found.boxes, found.names, found.scores)
                sphgeom.write_panorama(drawn, self.pictures[each], metadata_from=each.source)
                self._record(each, [Entry(labels, origin)])

    def is_drawn(self, each: Input, entries: list[Entry]) -> bool:
        """Whether an earlier run left a picture of just these labels."""
        return self.batch.earlier_note(self.pictures[each]) == _picture_note(entries)

    def draw(self, each: Input, entries: list[Entry]) -> None:
        """Draws saved labels: a video of them all, or a picture of the image with most objects."""
        parts, picture = [entry.labels for entry in entries], self.pictures[each]
        with self._attempt(each):
            if sphgeom.is_video(picture):
                sphgeom.draw_video(each.source, sphgeom.merge_labels(parts), picture)
            else:
                sphgeom.draw_file(each.source, max(parts, key=len), picture)
            self._record(each, entries)

    def _record(self, each: Input, entries: list[Entry]) -> None:
        with self.log.lock:  # on a network's disk, two machines cannot both append
            self.batch.record(each.source, _picture_note(entries))

    @contextmanager
    def _attempt(self, each: Input) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever one file does, the others are still done
            if isinstance(error, OSError) and error.errno in _FATAL:
                raise
            if each not in self.failed:  # one line for a video, however many frames are bad
                self.failed.add(each)
                cause = describe_error(error).removeprefix(f"{each.images[0].path}: ")
                self.batch.fail(each.source, ValueError(cause))


def _picture_note(entries: list[Entry]) -> str:
    return digest(
        [(labels_digest(labels), origin and origin.content) for labels, origin in entries]
    )
