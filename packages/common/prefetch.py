"""Work done ahead on threads. Decoding and resampling release the GIL, and no pixel is copied."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetched(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int, ahead: int = 0
) -> Generator[Result, None, None]:
    """`map(work, items)` on `workers` threads, which keep `ahead` results ready, or two each."""
    if not workers:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers)
    try:
        submitted = (pool.submit(work, item) for item in items)
        waiting = deque(itertools.islice(submitted, max(ahead, 2 * workers)))
        while waiting:
            waiting.extend(itertools.islice(submitted, 1))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
