"""The MFD-YOLO paper's multi-scale unit and neck (doi:10.1371/journal.pone.0322115)."""

import itertools

import flax.linen as nn
import jax.numpy as jnp

from jaxdet.models.backbones.csp import Pyramid
from jaxdet.models.operations.primitives import broadcast_channels, convolve_sum, max_pool, upsample
from jaxdet.models.parts.blocks import Unit, join
from jaxdet.models.parts.layers import Conv, Features
from jaxdet.models.parts.variables import create_uniform_initializer, declare_variable


def _split_channels(block: nn.Module, x: Features, layers: list[str]) -> list[Features]:
    """Split the channels of `x` among a block's `layers`: equally, until it is pruned."""
    if block.is_initializing():
        return jnp.split(x, len(layers), axis=-1)
    channel_counts = [block.variables["params"][name]["kernel"].shape[2] for name in layers]
    return jnp.split(x, list(itertools.accumulate(channel_counts[:-1])), axis=-1)


class MGPC(nn.Module):
    """Convolves each quarter of the channels with its own kernel size, then mixes them by 1×1."""

    channels: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        sizes = {f"size{size}": size for size in (1, 3, 5, 7)}
        quarters = zip(sizes, _split_channels(self, x, list(sizes)), strict=True)
        maps = [Conv(self.channels // 4, sizes[name], name=name)(part) for name, part in quarters]
        return Conv(self.channels, name="merge")(join(*maps))


class ADown(nn.Module):
    """YOLOv9's halving (arXiv:2402.13616): after a 2×2 mean, half is convolved and half pooled."""

    channels: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        rows = x[:, 1:] + x[:, :-1]
        x = (rows[:, :, 1:] + rows[:, :, :-1]) / 4
        convolved, pooled = _split_channels(self, x, ["convolved", "pooled"])
        return join(
            Conv(self.channels // 2, 3, 2, name="convolved")(convolved),
            Conv(self.channels // 2, name="pooled")(max_pool(pooled, 3, stride=2)),
        )


class MultiKernelDepthwiseConv(nn.Module):
    """The sum of plain depthwise convolutions of several sizes."""

    sizes: tuple[int, ...] = (5, 7, 9, 11)

    @nn.compact
    def __call__(self, x: Features) -> Features:
        kernels, biases = zip(*(_Depthwise(s, name=f"size{s}")(x) for s in self.sizes), strict=True)
        return convolve_sum(x, kernels) + broadcast_channels(sum(biases)).astype(x.dtype)


class _Depthwise(nn.Module):
    size: int

    @nn.compact
    def __call__(self, x: Features) -> tuple[jnp.ndarray, jnp.ndarray]:
        shape = (self.size, self.size, 1, x.shape[-1])
        initializer = create_uniform_initializer(self.size**2)
        return declare_variable(self, "kernel", shape, initializer), declare_variable(
            self, "bias", shape[3:], initializer
        )


class MFF(nn.Module):
    """Multi-scale feature fusion: three levels, brought to the middle one's stride and mixed."""

    @nn.compact
    def __call__(self, coarse: Features, middle: Features, fine: Features) -> Features:
        channels = middle.shape[-1] // 2
        x = join(
            Conv(channels, name="coarse")(upsample(coarse)),
            Conv(channels, name="middle")(middle),
            ADown(channels, name="fine")(fine),
        )
        return x + Conv(3 * channels, name="merge")(x + MultiKernelDepthwiseConv(name="spread")(x))


class MFDPN(nn.Module):
    """Twice, the levels are fused at stride 16 and diffused back up and down.

    Attributes:
        middle3, middle5: make the blocks between the two rounds, given `name=`.
        out3, out4, out5: make the last blocks. Without `out4`, the fused map is the output.
    """

    middle3: Unit
    middle5: Unit
    out3: Unit
    out4: Unit | None
    out5: Unit

    @nn.compact
    def __call__(self, pyramid: Pyramid) -> Pyramid:
        p3, p4, p5 = pyramid
        p4 = MFF(name="fuse0")(p5, p4, p3)
        up = upsample(p4)
        down = Conv(64, 3, 2, name="down0")(p4)
        p3 = self.middle3(name="middle3")(join(up, p3))
        p5 = self.middle5(name="middle5")(join(down, p5))
        p4 = MFF(name="fuse1")(p5, p4, p3)
        return (
            self.out3(name="out3")(join(up, upsample(p4), p3)),
            self.out4(name="out4")(p4) if self.out4 else p4,
            self.out5(name="out5")(join(down, Conv(64, 3, 2, name="down1")(p4), p5)),
        )
