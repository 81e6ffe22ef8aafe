"""The optimizers of a run, as Optax transformations of packed parameters.

Parameters that the built-in optimizers treat alike share a buffer, so an elementwise operation is
four kernels and not one for each tensor. Muon's orthogonalization and every custom optimizer are
given the named parameter tree.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxdet.models.spec import ModelSpec
from jaxdet.optim import orthogonalize, sophia
from jaxdet.training.config.optimizer import AnyOptimizer, Custom
from jaxdet.training.optimizers.custom import CustomOptimizer, inspect_optimizer
from jaxdet.training.optimizers.hyperparameters import Hyperparameters
from jaxdet.training.packing import PackedTree, pack_tree, unpack_all

type OptimizerFactory = Callable[[Hyperparameters], optax.GradientTransformation]

# The papers' recipes differentiate the loss summed over images, and state SGD's weight decay for
# this many.
NOMINAL_BATCH = 64


def get_optimizer_factory(
    settings: AnyOptimizer, spec: ModelSpec, muon_dtype: str = "float32"
) -> OptimizerFactory:
    """Return a hashable factory, equal for `settings` that differ only in numeric values."""
    if isinstance(settings, Custom):
        return _CustomFactory(inspect_optimizer(settings, spec))
    if settings.name == "muon":
        return _MuonFactory(muon_dtype)
    return {"sgd": _create_sgd, "adamw": _create_adamw}.get(settings.name, _create_sophia)


def _map_groups(function: Callable[[str], Any]) -> Callable[[PackedTree], Any]:
    return lambda params: jax.tree.map_with_path(lambda path, _: function(path[-1].key), params)


_KERNEL_MASK = _map_groups(lambda group: group in ("matrix", "kernel"))
_BIAS_MASK = _map_groups(lambda group: group == "bias")
_NON_BIAS_MASK = _map_groups(lambda group: group != "bias")


def _sum_over_images(values: Hyperparameters) -> optax.GradientTransformation:
    return optax.scale(values["image_count"])


def _create_sgd(values: Hyperparameters) -> optax.GradientTransformation:
    weight_decay = values["weight_decay"] * values["image_count"] / NOMINAL_BATCH
    return optax.chain(
        _sum_over_images(values),
        optax.add_decayed_weights(weight_decay, _KERNEL_MASK),
        optax.trace(values["momentum"], nesterov=True),
        optax.masked(optax.scale(-values["bias_rate"]), _BIAS_MASK),
        optax.masked(optax.scale(-values["learning_rate"]), _NON_BIAS_MASK),
    )


def _create_adamw(values: Hyperparameters) -> optax.GradientTransformation:
    adamw = optax.adamw(
        values["learning_rate"],
        values["momentum"],
        values["beta2"],
        weight_decay=values["weight_decay"],
        mask=_KERNEL_MASK,
    )
    return optax.chain(_sum_over_images(values), adamw)


def _create_sophia(values: Hyperparameters) -> optax.GradientTransformation:
    # The gradient is not summed over images, which would rescale γ.
    keys = ("beta2", "gamma", "weight_decay", "correct_bias", "unclipped_target")
    options = {"b2" if key == "beta2" else key: values[key] for key in keys}
    return sophia(values["learning_rate"], values["momentum"], mask=_KERNEL_MASK, **options)


@dataclass(frozen=True)
class _MuonFactory:
    dtype: str

    def __call__(self, values: Hyperparameters) -> optax.GradientTransformation:
        momentum = optax.trace(values["momentum"], nesterov=True)
        directions = {
            "muon": optax.chain(momentum, _apply_to_named_tree(orthogonalize(self.dtype))),
            "adam": optax.scale_by_adam(),
        }
        labels = _map_groups(lambda group: "muon" if group == "matrix" else "adam")
        return optax.chain(
            _sum_over_images(values),
            optax.partition(directions, labels),
            optax.add_decayed_weights(values["weight_decay"], _KERNEL_MASK),
            optax.scale_by_learning_rate(values["learning_rate"]),
        )


@dataclass(frozen=True)
class _CustomFactory:
    optimizer: CustomOptimizer

    def __call__(self, values: Hyperparameters) -> optax.GradientTransformation:
        custom = self.optimizer
        options = {"learning_rate": values["learning_rate"], **values["custom"]}
        transformation = custom.factory(**options | dict(custom.fixed_arguments))
        scaling = optax.identity() if custom.needs_true_gradient else _sum_over_images(values)
        return optax.chain(scaling, _apply_to_named_tree(transformation, custom.update_arguments))


def _apply_to_named_tree(
    inner: optax.GradientTransformation, argument_names: tuple[str, ...] = ()
) -> optax.GradientTransformation:
    """Wrap `inner` so that it sees unpacked trees and `argument_names`, with its state packed."""

    def init_fn(params: PackedTree) -> PackedTree:
        return pack_tree(jax.tree.map(jnp.asarray, inner.init(params.unpack())))

    def update_fn(
        updates: PackedTree, state: PackedTree, params: PackedTree | None = None, **extra: Any
    ) -> tuple[PackedTree, PackedTree]:
        transform = optax.with_extra_args_support(inner).update
        arguments = unpack_all((updates, state, params))
        new_updates, new_state = transform(
            *arguments, **unpack_all({name: extra[name] for name in argument_names})
        )
        return updates.layout.pack(new_updates), state.layout.pack(new_state)

    return optax.GradientTransformationExtraArgs(init_fn, update_fn)
