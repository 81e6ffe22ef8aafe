"""Whole runs on a few small scenes: of YOLO11n, or of a tiny network where any would do."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxdet
from jaxdet import JaxdetError
from jaxdet.models.weights.file import read_model
from jaxdet.runtime import programs
from jaxdet.training import trainer, validation
from jaxdet.training.artifacts.run_directory import RunDirectory
from jaxdet.training.train_step import SplitTrainStep

SETTINGS = {"epochs": 3, "image_size": 64, "batch_size": 4}
ROOT = Path(__file__).parents[2]

# Runs the command line, and calls `{action}` in the middle of the second epoch.
INTERRUPTED = """
import os, resource, sys
from jaxdet.cli.main import main
from jaxdet.models import zoo
from jaxdet.training.artifacts.progress import ProgressReporter
from tests.conftest import tiny_network
zoo.ARCHITECTURES["tiny"] = tiny_network
ProgressReporter.report_step = lambda self, done: done == 9 and {action}
sys.exit(main(["train", *sys.argv[1:]]))
"""


def run_command(data, out, *extra, action=None, **environment):
    program = ["train.py"] if action is None else ["-c", INTERRUPTED.format(action=action)]
    options = [f"--{key.replace('_', '-')}={value}" for key, value in SETTINGS.items()]
    return subprocess.run(
        [sys.executable, *program, "--data", data, "--out", out, *options, *extra],
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=os.environ | environment,
        timeout=600,
    )


def read_weights(directory):
    return [(Path(directory) / f"{name}.safetensors").read_bytes() for name in ("best", "last")]


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    return jaxdet.train(data=scenes, out=tmp_path_factory.mktemp("run"), **SETTINGS)


@pytest.fixture(scope="module")
def tiny_run(scenes, tiny, tmp_path_factory):
    return jaxdet.train(data=scenes, out=tmp_path_factory.mktemp("tiny"), model=tiny, **SETTINGS)


@pytest.fixture
def copies(run, scenes, tmp_path):
    """The dataset and the finished run, both moved."""
    return shutil.copytree(scenes.parent, tmp_path / "data"), shutil.copytree(run, tmp_path / "run")


def test_the_run_directory_has_the_documented_files(run):
    rows = list(csv.DictReader((run.folder / "metrics.csv").read_text().splitlines()))
    assert [row["epoch"] for row in rows] == ["1", "2", "3"]
    assert all(float(rows[0][key]) > 0 for key in ("train_box", "val_class", "gradient_norm"))
    start = json.loads((run.folder / "run.json").read_text())["starts"][0]
    assert start["devices"] == ["cpu: cpu"]
    assert "jax" in start["versions"]
    assert "learning_rate: 0.01" in (run.folder / "config.yaml").read_text()
    assert (run.folder / "curves.png").exists()
    assert (run.folder / "batch.jpg").exists()


def test_eval_agrees_with_the_runs_own_validation(run, scenes):
    # So short a run gives many scores of 1, and another runtime would break those ties otherwise.
    scores = jaxdet.evaluate(jaxdet.load(run, runtime="jax"), data=scenes)
    assert scores.map50 == pytest.approx(run.best["map50"], rel=0.02)


@pytest.mark.parametrize(
    ("run_fixture", "action", "status", "step"),
    [
        ("run", f"os.kill(os.getpid(), {signal.SIGKILL:d})", -signal.SIGKILL, 6),
        ("tiny_run", f"os.kill(os.getpid(), {signal.SIGTERM:d})", 143, 9),
        ("tiny_run", f"os.kill(os.getpid(), {signal.SIGINT:d})", 130, 9),
        ("tiny_run", "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))", 2, 6),
    ],
    ids=["killed", "terminated", "interrupted", "disk full"],
)
def test_an_interrupted_run_resumes_bit_for_bit(
    request, scenes, tmp_path, capsys, run_fixture, action, status, step
):
    expected = request.getfixturevalue(run_fixture)
    model = expected.config.model
    result = run_command(scenes, tmp_path, f"--model={model}", action=action)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    resumed = jaxdet.train(data=scenes, out=tmp_path, model=model, **SETTINGS)
    assert f"at step {step}." in capsys.readouterr().err
    assert read_weights(resumed) == read_weights(expected)
    expected_losses = [row["train_box"] for row in expected.history]
    assert [row["train_box"] for row in resumed.history] == expected_losses


def test_validation_is_exact_when_the_top_k_are_too_few(scenes, tiny, tmp_path, monkeypatch):
    settings = SETTINGS | {"data": scenes, "model": tiny, "epochs": 8}
    expected = jaxdet.train(out=tmp_path / "all", **settings)
    monkeypatch.setattr(validation, "TOP_K", 3)
    monkeypatch.setattr(programs, "_compiled_programs", OrderedDict())
    actual = jaxdet.train(out=tmp_path / "top", **settings)
    assert [row["map"] for row in actual.history] == [row["map"] for row in expected.history]
    assert expected.best["map"] > 0


@pytest.mark.slow
def test_two_devices_agree_with_one(run, scenes, tmp_path):
    # SGD at a small learning rate, since Adam's first steps follow the sign of any rounding error.
    options = {"epochs": 1, "optimizer": {"name": "sgd", "learning_rate": 1e-4}}
    options["optimizer"]["warmup_bias_rate"] = 0
    first_run = jaxdet.train(data=scenes, out=tmp_path / "one", weights=run, **SETTINGS | options)
    extra = [first_run.folder / "config.yaml", "--epochs=1", "--json"]
    result = run_command(scenes, tmp_path / "two", *extra, JAX_NUM_CPU_DEVICES="2")
    assert "2 × cpu" in result.stderr
    (second_row,) = csv.DictReader((tmp_path / "two/metrics.csv").read_text().splitlines())
    for key in ("train_box", "train_class", "train_dfl", "val_class", "gradient_norm"):
        assert float(second_row[key]) == pytest.approx(first_run.history[0][key], rel=1e-3)
    start, a, b = (
        read_model(path).variables["params"]["backbone"]["down3"]["kernel"]
        for path in (run, tmp_path / "one/last.safetensors", tmp_path / "two/last.safetensors")
    )
    assert np.linalg.norm(a - b) < 0.02 * np.linalg.norm(a - start)


def test_a_run_resumes_with_a_moved_dataset_and_skips_a_corrupt_checkpoint(run, copies):
    data, out = copies
    shutil.rmtree(out / "checkpoints/18/vectors")
    assert read_weights(jaxdet.train(data=data, out=out, **SETTINGS)) == read_weights(run)


def test_a_different_run_is_refused_by_name(run, copies):
    data, out = copies
    (data / "train/labels/0003.txt").write_text("0 0.5 0.5 0.1 0.1")
    (data / "val/images/0001.jpg").unlink()
    with pytest.raises(JaxdetError) as refusal:
        jaxdet.train(data=data, out=out, seed=7, weights=run, **SETTINGS)
    for change in ("seed was 0, now 7", "labels of 0003.jpg", "0001.jpg is gone", "were random"):
        assert change in str(refusal.value)
    assert read_weights(out) == read_weights(run)


def test_a_second_writer_is_refused(copies):
    data, out = copies
    with RunDirectory(out).lock(), pytest.raises(JaxdetError, match="in use by another training"):
        jaxdet.train(data=data, out=out, **SETTINGS)


def test_a_users_files_are_not_overwritten(scenes, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(JaxdetError, match=r"holds config\.yaml"):
        jaxdet.train(data=scenes, out=tmp_path, **SETTINGS)


def test_divergence_leaves_the_last_good_checkpoint(scenes, tiny, tmp_path, monkeypatch):
    run_step = SplitTrainStep.__call__

    def run_with_overflow(self, state, batches, step):
        if step == 7:
            state = state._replace(variables=jax.tree.map(lambda x: x * 1e30, state.variables))
        return run_step(self, state, batches, step)

    monkeypatch.setattr(SplitTrainStep, "__call__", run_with_overflow)
    with pytest.raises(JaxdetError, match="diverged in epoch 2"):
        jaxdet.train(data=scenes, out=tmp_path, model=tiny, **SETTINGS)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["6"]
    assert jaxdet.load(tmp_path).names == ("person", "helmet", "vest")


def test_a_run_stops_when_it_no_longer_improves(scenes, tiny, tmp_path, monkeypatch):
    validate = trainer.Validator.__call__
    falling = iter([0.5, 0.4])

    def return_worse_scores(self, *variables):
        scores, losses = validate(self, *variables)
        scores.map = next(falling)
        return scores, losses

    monkeypatch.setattr(trainer.Validator, "__call__", return_worse_scores)
    stopped = jaxdet.train(data=scenes, out=tmp_path, model=tiny, patience=1, **SETTINGS)
    best, last = read_weights(stopped)
    assert len(stopped.history) == 2
    assert stopped.best["epoch"] == 1
    assert best != last
