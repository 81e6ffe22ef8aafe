import contextlib
import os
import shutil
from pathlib import Path

import flax.linen as nn
import hypothesis
import jax
import numpy as np
import pytest

from jaxdet.data.synthetic import write_dataset
from jaxdet.inference.onnx import backend as onnx_backend
from jaxdet.models import registry, zoo
from jaxdet.models.model import Model
from jaxdet.models.parts import heads, layers
from jaxdet.models.yolo import network

# Each worker keeps to its own cores, or their thread pools would contend.
if (worker := os.environ.pop("PYTEST_XDIST_WORKER", None)) and hasattr(os, "sched_setaffinity"):
    cores = sorted(os.sched_getaffinity(0))
    worker_count = int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) :: worker_count] or cores)

# Tests run on the CPU wherever they are, and so do the commands that they start.
os.environ["JAX_PLATFORMS"] = "cpu"
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@contextlib.contextmanager
def set_optimizations(enabled):
    """Set whether LLVM optimizes programs, in this process and its subprocesses."""
    option = "jax_disable_most_optimizations"
    previous = jax.config.values[option]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(option.upper(), str(not enabled))
        jax.config.update(option, not enabled)
        yield
    jax.config.update(option, previous)


@pytest.fixture(scope="session", autouse=True)
def fast_compilation(pytestconfig):
    """Compiling takes most tests far longer than running; the slow ones are the exception."""
    with set_optimizations(pytestconfig.option.markexpr != "not slow"):
        yield


@pytest.fixture(scope="module")
def optimized_compilation():
    """Compile a module's programs as users' are compiled."""
    with set_optimizations(True):
        yield


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One cache for the session and its subprocesses, apart from the user's own."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    directory = os.environ.setdefault(
        "JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("xla"))
    )
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(autouse=True)
def default_runtime(monkeypatch):
    """Run ONNX files as an install without the `openvino` extra does, unless a test chooses."""
    monkeypatch.setattr(onnx_backend, "is_openvino_installed", lambda: False)


@pytest.fixture(scope="session")
def shared():
    """Real data and reference outputs, which are kept beside the repository."""
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "reference").is_dir():
        pytest.skip("the reference material is not beside this checkout")
    return directory


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The data.yaml of a few rendered scenes. Copy its directory before changing anything."""
    return write_dataset(tmp_path_factory.mktemp("scenes"), train=24, val=6, size=96)


@pytest.fixture(scope="session")
def posed(scenes, tmp_path_factory):
    """The scenes, with a keypoint at the middle of each box's left side and one at its right."""
    directory = shutil.copytree(scenes.parent, tmp_path_factory.mktemp("posed") / "data")
    for file in directory.rglob("*.txt"):
        rows = np.loadtxt(file, ndmin=2)
        x = rows[:, 1]
        y = rows[:, 2]
        half = rows[:, 3] / 2
        np.savetxt(file, np.column_stack([rows, x - half, y, x + half, y]))
    with (directory / "data.yaml").open("a") as description:
        description.write("kpt_shape: [2, 2]\nflip_idx: [1, 0]\n")
    return directory


@pytest.fixture(scope="session")
def create_random_model():
    """Makes a model whose random weights are large enough for every layer to affect the outputs."""

    def create_model(name, names=("a", "b")):
        rng = np.random.default_rng(0)

        gain = 2 if "mobilenet" in name else 2.2  # a ReLU network attenuates less than SiLU's

        def perturb_leaf(leaf):
            return leaf * gain if leaf.ndim == 4 else leaf + rng.random(leaf.shape, "f4") / 5

        variables = network.initialize_variables(
            registry.create_spec(name, len(names)).module, seed=0
        )
        return Model(name, names, 64, jax.tree.map(perturb_leaf, variables), ())

    return create_model


class Strides(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = layers.Conv(16, 3, 8)(x)
        return x, x[:, ::2, ::2], x[:, ::4, ::4]


class Unchanged(nn.Module):
    def __call__(self, x):
        return x


class BareHead(nn.Module):
    classes: int
    keypoints: int

    @nn.compact
    def __call__(self, pyramid):
        batch, rows, columns, width = pyramid[0].shape
        x = jax.numpy.concatenate([level.reshape(batch, 1, -1, width) for level in pyramid], axis=2)
        x = layers.Conv(32)(x)
        boxes = layers.Logits(64, 1.0, name=heads.BOX_LAYER)(x).reshape(batch, -1, 4, 16)
        classes = layers.Logits(self.classes, -4.0, name=heads.CLASS_LAYER)(x)[:, 0]
        points = None
        if self.keypoints:
            branch = heads.Branch(8, heads.KEYPOINT_LAYER, 3 * self.keypoints, 0, name="keypoints3")
            points = branch(x).reshape(*classes.shape[:2], -1, 3)
        return heads.Outputs(boxes, classes, (8 * rows, 8 * columns), points)


def tiny_network(classes, keypoints=0):
    return network.Network(Strides(), Unchanged(), BareHead(classes, keypoints))


@pytest.fixture(scope="module")
def tiny():
    """The name of an architecture small enough to compile quickly. It has a pose model too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(zoo.ARCHITECTURES, "tiny", tiny_network)
        patch.setitem(zoo.ARCHITECTURES, "tiny-pose", tiny_network)
        yield "tiny"
