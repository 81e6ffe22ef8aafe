"""Callbacks, per-step metrics, a loss factory and schedules."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import jaxdet
from jaxdet.core import bundled_assets
from jaxdet.models.weights import read_model, write_model
from jaxdet.training import trainer
from jaxdet.training.config.schema import Config
from jaxdet.training.optimizers.hyperparameters import (
    collect_update_hyperparameters,
    schedule_update,
)


class Recorder(jaxdet.Callback):
    def __init__(self, failing_step=None):
        self.rows = []
        self.failing_step = failing_step

    def on_step_end(self, metrics):
        if metrics["step"] == self.failing_step:
            raise KeyboardInterrupt
        self.rows.append(metrics)

    def on_epoch_end(self, metrics):
        self.rows.append(metrics)


@pytest.fixture
def train(scenes, tiny, tmp_path, monkeypatch):
    def train(**settings):
        brief = {"model": tiny, "epochs": 2, "image_size": 64, "batch_size": 4}
        monkeypatch.setattr(trainer, "MAX_SAVING_FRACTION", 1e9)
        return jaxdet.train(data=scenes, out=tmp_path, **brief | settings)

    return train


def test_callbacks_get_each_step_and_then_its_epoch(train):
    recorder = Recorder()
    run = train(callbacks=[recorder])
    assert [row.get("step") for row in recorder.rows] == [*range(1, 7), None, *range(7, 13), None]
    assert recorder.rows[6] == run.history[0]
    for key in ("train_box", "gradient_norm"):
        mean = np.mean([row[key] for row in recorder.rows[:6]])
        assert mean == pytest.approx(run.history[0][key], rel=1e-5)


def test_a_resumed_run_logs_each_step_once(train):
    with pytest.raises(KeyboardInterrupt):
        train(callbacks=[Recorder(failing_step=9)])
    rows = csv.DictReader((train().folder / "steps.csv").read_text().splitlines())
    assert [int(row["step"]) for row in rows] == [*range(1, 13)]


def create_loss(model_loss):
    def compute_loss(outputs, targets):
        terms = model_loss(outputs, targets)
        return {"box": terms["box"], "logits": (outputs.class_logits**2).mean()}

    return compute_loss


def test_a_loss_factory_replaces_the_terms(train):
    first, last = train(loss={"factory": create_loss}).history
    assert "train_dfl" not in last
    assert last["val_logits"] < first["val_logits"]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("plateau", [0.5, 1, 1, 0.6]),
        ("linear", [0.5, 0.9, 0.6, 0.4]),
        ("cosine", [0.5, 0.96955, 0.6, 0.31716]),
        ("constant", [0.5, 1, 1, 1]),
    ],
)
def test_learning_rate_schedules(shape, expected):
    schedule = {"shape": shape, "final_factor": 0.2, "warmup_epochs": 2}
    config = Config(epochs=8, optimizer={"learning_rate": 1}, schedule=schedule)
    values = collect_update_hyperparameters(config, steps_per_epoch=1)
    actual = [float(schedule_update(values, step)["learning_rate"]) for step in (0, 1, 4, 6)]
    assert actual == pytest.approx(expected, abs=1e-4)


def test_a_run_from_the_bundled_model_resumes_after_a_release_replaces_it(
    train, create_random_model, tiny, tmp_path_factory, monkeypatch
):
    def install_bundled_model(directory_name, architecture):
        path = tmp_path_factory.mktemp("site") / "jaxdet" / directory_name / "ppe.safetensors"
        write_model(replace(create_random_model(architecture), origin=(directory_name,)), path)
        monkeypatch.setitem(bundled_assets.MODELS, "ppe", path)

    install_bundled_model("bundled", tiny)
    with pytest.raises(KeyboardInterrupt):
        train(model=None, weights="ppe", callbacks=[Recorder(failing_step=9)])
    install_bundled_model("bundled", "symbol-reader")
    model = read_model(train(model=None, weights="ppe"))
    assert (model.architecture, model.origin[0]) == (tiny, "bundled")
