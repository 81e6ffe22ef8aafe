"""Necks: mixing a backbone's three levels."""

import flax.linen as nn

from jaxdet.models.backbones.csp import Pyramid
from jaxdet.models.operations.primitives import upsample
from jaxdet.models.parts.blocks import Unit, join
from jaxdet.models.parts.layers import Conv


class PathAggregation(nn.Module):
    """Top-down, then bottom-up (Liu et al., arXiv:1803.01534).

    Attributes:
        top_down4, top_down3, bottom_up4, bottom_up5: each makes one block, given `name=`.
        channel_counts: of the halving convolutions that leave levels 3 and 4.
        narrowing: as in YOLOv5, levels 4 and 5 are cut to those widths on the way down.
    """

    top_down4: Unit
    top_down3: Unit
    bottom_up4: Unit
    bottom_up5: Unit
    channel_counts: tuple[int, int]
    narrowing: bool = False

    @nn.compact
    def __call__(self, pyramid: Pyramid) -> Pyramid:
        p3, p4, p5 = pyramid
        fine, coarse = self.channel_counts
        p5 = Conv(coarse, name="narrow5")(p5) if self.narrowing else p5
        p4 = self.top_down4(name="up4")(join(upsample(p5), p4))
        p4 = Conv(fine, name="narrow4")(p4) if self.narrowing else p4
        p3 = self.top_down3(name="out3")(join(upsample(p4), p3))
        p4 = self.bottom_up4(name="out4")(join(Conv(fine, 3, 2, name="down4")(p3), p4))
        p5 = self.bottom_up5(name="out5")(join(Conv(coarse, 3, 2, name="down5")(p4), p5))
        return p3, p4, p5
