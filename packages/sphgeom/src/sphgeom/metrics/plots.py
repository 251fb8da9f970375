"""Plots of an evaluation. They need matplotlib, which is the extra `plot`."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..atomic import atomic_write
from ..labels.model import PathLike
from .protocols import RECALL_STEPS
from .results import Evaluation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NAMED_CLASSES = 10  # as many as there are distinct colours


def plot_precision_recall(result: Evaluation, path: PathLike | None = None) -> "Figure":
    """Each class's precision against recall at IoU 0.5, and their mean. Saved if given a `path`.

    The ten classes with the most objects are named; the rest are grey.
    """
    figure, axes = _figure("Precision and recall at IoU 0.5", "Recall", "Precision")
    names = sorted(result.precision, key=lambda name: -result.per_class[name].objects)
    if others := [[*result.precision[name], np.nan] for name in names[_NAMED_CLASSES:]]:
        # One line with gaps: thousands of lines would take seconds.
        recalls = np.tile([*RECALL_STEPS, np.nan], len(others))
        axes.plot(recalls, np.ravel(others), color="0.85", linewidth=0.8)
    named = names[:_NAMED_CLASSES]
    lines = [axes.plot(RECALL_STEPS, result.precision[name], linewidth=1.2)[0] for name in named]
    texts = [f"{name}: {result.per_class[name].ap50:.2f}" for name in named]
    if names:
        mean = np.mean([*result.precision.values()], axis=0)
        lines += axes.plot(RECALL_STEPS, mean, color="black", linewidth=2.5)
        texts.append(f"all classes: {result.ap50:.2f}")
        legend = figure.legend(lines, texts, title="AP50", loc="outside right upper")
        for text in legend.get_texts():
            text.set_parse_math(False)  # a name with dollar signs is no formula
    axes.set_xlim(0, 1)
    return _saved(figure, path)


def plot_ap_by_latitude(result: Evaluation, path: PathLike | None = None) -> "Figure":
    """AP and AP50 in each band of latitude, with its number of objects. Saved if given a `path`."""
    figure, axes = _figure("AP by latitude", "Latitude (degrees)", "Average precision")
    lows, highs = np.array([*result.by_latitude]).T
    scores = result.by_latitude.values()
    bars = (((lows + highs) / 2), 0.9 * (highs - lows))
    tall = axes.bar(bars[0], np.nan_to_num([s.ap50 for s in scores]), bars[1], label="AP50")
    if result.protocol == "coco":  # VOC's AP is its AP50
        axes.bar(bars[0], np.nan_to_num([s.ap for s in scores]), bars[1], label="AP")
    axes.bar_label(tall, [f"n = {score.objects:,}" for score in scores], padding=2)
    axes.set_xticks([*lows, highs[-1]])
    figure.legend(loc="outside right upper")
    return _saved(figure, path)


def _figure(title: str, across: str, up: str) -> tuple["Figure", "Axes"]:
    try:
        # Not pyplot, which keeps figures alive and may want a display.
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("plots need matplotlib: pip install matplotlib") from None
    figure = Figure(figsize=(8, 4.8), dpi=120, layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=across, ylabel=up, ylim=(0, 1.08))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _saved(figure: "Figure", path: PathLike | None) -> "Figure":
    if path is not None:
        with atomic_write(path) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower() or "png")
    return figure
