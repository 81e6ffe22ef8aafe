"""The progress bar, and a line for each epoch."""

import datetime
import time
from types import TracebackType

from rich.progress import BarColumn, Progress, TextColumn

from jaxdet.core.console import console, logger
from jaxdet.training.artifacts.metrics import get_headline_scores


class ProgressReporter:
    """Logs a line per epoch, and shows a progress bar if standard error is a terminal."""

    def __init__(self, epochs: int, steps_per_epoch: int, images_per_step: int) -> None:
        self._epochs = epochs
        self._steps_per_epoch = steps_per_epoch
        self._steps = epochs * steps_per_epoch
        self._images_per_step = images_per_step
        columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[pace]}")
        is_visible = console.is_terminal or console.is_jupyter
        self._bar = Progress(
            *columns, console=console, transient=True, refresh_per_second=2, disable=not is_visible
        )
        self._task = self._bar.add_task("starting", total=self._steps, pace="")
        self._first: tuple[int, float] | None = None
        self._remaining_text = ""

    def __enter__(self) -> "ProgressReporter":
        self._bar.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._bar.stop()

    def set_activity(self, activity: str) -> None:
        self._bar.update(self._task, description=activity)

    def report_step(self, step_count: int) -> None:
        """Update the bar.

        Throughput counts from the first step's end, which excludes compilation.
        """
        first_step, start = self._first = self._first or (step_count, time.perf_counter())
        throughput = ""
        if step_count > first_step:
            rate = (step_count - first_step) / (time.perf_counter() - start)
            self._remaining_text = (
                f"{datetime.timedelta(seconds=round((self._steps - step_count) / rate))} left"
            )
            throughput = f"{rate * self._images_per_step:,.0f} images/s, {self._remaining_text}"
        epoch = (step_count - 1) // self._steps_per_epoch + 1
        activity = f"epoch {epoch}/{self._epochs}"
        self._bar.update(self._task, completed=step_count, description=activity, pace=throughput)

    def report_epoch(self, row: dict[str, float], terms: tuple[str, ...], best: bool) -> None:
        row = row | get_headline_scores(row)
        losses = " ".join(f"{term} {row[f'train_{term}']:.3f}" for term in terms)
        pose = f"  keypoints {100 * row['keypoint_map']:4.1f}" if "keypoint_map" in row else ""
        skipped = f"  {row['skipped_steps']} steps skipped" if row["skipped_steps"] else ""
        logger.info(
            f"epoch {row['epoch']:>{len(str(self._epochs))}}/{self._epochs}  {losses}  "
            f"mAP50 {100 * row['map50']:4.1f}  mAP50-95 {100 * row['map']:4.1f}{pose}{' *'[best]} "
            f"{row['pictures_per_second']:,.0f} images/s  {self._remaining_text}{skipped}"
        )
