"""The training loop's file output. Only process 0 writes to disk."""

import contextlib
import functools
import itertools
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import jax

from jaxdet.core.class_scores import ClassScores
from jaxdet.models.model import Model
from jaxdet.models.variable_trees import Variables
from jaxdet.models.weights.file import write_model
from jaxdet.runtime.cluster import broadcast_from_process_0
from jaxdet.runtime.mesh import DeviceMesh
from jaxdet.training.artifacts import figures
from jaxdet.training.artifacts.backup import write_backup
from jaxdet.training.artifacts.checkpoints import Checkpoints
from jaxdet.training.artifacts.run_directory import RunDirectory
from jaxdet.training.artifacts.step_log import append_step_log, truncate_step_log
from jaxdet.training.data.loader import Batch
from jaxdet.training.optimizers.update import STEP_METRICS

CURVES_INTERVAL_SECONDS = 120


@dataclass
class Progress:
    """The part of a run's state that is on the host."""

    step: int = 0
    epoch_seconds: float = 0.0  # spent on the steps of the unfinished epoch
    best_epoch: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    last_class_scores: ClassScores = field(default_factory=dict)
    best_class_scores: ClassScores = field(default_factory=dict)
    starting_row: dict[str, float] = field(default_factory=dict)  # the scores of epoch 0

    @property
    def best_row(self) -> dict[str, Any]:
        """The best epoch's row. Epoch 0 has None for what only training measures."""
        if self.best_epoch:
            return self.history[self.best_epoch - 1]
        return dict.fromkeys(self.history[0] if self.history else ()) | self.starting_row


def _on_process_0(method: Any) -> Any:
    """Run `method` on process 0 only. Every process calls it, and gets any error."""

    @functools.wraps(method)
    def call_method(self: "RunWriter", *arguments: Any) -> None:
        self._mesh.process_group.run_on_process_0(lambda: method(self, *arguments))

    return call_method


class RunWriter(contextlib.ExitStack):
    def __init__(
        self, model: Model, terms: tuple[str, ...], directory: RunDirectory, mesh: DeviceMesh
    ) -> None:
        super().__init__()
        self._model = model
        self._terms = terms
        self._directory = directory
        self._mesh = mesh
        self._drawn_at = time.perf_counter()

    def restore(self, initial_tree: dict[str, Any]) -> tuple[dict[str, Any], Progress]:
        """Return the last checkpoint's arrays or, with none, process 0's `initial_tree`."""
        arrays = dict(initial_tree)

        def read_checkpoint() -> dict[str, Any]:
            restored, record = self._checkpoints.restore(initial_tree) or ({}, {})
            arrays.update(restored)
            return record

        record = self._mesh.process_group.run_on_process_0(read_checkpoint)
        return broadcast_from_process_0(arrays, self._mesh.process_group), Progress(**record)

    @_on_process_0
    def record_start(self, step: int) -> None:
        self._directory.log_start(step, self._mesh.devices)
        truncate_step_log(self._directory.steps, step)

    @_on_process_0
    def write_batch_image(self, batch: Batch) -> None:
        figures.write_batch(batch, self._model.names, self._directory.batch)

    @_on_process_0
    def log_steps(self, last_step: int, step_metrics: list[Any]) -> None:
        """Log `apply_update`'s vector for each of the steps up to `last_step`."""
        columns = [*(f"train_{term}" for term in self._terms), *STEP_METRICS]
        rows = [
            {"step": step} | dict(zip(columns, values.tolist(), strict=True))
            for step, values in enumerate(
                jax.device_get(step_metrics), last_step - len(step_metrics) + 1
            )
        ]
        append_step_log(self._directory.steps, rows)
        for row, callback in itertools.product(rows, self._directory.options.callbacks):
            callback.on_step_end(row)

    @_on_process_0
    def record_epoch(self, progress: Progress) -> None:
        self._directory.write_metrics(progress.history)
        for callback in self._directory.options.callbacks:
            callback.on_epoch_end(dict(progress.history[-1]))
        if self._directory.options.tensorboard:
            for key, value in progress.history[-1].items():
                self._tensorboard_writer.add_scalar(
                    key.replace("_", "/", 1), value, len(progress.history)
                )
            self._tensorboard_writer.flush()
        if time.perf_counter() - self._drawn_at > CURVES_INTERVAL_SECONDS:
            self._draw_curves(progress)

    @_on_process_0
    def save(self, arrays: dict[str, Any], last: Variables, progress: Progress) -> None:
        self._checkpoints.save(progress.step, arrays, asdict(progress))
        self._publish(last, arrays["best"], progress)
        if backup := self._directory.options.backup:
            write_backup(self._directory.path, progress.step, backup)

    def _publish(self, last: Variables, best: Variables, progress: Progress) -> None:
        """Write the files that follow from the checkpoint."""
        model = replace(self._model, variables=last, class_scores=progress.last_class_scores)
        write_model(model, self._directory.last)
        if progress.history:
            model = replace(self._model, variables=best, class_scores=progress.best_class_scores)
            write_model(model, self._directory.best)
            self._directory.write_metrics(progress.history)

    def _draw_curves(self, progress: Progress) -> None:
        if progress.history:
            figures.write_curves(progress.history, self._terms, self._directory.curves)
        self._drawn_at = time.perf_counter()

    publish = _on_process_0(_publish)
    draw_curves = _on_process_0(_draw_curves)

    @functools.cached_property
    def _checkpoints(self) -> Checkpoints:
        return self.enter_context(contextlib.closing(Checkpoints(self._directory.checkpoints)))

    @functools.cached_property
    def _tensorboard_writer(self) -> Any:
        from tensorboardX import SummaryWriter  # slow to import

        return self.enter_context(SummaryWriter(str(self._directory.path / "tensorboard")))
