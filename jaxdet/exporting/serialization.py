"""Export options, and the ONNX metadata that records them."""

from dataclasses import dataclass

import onnx

from jaxdet.core.letterbox import Size, get_canvas_size
from jaxdet.exporting.targets import Target
from jaxdet.inference.onnx.conventions import Layout, OnnxMetadata, Precision
from jaxdet.inference.onnx.sparse_head import find_branches
from jaxdet.models.model import Model
from jaxdet.models.registry import get_portable_name
from jaxdet.models.yolo.spec import YoloSpec


@dataclass(frozen=True)
class ExportOptions:
    """The settings of one export.

    `size` is a fixed width and height, or one side to leave both open, as None does `batch`.
    """

    target: Target
    size: Size
    batch: int | None
    layout: Layout
    precision: Precision


def serialize_graph(
    graph: onnx.ModelProto, model: Model, options: ExportOptions, precision: Precision
) -> bytes:
    onnx_metadata = OnnxMetadata(
        model.names,
        model.keypoints,
        model.spec.needs_nms,
        options.layout,
        precision,
        model.relabelling,
        model.class_scores,
        get_canvas_size(options.size),
        precision == "float32" and isinstance(model.spec, YoloSpec) and bool(find_branches(graph)),
    )
    metadata = {
        "architecture": get_portable_name(model.architecture),
        "origin": model.origin,
        "target": options.target.name,
    }
    onnx.helper.set_model_props(graph, onnx_metadata.serialize(options.batch, metadata))
    options.target.check_graph(graph)
    return graph.SerializeToString()
