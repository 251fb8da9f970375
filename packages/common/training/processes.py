"""The processes that train together, on one device each."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import torch
from lightning.fabric import Fabric
from torch import distributed

import sphgeom

from ..ownership import check_available, owning
from ..precision import fast_dtype
from .hardware import Hardware

Result = TypeVar("Result")

_PRECISIONS: dict[torch.dtype, Any] = {
    torch.float32: "32-true",
    torch.bfloat16: "bf16-mixed",
    torch.float16: "16-mixed",
}
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_MOST_WORKERS = 8
_RECORD = "run.json"
# The others wait while the first process checks a whole data set, or scores one.
_LONGEST_WAIT = timedelta(days=7)


class Processes:
    """Starts the other processes, each of which runs the whole program again, and joins them."""

    def __init__(self, hardware: Hardware) -> None:
        gpus = 0 if hardware.accelerator == "cpu" else torch.cuda.device_count()
        kind = "cuda" if gpus or hardware.accelerator == "cuda" else "cpu"
        devices = hardware.devices or gpus or 1
        if kind == "cuda" and devices > gpus:
            raise ValueError(f"this machine has {gpus} GPUs, not {devices}")
        self.dtype = _DTYPES.get(hardware.precision) or fast_dtype(torch.device(kind))
        if (kind, self.dtype) == ("cpu", torch.float16):
            raise ValueError("float16 needs a GPU; on a CPU, choose bfloat16 or float32")
        # On a CPU one thread keeps up, in the moments when the network leaves a core idle.
        cores = min(_MOST_WORKERS, max(1, sphgeom.get_num_threads() // devices))
        usual = cores if kind == "cuda" else 1
        self.workers = usual if hardware.workers is None else hardware.workers
        self.checkpoint_seconds = hardware.checkpoint_seconds
        logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
        self.fabric = Fabric(
            accelerator=kind,
            strategy="ddp" if devices * hardware.nodes > 1 else "auto",
            devices=devices,
            num_nodes=hardware.nodes,
            precision=_PRECISIONS[self.dtype],
        )
        self.fabric.launch()
        # A group of its own, so that a step that hangs still ends after Lightning's half an hour.
        self._patient: Any = None
        if self.fabric.world_size > 1:
            self._patient = distributed.new_group(timeout=_LONGEST_WAIT)

    @contextmanager
    def owning(self, record: Path, job: object, resume: bool) -> Iterator[None]:
        """The first process holds the folder for all, and all get its refusal."""
        with ExitStack() as stack:
            self.on_first(lambda: stack.enter_context(owning(record, job, resume)))
            yield

    def check_run(self, folder: Path, resume: bool) -> None:
        """Refuses now what `running` would refuse only after every image has been decoded."""
        self.on_first(lambda: check_available(folder / _RECORD, resume))

    @contextmanager
    def running(self, folder: Path, data: str, recipe: object, resume: bool) -> Iterator[None]:
        """Holds a run's folder. `data` is their digest. The caller's random numbers are kept."""
        job = {"data": data, **msgspec.to_builtins(recipe)}
        with self.owning(folder / _RECORD, job, resume), torch.random.fork_rng(devices=[]):
            yield

    def on_first(self, work: Callable[[], Result]) -> Result:
        """Runs `work` in the first process only. All get its result, or its error."""
        if self.fabric.world_size == 1:
            return work()
        outcome: Any = None
        if self.fabric.is_global_zero:
            try:
                outcome = work()
            except (ValueError, OSError, ImportError) as error:
                outcome = error
        distributed.broadcast_object_list(shared := [outcome], src=0, group=self._patient)
        (outcome,) = shared
        if isinstance(outcome, Exception):
            raise outcome
        result: Result = outcome
        return result
