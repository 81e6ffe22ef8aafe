"""Refitting a pruned model's layers to the original's outputs (He et al., arXiv:1707.06168).

One forward pass refits each layer in turn, by least squares, so that each also corrects the errors
of those before it. The intercept absorbs the means of the removed channels, and BatchNorm's
statistics are measured anew.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import UInt8

from jaxdet.models.model import Model
from jaxdet.models.operations.batch_norm import EPSILON
from jaxdet.models.variable_trees import fold_batch_norm
from jaxdet.pruning.coupling import Layer, Path
from jaxdet.pruning.lamp import mask_channels
from jaxdet.pruning.probing import Patches, apply_kernel, visit_layers

_RIDGE = 1e-2  # towards the existing weights, as a fraction of each input's variance


class LayerRefitter:
    """Refits a model for any choice of channels, to its own unpruned outputs on `images`."""

    def __init__(
        self, model: Model, layers: dict[Path, Layer], images: UInt8[np.ndarray, "n h w 3"]
    ) -> None:
        self._model = model
        self._layers = layers
        self.images = images
        self._targets: dict[Path, list[np.ndarray]] = defaultdict(list)  # one for each call
        params = flatten_dict(fold_batch_norm(model.variables)["params"])

        def record_target(path: Path, patches: Patches) -> None:
            outputs = apply_kernel(patches, params[*path, "kernel"]) + params[*path, "bias"]
            self._targets[path].append(outputs)

        visit_layers(model, layers, images, record_target)

    def refit_layers(self, kept: np.ndarray) -> Model:
        """Return the refitted model, with zeros for the channels that are not `kept`.

        Its shapes are unchanged, so one compiled program serves every choice of channels.
        """
        masked = mask_channels(self._model, self._layers, kept)
        tensors = flatten_dict(masked.variables)
        folded_params = flatten_dict(fold_batch_norm(masked.variables)["params"])

        def refit_layer(path: Path, patches: Patches) -> dict[str, np.ndarray] | None:
            if len(self._targets[path]) != 1:  # a shared layer has no single target
                return None
            targets = self._targets[path][0] * kept[self._layers[path].outputs]
            kernel = _solve_kernel(patches, folded_params[*path, "kernel"], targets)
            outputs = apply_kernel(patches, kernel)
            bias = (targets - outputs).mean(axis=0)
            tensors.update(_unfold_layer(path, tensors, kernel, bias, outputs))
            return {"kernel": kernel, "bias": bias}

        visit_layers(masked, self._layers, self.images, refit_layer)
        return replace(masked, variables=unflatten_dict(tensors))


def _solve_kernel(patches: Patches, kernel: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the kernel nearest to `kernel` that fits `targets`. A depthwise one is only scaled."""
    outputs = apply_kernel(patches, kernel)
    outputs -= outputs.mean(axis=0)
    errors = targets - targets.mean(axis=0) - outputs
    if kernel.shape[2] != patches.shape[-1]:
        return kernel * (1 + (outputs * errors).mean(axis=0) / (outputs.var(axis=0) + EPSILON))
    inputs = patches.reshape(len(patches), -1)
    inputs = inputs - inputs.mean(axis=0)
    covariance = (inputs.T @ inputs).astype(np.float64)
    variances = covariance.diagonal()
    ridge = np.diag(_RIDGE * (variances + _RIDGE * variances.mean()) + 1e-9)
    change = np.linalg.solve(covariance + ridge, inputs.T @ errors)
    return kernel + change.reshape(kernel.shape).astype(np.float32)


def _unfold_layer(
    path: Path, tensors: dict[Path, Any], kernel: np.ndarray, bias: np.ndarray, outputs: np.ndarray
) -> dict[Path, np.ndarray]:
    """Return the variables of a folded layer. With BatchNorm, each filter keeps its former norm."""
    if ("params", *path, "scale") not in tensors:
        return {("params", *path, "kernel"): kernel, ("params", *path, "bias"): bias}
    former, current = (
        np.linalg.norm(x.reshape(-1, len(bias)), axis=0) + 1e-12
        for x in (tensors["params", *path, "kernel"], kernel)
    )
    factor = former / current
    mean = outputs.mean(axis=0)
    variance = (outputs * factor).var(axis=0)
    return {
        ("params", *path, "kernel"): kernel * factor,
        ("params", *path, "scale"): np.sqrt(variance + EPSILON) / factor,
        ("params", *path, "bias"): bias + mean,
        ("batch_stats", *path, "mean"): mean * factor,
        ("batch_stats", *path, "variance"): variance,
    }
