"""The training loop."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from sphgeom.terminal import describe_error

from ..prefetch import prefetched
from ..progress import tracked
from ..tensor_files import write_tensors
from .checkpoint import Checkpoint
from .curves import Curves
from .optimizer import make_optimizer, set_rate
from .processes import Processes
from .schedule import Schedule

Sample = TypeVar("Sample")

WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"


class DivergedError(ValueError):
    """The loss or the weights stopped being finite."""


class _Unwritten:
    """Holds back the first process's failure to write: the others would wait for it in vain."""

    error: OSError | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if isinstance(error, OSError):
            self.error = self.error or error
        return isinstance(error, OSError)


def fit(
    network: nn.Module,
    losses_of: Callable[[Any, Sequence[Sample]], Mapping[str, Tensor]],
    samples: Callable[[int], Sample],
    schedule: Schedule,
    epoch: int,
    processes: Processes,
    folder: Path,
    name: str | None = None,
) -> None:
    """Trains `network` from the checkpoint in `folder`, if any, and leaves its weights there.

    `samples` gives the one at each place of an endless stream, and an epoch is `epoch` of them.
    `losses_of` gets the network as Lightning wraps it. `name` is by default its class's.
    """
    fabric, name = processes.fabric, name or type(network).__name__
    own = math.ceil(schedule.batch / fabric.world_size)
    batch, first = own * fabric.world_size, own * fabric.global_rank
    count = schedule.step_count(epoch, batch)
    optimizer, curves = make_optimizer(network, schedule), Curves(folder, count)
    checkpoint = Checkpoint(
        folder / CHECKPOINT, network, optimizer, fabric.strategy.precision, curves, batch
    )
    start = checkpoint.restore()
    wrapped, stepper = fabric.setup(network.train(), optimizer)

    steps: Iterable[int] = range(start, count)
    places = (step * batch + first + each for step in range(start, count) for each in range(own))
    if fabric.is_global_zero:
        steps = tracked(steps, name, count, done=start, status=curves.status)
    saved, unwritten = time.monotonic(), _Unwritten()
    with closing(prefetched(samples, places, processes.workers, 2 * own)) as stream:
        for step in steps:
            began = time.monotonic()
            loaded = list(itertools.islice(stream, own))
            waited = time.monotonic() - began
            due = step > start and began - saved >= processes.checkpoint_seconds
            buffers = checkpoint.buffers() if due else {}
            named = losses_of(wrapped, loaded)
            losses = torch.stack([*named.values()])
            # Means over the processes, so that all of them stop together.
            news = torch.cat([losses.detach(), losses.new_tensor([unwritten.error is not None])])
            *means, stop = torch.as_tensor(fabric.all_reduce(news)).tolist()
            if stop:
                break
            if not math.isfinite(sum(means)):
                raise _diverged(f"{name}'s loss is {sum(means)} at step {step + 1}", checkpoint)
            # Saved here, where the weights are known to give a finite loss.
            if due and fabric.is_global_zero and _is_finite(network):
                with unwritten:
                    checkpoint.save(step, buffers)
                saved = time.monotonic()
            set_rate(optimizer, rate := schedule.rate(step, count))
            fabric.backward(losses.sum())
            if schedule.clip:
                fabric.clip_gradients(
                    wrapped, stepper, max_norm=schedule.clip, error_if_nonfinite=False
                )
            stepper.step()
            stepper.zero_grad()
            if fabric.is_global_zero:
                logged = dict(zip(named, means, strict=True))
                with unwritten:
                    curves.add(step + 1, logged, rate, time.monotonic() - began, waited)

    def finish() -> None:
        if not unwritten.error:
            if not _is_finite(network):
                raise _diverged(f"{name}'s weights are not finite after its last step", checkpoint)
            with unwritten:
                curves.plot(name)
                write_tensors(network.state_dict(), folder / WEIGHTS)
        if unwritten.error:
            raise OSError(
                f"{describe_error(unwritten.error)}{_kept(checkpoint)}. "
                "Once that is mended, resume the run"
            ) from unwritten.error
        checkpoint.path.unlink(missing_ok=True)

    processes.on_first(finish)


def _is_finite(network: nn.Module) -> bool:
    return all(weights.isfinite().all() for weights in network.parameters())


def _kept(checkpoint: Checkpoint) -> str:
    return f"; the last good checkpoint is {checkpoint.path}" * checkpoint.path.exists()


def _diverged(what: str, checkpoint: Checkpoint) -> DivergedError:
    return DivergedError(
        f"{what}{_kept(checkpoint)}. Resume in float32, or start again with a lower learning_rate"
    )
