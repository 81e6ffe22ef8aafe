"""Muon's orthogonal step (Jordan et al., 2024, kellerjordan.github.io/posts/muon)."""

import math
from collections import defaultdict
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike

_A = 3.4445
_B = -4.775
_C = 2.0315
_ITERATIONS = 5
_ADAMW_RMS = 0.2
_EPSILON = 1e-20

_product = partial(jnp.matmul, precision="highest")


def orthogonalize(dtype: DTypeLike = "float32") -> optax.GradientTransformation:
    """Equalize each update's singular values, viewing it as a matrix of (other axes, last axis).

    After Frobenius normalization, five times: X ← (a + bXXᵀ + c(XXᵀ)²)·X. The result is scaled to
    the size of an AdamW step (Liu et al., arXiv:2502.16982), so both take similar learning
    rates. Matrices with the same shorter side are processed as one batch.

    Args:
        dtype: of the matrix products, float32 or bfloat16.
    """
    iterate = (
        _iterate_on_grams
        if jnp.dtype(dtype) == jnp.float32
        else partial(_iterate_on_matrices, dtype)
    )

    def update_fn(updates: optax.Updates, _: optax.Params | None) -> optax.Updates:
        leaves, structure = jax.tree.flatten(updates)
        matrices = [_reshape_to_wide_matrix(leaf) for leaf in leaves]
        indices_by_height = defaultdict(list)
        for index, matrix in enumerate(matrices):
            indices_by_height[len(matrix)].append(index)
        for indices in indices_by_height.values():
            results = iterate([matrices[index] for index in indices])
            for index, result in zip(indices, results, strict=True):
                leaf = leaves[index]
                step = result.astype(leaf.dtype) * (_ADAMW_RMS * math.sqrt(result.shape[1]))
                leaves[index] = (step.T if _is_tall(leaf) else step).reshape(leaf.shape)
        return jax.tree.unflatten(structure, leaves)

    return optax.stateless(update_fn)


def _iterate_on_matrices(dtype: DTypeLike, matrices: list[jax.Array]) -> list[jax.Array]:
    """Iterate on X, padded to one width with zero columns, which stay zero."""
    width = max(matrix.shape[1] for matrix in matrices)
    x = jnp.stack([jnp.pad(matrix, [(0, 0), (0, width - matrix.shape[1])]) for matrix in matrices])
    x = (x * jax.lax.rsqrt(jnp.square(x).sum(axis=(1, 2), keepdims=True) + _EPSILON)).astype(dtype)
    for _ in range(_ITERATIONS):
        grams = x @ x.mT
        x = _A * x + (_B * grams + _C * (grams @ grams)) @ x
    return [x[index, :, : matrix.shape[1]] for index, matrix in enumerate(matrices)]


def _iterate_on_grams(matrices: list[jax.Array]) -> list[jax.Array]:
    """Iterate on XXᵀ alone. This takes fewer operations, but is unstable below float32."""
    factors = _compute_whitening(jnp.stack([_product(x, x.T) for x in matrices]))
    return [_product(factor, x) for factor, x in zip(factors, matrices, strict=True)]


def _is_tall(leaf: jax.Array) -> bool:
    return math.prod(leaf.shape[:-1]) > leaf.shape[-1]


def _reshape_to_wide_matrix(leaf: jax.Array) -> jax.Array:
    matrix = leaf.reshape(-1, leaf.shape[-1])
    return matrix.T if _is_tall(leaf) else matrix


def _compute_whitening(grams: jax.Array) -> jax.Array:
    """Return, for each Gram matrix XXᵀ, the P for which P·X is the iteration's result."""
    squared_norms = jnp.trace(grams, axis1=1, axis2=2)[:, None, None] + _EPSILON
    grams, identity = grams / squared_norms, jnp.eye(grams.shape[1])[None]

    def evaluate_polynomial(grams: jax.Array) -> jax.Array:
        return _A * identity + _B * grams + _C * _product(grams, grams)

    factor = step = evaluate_polynomial(grams)
    for _ in range(_ITERATIONS - 1):
        grams = _product(_product(step, grams), step)
        step = evaluate_polynomial(grams)
        factor = _product(step, factor)
    return factor * jax.lax.rsqrt(squared_norms)
