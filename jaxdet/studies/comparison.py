"""The results of a study: each arm's scores, and the differences between arms."""

import statistics
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from jaxdet.core.errors import JaxdetError, format_bullets
from jaxdet.studies.intervals import Interval, compute_interval
from jaxdet.studies.trials import Result, Trial, TrialScheduler

SCORES = {"map50": "mAP50", "map": "mAP50-95", "precision": "precision", "recall": "recall"}
TARGET_FRACTION = 0.9  # of the best arm's validation score, unless the study sets a target


@dataclass(frozen=True)
class Outcome:
    """A finished trial. `scores` is empty if it diverged, or if it only served tuning."""

    trial: Trial
    result: Result
    scores: dict[str, Any]

    @classmethod
    def from_trial(cls, trial: Trial, scored: bool) -> "Outcome":
        result = trial.read_result()
        assert result is not None
        return cls(trial, result, (trial.read_scores() or {}) if scored else {})

    def get_curve(self, column: str) -> list[float]:
        return [row[column] for row in self.result.history]

    @property
    def elapsed(self) -> list[float]:
        """Seconds of training by each epoch's end. Compiling and validating are left out."""
        return list(accumulate(self.get_curve("seconds")))


@dataclass(frozen=True)
class Arm:
    """One arm's finished trials.

    Attributes:
        choices: the value that won, for each tuned setting.
        at_edge: the tuned hyperparameters whose best value is the lowest or highest that was tried.
    """

    name: str
    choices: dict[str, Any]
    at_edge: list[str]
    tuning: list[Outcome]
    repeats: list[Outcome]

    def values(self, key: str) -> list[float]:
        """Return a score of each repeat. One that diverged scores 0."""
        return [repeat.scores.get(key, 0.0) for repeat in self.repeats]

    def score(self, key: str) -> Interval:
        return compute_interval(self.values(key))

    def get_class_score(self, name: str, key: str) -> float | None:
        """Return the mean over the repeats whose images have the class."""
        scores = [r.scores["classes"][name][key] if r.scores else 0.0 for r in self.repeats]
        valid_scores = [score for score in scores if score is not None]
        return statistics.mean(valid_scores) if valid_scores else None

    @property
    def diverged(self) -> int:
        return sum(repeat.result.diverged for repeat in self.repeats)

    @property
    def step_seconds(self) -> float | None:
        """A mean rather than a median, since only some steps estimate a Hessian."""
        steps = [s / r.result.steps_per_epoch for r in self.repeats for s in r.get_curve("seconds")]
        return statistics.mean(steps) if steps else None

    def get_final_mean(self, column: str) -> float | None:
        """Return the mean of a diagnostic in the repeats' last epochs, if the optimizer has it."""
        rows = [row for r in self.repeats for row in r.result.history[-1:] if column in row]
        return statistics.mean(row[column] for row in rows) if rows else None

    def find_target_times(self, metric: str, target: float) -> list[tuple[int, float]]:
        """Return the epoch and seconds at which each repeat that reached `target` did so."""
        arrivals = []
        for repeat in self.repeats:
            reaches_target = [score >= target for score in repeat.get_curve(metric)]
            if any(reaches_target):
                arrivals.append(
                    (reaches_target.index(True) + 1, repeat.elapsed[reaches_target.index(True)])
                )
        return arrivals


@dataclass(frozen=True)
class Difference:
    """The paired difference between two arms' scores.

    `first` less `second`, repeat by repeat. The interval allows for all the study's pairs.
    """

    first: str
    second: str
    interval: Interval

    @property
    def verdict(self) -> str:
        if self.interval.low is None:
            return "no difference was shown: one repeat gives no interval"
        if not self.interval.excludes_zero:
            return "no difference was shown"
        return f"{self.first if self.interval.mean > 0 else self.second} is better"


@dataclass(frozen=True)
class Comparison:
    """A finished study.

    Attributes:
        folder: holds `report.html` and its CSV files.
        folds: whether repeats are folds, rather than seeds scored on the test split.
        notes: how the data was divided.
        hardware: every kind that a repeat ran on. Seconds are comparable only if there is one.
        failures: an error for each arm that is left out, since one of its trials raised it.
    """

    title: str
    folder: Path
    metric: str
    target: float
    folds: bool
    classes: tuple[str, ...]
    notes: list[str]
    hardware: list[str]
    arms: dict[str, Arm]
    differences: list[Difference]
    failures: list[str]

    def __repr__(self) -> str:
        means = {name: round(arm.score(self.metric).mean, 4) for name, arm in self.arms.items()}
        return f"Comparison({str(self.folder)!r}, {self.metric}={means})"

    @property
    def timed(self) -> bool:
        return len(self.hardware) == 1

    def to_json(self) -> dict[str, Any]:
        return {
            "report": str(self.folder / "report.html"),
            "metric": self.metric,
            "failures": self.failures,
            "arms": {
                name: {key: getattr(arm, key) for key in ("choices", "at_edge", "diverged")}
                | {key: asdict(arm.score(key)) | {"values": arm.values(key)} for key in SCORES}
                for name, arm in self.arms.items()
            },
            "differences": [
                {"first": d.first, "second": d.second, **asdict(d.interval), "verdict": d.verdict}
                for d in self.differences
            ],
        }


def summarize_study(
    scheduler: TrialScheduler,
    directory: Path,
    classes: tuple[str, ...],
    notes: list[str],
    failures: dict[str, str],
) -> Comparison:
    """Summarize the finished trials. `failures` has the error of each arm to leave out."""
    design = scheduler.study.design
    metric = design.metric
    arms = {
        name: _summarize_arm(scheduler, name)
        for name in scheduler.study.arms
        if name not in failures
    }
    if not arms:
        raise JaxdetError(f"every arm failed:{format_bullets(list(failures.values()))}")
    pairs = [pair for pair in scheduler.study.pairs if set(pair) <= set(arms)]
    differences = []
    for first, second in pairs:
        paired = zip(arms[first].values(metric), arms[second].values(metric), strict=True)
        differences.append(
            Difference(first, second, compute_interval([a - b for a, b in paired], len(pairs)))
        )
    peaks = (
        statistics.mean(max(repeat.get_curve(metric), default=0.0) for repeat in arm.repeats)
        for arm in arms.values()
    )
    target = TARGET_FRACTION * max(peaks) if design.target is None else design.target
    hardware = {kind for arm in arms.values() for r in arm.repeats for kind in r.result.hardware}
    return Comparison(
        title=design.title,
        folder=directory,
        metric=metric,
        target=target,
        folds=design.folds is not None,
        classes=classes,
        notes=[*notes, *(f"Left out, since a trial failed: {x}" for x in failures.values())],
        hardware=sorted(hardware),
        arms=arms,
        differences=differences,
        failures=list(failures.values()),
    )


def _summarize_arm(scheduler: TrialScheduler, name: str) -> Arm:
    best_candidate = scheduler.select_winner(name)
    assert best_candidate is not None
    at_edge = []
    for key, best in best_candidate.choices.items():
        grid_values = {candidate.choices[key] for candidate in scheduler.study.arms[name]}
        is_numeric = len(grid_values) > 1 and all(
            type(value) in (int, float) for value in grid_values
        )
        if is_numeric and best in (min(grid_values), max(grid_values)) and best != 0:
            at_edge.append(key)
    tuning = [
        Outcome.from_trial(trial, scored=False) for trial in scheduler.list_tuning_trials(name)
    ]
    repeats = [
        Outcome.from_trial(trial, scored=True) for trial in scheduler.list_repeat_trials(name)
    ]
    return Arm(name, best_candidate.choices, at_edge, tuning, repeats)
