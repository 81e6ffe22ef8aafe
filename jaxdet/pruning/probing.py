"""Layer-by-layer execution of a model, which samples each convolution's input patches."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jax.experimental import io_callback
from jaxtyping import Array, Float

from jaxdet.models.model import Model
from jaxdet.models.parts.layers import Conv, Logits
from jaxdet.models.spec import ModelSpec, scale_images
from jaxdet.models.variable_trees import Variables, fold_batch_norm
from jaxdet.pruning.coupling import Layer, Path
from jaxdet.runtime.devices import jit_for_device

MAX_POSITIONS = 12_000  # sampled from each layer's outputs

Patches = Float[np.ndarray, "positions size size channels"]


Params = dict[str, np.ndarray]
Visitor = Callable[[Path, Patches], Params | None]

_visitors: dict[int, Callable[..., Params]] = {}  # by handle, so that programs are reused
_handles = itertools.count()


def visit_layers(
    model: Model, layers: dict[Path, Layer], images: np.ndarray, visit: Visitor
) -> None:
    """Run `model`, and pass each layer's sampled inputs to `visit`, which may return new weights.

    It is one program that calls back, since JAX would otherwise compile hundreds of operations.
    """
    variables = fold_batch_norm(model.variables)
    tensors = flatten_dict(variables["params"])

    def visit_layer(path: Path, stride: int, x: np.ndarray) -> Params:
        params = {name: tensors[*path, name] for name in ("kernel", "bias")}
        new_params = visit(path, _sample_patches(x, len(params["kernel"]), stride)) or params
        return {name: np.asarray(value, np.float32) for name, value in new_params.items()}

    _visitors[handle := next(_handles)] = visit_layer
    try:
        jax.block_until_ready(
            _create_program(model.spec, frozenset(layers))(variables, images, handle)
        )
    finally:
        del _visitors[handle]


@functools.lru_cache(maxsize=1)
def _create_program(spec: ModelSpec, paths: frozenset[Path]) -> Callable[..., Any]:
    def run_model(variables: Variables, images: Array, handle: Array) -> Array:
        def intercept_call(method: Any, arguments: Any, options: Any, context: Any) -> Any:
            module = context.module
            is_layer = isinstance(module, Conv | Logits) and context.method_name == "__call__"
            if not is_layer or module.path not in paths:  # a clone's path is empty
                return method(*arguments, **options)
            call = functools.partial(_call_visitor, module.path, getattr(module, "stride", 1))
            shapes = dict(module.variables["params"])
            params = io_callback(call, shapes, handle, *arguments, ordered=True)
            return module.clone(parent=None).apply({"params": params}, *arguments)

        with nn.intercept_methods(intercept_call):
            return spec.decode(spec.apply_inference(variables, scale_images(images)))

    return jit_for_device(jax.devices()[0], run_model)


def _call_visitor(path: Path, stride: int, handle: Any, x: Any) -> Params:
    return _visitors[int(np.asarray(handle))](path, stride, np.asarray(x))


def _sample_patches(x: np.ndarray, size: int, stride: int) -> Patches:
    """Return the inputs of some output positions: the same ones for equal shapes."""
    margin = (size - 1) // 2
    padded = np.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)]) if margin else x
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(1, 2))
    windows = np.moveaxis(windows[:, ::stride, ::stride], 3, -1)
    count = math.prod(windows.shape[:3])
    indices = np.random.default_rng(0).choice(count, min(count, MAX_POSITIONS), replace=False)
    return np.ascontiguousarray(windows[np.unravel_index(np.sort(indices), windows.shape[:3])])


def apply_kernel(patches: Patches, kernel: np.ndarray) -> Float[np.ndarray, "positions outputs"]:
    if kernel.shape[2] != patches.shape[-1]:
        return (patches * kernel[None, :, :, 0]).sum(axis=(1, 2))
    return patches.reshape(len(patches), -1) @ kernel.reshape(-1, kernel.shape[-1])
