"""The choices of where a run computes. Nothing heavy is imported."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Hardware:
    """Where and how a run computes.

    `devices` is the processes on each of `nodes` machines: by default one for each GPU, or one on
    the CPU. `precision` is by default the fastest that the device has. `workers` is the threads
    that load data for each process.
    """

    accelerator: str = "auto"
    devices: int | None = None
    nodes: int = 1
    precision: str = "auto"
    workers: int | None = None
    checkpoint_seconds: float = 120

    def __post_init__(self) -> None:
        for name, choices in (
            ("accelerator", ("auto", "cpu", "cuda")),
            ("precision", ("auto", "float32", "bfloat16", "float16")),
        ):
            if (given := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {given!r}")
        for name, least, most in (
            ("devices", 1, 64),
            ("nodes", 1, 4096),
            ("workers", 0, 256),
            ("checkpoint_seconds", 0, math.inf),
        ):
            if (given := getattr(self, name)) is not None and not least <= given <= most:
                bound = f"at most {most:,}" if given > most else f"at least {least}"
                raise ValueError(f"{name} must be {bound}, not {given}")
