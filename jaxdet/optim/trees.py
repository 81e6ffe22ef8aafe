"""Sums over a whole tree of arrays."""

from typing import Any

import jax
import jax.numpy as jnp


def sum_leaves(tree: Any) -> jax.Array:
    """Return the float32 sum of every element. Unlike Optax's, it ends in one reduction.

    XLA copies a chain of scalar additions into every kernel that uses its result, which makes
    compiling an update quadratic in the number of tensors.
    """
    return jnp.array([leaf.sum(dtype=jnp.float32) for leaf in jax.tree.leaves(tree)]).sum()


def compute_global_norm(tree: Any) -> jax.Array:
    return jnp.sqrt(sum_leaves(jax.tree.map(jnp.square, tree)))
