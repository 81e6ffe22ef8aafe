"""Self-attention over a feature map, and the blocks that contain it."""

import flax.linen as nn
import jax.numpy as jnp

from jaxdet.models.operations.primitives import compute_attention
from jaxdet.models.parts.blocks import Unit, join, narrow_bottleneck
from jaxdet.models.parts.layers import Conv, Conv2d, Features
from jaxdet.models.parts.variables import declare_variable

KEY_CHANNELS = 32
VALUE_CHANNELS = 64
_TINY = 1e-12  # under a sum of squares; the paper's 1e-24 would overflow float32 in the derivatives


class Attention(nn.Module):
    """softmax(QKᵀ/√32)·V over all positions, plus a depthwise convolution of V."""

    channels: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        batch, rows, columns, _ = x.shape
        qkv = Conv(2 * self.channels, linear=True, name="qkv")(x)
        heads = qkv.reshape(batch, rows * columns, -1, 2 * KEY_CHANNELS + VALUE_CHANNELS)
        query, key, value = jnp.split(heads, [KEY_CHANNELS, 2 * KEY_CHANNELS], axis=-1)
        attended = compute_attention(query, key, value).reshape(batch, rows, columns, -1)
        position = Conv(self.channels, 3, depthwise=True, linear=True, name="position")
        attended += position(value.reshape(attended.shape))
        return Conv(self.channels, linear=True, name="project")(attended)


class TSSA(nn.Module):
    """Token statistics self-attention (Wu et al., arXiv:2412.17810), whose cost is linear.

    With w the projected tokens and ŵ the same normalised over tokens, a token belongs to the heads
    by Π = softmax(τ·Σⱼŵⱼ²). Then y = −Π·w/(1 + v), where v is the Π-weighted mean of w².
    """

    channels: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        batch, rows, columns, _ = x.shape
        temperature = declare_variable(self, "temperature", (self.channels // VALUE_CHANNELS,), 1)
        w = Conv2d(self.channels, biased=False, name="tokens")(x).astype(jnp.float32)
        w = w.reshape(batch, rows * columns, len(temperature), -1)
        squares = w**2
        normalized = squares / jnp.maximum(squares.sum(axis=1, keepdims=True), _TINY)
        probabilities = nn.softmax(temperature[None, None] * normalized.sum(axis=-1))[..., None]
        totals = probabilities.sum(axis=1, keepdims=True) + 1e-8
        y = -probabilities * w / (1 + (probabilities * squares).sum(axis=1, keepdims=True) / totals)
        return Conv2d(self.channels, name="project")(y.reshape(*x.shape[:3], -1).astype(x.dtype))


class AttentiveBottleneck(nn.Module):
    """YOLO26's last unit."""

    channels: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        return _apply_attention_unit(
            narrow_bottleneck(self.channels, name="bottleneck")(x), self.channels, Attention, 0
        )


class C2PSA(nn.Module):
    """A cross-stage block whose units are attention and a feed-forward pair, both residual."""

    channels: int
    repeats: int
    attention: Unit = Attention

    @nn.compact
    def __call__(self, x: Features) -> Features:
        hidden = self.channels // 2
        y = Conv(hidden, name="enter")(x)
        for index in range(self.repeats):
            y = _apply_attention_unit(y, hidden, self.attention, index)
        return Conv(self.channels, name="merge")(join(Conv(hidden, name="bypass")(x), y))


def _apply_attention_unit(x: Features, channels: int, attention: Unit, index: int) -> Features:
    x += attention(channels, name=f"attention{index}")(x)
    expanded = Conv(2 * channels, name=f"expand{index}")(x)
    return x + Conv(channels, linear=True, name=f"contract{index}")(expanded)
