"""EfficientNet-B0 (Tan and Le, arXiv:1905.11946), and the names of timm's tensors for it."""

import flax.linen as nn

from jaxdet.models.backbones.csp import Pyramid, standardize_images
from jaxdet.models.operations.primitives import average_pool
from jaxdet.models.parts.layers import Conv, Conv2d, Features

# Expansion, kernel size, first stride, channels, blocks.
_STAGES = (
    (1, 3, 1, 16, 1),
    (6, 3, 2, 24, 2),
    (6, 5, 2, 40, 2),
    (6, 3, 2, 80, 3),
    (6, 5, 1, 112, 3),
    (6, 5, 2, 192, 4),
    (6, 3, 1, 320, 1),
)


class InvertedBottleneck(nn.Module):
    """Expand, convolve depthwise, squeeze and excite, and project."""

    channels: int
    expansion: int
    size: int
    stride: int
    residual: bool

    @nn.compact
    def __call__(self, x: Features) -> Features:
        hidden = x.shape[-1] * self.expansion
        y = Conv(hidden, name="expand")(x) if self.expansion > 1 else x
        y = Conv(hidden, self.size, self.stride, depthwise=True, name="depthwise")(y)
        squeezed = Conv2d(x.shape[-1] // 4, name="squeeze")(average_pool(y))
        y *= nn.sigmoid(Conv2d(hidden, name="excite")(nn.silu(squeezed)))
        y = Conv(self.channels, linear=True, name="project")(y)
        return x + y if self.residual else y


class EfficientNet(nn.Module):
    """The EfficientNet-B0 backbone.

    With `stages=6` it omits the last stage, which only adds channels to the coarsest level.
    """

    stages: int = len(_STAGES)

    @nn.compact
    def __call__(self, x: Features) -> Pyramid:
        x = Conv(32, 3, 2, name="stem")(standardize_images(x))
        maps = []
        for stage, (expansion, size, stride, channels, blocks) in enumerate(_STAGES[: self.stages]):
            for index in range(blocks):
                shape = channels, expansion, size, 1 if index else stride
                x = InvertedBottleneck(*shape, index > 0, name=f"block{stage}_{index}")(x)
            maps.append(x)
        return maps[2], maps[4], maps[-1]


def get_timm_name(path: tuple[str, ...]) -> str:
    """Return timm's name for one of the backbone's variables."""
    *layer, leaf = path
    if layer == ["stem"]:
        prefix = ""
        conv = "conv_stem"
        norm = "bn1"
    else:
        prefix = f"blocks.{layer[0].removeprefix('block').replace('_', '.')}."
        conv, norm = (_FIRST_BLOCK if layer[0] == "block0_0" else _BLOCK)[layer[1]]
    if leaf == "kernel":
        return f"{prefix}{conv}.weight"
    return f"{prefix}{norm or conv}.{BATCH_NORM_NAMES[leaf]}"


_BLOCK = {
    "expand": ("conv_pw", "bn1"),
    "depthwise": ("conv_dw", "bn2"),
    "squeeze": ("se.conv_reduce", ""),
    "excite": ("se.conv_expand", ""),
    "project": ("conv_pwl", "bn3"),
}
_FIRST_BLOCK = _BLOCK | {"depthwise": ("conv_dw", "bn1"), "project": ("conv_pw", "bn2")}
BATCH_NORM_NAMES = {
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "variance": "running_var",
}
