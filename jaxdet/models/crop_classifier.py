"""A model that scores only the object at the centre of its input, for `monitor`'s verifier.

It reports one box for each class, the central half of the input, so that it trains, exports and
runs as any detector does.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdet.losses.assigner import Targets
from jaxdet.losses.distillation import compute_binary_divergence
from jaxdet.models.backbones.mobilenet import MobileNetV4
from jaxdet.models.parts.heads import CLASS_LAYER
from jaxdet.models.parts.layers import Conv, Features, Logits
from jaxdet.models.spec import Images, ModelSpec
from jaxdet.models.variable_trees import Variables, complete_collections
from jaxdet.models.yolo.network import initialize_variables

IMAGE_SIZE = 96
HIDDEN_CHANNELS = 256


class CropOutputs(NamedTuple):
    """The classifier's outputs for a batch of crops.

    `centre` is the input's, as x and y in pixels.
    """

    logits: Float[Array, "batch classes"]
    centre: Float[Array, " 2"]


class CentreHead(nn.Module):
    class_count: int

    @nn.compact
    def __call__(self, x: Features) -> Float[Array, "batch classes"]:
        x = Conv(HIDDEN_CHANNELS, relu=True, name="expand")(x)
        x = Conv(HIDDEN_CHANNELS, 3, depthwise=True, name="pool", linear=True)(x)
        row, column = x.shape[1] // 2, x.shape[2] // 2
        x = Conv(HIDDEN_CHANNELS, relu=True, name="mix")(x[:, row : row + 1, column : column + 1])
        return Logits(self.class_count, prior=0.0, name=CLASS_LAYER)(x)[:, 0, 0]


class CropClassifier(nn.Module):
    backbone: nn.Module
    head: nn.Module

    def __call__(self, images: Images, train: bool = False) -> CropOutputs:
        centre = jnp.array(images.shape[2:0:-1], jnp.float32) / 2
        return CropOutputs(self.head(self.backbone(images)[-1]), centre)


def compute_loss(outputs: CropOutputs, targets: Targets) -> dict[str, Array]:
    """Return the cross-entropy of each labelled class with whether a box of it spans the centre."""
    corners = targets.boxes
    centre = outputs.centre[None, None]
    is_central = targets.valid & ((corners[..., :2] <= centre) & (centre <= corners[..., 2:])).all(
        -1
    )
    one_hot = jax.nn.one_hot(targets.classes, outputs.logits.shape[-1])
    labels = (one_hot * is_central[..., None]).max(axis=1)
    losses = jax.nn.softplus(outputs.logits) - labels * outputs.logits
    if targets.coverage is not None:
        losses *= targets.coverage.compute_mask(centre)[:, 0]
    return {"class": losses.sum(axis=-1).mean()}


def decode_outputs(outputs: CropOutputs) -> Float[Array, "batch classes columns"]:
    batch_size, class_count = outputs.logits.shape
    boxes = jnp.broadcast_to(jnp.tile(outputs.centre, 2), (batch_size, class_count, 4))
    scores = jax.nn.sigmoid(outputs.logits)[..., None] * np.eye(class_count, dtype=np.float32)[None]
    return jnp.concatenate([boxes, scores], axis=-1)


@dataclass(frozen=True, eq=False, kw_only=True)
class CropClassifierSpec(ModelSpec):
    def create_variables(self, key: Array, box_reach: float | None = None) -> Variables:
        return complete_collections(initialize_variables(self.module, key))

    def get_loss_term_names(self) -> tuple[str, ...]:
        return ("class",)

    def compute_distillation_loss(
        self, outputs: Any, teacher_outputs: Any, teacher_class_ids: tuple[int, ...], coverage: Any
    ) -> Array:
        class_ids = np.array(teacher_class_ids)
        teacher_logits = teacher_outputs.logits[:, class_ids]
        logits = outputs.logits
        mask: Any = class_ids[None] >= 0
        if coverage is not None:
            mask = ~coverage.compute_mask(outputs.centre[None, None])[:, 0] & mask
        return (compute_binary_divergence(teacher_logits, logits) * mask).sum(axis=-1).mean()


def create_crop_classifier(class_count: int) -> ModelSpec:
    augmentation = {"mosaic": 0.0, "scale": 0.15, "translate": 0.05}
    return CropClassifierSpec(
        module=CropClassifier(MobileNetV4(), CentreHead(class_count)),
        loss=compute_loss,
        decode=decode_outputs,
        output_layers=(CLASS_LAYER,),
        training_defaults={
            "image_size": IMAGE_SIZE,
            "batch_size": 64,
            "augmentation": augmentation,
        },
        needs_nms=False,
        uses_label_coverage=True,
        prunable=True,
    )
