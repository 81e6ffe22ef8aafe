"""XLA's convolution, and the windows of a padded input that other implementations multiply."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

LAYOUT = ("NHWC", "HWIO", "NHWC")


def convolve_native(x: Array, kernel: Array, stride: int) -> Array:
    padding = [(get_padding(kernel), get_padding(kernel))] * 2
    groups = x.shape[-1] // kernel.shape[2]
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=LAYOUT, feature_group_count=groups
    )


def get_padding(kernel: Array) -> int:
    return (kernel.shape[0] - 1) // 2


def _pad_input(x: Array, kernel: Array) -> Array:
    margin = (get_padding(kernel), get_padding(kernel))
    # Without the barrier XLA pads anew inside every consumer, with a branch for each element.
    return lax.optimization_barrier(jnp.pad(x, [(0, 0), margin, margin, (0, 0)]))


def gather_patches(x: Array, kernel: Array, stride: int) -> Array:
    """Return each output position's window of `x` (im2col), as (positions, window elements)."""
    size = kernel.shape[0]
    padded = _pad_input(x, kernel)
    batch_size, height, width, channel_count = padded.shape
    rows, columns = (jnp.arange(0, side - size + 1, stride) for side in (height, width))
    images, rows, columns, offsets = jnp.ix_(
        jnp.arange(batch_size), rows, columns, jnp.arange(size)
    )
    starts = ((images * height + rows + offsets) * width + columns) * channel_count
    window_rows = lax.gather(  # each row of a window is contiguous
        padded.ravel(),
        lax.optimization_barrier(starts).reshape(-1, 1),
        lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,)),
        slice_sizes=(size * channel_count,),
        mode="promise_in_bounds",
    )
    return lax.optimization_barrier(window_rows).reshape(-1, size * size * channel_count)


def slice_taps(x: Array, kernel: Array, stride: int = 1) -> list[Array]:
    """Return the slice of `x` that each of the kernel's taps multiplies, in row-major order."""
    size = kernel.shape[0]
    padded = _pad_input(x, kernel)
    batch, rows, columns, channels = padded.shape
    return [
        lax.slice(
            padded,
            (0, row, column, 0),
            (batch, rows - size + row + 1, columns - size + column + 1, channels),
            (1, stride, stride, 1),
        )
        for row, column in np.ndindex(size, size)
    ]
