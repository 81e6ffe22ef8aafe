"""Estimators of a Hessian's diagonal."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree


def hutchinson(
    loss: Callable[[optax.Params], jax.Array], params: optax.Params, key: jax.Array
) -> optax.Params:
    """Return one unbiased estimate of the Hessian's diagonal (arXiv:2305.14342, Algorithm 1).

    The estimate is u ⊙ (∇²L·u), with u standard normal.

    The product is the forward derivative of the gradient, so no Hessian is formed.

    Args:
        loss: a scalar function of `params` alone; close over the batch.
        key: draws u. Use a new one for each estimate.
    """
    flat, unravel = ravel_pytree(params)
    # One draw for the whole tree compiles far sooner than one for each leaf.
    probe = unravel(jax.random.normal(key, flat.shape, flat.dtype))
    _, product = jax.jvp(jax.grad(loss), (params,), (probe,))
    return jax.tree.map(jnp.multiply, probe, product)


class Categorical(NamedTuple):
    """A loss Σ weight·cross-entropy, with a softmax over the last axis of `logits`.

    `weights` is a scalar, or broadcasts to the shape of `logits` without that axis.
    """

    logits: jax.Array
    weights: jax.Array | float

    def sample_loss(self, key: jax.Array) -> jax.Array:
        labels = jax.random.categorical(key, self.logits)
        losses = optax.softmax_cross_entropy_with_integer_labels(self.logits, labels)
        return _sum_root_weighted(losses, self.weights)


class Bernoulli(NamedTuple):
    """A loss Σ weight·binary cross-entropy. `weights` is a scalar, or has the shape of `logits`."""

    logits: jax.Array
    weights: jax.Array | float

    def sample_loss(self, key: jax.Array) -> jax.Array:
        labels = jax.random.bernoulli(key, jax.nn.sigmoid(self.logits))
        losses = optax.sigmoid_binary_cross_entropy(self.logits, labels)
        return _sum_root_weighted(losses, self.weights)


def gauss_newton_bartlett(
    model: Callable[[optax.Params], jax.Array | Sequence[Categorical | Bernoulli]],
    params: optax.Params,
    key: jax.Array,
) -> optax.Params:
    """Return one unbiased estimate of the Gauss–Newton diagonal (arXiv:2305.14342, Algorithm 2).

    Labels are drawn from the model's own predictions. With ĝ the gradient of the mean
    cross-entropy on B such labels, the estimate is B·ĝ⊙ĝ, which is never negative. The paper's B
    is the special case of weighting each term by the square root of its weight in the loss.

    Args:
        model: from `params` alone to logits, classes last, for a mean softmax cross-entropy. For
            another loss, it returns a list of that loss's `Categorical` and `Bernoulli` terms.
        key: draws the labels. Use a new one for each estimate.
    """

    def compute_sampled_loss(params: optax.Params) -> jax.Array:
        terms = model(params)
        if isinstance(terms, Categorical | Bernoulli):
            terms = [terms]
        elif isinstance(terms, jax.Array):
            terms = [Categorical(terms, 1 / math.prod(terms.shape[:-1]))]
        keys = jax.random.split(key, len(terms))
        return jnp.stack([term.sample_loss(k) for term, k in zip(terms, keys, strict=True)]).sum()

    return jax.tree.map(jnp.square, jax.grad(compute_sampled_loss)(params))


def _sum_root_weighted(losses: jax.Array, weights: jax.Array | float) -> jax.Array:
    return (jnp.sqrt(jax.lax.stop_gradient(weights)) * losses).sum()
