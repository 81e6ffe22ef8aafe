"""Running a study's trials. Any number of jobs may do so in one directory."""

import contextlib
import functools
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jaxdet.core.console import logger
from jaxdet.core.errors import DirectoryInUseError, FileError, JaxdetError, format_bullets
from jaxdet.data.dataset import Dataset
from jaxdet.evaluation.evaluate import score_detector
from jaxdet.io.files import lock_directory, read_json, require_empty_directory, write_json
from jaxdet.models.backend import create_detector
from jaxdet.models.weights.file import read_model
from jaxdet.studies.partition import Partition
from jaxdet.studies.trials import Result, Trial, TrialScheduler
from jaxdet.training.artifacts.fingerprint import list_changed_images
from jaxdet.training.artifacts.run_directory import RunDirectory
from jaxdet.training.config.recipe import DatasetStatistics, resolve_config
from jaxdet.training.config.schema import Config
from jaxdet.training.data.images import TrainValData, load_images
from jaxdet.training.device_selection import create_mesh
from jaxdet.training.run import check_trainable, read_source, train_on_dataset
from jaxdet.training.trainer import DivergenceError

FORMAT = 2


def uses_feature_matching(directory: Path) -> bool:
    """Return False for a study of format 1, which keeps its split by thumbnail similarity alone."""
    path = directory / "study.json"
    return not (path.exists() and read_json(path).get("format") == 1)


class Runner:
    def __init__(
        self, scheduler: TrialScheduler, partition: Partition, directory: Path, device: str
    ) -> None:
        self._scheduler = scheduler
        self._partition = partition
        self._directory = directory
        self._device = device
        self._loaded: dict[tuple[int | None, int], TrainValData] = {}
        self.failures: dict[str, str] = {}
        self._failed_directories: set[Path] = set()

    def check_arms(self) -> None:
        """Trace each arm's model, loss and optimizer, so that an error precedes the first trial."""
        dataset = self._partition.whole
        statistics = DatasetStatistics(
            1, len(dataset.classes), 1.0, dataset.keypoint_schema, dataset.allows_flip
        )
        for arm, candidates in self._scheduler.study.arms.items():
            for request in (candidate.request for candidate in candidates):
                try:
                    device = create_mesh(request, self._device).devices[0]
                    check_trainable(
                        resolve_config(request, statistics, read_source(request), device), dataset
                    )
                except JaxdetError as error:
                    raise JaxdetError(f"the arm '{arm}': {error}") from error

    def run(self) -> bool:
        """Return whether the study is complete. If not, other jobs hold every runnable trial.

        A trial that raises stores no result, so a later run retries it. Its arm is in `failures`.
        """
        with lock_directory(self._directory, None):
            self._verify_study_record()
        while any(map(self._attempt_trial, self._scheduler.list_trials())):
            pass
        if any(
            t.read_result() is None and t.arm not in self.failures
            for t in self._scheduler.list_trials()
        ):
            return False
        with lock_directory(self._directory, None):
            for arm in self._scheduler.study.arms.keys() - self.failures.keys():
                for trial in self._scheduler.list_repeat_trials(arm):
                    self._score_trial(trial)
        return True

    def _verify_study_record(self) -> None:
        """Write `study.json`, or raise if the data or its partition differs from the stored one."""
        study = self._scheduler.study
        path = self._directory / "study.json"
        design = study.design
        division = {
            "classes": list(self._partition.whole.classes),
            "folds": design.folds,
            "group_by": design.group_by and design.group_by.pattern,
            "likeness": design.likeness,
            "val kept for tuning": study.tunes or not design.folds,
        }
        images = self._partition.fingerprints
        require_empty_directory(self._directory, path)
        if not path.exists() or not any(self._directory.glob("trials/*/*")):
            version = FORMAT if uses_feature_matching(self._directory) else 1
            write_json(path, {"format": version, "division": division, "pictures": images})
        stored = read_json(path)
        if stored.get("format") not in (1, FORMAT):
            message = f"study format {stored.get('format')}; this jaxdet reads 1 to {FORMAT}"
            raise FileError(path, message)
        changes = [
            f"{key} was {stored_value}, now {division[key]}"
            for key, stored_value in stored["division"].items()
            if stored_value != division[key]
        ]
        for split in stored["pictures"] | images:
            before = stored["pictures"].get(split, [])
            current = images.get(split, [])
            changes += list_changed_images(split, before, current)
        if changes:
            raise JaxdetError(
                f"{self._directory} holds a study of other data:{format_bullets(changes)}\n"
                "Undo that to resume it, or choose another --out."
            )

    def _attempt_trial(self, trial: Trial) -> bool:
        """Run the trial unless it has a result or another job has it."""
        if trial.read_result() is not None or trial.directory in self._failed_directories:
            return False
        with _try_lock_trial(trial.directory) as is_locked:
            if not is_locked or trial.read_result() is not None:
                return False
            finished_count = sum(
                other.read_result() is not None for other in self._scheduler.list_trials()
            )
            logger.info(f"\nTrial {finished_count + 1} of {self._scheduler.size}: {trial}")
            try:
                result = self._train_trial(trial)
            except FileError:  # a full disk or an unreadable image would fail every trial
                raise
            except Exception as error:  # whatever the user's code raises
                logger.warning(f"It failed: {error}")
                self._failed_directories.add(trial.directory)
                self.failures.setdefault(trial.arm, f"{trial}: {type(error).__name__}: {error}")
                return True
            trial.write_result(result)
            shutil.rmtree(RunDirectory(trial.directory).checkpoints)
        return True

    def _train_trial(self, trial: Trial) -> Result:
        request = self._pin_learning_rate(trial)
        load = functools.partial(self._load_images, trial.fold, request.image_size)
        dataset = self._get_dataset(trial.fold)
        directory = RunDirectory(trial.directory)
        source = read_source(request)
        mesh = create_mesh(request, self._device)
        try:
            run = train_on_dataset(request, source, dataset, load, directory, mesh)
        except DivergenceError:
            logger.warning("It diverged, and counts as a score of 0.")
            return Result(diverged=True)
        images = len(dataset.splits["train"].samples)
        steps = request.count_steps_per_epoch(images)
        return Result(run.history, run.best, steps, directory.read_hardware())

    def _pin_learning_rate(self, trial: Trial) -> Config:
        """Return the trial's settings, with the default learning rate that its first seed got.

        A release may change that default between two seeds of one arm.
        """
        request = trial.request
        first, *_ = self._scheduler.list_repeat_trials(trial.arm) or [trial]
        is_default = request.optimizer.learning_rate is None and trial.fold is None
        if not is_default or first.choices != trial.choices or first.read_result() is None:
            return request
        stored = read_json(RunDirectory(first.directory).inputs)["resolved"]["optimizer"]
        update = {"learning_rate": stored["learning_rate"]}
        return request.model_copy(update={"optimizer": request.optimizer.model_copy(update=update)})

    def _score_trial(self, trial: Trial) -> None:
        """Score a trial.

        A fold uses the last weights, since the best were selected on that fold.
        """
        result = trial.read_result()
        directory = RunDirectory(trial.directory)
        if result is None or result.diverged or trial.read_scores() is not None:
            return
        weights, split = (directory.best, "test") if trial.fold is None else (directory.last, "val")
        model = read_model(weights, trial.request.model)
        detector = create_detector(
            replace(model, relabelling={}), create_mesh(trial.request, self._device).devices[0]
        )
        trial.write_scores(score_detector(detector, self._get_dataset(trial.fold), split).to_json())

    def _get_dataset(self, fold: int | None) -> Dataset:
        return self._partition.whole if fold is None else self._partition.folds[fold]

    def _load_images(self, fold: int | None, side: int) -> TrainValData:
        """Return the images, caching the last set, which the next trial usually needs."""
        if (fold, side) not in self._loaded:
            self._loaded.clear()
            self._loaded[fold, side] = load_images(
                self._get_dataset(fold), side, skip_invalid=False
            )
        return self._loaded[fold, side]


@contextlib.contextmanager
def _try_lock_trial(directory: Path) -> Iterator[bool]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock_directory(directory, "in use by another job", ".claim"))
        except DirectoryInUseError:
            yield False
        else:
            yield True
