"""INT8 graphs. The heads' last convolutions, box decoding and any sensitive layers stay float32."""

import copy
import logging
import math
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

from jaxdet.core.console import logger
from jaxdet.exporting.equalization import equalize_ranges
from jaxdet.exporting.graph import reinfer_shapes
from jaxdet.exporting.inspection import compute_activations
from jaxdet.exporting.rounding import round_kernels
from jaxdet.exporting.targets import Target
from jaxdet.inference.onnx.conventions import INPUT, convert_to_input
from jaxdet.inference.onnx.partition import find_network_nodes
from jaxdet.io.image_io import Rgb

MIN_AGREEMENT = 0.97
_FLOAT_FRACTIONS = (0.0, 0.15, 0.4)  # of the convolutions, tried in turn
_SENSITIVITY_IMAGE_COUNT = 4
_STATISTICS_IMAGE_COUNT = 32  # for equalization and rounding
_ROUNDING_POSITION_COUNT = 12_000  # sampled from each layer's inputs


def quantize_graph(
    graph: onnx.ModelProto,
    target: Target,
    canvases: Sequence[Rgb],
    batch: int,
    measure_agreement: Callable[[onnx.ModelProto], float],
) -> tuple[onnx.ModelProto, float]:
    """Quantize, leaving more of the most sensitive layers in float until the graph agrees enough.

    Return the graph that agrees best, and its agreement.
    """
    network_nodes = find_network_nodes(graph)
    subset = canvases[:: max(len(canvases) // _STATISTICS_IMAGE_COUNT, 1)]
    graph = equalize_ranges(graph, _Calibration(subset, batch))
    graph = round_kernels(
        graph,
        network_nodes,
        _Calibration(subset, batch),
        math.ceil(_ROUNDING_POSITION_COUNT / math.ceil(len(subset) / batch)),
        lambda shape: 127 if target.tensorrt or shape[1] == 1 else 64,
    )
    layers = [x for x in graph.graph.node if x.op_type == "Conv" and x.name in network_nodes]
    ranked_names = _rank_by_sensitivity(graph, layers, canvases[:_SENSITIVITY_IMAGE_COUNT], batch)
    attempts = []
    for fraction in _FLOAT_FRACTIONS:
        if float_names := ranked_names[: round(fraction * len(layers))]:
            logger.info(f"Trying again with the {len(float_names)} most sensitive layers in float.")
        quantized_names = network_nodes - set(float_names)
        candidate = _quantize_nodes(graph, quantized_names, target, _Calibration(canvases, batch))
        attempts.append((candidate, measure_agreement(candidate)))
        if attempts[-1][1] >= MIN_AGREEMENT:
            break
    return max(attempts, key=lambda attempt: attempt[1])


def _quantize_nodes(
    graph: onnx.ModelProto, names: Collection[str], target: Target, calibration: "_Calibration"
) -> onnx.ModelProto:
    nodes = [node for node in graph.graph.node if node.name in names]
    operators = ["Conv"]
    options: dict[str, Any]
    if target.tensorrt:
        # TensorRT takes only symmetric ranges, and quantizes biases and outputs as it sees fit.
        # Version 8 rejects integer weights, so they are stored as floats with their own pair.
        options = {"ActivationSymmetric": True, "QuantizeBias": False, "AddQDQPairToWeight": True}
        options["OpTypesToExcludeOutputQuantization"] = ["Conv"]
    else:
        if any(node.op_type == "Relu" for node in nodes):  # then activations can stay integers
            operators += ["Relu", "Add", "Resize"]
        # Dense layers get 7 bits, or sums saturate on x86 CPUs without VNNI. Depthwise ones do not.
        shapes = {tensor.name: tensor.dims for tensor in graph.graph.initializer}
        kernels = [node.input[1] for node in nodes if node.op_type == "Conv"]
        depthwise = [name for name in kernels if name in shapes and shapes[name][1] == 1]
        options = {
            "TensorQuantOverrides": {x: [{"axis": 0, "reduce_range": False}] for x in depthwise}
        }
    options["CalibMovingAverage"] = True  # so that one image's outlier does not set a range
    kinds = quantization.QuantType
    with tempfile.TemporaryDirectory() as directory:
        logging.disable(logging.WARNING)  # it advises a simplification that has been done
        try:
            quantization.quantize_static(
                copy.deepcopy(graph),
                path := Path(directory, "int8.onnx"),
                calibration,
                op_types_to_quantize=operators,
                nodes_to_quantize=[node.name for node in nodes if node.op_type in operators],
                per_channel=True,
                reduce_range=not target.tensorrt,
                activation_type=kinds.QInt8 if target.tensorrt else kinds.QUInt8,
                extra_options=options,
            )
        finally:
            logging.disable(logging.NOTSET)
        return reinfer_shapes(onnx.load(path))


def _rank_by_sensitivity(
    graph: onnx.ModelProto, layers: Sequence[onnx.NodeProto], canvases: Sequence[Rgb], batch: int
) -> list[str]:
    """Order layers by an activation's range over its median channel's deviation, largest first.

    All channels of an activation share one scale, so that ratio is its relative rounding error.
    """
    names = list(dict.fromkeys(name for x in layers for name in (x.input[0], x.output[0])))
    ratios = dict.fromkeys(names, 0.0)
    for activations in compute_activations(graph, names, _Calibration(canvases, batch)):
        for name, values in zip(names, activations, strict=True):
            deviation = np.median(values.std(axis=(0, 2, 3)))
            ratios[name] += float(np.ptp(values) / max(deviation, 1e-9))
    ranked = sorted(layers, key=lambda x: -max(ratios[x.input[0]], ratios[x.output[0]]))
    return [layer.name for layer in ranked]


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, canvases: Sequence[Rgb], batch: int) -> None:
        groups = np.resize(np.arange(len(canvases)), (-(-len(canvases) // batch), batch))
        self._inputs: Iterator[dict[str, np.ndarray]] = (
            {INPUT: convert_to_input(np.stack([canvases[index] for index in group]))}
            for group in groups.tolist()
        )

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)
