"""The loss on a batch: its gradient, and estimates of its Hessian's diagonal."""

from dataclasses import dataclass
from itertools import starmap
from typing import Any, NamedTuple

import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from jaxdet.core.errors import JaxdetError
from jaxdet.core.names import index_names
from jaxdet.losses.outputs import Outputs
from jaxdet.models.model import Model
from jaxdet.models.spec import ModelSpec, scale_images
from jaxdet.models.variable_trees import SMALL_IMAGE_SIZE, Variables, fold_batch_norm
from jaxdet.optim import Bernoulli, Categorical, gauss_newton_bartlett, hutchinson
from jaxdet.runtime.implementations import select_implementations
from jaxdet.training.config.optimizer import Estimator
from jaxdet.training.data.loader import Batch
from jaxdet.training.frozen import merge_frozen
from jaxdet.training.loss_function import LossFunction
from jaxdet.training.optimizers.hyperparameters import schedule_loss
from jaxdet.training.packing import PackedTree, unpack_all
from jaxdet.training.state import PackedVariables

_DROPOUT_STREAM = 1


class GradientResult(NamedTuple):
    """The result for one batch, or the sum over a step's batches."""

    gradients: PackedTree
    statistics: PackedTree
    losses: Array


class ObjectiveConstants(NamedTuple):
    """Arrays that are the same at every step. Both sets of variables have BatchNorm folded."""

    hyperparameters: PackedTree
    frozen_variables: PackedTree
    teacher_variables: PackedTree
    seed: Array


class ObjectiveInputs(NamedTuple):
    """The inputs of the loss, apart from the batch."""

    variables: PackedVariables
    constants: ObjectiveConstants
    step: Array
    loss_scale: Array


@dataclass(frozen=True)
class Teacher:
    """A model to distil from.

    Attributes:
        class_ids: its ID for each of the student's classes, or -1.
        defers_to_labels: it teaches a class only in images that do not label it.
    """

    spec: ModelSpec
    class_ids: tuple[int, ...]
    defers_to_labels: bool


@dataclass(frozen=True)
class Objective:
    """The static part of the loss.

    Attributes:
        platform: selects the operations' implementations.
        freezes_statistics: each `Conv` normalizes by its stored statistics, and reports them.
    """

    loss: LossFunction
    platform: str
    dtype: str
    teacher: Teacher | None = None
    freezes_statistics: bool = False

    def compute_gradients(self, inputs: ObjectiveInputs, batch: Batch) -> GradientResult:
        """Differentiate the loss, multiplied by `inputs.loss_scale`."""

        def compute_scaled_loss(params: Variables) -> tuple[Array, tuple[Variables, Array]]:
            outputs, statistics = self._apply_model(params, inputs, batch)
            total, losses = self._compute_loss(outputs, inputs, batch)
            return total * inputs.loss_scale, (statistics, losses)

        params = inputs.variables["params"]
        with select_implementations(self.platform):
            gradients, (statistics, losses) = jax.grad(compute_scaled_loss, has_aux=True)(
                params.unpack()
            )
        packed_statistics = inputs.variables["batch_stats"].layout.pack(statistics)
        return GradientResult(params.layout.pack(gradients), packed_statistics, losses)

    def compute_statistics(self, inputs: ObjectiveInputs, batch: Batch) -> PackedTree:
        with select_implementations(self.platform):
            _, statistics = self._apply_model(inputs.variables["params"].unpack(), inputs, batch)
        return inputs.variables["batch_stats"].layout.pack(statistics)

    def estimate_hessian(
        self, estimator: Estimator, inputs: ObjectiveInputs, batch: Batch
    ) -> PackedTree:
        def compute_loss(params: Variables) -> Array:
            outputs, _ = self._apply_model(params, inputs, batch)
            return self._compute_loss(outputs, inputs, batch)[0]

        def compute_likelihoods(params: Variables) -> list[Bernoulli | Categorical]:
            outputs, _ = self._apply_model(params, inputs, batch)
            parameters = schedule_loss(inputs.constants.hyperparameters.unpack(), inputs.step)
            binary, categorical = self.loss.spec.compute_likelihoods(
                outputs, batch.targets, parameters
            )
            return [*starmap(Bernoulli, binary), *starmap(Categorical, categorical)]

        params = inputs.variables["params"]
        with select_implementations(self.platform):
            if estimator == "hutchinson":
                hessian = hutchinson(compute_loss, params.unpack(), _create_key(inputs))
            else:
                hessian = gauss_newton_bartlett(
                    compute_likelihoods, params.unpack(), _create_key(inputs)
                )
        return params.layout.pack(hessian)

    def _apply_model(
        self, params: Variables, inputs: ObjectiveInputs, batch: Batch
    ) -> tuple[Any, Variables]:
        """Return the outputs, and the statistics of the layers that are not frozen."""
        trained = unpack_all(inputs.variables | {"params": params})
        effective = fold_batch_norm(trained) if self.freezes_statistics else trained
        variables = merge_frozen(effective, inputs.constants.frozen_variables.unpack())
        key = jax.random.fold_in(_create_key(inputs), _DROPOUT_STREAM)
        images = scale_images(batch.images, self.dtype)
        outputs, statistics = self.loss.spec.apply_training(variables, images, key)
        reported = flatten_dict(statistics)
        stored = flatten_dict(trained["batch_stats"])
        return outputs, unflatten_dict({path: reported.get(path, x) for path, x in stored.items()})

    def _compute_loss(
        self, outputs: Any, inputs: ObjectiveInputs, batch: Batch
    ) -> tuple[Array, Array]:
        """Return the total loss, and its terms apart from distillation."""
        parameters = schedule_loss(inputs.constants.hyperparameters.unpack(), inputs.step)
        losses = self.loss(outputs, batch.targets, parameters)
        coverage = batch.targets.coverage
        if self.teacher is None or (self.teacher.defers_to_labels and coverage is None):
            return losses.sum(), losses
        teacher_outputs = self.teacher.spec.apply_inference(
            inputs.constants.teacher_variables.unpack(), scale_images(batch.images, self.dtype)
        )
        distillation = self.loss.spec.compute_distillation_loss(
            outputs,
            teacher_outputs,
            self.teacher.class_ids,
            coverage if self.teacher.defers_to_labels else None,
        )
        return losses.sum() + parameters.distillation * distillation, losses


def create_teacher(teacher: Model | None, student: Model, keep_classes: bool) -> Teacher:
    if teacher is None:
        raise JaxdetError("'loss.distillation' needs a teacher: pass --weights or set loss.teacher")
    class_ids = index_names(student.names, teacher.names)
    if -1 in class_ids and not keep_classes:
        raise JaxdetError(
            f"'loss.distillation' needs a teacher that knows all of the dataset's classes, but "
            f"'{student.names[class_ids.index(-1)]}' is not in {list(teacher.names)}"
        )
    if teacher.architecture != student.architecture and (
        _get_box_shape(teacher) != _get_box_shape(student)
    ):
        raise JaxdetError(
            f"'loss.distillation' needs a teacher with the anchors and box outputs of "
            f"{student.architecture}, which {teacher.architecture} lacks"
        )
    return Teacher(teacher.spec, tuple(class_ids), keep_classes)


def _get_box_shape(model: Model) -> tuple[int, ...] | None:
    images = jax.ShapeDtypeStruct((1, SMALL_IMAGE_SIZE, SMALL_IMAGE_SIZE, 3), "float32")
    outputs = jax.eval_shape(model.spec.apply_inference, model.variables, images)
    return outputs.box_logits.shape if isinstance(outputs, Outputs) else None


def _create_key(inputs: ObjectiveInputs) -> Array:
    return jax.random.fold_in(jax.random.key(inputs.constants.seed), inputs.step)
