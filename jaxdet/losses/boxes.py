"""Box similarity measures for the regression loss."""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxdet.core.boxes import EPSILON, compute_iou, xyxy_to_cxcywh


def compute_complete_iou(
    a: Float[Array, "*#batch 4"], b: Float[Array, "*#batch 4"]
) -> Float[Array, "*batch"]:
    """Compute CIoU = IoU − ρ²/D² − αv of corner boxes (Zheng et al., arXiv:1911.08287).

    ρ is the distance between the centres and D the diagonal of the enclosing box;
    v = (4/π²)(atan(w₂/h₂) − atan(w₁/h₁))², and α = v/(1 − IoU + v) carries no gradient.
    """
    ax1, ay1, ax2, ay2 = jnp.unstack(a, axis=-1)
    bx1, by1, bx2, by2 = jnp.unstack(b, axis=-1)
    overlap = compute_iou(a, b)
    distance = ((ax1 + ax2 - bx1 - bx2) ** 2 + (ay1 + ay2 - by1 - by2) ** 2) / 4
    width = jnp.maximum(ax2, bx2) - jnp.minimum(ax1, bx1)
    height = jnp.maximum(ay2, by2) - jnp.minimum(ay1, by1)
    v = 4 / math.pi**2 * (_compute_aspect_angle(b) - _compute_aspect_angle(a)) ** 2
    alpha = lax.stop_gradient(v / (1 - overlap + v + EPSILON))
    return overlap - distance / (width**2 + height**2 + EPSILON) - alpha * v


def compute_wasserstein_similarity(
    a: Float[Array, "*#batch 4"], b: Float[Array, "*#batch 4"], scale: float | Array
) -> Float[Array, "*batch"]:
    """Compute NWD = exp(−W/C) of corner boxes, with C the `scale` (Wang et al., arXiv:2110.13389).

    A box is taken as a Gaussian, and W² = Δx² + Δy² + (Δw² + Δh²)/4 is their Wasserstein distance.
    """
    x, y, width, height = jnp.unstack(xyxy_to_cxcywh(a - b), axis=-1)
    return jnp.exp(-jnp.sqrt(x**2 + y**2 + (width**2 + height**2) / 4 + EPSILON) / scale)


def _compute_aspect_angle(xyxy: Float[Array, "*batch 4"]) -> Float[Array, "*batch"]:
    # atan2 equals the paper's atan(w/h), and its derivatives stay finite for a flat box.
    return jnp.arctan2(xyxy[..., 2] - xyxy[..., 0], xyxy[..., 3] - xyxy[..., 1] + EPSILON)
