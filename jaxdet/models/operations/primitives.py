"""The array operations that layers are made of, each with one meaning.

By default each is XLA's native operation, which is what accelerators, counting and graph
analysis need. Inside `select_implementations("cpu")` they trace to equivalents that XLA's CPU back
end runs faster, and inside `select_implementations("onnx")` to what exports best.
"""

import functools
import operator
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jaxtyping import Array, ArrayLike, Float

from jaxdet.models.operations import convolution
from jaxdet.runtime.implementations import get_platform

upsample_p = Primitive("jaxdet_upsample")
"""Stands for ONNX's Resize, of an NCHW map. It can be traced and exported, and not run."""
upsample_p.def_abstract_eval(
    lambda x: x.update(shape=(*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]))
)
average_pool_p = Primitive("jaxdet_average_pool")
"""Stands likewise for GlobalAveragePool."""
average_pool_p.def_abstract_eval(lambda x: x.update(shape=(*x.shape[:2], 1, 1)))


def convolve(
    x: Float[Array, "batch h w inputs"],
    kernel: Float[ArrayLike, "k k per_group outputs"],
    stride: int = 1,
) -> Float[Array, "batch rows columns outputs"]:
    """Convolve in the dtype of `x`, padding by ⌊(k − 1)/2⌋ on every side.

    XLA's SAME padding would be lopsided at stride 2. The kernel's shape implies the groups.
    """
    implementation = (
        convolution.convolve_on_cpu if get_platform() == "cpu" else convolution.convolve_native
    )
    return implementation(x, jnp.asarray(kernel, x.dtype), stride)


def convolve_sum(
    x: Float[Array, "batch h w c"], kernels: Sequence[Float[Array | np.ndarray, "_ _ 1 c"]]
) -> Float[Array, "batch h w c"]:
    """Sum depthwise convolutions of odd sizes. For a device, their kernels are added first."""
    if get_platform() is None:
        return functools.reduce(operator.add, (convolve(x, kernel) for kernel in kernels))
    size = max(map(len, kernels))
    padded = (jnp.pad(k, [((size - len(k)) // 2,) * 2] * 2 + [(0, 0)] * 2) for k in kernels)
    return convolve(x, functools.reduce(operator.add, padded))


def broadcast_channels(values: Float[ArrayLike, " c"]) -> Float[Array, "1 1 1 c"]:
    return lax.expand_dims(values, (0, 1, 2))


def compute_attention(
    query: Float[Array, "batch tokens heads keys"],
    key: Float[Array, "batch tokens heads keys"],
    value: Float[Array, "batch tokens heads values"],
) -> Float[Array, "batch tokens heads values"]:
    """Compute softmax(QKᵀ/√d)·V for each head, with the softmax in float32."""
    query = (query * query.shape[-1] ** -0.5).swapaxes(1, 2)
    logits = jnp.matmul(query, key.transpose(0, 2, 3, 1), preferred_element_type=jnp.float32)
    if get_platform() != "cpu":
        weights = nn.softmax(logits).astype(value.dtype)
        return jnp.matmul(weights, value.swapaxes(1, 2)).swapaxes(1, 2)
    # Normalizing the output saves a pass over the weights of every pair of tokens.
    weights = jnp.exp(logits - lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
    output = jnp.matmul(weights, value.swapaxes(1, 2)) / weights.sum(axis=-1, keepdims=True)
    return output.astype(value.dtype).swapaxes(1, 2)


def max_pool(
    x: Float[Array, "batch h w c"], size: int, stride: int = 1
) -> Float[Array, "batch rows columns c"]:
    """Take the maximum over odd-sized windows.

    At stride 2, odd sides make the padding symmetric.
    """
    passes = [((size, size), (stride, stride))]
    if get_platform() == "cpu":
        passes = [((size, 1), (stride, 1)), ((1, size), (1, stride))]
    for window, strides in passes:
        x = nn.max_pool(x, window_shape=window, strides=strides, padding="SAME")
    return x


def average_pool(x: Float[Array, "batch h w c"]) -> Float[Array, "batch 1 1 c"]:
    if get_platform() == "onnx":
        return average_pool_p.bind(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
    return x.mean(axis=(1, 2), keepdims=True)


def concatenate_cells(
    maps: Sequence[Float[Array, "batch _ _ c"]],
) -> Float[Array, "batch cells c"]:
    """List the cells of each map in turn, row by row."""
    if get_platform() == "onnx":  # in NCHW, so that a bias folds into the convolution before it
        planes = [x.transpose(0, 3, 1, 2) for x in maps]
        lines = [x.reshape(*x.shape[:2], x.shape[2] * x.shape[3]) for x in planes]
        return jnp.concatenate(lines, axis=2).swapaxes(1, 2)
    lines = [x.reshape(x.shape[0], x.shape[1] * x.shape[2], x.shape[3]) for x in maps]
    return jnp.concatenate(lines, axis=1)


def upsample(x: Float[Array, "batch h w c"]) -> Float[Array, "batch 2*h 2*w c"]:
    """Upsample by 2, with nearest-neighbour interpolation."""
    if get_platform() == "onnx":
        return upsample_p.bind(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
    batch, height, width, channels = x.shape
    repeated = jnp.broadcast_to(x[:, :, None, :, None], (batch, height, 2, width, 2, channels))
    return repeated.reshape(batch, 2 * height, 2 * width, channels)
