"""A model's size and cost, counted from its trace."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.errors import InvalidRngError
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from jaxdet.models.spec import ModelSpec
from jaxdet.models.variable_trees import Variables

COUNTED_IMAGES = jax.ShapeDtypeStruct((1, 640, 640, 3), jnp.float32)


def measure_size(spec: ModelSpec, variables: Variables | None = None) -> tuple[int, float]:
    """Return the parameter count, and GFLOPs: twice the layers' multiply-adds at 640 pixels.

    Convolutions and dense layers count. The channel counts are those of `variables`, or else the
    spec's own, with BatchNorm unfused. A head that only training uses costs no FLOPs.
    """
    try:  # without a key, jaxdet's layers draw no values
        return _trace_size(spec, variables, {})
    except InvalidRngError:
        return _trace_size(spec, variables, {"params": jax.random.key(0)})


def _trace_size(
    spec: ModelSpec, variables: Variables | None, keys: dict[str, jax.Array]
) -> tuple[int, float]:
    dense_multiply_adds = parameter_count = 0

    def count_dense_layer(
        call_method: Callable[..., Any], arguments: Any, keywords: Any, context: Any
    ) -> Any:
        nonlocal dense_multiply_adds
        result = call_method(*arguments, **keywords)
        layer = context.module
        if isinstance(layer, nn.Dense | nn.DenseGeneral) and context.method_name == "__call__":
            input_count = layer.variables["params"]["kernel"].size // math.prod(
                jax.tree.leaves(layer.features)
            )
            dense_multiply_adds += result.size * input_count
        return result

    def run_model(variables: Any, images: jax.Array) -> jax.Array:
        nonlocal parameter_count
        with nn.intercept_methods(count_dense_layer):
            if variables is None:
                outputs, variables = spec.trace_initialization(images, keys)
            else:
                outputs = spec.apply_inference(variables, images)
        parameter_count = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
        return spec.decode(outputs)

    jaxpr = jax.make_jaxpr(run_model)(variables, COUNTED_IMAGES).jaxpr
    multiply_adds = dense_multiply_adds + _count_convolutions(dce_jaxpr(jaxpr, True)[0])
    return parameter_count, 2 * multiply_adds / 1e9


def _count_convolutions(jaxpr: Jaxpr) -> int:
    """Return the multiply-adds of the convolutions in `jaxpr`."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive is jax.lax.conv_general_dilated_p:
            kernel: Any = equation.invars[1].aval
            output: Any = equation.outvars[0].aval
            output_axis = equation.params["dimension_numbers"].rhs_spec[0]
            total += output.size * kernel.size // kernel.shape[output_axis]
        total += sum(map(_count_convolutions, jaxprs_in_params(equation.params)))
    return total
