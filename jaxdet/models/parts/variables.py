"""Creating a layer's variables. NumPy draws the values, so making a model compiles nothing."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

Initializer = float | Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
"""A constant, or a way to draw values of a shape."""


def create_uniform_initializer(fan_in: int) -> Initializer:
    return lambda rng, shape: rng.uniform(-1, 1, shape) / math.sqrt(fan_in)


def create_normal_initializer(deviation: float) -> Initializer:
    return lambda rng, shape: rng.normal(0, deviation, shape)


def declare_variable(
    layer: nn.Module,
    name: str,
    shape: tuple[int, ...],
    initializer: Initializer,
    collection: str = "params",
) -> Any:
    """Declare a variable. Unlike `Module.param`, this accepts a stored value of any shape.

    Initialised without a key, a layer has only its shapes, which is enough to count it.
    """

    def create_value() -> Any:
        if not layer.has_rng("params"):  # tracing is slow, and NumPy would fill large kernels
            return np.zeros(shape, np.float32) if len(shape) == 1 else jnp.zeros(shape)
        if not callable(initializer):
            return np.full(shape, initializer, np.float32)
        with jax.ensure_compile_time_eval():
            seed = np.asarray(jax.random.key_data(layer.make_rng("params")))
        return initializer(np.random.default_rng(seed), shape).astype(np.float32)

    return layer.variable(collection, name, create_value).value


def declare_kernel(
    layer: nn.Module, size: int, inputs: int, outputs: int, initializer: Initializer | None
) -> Any:
    """Declare a kernel. Unless `initializer` is given, it is uniform in ±1/√fan-in."""
    shape = (size, size, inputs, outputs)
    return declare_variable(
        layer, "kernel", shape, initializer or create_uniform_initializer(size * size * inputs)
    )
