"""A detector's network: a backbone, a neck and a head."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import InvalidRngError
from jaxtyping import Array, Float, UInt8

from jaxdet.losses.outputs import STRIDES, Outputs
from jaxdet.models.backbones.csp import Pyramid
from jaxdet.models.parts.heads import DualHead
from jaxdet.models.variable_trees import SMALL_IMAGE_SIZE, Variables

_SMALL_BATCH = jax.ShapeDtypeStruct((1, SMALL_IMAGE_SIZE, SMALL_IMAGE_SIZE, 3), jnp.uint8)


class Network(nn.Module):
    backbone: nn.Module
    neck: nn.Module
    head: nn.Module
    bridge: nn.Module | None = None

    @property
    def needs_nms(self) -> bool:
        return not isinstance(self.head, DualHead)

    def __call__(self, images: UInt8[Array, "batch h w 3"], dtype: Any = jnp.float32) -> Outputs:
        """Compute the outputs for RGB whose sides are multiples of 32, with features in `dtype`."""
        return self.head(self.extract_features(jnp.divide(images, 255).astype(dtype)))

    def extract_features(self, images: Float[Array, "batch h w 3"]) -> Pyramid:
        """Return the head's input, from RGB in 0..1."""
        if images.shape[1] % STRIDES[-1] or images.shape[2] % STRIDES[-1]:
            raise ValueError(f"height and width must divide by {STRIDES[-1]}: {images.shape}")
        x = self.backbone(images)
        return self.neck(self.bridge(x) if self.bridge else x)


def initialize_variables(network: nn.Module, seed: int | Array) -> Variables:
    """Return random variables as NumPy arrays, from a seed or a key.

    jaxdet's layers draw theirs with NumPy, so a network of only those is traced but not compiled.
    """
    variables: Variables = {}
    key = jax.random.key(seed) if isinstance(seed, int) else seed
    jax.eval_shape(lambda images: variables.update(network.init(key, images)), _SMALL_BATCH)
    if all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(variables)):
        return variables
    images = np.zeros(_SMALL_BATCH.shape, np.uint8)
    return jax.tree.map(np.array, jax.jit(lambda images: network.init(key, images))(images))


def compute_variable_shapes(network: Network) -> Variables:
    try:  # without a key, jaxdet's layers draw no values
        return jax.eval_shape(lambda images: network.init({}, images), _SMALL_BATCH)
    except InvalidRngError:
        return jax.eval_shape(partial(network.init, jax.random.key(0)), _SMALL_BATCH)
