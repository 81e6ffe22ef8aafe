"""Training's BatchNorm and activation, as one operation with its gradient written out.

Only the input is kept for the backward pass, which then needs two sums over it; automatic
differentiation keeps several arrays of that size and makes more passes.
"""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdet.runtime.implementations import get_platform, uses_custom_gradients

EPSILON = 1e-3

Activation = Literal["silu", "relu"] | None


def normalize_batch(
    x: Array, scale: Array, bias: Array, activation: Activation
) -> tuple[Array, Array, Array]:
    """Return the normalised `x`, and its float32 mean and unbiased variance.

    The two statistics carry no gradient.
    """
    count = math.prod(x.shape[:-1])
    y, mean, variance = (_normalize if uses_custom_gradients() else _compute_normalization)(
        x, scale.reshape(1, 1, 1, -1), bias.reshape(1, 1, 1, -1), activation
    )
    unbiased = variance.ravel() * (count / max(count - 1, 1))
    return y, lax.stop_gradient(mean.ravel()), lax.stop_gradient(unbiased)


def fold_into_kernel(
    kernel: Any, scale: Any, bias: Any, mean: Any, variance: Any
) -> tuple[Any, Any]:
    """Return the kernel and bias that do the work of a convolution and its BatchNorm."""
    gain = scale * (variance + EPSILON) ** -0.5
    return kernel * gain.reshape(1, 1, 1, -1), bias - mean * gain


def _materialize_array(x: Array) -> Array:
    """On a CPU, compute `x` once; XLA would recompute it for each shape that it is read in."""
    return lax.optimization_barrier(x) if get_platform() == "cpu" else x


def _sum_positions(x: Array) -> Array:
    return x.sum(axis=(0, 1, 2), keepdims=True)


def _compute_normalization(
    x: Array, scale: Array, bias: Array, activation: Activation
) -> tuple[Array, Array, Array]:
    return _forward(x, scale, bias, activation)[0]


def _forward(
    x: Array, scale: Array, bias: Array, activation: Activation
) -> tuple[tuple[Array, Array, Array], tuple[Array, ...]]:
    upcast = x.astype(scale.dtype)
    count = math.prod(x.shape[:-1])
    mean = _sum_positions(upcast) / count
    variance = lax.max(_sum_positions(upcast * upcast) / count - mean * mean, jnp.zeros_like(mean))
    inverse = lax.rsqrt(variance + EPSILON)
    gain = scale * inverse
    shift = bias - mean * gain
    y = upcast * gain + shift
    if activation == "silu":
        y = y * lax.logistic(y)
    elif activation == "relu":
        y = jnp.maximum(y, 0)
    return (_materialize_array(y.astype(x.dtype)), mean, variance), (x, mean, inverse, gain, shift)


def _backward(
    activation: Activation, saved: tuple[Array, ...], cotangents: tuple[Array, Array, Array]
) -> tuple[Array, Array, Array]:
    x, mean, inverse, gain, shift = saved
    x = _materialize_array(x)  # or XLA stores the forward pass's sigmoid for reuse, which is slower
    upcast = x.astype(gain.dtype)
    g = cotangents[0].astype(gain.dtype)
    count = math.prod(x.shape[:-1])
    if activation == "relu":
        g = jnp.where(upcast * gain + shift > 0, g, 0)
    elif activation == "silu":
        y = upcast * gain + shift
        sigmoid = lax.logistic(y)
        g = g * sigmoid * (1 + y * (1 - sigmoid))
    d_bias = _sum_positions(g)
    d_scale = (_sum_positions(g * upcast) - mean * d_bias) * inverse
    slope = -gain * inverse * d_scale / count
    dx = g * gain + upcast * slope - (gain * d_bias / count + mean * slope)
    return _materialize_array(dx.astype(x.dtype)), d_scale, d_bias


_normalize = jax.custom_vjp(_compute_normalization, nondiff_argnums=(3,))
_normalize.defvjp(_forward, _backward)
