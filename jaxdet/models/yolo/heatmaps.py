"""Class-activation maps, which show the image regions that contribute to a detector's scores."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdet.models.backbones.csp import Pyramid
from jaxdet.models.variable_trees import Variables
from jaxdet.models.yolo.network import Network


def compute_class_activation(
    network: Network, variables: Variables, images: Float[Array, "batch h w 3"], confidence: Array
) -> Float[Array, "batch rows columns"]:
    """Compute Grad-CAM (Selvaraju et al., arXiv:1610.02391) at the neck's outputs, at stride 8.

    The target is the sum of each anchor's best class logit, where its score is over `confidence`.
    Each level's channels are weighted by their summed gradients, and the levels' positive parts
    are added. The maximum is 1; an image with no such anchor is 0 everywhere.
    """

    def sum_logits(pyramid: Pyramid) -> Array:
        outputs = network.apply(variables, pyramid, method=lambda module, maps: module.head(maps))
        best = outputs.class_logits.max(axis=-1)  # type: ignore[union-attr]
        return jnp.where(jax.nn.sigmoid(best) > confidence, best, 0).sum()

    pyramid: Pyramid = network.apply(variables, images, method="extract_features")  # type: ignore[assignment]
    heatmap = jnp.zeros(pyramid[0].shape[:3])
    for features, gradient in zip(pyramid, jax.grad(sum_logits)(pyramid), strict=True):
        level = jnp.einsum("bhwc,bc->bhw", features, gradient.sum(axis=(1, 2)))
        heatmap += jax.image.resize(jax.nn.relu(level), heatmap.shape, "bilinear")
    return heatmap / jnp.maximum(heatmap.max(axis=(1, 2), keepdims=True), 1e-12)
