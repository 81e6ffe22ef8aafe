"""The optimizer update: a pure function from a state and a gradient to the next state."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxdet.models.variable_trees import Variables
from jaxdet.optim.trees import compute_global_norm
from jaxdet.training.objective import GradientResult
from jaxdet.training.optimizers.custom import find_schedule_free_state
from jaxdet.training.optimizers.factories import OptimizerFactory
from jaxdet.training.optimizers.hyperparameters import schedule_update
from jaxdet.training.packing import PackedTree, unpack_all
from jaxdet.training.state import RUNNING_AVERAGES, EpochMetricSums, TrainState, find_sophia_state

LOSS_SCALE_GROWTH = 2 ** (1 / 500)  # for each finite step
MAX_LOSS_SCALE = 2.0**16
STEP_METRICS = ("gradient_norm", "update_norm", "learning_rate")


@jax.named_scope("update")
def apply_update(
    create_optimizer: OptimizerFactory,
    scale_loss: bool,
    state: TrainState,
    hyperparameters: PackedTree,
    result: GradientResult,
    hessian: PackedTree | None,
    compute_result: Callable[[PackedTree], GradientResult] | None = None,
) -> tuple[TrainState, Array]:
    """Apply `result`, the sum over a step's batches. A non-finite one is counted and skipped.

    Args:
        compute_result: recomputes `result` at other parameters, for optimizers such as SAM.

    Returns:
        The next state, and a vector of the mean loss terms followed by `STEP_METRICS`.
    """
    values = schedule_update(hyperparameters.unpack(), state.step)

    def average_result(total: GradientResult) -> GradientResult:
        mean = optax.tree.scale(1 / values["batch_count"], total)
        return mean._replace(gradients=optax.tree.scale(1 / state.loss_scale, mean.gradients))

    mean = average_result(result)
    gradient_norm = compute_global_norm(mean.gradients)
    checked = jax.tree.leaves((gradient_norm, mean.statistics, mean.losses, hessian))
    is_finite = jnp.stack([jnp.isfinite(array).all() for array in checked]).all()
    clip_factor = jnp.minimum(1, values["clip_norm"] / (values["image_count"] * gradient_norm))
    gradients = optax.tree.scale(clip_factor, mean.gradients)

    params = state.variables["params"]
    extra_arguments = {"hessian": hessian, "value": mean.losses.sum(), "grad": gradients}
    if compute_result is not None:

        def evaluate_params(named_params: Variables) -> GradientResult:
            return average_result(compute_result(params.layout.pack(named_params)))

        extra_arguments |= {
            "grad_fn": lambda named_params, *_: evaluate_params(named_params).gradients.unpack(),
            "value_fn": lambda named_params: evaluate_params(named_params).losses.sum(),
        }
    updates, optimizer_state = create_optimizer(values).update(
        gradients, state.optimizer, params, **extra_arguments
    )
    updates = _scale_backbone(updates, values["backbone_factor"])
    variables = {
        "params": optax.apply_updates(params, updates),
        "batch_stats": update_statistics(
            state.variables["batch_stats"], mean.statistics, values["statistics_weight"]
        ),
    }
    named_state = unpack_all(optimizer_state)
    metrics = EpochMetricSums(
        mean.losses, gradient_norm, compute_global_norm(updates), steps=jnp.int32(1)
    )
    if sophia := find_sophia_state(named_state):
        metrics = metrics._replace(unclipped=sophia.unclipped, nonpositive=sophia.nonpositive)

    evaluated = variables | {"params": _get_evaluation_params(named_state, variables["params"])}
    updated = state._replace(
        variables=variables,
        averaged=optax.incremental_update(evaluated, state.averaged, values["ema_weight"]),
        optimizer=optimizer_state,
        totals=_add_metrics(state.totals, metrics),
    )
    skipped_step = EpochMetricSums(jnp.zeros_like(mean.losses), skipped=jnp.int32(1))
    skipped = state._replace(totals=_add_metrics(state.totals, skipped_step))
    new_state = optax.tree.where(is_finite, updated, skipped)
    if scale_loss:
        increased_scale = jnp.minimum(state.loss_scale * LOSS_SCALE_GROWTH, MAX_LOSS_SCALE)
        decreased_scale = jnp.maximum(state.loss_scale / 4, 1)
        new_state = new_state._replace(
            loss_scale=jnp.where(is_finite, increased_scale, decreased_scale)
        )
    step_metrics = jnp.stack([gradient_norm, metrics.update_norm, values["learning_rate"]])
    return new_state._replace(step=state.step + 1), jnp.concatenate([mean.losses, step_metrics])


def update_statistics(running: PackedTree, reported: PackedTree, weight: Any) -> PackedTree:
    """Blend in a batch's statistics with `weight`. `nn.BatchNorm` has already blended its own."""
    buffers = {
        name: buffer
        if name == RUNNING_AVERAGES
        else optax.incremental_update(buffer, running.buffers[name], weight)
        for name, buffer in reported.buffers.items()
    }
    return PackedTree(buffers, running.layout)


def _get_evaluation_params(optimizer_state: optax.OptState, params: PackedTree) -> PackedTree:
    if (state := find_schedule_free_state(optimizer_state)) is None:
        return params
    return params.layout.pack(optax.contrib.schedule_free_eval_params(state, params.unpack()))


def _add_metrics(totals: PackedTree, metrics: EpochMetricSums) -> PackedTree:
    return optax.tree.add(totals, totals.layout.pack(metrics))


def _scale_backbone(updates: PackedTree, factor: Array) -> PackedTree:
    def scale_buffer(name: str, buffer: Array) -> Array:
        backbone = updates.layout.find_subtree("backbone", name)
        indices = jnp.arange(len(buffer))
        in_backbone = (backbone.start <= indices) & (indices < backbone.stop)
        return jnp.where(in_backbone, factor * buffer, buffer)

    buffers = {name: scale_buffer(name, buffer) for name, buffer in updates.buffers.items()}
    return PackedTree(buffers, updates.layout)
