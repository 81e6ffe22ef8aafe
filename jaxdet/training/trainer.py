"""The epochs: step, validate, keep the best, save, stop."""

import contextlib
import time
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

from jaxdet.core.class_scores import ClassScores
from jaxdet.core.console import logger
from jaxdet.core.errors import JaxdetError
from jaxdet.evaluation.scores import Scores
from jaxdet.models.model import Model
from jaxdet.models.variable_trees import Variables
from jaxdet.runtime.memory import get_usable_memory
from jaxdet.runtime.mesh import DeviceMesh
from jaxdet.runtime.programs import Program
from jaxdet.training.artifacts.metrics import (
    compute_fitness,
    create_epoch_row,
    create_validation_row,
    get_headline_scores,
)
from jaxdet.training.artifacts.progress import ProgressReporter
from jaxdet.training.artifacts.run_writer import RunWriter
from jaxdet.training.config.schema import Config
from jaxdet.training.data.images import TrainValData
from jaxdet.training.data.loader import Batch, BatchInputs, TrainDataLoader, render_batch
from jaxdet.training.frozen import merge_frozen, split_frozen
from jaxdet.training.optimizers.custom import find_schedule_free_state
from jaxdet.training.packing import unpack_all
from jaxdet.training.signals import defer_stop_signals
from jaxdet.training.state import (
    create_metric_sums,
    create_state,
    find_sophia_state,
    from_checkpoint,
    to_checkpoint,
)
from jaxdet.training.train_step import select_train_step_class
from jaxdet.training.validation import Validator

MAX_SAVING_FRACTION = 0.05  # of the time, at most; very short epochs are therefore not all saved
MAX_UNSAVED_SECONDS = 600  # within a long epoch
STEPS_BETWEEN_READBACKS = 100
STATISTICS_STEPS = 16  # that measure BatchNorm statistics at schedule-free evaluation parameters
STEPS_BETWEEN_SYNCS = 10  # of several processes, which must wait for each other to agree


class DivergenceError(JaxdetError):
    """Training stopped because its loss or weights were no longer finite."""


class Trainer:
    def __init__(
        self,
        model: Model,
        images: TrainValData,
        config: Config,
        mesh: DeviceMesh,
        run_writer: RunWriter,
        teacher: Model | None,
        scores_start: bool = False,
    ) -> None:
        """With `scores_start`, the starting weights are a candidate for the best ones."""
        self._scores_start = scores_start
        self._starting_class_scores = model.class_scores
        self._config = config
        self._mesh = mesh
        self._run_writer = run_writer
        resident = mesh.can_hold(images.size)
        self._loader = TrainDataLoader(images.train, config, mesh, resident, len(model.names))
        self._validator = Validator(model, images, config, mesh, resident)
        self._saved_at = time.perf_counter()
        self._save_seconds = 0.0

        trained, _ = split_frozen(model.variables, config)
        initial = create_state(trained, model.spec, config, self._loader.steps_per_epoch)
        initial_tree = {"state": to_checkpoint(initial), "best": model.variables}
        arrays, self.progress = run_writer.restore(initial_tree)
        self._state = mesh.replicate(from_checkpoint(initial, arrays["state"], self.progress.step))
        self._best = arrays["best"]
        self._uses_sophia = find_sophia_state(arrays["state"].optimizer) is not None
        self._is_schedule_free = find_schedule_free_state(arrays["state"].optimizer) is not None
        self._step_metrics: list[jax.Array] = []
        _, self._frozen = split_frozen(self._best, config)
        self._train_step = select_train_step_class(mesh.platform, config, model.spec)(
            model, self._frozen, teacher, config, self._loader.steps_per_epoch, mesh
        )

    @property
    def finished(self) -> bool:
        epochs = len(self.progress.history)
        epochs_since_best = epochs - self.progress.best_epoch
        return epochs >= self._config.epochs or epochs_since_best >= self._config.patience

    def run(self) -> None:
        config = self._config
        progress = self.progress
        steps = self._loader.steps_per_epoch
        if progress.step:
            # The previous start may have ended between the checkpoint and these files.
            self._run_writer.publish(self._fetch_ema(), self._best, progress)
        if self.finished:
            logger.info(f"This run has already finished, after {len(progress.history)} epochs.")
            self._run_writer.draw_curves(progress)
            return
        if progress.step:
            logger.info(
                f"Resuming in epoch {progress.step // steps + 1}, at step {progress.step:,}."
            )
        self._run_writer.record_start(progress.step)
        with ProgressReporter(
            config.epochs, steps, config.batch_size * config.accumulate
        ) as reporter:
            reporter.set_activity("compiling")
            logger.info("Compiling, or loading what an earlier run compiled.")
            self._compile_programs()
            if self._scores_start and not progress.step:
                self._score_start()
            loader = self._loader.prefetch_steps(progress.step)
            with defer_stop_signals() as stop, contextlib.closing(loader):
                stopping = False
                while not self.finished and not stopping:
                    if self._train_epoch(loader, reporter, stop):
                        self._end_epoch(reporter)
                    stopping, due = self._synchronize_flags(
                        stop, self._save_seconds / MAX_SAVING_FRACTION
                    )
                    if self.finished or stopping or due:
                        reporter.set_activity("saving")
                        self._save_checkpoint()
                self._run_writer.draw_curves(progress)
                if not self.finished:
                    logger.info(f"Saved at step {progress.step:,}. The same command resumes.")
                elif len(progress.history) < config.epochs:
                    logger.info(f"Stopped early: no better mAP50-95 in {config.patience} epochs.")

    def _score_start(self) -> None:
        if validation := self._validator(self._fetch_ema(), self._train_step.constants):
            row = create_validation_row(self._config, *validation)
            self.progress.starting_row = {"epoch": 0, **row}
            self.progress.best_class_scores = self._merge_class_scores(validation[0])
            scores = get_headline_scores(row)
            logger.info(
                f"The starting weights score mAP50 {100 * scores['map50']:.1f}, "
                f"mAP50-95 {100 * scores['map']:.1f}."
            )

    def _merge_class_scores(self, scores: Scores) -> ClassScores:
        """Return the validation's record. A kept class, which has no label, keeps its own."""
        measured = scores.headline.class_scores
        kept = {
            k: v
            for k, v in self._starting_class_scores.items()
            if not measured.get(k, {}).get("labels")
        }
        return {
            name: best_fitness
            for name, best_fitness in {**measured, **kept}.items()
            if best_fitness
        }

    def _synchronize_flags(self, stop: list[int], seconds: float) -> tuple[bool, bool]:
        """Return whether any process got a stop signal, and if the last save is `seconds` old."""
        local_flags = stop[0] if stop else 0, time.perf_counter() - self._saved_at >= seconds
        signal, due = self._mesh.process_group.reduce_max(*local_flags)
        if signal and not stop:
            stop.append(signal)
        return bool(signal), bool(due)

    def _compile_programs(self) -> None:
        batches = self._loader.load_step(0)
        programs = self._train_step.create_programs(self._state, batches)
        # XLA is now compiling those in other threads.
        render = Program(
            partial(render_batch),
            arguments=(batches[0],),
            result=Batch(batches[0].targets.boxes, batches[0].targets),
            sharding=self._mesh.split,
        )
        if self._mesh.platform != "cpu":  # on a CPU this would delay the first step
            self._validator.create_programs(self._fetch_ema(), self._train_step.constants)
        self._run_writer.write_batch_image(render(batches[0]))
        executables = [program.wait_for_executable() for program in programs]
        if self._mesh.platform == "cpu":  # the kernel's OOM killer would give no message
            required_bytes = max(
                executable.memory_analysis().temp_size_in_bytes for executable in executables
            )
            if required_bytes * jax.local_device_count() > get_usable_memory():
                raise MemoryError(f"a step needs {required_bytes / 1e9:.1f} GB, more than is free")

    def _fetch_ema(self) -> Variables:
        """Copy the EMA variables to the host, and add the frozen ones."""
        return merge_frozen(unpack_all(jax.tree.map(np.array, self._state.averaged)), self._frozen)

    def _train_epoch(
        self, loader: Iterator[list[BatchInputs]], reporter: ProgressReporter, stop: list[int]
    ) -> bool:
        """Run the rest of the epoch's steps.

        Return False if a stop signal arrives before its end.
        """
        progress = self.progress
        end = (len(progress.history) + 1) * self._loader.steps_per_epoch
        start = time.perf_counter() - progress.epoch_seconds
        previous = None
        sync_interval = 1 if self._mesh.process_group.size == 1 else STEPS_BETWEEN_SYNCS
        while progress.step < end:
            self._state, step_metrics = self._train_step(self._state, next(loader), progress.step)
            progress.step += 1
            # Staying one step ahead keeps the device busy, and signals and the bar prompt.
            jax.block_until_ready(previous)
            previous = step_metrics
            self._step_metrics.append(step_metrics)
            if len(self._step_metrics) > STEPS_BETWEEN_READBACKS:
                self._log_steps(pending_count=1)
            reporter.report_step(progress.step)
            progress.epoch_seconds = time.perf_counter() - start
            if progress.step < end and progress.step % sync_interval == 0:
                stopping, due = self._synchronize_flags(stop, MAX_UNSAVED_SECONDS)
                if stopping:
                    break
                if due:
                    self._log_steps()
                    self._save_checkpoint()
        jax.block_until_ready(previous)
        progress.epoch_seconds = time.perf_counter() - start
        self._log_steps()
        return progress.step == end

    def _log_steps(self, pending_count: int = 0) -> None:
        """Read back the metrics of all but the last `pending_count` steps, which may be running."""
        count = len(self._step_metrics) - pending_count
        if count:
            self._run_writer.log_steps(
                self.progress.step - pending_count, self._step_metrics[:count]
            )
            del self._step_metrics[:count]

    def _end_epoch(self, reporter: ProgressReporter) -> None:
        reporter.set_activity("validating")
        config = self._config
        progress = self.progress
        steps = self._loader.steps_per_epoch
        totals = jax.device_get(self._state.totals).unpack()
        # While float16's loss scale is still finding its level, skipped steps are expected.
        if totals.skipped > totals.steps and np.asarray(self._state.loss_scale) <= 1:
            raise self._create_divergence_error(
                f"the loss was not finite in {totals.skipped} of {steps} steps"
            )
        if self._is_schedule_free and self._state.averaged["batch_stats"].buffers:
            step_indices = range(progress.step - min(steps, STATISTICS_STEPS), progress.step)
            batches = [self._loader.load_step(index)[0] for index in step_indices]
            self._state = self._train_step.estimate_statistics(self._state, batches)
        validation = self._validator(self._fetch_ema(), self._train_step.constants)
        if validation is None:
            raise self._create_divergence_error(
                "the outputs on the validation images are not finite"
            )
        row = create_epoch_row(config, progress, steps, totals, self._uses_sophia, *validation)
        best_fitness = compute_fitness(progress.best_row) if progress.best_row else 0
        progress.history.append(row)
        progress.last_class_scores = self._merge_class_scores(validation[0])
        progress.epoch_seconds = 0.0
        best = (
            compute_fitness(row) > best_fitness or best_fitness == 0
        )  # with no score, the latest is best
        if best:
            progress.best_epoch = len(progress.history)
            progress.best_class_scores = progress.last_class_scores
            self._best = self._fetch_ema()
        self._state = self._state._replace(
            totals=self._mesh.replicate(create_metric_sums(len(config.terms)))
        )
        reporter.report_epoch(row, config.terms, best)
        self._run_writer.record_epoch(progress)

    def _save_checkpoint(self) -> None:
        start = time.perf_counter()
        state = to_checkpoint(self._state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise self._create_divergence_error("the weights are no longer finite")
        last = merge_frozen(state.averaged, self._frozen)
        self._run_writer.save({"state": state, "best": self._best}, last, self.progress)
        self._saved_at = time.perf_counter()
        self._save_seconds = self._saved_at - start

    def _create_divergence_error(self, symptom: str) -> DivergenceError:
        return DivergenceError(
            f"training diverged in epoch {len(self.progress.history) + 1}: {symptom}. Nothing from "
            "it was saved. Start a new run with a --learning-rate below "
            f"{self._config.optimizer.learning_rate:g}."
        )
