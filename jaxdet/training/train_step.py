"""One training step over the mesh, composed from the same pure functions in two ways.

An accelerator runs one program from augmentation to update. A CPU runs one for each part, because
XLA's CPU back end computes convolution gradients tens of times slower inside `lax.scan`.
"""

import abc
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxdet.models.model import Model
from jaxdet.models.spec import ModelSpec
from jaxdet.models.variable_trees import Variables, fold_batch_norm
from jaxdet.runtime.mesh import DeviceMesh
from jaxdet.runtime.programs import Program
from jaxdet.training.config.optimizer import Custom, Estimator, Sophia
from jaxdet.training.config.schema import Config
from jaxdet.training.data.loader import BatchInputs, render_batch
from jaxdet.training.loss_function import LossFunction
from jaxdet.training.objective import (
    GradientResult,
    Objective,
    ObjectiveConstants,
    ObjectiveInputs,
    create_teacher,
)
from jaxdet.training.optimizers.custom import inspect_optimizer
from jaxdet.training.optimizers.factories import OptimizerFactory, get_optimizer_factory
from jaxdet.training.optimizers.hyperparameters import (
    collect_loss_hyperparameters,
    collect_update_hyperparameters,
    pack_hyperparameters,
)
from jaxdet.training.optimizers.update import apply_update, update_statistics
from jaxdet.training.packing import PackedTree, pack_tree
from jaxdet.training.state import TrainState


class TrainStep(abc.ABC):
    """The compiled programs of one training step.

    Args:
        frozen: the variables that are not trained, and so are not in the state.
        teacher: the model to distil from, if `config.loss.distillation` is set.
    """

    def __init__(
        self,
        model: Model,
        frozen: Variables,
        teacher: Model | None,
        config: Config,
        steps_per_epoch: int,
        mesh: DeviceMesh,
    ) -> None:
        assert config.precision is not None
        self._config = config
        self._mesh = mesh
        self._scale_loss = config.precision == "float16"
        has_bfloat16_units = config.precision == "bfloat16" and mesh.platform != "cpu"
        muon_dtype = "bfloat16" if has_bfloat16_units else "float32"
        self._create_optimizer = get_optimizer_factory(config.optimizer, model.spec, muon_dtype)
        loss = LossFunction.create(model.spec, config.loss.factory)
        self._objective = Objective(
            loss, mesh.platform, config.precision, freezes_statistics=config.freeze_statistics
        )
        teacher_variables = {}
        if config.loss.distillation:
            self._objective = replace(
                self._objective, teacher=create_teacher(teacher, model, config.keep_classes)
            )
            assert teacher is not None
            teacher_variables = fold_batch_norm(teacher.variables)
        constants = ObjectiveConstants(
            pack_hyperparameters(collect_loss_hyperparameters(config, steps_per_epoch)),
            pack_tree(fold_batch_norm(frozen)),
            pack_tree(teacher_variables),
            np.uint32(config.seed),  # type: ignore[arg-type]
        )
        self.constants = mesh.replicate(constants)
        self._hyperparameters = mesh.replicate(
            pack_hyperparameters(collect_update_hyperparameters(config, steps_per_epoch))
        )
        self._hessian_interval = 0
        if isinstance(config.optimizer, Sophia | Custom) and config.optimizer.estimator:
            self._hessian_interval = config.optimizer.hessian_every

    @abc.abstractmethod
    def create_programs(self, state: TrainState, batches: list[BatchInputs]) -> list[Program]:
        """Trace the programs for arguments of these shapes, and start compiling them."""

    @abc.abstractmethod
    def __call__(
        self, state: TrainState, batches: list[BatchInputs], step: int
    ) -> tuple[TrainState, Array]:
        """Dispatch update `step`, donating `state`. Return the new state and its step metrics."""

    def estimate_statistics(self, state: TrainState, batches: list[BatchInputs]) -> TrainState:
        """Return `state` with BatchNorm statistics measured at its evaluation parameters."""
        variables = state.averaged
        for index, batch in enumerate(batches):
            inputs = self._get_inputs(state)._replace(variables=variables)
            program = Program(
                partial(_compute_statistics, self._objective),
                arguments=(inputs, batch),
                result=variables["batch_stats"],
                sharding=self._mesh.replicated,
            )
            reported = program(inputs, batch)
            statistics = update_statistics(variables["batch_stats"], reported, 1 / (index + 1))
            variables = variables | {"batch_stats": statistics}
        return state._replace(averaged=variables)

    def _get_inputs(self, state: TrainState) -> ObjectiveInputs:
        return ObjectiveInputs(state.variables, self.constants, state.step, state.loss_scale)

    def _is_hessian_step(self, step: int) -> bool:
        return self._hessian_interval > 0 and step % self._hessian_interval == 0

    def _create_hessian_program(self, state: TrainState, batch: BatchInputs) -> Program:
        settings = self._config.optimizer
        assert isinstance(settings, Sophia | Custom)
        assert settings.estimator
        objective = self._objective
        if self._scale_loss:  # an estimate has no loss scale to keep it in float16's range
            objective = replace(objective, dtype="float32")
        rows_per_device = self._config.batch_size // len(self._mesh.devices)
        stride = _choose_stride(rows_per_device, settings.hessian_share)
        return Program(
            partial(_estimate_hessian, objective, settings.estimator, stride),
            arguments=(self._get_inputs(state), batch),
            result=state.variables["params"],
            sharding=self._mesh.replicated,
        )


class FusedTrainStep(TrainStep):
    """One program from augmentation to update, and a second for any Hessian estimate."""

    def create_programs(self, state: TrainState, batches: list[BatchInputs]) -> list[Program]:
        self._hessian = None
        programs = []
        if self._hessian_interval:
            self._estimate_hessian = self._create_hessian_program(state, batches[-1])
            programs.append(self._estimate_hessian)
            zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), state.variables["params"])
            self._hessian = self._mesh.replicate(zeros)
        self._run_step = Program(
            partial(_run_fused_step, self._objective, self._create_optimizer, self._scale_loss),
            arguments=self._get_arguments(state, batches),
            result=(state, state.loss_scale),
            sharding=self._mesh.replicated,
            donate=True,
        )
        return [*programs, self._run_step]

    def __call__(
        self, state: TrainState, batches: list[BatchInputs], step: int
    ) -> tuple[TrainState, Array]:
        if self._is_hessian_step(step):
            self._hessian = self._estimate_hessian(self._get_inputs(state), batches[-1])
        return self._run_step(*self._get_arguments(state, batches))

    def _get_arguments(self, state: TrainState, batches: list[BatchInputs]) -> tuple[Any, ...]:
        return state, self.constants, self._hyperparameters, batches, self._hessian


class SplitTrainStep(TrainStep):
    """Separate programs for the gradient, the Hessian estimate and the update.

    The gradient program is the slowest to compile, and is the same for every optimizer.
    """

    def create_programs(self, state: TrainState, batches: list[BatchInputs]) -> list[Program]:
        sharding = self._mesh.replicated
        params = state.variables["params"]
        losses = self._mesh.replicate(np.zeros(len(self._config.terms), np.float32))
        result = GradientResult(params, state.variables["batch_stats"], losses)
        self._compute_gradients = Program(
            partial(_compute_gradients, self._objective),
            arguments=(self._get_inputs(state), batches[0]),
            result=result,
            sharding=sharding,
        )
        programs = [self._compute_gradients]
        if self._hessian_interval:
            self._estimate_hessian = self._create_hessian_program(state, batches[-1])
            programs.append(self._estimate_hessian)
        self._updates = [
            Program(
                partial(apply_update, self._create_optimizer, self._scale_loss),
                arguments=(state, self._hyperparameters, result, hessian),
                result=(state, losses),
                sharding=sharding,
                donate=True,
            )
            for hessian in ([None, params] if self._hessian_interval else [None])
        ]
        return programs + self._updates

    def __call__(
        self, state: TrainState, batches: list[BatchInputs], step: int
    ) -> tuple[TrainState, Array]:
        inputs = self._get_inputs(state)
        result = self._compute_gradients(inputs, batches[0])
        for batch in batches[1:]:
            result = optax.tree.add(result, self._compute_gradients(inputs, batch))
        hessian = None
        if self._is_hessian_step(step):
            hessian = self._estimate_hessian(inputs, batches[-1])
        update = self._updates[hessian is not None]
        return update(state, self._hyperparameters, result, hessian)


def select_train_step_class(platform: str, config: Config, spec: ModelSpec) -> type[TrainStep]:
    """Return the step's class.

    An optimizer that evaluates the loss needs the model in its program.
    """
    settings = config.optimizer
    evaluates_loss = (
        isinstance(settings, Custom) and inspect_optimizer(settings, spec).evaluates_loss
    )
    return SplitTrainStep if platform == "cpu" and not evaluates_loss else FusedTrainStep


def _choose_stride(row_count: int, fraction: float) -> int:
    """Return the largest divisor of `row_count` that, as a stride, keeps `fraction` of the rows."""
    return max(n for n in range(1, row_count + 1) if row_count % n == 0 and n * fraction <= 1)


def _compute_gradients(
    objective: Objective, inputs: ObjectiveInputs, batch: BatchInputs
) -> GradientResult:
    return objective.compute_gradients(inputs, render_batch(batch))


def _compute_statistics(
    objective: Objective, inputs: ObjectiveInputs, batch: BatchInputs
) -> PackedTree:
    return objective.compute_statistics(inputs, render_batch(batch))


def _estimate_hessian(
    objective: Objective,
    estimator: Estimator,
    stride: int,
    inputs: ObjectiveInputs,
    batch: BatchInputs,
) -> PackedTree:
    """Use every `stride`th image, so that each device keeps an equal shard."""
    return objective.estimate_hessian(estimator, inputs, render_batch(batch, stride))


def _run_fused_step(
    objective: Objective,
    create_optimizer: OptimizerFactory,
    scale_loss: bool,
    state: TrainState,
    constants: ObjectiveConstants,
    hyperparameters: PackedTree,
    batches: list[BatchInputs],
    hessian: PackedTree | None,
) -> tuple[TrainState, Array]:
    inputs = ObjectiveInputs(state.variables, constants, state.step, state.loss_scale)

    def compute_result(params: PackedTree) -> GradientResult:
        variables = state.variables | {"params": params}
        term_count = state.totals.unpack().losses.size
        return _sum_gradients(objective, inputs._replace(variables=variables), batches, term_count)

    result = compute_result(state.variables["params"])
    update = partial(apply_update, create_optimizer, scale_loss, state, hyperparameters, result)
    outputs = update(None, compute_result)
    if hessian is not None:  # `lax.cond` would copy its predicate to the host
        is_due = state.step % hyperparameters.unpack()["hessian_every"].astype(int) == 0
        outputs = optax.tree.where(is_due, update(hessian, compute_result), outputs)
    return outputs


def _sum_gradients(
    objective: Objective, inputs: ObjectiveInputs, batches: list[BatchInputs], term_count: int
) -> GradientResult:
    if len(batches) == 1:
        return _compute_gradients(objective, inputs, batches[0])
    rows = [batch._replace(dataset=None) for batch in batches]
    stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *rows)

    def add_batch(total: GradientResult, batch: BatchInputs) -> tuple[GradientResult, None]:
        result = _compute_gradients(objective, inputs, batch._replace(dataset=batches[0].dataset))
        return optax.tree.add(total, result), None

    zeros = optax.tree.zeros_like(inputs.variables)
    initial = GradientResult(zeros["params"], zeros["batch_stats"], jnp.zeros(term_count))
    return lax.scan(add_batch, initial, stacked)[0]
