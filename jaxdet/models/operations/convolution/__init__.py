"""The convolution: XLA's own, and equivalent implementations that its CPU back end runs faster.

That back end is quick at matrix products and at forward convolutions, and slow at grouped
convolutions and at most convolutions' gradients. The custom gradients here are ordinary JAX code,
so `jvp(grad(f))` works through them.
"""

from jax import Array

from jaxdet.models.operations.convolution.dense import convolve_dense
from jaxdet.models.operations.convolution.depthwise import convolve_depthwise
from jaxdet.models.operations.convolution.windows import convolve_native

__all__ = ["convolve_native", "convolve_on_cpu"]


def convolve_on_cpu(x: Array, kernel: Array, stride: int) -> Array:
    _, _, inputs_per_group, output_count = kernel.shape
    if inputs_per_group == x.shape[-1]:
        return convolve_dense(x, kernel, stride)
    if inputs_per_group == 1 and output_count == x.shape[-1]:
        return convolve_depthwise(x, kernel, stride)
    return convolve_native(x, kernel, stride)
