"""Equalization and rounding, on small graphs that onnxruntime evaluates."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from jaxdet.exporting import quantization
from jaxdet.exporting.equalization import equalize_ranges
from jaxdet.exporting.inspection import compute_activations
from jaxdet.exporting.rounding import round_filters
from jaxdet.exporting.targets import TARGETS
from jaxdet.inference.onnx.conventions import INPUT, convert_to_input

CHANNEL_COUNT = 8


def create_graph(seed, activation="Relu"):
    """Return a residual block whose channels' ranges differ by a factor of about twenty."""
    rng = np.random.default_rng(seed)
    nodes = []
    weights = []

    def add_node(operator, inputs, name, **attributes):
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def add_convolution(x, name, input_count, size=1, group=1):
        gains = np.geomspace(0.05, 1, CHANNEL_COUNT)
        kernel = rng.normal(size=(CHANNEL_COUNT, input_count, size, size))
        for suffix, values in {"w": kernel * gains[:, None, None, None], "b": gains}.items():
            weights.append(numpy_helper.from_array(values.astype("f4"), f"{name}.{suffix}"))
        inputs = [x, f"{name}.w", f"{name}.b"]
        return add_node("Conv", inputs, name, group=group, pads=[size // 2] * 4)

    stem = add_node(activation, [add_convolution(INPUT, "stem", 3, 3)], "stem.out")
    depthwise = add_convolution(stem, "depthwise", 1, 3, CHANNEL_COUNT)
    hidden = add_node("Relu", [add_convolution(depthwise, "expand", CHANNEL_COUNT)], "hidden")
    total = add_node("Add", [stem, add_convolution(hidden, "project", CHANNEL_COUNT)], "total")
    add_convolution(total, "output", CHANNEL_COUNT)
    values = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, count, 16, 16))]
        for name, count in ((INPUT, 3), ("output", CHANNEL_COUNT))
    ]
    return helper.make_model(
        helper.make_graph(nodes, "block", *values, weights),
        opset_imports=[helper.make_opsetid("", 13)],
        ir_version=7,
    )


def create_images(seed):
    rng = np.random.default_rng(seed)
    shades = rng.integers(200, size=(8, 4, 4, 1)).repeat(4, axis=1).repeat(4, axis=2)
    return list((shades + rng.integers(40, size=(8, 16, 16, 3))).astype(np.uint8))


def create_batches(seed):
    return [{INPUT: convert_to_input(image[None])} for image in create_images(seed)]


def compute_tensor(graph, name, seed):
    return np.concatenate([x for (x,) in compute_activations(graph, [name], create_batches(seed))])


@pytest.mark.parametrize("activation", ["Relu", "Sigmoid"])
@pytest.mark.parametrize("seed", range(3))
def test_equalization_preserves_the_function_and_narrows_the_spread_of_ranges(seed, activation):
    original = create_graph(seed, activation)
    equalized = equalize_ranges(original, create_batches(0))
    actual, expected = (compute_tensor(x, "output", 1) for x in (equalized, original))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    after, before = (
        np.log(abs(compute_tensor(x, "depthwise", 0)).max(axis=(0, 2, 3))).std()
        for x in (equalized, original)
    )
    assert after < 0.7 * before


@pytest.mark.parametrize("seed", range(3))
def test_compensated_rounding_has_less_error_than_nearest_on_correlated_inputs(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(2, 500, 4)) @ rng.normal(size=(2, 4, 24))
    inputs += 0.1 * rng.normal(size=inputs.shape)
    filters = rng.normal(size=(2, 6, 24)).astype("f4")
    steps = abs(filters).max(axis=-1, keepdims=True) / 64
    rounded = round_filters(filters, inputs.swapaxes(1, 2) @ inputs / 500, 64)
    np.testing.assert_allclose(rounded / steps, (rounded / steps).round(), atol=1e-4)
    error, nearest_error = (
        np.linalg.norm((x - filters) @ inputs.swapaxes(1, 2))
        for x in (rounded, (filters / steps).round() * steps)
    )
    assert error < 0.7 * nearest_error


@pytest.mark.parametrize("target", ["onnxruntime", "jetpack6"])
def test_onnxruntime_quantizes_kernels_on_the_grid_that_they_were_rounded_to(target, monkeypatch):
    rounded_graphs = []
    round_kernels = quantization.round_kernels

    def record_graph(*arguments):
        rounded_graphs.append(round_kernels(*arguments))
        return rounded_graphs[-1]

    monkeypatch.setattr(quantization, "round_kernels", record_graph)
    quantized, _ = quantization.quantize_graph(
        create_graph(0), TARGETS[target], create_images(0), 1, lambda _: 1.0
    )
    kernels, parameters = (
        {x.name: numpy_helper.to_array(x) for x in graph.graph.initializer}
        for graph in (rounded_graphs[0], quantized)
    )
    for name in ("stem.w", "depthwise.w", "expand.w", "project.w"):
        levels = kernels[name] / parameters[f"{name}_scale"].reshape(-1, 1, 1, 1)
        np.testing.assert_allclose(levels, levels.round(), atol=1e-3)
