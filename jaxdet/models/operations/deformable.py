"""The sampling in a deformable convolution."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def sample_taps(
    x: Float[Array, "batch h w c"],
    offsets: Float[Array, "batch h w 18"],
    masks: Float[Array, "batch h w 9"],
) -> Float[Array, "batch h w 9*c"]:
    """Return μₖ·x(p + pₖ + Δₖ) for the nine taps of a 3×3 kernel.

    Sampling is bilinear, and gives zero outside the feature map.

    Taps are in row-major order, and `offsets` holds a pair (Δy, Δx) for each.
    """
    batch, height, width, channels = x.shape
    rows, columns, down, across = np.indices((height, width, 3, 3)).reshape(4, 1, -1)
    dy, dx = jnp.unstack(offsets.astype(jnp.float32).reshape(batch, -1, 2), axis=-1)
    corners = [
        (row * width + column, row_weight * column_weight * masks.reshape(batch, -1))
        for row, row_weight in _find_neighbours(dy + (rows + down - 1), height)
        for column, column_weight in _find_neighbours(dx + (columns + across - 1), width)
    ]
    cells, probabilities = (jnp.stack(parts, axis=-1) for parts in zip(*corners, strict=True))
    flat = x.reshape(batch, -1, channels)
    values = jnp.take_along_axis(flat, cells.reshape(batch, -1, 1), axis=1, mode="clip")
    # XLA's CPU back end is several times slower at the same sum if it is not a matrix product.
    blended = jnp.matmul(
        probabilities.astype(x.dtype)[:, :, None], values.reshape(*cells.shape, channels)
    )
    return blended.reshape(batch, height, width, -1)


def _find_neighbours(position: Array, length: int) -> list[tuple[Array, Array]]:
    """Return the two cells that a position lies between, and their weights; 0 outside the map."""
    lower = jnp.floor(position)
    return [
        (cell.clip(0, length - 1).astype(int), jnp.where((cell >= 0) & (cell < length), weight, 0))
        for cell, weight in [(lower, 1 + lower - position), (lower + 1, position - lower)]
    ]
