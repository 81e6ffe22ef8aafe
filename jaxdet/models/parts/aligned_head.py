"""DTADH, the MFD-YOLO paper's dynamic task-aligned head (doi:10.1371/journal.pone.0322115)."""

import flax.linen as nn
import jax.numpy as jnp

from jaxdet.losses.outputs import BINS, STRIDES, Outputs
from jaxdet.models.backbones.csp import Pyramid
from jaxdet.models.operations.deformable import sample_taps
from jaxdet.models.operations.primitives import convolve
from jaxdet.models.parts import variables
from jaxdet.models.parts.heads import BOX_LAYER, CLASS_LAYER, compute_class_prior, gather_levels
from jaxdet.models.parts.layers import Conv2d, Features, GroupNorm, Logits
from jaxdet.models.parts.variables import Initializer, create_normal_initializer, declare_variable

WIDTH = 64


class GroupConv(nn.Module):
    """A Conv with GroupNorm, whose statistics do not mix the levels that share it."""

    size: int
    kernel_initializer: Initializer | None = None

    @nn.compact
    def __call__(self, x: Features) -> Features:
        y = Conv2d(
            WIDTH, self.size, biased=False, kernel_initializer=self.kernel_initializer, name="conv"
        )(x)
        return nn.silu(GroupNorm(name="norm")(y))


class TaskDecomposition(nn.Module):
    """One task's feature: the two shared ones, weighted for each image, and mixed (TOOD)."""

    @nn.compact
    def __call__(self, shared_features: Features) -> Features:
        pooled = shared_features.mean(axis=(1, 2), keepdims=True)
        hidden = nn.relu(
            Conv2d(8, kernel_initializer=create_normal_initializer(0.001), name="squeeze")(pooled)
        )
        gates = nn.sigmoid(
            Conv2d(
                2,
                kernel_initializer=create_normal_initializer(0.001),
                bias_initializer=0,
                name="gate",
            )(hidden)
        )
        return GroupConv(1, create_normal_initializer(0.01), name="mix")(
            shared_features * gates.repeat(WIDTH, axis=-1)
        )


class DeformableConv(nn.Module):
    """DCNv2 (Zhu et al., arXiv:1811.11168): y(p) = Σₖ μₖ·Wₖ·x(p + pₖ + Δₖ), 3×3 and bias-free."""

    @nn.compact
    def __call__(self, x: Features, offsets: Features, masks: Features) -> Features:
        kernel = variables.declare_kernel(self, 3, x.shape[-1], WIDTH, None)
        return convolve(sample_taps(x, offsets, masks), kernel.reshape(1, 1, -1, kernel.shape[-1]))


class AlignedLevel(nn.Module):
    """One level's box logits and class logits."""

    classes: int

    @nn.compact
    def __call__(self, x: Features) -> tuple[Features, Features]:
        first = GroupConv(3, name="first")(x)
        shared_features = jnp.concatenate([first, GroupConv(3, name="second")(first)], axis=-1)

        offsets, masks = jnp.split(Conv2d(27, 3, name="offsets")(shared_features), [18], axis=-1)
        box = TaskDecomposition(name="box")(shared_features)
        box = DeformableConv(name="align")(box, offsets, nn.sigmoid(masks))
        box = Logits(4 * BINS, 1, name=BOX_LAYER)(GroupNorm(name="align_norm")(box))

        focus = Conv2d(1, 3, name="focus")(
            nn.relu(Conv2d(WIDTH // 2, name="squeeze")(shared_features))
        )
        focused = TaskDecomposition(name="class")(shared_features) * nn.sigmoid(focus)
        prior = compute_class_prior(self.classes, STRIDES[1])
        return box, Logits(self.classes, prior, name=CLASS_LAYER)(focused)


class AlignedHead(nn.Module):
    """The levels share every weight but a factor on their box logits, so their channels match."""

    classes: int

    @nn.compact
    def __call__(self, pyramid: Pyramid) -> Outputs:
        boxes, classes = zip(*map(AlignedLevel(self.classes, name="shared"), pyramid), strict=True)
        factors = declare_variable(self, "scale", (len(pyramid),), 1)
        return gather_levels([box * factors[level] for level, box in enumerate(boxes)], classes)
