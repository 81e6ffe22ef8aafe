"""The 3×3 convolution at stride 1 by Winograd's minimal filtering (arXiv:1509.09308), for CPUs.

A tile of m × m outputs takes (m + 2)² products for each pair of channels, not 9m². Along one axis,
y = Aᵀ[(G·k) ⊙ (Bᵀ·x)], where G and A evaluate polynomials at m + 2 points and B interpolates.
In float32, the error is about 1e-5 of the largest output.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_TILE_SIZES = (4, 5)
_POINTS = (0, 1, -1, 2, -0.5, 0.5)  # and infinity; small reciprocal pairs limit rounding error
_MIN_CHANNELS = 12  # with fewer, the transforms cost what the products save
_MIN_TILE_COUNT = 16  # with fewer, so does the kernel's transform
_MIN_TAP_PRODUCTS = 3_000_000  # a smaller convolution does not repay the longer compilation


def is_faster(x: Array, kernel: Array) -> bool:
    """Return whether to use this algorithm for a dense convolution of `x` at stride 1."""
    size, _, input_count, output_count = kernel.shape
    return (
        size == 3
        and x.dtype == jnp.float32
        and min(input_count, output_count) >= _MIN_CHANNELS
        and x.shape[0] * _count_tiles(x, _select_tile_size(x)) >= _MIN_TILE_COUNT
        and x.size * output_count >= _MIN_TAP_PRODUCTS
    )


def _count_tiles(x: Array, tile_size: int) -> int:
    return math.prod(math.ceil(side / tile_size) for side in x.shape[1:3])


def _select_tile_size(x: Array) -> int:
    return min(_TILE_SIZES, key=lambda size: _count_tiles(x, size) * (size + 2) ** 2)


def _create_vandermonde(tile_size: int, coefficient_count: int) -> np.ndarray:
    """Return the matrix that evaluates a polynomial at the `tile_size` + 2 points."""
    finite_rows = np.vander(_POINTS[: tile_size + 1], coefficient_count, increasing=True)
    return np.vstack([finite_rows, np.eye(coefficient_count)[-1]])


def _create_kernel_transform(tile_size: int) -> np.ndarray:
    """Return G ⊗ G, which applies to a kernel's nine taps."""
    matrix = _create_vandermonde(tile_size, 3)
    return np.kron(matrix, matrix).astype(np.float32)


def _combine_operands(matrix: np.ndarray, operands: Sequence[Array], axis: int) -> Array:
    """Return a linear combination of `operands` for each row of `matrix`, along a new `axis`.

    As one elementwise kernel, this is several times faster than as a matrix product.
    """
    shape = [len(matrix) if index == axis else 1 for index in range(operands[0].ndim + 1)]
    first, *rest = (
        lax.expand_dims(operand, [axis]) * column.reshape(shape)
        for operand, column in zip(operands, matrix.T.astype(np.float32), strict=True)
    )
    # Without the barrier XLA recomputes this inside the next combination, once for each operand.
    return lax.optimization_barrier(sum(rest, first))


def _transform_tiles(x: Array, matrix: np.ndarray, tile_size: int) -> Array:
    """Apply `matrix` along both axes of each tile of `x`, giving (points², tiles, channels).

    Tiles overlap where `matrix` has more than `tile_size` columns.
    """
    point_count, window_size = matrix.shape
    margin = (window_size - tile_size) // 2
    sides = x.shape[1:3]
    padding = [(margin, margin + -side % tile_size) for side in sides]
    x = lax.optimization_barrier(jnp.pad(x, [(0, 0), *padding, (0, 0)]))
    for point_axis, spatial_axis in enumerate((1, 3)):
        last_start = x.shape[spatial_axis] - window_size
        operands = [
            lax.slice_in_dim(x, offset, offset + last_start + 1, tile_size, spatial_axis)
            for offset in range(window_size)
        ]
        x = _combine_operands(matrix, operands, point_axis)
    return x.reshape(point_count**2, -1, x.shape[-1])


def _assemble_tiles(
    products: Array, tile_size: int, batch_size: int, height: int, width: int
) -> Array:
    """Apply Aᵀ along both axes of `products`, and lay the tiles out as feature maps."""
    matrix = _create_vandermonde(tile_size, tile_size).T
    point_count = tile_size + 2
    channel_count = products.shape[-1]
    row_count = math.ceil(height / tile_size)
    y = products.reshape(point_count, point_count, batch_size, row_count, -1, channel_count)
    for point_axis, pixel_axis in ((1, 4), (0, 2)):
        operands = [lax.index_in_dim(y, i, point_axis, keepdims=False) for i in range(point_count)]
        y = _combine_operands(matrix, operands, pixel_axis)
    return y.reshape(batch_size, row_count * tile_size, -1, channel_count)[:, :height, :width]


def compute_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    """Convolve NHWC maps with an HWIO kernel, and return the residuals for `compute_backward`."""
    tile_size = _select_tile_size(x)
    interpolation = np.linalg.inv(_create_vandermonde(tile_size, tile_size + 2))
    tiles = _transform_tiles(x, interpolation.T, tile_size)
    filters = jnp.tensordot(
        _create_kernel_transform(tile_size), kernel.reshape(9, *kernel.shape[2:]), 1
    )
    return _assemble_tiles(tiles @ filters, tile_size, *x.shape[:3]), (tiles, kernel)


def compute_backward(residuals: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    tiles, kernel = residuals
    tile_size = _select_tile_size(gradient)
    input_gradient, _ = compute_forward(gradient, kernel[::-1, ::-1].swapaxes(2, 3))
    product_gradient = _transform_tiles(
        gradient, _create_vandermonde(tile_size, tile_size), tile_size
    )
    filter_gradient = lax.optimization_barrier(jnp.einsum("pti,pto->pio", tiles, product_gradient))
    kernel_gradient = jnp.tensordot(_create_kernel_transform(tile_size).T, filter_gradient, 1)
    return input_gradient, kernel_gradient.reshape(kernel.shape)
