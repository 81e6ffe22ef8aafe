"""The detection loss: a box's fit, binary cross-entropy, its sides' distances, and keypoints."""

import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdet.losses.assigner import Assignment, Targets, assign_targets
from jaxdet.losses.boxes import compute_complete_iou, compute_wasserstein_similarity
from jaxdet.losses.outputs import BINS, Outputs
from jaxdet.losses.pose import compute_pose_loss

TERMS = ("box", "class", "dfl")
POSE_TERMS = (*TERMS, "keypoints", "visibility")


class LossParameters(NamedTuple):
    """The weight of each of `POSE_TERMS`, and then the loss's other hyperparameters.

    Attributes:
        nwd: the fraction of the box term that is NWD rather than CIoU.
        nwd_scale: NWD's constant C, in pixels.
        one_to_many: of a pair of heads, the first one's weight.
        distillation: the weight of `compute_distillation_loss`, where there is a teacher.
        keypoint_pull: see `compute_pose_loss`.
    """

    box: float | Array = 7.5
    classification: float | Array = 0.5
    dfl: float | Array = 1.5
    keypoints: float | Array = 12.0
    visibility: float | Array = 1.0
    nwd: float | Array = 0.0
    nwd_scale: float | Array = 12.8
    one_to_many: float | Array = 0.8
    distillation: float | Array = 0.0
    keypoint_pull: float | Array = 0.5


@jax.named_scope("loss")
def compute_detection_loss(
    outputs: Outputs, targets: Targets, loss_parameters: LossParameters
) -> Float[Array, " terms"]:
    """Return the weighted `TERMS`, or a pose model's `POSE_TERMS`.

    With t an anchor's label from the assigner, the first three are t·(1 − CIoU), BCE(logit, t),
    and t times the error of the four distances, each summed over anchors and divided by
    S = max(Σt, 1). A class adds no BCE where it is not labelled. The
    assignment carries no derivative of any order.
    """
    losses = [
        weight * _compute_head_loss(head, assignment, targets, loss_parameters)
        for head, assignment, weight in _assign_heads(outputs, targets, loss_parameters)
    ]
    return sum(losses[1:], losses[0])


def compute_likelihoods(
    outputs: Outputs, targets: Targets, loss_parameters: LossParameters
) -> tuple[list[tuple[Array, Array]], list[tuple[Array, Array]]]:
    """Return the logits and weights of the loss's binary and categorical cross-entropies.

    Its other terms are not likelihoods, so a Gauss–Newton estimate leaves them out.
    """
    binary = []
    categorical = []
    for head, assignment, weight in _assign_heads(outputs, targets, loss_parameters):
        total = jnp.maximum(assignment.weights.sum(), 1) / weight
        class_weights = loss_parameters.classification / total
        if targets.coverage is not None:
            class_weights *= targets.coverage.compute_mask(operator.mul(*head.compute_anchors()))
        binary.append((head.class_logits, class_weights))
        if head.has_distributions:
            weights = loss_parameters.dfl * assignment.weights[..., None] / (4 * total)
            categorical.append((head.box_logits, weights))
    return binary, categorical


def _assign_heads(
    outputs: Outputs, targets: Targets, loss_parameters: LossParameters
) -> list[tuple[Outputs, Assignment, float | Array]]:
    """Return each head with its assignment and its weight in the loss."""
    if (second := outputs.one_to_one) is None:
        return [(outputs, assign_targets(outputs, targets), 1.0)]
    return [
        (outputs, assign_targets(outputs, targets), loss_parameters.one_to_many),
        (second, assign_targets(second, targets, one_to_one=True), 1 - loss_parameters.one_to_many),
    ]


def _compute_head_loss(
    outputs: Outputs, assignment: Assignment, targets: Targets, loss_parameters: LossParameters
) -> Array:
    boxes, classes, weights, _ = assignment
    points, strides = outputs.compute_anchors()
    predicted = outputs.decode_cell_boxes()
    # The background has no box, so it gets a harmless one; its weight is 0.
    stand_in = np.concatenate([points - 1, points + 1], axis=-1)
    boxes = jnp.where(weights[..., None] > 0, boxes / strides, stand_in)
    similarity = compute_wasserstein_similarity(
        predicted * strides, boxes * strides, loss_parameters.nwd_scale
    )
    box = weights * (
        1
        - (1 - loss_parameters.nwd) * compute_complete_iou(predicted, boxes)
        - loss_parameters.nwd * similarity
    )

    logits = outputs.class_logits
    labels = jax.nn.one_hot(classes, logits.shape[-1]) * weights[..., None]
    classification = jax.nn.softplus(logits) - logits * labels
    if targets.coverage is not None:
        classification *= targets.coverage.compute_mask(points * strides) | (labels > 0)

    distances = jnp.concatenate([points - boxes[..., :2], boxes[..., 2:] - points], axis=-1)
    sides = weights * _compute_distance_errors(outputs, distances).mean(-1)

    terms = jnp.stack([box.sum(), classification.sum(), sides.sum()]) / jnp.maximum(
        weights.sum(), 1
    )
    if outputs.keypoint_logits is not None:
        terms = jnp.concatenate(
            [terms, compute_pose_loss(outputs, assignment, targets, loss_parameters.keypoint_pull)]
        )
    return jnp.stack(loss_parameters[: len(terms)]) * terms


def _compute_distance_errors(outputs: Outputs, distances: Array) -> Float[Array, "batch anchors 4"]:
    """Compute DFL, the cross-entropy with the two bins around the target (arXiv:2006.04388).

    For a head with one bin, the absolute error as a fraction of the image's side.
    """
    if not outputs.has_distributions:
        cell = outputs.compute_anchors()[1] / np.array(outputs.size[::-1] * 2, np.float32)
        return abs(outputs.box_logits[..., 0] - distances) * cell
    distances = distances.clip(0, BINS - 1.01)[..., None]
    probabilities = jnp.maximum(1 - abs(distances - np.arange(BINS).reshape(1, 1, 1, -1)), 0)
    return -(probabilities * jax.nn.log_softmax(outputs.box_logits)).sum(-1)
