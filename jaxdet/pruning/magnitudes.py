"""The magnitudes that LAMP ranks: functions from the kept channels to a value for each channel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Bool, Float, Int, UInt8

from jaxdet.models.model import Model
from jaxdet.models.variable_trees import fold_batch_norm
from jaxdet.pruning.coupling import Layer, Path
from jaxdet.pruning.probing import Patches, apply_kernel, visit_layers

Magnitudes = Callable[[Bool[np.ndarray, " channels"]], Float[np.ndarray, " channels"]]

_DAMPING = 1e-3  # added to a covariance's diagonal, as a fraction of its mean


class WeightMagnitudes:
    """A channel's squared norm in the kernels that write and read it, and in BatchNorm's scales."""

    def __init__(self, model: Model, layers: dict[Path, Layer]) -> None:
        params = flatten_dict(model.variables["params"])
        self._parts = [
            (
                layer,
                (params[*path, "kernel"] ** 2).sum(axis=(0, 1)),
                params.get((*path, "scale"), 0),
            )
            for path, layer in layers.items()
        ]

    def __call__(self, kept: np.ndarray) -> np.ndarray:
        totals = np.zeros(len(kept))
        for layer, squares, scale in self._parts:
            if layer.inputs is not None:
                np.add.at(totals, layer.inputs, squares @ kept[layer.outputs])
                squares = squares[kept[layer.inputs]]
            np.add.at(totals, layer.outputs, squares.sum(axis=0) + scale**2)
        return totals


@dataclass
class _LayerStatistics:
    """The second moments of one layer's inputs and outputs.

    `precision` is the inverse covariance of the layer's `inputs`, those that are still kept.
    """

    inputs: Int[np.ndarray, " kept"]
    precision: Float[np.ndarray, "kept kept"]
    squared_weights: Float[np.ndarray, "inputs outputs"]
    output_variances: Float[np.ndarray, " outputs"]

    def compute_errors(self, kept_inputs: np.ndarray, kept_outputs: np.ndarray) -> np.ndarray:
        """Return the fraction of the output's variance that is lost with each kept input.

        `kept_inputs` must be among those of the previous call.
        """
        if not (is_kept := kept_inputs[self.inputs]).all():
            rows = self.precision[~is_kept]  # a Schur complement is cheaper than inverting again
            change = rows[:, is_kept].T @ np.linalg.solve(rows[:, ~is_kept], rows[:, is_kept])
            self.precision = self.precision[is_kept][:, is_kept] - change
            self.inputs = self.inputs[is_kept]
        gains = (self.squared_weights @ kept_outputs.astype(np.float32))[kept_inputs]
        return gains / self.precision.diagonal() / (self.output_variances @ kept_outputs + 1e-12)


class ActivationMagnitudes:
    """The error that removing a channel leaves in the layers that read it, once they are refitted.

    Refitting recovers whatever the other kept channels predict linearly, so only the residual
    variance counts. A channel that no `Conv` or `Logits` reads has its weight magnitude.
    """

    def __init__(
        self, model: Model, layers: dict[Path, Layer], images: UInt8[np.ndarray, "n h w 3"]
    ) -> None:
        params = flatten_dict(fold_batch_norm(model.variables)["params"])
        self._weight_magnitudes = WeightMagnitudes(model, layers)
        self._readers: list[tuple[np.ndarray, np.ndarray, _LayerStatistics]] = []

        def record_statistics(path: Path, patches: Patches) -> None:
            layer = layers[path]
            kernel = params[*path, "kernel"]
            if layer.inputs is not None:
                centres = patches[:, len(kernel) // 2, len(kernel) // 2]
                covariance = np.atleast_2d(np.cov(centres.T, bias=True))
                damping = _DAMPING * covariance.diagonal().mean() + 1e-12
                statistics = _LayerStatistics(
                    np.arange(len(covariance)),
                    np.linalg.inv(covariance + damping * np.eye(len(covariance))),
                    (kernel**2).sum(axis=(0, 1)),
                    apply_kernel(patches, kernel).var(axis=0),
                )
                self._readers.append((layer.inputs, layer.outputs, statistics))

        visit_layers(model, layers, images, record_statistics)

    def __call__(self, kept: np.ndarray) -> np.ndarray:
        totals = np.zeros(len(kept))
        is_read = np.zeros(len(kept), bool)
        for inputs, outputs, statistics in self._readers:
            errors = statistics.compute_errors(kept[inputs], kept[outputs])
            np.add.at(totals, inputs[kept[inputs]], errors)
            is_read[inputs] = True
        return totals if is_read.all() else np.where(is_read, totals, self._weight_magnitudes(kept))
