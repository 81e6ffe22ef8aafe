"""Detection, by tracing, of the extra arguments that a user's Optax transformation requires."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from optax.contrib import ScheduleFreeState

from jaxdet.core import plugins
from jaxdet.core.errors import JaxdetError
from jaxdet.models.spec import ModelSpec
from jaxdet.training.config.optimizer import Custom

LOSS_FUNCTION_ARGUMENTS = ("grad_fn", "value_fn")

# The keyword arguments of `update` that are tried, in this order.
_ARGUMENT_SETS: tuple[tuple[str, ...], ...] = (
    ("hessian", "value", "grad", "grad_fn", "value_fn"),
    ("hessian", "value", "grad_fn"),
    ("value", "grad", "value_fn"),
    ("value", "grad_fn"),
    ("hessian", "value"),
    ("hessian", "grad_fn"),
    ("hessian",),
    ("value",),
    ("grad_fn",),
    (),
)


@dataclass(frozen=True)
class CustomOptimizer:
    """A user's optimizer factory, and the extra arguments that its transformation requires.

    Attributes:
        fixed_arguments: the factory's keyword arguments that are not traced.
        update_arguments: the keyword arguments that `update` is given.
        needs_true_gradient: it relates the gradient to the loss or its Hessian, so the gradient
            must not be rescaled.
        is_schedule_free: its evaluation parameters differ from its training parameters.
    """

    factory: Callable[..., optax.GradientTransformation]
    fixed_arguments: tuple[tuple[str, Any], ...]
    update_arguments: tuple[str, ...]
    needs_true_gradient: bool
    is_schedule_free: bool

    @property
    def evaluates_loss(self) -> bool:
        return not set(self.update_arguments).isdisjoint(LOSS_FUNCTION_ARGUMENTS)


def inspect_optimizer(settings: Custom, spec: ModelSpec) -> CustomOptimizer:
    """Raise `JaxdetError` if the optimizer cannot update the parameters of `spec`."""
    fixed_arguments = tuple(sorted(settings.arguments.items()))
    traced_names = ("learning_rate", *sorted(settings.numbers))
    factory = plugins.load_function(settings.factory)
    try:
        return _trace_optimizer(factory, fixed_arguments, traced_names, settings.estimator, spec)
    except Exception as error:  # whatever the user's code raises
        raise JaxdetError(
            f"the optimizer '{settings.factory}' failed: {error}\nIt must return an Optax "
            "transformation, and gets learning_rate and its 'numbers' as JAX scalars."
        ) from error


def find_schedule_free_state(optimizer_state: optax.OptState) -> ScheduleFreeState | None:
    nodes = jax.tree.leaves(optimizer_state, lambda node: isinstance(node, ScheduleFreeState))
    return next((node for node in nodes if isinstance(node, ScheduleFreeState)), None)


@functools.lru_cache
def _trace_optimizer(
    factory: Callable[..., Any],
    fixed_arguments: tuple[tuple[str, Any], ...],
    traced_names: tuple[str, ...],
    estimator: str | None,
    spec: ModelSpec,
) -> CustomOptimizer:
    initial_params = spec.create_variables(jax.random.key(0))["params"]
    called_functions: set[str] = set()

    def trace_update(argument_names: tuple[str, ...], params: Any, scalar: Any) -> optax.OptState:
        def create_function(name: str, result: Any) -> Callable[..., Any]:
            def record_call(*_: Any, **__: Any) -> Any:
                called_functions.add(name)
                return result

            return record_call

        available = {
            "hessian": params if estimator else None,
            "value": scalar,
            "grad": params,
            "grad_fn": create_function("grad_fn", params),
            "value_fn": create_function("value_fn", scalar),
        }
        optimizer = factory(**dict.fromkeys(traced_names, scalar) | dict(fixed_arguments))
        update = optax.with_extra_args_support(optimizer).update
        extra_arguments = {name: available[name] for name in argument_names}
        return update(params, optimizer.init(params), params, **extra_arguments)[1]

    def try_arguments(argument_names: tuple[str, ...]) -> optax.OptState | Exception:
        try:
            function = functools.partial(trace_update, argument_names)
            return jax.eval_shape(function, initial_params, jnp.float32(0))
        except (TypeError, ValueError, KeyError) as error:
            return error

    errors = []
    for names in _ARGUMENT_SETS:
        if not isinstance(state := try_arguments(names), Exception):
            break
        errors.append(state)
    else:
        raise errors[0]
    names = tuple(x for x in names if x in called_functions or x not in LOSS_FUNCTION_ARGUMENTS)
    needs_value = isinstance(try_arguments(tuple(x for x in names if x != "value")), Exception)
    needs_true_gradient = bool(estimator or needs_value or called_functions)
    is_schedule_free = find_schedule_free_state(state) is not None
    return CustomOptimizer(factory, fixed_arguments, names, needs_true_gradient, is_schedule_free)
