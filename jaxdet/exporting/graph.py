"""Tracing a model into a clean ONNX graph."""

import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
import onnx_ir
from jax2onnx import to_onnx
from jax2onnx.plugins import plugin_system
from jax2onnx.plugins.plugin_system import PrimitiveLeafPlugin, register_primitive
from jaxtyping import Array, Float

from jaxdet.core.letterbox import STRIDE
from jaxdet.exporting.targets import IR_VERSION, OPSET
from jaxdet.inference.onnx.conventions import INPUT, OUTPUT, Layout
from jaxdet.inference.onnx.session import open_onnxruntime
from jaxdet.models.model import Model
from jaxdet.models.operations.primitives import average_pool_p, upsample_p
from jaxdet.models.spec import ModelSpec
from jaxdet.models.variable_trees import Variables, fold_batch_norm
from jaxdet.runtime.implementations import select_implementations


def run_exported_model(
    spec: ModelSpec,
    layout: Layout,
    platform: str,
    variables: Variables,
    images: Float[Array, "batch 3 h w"],
) -> Array:
    """Compute the graph in JAX: from folded variables and RGB in 0..1 to `layout`."""
    with select_implementations(platform):
        outputs = spec.apply_inference(variables, images.transpose(0, 2, 3, 1))
        if layout == "deepstream":
            return spec.compute_candidates(outputs)
        return spec.decode(outputs).swapaxes(1, 2)


def trace_graph(
    model: Model, layout: Layout, size: tuple[int, int] | None, batch: int | None
) -> onnx.ModelProto:
    """Trace the model. `size` is width and height; a `size` or a `batch` of None is dynamic."""
    shape = (batch or "batch", 3, *(size[::-1] if size else (f"{STRIDE}*h", f"{STRIDE}*w")))
    names = {"input_names": [INPUT], "output_names": [OUTPUT]}
    run = partial(run_exported_model, model.spec, layout, "onnx", fold_batch_norm(model.variables))
    _import_converter_plugins()
    with jax.numpy_rank_promotion("allow"):  # jax2onnx's patched JAX functions rely on it
        graph = to_onnx(run, [shape], opset=OPSET, **names)
    graph.ir_version = IR_VERSION
    return _simplify_graph(graph)


@cache
def _import_converter_plugins() -> None:
    """Import them abstractly: several initialize test models, which takes seconds to compile.

    Some of jax2onnx's examples then fail to import, which it logs.
    """
    plugin_system.logger.disabled = True
    try:
        jax.eval_shape(plugin_system.import_all_plugins)
    finally:
        plugin_system.logger.disabled = False


def _simplify_graph(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Fold constants and cancel transposes with onnxruntime's portable rewrites."""
    runtime = open_onnxruntime()
    options = runtime.SessionOptions()
    options.log_severity_level = 3  # it warns of the stale shapes that `reinfer_shapes` drops
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(Path(directory, "simplified.onnx"))
        runtime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
        return reinfer_shapes(onnx.load(options.optimized_model_filepath))


def reinfer_shapes(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Drop the domains that onnxruntime's tools declare, and the shapes that they leave stale."""
    del graph.opset_import[:]
    graph.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    del graph.graph.value_info[:]
    return onnx.shape_inference.infer_shapes(graph)


@register_primitive(jaxpr_primitive=upsample_p.name)
class _Resize(PrimitiveLeafPlugin):
    """jax2onnx would upsample by copying. Every consumer has a kernel for Resize."""

    def lower(self, ctx: Any, eqn: Any) -> None:
        x = ctx.require_value_for_var(eqn.invars[0])
        scales = np.array([1, 1, 2, 2], np.float32)
        factors = ctx.builder.add_initializer_from_array(ctx.fresh_name("scales"), scales)
        attributes = onnx_ir.convenience.convert_attributes(
            {"mode": "nearest", "nearest_mode": "floor"}
            | {"coordinate_transformation_mode": "asymmetric"}
        )
        _add_node(ctx, eqn, "Resize", [x, None, factors], attributes)


@register_primitive(jaxpr_primitive=average_pool_p.name)
class _GlobalAveragePool(PrimitiveLeafPlugin):
    """jax2onnx cannot divide by a symbolic height times width."""

    def lower(self, ctx: Any, eqn: Any) -> None:
        _add_node(ctx, eqn, "GlobalAveragePool", [ctx.require_value_for_var(eqn.invars[0])], ())


def _add_node(ctx: Any, eqn: Any, operator: str, inputs: list[Any], attributes: Any) -> None:
    output = ctx.allocate_value_for_var(eqn.outvars[0], name_hint=ctx.fresh_name(operator))
    ctx.add_node(onnx_ir.Node("", operator, inputs, attributes, outputs=[output]))
    ctx.bind_value_for_var(eqn.outvars[0], output)
