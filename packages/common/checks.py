"""Trying every file of a data set, so that all of its problems are found at once."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import sphgeom
from sphgeom.terminal import describe_error

from .prefetch import prefetched
from .progress import tracked

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread may hold a decoded panorama.
_MOST_THREADS = 8


class DataSetError(ValueError):
    """A data set cannot be used. Each of `problems` names a file and the cause."""

    def __init__(self, source: object, problems: Sequence[str]) -> None:
        super().__init__(source, problems)
        self.problems = list(problems)
        self.summary = f"{source} has {len(problems):,} problem{'s' * (len(problems) != 1)}:"

    def __str__(self) -> str:
        return "\n  ".join([self.summary, *self.problems])


def try_each(
    work: Callable[[Item], Result], items: Sequence[Item], description: str
) -> tuple[list[Result], list[str]]:
    """The results of the items on which `work` succeeds, and a line for each of the others."""

    def attempt(item: Item) -> Result | Exception:
        try:
            return work(item)
        except (ValueError, OSError, ImportError) as error:
            return ValueError(describe_error(error))  # without the frames, which hold pixels

    attempts = prefetched(attempt, items, min(_MOST_THREADS, sphgeom.get_num_threads()))
    outcomes = list(tracked(attempts, description, len(items)))
    results = [each for each in outcomes if not isinstance(each, Exception)]
    return results, [str(each) for each in outcomes if isinstance(each, Exception)]
