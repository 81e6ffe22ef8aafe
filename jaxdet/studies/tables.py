"""A study's tables: as text for people, and as CSV files."""

import statistics
from dataclasses import asdict
from typing import Any, NamedTuple

from jaxdet.io.files import write_csv
from jaxdet.studies.comparison import SCORES, Arm, Comparison, Outcome
from jaxdet.studies.intervals import Interval

ABSENT = "–"


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


def tabulate_scores(study: Comparison) -> Table:
    rows = [
        [name, _format_choices(arm), *(_format_interval(arm.score(key)) for key in SCORES)]
        for name, arm in study.arms.items()
    ]
    return Table(["arm", "chosen", *SCORES.values()], rows)


def tabulate_differences(study: Comparison) -> Table:
    rows = [
        [f"{d.first} − {d.second}", _format_interval(d.interval, "+"), d.verdict]
        for d in study.differences
    ]
    return Table(["pair", SCORES[study.metric], "verdict"], rows)


def list_warnings(study: Comparison) -> list[str]:
    warnings = []
    for name, arm in study.arms.items():
        warnings += [
            f"{name}: the best {key}, {arm.choices[key]:g}, is at the edge of its grid. "
            "A wider grid may do better."
            for key in arm.at_edge
        ]
        if arm.diverged:
            warnings.append(
                f"{name}: {arm.diverged} of {len(arm.repeats)} repeats diverged, and score 0."
            )
    if len(study.hardware) > 1:
        warnings.append(
            f"Seconds are not compared, as hardware differed: {'; '.join(study.hardware)}."
        )
    return warnings


def tabulate_costs(study: Comparison) -> Table:
    first = next(iter(study.arms.values())).step_seconds
    rows = []
    for name, arm in study.arms.items():
        arrivals = arm.find_target_times(study.metric, study.target)
        step = arm.step_seconds
        epochs, seconds = (
            map(statistics.mean, zip(*arrivals, strict=True)) if arrivals else (None, None)
        )
        row = [name, f"{len(arrivals)} of {len(arm.repeats)}", _format_float(epochs, ".1f")]
        if study.timed:
            ratio = step / first if step and first else None
            row += [
                _format_float(seconds, ",.0f"),
                _format_float(step and 1000 * step, ",.1f"),
                _format_float(ratio, ".2f"),
            ]
        rows.append(row)
    timed = ["seconds to it", "ms a step", "against the first arm"] if study.timed else []
    return Table(["arm", "reached the target", "epochs to it", *timed], rows)


def tabulate_diagnostics(study: Comparison) -> Table:
    columns = {
        "gradient_norm": ".3g",
        "update_norm": ".3g",
        "unclipped": ".0%",
        "nonpositive": ".0%",
    }
    rows = [
        [
            name,
            *(
                _format_float(arm.get_final_mean(column), format_spec)
                for column, format_spec in columns.items()
            ),
        ]
        for name, arm in study.arms.items()
    ]
    return Table(["arm", "gradient norm", "update norm", "unclipped", "h ≤ 0"], rows)


def tabulate_classes(study: Comparison, key: str) -> Table:
    rows = [
        [name, *(_format_points(arm.get_class_score(name, key)) for arm in study.arms.values())]
        for name in study.classes
    ]
    return Table(["class", *study.arms], rows)


def tabulate_tuning(study: Comparison) -> Table:
    rows = [
        [
            name,
            _format_settings(outcome.trial.choices),
            "diverged"
            if outcome.result.diverged
            else _format_points(outcome.result.best[study.metric]),
            "chosen" if outcome.trial.choices == arm.choices else "",
        ]
        for name, arm in study.arms.items()
        for outcome in arm.tuning
    ]
    return Table(["arm", "candidate", f"validation {SCORES[study.metric]}", ""], rows)


def write_csv_files(study: Comparison) -> None:
    """Write each table as a CSV file, with scores as fractions."""
    arms = study.arms.items()
    trials = {(name, o.trial.directory): o for name, arm in arms for o in arm.tuning + arm.repeats}
    files = {
        "arms": [
            {"arm": name, "chosen": _format_settings(arm.choices), "diverged": arm.diverged}
            | {f"{key}_{part}": v for key in SCORES for part, v in asdict(arm.score(key)).items()}
            | {"step_seconds": arm.step_seconds if study.timed else None}
            for name, arm in arms
        ],
        "differences": study.to_json()["differences"],
        "classes": [
            {"arm": name, "class": label} | {k: arm.get_class_score(label, k) for k in SCORES}
            for name, arm in arms
            for label in study.classes
        ],
        "trials": [
            _describe_outcome(o)
            | {"diverged": o.result.diverged, "hardware": "; ".join(o.result.hardware)}
            | {f"val_{key}": o.result.best.get(key) for key in SCORES}
            | {key: o.scores.get(key) for key in SCORES}
            for o in trials.values()
        ],
        "epochs": [_describe_outcome(o) | row for o in trials.values() for row in o.result.history],
    }
    for name, rows in files.items():
        write_csv(study.folder / f"{name}.csv", rows)


def _describe_outcome(outcome: Outcome) -> dict[str, Any]:
    trial = outcome.trial
    return {
        "arm": trial.arm,
        "candidate": _format_settings(trial.choices),
        "seed": trial.request.seed,
        "fold": None if trial.fold is None else trial.fold + 1,
        "folder": f"trials/{trial.directory.name}",
    }


def _format_settings(choices: dict[str, Any]) -> str:
    return ", ".join(f"{key.removeprefix('optimizer.')} {value}" for key, value in choices.items())


def _format_choices(arm: Arm) -> str:
    return _format_settings(arm.choices) + (" (at the edge)" if arm.at_edge else "") or ABSENT


def _format_interval(interval: Interval, sign: str = "") -> str:
    margin = "" if interval.high is None else f" ± {100 * (interval.high - interval.mean):.1f}"
    return f"{100 * interval.mean:{sign}.1f}{margin}"


def _format_points(value: float | None) -> str:
    return _format_float(value and 100 * value, ".1f")


def _format_float(value: float | None, format_spec: str) -> str:
    return ABSENT if value is None else format(value, format_spec)
