"""Heads: from a pyramid of features to logits at each anchor."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
import numpy as np
from flax.traverse_util import flatten_dict
from jax import Array, lax

from jaxdet.losses.outputs import BINS, STRIDES, Outputs
from jaxdet.models.backbones.csp import Pyramid
from jaxdet.models.operations.primitives import concatenate_cells
from jaxdet.models.parts.layers import Conv, Features, Logits

BOX_LAYER = "regress"
"""The name of any layer whose outputs are the logits of a box's four distances."""
CLASS_LAYER = "classify"
"""The name of any layer with one output channel for each class."""
KEYPOINT_LAYER = "locate"
"""The name of any layer with three output channels for each keypoint."""
OUTPUT_LAYERS = (BOX_LAYER, CLASS_LAYER, KEYPOINT_LAYER)


class Branch(nn.Module):
    """Two 3×3 Convs, dense or depthwise-separable, and then the logits."""

    channels: int
    layer: str
    outputs: int
    prior: float
    separable: bool = False
    relu: bool = False

    @nn.compact
    def __call__(self, x: Features) -> Features:
        for index in range(2):
            if self.separable:
                x = Conv(x.shape[-1], 3, depthwise=True, relu=self.relu, name=f"depthwise{index}")(
                    x
                )
                x = Conv(self.channels, relu=self.relu, name=f"pointwise{index}")(x)
            else:
                x = Conv(self.channels, 3, relu=self.relu, name=f"conv{index}")(x)
        return Logits(self.outputs, self.prior, name=self.layer)(x)


class DecoupledHead(nn.Module):
    """An anchor-free head with a box branch and a class branch at each level.

    Attributes:
        separable: the class branches are YOLO11's, not YOLOv8's.
        bins: of each distance's distribution. With one, the output is the distance.
        keypoints: above 0, a third branch finds this many for each box.
        mobile: the box branches are separable too, and the activation is ReLU.
    """

    classes: int
    separable: bool = True
    bins: int = BINS
    keypoints: int = 0
    mobile: bool = False

    @nn.compact
    def __call__(self, pyramid: Pyramid) -> Outputs:
        finest = pyramid[0].shape[-1]
        triples = 3 * self.keypoints
        box = max(16, finest // 4, 4 * self.bins), BOX_LAYER, 4 * self.bins
        classify = max(finest, min(self.classes, 100)), CLASS_LAYER, self.classes
        locate = max(finest // 4, triples), KEYPOINT_LAYER, triples
        boxes = []
        classes = []
        keypoints = []
        for level, (x, stride) in enumerate(zip(pyramid, STRIDES, strict=True), start=3):
            branch = partial(Branch, relu=self.mobile)
            box_prior = 2 if self.bins == 1 else 1
            boxes.append(branch(*box, box_prior, self.mobile, name=f"box{level}")(x))
            prior = compute_class_prior(self.classes, stride)
            classes.append(branch(*classify, prior, self.separable, name=f"class{level}")(x))
            if self.keypoints:
                keypoints.append(Branch(*locate, 0, name=f"keypoints{level}")(x))
        return gather_levels(boxes, classes, keypoints)


class DualHead(nn.Module):
    """YOLO26's pair of heads. The second learns to give each object one anchor, and so no NMS."""

    classes: int

    @nn.compact
    def __call__(self, pyramid: Pyramid) -> Outputs:
        many = DecoupledHead(self.classes, bins=1, name="many")(pyramid)
        one_to_one = DecoupledHead(self.classes, bins=1, name="one")(lax.stop_gradient(pyramid))
        return replace(many, one_to_one=one_to_one)


def compute_class_prior(classes: int, stride: int) -> float:
    """Return the logit at which a level expects five objects in an image of 640 pixels."""
    return math.log(5 / (classes * (640 / stride) ** 2))


def gather_levels(
    boxes: Sequence[Features], classes: Sequence[Features], keypoints: Sequence[Features] = ()
) -> Outputs:
    _, rows, columns, _ = boxes[0].shape

    def concatenate_anchors(maps: Sequence[Features], *shape: int) -> Array:
        anchors = concatenate_cells(maps)
        return anchors.reshape(*anchors.shape[:2], *shape)

    size = rows * STRIDES[0], columns * STRIDES[0]
    points = concatenate_anchors(keypoints, -1, 3) if keypoints else None
    return Outputs(
        concatenate_anchors(boxes, 4, -1), concatenate_anchors(classes, -1), size, points
    )


def initialize_box_bias(variables: dict[str, Any], reach: float) -> None:
    """Set an untrained head's biases in place, so that boxes extend `reach` cells each way.

    Level logits mean 7.5 cells. Such boxes barely overlap a small object, whose anchors then get
    labels near 0 and learn slowly. A head with one bin starts at 2 cells, and is left alone.
    """
    bins = np.arange(BINS)
    slopes = np.linspace(2, 0, 2001)
    probabilities = np.exp(-slopes[:, None] * bins)
    slope = np.interp(reach, probabilities @ bins / probabilities.sum(axis=1), slopes)
    for path, values in flatten_dict(variables["params"]).items():
        if path[-2:] == (BOX_LAYER, "bias") and len(values) == 4 * BINS:
            values -= slope * np.tile(bins, 4)
