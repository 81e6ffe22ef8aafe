"""Augmentations that imitate poor footage: greyscale, darkness, fog, rain, blur and compression."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, UInt8, UInt32

from jaxdet.training.config.schema import Augmentation

_BLUR_RADIUS = 2
_BLOCK_SIZE = 8
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_FOG_LEVEL = 200.0
_RAIN_LEVEL = 220.0
_RAIN_STREAK_LENGTH = 14  # pixels


class Degradation(NamedTuple):
    """Per-image degradation parameters. A None field is not compiled, and 0 has no effect.

    Attributes:
        seeds: of the noise and the rain.
        greyscale: 1 to remove colour.
        darkness: the fraction of the light that is lost. Sensor noise grows with it.
        fog: its opacity at the top of the image. It is 30% thinner at the bottom.
        rain: the fraction of pixels that streaks cover.
        blur: the Gaussian's standard deviation, in pixels.
        compression: the quantization step of the lowest frequency of each 8×8 block of luma.
    """

    seeds: UInt32[ArrayLike, " batch"]
    greyscale: Float[ArrayLike, " batch"] | None = None
    darkness: Float[ArrayLike, " batch"] | None = None
    fog: Float[ArrayLike, " batch"] | None = None
    rain: Float[ArrayLike, " batch"] | None = None
    blur: Float[ArrayLike, " batch"] | None = None
    compression: Float[ArrayLike, " batch"] | None = None


def sample_degradation(
    rng: np.random.Generator, batch_size: int, config: Augmentation
) -> Degradation | None:
    """Return None if `config` enables none of the degradations."""

    def sample_strengths(probability: float, low: float, high: float) -> np.ndarray | None:
        if not probability:
            return None
        is_applied = rng.random(batch_size) < probability
        return (is_applied * rng.uniform(low, high, batch_size)).astype(np.float32)

    strengths = (
        sample_strengths(config.greyscale, 1, 1),
        sample_strengths(config.low_light, 0.4, 0.85),
        sample_strengths(config.fog, 0.25, 0.75),
        sample_strengths(config.rain, 0.02, 0.1),
        sample_strengths(config.blur, 0.5, 1.5),
        sample_strengths(config.compression, 8, 32),
    )
    if all(values is None for values in strengths):
        return None
    return Degradation(rng.integers(2**32, size=batch_size, dtype=np.uint32), *strengths)


def degrade_images(
    images: UInt8[Array, "batch height width 3"], degradation: Degradation
) -> UInt8[Array, "batch height width 3"]:
    """Apply the weather, and then the lens, the sensor and the encoder."""
    return jax.vmap(_degrade_image)(images, degradation)


def _degrade_image(image: Array, degradation: Degradation) -> Array:
    seed, greyscale, darkness, fog, rain, blur, compression = jax.tree.map(jnp.asarray, degradation)
    rows, columns = jnp.indices(image.shape[:2], jnp.uint32)
    planes = jnp.moveaxis(image, -1, 0).astype(jnp.float32)
    if rain is not None:
        slanted_columns = columns + rows * (seed % 4) // 8
        offsets = (_hash_uniform(seed, slanted_columns, 0) * _RAIN_STREAK_LENGTH).astype(jnp.uint32)
        segments = (rows + offsets) // _RAIN_STREAK_LENGTH + 1
        is_streak = _hash_uniform(seed, slanted_columns, segments) < rain
        planes += 0.5 * is_streak[None] * (_RAIN_LEVEL - planes)
    if fog is not None:
        planes += (fog * (1 - 0.3 * rows / len(image)))[None] * (_FOG_LEVEL - planes)
    if blur is not None:
        planes = _blur_planes(planes, blur)
    if darkness is not None:
        channels, y, x = jnp.indices(planes.shape, jnp.uint32)
        x = 3 * x + channels  # each channel gets independent noise, as on a colour sensor
        noise = _hash_uniform(seed + 1, x, y) - _hash_uniform(seed + 2, x, y)
        planes = planes * (1 - darkness) + 20 * darkness * noise
    if greyscale is not None:
        planes += greyscale * (_compute_luma(planes)[None] - planes)
    if compression is not None:
        planes += jnp.where(compression > 0, _compute_compression_error(planes, compression), 0)
    return jnp.moveaxis((planes + 0.5).clip(0, 255).astype(jnp.uint8), 0, -1)


def _hash_uniform(seed: Array, x: Array, y: Array | int) -> Array:
    """Return values in [0, 1) by a multiply-xorshift hash, which fuses where Threefry does not."""
    value = seed + x * np.uint32(0x9E3779B1) + y * np.uint32(0x85EBCA77)
    for multiplier in (0x7FEB352D, 0x846CA68B):
        value = (value ^ (value >> 15)) * np.uint32(multiplier)
    return (value >> 8).astype(jnp.float32) / 2**24


def _compute_luma(planes: Array) -> Array:
    red, green, blue = (weight * plane for weight, plane in zip(_LUMA_WEIGHTS, planes, strict=True))
    return red + green + blue


def _blur_planes(planes: Array, deviation: Array) -> Array:
    offsets = np.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1, dtype=np.float32)
    weights = jax.nn.softmax(-0.5 * (offsets / jnp.maximum(deviation, 1e-3)) ** 2)
    _, height, width = planes.shape
    margin = (_BLUR_RADIUS, _BLUR_RADIUS)
    planes = jnp.pad(planes, [(0, 0), margin, margin], mode="edge")
    for axis, length in ((1, height), (2, width)):
        planes = lax.optimization_barrier(planes)  # or XLA recomputes its producer for every tap
        first, *others = (
            weights[index] * lax.slice_in_dim(planes, index, index + length, axis=axis)
            for index in range(len(offsets))
        )
        planes = sum(others, first)
    return planes


def _compute_compression_error(planes: Array, step: Array) -> Array:
    """Return the change to luma from quantizing each block's discrete cosine transform."""
    _, height, width = planes.shape
    frequencies = np.arange(_BLOCK_SIZE)
    basis = np.cos(np.outer(frequencies, frequencies + 0.5) * np.pi / _BLOCK_SIZE)
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    transform = np.kron(basis, basis).astype(np.float32)
    step_factors = 1 + np.add.outer(frequencies, frequencies).reshape(1, -1) / 2
    steps = jnp.maximum(step, 1) * step_factors.astype(np.float32)

    grid = (height // _BLOCK_SIZE, width // _BLOCK_SIZE)
    blocks = _compute_luma(planes).reshape(grid[0], _BLOCK_SIZE, grid[1], _BLOCK_SIZE)
    coefficients = blocks.swapaxes(1, 2).reshape(-1, _BLOCK_SIZE**2) @ transform.T
    errors = (jnp.round(coefficients / steps) * steps - coefficients) @ transform
    return errors.reshape(*grid, _BLOCK_SIZE, _BLOCK_SIZE).swapaxes(1, 2).reshape(1, height, width)
