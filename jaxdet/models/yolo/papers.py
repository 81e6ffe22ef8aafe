"""The papers' networks, each a baseline with some parts changed. docs/papers/ has the sources."""

from dataclasses import replace
from functools import partial

from jaxdet.models.backbones.csp import Bridge
from jaxdet.models.backbones.dinov2 import Dinov2, TokenPyramid
from jaxdet.models.backbones.efficientnet import EfficientNet
from jaxdet.models.backbones.mobilenet import MobileNetV4, SeparableNeck
from jaxdet.models.baselines import (
    STAGE_CHANNELS,
    YOLO11_SCALES,
    YOLOV5_SCALES,
    YOLOV8_SCALES,
    Scale,
    yolo11,
    yolov5u,
    yolov8,
)
from jaxdet.models.parts.aligned_head import AlignedHead
from jaxdet.models.parts.attention import TSSA
from jaxdet.models.parts.blocks import Bottleneck, C2f, Unit
from jaxdet.models.parts.frequency import SpatialFrequency
from jaxdet.models.parts.heads import DecoupledHead
from jaxdet.models.parts.layers import Conv
from jaxdet.models.parts.multiscale import MFDPN, MGPC
from jaxdet.models.parts.necks import PathAggregation
from jaxdet.models.yolo.network import Network


def csp_yolo(classes: int) -> Network:
    """Create YOLO11n with YOLOv5u-n's stages; the SC-YOLO paper gives no channel counts."""
    base = yolo11(YOLO11_SCALES["n"], classes)
    stages = yolov5u(YOLOV5_SCALES["n"], 1).backbone
    return base.clone(backbone=stages.clone(context=base.backbone.context))


def efficient_yolo(classes: int, stages: int = 7) -> Network:
    base = yolo11(YOLO11_SCALES["n"], classes)
    return base.clone(backbone=EfficientNet(stages), bridge=Bridge(base.backbone.context))


def mobilenetv4_yolo(classes: int) -> Network:
    """Create a detector for CPUs and INT8: every operation is a convolution, a sum or ReLU."""
    return Network(MobileNetV4(), SeparableNeck(), DecoupledHead(classes, mobile=True))


def dinov2_yolo(classes: int) -> Network:
    base = yolo11(YOLO11_SCALES["n"], classes)
    return base.clone(backbone=Dinov2(), bridge=Bridge(base.backbone.context, TokenPyramid))


def mfd_yolo(
    classes: int, *, mgpc: bool = False, mfdpn: bool = False, dtadh: bool = False
) -> Network:
    """Create YOLOv8n with any of the MFD-YOLO paper's three changes."""
    base = yolov8(YOLOV8_SCALES["n"], classes)

    def create_block(channels: int, repeats: int = 1, residual: bool = False) -> Unit:
        second = MGPC if mgpc and channels >= 128 else None  # its quarters need 16 channels each
        return partial(
            C2f, channels, partial(Bottleneck, residual=residual, second=second), repeats
        )

    stages = (*base.backbone.stages[:2], create_block(128, 2, True), create_block(256, 1, True))
    finest = create_block(128 if dtadh else 64)  # DTADH's levels are all 128 wide
    neck: MFDPN | PathAggregation
    if mfdpn:
        middle = partial(Conv, 128) if dtadh else None
        neck = MFDPN(create_block(64), create_block(128), finest, middle, create_block(128))
    else:
        coarsest = create_block(128 if dtadh else 256)
        neck = PathAggregation(create_block(128), finest, create_block(128), coarsest, (64, 128))
    head = AlignedHead(classes) if dtadh else base.head
    return Network(base.backbone.clone(stages=stages), neck, head)


def offshore_yolo11(
    scale: Scale, classes: int, *, sfeaf: bool = False, tssa: bool = False
) -> Network:
    """Create YOLO11 with either of the offshore paper's two changes. Its third, NWD, is a loss."""
    base = yolo11(scale, classes)
    stages = base.backbone.stages
    pooling, attention = base.backbone.context
    if sfeaf:
        stages = tuple(
            scale.create_block(C2f, channels, SpatialFrequency, 2) for channels in STAGE_CHANNELS
        )
    if tssa:
        attention = partial(attention, attention=TSSA)
    return base.clone(backbone=base.backbone.clone(stages=stages, context=(pooling, attention)))


def symbol_reader(classes: int) -> Network:
    """Create YOLOv8n with at most 56 channels and no DFL, since stickers are small and similar."""
    network = yolov8(replace(YOLOV8_SCALES["n"], max_channels=224), classes)
    return network.clone(head=DecoupledHead(classes, separable=False, bins=1))
