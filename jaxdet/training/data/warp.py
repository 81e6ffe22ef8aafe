"""Augmentation's pixels: mosaic, affine, flip and colour as one inverse warp on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, UInt8, UInt32

from jaxdet.core.letterbox import GREY


class Warp(NamedTuple):
    """A batch's warp parameters. Four tiles meet at the origin of a plane that each output samples.

    Attributes:
        image_indices: the tiles' indices: upper left, upper right, lower left, lower right.
        sizes: the tiles' widths and heights; 0 for an empty tile.
        to_plane: the affine map from an output's x, y, 1 to the plane.
        colour: the hue's shift in turns, then the factors of saturation, value and contrast.
        occlusions: the corners of a rectangle of the output that is painted grey.
    """

    image_indices: Int[ArrayLike, "batch 4"]
    sizes: Float[ArrayLike, "batch 4 2"]
    to_plane: Float[ArrayLike, "batch 2 3"]
    colour: Float[ArrayLike, "batch 4"]
    occlusions: Float[ArrayLike, "batch 4"]


def render_warp(
    pixels: UInt32[Array, "*each n side side"], warp: Warp
) -> UInt8[Array, "batch side side 3"]:
    """Render a batch.

    `pixels` holds each image at its slot's top left, one word a pixel with red lowest.

    It is the set that `warp.image_indices` indexes, or each output's four tiles.
    """
    indices, *parameters = map(jnp.asarray, warp)
    if pixels.ndim == 3:  # so that a flat index into one output's tiles fits in 32 bits
        pixels = pixels.at[indices].get(mode="promise_in_bounds")
    words = jax.vmap(_render_image)(lax.optimization_barrier(pixels), *parameters)
    # Whole pixels are made first and then unpacked, or XLA would sample anew for each channel.
    return lax.bitcast_convert_type(lax.optimization_barrier(words), jnp.uint8)[..., :3]


def _render_image(
    pixels: Array, sizes: Array, to_plane: Array, colour: Array, occlusion: Array
) -> Array:
    rows, columns = jnp.indices(pixels.shape[1:], jnp.float32) + 0.5
    x, y = (a * columns + b * rows + c for a, b, c in to_plane)
    left = x < 0
    above = y < 0

    def select_by_tile(values: Array) -> Array:
        upper = jnp.where(left, values[0], values[1])
        lower = jnp.where(left, values[2], values[3])
        return jnp.where(above, upper, lower)

    tile = select_by_tile(jnp.arange(4))
    width = select_by_tile(sizes[:, 0])
    height = select_by_tile(sizes[:, 1])
    x, y = x + left * width, y + above * height
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    inside &= (
        (columns < occlusion[0])
        | (rows < occlusion[1])
        | (columns > occlusion[2])
        | (rows > occlusion[3])
    )

    channels = [jnp.zeros_like(x)] * 3
    for row, row_weight in _find_neighbours(y, height):
        for column, column_weight in _find_neighbours(x, width):
            indices = (tile * pixels.shape[1] + row) * pixels.shape[2] + column
            words = (
                pixels.ravel()
                .at[indices]
                .get(mode="promise_in_bounds", wrap_negative_indices=False)
            )
            fraction = row_weight * column_weight
            channels = [c + fraction * ((words >> 8 * i) & 255) for i, c in enumerate(channels)]
    red, green, blue = (jnp.where(inside, channel, GREY) for channel in channels)
    red, green, blue = (
        (c + 0.5).astype(jnp.int32) for c in _adjust_colours(red, green, blue, colour)
    )
    return red | green << 8 | blue << 16


def _find_neighbours(position: Array, length: Array) -> list[tuple[Array, Array]]:
    """Return the two pixels that bilinear sampling blends along one axis, and their weights."""
    lower = jnp.floor(position - 0.5)
    fraction = position - 0.5 - lower
    first, second = (jnp.maximum(jnp.minimum(lower + i, length - 1), 0) for i in (0, 1))
    return [(first.astype(int), 1 - fraction), (second.astype(int), fraction)]


def _adjust_colours(red: Array, green: Array, blue: Array, colour: Array) -> list[Array]:
    """Convert to hue, saturation and value, apply `colour`, and convert back."""
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    sixths = jnp.where(
        value == red,
        green - blue,
        jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / jnp.maximum(chroma, 1e-6)
    saturation = jnp.minimum(colour[1] * chroma / jnp.maximum(value, 1e-6), 1)
    value = jnp.minimum(colour[2] * value, 255)

    def compute_channel(offset: int) -> Array:
        angle = sixths + 6 * colour[0] + offset
        angle -= 6 * jnp.floor(angle / 6)
        level = value * (1 - saturation * jnp.clip(jnp.minimum(angle, 4 - angle), 0, 1))
        return jnp.clip(level + (colour[3] - 1) * (level - 127.5), 0, 255)

    return [compute_channel(5), compute_channel(3), compute_channel(1)]
