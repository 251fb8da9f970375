"""The processes that share a run: this one alone, or all that `torchrun` started.

They take work from one counter, so a faster device does more of it. Only torchrun's key-value store
passes between them, which is the same for CPUs and GPUs.
"""

import functools
import itertools
import json
import os
import zlib
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

_keys = itertools.count()


class Team:
    """One process alone."""

    rank = 0

    def share(self, count: int) -> Iterator[int]:
        """Rising numbers below `count`. Each goes to one process."""
        return iter(range(count))

    def gather(self, value: object, *, hours: float = 1) -> list[Any]:
        """Waits for every process, and gives each one's `value`, which is plain JSON."""
        return [value]

    def device(self, name: str | None) -> str | None:
        """This process's own device, of the kind asked for."""
        return name


class TorchrunTeam(Team):
    """Every process must make the same calls in the same order."""

    def __init__(self) -> None:
        self._store, self.rank, self._size = _join()

    def share(self, count: int) -> Iterator[int]:
        key = str(next(_keys))
        claimed = (self._store.add(key, 1) - 1 for _ in itertools.count())
        return itertools.takewhile(lambda number: number < count, claimed)

    def gather(self, value: object, *, hours: float = 1) -> list[Any]:
        prefix = next(_keys)
        keys = [f"{prefix}/{rank}" for rank in range(self._size)]
        try:
            self._store.set(keys[self.rank], zlib.compress(json.dumps(value).encode()))
            self._store.wait(keys, timedelta(hours=hours))
            return [json.loads(zlib.decompress(self._store.get(key))) for key in keys]
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise OSError(f"another of torchrun's processes did not answer: {cause}") from None

    def device(self, name: str | None) -> str | None:
        import torch

        accelerator = torch.accelerator.current_accelerator(check_available=True)
        if accelerator is None or name not in (None, accelerator.type):
            return name
        index = int(os.environ.get("LOCAL_RANK", 0)) % torch.accelerator.device_count()
        return f"{accelerator.type}:{index}"


def under_torchrun() -> bool:
    """`RANK` alone would not tell: schedulers set it for processes that do unrelated work."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


@functools.cache
def _join() -> tuple[Any, int, int]:
    import torch

    distributed: Any = torch.distributed  # its names depend on the build, so they have no types
    store, rank, size = next(distributed.rendezvous("env://"))
    # The store outlives a restart of the processes.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return distributed.PrefixStore(f"reprcnn/{attempt}", store), rank, size
