"""A detection head's outputs, and their decoding into boxes and keypoints."""

from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdet.core.boxes import xyxy_to_cxcywh
from jaxdet.inference.nms import select_best_class

STRIDES = (8, 16, 32)
BINS = 16


@flax.struct.dataclass
class Outputs:
    """Float32 logits at each anchor. Anchors are cell centres, row by row, finest level first.

    Attributes:
        box_logits: for the distances left, top, right and bottom, over 0 to 15 cells; or, with
            one bin, the distances themselves.
        size: the input's height and width, which fix the anchors.
        keypoint_logits: a pose model's offsets in x and y, and the logit of visibility.
        one_to_one: the outputs of a second head, which needs no NMS.
    """

    box_logits: Float[Array, "batch anchors 4 bins"]
    class_logits: Float[Array, "batch anchors classes"]
    size: tuple[int, int] = flax.struct.field(pytree_node=False)
    keypoint_logits: Float[Array, "batch anchors keypoints 3"] | None = None
    one_to_one: "Outputs | None" = None

    @property
    def has_distributions(self) -> bool:
        """Whether each distance is a distribution over bins."""
        return self.box_logits.shape[-1] > 1

    def get_inference_outputs(self) -> "Outputs":
        """Return the outputs of the head that inference uses."""
        return self.one_to_one or self

    def compute_anchors(self) -> tuple[Float[Any, "1 anchors 2"], Float[Any, "1 anchors 1"]]:
        """Return each anchor's x and y in cells, and its stride.

        Constants, unless `size` is symbolic.
        """
        if any(map(jax.export.is_symbolic_dim, self.size)):
            return _compute_symbolic_anchors(self.size)
        grids = [np.indices((self.size[0] // s, self.size[1] // s)).reshape(2, -1) for s in STRIDES]
        points = np.concatenate(grids, axis=1)[::-1].T + 0.5
        strides = np.repeat(STRIDES, [grid.shape[1] for grid in grids])
        return points.astype(np.float32)[None], strides.astype(np.float32)[None, :, None]

    def decode_cell_boxes(self) -> Float[Array, "batch anchors 4"]:
        """Return corners in cells, taking each distance as the mean of its distribution."""
        points, _ = self.compute_anchors()
        if self.has_distributions:
            bins = np.arange(BINS, dtype=np.float32).reshape(1, 1, 1, -1)
            distances = (jax.nn.softmax(self.box_logits) * bins).sum(axis=-1)
        else:
            distances = self.box_logits[..., 0]
        return jnp.concatenate([points - distances[..., :2], points + distances[..., 2:]], axis=-1)

    def decode_keypoints(self) -> Float[Array, "batch anchors keypoints 3"]:
        """Return each keypoint's x and y in pixels, and the probability that it is visible."""
        assert self.keypoint_logits is not None
        points, strides = (array[:, :, None] for array in self.compute_anchors())
        positions = (2 * self.keypoint_logits[..., :2] + points - 0.5) * strides
        return jnp.concatenate([positions, jax.nn.sigmoid(self.keypoint_logits[..., 2:])], axis=-1)

    def decode(self) -> Float[Array, "batch anchors columns"]:
        """Return each anchor's centre-size box in pixels, class scores and any keypoints."""
        boxes = xyxy_to_cxcywh(self.decode_cell_boxes()) * self.compute_anchors()[1]
        columns = [boxes, jax.nn.sigmoid(self.class_logits)]
        if self.keypoint_logits is not None:
            columns.append(self.decode_keypoints().reshape(*boxes.shape[:2], -1))
        return jnp.concatenate(columns, axis=-1)

    def compute_candidates(self) -> Float[Array, "batch anchors columns"]:
        """Return each anchor's corners, best score, that score's class, and any keypoints."""
        return select_best_class(self.get_inference_outputs().decode(), self.class_logits.shape[-1])


def _compute_symbolic_anchors(size: tuple[int, int]) -> tuple[Array, Array]:
    points = []
    strides = []
    for stride in STRIDES:
        shape = (1, size[0] // stride, size[1] // stride, 1)
        x, y = (jax.lax.broadcasted_iota(jnp.float32, shape, axis) for axis in (2, 1))
        points.append(jnp.concatenate([x, y], axis=-1).reshape(1, -1, 2) + 0.5)
        strides.append((0 * x + stride).reshape(1, -1, 1))
    return jnp.concatenate(points, axis=1), jnp.concatenate(strides, axis=1)
