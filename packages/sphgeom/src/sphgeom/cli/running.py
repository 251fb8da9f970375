"""Running a command's jobs, several files at a time, and reporting them in order."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, TypeAlias

import sphgeom

from .._suffixes import VIDEOS
from ..batch import Batch
from ..terminal import print_json, say
from ..threads import PIXELS_AT_ONCE

# One record per file written, with the file as its "output".
Records: TypeAlias = list[dict[str, Any]]
Job: TypeAlias = Callable[[], Records]


def _pixels(source: Path) -> int:
    if source.suffix.lower() in VIDEOS:  # its codecs use every core
        return PIXELS_AT_ONCE + 1
    with suppress(ValueError, OSError):  # its job will say why
        return prod(sphgeom.read_image_size(source))
    return 0


class _Ahead:
    """Starts jobs before their turn, since decoding and encoding a file use only one core."""

    def __init__(self, sources: list[Path], plan: Callable[[Path], Job], threads: int) -> None:
        self.waiting, self.plan, self.threads = deque(sources), plan, threads
        self.pool = ThreadPoolExecutor(threads)
        self.started: deque[tuple[Future[Records], int]] = deque()

    def next_result(self, _: Path) -> Records:
        while self.waiting and len(self.started) < self.threads:
            pixels = _pixels(self.waiting[0])
            if self.started and pixels + sum(n for _, n in self.started) > PIXELS_AT_ONCE:
                break
            source = self.waiting.popleft()
            alone = self.threads == 1 or not self.waiting or pixels > PIXELS_AT_ONCE
            if alone and not self.started:  # on this thread, where Ctrl-C can stop it
                return self.plan(source)()
            try:
                future = self.pool.submit(self.plan(source))
            except (ValueError, OSError) as error:
                future = Future()
                future.set_exception(error)
            self.started.append((future, pixels))
        return self.started.popleft()[0].result()


def run_and_report(
    batch: Batch,
    plan: Callable[[Path], Job],
    as_json: bool,
    last: Callable[[], None] = lambda: None,
) -> None:
    """`plan` is called for each source in order, so names do not depend on which job ends first.

    `last` runs after the jobs, even if the run is interrupted.
    """
    ahead = _Ahead(batch.sources, plan, sphgeom.get_num_threads())
    results = []
    try:
        with ahead.pool:
            for source, records in batch.run(ahead.next_result):
                for record in records:
                    results.append({"input": source, **record})
                    if not as_json:
                        say(f"{source} -> {record['output']}")
    finally:
        last()
        batch.record()
    if as_json:
        print_json({"results": results, "errors": batch.errors})
    batch.finish()
