"""Images of `Scores`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jaxdet.evaluation.matching import CONFIDENCES
from jaxdet.evaluation.scores import Scores
from jaxdet.io.figures import create_figure, escape_math_text, save_figure

MAX_NAMED_CURVES = 20
MAX_NUMBERED_CLASSES = 30
MAX_NAMED_CLASSES = 100


def write_plots(scores: Scores, directory: Path) -> None:
    save_figure(_plot_curves(scores), directory / "pr-curves.png")
    save_figure(_plot_confusion(scores), directory / "confusion-matrix.png")


def _plot_curves(scores: Scores) -> Figure:
    figure = create_figure(11, 4.5)
    left, right = figure.subplots(1, 2)
    labelled = np.flatnonzero(scores.curves.label_counts)
    precision = scores.table.values[0, :, :, 0].T[labelled]
    f1 = scores.curves.f1[labelled]
    has_class_legend = len(labelled) <= MAX_NAMED_CURVES
    for axes, x, curves in ((left, np.linspace(0, 1, 101), precision), (right, CONFIDENCES, f1)):
        lines = axes.plot(x, curves.T, linewidth=1, color=None if has_class_legend else "silver")
        for line in lines[10:] if has_class_legend else []:  # the colours repeat after ten
            line.set_linestyle("--")
        lines += axes.plot(x, curves.mean(axis=0), linewidth=2.5, color="black")
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
    left.set(xlabel="recall", ylabel="precision", title="Precision and recall at IoU 0.5")
    right.set(xlabel="confidence", ylabel="F1", title=f"Best F1 at {scores.confidence:.2f}")
    right.axvline(scores.confidence, color="black", linestyle=":")
    captions = [
        f"{escape_math_text(scores.names[index])}: {curve.mean():.1%}"
        for index, curve in zip(labelled, precision, strict=True)
    ] + [f"all classes: {scores.map50:.1%}"]
    legend_slice = slice(0 if has_class_legend else -1, None)
    figure.legend(
        lines[legend_slice], captions[legend_slice], loc="outside right upper", title="AP50"
    )
    return figure


def _plot_confusion(scores: Scores) -> Figure:
    counts = scores.confusion
    names = [*map(escape_math_text, scores.names), "(background)"]
    side = min(4 + 0.35 * len(names), 20)
    figure = create_figure(side, side)
    axes = figure.subplots()
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true", title=f"At confidence {scores.confidence:.2f}")
    if len(names) <= MAX_NAMED_CLASSES:
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), names)
    if len(names) <= MAX_NUMBERED_CLASSES:
        for row, column in np.argwhere(counts).tolist():
            colour = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    return figure
