"""DINOv2's ViT-S/14 (Oquab et al., arXiv:2304.07193), and the names of its published tensors."""

import re

import cv2
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdet.models.backbones.csp import Pyramid, standardize_images
from jaxdet.models.operations.primitives import broadcast_channels, compute_attention, upsample
from jaxdet.models.parts.layers import Conv, Conv2d, Features, LayerNorm
from jaxdet.models.parts.variables import create_normal_initializer, declare_variable

PATCH = 14
STRIDE = 16
GRID = 37
WIDTH = 384
HEADS = 6
BLOCKS = 12


class TransformerBlock(nn.Module):
    """Takes tokens as one row of a feature map."""

    @nn.compact
    def __call__(self, x: Features) -> Features:
        def apply_layer_scale(y: Features, name: str) -> Features:
            return y * broadcast_channels(declare_variable(self, name, (WIDTH,), 1)).astype(y.dtype)

        y = LayerNorm(name="norm1")(x)
        heads = (
            Conv2d(WIDTH, name=name)(y).reshape(y.shape[0], -1, HEADS, WIDTH // HEADS)
            for name in ("query", "key", "value")
        )
        # The weights of every pair of tokens are too large to keep for the backward pass.
        y = jax.checkpoint(compute_attention)(*heads).reshape(x.shape)
        x += apply_layer_scale(Conv2d(WIDTH, name="project")(y), "gain1")
        y = Conv2d(4 * WIDTH, name="fc1")(LayerNorm(name="norm2")(x))
        return x + apply_layer_scale(
            Conv2d(WIDTH, name="fc2")(nn.gelu(y, approximate=False)), "gain2"
        )


class Dinov2(nn.Module):
    """Shrinks the image by 14/16, so that its tokens are a map at stride 16."""

    @nn.compact
    def __call__(self, x: Features) -> Features:
        batch = x.shape[0]
        rows = x.shape[1] // STRIDE
        columns = x.shape[2] // STRIDE
        x = _resize_features(standardize_images(x), rows * PATCH, columns * PATCH, cv2.INTER_LINEAR)
        patches = x.reshape(batch, rows, PATCH, columns, -1).swapaxes(2, 3)
        x = Conv2d(WIDTH, name="patches")(patches.reshape(batch, 1, rows * columns, -1))

        token = declare_variable(self, "token", (1, 1, WIDTH), create_normal_initializer(0.02))
        positions = declare_variable(
            self, "positions", (1, 1 + GRID**2, WIDTH), create_normal_initializer(0.02)
        )
        grid = _resize_features(
            positions[:, 1:].reshape(1, GRID, GRID, -1), rows, columns, cv2.INTER_CUBIC
        )
        token = jnp.broadcast_to(token + positions[:, :1], (batch, 1, 1, WIDTH))
        x = jnp.concatenate([token, x + grid.reshape(1, 1, -1, WIDTH)], axis=2, dtype=x.dtype)
        for index in range(BLOCKS):
            x = TransformerBlock(name=f"block{index}")(x)
        return LayerNorm(name="norm")(x)[:, :, 1:].reshape(batch, rows, columns, WIDTH)


class TokenPyramid(nn.Module):
    """Three levels from one map at stride 16."""

    @nn.compact
    def __call__(self, x: Features) -> Pyramid:
        p3 = Conv(128, name="p3")(upsample(x))
        p4 = Conv(128, name="p4")(x)
        return p3, p4, Conv(256, 3, 2, name="p5")(x)


def _resize_features(x: Features, rows: int, columns: int, method: int) -> Features:
    """Resize with the kernels of OpenCV and PyTorch. JAX's cubic kernel differs."""

    def create_resize_matrix(before: int, after: int) -> Float[Array, "after before"]:
        return jnp.asarray(
            cv2.resize(np.eye(before), (before, after), interpolation=method), x.dtype
        )

    down = create_resize_matrix(x.shape[1], rows)
    across = create_resize_matrix(x.shape[2], columns)
    return jnp.matmul(
        across, jnp.matmul(down, x.reshape(*x.shape[:2], -1)).reshape(-1, rows, *x.shape[2:])
    )


def get_transformers_name(path: tuple[str, ...]) -> str:
    """Return the transformers library's name for one of the backbone's variables."""
    name = ".".join(path)
    for pattern, replacement in _NAMES:
        name = re.sub(pattern, replacement, name)
    return name


_NAMES = (
    (r"^token", "embeddings.cls_token"),
    (r"^positions", "embeddings.position_embeddings"),
    (r"^patches", "embeddings.patch_embeddings.projection"),
    (r"^norm", "layernorm"),
    (r"^block(\d+)", r"encoder.layer.\1"),
    (r"(query|key|value)", r"attention.attention.\1"),
    (r"project\.", "attention.output.dense."),
    (r"(fc\d)", r"mlp.\1"),
    (r"(kernel|scale)$", "weight"),
    (r"gain(\d)", r"layer_scale\1.lambda1"),
)
