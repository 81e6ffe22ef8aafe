"""Sophia (Liu et al., arXiv:2305.14342) as an Optax transformation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxdet.optim.trees import sum_leaves

Scalar = float | jax.Array

_STEERING_RATE = 1.0  # of log γ a step, for each unit of error in the unclipped fraction
_MAX_STEERING = 20.0  # of log γ, in all


class SophiaState(NamedTuple):
    """The fractions omit coordinates with no momentum, which do not move.

    Attributes:
        refreshes: how many estimates `hessian` has averaged.
        steering: the logarithm of the factor by which γ has been steered.
        unclipped: the fraction of coordinates whose last step was not clipped.
        nonpositive: the fraction with h ≤ 0, where the step is the sign of the momentum.
    """

    momentum: optax.Updates
    hessian: optax.Updates
    refreshes: jax.Array
    steering: jax.Array
    unclipped: jax.Array
    nonpositive: jax.Array


def scale_by_sophia(
    b1: Scalar = 0.96,
    b2: Scalar = 0.99,
    gamma: Scalar = 0.01,
    eps: Scalar = 1e-12,
    *,
    correct_bias: bool | Scalar = False,
    unclipped_target: Scalar = 0.0,
) -> optax.GradientTransformationExtraArgs:
    """Scale updates to Sophia's direction, clip(m / max(γh, ε), −1, 1). See `sophia`."""

    def init_fn(params: optax.Params) -> SophiaState:
        scalars = (jnp.zeros((), jnp.float32) for _ in range(4))
        return SophiaState(optax.tree.zeros_like(params), optax.tree.zeros_like(params), *scalars)

    def update_fn(
        updates: optax.Updates,
        state: SophiaState,
        params: optax.Params | None = None,
        *,
        hessian: optax.Updates | None,
        **_: Any,
    ) -> tuple[optax.Updates, SophiaState]:
        m = optax.tree.update_moment(updates, state.momentum, b1, 1)
        h = state.hessian
        refreshes = state.refreshes
        if hessian is not None:
            h = optax.tree.update_moment(_apply_mask_of(updates, hessian), h, b2, 1)
            refreshes += 1
        weight = jnp.where(correct_bias, 1 - b2 ** jnp.maximum(refreshes, 1), 1)
        scale = gamma * jnp.exp(state.steering) / weight
        steps = jax.tree.map(
            lambda m, h: jnp.clip(m / jnp.maximum(scale * h, eps), -1, 1).astype(m.dtype), m, h
        )

        def count_coordinates(condition: Any) -> jax.Array:
            return sum_leaves(jax.tree.map(lambda m, h: (abs(m) > eps) & condition(m, h), m, h))

        moving = jnp.maximum(count_coordinates(lambda m, h: True), 1)
        unclipped = count_coordinates(lambda m, h: abs(m) < scale * h) / moving
        nonpositive = count_coordinates(lambda m, h: h <= 0) / moving
        shortfall = jnp.where(unclipped_target > 0, unclipped_target - unclipped, 0)
        steering = (state.steering + _STEERING_RATE * shortfall).clip(-_MAX_STEERING, _MAX_STEERING)
        return steps, SophiaState(m, h, refreshes, steering, unclipped, nonpositive)

    return optax.GradientTransformationExtraArgs(init_fn, update_fn)


def sophia(
    learning_rate: optax.ScalarOrSchedule,
    b1: Scalar = 0.96,
    b2: Scalar = 0.99,
    gamma: Scalar = 0.01,
    eps: Scalar = 1e-12,
    weight_decay: Scalar = 0.15,
    mask: Any = None,
    *,
    correct_bias: bool | Scalar = False,
    unclipped_target: Scalar = 0.0,
) -> optax.GradientTransformationExtraArgs:
    """Create Sophia, the paper's Algorithm 3, with the SC-YOLO paper's values as defaults.

        m ← β₁m + (1 − β₁)g
        h ← β₂h + (1 − β₂)ĥ                      when an estimate ĥ is given
        θ ← (1 − ηλ)θ − η·clip(m / max(γh, ε), −1, 1)

    `update` requires `hessian=`: an estimate such as `hutchinson`'s, or None between refreshes.
    The paper refreshes every tenth step. That choice is the caller's, and is best made in Python:
    on a CPU, convolutions' gradients are tens of times slower inside `lax.cond`.

    As in the paper and unlike `optax.contrib.sophia`, no bias is corrected and h is refreshed
    before the step. g and ĥ must come from the same loss: scaling g alone rescales γ.

    Args:
        mask: which parameters decay, as for `optax.add_decayed_weights`.
        correct_bias: departs from the paper, dividing h by 1 − β₂ⁿ after n refreshes.
        unclipped_target: above 0, departs from the paper, moving γ at every step so that this
            fraction of the coordinates escapes clipping. The paper tunes γ by hand for 0.1 to 0.5.
    """
    options = {"correct_bias": correct_bias, "unclipped_target": unclipped_target}
    return optax.chain(
        scale_by_sophia(b1, b2, gamma, eps, **options),
        optax.add_decayed_weights(weight_decay, mask),
        optax.scale_by_learning_rate(learning_rate),
    )


def _apply_mask_of(updates: optax.Updates, hessian: optax.Updates) -> optax.Updates:
    """Mask `hessian` like the updates, since `optax.masked` and `optax.partition` do not."""

    def is_masked(node: Any) -> bool:
        return isinstance(node, optax.MaskedNode)

    return jax.tree.map(lambda g, h: g if is_masked(g) else h, updates, hessian, is_leaf=is_masked)
