"""YOLOv5u, YOLOv8, YOLO11 and YOLO26, each a choice of parts at a scale."""

import math
from dataclasses import dataclass
from functools import partial

from jaxdet.models.backbones.csp import CspBackbone
from jaxdet.models.parts.attention import C2PSA, AttentiveBottleneck
from jaxdet.models.parts.blocks import C3, SPPF, Bottleneck, C2f, Unit, c3k, narrow_bottleneck
from jaxdet.models.parts.heads import DecoupledHead, DualHead
from jaxdet.models.parts.layers import Conv
from jaxdet.models.parts.necks import PathAggregation
from jaxdet.models.yolo.network import Network

STAGE_CHANNELS = (128, 256, 512, 1024)
_NECK_CHANNELS = (512, 256, 512, 1024)


@dataclass(frozen=True)
class Scale:
    """Turns an architecture's nominal widths and repeats into those of one size."""

    depth_factor: float
    channel_factor: float
    max_channels: int = 1024
    light_unit: Unit = narrow_bottleneck  # YOLO11's unit at the finer levels

    def scale_channels(self, nominal: int) -> int:
        return 8 * math.ceil(min(nominal, self.max_channels) * self.channel_factor / 8)

    def scale_repeats(self, nominal: int) -> int:
        return max(round(nominal * self.depth_factor), 1)

    def create_block(
        self, kind: Unit, channels: int, unit: Unit, repeats: int, **options: float
    ) -> Unit:
        return partial(
            kind, self.scale_channels(channels), unit, self.scale_repeats(repeats), **options
        )


YOLOV5_SCALES = {
    "n": Scale(0.33, 0.25),
    "s": Scale(0.33, 0.5),
    "m": Scale(0.67, 0.75),
    "l": Scale(1.0, 1.0),
    "x": Scale(1.33, 1.25),
}
YOLOV8_SCALES = YOLOV5_SCALES | {
    "m": Scale(0.67, 0.75, 768),
    "l": Scale(1.0, 1.0, 512),
    "x": Scale(1.0, 1.25, 512),
}
YOLO11_SCALES = {
    "n": Scale(0.5, 0.25),
    "s": Scale(0.5, 0.5),
    "m": Scale(0.5, 1.0, 512, c3k),
    "l": Scale(1.0, 1.0, 512, c3k),
    "x": Scale(1.0, 1.5, 512, c3k),
}


def yolov5u(scale: Scale, classes: int) -> Network:
    unit = partial(Bottleneck, first_size=1)
    repeats = zip(STAGE_CHANNELS, (3, 6, 9, 3), strict=True)
    stages = [scale.create_block(C3, channels, unit, count) for channels, count in repeats]
    blocks = [scale.create_block(C3, w, partial(unit, residual=False), 3) for w in _NECK_CHANNELS]
    return Network(
        _create_backbone(scale, stages, [partial(SPPF, scale.scale_channels(1024))], stem_size=6),
        _create_neck(scale, blocks).clone(narrowing=True),
        DecoupledHead(classes, separable=False),
    )


def yolov8(scale: Scale, classes: int) -> Network:
    repeats = zip(STAGE_CHANNELS, (3, 6, 6, 3), strict=True)
    stages = [scale.create_block(C2f, channels, Bottleneck, count) for channels, count in repeats]
    blocks = [
        scale.create_block(C2f, w, partial(Bottleneck, residual=False), 3) for w in _NECK_CHANNELS
    ]
    return Network(
        _create_backbone(scale, stages, [partial(SPPF, scale.scale_channels(1024))]),
        _create_neck(scale, blocks),
        DecoupledHead(classes, separable=False),
    )


def yolo11(scale: Scale, classes: int, keypoints: int = 0) -> Network:
    light = scale.light_unit
    c3k2 = partial(scale.create_block, C2f, repeats=2)
    stages = [c3k2(channels, light, expansion=0.25) for channels in (256, 512)]
    stages += [c3k2(channels, c3k) for channels in (512, 1024)]
    context: list[Unit] = [
        partial(SPPF, scale.scale_channels(1024)),
        partial(C2PSA, scale.scale_channels(1024), scale.scale_repeats(2)),
    ]
    return Network(
        _create_backbone(scale, stages, context),
        _create_neck(
            scale, [*(c3k2(channels, light) for channels in _NECK_CHANNELS[:3]), c3k2(1024, c3k)]
        ),
        DecoupledHead(classes, keypoints=keypoints),
    )


def yolo26(scale: Scale, classes: int) -> Network:
    backbone = yolo11(scale, classes).backbone
    pooling, attention = backbone.context
    blocks = [scale.create_block(C2f, channels, c3k, 2) for channels in _NECK_CHANNELS[:3]]
    return Network(
        backbone.clone(context=(partial(pooling, residual=True), attention)),
        _create_neck(
            scale, [*blocks, partial(C2f, scale.scale_channels(1024), AttentiveBottleneck, 1)]
        ),
        DualHead(classes),
    )


def _create_backbone(
    scale: Scale, stages: list[Unit], context: list[Unit], stem_size: int = 3
) -> CspBackbone:
    stem = partial(Conv, scale.scale_channels(64), stem_size, 2)
    channel_counts = map(scale.scale_channels, STAGE_CHANNELS)
    return CspBackbone(stem, tuple(channel_counts), tuple(stages), tuple(context))


def _create_neck(scale: Scale, blocks: list[Unit]) -> PathAggregation:
    up4, out3, out4, out5 = blocks
    return PathAggregation(
        up4, out3, out4, out5, (scale.scale_channels(256), scale.scale_channels(512))
    )
