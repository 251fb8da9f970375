"""Line plots of losses and scores."""

from collections.abc import Mapping
from pathlib import Path

from numpy.typing import ArrayLike

import sphgeom


def plot_lines(
    path: Path, x: ArrayLike, lines: Mapping[str, ArrayLike], title: str, across: str, up: str
) -> None:
    # Not pyplot, which keeps figures alive and may want a display.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.8), dpi=100)
    axes = figure.add_subplot(title=title, xlabel=across, ylabel=up)
    for name, y in lines.items():
        axes.plot(x, y, ".-", label=name)
    axes.set_ylim(bottom=0)
    axes.legend()
    with sphgeom.atomic_write(path) as file:
        figure.savefig(file, format="png")
