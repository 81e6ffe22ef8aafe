"""The task-aligned assigner (Feng et al., TOOD, arXiv:2108.07755)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxdet.losses.boxes import compute_complete_iou
from jaxdet.losses.outputs import Outputs
from jaxdet.runtime.implementations import get_platform

TOP_K = 10
ONE_TO_ONE_TOP_K = 7
MIN_SIDE = 16.0  # pixels; a smaller target might hold no anchor, so it is searched as this large
# The number of targets compared with the anchors at a time.
CPU_CHUNK_SIZE = 8
ACCELERATOR_CHUNK_SIZE = 256


class LabelCoverage(NamedTuple):
    """The labelled classes of each mosaic tile in a batch.

    Attributes:
        classes: for the upper left, upper right, lower left and lower right quadrants of a plane.
        to_plane: the affine map from an image's x, y, 1 to that plane.
    """

    classes: Bool[ArrayLike, "batch 4 classes"]
    to_plane: Float[ArrayLike, "batch 2 3"]

    def compute_mask(
        self, points: Float[ArrayLike, "1 anchors 2"]
    ) -> Bool[Array, "batch anchors classes"]:
        """Return which classes are labelled at each of `points`, given as x and y in pixels."""
        x, y = jnp.unstack(points, axis=-1)
        is_left, is_above = (
            (row[:, :1] * x + row[:, 1:2] * y + row[:, 2:] < 0)[..., None]
            for row in jnp.unstack(self.to_plane, axis=1)
        )
        upper_left, upper_right, lower_left, lower_right = jnp.split(self.classes, 4, axis=1)
        upper = jnp.where(is_left, upper_left, upper_right)
        return jnp.where(is_above, upper, jnp.where(is_left, lower_left, lower_right))


class Targets(NamedTuple):
    """A batch's labels, padded to one length. Boxes are corners in pixels.

    A keypoint is x and y in pixels, then 1 if it is labelled and otherwise 0. Without `coverage`,
    every class is labelled everywhere.
    """

    boxes: Float[Array, "batch slots 4"]
    classes: Int[Array, "batch slots"]
    valid: Bool[Array, "batch slots"]
    keypoints: Float[Array, "batch slots keypoints 3"] | None = None
    coverage: LabelCoverage | None = None


class Assignment(NamedTuple):
    """Each anchor's target. `weights` is the label t of the target's class, 0 for background."""

    boxes: Float[Array, "batch anchors 4"]
    classes: Int[Array, "batch anchors"]
    weights: Float[Array, "batch anchors"]
    slots: Int[Array, "batch anchors"]


class _Claim(NamedTuple):
    """One target for each anchor, with its overlap o and its alignment m there."""

    slot: Array
    overlap: Array
    alignment: Array


@jax.named_scope("assigner")
def assign_targets(outputs: Outputs, targets: Targets, one_to_one: bool = False) -> Assignment:
    """Give each target the ten anchors inside it with the best m = p^0.5·o⁶.

    p is the predicted score of the target's class and o the predicted box's CIoU with it. An
    anchor that several targets select goes to the target that it overlaps most. With `one_to_one`,
    a target asks for seven anchors, and keeps only the best that it gets.

    Targets are processed in chunks, which bounds memory. A CPU stops at the batch's last valid
    slot. An accelerator processes every slot, since a data-dependent loop bound would have to be
    copied to the host at each iteration.
    """
    on_cpu = get_platform() == "cpu"
    chunk_size = CPU_CHUNK_SIZE if on_cpu else ACCELERATOR_CHUNK_SIZE
    outputs = lax.stop_gradient(outputs)
    points, strides = outputs.compute_anchors()
    predicted = outputs.decode_cell_boxes() * strides
    centres = jnp.asarray(points * strides)
    root_scores = jnp.sqrt(jax.nn.sigmoid(outputs.class_logits)).swapaxes(1, 2)
    padding = (0, -targets.valid.shape[1] % chunk_size)
    padded = [jnp.pad(t, [(0, 0), padding, (0, 0)][: t.ndim]) for t in targets[:3]]
    targets = Targets(padded[0], padded[1], padded[2])

    def process_chunk(
        index: Array, state: tuple[Array, _Claim, _Claim]
    ) -> tuple[Array, _Claim, _Claim]:
        claims, target_indices, closest = state
        start = index * chunk_size
        boxes, classes, valid = (
            lax.dynamic_slice_in_dim(t, start, chunk_size, 1) for t in targets[:3]
        )
        candidate = _contains_anchors(boxes, centres) & valid[..., None]
        overlap = compute_complete_iou(boxes[:, :, None], predicted[:, None])
        overlap = jnp.where(candidate, jnp.maximum(overlap, 0), 0)
        alignment = jax.vmap(lambda scores, rows: scores[rows])(root_scores, classes) * overlap**6
        best = lax.top_k(alignment, ONE_TO_ONE_TOP_K if one_to_one else TOP_K)[1]
        kept = jnp.put_along_axis(jnp.zeros_like(candidate), best, True, -1, inplace=False)
        kept &= alignment > 0
        return (
            claims + kept.sum(axis=1),
            _keep_closer_claim(target_indices, start, jnp.where(kept, overlap, 0), alignment),
            _keep_closer_claim(closest, start, overlap, alignment),
        )

    zeros = jnp.zeros(predicted.shape[:2])
    unassigned = _Claim(zeros.astype(int), zeros, zeros)
    slots = targets.valid.shape[1]
    chunk_count: int | Array = slots // chunk_size
    if on_cpu:
        used_slots = jnp.max(targets.valid.any(axis=0) * jnp.arange(1, slots + 1))
        chunk_count = (used_slots + chunk_size - 1) // chunk_size
    initial = (unassigned.slot, unassigned, unassigned)
    claims, target_indices, closest = lax.fori_loop(0, chunk_count, process_chunk, initial)
    best_claim = _choose_anchors(claims > 1, closest, target_indices)
    if one_to_one:
        best_claim = jax.vmap(_keep_best_anchor, (0, None))(best_claim, slots)
    return jax.vmap(_compute_label_weights)(best_claim, targets.boxes, targets.classes)


def _contains_anchors(
    boxes: Float[Array, "batch chunk 4"], centres: Float[Array, "1 anchors 2"]
) -> Bool[Array, "batch chunk anchors"]:
    growth = jnp.maximum(MIN_SIDE - (boxes[..., 2:] - boxes[..., :2]), 0) / 2
    low, high = (boxes[..., :2] - growth)[..., None], (boxes[..., 2:] + growth)[..., None]
    x, y = centres[:, None, :, 0], centres[:, None, :, 1]
    return (low[:, :, 0] < x) & (x < high[:, :, 0]) & (low[:, :, 1] < y) & (y < high[:, :, 1])


def _keep_closer_claim(current: _Claim, start: Array, overlap: Array, alignment: Array) -> _Claim:
    """Keep each anchor's claim with the highest overlap: `current`, or one of this chunk."""
    rows = overlap.argmax(axis=1, keepdims=True)
    best_alignment = jnp.take_along_axis(alignment, rows, axis=1, mode="clip")
    candidate = _Claim(start + rows[:, 0], overlap.max(axis=1), best_alignment[:, 0])
    return _choose_anchors(candidate.overlap > current.overlap, candidate, current)


def _choose_anchors(condition: Array, if_true: _Claim, if_false: _Claim) -> _Claim:
    return _Claim(*(jnp.where(condition, *pair) for pair in zip(if_true, if_false, strict=True)))


def _keep_best_anchor(best_claim: _Claim, slots: int) -> _Claim:
    """Keep only each target's best aligned anchor in one image; of equals, the first."""
    anchors = jnp.arange(len(best_claim.slot))
    best = (
        best_claim.alignment
        == jax.ops.segment_max(best_claim.alignment, best_claim.slot, slots)[best_claim.slot]
    )
    first = jax.ops.segment_min(jnp.where(best, anchors, len(anchors)), best_claim.slot, slots)
    kept = anchors == first[best_claim.slot]
    return _Claim(best_claim.slot, best_claim.overlap * kept, best_claim.alignment * kept)


def _compute_label_weights(best_claim: _Claim, boxes: Array, classes: Array) -> Assignment:
    """Compute one image's labels: t = m·max(o)/max(m), with maxima over each target's anchors."""

    # Background anchors are dropped: on a GPU their atomic updates would all contend for slot 0.
    slots = jnp.where(best_claim.overlap > 0, best_claim.slot, len(boxes))

    def compute_maximum(values: Array) -> Array:
        return jnp.zeros(len(boxes)).at[slots].max(values, mode="drop")[best_claim.slot]

    weights = (
        best_claim.alignment
        * compute_maximum(best_claim.overlap)
        / (compute_maximum(best_claim.alignment) + 1e-9)
    )
    return Assignment(boxes[best_claim.slot], classes[best_claim.slot], weights, best_claim.slot)
