"""What a whole command costs, start-up included."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Row, duration

# As a user's: every core, and bytecode kept as in an installed package.
ENVIRONMENT = {name: value for name, value in os.environ.items() if "THREADS" not in name} | {
    "PYTHONDONTWRITEBYTECODE": "",
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}
# A child's peak memory starts from its parent's, so a small process must be the parent.
_LAUNCHER = """
import os, sys, time
start, quiet = time.perf_counter(), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(bool(status))
"""


class Usage(NamedTuple):
    seconds: float
    peak_bytes: float

    def __str__(self) -> str:
        return f"{duration(self.seconds)}, {self.peak_bytes / 1e6:,.0f} MB"


def measure(line: str, folder: Path) -> Usage:
    """Runs a command line once, in `folder`."""
    command = [sys.executable, "-S", "-c", _LAUNCHER, *shlex.split(line)]
    run = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(f"{line} failed:\n{run.stderr}")
    return Usage(*map(float, run.stdout.split()))


def by_size(line: str, folder: Path, sizes: Mapping[str, object]) -> Row:
    """`line` with each of `sizes` in place of `{size}`: tiny, usual and ten times that.

    The keys of `sizes` describe them. `{out}` stands for a name that no run has used. The ratio is
    that of the last two times, and is over 10 if the time grows faster than the job.
    """
    tag = os.urandom(4).hex()
    values = list(sizes.values())
    # The first run compiles the kernels.
    _, *usages = (
        measure(line.format(size=size, out=f"out-{tag}-{number}"), folder)
        for number, size in enumerate([values[0], *values])
    )
    growth = usages[-1].seconds / usages[-2].seconds
    work = f"{' '.join(line.split()[:2])}: {' | '.join(sizes)}"
    return Row(work, " | ".join(map(str, usages)), "", f"{growth:.1f}x", "10x", growth <= 10)
