"""The layers that own weights.

A layer's `width` is used only to create its weights. Once they exist the layer takes its shape
from them, so a pruned model, or one with BatchNorm folded away, is the same code.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxdet.models.operations.batch_norm import Activation, fold_into_kernel, normalize_batch
from jaxdet.models.operations.primitives import broadcast_channels, convolve
from jaxdet.models.parts import variables
from jaxdet.models.parts.variables import Initializer, create_uniform_initializer, declare_variable

Features = Float[Array, "batch height width channels"]


def is_training(module: nn.Module) -> bool:
    """Return the mode for a stock layer inside a block, such as `nn.Dropout` or `nn.BatchNorm`."""
    return module.is_mutable_collection("batch_stats") and not module.is_initializing()


class Conv(nn.Module):
    """A bias-free convolution, BatchNorm and, unless `linear`, SiLU or `relu`.

    When the collection `batch_stats` is mutable, the layer normalises by the batch and leaves
    that batch's mean and unbiased variance there; keeping a running average is the trainer's job.
    """

    width: int
    size: int = 1
    stride: int = 1
    depthwise: bool = False
    linear: bool = False
    relu: bool = False

    @nn.compact
    def __call__(self, x: Features) -> Features:
        inputs = 1 if self.depthwise else x.shape[-1]
        channel_shape = (self.width,)
        kernel = variables.declare_kernel(self, self.size, inputs, self.width, None)
        bias = declare_variable(self, "bias", channel_shape, 0)
        if self.is_initializing() or self.has_variable("params", "scale"):
            scale = declare_variable(self, "scale", channel_shape, 1)
            mean = declare_variable(self, "mean", channel_shape, 0, "batch_stats")
            variance = declare_variable(self, "variance", channel_shape, 1, "batch_stats")
            if self.is_initializing():  # only the shapes matter
                return convolve(x, kernel, self.stride)
            if self.is_mutable_collection("batch_stats"):
                return self._normalize_batch(convolve(x, kernel, self.stride), scale, bias)
            kernel, bias = fold_into_kernel(kernel, scale, bias, mean, variance)
        x = convolve(x, kernel, self.stride) + broadcast_channels(bias).astype(x.dtype)
        return x if self.linear else nn.relu(x) if self.relu else nn.silu(x)

    def _normalize_batch(self, x: Features, scale: Array, bias: Array) -> Features:
        activation: Activation = None if self.linear else "relu" if self.relu else "silu"
        x, mean, variance = normalize_batch(x, scale, bias, activation)
        self.put_variable("batch_stats", "mean", mean)
        self.put_variable("batch_stats", "variance", variance)
        return x


class Conv2d(nn.Module):
    """A convolution with no normalization or activation.

    By default, it is initialized in ±1/√fan-in.
    """

    width: int
    size: int = 1
    biased: bool = True
    kernel_initializer: Initializer | None = None
    bias_initializer: Initializer | None = None

    @nn.compact
    def __call__(self, x: Features) -> Features:
        y = convolve(
            x,
            variables.declare_kernel(
                self, self.size, x.shape[-1], self.width, self.kernel_initializer
            ),
        )
        if not self.biased:
            return y
        initializer = (
            create_uniform_initializer(self.size**2 * x.shape[-1])
            if self.bias_initializer is None
            else self.bias_initializer
        )
        bias = declare_variable(self, "bias", (self.width,), initializer)
        return y + broadcast_channels(bias).astype(y.dtype)


class Logits(nn.Module):
    """A head's last 1×1 convolution, with a bias that starts at `prior`. Its output is float32."""

    width: int
    prior: float

    @nn.compact
    def __call__(self, x: Features) -> Features:
        y = convolve(x, variables.declare_kernel(self, 1, x.shape[-1], self.width, None))
        return y.astype(jnp.float32) + broadcast_channels(
            declare_variable(self, "bias", (self.width,), self.prior)
        )


class GroupNorm(nn.Module):
    """Normalises each image over its positions and groups of channels (arXiv:1803.08494)."""

    groups: int = 16
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Features) -> Features:
        batch, _, _, width = x.shape

        def compute_group_mean(values: Features) -> Features:
            grouped = values.mean(axis=(1, 2)).reshape(batch, self.groups, -1).mean(axis=-1)
            return grouped.repeat(width // self.groups, axis=1)[:, None, None]

        centred = x.astype(jnp.float32) - compute_group_mean(x.astype(jnp.float32))
        normalized = centred * lax.rsqrt(compute_group_mean(centred**2) + self.epsilon)
        return _apply_affine(self, normalized).astype(x.dtype)


class LayerNorm(nn.Module):
    """Normalises each position over its channels."""

    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, x: Features) -> Features:
        centred = x.astype(jnp.float32) - x.mean(-1, jnp.float32, keepdims=True)
        variance = (centred**2).mean(-1, keepdims=True)
        return _apply_affine(self, centred * lax.rsqrt(variance + self.epsilon)).astype(x.dtype)


def _apply_affine(layer: nn.Module, x: Features) -> Features:
    scale = declare_variable(layer, "scale", x.shape[3:], 1)
    bias = declare_variable(layer, "bias", x.shape[3:], 0)
    return x * broadcast_channels(scale) + broadcast_channels(bias)
