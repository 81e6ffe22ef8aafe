"""Whole runs with keypoints and with a frozen backbone, on a network that compiles quickly."""

import json
from functools import partial

import jax
import numpy as np
import pytest

import jaxdet
from jaxdet.models.weights.file import read_model
from jaxdet.training.artifacts.progress import ProgressReporter

SETTINGS = {"image_size": 64, "batch_size": 4}


@pytest.fixture(scope="module")
def pose_run(posed, tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return jaxdet.train(data=posed, model="tiny-pose", out=out, epochs=12, **SETTINGS)


def test_a_pose_model_learns_is_scored_and_predicts(pose_run, posed):
    first = pose_run.history[0]
    last = pose_run.history[-1]
    assert last["train_keypoints"] < first["train_keypoints"] / 2
    scores = jaxdet.evaluate(pose_run, data=posed).to_json()
    assert scores["keypoint_map"] == pytest.approx(pose_run.best["keypoint_map"], rel=0.02)
    assert scores["keypoint_map"] > 0
    detections = jaxdet.load(pose_run, confidence=0.0)(next(posed.rglob("*.jpg")))
    assert detections.keypoints.shape == (len(detections), 2, 3)


def test_from_pose_weights_the_data_decides_whether_keypoints_are_trained(
    pose_run, posed, scenes, tmp_path
):
    for data, keypoints in [(posed, 2), (scenes, 0)]:
        out = tmp_path / str(keypoints)
        run = jaxdet.train(data=data, weights=pose_run, out=out, epochs=1, **SETTINGS)
        assert read_model(run).keypoints == keypoints


def test_frozen_statistics_are_constant_while_their_layers_train(pose_run, posed, tmp_path):
    settings = SETTINGS | {"data": posed, "epochs": 1, "freeze_statistics": True}
    with pytest.raises(jaxdet.JaxdetError, match="needs --weights"):
        jaxdet.train(out=tmp_path / "random", **settings)
    jaxdet.train(out=tmp_path / "tuned", weights=pose_run, **settings)
    before, after = (
        {kind: tree["backbone"]["Conv_0"] for kind, tree in read_model(path).variables.items()}
        for path in (pose_run, tmp_path / "tuned/last.safetensors")
    )
    jax.tree.map(
        partial(np.testing.assert_allclose, rtol=1e-5), after["batch_stats"], before["batch_stats"]
    )
    assert all((after["params"][key] != value).any() for key, value in before["params"].items())


def test_a_frozen_backbone_keeps_its_weights_and_statistics_across_a_resume(
    pose_run, scenes, tmp_path, monkeypatch
):
    settings = SETTINGS | {
        "data": scenes,
        "weights": pose_run,
        "backbone.freeze": True,
        "epochs": 2,
    }
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ProgressReporter, "report_step", lambda self, done: 1 / (9 - done))
        jaxdet.train(out=tmp_path, **settings)
    jaxdet.train(out=tmp_path, **settings)
    assert [
        start["step"] for start in json.loads((tmp_path / "run.json").read_text())["starts"]
    ] == [0, 6]
    before = read_model(pose_run).variables
    after = read_model(tmp_path / "last.safetensors").variables
    for kind in ("params", "batch_stats"):
        jax.tree.map(
            np.testing.assert_array_equal, after[kind]["backbone"], before[kind]["backbone"]
        )
    assert (
        after["params"]["head"]["regress"]["bias"] != before["params"]["head"]["regress"]["bias"]
    ).any()


def test_distillation_keeps_the_outputs_near_the_teachers(pose_run, posed, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(4, 64, 64, 3), dtype=np.uint8)

    def compute_logits(directory):
        model = read_model(
            directory / "last.safetensors" if directory != pose_run.folder else directory
        )
        return model.spec.module.apply(model.variables, images).class_logits

    drifts = []
    for weight in (1e-6, 100):
        settings = {"loss.distillation": weight, "optimizer.learning_rate": 0.02, "epochs": 2}
        settings |= {"loss.teacher": str(pose_run.folder)} if weight > 1 else {}
        out = tmp_path / str(weight)
        jaxdet.train(data=posed, weights=pose_run, out=out, **SETTINGS | settings)
        drifts.append(abs(compute_logits(out) - compute_logits(pose_run.folder)).mean())
    assert drifts[1] < drifts[0]
    del settings["loss.teacher"]
    with pytest.raises(jaxdet.JaxdetError, match="needs a teacher"):
        jaxdet.train(data=posed, model="tiny", out=tmp_path / "none", **SETTINGS | settings)
