"""A run's loss function: the model's default, or the result of `loss.factory`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxdet.core import plugins
from jaxdet.core.errors import JaxdetError
from jaxdet.core.keypoints import COCO_KEYPOINTS
from jaxdet.losses.assigner import Targets
from jaxdet.losses.detection import LossParameters
from jaxdet.models.spec import LossTerms, ModelSpec, convert_loss_terms
from jaxdet.models.variable_trees import SMALL_IMAGE_SIZE


@dataclass(frozen=True)
class LossFunction:
    """A run's loss, as a hashable callable.

    `factory` maps the model's loss to another. Both take `(outputs, targets)`.
    """

    spec: ModelSpec
    factory: Callable[..., Any] | None = None

    @classmethod
    def create(cls, spec: ModelSpec, factory_reference: str | None) -> "LossFunction":
        return cls(spec, plugins.load_function(factory_reference) if factory_reference else None)

    def __call__(self, outputs: Any, targets: Targets, parameters: LossParameters) -> Array:
        """Return the terms as a vector, in the order of `list_term_names`."""
        return jnp.stack(list(self.compute_terms(outputs, targets, parameters).values()))

    def compute_terms(
        self, outputs: Any, targets: Targets, parameters: LossParameters
    ) -> LossTerms:
        model_loss = functools.partial(self.spec.compute_loss_terms, parameters=parameters)
        loss = self.factory(model_loss) if self.factory else model_loss
        return convert_loss_terms(loss(outputs, targets))


@functools.lru_cache
def list_term_names(loss_function: LossFunction) -> tuple[str, ...]:
    """Return the loss's terms. Unless the spec knows them, this traces the model and its loss."""
    spec = loss_function.spec
    if (names := spec.get_loss_term_names()) and not loss_function.factory:
        return names
    traced_names: list[str] = []

    def trace_loss(variables: Any) -> None:
        images = jnp.zeros((2, SMALL_IMAGE_SIZE, SMALL_IMAGE_SIZE, 3))
        outputs, _ = spec.apply_training(variables, images, jax.random.key(0))
        spec.compute_candidates(spec.apply_inference(variables, images))
        slots = (2, 16)
        keypoints = (
            jnp.zeros((*slots, COCO_KEYPOINTS, 3)) if spec.count_keypoints(variables) else None
        )
        targets = Targets(
            jnp.ones((*slots, 4)), jnp.zeros(slots, int), jnp.ones(slots, bool), keypoints
        )
        traced_names.extend(loss_function.compute_terms(outputs, targets, LossParameters()))

    try:
        jax.eval_shape(trace_loss, spec.create_variables(jax.random.key(0)))
    except JaxdetError:
        raise
    except Exception as error:  # whatever the user's code raises
        message = f"tracing the model and its loss failed: {type(error).__name__}: {error}"
        raise JaxdetError(message) from error
    return tuple(traced_names)
