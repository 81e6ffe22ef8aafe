"""A small CenterNet (Zhou et al., arXiv:1904.07850) of stock Flax layers, as a jaxdet model.

jaxdet train --model examples/centernet.py:create_spec --data data.yaml --out runs/centernet
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdet import ModelSpec, Targets

STRIDE = 4


class CenterNet(nn.Module):
    """At each cell: a logit for each class, and its box's centre offset and log size."""

    class_count: int

    @nn.compact
    def __call__(self, images: Array, train: bool) -> dict[str, Array]:
        def convolve(x: Array, channels: int, stride: int = 1, dilation: int = 1) -> Array:
            x = nn.Conv(
                channels, (3, 3), stride, dilation, kernel_dilation=dilation, use_bias=False
            )(x)
            return nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.8)(x))

        x = convolve(convolve(images, 16, stride=2), 32, stride=2)
        for dilation in (2, 4):
            x += convolve(x, 32, dilation=dilation)
        x = nn.Dropout(0.05, deterministic=not train)(nn.relu(nn.Dense(48)(x)))
        prior = nn.initializers.constant(-4.0)
        return {
            "logits": nn.Dense(self.class_count, bias_init=prior, name="heatmap")(x),
            "boxes": nn.Dense(4, kernel_init=nn.initializers.zeros, name="box")(x),
        }


def compute_cell_centres(outputs: dict[str, Array]) -> np.ndarray:
    """Return each cell's x and y in pixels, with shape `[1, cells, 2]`."""
    rows, columns = np.indices(outputs["logits"].shape[1:3], np.float32)
    return (np.stack([columns, rows], axis=-1).reshape(1, -1, 2) + 0.5) * STRIDE


def flatten_cells(maps: Array) -> Array:
    return maps.reshape(maps.shape[0], -1, maps.shape[-1])


def compute_loss(outputs: dict[str, Array], targets: Targets) -> dict[str, Array]:
    """Return the penalty-reduced focal loss, and an L1 loss on the boxes around each centre."""
    logits = flatten_cells(outputs["logits"])
    boxes = flatten_cells(outputs["boxes"])
    centres = (targets.boxes[..., :2] + targets.boxes[..., 2:]) / 2
    sizes = jnp.maximum(targets.boxes[..., 2:] - targets.boxes[..., :2], 1)
    offsets = centres[:, :, None] - compute_cell_centres(outputs)[:, None]  # batch, slot, cell, 2
    deviations = jnp.maximum(sizes / 6, STRIDE / 2)[:, :, None]
    gaussians = jnp.exp(-0.5 * ((offsets / deviations) ** 2).sum(axis=-1))
    gaussians *= targets.valid[..., None] / jnp.maximum(gaussians.max(-1, keepdims=True), 1e-9)
    one_hot = jax.nn.one_hot(targets.classes, logits.shape[-1])
    heatmap = (gaussians[..., None] * one_hot[:, :, None]).max(axis=1)

    probabilities = jax.nn.sigmoid(logits)
    positive = (1 - probabilities) ** 2 * jax.nn.softplus(-logits)
    negative = (1 - heatmap) ** 4 * probabilities**2 * jax.nn.softplus(logits)
    focal = jnp.where(heatmap > 0.999, positive, negative).sum()

    log_sizes = jnp.broadcast_to(jnp.log(sizes / (4 * STRIDE))[:, :, None], offsets.shape)
    errors = abs(boxes[:, None] - jnp.concatenate([offsets / (4 * STRIDE), log_sizes], axis=-1))
    weights = gaussians / jnp.maximum(gaussians.sum(axis=-1, keepdims=True), 1e-9)
    object_count = jnp.maximum(targets.valid.sum(), 1)
    return {"focal": focal / object_count, "l1": (weights * errors.sum(-1)).sum() / object_count}


def decode(outputs: dict[str, Array]) -> Array:
    boxes = flatten_cells(outputs["boxes"])
    centres = compute_cell_centres(outputs) + 4 * STRIDE * boxes[..., :2]
    sizes = 4 * STRIDE * jnp.exp(boxes[..., 2:])
    return jnp.concatenate([centres, sizes, jax.nn.sigmoid(flatten_cells(outputs["logits"]))], -1)


def create_spec(class_count: int) -> ModelSpec:
    return ModelSpec(
        module=CenterNet(class_count),
        loss=compute_loss,
        decode=decode,
        preprocess=lambda images: 2 * images - 1,
        output_layers=("heatmap", "box"),
        training_defaults={"image_size": 128, "augmentation": {"mosaic": 0}},
    )
