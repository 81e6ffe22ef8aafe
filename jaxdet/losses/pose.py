"""The keypoints' loss."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdet.core.boxes import compute_area
from jaxdet.core.keypoints import get_tolerances
from jaxdet.losses.assigner import Assignment, Targets
from jaxdet.losses.outputs import Outputs


def compute_pose_loss(
    outputs: Outputs, assignment: Assignment, targets: Targets, pull: float | Array
) -> Float[Array, "2"]:
    """Return the errors of position and of visibility, each a plain mean over the positive anchors.

    The first is 1 − exp(−e) + pull·ln(1 + e) over the labelled keypoints, with e = d²/(8κ²A), d the
    distance to the label and A the box's area. The published loss has no pull, and so no gradient
    for an eye that starts a third of a body away. The second is the cross-entropy of "is labelled".
    """
    assert outputs.keypoint_logits is not None
    assert targets.keypoints is not None
    expected = jax.vmap(lambda points, slots: points[slots])(targets.keypoints, assignment.slots)
    positive = assignment.weights > 0
    labelled = expected[..., 2]
    squares = ((outputs.decode_keypoints()[..., :2] - expected[..., :2]) ** 2).sum(axis=-1)
    spreads = np.float32(8 * get_tolerances(labelled.shape[-1]) ** 2).reshape(1, 1, -1)
    areas = jnp.maximum(compute_area(assignment.boxes), 1)[..., None]
    errors = squares / (spreads * areas)
    misses = (labelled * (1 - jnp.exp(-errors) + pull * jnp.log1p(errors))).sum(axis=-1)
    position = misses / jnp.maximum(labelled.sum(axis=-1), 1)

    logits = outputs.keypoint_logits[..., 2]
    visibility = (jax.nn.softplus(logits) - logits * labelled).mean(axis=-1)
    sums = jnp.stack([(position * positive).sum(), (visibility * positive).sum()])
    return sums / jnp.maximum(positive.sum(), 1)
