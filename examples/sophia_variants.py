"""Sophia with two treatments of Hutchinson's estimate, half of whose entries are not positive."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxdet.optim import sophia


def create_absolute_sophia(learning_rate: Any, b1: Any) -> optax.GradientTransformation:
    return _create_sophia(jnp.abs, learning_rate, b1)


def create_averaged_sophia(learning_rate: Any, b1: Any) -> optax.GradientTransformation:
    """Average each output channel's estimates over its kernel, which cancels their noise."""

    def average_kernel(estimate: jax.Array) -> jax.Array:
        axes = tuple(range(estimate.ndim - 1))
        return jnp.broadcast_to(estimate.mean(axes, keepdims=True), estimate.shape)

    return _create_sophia(average_kernel, learning_rate, b1)


def _create_sophia(
    map_estimate: Callable[[jax.Array], jax.Array], learning_rate: Any, b1: Any
) -> optax.GradientTransformation:
    inner = sophia(learning_rate, b1, mask=lambda tree: jax.tree.map(lambda x: x.ndim > 1, tree))

    def update_fn(updates: Any, state: Any, params: Any, *, hessian: Any, **_: Any) -> Any:
        return inner.update(updates, state, params, hessian=jax.tree.map(map_estimate, hessian))

    return optax.GradientTransformationExtraArgs(inner.init, update_fn)
