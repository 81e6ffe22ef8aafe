"""A detector that shares nothing with YOLO, and stock Flax layers inside a YOLO."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxdet
from jaxdet import JaxdetError, ModelSpec
from jaxdet.cli.main import main
from jaxdet.models import registry, zoo
from jaxdet.models.counting import measure_size
from jaxdet.models.parts.layers import is_training
from jaxdet.models.weights.file import read_model
from tests.conftest import tiny_network

CENTERNET_PATH = Path(__file__).parents[2] / "examples/centernet.py"
CENTERNET = f"{CENTERNET_PATH}:create_spec"
BRIEF = {"epochs": 1, "image_size": 64, "batch_size": 4}

pytestmark = pytest.mark.usefixtures("optimized_compilation")


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("centernet")
    return jaxdet.train(data=scenes, out=out, model=CENTERNET, **BRIEF | {"epochs": 40})


def test_a_custom_model_learns_and_validation_agrees_with_eval(run, scenes):
    assert run.config.augmentation.mosaic == 0
    assert run.history[-1]["train_focal"] < 0.5 * run.history[0]["train_focal"]
    assert run.best["map50"] > 0.3
    assert jaxdet.evaluate(run, data=scenes).map50 == pytest.approx(run.best["map50"], abs=2e-3)


def test_a_custom_model_exports_and_monitors(run, scenes, tmp_path):
    exported = jaxdet.export(run, out=tmp_path / "a.onnx", target="jetpack4", data=scenes)
    assert exported.scores["float32"]["map50"] == pytest.approx(run.best["map50"], abs=2e-3)
    site = "model: a.onnx\nperson: person\nrequire: {helmet: {worn: helmet, part: head}}"
    (tmp_path / "site.yaml").write_text(site + "\nconfidence: 0.1")
    images = scenes.parent / "val/images"
    result = jaxdet.monitor(images, site=tmp_path / "site.yaml", out=tmp_path / "out")
    assert result.in_pictures["helmet"].worn > 0


def test_loading_custom_weights_never_executes_code(run, scenes, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(registry, "_registered_factories", {})
    monkeypatch.chdir(tmp_path)
    Path("centernet.py").write_text("open('executed', 'w')")
    command = ["eval", str(run.folder), "--data", str(scenes), "--json"]
    assert main(command) == 2
    assert "--model centernet.py:create_spec" in capsys.readouterr().err
    assert not Path("executed").exists()
    assert main([*command, "--model", CENTERNET]) == 0
    assert json.loads(capsys.readouterr().out)["map50"] > 0.3

    Path("centernet.py").write_text(CENTERNET_PATH.read_text().replace("Dense(48)", "Dense(8)"))
    assert main([*command, "--model", "centernet.py:create_spec"]) == 2
    assert "does not fit the model" in capsys.readouterr().err


def test_a_package_registers_a_model_through_an_entry_point(tmp_path):
    shutil.copy(CENTERNET_PATH, tmp_path)
    (metadata := tmp_path / "example-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: example\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[jaxdet.models]\ncentre = centernet:create_spec\n")
    script = (
        "import sys, jaxdet; sys.path.append(sys.argv[1]); print(jaxdet.list_models(3, ['centre']))"
    )
    assert b"name='centre'" in subprocess.check_output([sys.executable, "-c", script, tmp_path])


def test_dense_layers_are_counted_and_orthogonalized():
    spec = registry.create_spec(registry.register_model(CENTERNET), 3)
    multiply_adds = 320**2 * 27 * 16 + 160**2 * (9 * 32 * (16 + 32 + 32) + 48 * (32 + 3 + 4))
    assert measure_size(spec)[1] == pytest.approx(2 * multiply_adds / 1e9)
    kernel = np.zeros((32, 48))
    assert spec.select_parameter_group(("Dense_0", "kernel"), kernel) == "matrix"
    assert spec.select_parameter_group(("heatmap", "kernel"), kernel) == "kernel"


def test_unsupported_operations_are_refused_by_name(run, scenes, tmp_path):
    registry.register_model(CENTERNET)
    with pytest.raises(JaxdetError, match=r"Dense_0 \(Dense\)"):
        jaxdet.prune(run, speedup=1.5, data=scenes, out=tmp_path / "pruned")
    with pytest.raises(JaxdetError, match="Gauss–Newton"):
        jaxdet.train(
            data=scenes, out=tmp_path / "a", model=CENTERNET, optimizer="sophia-g", **BRIEF
        )


class Linear(nn.Module):
    class_count: int

    @nn.compact
    def __call__(self, images, train):
        return nn.Dense(4 + self.class_count)(images.mean(axis=(1, 2)))[:, None]


def create_linear_spec(class_count):
    return ModelSpec(
        module=Linear(class_count),
        loss=lambda outputs, targets: ((outputs - 1) ** 2).mean(),
        decode=lambda outputs: outputs,
    )


def test_a_model_without_batch_norm_trains_and_reopens(scenes, tmp_path):
    run = jaxdet.train(data=scenes, out=tmp_path, model=create_linear_spec, **BRIEF | {"epochs": 3})
    assert run.history[-1]["train_loss"] < run.history[0]["train_loss"]
    assert jaxdet.load(run).names == ("person", "helmet", "vest")


class StockBlock(nn.Module):
    def __call__(self, pyramid):
        return self.transform_level(pyramid[0]), *pyramid[1:]

    @nn.compact
    def transform_level(self, x):
        y = nn.BatchNorm(use_running_average=not is_training(self), momentum=0.5)(
            nn.Conv(16, (3, 3))(x)
        )
        return x + nn.Dropout(0.1, deterministic=not is_training(self))(nn.Dense(16)(y))


def test_stock_layers_work_inside_a_yolo(scenes, tmp_path, monkeypatch):
    def create_network(class_count):
        return tiny_network(class_count).clone(neck=StockBlock())

    monkeypatch.setitem(zoo.ARCHITECTURES, "stock", create_network)
    run = jaxdet.train(data=scenes, out=tmp_path / "run", model="stock", **BRIEF)
    statistics = read_model(run).variables["batch_stats"]["neck"]["BatchNorm_0"]
    assert abs(statistics["var"] - 1).max() > 0.3
    assert jaxdet.export(run, out=tmp_path / "a.onnx").score_error < 1e-3
    assert jaxdet.list_models(3, ["stock"])[0].parameters == sum(
        leaf.size for leaf in jax.tree.leaves(read_model(run).variables["params"])
    )
