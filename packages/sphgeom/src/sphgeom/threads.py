"""Spreading large calls over a pool of threads that obeys a limit and survives a fork."""

import functools
import math
import multiprocessing
import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar

# Waking a thread costs tens of microseconds, so a chunk should take several times that.
_CHUNK_NANOSECONDS = 150_000
_CHUNKS_PER_THREAD = 8
# Of files being worked on: four 8K panoramas, or about 2 GB of memory. A larger one is done alone.
PIXELS_AT_ONCE = 1 << 27

_limit: int | None = None
_local_limit: ContextVar[int | None] = ContextVar("sphgeom_threads", default=None)


def set_num_threads(count: int) -> None:
    """Sets the most threads that one call may use."""
    global _limit
    _limit = _checked(count)


@contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """Within the block, and on this thread alone, a call uses at most `count` threads."""
    token = _local_limit.set(_checked(count))
    try:
        yield
    finally:
        _local_limit.reset(token)


def _checked(count: int) -> int:
    if operator.index(count) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    return count


def get_num_threads() -> int:
    """The most threads that one call may use.

    Unless set, it is `SPHGEOM_NUM_THREADS`, `OMP_NUM_THREADS` or the number of usable cores, and
    1 in a worker process of `multiprocessing`, whose siblings need the other cores.
    """
    if limit := _local_limit.get() or _limit:
        return limit
    for variable in ("SPHGEOM_NUM_THREADS", "OMP_NUM_THREADS"):
        if (value := os.environ.get(variable, "")).isdecimal() and int(value) > 0:
            return int(value)
    if multiprocessing.parent_process() is not None:
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def pool_for_images(sizes: Iterable[tuple[int, ...] | None]) -> ThreadPoolExecutor:
    """As many threads as may each hold the largest of these images."""
    room = PIXELS_AT_ONCE // max((math.prod(size) for size in sizes if size), default=1)
    return ThreadPoolExecutor(max(1, min(get_num_threads(), room)))


@functools.lru_cache(maxsize=1)
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Keyed by the process, because a fork inherits the pool but not its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="sphgeom")


def run_in_chunks(
    work: Callable[..., object],
    count: int,
    nanoseconds_each: float,
    *arguments: object,
    threads: int | None = None,
) -> None:
    """Calls `work(*arguments, start, stop)` on ranges that together cover `range(count)`.

    `nanoseconds_each` is a rough cost of one item: a small job stays on the caller's thread.
    """
    chunks = min(count, int(count * nanoseconds_each / _CHUNK_NANOSECONDS))
    threads = 1 if chunks < 2 else threads or get_num_threads()
    if threads == 1:
        work(*arguments, 0, count)
        return
    chunks = min(chunks, threads * _CHUNKS_PER_THREAD)
    waiting = iter(range(chunks))

    def drain() -> None:
        for chunk in waiting:
            work(*arguments, chunk * count // chunks, (chunk + 1) * count // chunks)

    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # no new threads at interpreter exit: the caller does it all
            for _ in range(min(threads, chunks) - 1):
                helpers.append(_pool(threads - 1, os.getpid()).submit(drain))
        drain()
        for helper in helpers:
            # A helper still queued behind another caller's work has nothing left to do.
            if not helper.cancel():
                helper.result()
    except BaseException:
        # Kernels may hold bare addresses, so none may outlive a call that Ctrl-C ends.
        deque(waiting, maxlen=0)
        wait([helper for helper in helpers if not helper.cancel()])
        raise
