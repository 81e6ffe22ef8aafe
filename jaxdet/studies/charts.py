"""A study's charts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxdet.io.figures import create_figure, escape_math_text
from jaxdet.studies.comparison import SCORES, Comparison, Outcome

_MARKERS = "os^Dv"


def plot_progress(study: Comparison) -> Figure:
    """Plot the validation score against epochs and, on equal hardware, against seconds."""
    axes: dict[str, Callable[[Outcome], Sequence[float]]] = {
        "epoch": lambda o: o.get_curve("epoch")
    }
    if study.timed:
        axes["seconds of training"] = lambda outcome: outcome.elapsed
    figure = create_figure(10, 4.2)
    for panel_number, (label, positions) in enumerate(axes.items(), start=1):
        plot = figure.add_subplot(
            1, len(axes), panel_number, xlabel=label, ylabel=_format_label(study)
        )
        plot.axhline(100 * study.target, color="grey", linestyle=":")
        for index, arm in enumerate(study.arms.values()):
            if repeats := [repeat for repeat in arm.repeats if not repeat.result.diverged]:
                x = np.mean([positions(repeat) for repeat in repeats], axis=0)
                y = 100 * np.array([repeat.get_curve(study.metric) for repeat in repeats])
                plot.plot(
                    x, y.mean(axis=0), **_get_line_style(index), markevery=max(len(x) // 12, 1)
                )
                plot.fill_between(
                    x, y.min(axis=0), y.max(axis=0), color=f"C{index}", alpha=0.15, lw=0
                )
    return _finish_axes(figure, study)


def plot_sensitivity(study: Comparison) -> Figure | None:
    """Plot the best validation score at each value of each tuned hyperparameter.

    A diverged trial is a cross.
    """
    lines: dict[str, dict[int, dict[float, float]]] = {}
    for index, arm in enumerate(study.arms.values()):
        for outcome in arm.tuning:
            score = outcome.result.best.get(study.metric, -1.0)
            for key, value in outcome.trial.choices.items():
                if type(value) in (int, float):
                    line = lines.setdefault(key, {}).setdefault(index, {})
                    line[value] = max(score, line.get(value, score))
    if not lines:
        return None
    figure = create_figure(10, 3.8 * len(lines))
    for panel_number, (key, arms) in enumerate(lines.items(), start=1):
        plot = figure.add_subplot(
            len(lines), 1, panel_number, xlabel=escape_math_text(key), ylabel=_format_label(study)
        )
        for index, line in arms.items():
            _draw_line(plot, line, index)
        if min(min(line) for line in arms.values()) > 0:
            plot.set_xscale("log")
    return _finish_axes(figure, study)


def _draw_line(plot: Axes, line: dict[float, float], index: int) -> None:
    x, y = np.array(sorted(line.items())).T
    plot.plot(x, np.where(y < 0, np.nan, 100 * y), **_get_line_style(index))
    plot.plot(x[y < 0], np.zeros((y < 0).sum()), "x", color=f"C{index}")


def _get_line_style(index: int) -> dict[str, Any]:
    return {"color": f"C{index}", "marker": _MARKERS[index // 10], "markersize": 3.5}


def _format_label(study: Comparison) -> str:
    return f"validation {SCORES[study.metric]}"


def _finish_axes(figure: Figure, study: Comparison) -> Figure:
    for plot in figure.axes:
        plot.grid(alpha=0.25)
        plot.spines[["top", "right"]].set_visible(False)
    handles = [Line2D([], [], **_get_line_style(index)) for index in range(len(study.arms))]
    names = [escape_math_text(name[:40]) for name in study.arms]
    figure.legend(
        handles, names, loc="outside right upper", frameon=False, ncols=1 + len(handles) // 17
    )
    return figure
