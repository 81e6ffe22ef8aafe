"""Box geometry. Each function takes NumPy or JAX arrays and broadcasts over leading axes."""

from typing import Any

import numpy as np
from jaxtyping import Float

EPSILON = 1e-7


def get_array_namespace(array: Any) -> Any:
    """Return `numpy` or `jax.numpy`, whichever `array` belongs to."""
    return np if isinstance(array, np.ndarray) else array.__array_namespace__()


def cxcywh_to_xyxy(boxes: Float[Any, "*batch 4"]) -> Float[Any, "*batch 4"]:
    centre = boxes[..., :2]
    half = boxes[..., 2:] / 2
    return get_array_namespace(boxes).concatenate([centre - half, centre + half], axis=-1)


def xyxy_to_cxcywh(boxes: Float[Any, "*batch 4"]) -> Float[Any, "*batch 4"]:
    low, high = boxes[..., :2], boxes[..., 2:]
    return get_array_namespace(boxes).concatenate([(low + high) / 2, high - low], axis=-1)


def xyxy_to_xywh(boxes: Float[Any, "*batch 4"]) -> Float[Any, "*batch 4"]:
    """Convert corners to a top-left corner and a size, as COCO and OpenCV use."""
    low, high = boxes[..., :2], boxes[..., 2:]
    return get_array_namespace(boxes).concatenate([low, high - low], axis=-1)


def compute_area(xyxy: Float[Any, "*batch 4"]) -> Float[Any, "*batch"]:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def compute_intersection(
    a: Float[Any, "*#batch 4"], b: Float[Any, "*#batch 4"]
) -> Float[Any, "*batch"]:
    """Return the area that corner boxes share."""
    xp = get_array_namespace(a)
    width = xp.minimum(a[..., 2], b[..., 2]) - xp.maximum(a[..., 0], b[..., 0])
    height = xp.minimum(a[..., 3], b[..., 3]) - xp.maximum(a[..., 1], b[..., 1])
    return xp.maximum(width, 0) * xp.maximum(height, 0)


def compute_iou(a: Float[Any, "*#batch 4"], b: Float[Any, "*#batch 4"]) -> Float[Any, "*batch"]:
    """Return the IoU of corner boxes. For all pairs, pass `a[:, None]` and `b[None]`."""
    intersection = compute_intersection(a, b)
    return intersection / (compute_area(a) + compute_area(b) - intersection + EPSILON)
