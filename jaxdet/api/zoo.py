"""Listing the architectures."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxdet.api.common import require_jax
from jaxdet.core.errors import JaxdetError
from jaxdet.data.dataset import MAX_CLASSES


class ModelSize(NamedTuple):
    """Trainable parameters, unfused, and the convolutions' GFLOPs at 640 pixels."""

    name: str
    parameters: int
    gflops: float


def list_models(classes: int = 80, names: Sequence[str] = ()) -> list[ModelSize]:
    """Return the sizes of `names`, which may be ablations, or else of every architecture."""
    if not 1 <= classes <= MAX_CLASSES:
        raise JaxdetError(f"the number of classes must be from 1 to {MAX_CLASSES:,}, not {classes}")
    require_jax()
    from jaxdet.models import registry, zoo
    from jaxdet.models.counting import measure_size

    sizes = []
    for name in names or [*zoo.ARCHITECTURES, *registry.list_installed_models()]:
        parameters, gflops = measure_size(
            registry.create_spec(registry.register_model(name), classes)
        )
        sizes.append(ModelSize(name, parameters, round(gflops, 2)))
    return sizes


def register_model(model: str | Callable[..., Any]) -> None:
    """Make your own model available in this process, so that its weights files open.

    Args:
        model: a function from the class count to a `ModelSpec`, or "file.py:function".
    """
    require_jax()
    from jaxdet.models import registry

    registry.resolve_name(registry.register_model(model))
