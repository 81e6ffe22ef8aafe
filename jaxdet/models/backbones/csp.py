"""Backbones: from an image to features at strides 8, 16 and 32."""

from typing import Any

import flax.linen as nn
import numpy as np

from jaxdet.models.parts.blocks import Unit
from jaxdet.models.parts.layers import Conv, Features

Pyramid = tuple[Features, Features, Features]

_IMAGENET_MEAN = np.reshape([0.485, 0.456, 0.406], (1, 1, 1, 3))
_IMAGENET_DEVIATION = np.reshape([0.229, 0.224, 0.225], (1, 1, 1, 3))


def standardize_images(x: Features) -> Features:
    """Standardize RGB in 0..1 with ImageNet's statistics, as pretrained backbones expect."""
    return ((x - _IMAGENET_MEAN) / _IMAGENET_DEVIATION).astype(x.dtype)


class CspBackbone(nn.Module):
    """A stem, four stages of a halving convolution and a block, then blocks that add context.

    Attributes:
        stem: makes the first layer, of stride 2, given `name=`.
        channel_counts: of each stage's halving convolution.
        stages: make each stage's block, given `name=`.
        context: make the blocks that follow the last stage, given `name=`.
    """

    stem: Unit
    channel_counts: tuple[int, ...]
    stages: tuple[Unit, ...]
    context: tuple[Unit, ...]

    @nn.compact
    def __call__(self, x: Features) -> Pyramid:
        x = self.stem(name="stem")(x)
        maps = []
        stages = zip(self.channel_counts, self.stages, strict=True)
        for level, (channels, stage) in enumerate(stages, start=2):
            x = stage(name=f"stage{level}")(Conv(channels, 3, 2, name=f"down{level}")(x))
            maps.append(x)
        return maps[1], maps[2], _add_context(x, self.context)


class Bridge(nn.Module):
    """The new layers between a pretrained backbone and a neck. They learn while it is frozen.

    Attributes:
        context: make the blocks that follow the coarsest level, given `name=`.
        pyramid: makes three levels, for a backbone that gives one.
    """

    context: tuple[Unit, ...]
    pyramid: Unit | None = None

    @nn.compact
    def __call__(self, x: Any) -> Pyramid:
        p3, p4, p5 = self.pyramid(name="pyramid")(x) if self.pyramid else x
        return p3, p4, _add_context(p5, self.context)


def _add_context(x: Features, blocks: tuple[Unit, ...]) -> Features:
    for index, block in enumerate(blocks):
        x = block(name=f"context{index}")(x)
    return x
