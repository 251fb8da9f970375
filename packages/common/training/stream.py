"""The order of an endless stream of samples. Each is a function of the seed and its place in it.

So a resumed run needs no saved state to see the same samples, nor do other numbers of processes.
"""

import functools

import numpy as np

from ..arrays import Indices


def drawn(seed: tuple[int, ...], count: int, place: int) -> tuple[int, np.random.Generator]:
    """Which of `count` examples is at `place`, each once an epoch, and the luck to augment it."""
    epoch, within = divmod(place, count)
    return int(_shuffled(seed, count, epoch)[within]), np.random.default_rng([*seed, 0, place])


@functools.lru_cache(2)
def _shuffled(seed: tuple[int, ...], count: int, epoch: int) -> Indices:
    return np.random.default_rng([*seed, 1, epoch]).permutation(count)
