"""The blocks that backbones and necks are assembled from."""

from collections.abc import Callable
from functools import partial

import flax.linen as nn
import jax.numpy as jnp

from jaxdet.models.operations.primitives import max_pool
from jaxdet.models.parts.layers import Conv, Features

Unit = Callable[..., nn.Module]
"""Makes a block's inner unit, given a channel count and `name=`."""


def join(*maps: Features) -> Features:
    return jnp.concatenate(maps, axis=-1)


class Bottleneck(nn.Module):
    """Two Convs. If given, `second` creates a unit that replaces the last."""

    channels: int
    expansion: float = 1.0
    first_size: int = 3
    residual: bool = True
    second: Unit | None = None

    @nn.compact
    def __call__(self, x: Features) -> Features:
        y = Conv(int(self.channels * self.expansion), self.first_size, name="first")(x)
        y = (self.second or partial(Conv, size=3))(self.channels, name="second")(y)
        return x + y if self.residual else y


class C2f(nn.Module):
    """A cross-stage block that merges every unit's output. With YOLO11's units it is C3k2.

    The two halves have a convolution each rather than one that is split. The function is the
    same, and each half can be pruned to its own channel count.
    """

    channels: int
    unit: Unit
    repeats: int
    expansion: float = 0.5

    @nn.compact
    def __call__(self, x: Features) -> Features:
        hidden = int(self.channels * self.expansion)
        maps = [Conv(hidden, name="bypass")(x), Conv(hidden, name="enter")(x)]
        for index in range(self.repeats):
            maps.append(self.unit(hidden, name=f"unit{index}")(maps[-1]))
        return Conv(self.channels, name="merge")(join(*maps))


class C3(nn.Module):
    """A cross-stage block that merges only its last unit's output."""

    channels: int
    unit: Unit
    repeats: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        hidden = self.channels // 2
        y = Conv(hidden, name="enter")(x)
        for index in range(self.repeats):
            y = self.unit(hidden, name=f"unit{index}")(y)
        return Conv(self.channels, name="merge")(join(y, Conv(hidden, name="bypass")(x)))


# YOLO11's two kinds of unit.
narrow_bottleneck: Unit = partial(Bottleneck, expansion=0.5)
c3k: Unit = partial(C3, unit=Bottleneck, repeats=2)


class SPPF(nn.Module):
    """Spatial pyramid pooling: three 5×5 max-pools in a chain, all merged.

    YOLO26's is `residual`, and its first Conv is linear.
    """

    channels: int
    residual: bool = False

    @nn.compact
    def __call__(self, x: Features) -> Features:
        maps = [Conv(x.shape[-1] // 2, linear=self.residual, name="enter")(x)]
        for _ in range(3):
            maps.append(max_pool(maps[-1], 5))
        y = Conv(self.channels, name="merge")(join(*maps))
        return x + y if self.residual else y
