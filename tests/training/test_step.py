"""The training step, on a network small enough to compile quickly."""

import re
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxdet
from jaxdet.core import plugins
from jaxdet.data.reading import read_dataset
from jaxdet.models import registry
from jaxdet.models.model import Model
from jaxdet.models.parts.heads import initialize_box_bias
from jaxdet.models.yolo.network import initialize_variables
from jaxdet.runtime.mesh import DeviceMesh
from jaxdet.runtime.programs import Program
from jaxdet.training.config.recipe import DatasetStatistics, resolve_config
from jaxdet.training.config.schema import Config
from jaxdet.training.data.images import load_images
from jaxdet.training.data.loader import TrainDataLoader, render_batch
from jaxdet.training.optimizers.update import STEP_METRICS
from jaxdet.training.packing import unpack_all
from jaxdet.training.state import create_state, from_checkpoint, to_checkpoint
from jaxdet.training.train_step import FusedTrainStep, SplitTrainStep, select_train_step_class


class GpuMesh(DeviceMesh):
    """Selects an accelerator's implementations, on the CPU's devices."""

    platform = "gpu"


@dataclass
class StepRunner:
    train_step: object
    loader: TrainDataLoader
    state: object
    programs: list

    def run_step(self, step, data_step=None):
        batches = self.loader.load_step(step if data_step is None else data_step)
        self.state, metrics = self.train_step(self.state, batches, step)
        return np.array(metrics)[: -len(STEP_METRICS)]

    def get_checkpoint(self):
        return jax.tree.map(np.array, to_checkpoint(self.state))


@pytest.fixture(scope="module")
def create_runner(scenes, tiny):
    images = load_images(read_dataset(scenes, ["train", "val"]), 64, skip_invalid=False)

    def create_runner(mesh_class=DeviceMesh, **settings):
        mesh = mesh_class(jax.devices())
        config = Config(
            **{"model": tiny, "image_size": 64, "batch_size": 4, "epochs": 10} | settings
        )
        config = resolve_config(config, DatasetStatistics(24, 3), None, mesh.devices[0])
        variables = initialize_variables(registry.create_spec(config.model, 3).module, seed=0)
        initialize_box_bias(variables, 1)
        model = Model(config.model, ("a", "b", "c"), 64, variables, ())
        loader = TrainDataLoader(
            images.train, config, mesh, resident=True, class_count=len(model.names)
        )
        state = mesh.replicate(create_state(variables, model.spec, config, loader.steps_per_epoch))
        train_step = select_train_step_class(mesh.platform, config, model.spec)(
            model, {"params": {}}, None, config, loader.steps_per_epoch, mesh
        )
        programs = train_step.create_programs(state, loader.load_step(0))
        return StepRunner(train_step, loader, state, programs)

    return create_runner


@pytest.mark.parametrize(
    ("optimizer", "precision", "mesh_class"),
    [
        ("sgd", "bfloat16", DeviceMesh),
        ({"name": "adamw", "learning_rate": 0.01}, "float16", DeviceMesh),
        ("muon", None, DeviceMesh),
        ("muon", "bfloat16", GpuMesh),
        ({"name": "sophia", "learning_rate": 5e-3}, None, DeviceMesh),
        ({"name": "sophia-g", "learning_rate": 5e-3}, None, DeviceMesh),
        ({"name": "sophia", "learning_rate": 5e-3, "curvature": False}, None, DeviceMesh),
    ],
)
def test_each_optimizer_and_precision_fits_a_batch(create_runner, optimizer, precision, mesh_class):
    runner = create_runner(mesh_class, optimizer=optimizer, precision=precision)
    losses = [runner.run_step(step, data_step=0).sum() for step in range(60)]
    assert np.mean(losses[-5:]) < 0.6 * np.mean(losses[:5])
    state = runner.get_checkpoint()
    assert {leaf.dtype.name for leaf in jax.tree.leaves(state.variables)} == {"float32"}
    if "sophia" in str(optimizer):
        unclipped = state.totals.unclipped / 60
        nonpositive = state.totals.nonpositive / 60
        if "curvature" in optimizer:
            assert (unclipped, nonpositive) == (0, 1)
        else:
            assert unclipped > 0
            assert (nonpositive > 0.2) == (optimizer["name"] == "sophia")


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "muon"},
        {"optimizer": "sgd", "accumulate": 2},
        {"optimizer": {"name": "sophia", "hessian_every": 2, "gamma": 1e3}},
    ],
    ids=["muon", "accumulation", "sophia"],
)
def test_the_fused_step_matches_the_split_step(create_runner, settings):
    split = create_runner(**settings)
    fused = create_runner(GpuMesh, **settings)
    assert (type(split.train_step), type(fused.train_step)) == (SplitTrainStep, FusedTrainStep)
    initial = split.get_checkpoint()
    for step in range(3):
        np.testing.assert_allclose(fused.run_step(step), split.run_step(step), rtol=1e-3)
    expected = split.get_checkpoint()
    actual = fused.get_checkpoint()
    for field in ("variables", "averaged", "optimizer"):
        error = optax.tree.sub(getattr(actual, field), getattr(expected, field))
        change = optax.tree.sub(getattr(expected, field), getattr(initial, field))
        assert optax.tree.norm(error) < 5e-3 * optax.tree.norm(change), field


def test_the_fused_step_resumes_exactly_between_hessian_estimates(create_runner):
    settings = {"optimizer": {"name": "sophia", "hessian_every": 2}}
    uninterrupted, resumed = (create_runner(GpuMesh, **settings) for _ in range(2))
    uninterrupted.run_step(0)
    restored = from_checkpoint(resumed.state, uninterrupted.get_checkpoint(), step=1)
    resumed.state = DeviceMesh(jax.devices()).replicate(restored)
    for step in (1, 2):
        uninterrupted.run_step(step)
        resumed.run_step(step)
    jax.tree.map(
        np.testing.assert_array_equal, resumed.get_checkpoint(), uninterrupted.get_checkpoint()
    )


def count_data_dependent_loops(text):
    """Count the `while` loops in StableHLO whose condition is not `counter < constant`."""
    conditions = re.findall(r"(?s)\bcond \{(.*?)\} do \{", text)
    assert len(conditions) == text.count("stablehlo.while")
    return sum(not re.search(r"LT, %iterArg\w*, %c\w*,", condition) for condition in conditions)


@pytest.mark.parametrize(
    ("settings", "program_count"),
    [({"model": "yolo11n"}, 1), ({"optimizer": "sophia", "accumulate": 2}, 2)],
    ids=["yolo11n", "sophia"],
)
def test_the_step_lowered_for_cuda_has_few_buffers_and_no_host_transfer(
    create_runner, monkeypatch, settings, program_count
):
    monkeypatch.setattr(Program, "_start_compilation", lambda *_: None)
    monkeypatch.setattr("jaxdet.runtime.programs.MAX_CACHED_PROGRAMS", 0)
    runner = create_runner(GpuMesh, precision="bfloat16", **settings)
    assert len(runner.programs) == program_count
    for program in runner.programs:
        exported = program.export("cuda")
        text = exported.mlir_module()
        assert exported.platforms == ("cuda",)
        assert len(exported.in_avals) <= 64
        assert len(exported.out_avals) <= 64
        assert count_data_dependent_loops(text) == 0
        assert not re.search(r"stablehlo\.(case|if|send|recv|outfeed)\b|callback", text)


def test_the_cpu_assigner_lowers_to_a_data_dependent_loop(create_runner):
    gradient_program = create_runner().programs[0]
    assert count_data_dependent_loops(gradient_program.export("cpu").mlir_module()) == 1


def test_accumulation_averages_its_batches(create_runner):
    single_losses = [create_runner().run_step(0, data_step=index) for index in (0, 1)]
    runner = create_runner(accumulate=2)
    runner.run_step(0)
    totals = runner.get_checkpoint().totals
    np.testing.assert_allclose(totals.losses, np.mean(single_losses, axis=0), rtol=1e-6)

    single = create_runner()
    single.run_step(0)
    repeated = create_runner(accumulate=2)
    repeated.state, _ = repeated.train_step(repeated.state, 2 * single.loader.load_step(0), 0)
    expected_norm = single.get_checkpoint().totals.gradient_norm
    assert repeated.get_checkpoint().totals.gradient_norm == pytest.approx(expected_norm)


def test_the_rate_factor_scales_only_the_backbone(create_runner):
    norms = []
    for factor in (1, 0.25):
        runner = create_runner(backbone={"rate_factor": factor})
        before = runner.get_checkpoint().variables["params"]
        runner.run_step(0)
        change = optax.tree.sub(runner.get_checkpoint().variables["params"], before)
        norms.append({part: float(optax.tree.norm(tree)) for part, tree in change.items()})
    assert norms[1]["backbone"] == pytest.approx(norms[0]["backbone"] / 4, rel=1e-3)
    assert norms[1]["head"] == norms[0]["head"]


@pytest.mark.parametrize("mesh_class", [DeviceMesh, GpuMesh])
def test_an_overflow_changes_only_the_loss_scale(create_runner, mesh_class):
    runner = create_runner(mesh_class, precision="float16")
    runner.state = runner.state._replace(loss_scale=runner.state.loss_scale * 2.0**40)
    before = runner.get_checkpoint()
    runner.run_step(0)
    after = runner.get_checkpoint()
    jax.tree.map(np.testing.assert_array_equal, after[:3], before[:3])
    assert after.totals.skipped == 1
    assert after.loss_scale == before.loss_scale / 4


def create_head_only_sgd(learning_rate):
    def label_parts(params):
        return {part: "train" if part == "head" else "freeze" for part in params}

    transforms = {"train": optax.sgd(learning_rate, momentum=0.9), "freeze": optax.set_to_zero()}
    return optax.partition(transforms, label_parts)


def test_a_custom_optimizer_sees_the_named_parameter_tree(create_runner):
    optimizer = {"name": "custom", "factory": f"{__file__}:create_head_only_sgd"}
    runner = create_runner(GpuMesh, optimizer=optimizer | {"learning_rate": 0.1})
    before = runner.get_checkpoint().variables["params"]
    runner.run_step(0)
    change = optax.tree.sub(unpack_all(runner.state.variables["params"]), before)
    assert optax.tree.norm(change["backbone"]) == 0 < optax.tree.norm(change["head"])


@pytest.mark.parametrize(
    "factory",
    [
        f"{Path(__file__).parents[2]}/examples/optimizers.py:create_sam",
        "optax.contrib:momo_adam",
        "optax.contrib:schedule_free_adamw",
    ],
)
def test_contrib_optimizers_match_a_loop_written_from_their_documentation(
    create_runner, tiny, factory
):
    runner = create_runner(
        optimizer={"name": "custom", "factory": factory, "learning_rate": 0.01},
        schedule={"warmup_epochs": 0} | ({} if "free" in factory else {"shape": "constant"}),
        clip_norm=0 if "free" in factory else None,
        loss={"nwd_scale": 12.8},
    )
    initial = runner.get_checkpoint().variables
    model = jaxdet.create_model(tiny, class_names=["a", "b", "c"])
    optimizer = plugins.load_function(factory)(learning_rate=0.01)

    @jax.jit
    def run_reference_step(params, state, inputs):
        batch = render_batch(inputs)

        def compute_loss(params):
            outputs, _ = model.apply(initial | {"params": params}, batch.images, train=True)
            return model.compute_loss(outputs, batch.targets)

        value, gradients = jax.value_and_grad(compute_loss)(params)
        extra = {"value": value} if "momo" in factory else {}
        extra |= {"grad_fn": jax.grad(lambda p, _: compute_loss(p))} if "sam" in factory else {}
        updates, state = optimizer.update(gradients, state, params, **extra)
        return optax.apply_updates(params, updates), state

    params = initial["params"]
    state = optimizer.init(initial["params"])
    for step in range(4):
        runner.run_step(step)
        params, state = run_reference_step(params, state, runner.loader.load_step(step)[0])
    actual = runner.get_checkpoint().variables["params"]
    if "free" in factory:
        params = optax.contrib.schedule_free_eval_params(state, params)
        actual = runner.get_checkpoint().averaged["params"]
    change = optax.tree.norm(optax.tree.sub(params, initial["params"]))
    assert optax.tree.norm(optax.tree.sub(actual, params)) < 0.02 * change


def test_clip_norm_bounds_the_summed_gradient(create_runner):
    optimizer = {"name": "custom", "factory": "optax:sgd", "learning_rate": 1}
    for clip_norm in (0.5, 0):
        runner = create_runner(
            optimizer=optimizer, schedule={"warmup_epochs": 0}, clip_norm=clip_norm
        )
        runner.run_step(0)
        totals = runner.get_checkpoint().totals
        assert totals.update_norm == pytest.approx(clip_norm or 4 * totals.gradient_norm, rel=1e-4)
