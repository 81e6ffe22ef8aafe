"""MobileNetV4-Conv-Small (Qin et al., arXiv:2404.10518), and a neck made of the same blocks."""

import flax.linen as nn

from jaxdet.models.backbones.csp import Pyramid, standardize_images
from jaxdet.models.backbones.efficientnet import BATCH_NORM_NAMES
from jaxdet.models.operations.primitives import upsample
from jaxdet.models.parts.layers import Conv, Features

# The channels of stages 0 and 1, each a 3×3/2 convolution and a 1×1 one.
_CONVOLUTION_STAGES = ((32, 32), (96, 64))
# The channels of stages 2 and 3, and each block's (first_size, middle_size, hidden_channels).
_BOTTLENECK_STAGES = (
    (96, ((5, 5, 192), *[(0, 3, 192)] * 4, (3, 0, 384))),
    (128, ((3, 3, 576), (5, 5, 512), (0, 5, 512), (0, 5, 384), *[(0, 3, 512)] * 2)),
)
_TIMM_LAYER_NAMES = {
    "first_depthwise": "dw_start",
    "expand": "pw_exp",
    "middle_depthwise": "dw_mid",
    "project": "pw_proj",
}


class UniversalBottleneck(nn.Module):
    """An inverted bottleneck, with a depthwise convolution before or after its expansion.

    Attributes:
        first_size, middle_size: those convolutions' kernel sizes; 0 omits one.
        stride: of the middle convolution. At stride 1 the block is residual.
    """

    channels: int
    first_size: int
    middle_size: int
    hidden_channels: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Features) -> Features:
        y = x
        if self.first_size:
            shape = (y.shape[-1], self.first_size)
            y = Conv(*shape, depthwise=True, linear=True, name="first_depthwise")(y)
        y = Conv(self.hidden_channels, relu=True, name="expand")(y)
        if self.middle_size:
            strided_shape = (self.hidden_channels, self.middle_size, self.stride)
            y = Conv(*strided_shape, depthwise=True, relu=True, name="middle_depthwise")(y)
        y = Conv(self.channels, linear=True, name="project")(y)
        return x + y if self.stride == 1 else y


class MobileNetV4(nn.Module):
    """The classifier's last convolution, which only widens the coarsest level, is omitted."""

    @nn.compact
    def __call__(self, x: Features) -> Pyramid:
        x = Conv(32, 3, 2, relu=True, name="stem")(standardize_images(x))
        for stage, (hidden_channels, channels) in enumerate(_CONVOLUTION_STAGES):
            x = Conv(hidden_channels, 3, 2, relu=True, name=f"block{stage}_0")(x)
            x = Conv(channels, relu=True, name=f"block{stage}_1")(x)
        levels = [x]
        for stage, (channels, blocks) in enumerate(_BOTTLENECK_STAGES, start=2):
            for index, shape in enumerate(blocks):
                stride = 1 if index else 2
                x = UniversalBottleneck(channels, *shape, stride, name=f"block{stage}_{index}")(x)
            levels.append(x)
        return levels[0], levels[1], levels[2]


class SeparableNeck(nn.Module):
    """Top-down and then bottom-up fusion by addition, with `channels` at each level."""

    channels: tuple[int, int, int] = (64, 96, 128)

    @nn.compact
    def __call__(self, pyramid: Pyramid) -> Pyramid:
        def project_level(x: Features, level: int, name: str) -> Features:
            return Conv(self.channels[level - 3], linear=True, name=name)(x)

        def mix_level(x: Features, level: int, name: str) -> Features:
            channels = self.channels[level - 3]
            size = 3 if level == 3 else 5
            return UniversalBottleneck(channels, size, 0, 2 * channels, name=name)(x)

        def downsample_level(x: Features, level: int) -> Features:
            x = Conv(x.shape[-1], 3, 2, depthwise=True, relu=True, name=f"down{level}")(x)
            return project_level(x, level, f"widen{level}")

        p3, p4, p5 = (
            project_level(x, level, f"lateral{level}") for level, x in enumerate(pyramid, 3)
        )
        p4 = mix_level(p4 + upsample(project_level(p5, 4, "narrow5")), 4, "up4")
        p3 = mix_level(p3 + upsample(project_level(p4, 3, "narrow4")), 3, "out3")
        p4 = mix_level(p4 + downsample_level(p3, 4), 4, "out4")
        p5 = mix_level(p5 + downsample_level(p4, 5), 5, "out5")
        return p3, p4, p5


def get_timm_name(path: tuple[str, ...]) -> str:
    """Return timm's name for the backbone variable at `path`."""
    block, *layer, leaf = path
    prefix = f"blocks.{block.removeprefix('block').replace('_', '.')}."
    if block == "stem":
        convolution = "conv_stem"
        batch_norm = "bn1"
    elif layer:
        prefix += f"{_TIMM_LAYER_NAMES[layer[0]]}."
        convolution = f"{prefix}conv"
        batch_norm = f"{prefix}bn"
    else:
        convolution = f"{prefix}conv"
        batch_norm = f"{prefix}bn1"
    return f"{convolution}.weight" if leaf == "kernel" else f"{batch_norm}.{BATCH_NORM_NAMES[leaf]}"
