"""`ModelSpec`: a detector family's interface to the trainer, exporter, pruner and detector."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxdet.core.errors import JaxdetError
from jaxdet.inference.nms import select_best_class
from jaxdet.models.variable_trees import SMALL_IMAGE_SIZE, Variables, complete_collections

type Images = Float[Array, "batch height width 3"]
type LossTerms = dict[str, Array]


def scale_images(images: UInt8[Array, "batch height width 3"], dtype: Any = jnp.float32) -> Images:
    return jnp.divide(images, 255).astype(dtype)


def select_top_candidates(
    candidates: Float[Array, "batch anchors columns"], count: int
) -> Float[Array, "batch count columns"]:
    _, indices = jax.lax.top_k(candidates[..., 4], min(count, candidates.shape[1]))
    return jnp.take_along_axis(candidates, indices[..., None], axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelSpec:
    """A detector family, for one number of classes.

    Attributes:
        module: is called as `module(images, train=...)`, with RGB in 0..1 whose sides divide by
            32. It may use `nn.BatchNorm` and `nn.Dropout`, and may return any pytree.
        loss: maps the outputs and `Targets` to a scalar, or to a dict of terms that are summed.
        decode: maps the outputs to `[batch, anchors, 4 + classes]`: each box's centre and size in
            pixels, and its score for each class.
        preprocess: is applied to the images before `module`, in exports too.
        output_layers: the names of the last layers. Muon does not orthogonalize their kernels, and
            fine-tuning on other classes initializes them again.
        parameter_group: replaces `select_parameter_group`.
        training_defaults: settings, as in a config, that apply unless the user gives others.
        needs_nms: False if each object gets only one box.
        uses_label_coverage: whether `loss` honours `Targets.coverage`, for partly labelled data.
        exports_any_size: whether `module` and `decode` trace with a symbolic height and width.
        prunable: whether its layers take their channel counts from their weights, as `Conv` does.
            Only then can it be pruned, or keep the outputs of shared classes in fine-tuning.
    """

    module: nn.Module
    loss: Callable[[Any, Any], Array | LossTerms] | None = None
    decode: Callable[[Any], Array]
    preprocess: Callable[[Images], Array] | None = None
    output_layers: tuple[str, ...] = ()
    parameter_group: Callable[[tuple[str, ...], Any], str] | None = None
    training_defaults: Mapping[str, Any] = field(default_factory=dict)
    needs_nms: bool = True
    uses_label_coverage: bool = False
    exports_any_size: bool = False
    prunable: bool = False

    def create_variables(self, key: Array, box_reach: float | None = None) -> Variables:
        """Return initial variables as NumPy arrays. `box_reach` is for heads with a box prior."""
        images = jnp.zeros((1, SMALL_IMAGE_SIZE, SMALL_IMAGE_SIZE, 3))
        variables = jax.jit(lambda images: self._initialize_module(key, images))(images)
        return complete_collections(jax.tree.map(np.array, variables))

    def compute_variable_shapes(self) -> Variables:
        images = jnp.zeros((1, SMALL_IMAGE_SIZE, SMALL_IMAGE_SIZE, 3))
        return jax.eval_shape(lambda: self._initialize_module(jax.random.key(0), images))

    def trace_initialization(self, images: Images, keys: dict[str, Array]) -> Any:
        """Return outputs and initial variables in one pass. Only their shapes are meaningful."""
        return self.module.init_with_output(keys, self._preprocess_images(images), train=False)

    def apply_inference(self, variables: Variables, images: Images) -> Any:
        return self.module.apply(variables, self._preprocess_images(images), train=False)

    def apply_training(
        self, variables: Variables, images: Images, key: Array
    ) -> tuple[Any, Variables]:
        """Return the outputs, and the `batch_stats` that the layers leave. `key` seeds dropout."""
        outputs, updated = self.module.apply(
            variables,
            self._preprocess_images(images),
            train=True,
            mutable="batch_stats",
            rngs={"dropout": key},
        )
        return outputs, cast(Variables, updated.get("batch_stats", {}))

    def get_loss_term_names(self) -> tuple[str, ...]:
        """Return the names of the loss's terms, if they are known without tracing it."""
        return ()

    def compute_loss_terms(self, outputs: Any, targets: Any, parameters: Any) -> LossTerms:
        """Return the named terms.

        `parameters` are `LossParameters`, which only the YOLO loss reads.
        """
        if self.loss is None:
            raise JaxdetError("the model's ModelSpec has no `loss`, so it cannot be trained")
        return convert_loss_terms(self.loss(outputs, targets))

    def compute_candidates(self, outputs: Any) -> Float[Array, "batch anchors columns"]:
        """Return each anchor's corners, best score, that score's class, and any keypoints."""
        decoded = self.decode(outputs).astype(jnp.float32)
        return select_best_class(decoded, decoded.shape[-1] - 4)

    def select_parameter_group(self, path: tuple[str, ...], leaf: Any) -> str:
        """Return how the optimizers treat the parameter at `path`.

        A `matrix` is orthogonalized by Muon, and decays. A `kernel` only decays. Neither applies to
        a `bias`, which SGD warms up separately, or to an `other`.
        """
        if self.parameter_group:
            return self.parameter_group(path, leaf)
        if path[-1] != "kernel":
            return "bias" if path[-1] == "bias" else "other"
        mixes_channels = leaf.ndim >= 2 and leaf.shape[-2] > 1
        is_output = not set(path[:-1]).isdisjoint(self.output_layers)
        return "matrix" if mixes_channels and not is_output else "kernel"

    def count_keypoints(self, variables: Variables) -> int:
        return 0

    def get_class_layers(self) -> tuple[str, ...]:
        """Return the names of the layers whose weights are specific to the classes."""
        return self.output_layers

    def compute_heatmaps(self, variables: Variables, images: Images, confidence: Array) -> Array:
        raise JaxdetError("heatmaps are only for models with a YOLO neck and head")

    def compute_likelihoods(self, outputs: Any, targets: Any, parameters: Any) -> Any:
        """Return the loss's binary and its categorical (logits, weights), for Gauss–Newton."""
        raise JaxdetError(
            "the Gauss–Newton estimator needs the YOLO loss; use the optimizer 'sophia', or "
            "estimator: hutchinson"
        )

    def compute_distillation_loss(
        self, outputs: Any, teacher_outputs: Any, teacher_class_ids: tuple[int, ...], coverage: Any
    ) -> Array:
        """Distil the classes whose ID is not -1, except where `coverage` says they are labelled."""
        raise JaxdetError("'loss.distillation' is only for models with a YOLO head")

    def _initialize_module(self, key: Array, images: Images) -> Any:
        return self.module.init(key, self._preprocess_images(images), train=False)

    def _preprocess_images(self, images: Images) -> Array:
        return self.preprocess(images) if self.preprocess else images


def convert_loss_terms(loss: Any) -> LossTerms:
    """Return a loss function's result as named float32 scalars."""
    terms = loss if isinstance(loss, Mapping) else {"loss": loss}
    for name, term in terms.items():
        if jnp.ndim(term):
            raise JaxdetError(f"the loss term '{name}' has shape {jnp.shape(term)}; expected ()")
    return {name: jnp.asarray(term, jnp.float32) for name, term in terms.items()}
