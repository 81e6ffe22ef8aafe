"""Refusing, by name, the layers that pruning cannot shrink."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from flax.traverse_util import flatten_dict

from jaxdet.core.errors import JaxdetError, format_bullets
from jaxdet.models.counting import COUNTED_IMAGES
from jaxdet.models.model import Model


def require_prunable(model: Model) -> None:
    """Raise unless every layer with parameters takes its channel counts from them."""
    layer_classes = {}

    def record_layer(
        call_method: Callable[..., Any], arguments: Any, keywords: Any, context: Any
    ) -> Any:
        layer_classes[context.module.path] = type(context.module)
        return call_method(*arguments, **keywords)

    def run_model(images: jax.Array) -> Any:
        with nn.intercept_methods(record_layer):
            return model.spec.apply_inference(model.variables, images)

    jax.eval_shape(run_model, COUNTED_IMAGES)
    parameter_paths = {path[:-1] for path in flatten_dict(model.variables["params"])}
    fixed_layers = [
        f"{'/'.join(path)} ({layer_class.__name__})"
        for path, layer_class in layer_classes.items()
        if path in parameter_paths and not layer_class.__module__.startswith("jaxdet.")
    ]
    if fixed_layers:
        raise JaxdetError(
            f"these layers cannot be pruned, as their channel counts are fixed:"
            f"{format_bullets(fixed_layers)}\n"
            "Build the model from the layers in jaxdet.models.parts.layers."
        )
    if not model.spec.prunable:
        raise JaxdetError(f"the ModelSpec of '{model.architecture}' does not set prunable=True")
