"""An epoch's row of `metrics.csv`, and which row is best."""

from collections.abc import Mapping

import numpy as np

from jaxdet.evaluation.scores import Scores
from jaxdet.training.artifacts.run_writer import Progress
from jaxdet.training.config.schema import Config
from jaxdet.training.optimizers.hyperparameters import (
    collect_update_hyperparameters,
    schedule_update,
)
from jaxdet.training.state import EpochMetricSums


def get_headline_scores(row: Mapping[str, float]) -> dict[str, float]:
    """Return the mAP columns of `row` by their plain names, without leaks where it has those."""
    keys = ("map50", "map", "keypoint_map50", "keypoint_map")
    return {key: row.get(f"{key}_without_leaks", row[key]) for key in keys if key in row}


def compute_fitness(row: Mapping[str, float]) -> float:
    """Return box plus keypoint mAP50-95 without leaks, which the best epoch maximizes."""
    scores = get_headline_scores(row)
    return scores["map"] + scores.get("keypoint_map", 0.0)


def create_epoch_row(
    config: Config,
    progress: Progress,
    steps: int,
    totals: EpochMetricSums,
    sophia: bool,
    scores: Scores,
    val_losses: np.ndarray,
) -> dict[str, float]:
    """Return the metrics of the epoch that has just ended, after `steps` updates."""
    counted_steps = max(totals.steps, 1)
    images = steps * config.batch_size * config.accumulate
    diagnostics = ["gradient_norm", "update_norm"] + ["unclipped", "nonpositive"] * sophia
    unscheduled = collect_update_hyperparameters(config, steps)
    hyperparameters = schedule_update(unscheduled, progress.step - 1)
    row = {
        "epoch": len(progress.history) + 1,
        **_name_losses("train", config.terms, totals.losses / counted_steps),
        **create_validation_row(config, scores, val_losses, with_leaks=False),
        **{key: float(getattr(totals, key) / counted_steps) for key in diagnostics},
        "learning_rate": float(hyperparameters["learning_rate"]),
        "skipped_steps": int(totals.skipped),
        "seconds": progress.epoch_seconds,
        "pictures_per_second": images / progress.epoch_seconds,
    }
    return row | create_validation_row(config, scores, val_losses)


def create_validation_row(
    config: Config, scores: Scores, losses: np.ndarray, with_leaks: bool = True
) -> dict[str, float]:
    row = _name_losses("val", config.terms, losses)
    row |= {key: getattr(scores, key) for key in ("map50", "map", "precision", "recall")}
    row |= scores.keypoints
    if scores.leaks and with_leaks:
        clean = {f"{k}_without_leaks": v for k, v in scores.without_leaks.items() if v is not None}
        row |= {"leaks": scores.leaks, **clean}
    return row


def _name_losses(split: str, terms: tuple[str, ...], values: np.ndarray) -> dict[str, float]:
    return {f"{split}_{term}": float(value) for term, value in zip(terms, values, strict=True)}
