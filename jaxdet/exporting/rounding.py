"""Rounding kernels so that each convolution's output, rather than each weight, changes least.

Weights are rounded one input at a time, and those not yet rounded compensate for the error
(Frantar et al., arXiv:2210.17323). The bias cancels the mean of what remains.
"""

import copy
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np
import onnx
from jaxtyping import Float
from onnx import numpy_helper

from jaxdet.exporting.inspection import (
    Inputs,
    compute_activations,
    find_own_weights,
    get_attribute,
)

_MAX_COVARIANCE_SIZE = 1 << 23  # elements; a larger layer is left to round to the nearest level
_DAMPING = 0.01  # added to the covariance's diagonal, as a fraction of its mean


@dataclass
class _InputMoments:
    """Running sums over the patches that a convolution multiplies, for each of its groups."""

    count: int = 0
    sums: Float[np.ndarray, "groups inputs"] | float = 0.0
    products: Float[np.ndarray, "groups inputs inputs"] | float = 0.0

    def add_patches(self, patches: Float[np.ndarray, "groups positions inputs"]) -> None:
        self.count += patches.shape[1]
        self.sums += patches.sum(axis=1)
        self.products += patches.swapaxes(1, 2) @ patches

    def compute_mean_and_covariance(self) -> tuple[np.ndarray, np.ndarray]:
        mean, products = (
            np.asarray(x, np.float64) / self.count for x in (self.sums, self.products)
        )
        return mean, products - mean[:, :, None] * mean[:, None, :]


def round_kernels(
    graph: onnx.ModelProto,
    names: Collection[str],
    calibration: Iterable[Inputs],
    positions_per_batch: int,
    get_level_count: Callable[[tuple[int, ...]], int],
) -> onnx.ModelProto:
    """Return `graph` with the float kernels of the convolutions `names` on their integer grids.

    Args:
        get_level_count: returns the integer of a filter's largest weight, for a kernel's shape.
    """
    graph = copy.deepcopy(graph)
    weights = find_own_weights(graph.graph)
    shapes = {
        node.name: tuple(weights[node.input[1]].dims)
        for node in graph.graph.node
        if node.name in names and node.op_type == "Conv" and set(node.input[1:]) <= weights.keys()
    }
    layers = [x for x in graph.graph.node if x.name in shapes and _is_roundable(x, shapes[x.name])]
    input_names = list(dict.fromkeys(node.input[0] for node in layers))
    moments = [_InputMoments() for _ in layers]
    rng = np.random.default_rng(0)
    for activations in compute_activations(graph, input_names, calibration):
        for node, moment in zip(layers, moments, strict=True):
            x = activations[input_names.index(node.input[0])]
            moment.add_patches(_sample_patches(x, shapes[node.name], positions_per_batch, rng))

    for node, moment in zip(layers, moments, strict=True):
        shape = shapes[node.name]
        mean, covariance = moment.compute_mean_and_covariance()
        kernel, *biases = (weights[name] for name in node.input[1:])
        filters = numpy_helper.to_array(kernel).reshape(len(mean), -1, mean.shape[1])
        rounded = round_filters(filters, covariance, get_level_count(shape))
        kernel.CopyFrom(numpy_helper.from_array(rounded.reshape(shape), kernel.name))
        for bias in biases:
            shift = ((filters - rounded) @ mean[..., None]).ravel().astype(np.float32)
            bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) + shift, bias.name))
    return graph


def round_filters(
    filters: Float[np.ndarray, "groups outputs inputs"],
    covariance: Float[np.ndarray, "groups inputs inputs"],
    level_count: int,
) -> Float[np.ndarray, "groups outputs inputs"]:
    """Round to multiples of each filter's largest magnitude over `level_count`.

    That largest weight is unchanged, so a quantizer derives the same grid from the result.
    """
    input_count = filters.shape[-1]
    steps = np.maximum(abs(filters).max(axis=-1, keepdims=True), 1e-20) / level_count
    targets = filters / steps
    largest = abs(filters).argmax(axis=-1)
    damping = _DAMPING * abs(covariance.trace(axis1=1, axis2=2)) / input_count + 1e-9
    inverse = np.linalg.inv(covariance + damping[:, None, None] * np.eye(input_count))
    factor = np.linalg.cholesky(inverse).astype(np.float32)
    levels = np.zeros_like(targets)
    errors = np.zeros_like(targets)
    for index in range(input_count):
        correction = errors[..., :index] @ factor[:, index, :index, None]
        column = targets[..., index] - correction[..., 0]
        nearest = np.where(largest == index, targets[..., index], column).round()
        levels[..., index] = nearest.clip(-level_count, level_count)
        errors[..., index] = (column - levels[..., index]) / factor[:, index, index, None]
    return levels * steps


def _is_roundable(node: onnx.NodeProto, shape: tuple[int, ...]) -> bool:
    covariance_size = get_attribute(node, "group", 1) * math.prod(shape[1:]) ** 2
    is_dense_window = set(get_attribute(node, "dilations", [1])) == {1}
    return len(shape) == 4 and is_dense_window and covariance_size <= _MAX_COVARIANCE_SIZE


def _sample_patches(
    x: Float[np.ndarray, "batch channels h w"],
    shape: tuple[int, ...],
    count: int,
    rng: np.random.Generator,
) -> Float[np.ndarray, "groups positions inputs"]:
    height, width = shape[2:]
    padded = np.pad(x, [(0, 0), (0, 0), (height // 2,) * 2, (width // 2,) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), axis=(2, 3))
    images, rows, columns = (rng.integers(windows.shape[axis], size=count) for axis in (0, 2, 3))
    patches = windows[images, :, rows, columns].reshape(count, -1, math.prod(shape[1:]))
    return np.ascontiguousarray(patches.swapaxes(0, 1))
