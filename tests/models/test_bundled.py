import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxdet
from jaxdet.api.monitoring import read_site
from jaxdet.cli.main import main
from jaxdet.core import bundled_assets
from jaxdet.data.synthetic import render_scene
from jaxdet.models.backend import create_detector
from jaxdet.models.weights.file import read_model, write_model
from jaxdet.training.config.loading import make_config


def test_the_bundled_weights_are_small_and_have_no_agpl_origin():
    model = read_model("ppe")
    assert bundled_assets.MODEL.stat().st_size < 10e6
    backbone = "backbone timm/mobilenetv4_conv_small.e2400_r224_in1k (Apache-2.0)"
    stages = [
        f"fine-tuned from {name}.safetensors"
        for name in ("stage-1", "e2", "last", *["ppe"] * 3, *["last"] * 4)
    ]
    assert model.origin == ("random", backbone, *stages)
    assert model.names[:5] == ("helmet", "no-helmet", "no-vest", "person", "vest")


@pytest.mark.parametrize(("name", "size"), [("ppe", 160), ("ppe-verifier", 96)])
def test_the_bundled_onnx_file_matches_the_bundled_weights(name, size):
    rgb, _ = render_scene(np.random.default_rng(0), 320)[:2]
    model = read_model(name)
    exported = jaxdet.load(name, image_size=size, confidence=0.02)
    weights = replace(create_detector(model, jax.devices()[0], size), confidence=0.02)
    actual, expected = (detector(rgb, channels="rgb") for detector in (exported, weights))
    assert len(expected)
    assert exported.class_scores == model.class_scores
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.1)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=0.02)
    assert jaxdet.load("ppe").image_size == read_model("ppe").image_size


def test_a_float16_file_loads_as_float32_within_tolerance(create_random_model, tmp_path):
    model = create_random_model("symbol-reader")
    write_model(model, tmp_path / "a.safetensors", halved=True)
    opened = read_model(tmp_path / "a.safetensors").variables
    for actual, source in zip(*map(jax.tree.leaves, (opened, model.variables)), strict=True):
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, source, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize(
    ("content", "is_bundled"),
    [(None, True), ("data.yaml", True), ("best.safetensors", False), ("inputs.json", False)],
)
def test_only_a_users_own_run_shadows_the_bundled_name(tmp_path, monkeypatch, content, is_bundled):
    if content:
        (tmp_path / "ppe").mkdir()
        (tmp_path / "ppe" / content).touch()
    expected = bundled_assets.MODEL if is_bundled else tmp_path / "ppe"
    (tmp_path / "a.yaml").write_text("weights: ppe")
    (tmp_path / "site.yaml").write_bytes(bundled_assets.SITE.read_bytes())
    assert Path(make_config(tmp_path / "a.yaml", {}).weights) == expected
    assert read_site(tmp_path / "site.yaml").resolve_model_path("ppe") == expected
    monkeypatch.chdir(tmp_path)
    assert bundled_assets.resolve_model_path("ppe").absolute() == expected
    assert bundled_assets.resolve_model_path("./ppe") == Path("ppe")


def test_the_bundled_model_reaches_its_documented_scores(shared):
    scores = jaxdet.evaluate("ppe", data=shared / "data/construction-safety/data.yaml")
    assert scores.map50 > 0.83
    assert scores.map > 0.435


def test_the_monitor_needs_no_site_file(shared, tmp_path, capsys):
    images = shared / "data/construction-safety/valid/images"
    assert main(["monitor", str(images), "--out", str(tmp_path), "--json"]) == 0
    item_totals = json.loads(capsys.readouterr().out)["in_pictures"]
    assert item_totals["helmet"]["worn"] > 100
    assert item_totals["vest"]["missing"] > 50
