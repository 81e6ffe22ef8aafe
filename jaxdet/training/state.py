"""The arrays that a run carries from step to step. Field names are checkpoint keys."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxdet.models.spec import ModelSpec
from jaxdet.models.variable_trees import Variables, complete_collections, list_conv_layers
from jaxdet.optim import SophiaState
from jaxdet.training.config.schema import Config
from jaxdet.training.optimizers.factories import OptimizerFactory, get_optimizer_factory
from jaxdet.training.optimizers.hyperparameters import (
    collect_update_hyperparameters,
    pack_hyperparameters,
    schedule_update,
)
from jaxdet.training.packing import PackedTree, pack_like, pack_tree, unpack_all

INITIAL_LOSS_SCALE = 1024.0
RUNNING_AVERAGES = "running_averages"  # the buffer for the statistics of `nn.BatchNorm` layers

type PackedVariables = dict[str, PackedTree]


class EpochMetricSums(NamedTuple):
    """Sums over the current epoch's steps, read back when it ends.

    Attributes:
        unclipped, nonpositive: Sophia's fractions; see `SophiaState`.
        skipped: the number of steps whose loss or gradient was not finite.
    """

    losses: Any
    gradient_norm: Any = np.float32(0)
    update_norm: Any = np.float32(0)
    unclipped: Any = np.float32(0)
    nonpositive: Any = np.float32(0)
    steps: Any = np.int32(0)
    skipped: Any = np.int32(0)


class TrainState(NamedTuple):
    """The arrays that each training step updates.

    Attributes:
        averaged: the EMA of `variables`, which is validated and saved as the model.
        loss_scale: multiplies the loss so that float16 gradients do not underflow; otherwise 1.
        totals: packed `EpochMetricSums`.
        step: the index of the next update.
    """

    variables: PackedVariables
    averaged: PackedVariables
    optimizer: optax.OptState
    loss_scale: Any
    totals: PackedTree
    step: Any


def pack_variables(variables: Variables, spec: ModelSpec) -> PackedVariables:
    variables = complete_collections(variables)
    conv_layers = list_conv_layers(variables["batch_stats"])

    def get_keys(path: tuple[Any, ...]) -> tuple[str, ...]:
        return tuple(entry.key for entry in path)

    def select_statistics_buffer(path: tuple[Any, ...], _: Any) -> str:
        return "float32" if get_keys(path)[:-1] in conv_layers else RUNNING_AVERAGES

    return {
        "params": pack_tree(
            variables["params"],
            lambda path, leaf: spec.select_parameter_group(get_keys(path), leaf),
        ),
        "batch_stats": pack_tree(variables["batch_stats"], select_statistics_buffer),
    }


def create_metric_sums(term_count: int) -> PackedTree:
    return pack_tree(EpochMetricSums(np.zeros(term_count, np.float32)))


@functools.partial(jax.jit, static_argnums=0)
def _initialize_optimizer(
    create_optimizer: OptimizerFactory, params: PackedTree, hyperparameters: PackedTree
) -> optax.OptState:
    values = schedule_update(hyperparameters.unpack(), jnp.int32(0))
    return create_optimizer(values).init(params)


def create_state(
    variables: Variables, spec: ModelSpec, config: Config, steps_per_epoch: int
) -> TrainState:
    """Return the state at step 0 for the trained `variables`, on the host."""
    create_optimizer = get_optimizer_factory(config.optimizer, spec)
    packed = pack_variables(variables, spec)
    hyperparameters = pack_hyperparameters(collect_update_hyperparameters(config, steps_per_epoch))
    optimizer = _initialize_optimizer(create_optimizer, packed["params"], hyperparameters)
    state = TrainState(
        variables=packed,
        averaged=packed,
        optimizer=optimizer,
        loss_scale=np.float32(INITIAL_LOSS_SCALE if config.precision == "float16" else 1),
        totals=create_metric_sums(len(config.terms)),
        step=np.int32(0),
    )
    return jax.tree.map(np.array, state)  # buffers are donated, so no two leaves may alias


def to_checkpoint(state: TrainState) -> TrainState:
    """Return `state` as a checkpoint stores it: on the host, unpacked, and without `step`."""
    return unpack_all(jax.device_get(state._replace(step=None)))


def from_checkpoint(template: TrainState, stored: TrainState, step: int) -> TrainState:
    """Invert `to_checkpoint`, with the layouts of `template`."""
    return pack_like(template._replace(step=None), stored)._replace(step=np.int32(step))


def find_sophia_state(optimizer: optax.OptState) -> SophiaState | None:
    """Return the first `SophiaState` at any depth of the unpacked optimizer state."""
    nodes = jax.tree.leaves(optimizer, is_leaf=lambda node: isinstance(node, SophiaState))
    return next((node for node in nodes if isinstance(node, SophiaState)), None)
