"""A network's logged curves: `curves.csv` as it trains, and `curves.png` at its end."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

import sphgeom

from .plots import plot_lines

_AFTER_LOSSES = ("learning_rate", "step_seconds", "data_seconds")
_MOST_ROWS = 200


class Curves:
    """Each row has a step, and the means of the steps since the row before."""

    def __init__(self, folder: Path, steps: int) -> None:
        self.folder, self.steps = folder, steps
        self.rows: list[list[float]] = []
        self._recent: list[tuple[float, ...]] = []
        self._names: list[str] = []

    def add(
        self, done: int, losses: Mapping[str, float], rate: float, seconds: float, waited: float
    ) -> None:
        self._names = list(losses)
        self._recent.append((*losses.values(), rate, seconds, waited))
        if done % max(10, self.steps // _MOST_ROWS) == 0 or done == self.steps:
            self.rows.append([done, *np.mean(self._recent, axis=0).tolist()])
            self._recent.clear()
            columns = [*losses, *_AFTER_LOSSES]
            with sphgeom.atomic_write(self.folder / "curves.csv") as file:
                formats, header = ["%d", *["%.5g"] * len(columns)], ",".join(["step", *columns])
                np.savetxt(file, self.rows, formats, ",", header=header, comments="")

    def status(self) -> str:
        return f"loss {sum(self.rows[-1][1 : -len(_AFTER_LOSSES)]):.3f}" if self.rows else ""

    def plot(self, title: str) -> None:
        steps, *losses = np.array(self.rows).T[: -len(_AFTER_LOSSES)]
        lines = dict(zip(self._names, losses, strict=True))
        plot_lines(self.folder / "curves.png", steps, lines, title, "Step", "Loss")
