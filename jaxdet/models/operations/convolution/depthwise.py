"""The convolution with a group for each channel, and its gradients, for CPUs."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdet.models.operations import fourier
from jaxdet.models.operations.convolution.windows import (
    convolve_native,
    get_padding,
    slice_taps,
)
from jaxdet.runtime.implementations import uses_custom_gradients


def convolve_depthwise(x: Array, kernel: Array, stride: int) -> Array:
    size = len(kernel)
    if size in (3, 5) and stride <= 2:
        return (_depthwise if uses_custom_gradients() else _depthwise_forward)(x, kernel, stride)
    if size % 2 and stride == 1:
        return _convolve_spectral(x, kernel)
    return convolve_native(x, kernel, stride)


def _depthwise_forward(x: Array, kernel: Array, stride: int) -> Array:
    factors = jnp.unstack(kernel.reshape(-1, 1, 1, 1, x.shape[-1]))
    taps = slice_taps(x, kernel, stride)
    first, *rest = (tap * factor for tap, factor in zip(taps, factors, strict=True))
    return sum(rest, first)


def _depthwise_backward(stride: int, saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, kernel = saved

    def add_image(totals: list[Array], image_pair: tuple[Array, Array]) -> tuple[list[Array], None]:
        taps = slice_taps(image_pair[0], kernel, stride)
        return [total + tap * image_pair[1] for total, tap in zip(totals, taps, strict=True)], None

    # An image at a time: XLA would write out each tap's products for the whole batch to sum them.
    totals, _ = lax.scan(
        add_image, [jnp.zeros_like(g[:1])] * len(kernel) ** 2, (x[:, None], g[:, None])
    )
    sums = jnp.stack([total.sum(axis=(0, 1, 2)) for total in totals]).reshape(kernel.shape)
    if stride == 1:
        return _depthwise_forward(g, kernel[::-1, ::-1], 1), sums
    return _compute_strided_depthwise_gradient(g, kernel)[:, : x.shape[1], : x.shape[2]], sums


def _compute_strided_depthwise_gradient(g: Array, kernel: Array) -> Array:
    """Return a depthwise convolution's input gradient at stride 2, by pixel parity."""
    batch, rows, columns, _ = g.shape
    margin = get_padding(kernel)
    taps = slice_taps(g, kernel[:3, :3])

    def convolve_parity(y: int, x: int) -> Array:
        offsets = {
            (r, c): (y + margin - r, x + margin - c) for r, c in np.ndindex(kernel.shape[:2])
        }
        first, *rest = (
            taps[3 * (down // 2 + 1) + across // 2 + 1] * kernel[tap][None, None]
            for tap, (down, across) in offsets.items()
            if down % 2 == across % 2 == 0
        )
        return sum(rest, first)

    pairs = [jnp.stack([convolve_parity(y, 0), convolve_parity(y, 1)], axis=3) for y in (0, 1)]
    return jnp.stack(pairs, axis=2).reshape(batch, 2 * rows, 2 * columns, -1)


def _convolve_spectral(x: Array, kernel: Array) -> Array:
    """Compute a large depthwise convolution as a product of spectra."""
    margin = get_padding(kernel)
    _, height, width, _ = x.shape
    sides = [max(side + margin, len(kernel)) for side in (height, width)]  # nothing wraps around

    def compute_spectrum(maps: Array) -> tuple[Array, ...]:
        map_padding = [
            (0, side - length) for side, length in zip(sides, maps.shape[1:3], strict=True)
        ]
        return jnp.unstack(
            fourier.compute_dft(jnp.pad(maps, [(0, 0), *map_padding, (0, 0)])), axis=2
        )

    a, b = compute_spectrum(x)
    c, d = compute_spectrum(kernel[None, ::-1, ::-1, 0] * math.prod(sides) ** 0.5)
    y = fourier.compute_inverse_dft(jnp.stack([a * c - b * d, a * d + b * c], axis=2), sides[1])
    return y[:, margin : margin + height, margin : margin + width].astype(x.dtype)


_depthwise = jax.custom_vjp(_depthwise_forward, nondiff_argnums=(2,))
_depthwise.defvjp(lambda x, k, s: (_depthwise_forward(x, k, s), (x, k)), _depthwise_backward)
