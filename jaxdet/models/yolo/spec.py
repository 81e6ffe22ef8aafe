"""The `ModelSpec` of a YOLO `Network`."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdet.losses.detection import POSE_TERMS, TERMS, compute_detection_loss, compute_likelihoods
from jaxdet.losses.distillation import compute_distillation_loss
from jaxdet.losses.outputs import Outputs
from jaxdet.models.parts.heads import (
    CLASS_LAYER,
    KEYPOINT_LAYER,
    OUTPUT_LAYERS,
    initialize_box_bias,
)
from jaxdet.models.spec import Images, LossTerms, ModelSpec
from jaxdet.models.variable_trees import Variables, complete_collections
from jaxdet.models.yolo.heatmaps import compute_class_activation
from jaxdet.models.yolo.network import Network, compute_variable_shapes, initialize_variables


def _decode_outputs(outputs: Outputs) -> Array:
    return outputs.get_inference_outputs().decode()


def _apply_network(network: Network, images: Images) -> Outputs:
    return network.head(network.extract_features(images))


@dataclass(frozen=True, eq=False, kw_only=True)
class YoloSpec(ModelSpec):
    """A backbone, a neck and an anchor-free head, trained with task-aligned assignment."""

    module: Network
    decode: Callable[[Outputs], Array] = _decode_outputs
    output_layers: tuple[str, ...] = OUTPUT_LAYERS
    uses_label_coverage: bool = True
    prunable: bool = True
    has_keypoints: bool = False

    def create_variables(self, key: Array, box_reach: float | None = None) -> Variables:
        variables = complete_collections(initialize_variables(self.module, key))
        if box_reach is not None:
            initialize_box_bias(variables, box_reach)
        return variables

    def compute_variable_shapes(self) -> Variables:
        return compute_variable_shapes(self.module)

    def trace_initialization(self, images: Images, keys: dict[str, Array]) -> Any:
        images = self._preprocess_images(images)
        return self.module.init_with_output(keys, images, method=_apply_network)

    def apply_inference(self, variables: Variables, images: Images) -> Any:
        return self.module.apply(variables, self._preprocess_images(images), method=_apply_network)

    def apply_training(self, variables: Variables, images: Images, key: Array) -> Any:
        outputs, updated = self.module.apply(
            variables,
            self._preprocess_images(images),
            method=_apply_network,
            mutable="batch_stats",
            rngs={"dropout": key},
        )
        return outputs, updated.get("batch_stats", {})

    def get_loss_term_names(self) -> tuple[str, ...]:
        return POSE_TERMS if self.has_keypoints else TERMS

    def compute_loss_terms(self, outputs: Any, targets: Any, parameters: Any) -> LossTerms:
        terms = jnp.unstack(compute_detection_loss(outputs, targets, parameters))
        return dict(zip(self.get_loss_term_names(), terms, strict=True))

    def compute_candidates(self, outputs: Outputs) -> Array:
        return outputs.compute_candidates()

    def count_keypoints(self, variables: Variables) -> int:
        branch = variables["params"]["head"].get("keypoints3")
        return len(branch[KEYPOINT_LAYER]["bias"]) // 3 if branch else 0

    def get_class_layers(self) -> tuple[str, ...]:
        return (CLASS_LAYER,)

    def compute_heatmaps(self, variables: Variables, images: Images, confidence: Array) -> Array:
        return compute_class_activation(
            self.module, variables, self._preprocess_images(images), confidence
        )

    def compute_likelihoods(self, outputs: Any, targets: Any, parameters: Any) -> Any:
        return compute_likelihoods(outputs, targets, parameters)

    def compute_distillation_loss(
        self,
        outputs: Outputs,
        teacher_outputs: Outputs,
        teacher_class_ids: tuple[int, ...],
        coverage: Any,
    ) -> Array:
        logits = teacher_outputs.class_logits[..., np.array(teacher_class_ids)]
        mask: Any = np.array(teacher_class_ids)[None, None] >= 0
        if coverage is not None:
            mask = ~coverage.compute_mask(operator.mul(*outputs.compute_anchors())) & mask
        return compute_distillation_loss(
            outputs, replace(teacher_outputs, class_logits=logits), mask
        )
