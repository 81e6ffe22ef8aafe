"""The convolution with one group, and its gradients, for CPUs."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdet.models.operations.convolution import winograd
from jaxdet.models.operations.convolution.windows import (
    LAYOUT,
    convolve_native,
    gather_patches,
    slice_taps,
)
from jaxdet.runtime.implementations import uses_custom_gradients

_BLOCK_SIZE = 512  # positions in one matrix product of a kernel gradient, so that it stays in cache
_MIN_POSITIONS = 1000  # with fewer, XLA's own kernel gradient is as fast
_MIN_CHANNEL_PAIRS = 2048  # likewise, for a 3×3 kernel at stride 1
_IMAGE_CHANNELS = 3


def convolve_dense(x: Array, kernel: Array, stride: int) -> Array:
    if not uses_custom_gradients():
        return _dense_forward(x, kernel, stride)
    if (len(kernel), stride) == (6, 2) and x.shape[1] % 2 == x.shape[2] % 2 == 0:
        return convolve_dense(_fold_blocks(x), _fold_kernel_blocks(kernel), 1)
    if stride == 1 and winograd.is_faster(x, kernel):
        return convolve_winograd(x, kernel)
    return _dense(x, kernel, stride)


def _fold_blocks(x: Array) -> Array:
    """Move each 2×2 block of positions into the channels."""
    batch_size, height, width, _ = x.shape
    blocks = x.reshape(batch_size, height // 2, 2, width // 2, -1).swapaxes(2, 3)
    return blocks.reshape(batch_size, height // 2, width // 2, -1)


def _fold_kernel_blocks(kernel: Array) -> Array:
    """Return the 3×3 kernel that does to `_fold_blocks(x)` what a 6×6/2 kernel does to `x`."""
    return kernel.reshape(3, 2, 3, -1).swapaxes(1, 2).reshape(3, 3, -1, kernel.shape[-1])


def _dense_forward(x: Array, kernel: Array, stride: int) -> Array:
    if kernel.shape[0] == stride == 1:
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    return convolve_native(x, kernel, stride)


def _dense_training_forward(
    x: Array, kernel: Array, stride: int
) -> tuple[Array, tuple[Array, Array]]:
    is_stem = kernel.shape[:3] == (3, 3, _IMAGE_CHANNELS)
    return (_convolve_image if is_stem else _dense_forward)(x, kernel, stride), (x, kernel)


def _convolve_image(x: Array, kernel: Array, stride: int) -> Array:
    """Convolve in one elementwise kernel, since three channels are too few for a matrix product."""
    factors = jnp.unstack(kernel.reshape(-1, 1, 1, 1, kernel.shape[-1]))
    planes = (
        lax.slice_in_dim(tap, channel, channel + 1, axis=3)
        for tap in slice_taps(x, kernel, stride)
        for channel in range(_IMAGE_CHANNELS)
    )
    first, *rest = (plane * factor for plane, factor in zip(planes, factors, strict=True))
    return lax.optimization_barrier(sum(rest, first))


def _dense_backward(stride: int, saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, kernel = saved
    size, _, inputs, outputs = kernel.shape
    if (size, stride) == (3, 2) and x.shape[1:3] == (2 * g.shape[1], 2 * g.shape[2]):
        dx = _compute_strided_input_gradient(g, kernel)
    else:
        (dx,) = jax.linear_transpose(lambda x: _dense_forward(x, kernel, stride), x)(g)
    is_wide = size == 1 or (size == 3 and inputs * outputs >= _MIN_CHANNEL_PAIRS)
    uses_products = is_wide or (size, stride) == (3, 2) or inputs == _IMAGE_CHANNELS
    if uses_products and math.prod(g.shape[:3]) >= _MIN_POSITIONS:
        return dx, _compute_kernel_gradient(x, kernel, stride, g)
    return dx, jax.linear_transpose(lambda k: _dense_forward(x, k, stride), kernel)(g)[0]


def _compute_strided_input_gradient(g: Array, kernel: Array) -> Array:
    """Compute a 3×3/2 convolution's input gradient with one convolution for each pixel parity.

    XLA would convolve a gradient that is three quarters zeros.
    """
    batch, rows, columns, _ = g.shape
    taps_by_parity = (slice(1, 2), slice(None, None, -2))

    def convolve_parity(y: int, x: int) -> Array:
        taps = kernel[taps_by_parity[y], taps_by_parity[x]].swapaxes(2, 3)
        padding = [(0, y), (0, x)]
        return lax.conv_general_dilated(g, taps, (1, 1), padding, dimension_numbers=LAYOUT)

    lines = [jnp.concatenate([convolve_parity(y, x) for x in (0, 1)], axis=-1) for y in (0, 1)]
    # A concatenation that is fused into its consumer is several times slower.
    interleaved = lax.optimization_barrier(jnp.stack(lines, axis=2))
    return interleaved.reshape(batch, 2 * rows, 2 * columns, -1)


def _compute_kernel_gradient(x: Array, kernel: Array, stride: int, g: Array) -> Array:
    """Compute the kernel's gradient as a sum of matrix products over blocks of positions."""
    positions = math.prod(g.shape[:3])
    block_size = max(size for size in range(1, _BLOCK_SIZE + 1) if positions % size == 0)

    def split_blocks(array: Array) -> Array:
        return array.reshape(-1, block_size, array.shape[-1])

    patches = x if kernel.shape[0] == stride == 1 else gather_patches(x, kernel, stride)
    products = jnp.einsum("npi,npo->nio", split_blocks(patches), split_blocks(g))
    # Without the barrier XLA fuses the sum into the product, which then takes a slower kernel.
    return lax.optimization_barrier(products).sum(axis=0).reshape(kernel.shape)


_dense = jax.custom_vjp(_dense_forward, nondiff_argnums=(2,))
_dense.defvjp(_dense_training_forward, _dense_backward)
# Only a differentiated call uses Winograd's algorithm, since only training repays its compilation.
convolve_winograd = jax.custom_vjp(lambda x, kernel: convolve_native(x, kernel, 1))
convolve_winograd.defvjp(winograd.compute_forward, winograd.compute_backward)
