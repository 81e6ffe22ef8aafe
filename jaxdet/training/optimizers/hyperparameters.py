"""A run's hyperparameters as run-time values, and their schedules as functions of the step."""

from collections.abc import Mapping
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxdet.losses.detection import LossParameters
from jaxdet.training.config.optimizer import Custom
from jaxdet.training.config.schema import Config, ScheduleShape
from jaxdet.training.packing import PackedTree, pack_tree

type Hyperparameters = Mapping[str, Any]
type Scalar = Any  # a Python number, or a scalar of NumPy or JAX

STATISTICS_MOMENTUM = 0.03
STATISTICS_HORIZON = 0.04  # in a short run, BatchNorm statistics must track fast-changing weights
MIN_EMA_WEIGHT = 1e-4

# Each maps the fraction of the run that has passed to a factor. Optax's schedules take their
# lengths as Python numbers, so normalizing the step lets a run's length stay a run-time value.
_DECAY_SCHEDULES = {
    "plateau": optax.linear_schedule(1, 0, transition_steps=0.5, transition_begin=0.5),
    "linear": optax.linear_schedule(1, 0, transition_steps=1),
    "cosine": optax.cosine_decay_schedule(1, decay_steps=1),
    "constant": optax.constant_schedule(1),
}
_SHAPES = get_args(ScheduleShape)


def collect_loss_hyperparameters(config: Config, steps_per_epoch: int) -> Hyperparameters:
    loss = config.loss.model_dump(exclude={"factory", "teacher"})
    return {"loss": loss, "epochs": config.epochs, "steps_per_epoch": steps_per_epoch}


def schedule_loss(hyperparameters: Hyperparameters, step: Scalar) -> LossParameters:
    """Return the loss weights at `step`. The one-to-many head's falls from 0.8 to 0.1 by epoch."""
    epoch = step // hyperparameters["steps_per_epoch"]
    last_epoch = hyperparameters["epochs"] - 1
    progress = epoch / (last_epoch + (last_epoch == 0))
    return LossParameters(**hyperparameters["loss"], one_to_many=0.8 - 0.7 * progress)


def collect_update_hyperparameters(config: Config, steps_per_epoch: int) -> Hyperparameters:
    """Return the optimizer's numeric settings, and those of the schedules and moving averages."""
    optimizer = config.optimizer
    schedule = config.schedule
    assert schedule.warmup_epochs is not None
    return {key: value for key, value in optimizer if isinstance(value, int | float)} | {
        "custom": optimizer.numbers if isinstance(optimizer, Custom) else {},
        "step_count": config.epochs * steps_per_epoch,
        "warmup_steps": schedule.warmup_epochs * steps_per_epoch,
        "shape_index": _SHAPES.index(schedule.shape),
        "final_factor": schedule.final_factor,
        "batch_count": config.accumulate,
        "image_count": config.batch_size * config.accumulate,
        "clip_norm": config.clip_norm or np.inf,
        "backbone_factor": config.backbone.rate_factor,
        "ema_horizon": config.ema_horizon,
    }


def schedule_update(hyperparameters: Hyperparameters, step: Scalar) -> Hyperparameters:
    """Return `hyperparameters` with warm-up, decay and moving-average weights at `step`."""
    values = dict(hyperparameters)
    decay = sum(
        (values["shape_index"] == index) * _DECAY_SCHEDULES[shape](step / values["step_count"])
        for index, shape in enumerate(_SHAPES)
    )
    final_factor = values["final_factor"]
    learning_rate = values["learning_rate"] * (final_factor + (1 - final_factor) * decay)

    def apply_warmup(start: Scalar, end: Scalar) -> Scalar:
        progress = (step + 1) / jnp.maximum(values["warmup_steps"], 1)
        return optax.linear_schedule(start, end, transition_steps=1)(progress)

    def compute_ema_weight(horizon: Scalar, minimum: float) -> Scalar:
        """Return the newest value's weight. It is 1 at step 0, which discards the initial value."""
        return jnp.maximum(1 / (1 + horizon * step), minimum)

    values["learning_rate"] = apply_warmup(0, learning_rate)
    if "warmup_bias_rate" in values:
        values["bias_rate"] = apply_warmup(values["warmup_bias_rate"], learning_rate)
        values["momentum"] = apply_warmup(values["warmup_momentum"], values["momentum"])
    values["statistics_weight"] = compute_ema_weight(STATISTICS_HORIZON, STATISTICS_MOMENTUM)
    values["ema_weight"] = compute_ema_weight(values["ema_horizon"], MIN_EMA_WEIGHT)
    return values


def pack_hyperparameters(hyperparameters: Hyperparameters) -> PackedTree:
    """Pack `hyperparameters` into one float32 vector."""
    return pack_tree(jax.tree.map(np.float32, hyperparameters))
