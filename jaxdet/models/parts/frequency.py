"""SFEAF, the offshore paper's unit of edges and frequencies (doi:10.1371/journal.pone.0335891)."""

import flax.linen as nn
import numpy as np

from jaxdet.models.operations import fourier
from jaxdet.models.operations.primitives import convolve
from jaxdet.models.parts.layers import Conv, Features

_SCHARR = np.array([[3, 0, -3], [10, 0, -10], [3, 0, -3]], np.float32)
_EDGES = ((_SCHARR + _SCHARR.T) / 2)[..., None, None]


class SpatialFrequency(nn.Module):
    """The sum of a branch on Scharr edges and a branch that convolves the spectrum, mixed.

    The paper speaks of the gradient's magnitude. As in the module that it describes, this takes
    the signed mean of the two directions. The Scharr kernels are constants.
    """

    channels: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        batch, rows, columns, channels = x.shape
        edges = convolve(x, _EDGES.repeat(channels, axis=-1))
        spatial = Conv(self.channels, name="spatial")(Conv(self.channels, name="edges")(edges) + x)

        # Each channel's real and imaginary parts are neighbouring channels.
        spectrum = (
            fourier.compute_dft(x).transpose(0, 1, 3, 4, 2).reshape(batch, rows, -1, 2 * channels)
        )
        spectrum = Conv(2 * self.channels, 3, name="spectrum")(spectrum.astype(x.dtype))
        spectrum = spectrum.reshape(*spectrum.shape[:3], -1, 2).transpose(0, 1, 4, 2, 3)
        restored = fourier.compute_inverse_dft(spectrum, columns).astype(x.dtype)
        return Conv(self.channels, name="merge")(
            spatial + Conv(self.channels, 3, name="restore")(restored)
        )
