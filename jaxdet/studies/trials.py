"""Enumeration of a study's trials, and their stored results."""

import functools
import hashlib
import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxdet.io.files import read_json, write_json
from jaxdet.models.weights.file import compute_starting_checksum, read_model
from jaxdet.studies.study import Candidate, Study
from jaxdet.training.config.schema import Config


@dataclass(frozen=True)
class Result:
    """The content of a trial's `result.json`.

    Attributes:
        history: the rows of the run's `metrics.csv`.
        best: the row of the epoch with the best validation score.
        hardware: each kind that a part of the run was on.
        diverged: then there is no history, and every score is 0.
    """

    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, float] = field(default_factory=dict)
    steps_per_epoch: int = 0
    hardware: list[str] = field(default_factory=list)
    diverged: bool = False


@dataclass(frozen=True)
class Trial:
    """One training. Its directory's name is a digest of all that decides its outcome.

    A study may therefore gain arms, seeds or candidates and keep the trials that it has.
    """

    arm: str
    choices: dict[str, Any]
    request: Config
    fold: int | None
    directory: Path

    def __str__(self) -> str:
        repeat = f"seed {self.request.seed}" if self.fold is None else f"fold {self.fold + 1}"
        return ", ".join([self.arm, *(f"{k}={v}" for k, v in self.choices.items()), repeat])

    def read_result(self) -> Result | None:
        path = self.directory / "result.json"
        return Result(**read_json(path)) if path.exists() else None

    def write_result(self, result: Result) -> None:
        write_json(self.directory / "result.json", vars(result))

    def read_scores(self) -> dict[str, Any] | None:
        """Return the scores on the test split or the fold, as `jaxdet eval --json` gives them."""
        path = self.directory / "scores.json"
        return read_json(path) if path.exists() else None

    def write_scores(self, scores: dict[str, Any]) -> None:
        write_json(self.directory / "scores.json", scores)


class TrialScheduler:
    """Lists a study's trials.

    Each arm tunes on the first seed. Its winner is then repeated for every seed or fold.
    """

    def __init__(self, study: Study, directory: Path) -> None:
        self.study = study
        self._directory = directory
        self._checksum = functools.cache(lambda path: compute_starting_checksum(read_model(path)))
        # An error in the weights is raised here, before any training.
        for candidates in study.arms.values():
            for candidate in candidates:
                self._create_trial("", candidate)

    def list_tuning_trials(self, arm: str) -> list[Trial]:
        return (
            [self._create_trial(arm, c) for c in self.study.arms[arm]] if self.study.tunes else []
        )

    def select_winner(self, arm: str) -> Candidate | None:
        """Return the first candidate with the best validation score, or None until all have run."""
        scores = []
        for trial in self.list_tuning_trials(arm):
            if (result := trial.read_result()) is None:
                return None
            scores.append(result.best.get(self.study.design.metric, -1.0))
        return self.study.arms[arm][scores.index(max(scores)) if scores else 0]

    def list_repeat_trials(self, arm: str) -> list[Trial]:
        design = self.study.design
        best_candidate = self.select_winner(arm)
        if best_candidate is None:
            return []
        if design.folds:
            return [
                self._create_trial(arm, best_candidate, fold=fold) for fold in range(design.folds)
            ]
        return [self._create_trial(arm, best_candidate, repeat) for repeat in range(design.seeds)]

    def list_trials(self) -> list[Trial]:
        """List the trials that are known so far, without duplicates.

        Tuning comes first. Repeats follow one seed at a time, so that the arms of an interrupted
        study have about as many seeds each.
        """
        tuning = [trial for arm in self.study.arms for trial in self.list_tuning_trials(arm)]
        rounds = itertools.zip_longest(*map(self.list_repeat_trials, self.study.arms))
        scheduled = tuning + [trial for trials in rounds for trial in trials if trial]
        return list({(trial.arm, trial.directory): trial for trial in scheduled}.values())

    @property
    def size(self) -> int:
        """The number of trials in all. A winner's first seed is one of its tuning trials."""
        design = self.study.design
        candidates = len(next(iter(self.study.arms.values())))
        tuning = candidates if self.study.tunes else 0
        repeats = design.folds or design.seeds - self.study.tunes
        return len(self.study.arms) * (tuning + repeats)

    def _create_trial(
        self, arm: str, candidate: Candidate, repeat: int = 0, fold: int | None = None
    ) -> Trial:
        requested = candidate.request
        settings = {"seed": (requested.seed + repeat) % 2**32, "patience": requested.epochs}
        request = requested.model_copy(update=settings)
        key_settings = request.model_dump(
            exclude_unset=True,
            exclude={"data": True, "optimizer": {"factory"}, "loss": {"factory"}},
        ) | {
            "weights": request.weights and self._checksum(request.weights),
            "code": request.compute_code_checksum(),
            "fold": fold,
        }
        digest = hashlib.sha256(json.dumps(key_settings, sort_keys=True).encode()).hexdigest()[:12]
        directory = self._directory / "trials" / f"{request.optimizer.name}-{digest}"
        return Trial(arm, candidate.choices, request, fold, directory)
