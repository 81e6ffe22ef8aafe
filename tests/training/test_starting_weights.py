from dataclasses import replace

import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import jaxdet
from jaxdet.models.weights.file import read_model, write_model
from jaxdet.training.config.schema import Backbone, Config
from jaxdet.training.frozen import merge_frozen, split_frozen

SETTINGS = {"image_size": 64, "batch_size": 8}


@pytest.fixture(scope="module")
def weights(tiny, scenes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("start")
    jaxdet.train(data=scenes, model=tiny, out=directory / "run", epochs=40, **SETTINGS)
    write_model(read_model(directory / "run"), directory / "a.safetensors")
    return directory / "a.safetensors"


def test_a_run_that_gets_worse_keeps_the_starting_weights(weights, scenes, tmp_path, caplog):
    settings = {"data": scenes, "weights": weights, "epochs": 1, "optimizer.learning_rate": 1.0}
    for _ in range(2):  # the second time, it has already finished
        run = jaxdet.train(out=tmp_path, **settings, **SETTINGS)
        assert run.best == dict.fromkeys(run.history[0]) | run.start
        assert run.best["epoch"] == 0
    assert run.start["map"] == pytest.approx(jaxdet.evaluate(weights, data=scenes).map, abs=1e-3)
    assert jaxdet.evaluate(run, data=scenes).map == pytest.approx(run.start["map"], abs=1e-3)
    assert "did not improve" in caplog.text


def test_kept_classes_follow_the_datasets_and_are_not_forgotten(weights, scenes, tmp_path):
    source = read_model(weights)
    write_model(
        replace(source, class_scores={"person": {"labels": 99}}), tmp_path / "a.safetensors"
    )
    images = np.random.default_rng(0).integers(256, size=(4, 64, 64, 3), dtype=np.uint8)
    settings = {"data": scenes, "weights": tmp_path / "a.safetensors", "keep_classes": True}
    settings |= {"classes": {"drop": "person"}, "epochs": 6, "optimizer.learning_rate": 0.01}

    def compute_person_logits(model):
        logits = model.spec.module.apply(model.variables, images).class_logits
        return logits[..., model.names.index("person")]

    drifts = []
    for name, loss in (("kept", {}), ("free", {"loss.distillation": 1e-9})):
        jaxdet.train(out=tmp_path / name, **settings, **loss, **SETTINGS)
        model = read_model(tmp_path / name / "last.safetensors")
        assert model.names == ("helmet", "vest", "person")
        assert model.class_scores["person"] == {"labels": 99}
        drifts.append(abs(compute_person_logits(model) - compute_person_logits(source)).mean())
    assert drifts[0] < drifts[1]
    with pytest.raises(jaxdet.JaxdetError, match="needs --weights"):
        jaxdet.train(data=scenes, out=tmp_path / "none", keep_classes=True)


def test_frozen_layers_are_selected_by_pattern():
    layers = {name: {"kernel": np.ones(1)} for name in ("stem", "block0_0", "block1_0")}
    variables = {"params": {"backbone": layers, "head": layers}, "batch_stats": {}}
    trained, frozen = split_frozen(
        variables, Config(backbone=Backbone(frozen_layers=["stem", "block0_*"]))
    )
    assert list(trained["params"]["backbone"]) == ["block1_0"]
    assert "head" not in frozen["params"]
    assert merge_frozen(trained, frozen) == variables
    with pytest.raises(jaxdet.JaxdetError, match="matches none"):
        split_frozen(variables, Config(backbone=Backbone(frozen_layers=["stage*"])))


def test_a_resumed_run_keeps_its_held_out_images(tiny, scenes, tmp_path, monkeypatch):
    (tmp_path / "data.yaml").write_text(
        f"train: {scenes.parent / 'train/images'}\nnames: [person, helmet, vest]\n"
    )
    settings = {"data": tmp_path / "data.yaml", "model": tiny, "epochs": 1, "out": tmp_path / "run"}
    first = jaxdet.train(**settings, **SETTINGS)
    monkeypatch.setattr("jaxdet.data.splits.SEED", b"another release's")
    assert jaxdet.train(**settings, **SETTINGS).best == first.best


def test_only_the_trained_layers_change(weights, scenes, tmp_path):
    settings = {"data": scenes, "weights": weights, "epochs": 1, **SETTINGS}
    jaxdet.train(out=tmp_path / "run", trained_layers=["head/regress"], **settings)
    before, after = (
        flatten_dict(read_model(path).variables)
        for path in (weights, tmp_path / "run/last.safetensors")
    )
    changed = {path[1:3] for path in before if not np.array_equal(before[path], after[path])}
    assert changed == {("head", "regress")}
    with pytest.raises(jaxdet.JaxdetError, match="must include head/classify"):
        settings |= {"classes": {"rename": {"vest": "jacket"}}, "trained_layers": ["head/regress"]}
        jaxdet.train(out=tmp_path / "new-class", **settings)
