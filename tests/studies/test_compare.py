"""Whole studies, of a tiny network on a few small scenes."""

import csv
import json
import shutil

import filelock
import jax
import optax
import pytest
from scipy import stats

import jaxdet
from jaxdet import JaxdetError
from jaxdet.cli.main import main
from jaxdet.models.weights.file import read_model
from jaxdet.models.yolo.spec import YoloSpec
from jaxdet.studies import runner
from jaxdet.training.config import recipe

SETTINGS = {"epochs": 4, "image_size": 64, "batch_size": 4}
STUDY = """
title: <script>alert(1)</script>
seeds: 2
likeness: 0.999
metric: map50
settings: {model: tiny, epochs: 4, image_size: 64, batch_size: 4}
arms:
  adamw: {optimizer: adamw, tune: {optimizer.learning_rate: [1e30, 0.03]}}
  =own<b>:
    optimizer: {factory: "own.py:make", arguments: {nesterov: true}, numbers: {b1: 0.8}}
    tune: {optimizer.learning_rate: [1e30, 1e31]}
"""
OPTIMIZER_SOURCE = (
    "import optax\ndef make(learning_rate, **rest): return optax.adam(learning_rate, **rest)"
)


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def lion(learning_rate):
    return optax.lion(learning_rate)


@pytest.fixture(scope="module")
def study(scenes, tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    (directory / "study.yaml").write_text(STUDY)
    (directory / "own.py").write_text(OPTIMIZER_SOURCE)
    return jaxdet.compare(directory / "study.yaml", data=scenes, out=directory / "out")


@pytest.fixture
def rerun_study(study, scenes, tmp_path, monkeypatch):
    """Runs a copy of the study, and returns its result and the directories that it trained."""
    shutil.copytree(study.folder.parent, tmp_path, dirs_exist_ok=True)
    trained = []
    train_on = runner.train_on_dataset
    monkeypatch.setattr(
        runner, "train_on_dataset", lambda *a: trained.append(a[4].path) or train_on(*a)
    )

    def repeat_study(**settings):
        settings = {"data": scenes, "out": tmp_path / "out"} | settings
        return jaxdet.compare(tmp_path / "study.yaml", **settings), trained

    return repeat_study


def test_a_diverged_trial_is_recorded_and_the_study_continues(study):
    adamw, custom = study.arms.values()
    assert adamw.choices == {"optimizer.learning_rate": 0.03}
    assert adamw.diverged == 0
    assert custom.diverged == 2
    assert custom.values("map50") == [0, 0]
    assert adamw.score("map50").mean > 0


def test_only_winners_are_scored_on_the_test_split(study):
    trials = [row for row in read_rows(study.folder / "trials.csv") if row["arm"] == "adamw"]
    assert [(row["seed"], bool(row["map"])) for row in trials] == [
        ("0", False),
        ("0", True),
        ("1", True),
    ]
    assert study.arms["adamw"].repeats[0].scores["images"] == 2


def test_the_report_is_self_contained_and_escapes_names(study):
    page = (study.folder / "report.html").read_text()
    assert "<script" not in page
    assert "<b>" not in page
    assert "=own&lt;b&gt;" in page
    assert page.count('src="data:image/png') == page.count("src=") == 2
    assert "edge of its grid" in page
    assert "2 of 2 repeats diverged" in page
    assert "ms a step" in page
    assert [row["arm"] for row in read_rows(study.folder / "arms.csv")] == ["adamw", "'=own<b>"]


def test_a_rerun_trains_only_the_missing_trials(study, rerun_study):
    result, trained = rerun_study()
    assert result.to_json()["arms"] == study.to_json()["arms"]
    assert not trained
    assert len(rerun_study(seeds=3)[1]) == 2


def test_every_arm_runs_a_seed_before_any_runs_the_next(rerun_study):
    _, trained = rerun_study(seeds=4)
    assert [directory.name.partition("-")[0] for directory in trained] == ["adamw", "custom"] * 2


def test_a_later_seed_keeps_the_default_learning_rate(scenes, tiny, tmp_path, monkeypatch):
    design = {"settings": SETTINGS | {"model": tiny, "epochs": 1}, "arms": {"default": {}}}
    jaxdet.compare(design, data=scenes, out=tmp_path, seeds=1)
    monkeypatch.setattr(recipe, "_compute_muon_learning_rate", lambda *_: 0.123)
    jaxdet.compare(design, data=scenes, out=tmp_path, seeds=2)
    configs = [path.read_text() for path in tmp_path.glob("trials/*/config.yaml")]
    assert ["learning_rate: 0.01" in text for text in configs] == [True, True]


def test_trials_that_differ_only_in_hyperparameters_are_not_retraced(rerun_study, monkeypatch):
    monkeypatch.setattr(YoloSpec, "compute_loss_terms", None)
    monkeypatch.setattr(optax, "adamw", None)
    assert len(rerun_study(**{"loss.box": 5, "epochs": 2, "ema_horizon": 0.5})[1]) == 6


def test_edited_optimizer_code_invalidates_cached_trials(rerun_study, tmp_path):
    (tmp_path / "own.py").write_text(OPTIMIZER_SOURCE.replace("adam(", "adamw("))
    assert [directory.name[:6] for directory in rerun_study()[1]] == ["custom"] * 3


def test_a_trial_locked_by_another_job_is_skipped(study, rerun_study, tmp_path):
    locked_directory = tmp_path / "out/trials" / study.arms["adamw"].repeats[1].trial.directory.name
    shutil.rmtree(locked_directory)
    with filelock.FileLock(locked_directory / ".claim"):
        assert rerun_study() == (None, [])
    result, trained = rerun_study()
    assert trained == [locked_directory]
    assert result.to_json()["arms"] == study.to_json()["arms"]


def test_seconds_are_not_compared_across_hardware(study, rerun_study, tmp_path):
    file = (
        tmp_path
        / "out/trials"
        / study.arms["adamw"].repeats[1].trial.directory.name
        / "result.json"
    )
    file.write_text(json.dumps(json.loads(file.read_text()) | {"hardware": ["1 × Tesla T4"]}))
    page = (rerun_study()[0].folder / "report.html").read_text()
    assert "hardware differed" in page
    assert "ms a step" not in page


def test_changed_labels_are_refused(rerun_study, scenes, tmp_path):
    data = shutil.copytree(scenes.parent, tmp_path / "data")
    (data / "train/labels/0003.txt").write_text("0 0.5 0.5 0.1 0.1")
    with pytest.raises(JaxdetError, match=r"labels of 0003\.jpg changed"):
        rerun_study(data=data)


def test_folds_score_the_last_weights(scenes, tiny, tmp_path, capsys):
    (tmp_path / "s.yaml").write_text(
        "likeness: 0.999\narms: {a: {optimizer: {name: adamw, learning_rate: 0.03}}}"
    )
    options = [f"--set={key}={value}" for key, value in (SETTINGS | {"model": tiny}).items()]
    options += [f"--data={scenes}", f"--out={tmp_path / 'out'}", "--folds=3", "--json"]
    assert main(["compare", str(tmp_path / "s.yaml"), *options]) == 0
    results = json.loads(capsys.readouterr().out)["arms"]["a"]["map50"]
    last = [
        float(row["map50"]) for row in read_rows(tmp_path / "out/epochs.csv") if row["epoch"] == "4"
    ]
    assert results["values"] == pytest.approx(last, rel=0.02)
    expected = stats.ttest_1samp(results["values"], 0).confidence_interval()
    assert (results["low"], results["high"]) == pytest.approx(tuple(expected))


def test_an_optimizer_factory_can_be_passed_from_python(scenes, tiny, tmp_path):
    shared = SETTINGS | {"data": scenes, "model": tiny}
    run = jaxdet.train(
        out=tmp_path / "a", optimizer={"factory": lion, "learning_rate": 1e-3}, **shared
    )
    size = sum(leaf.size for leaf in jax.tree.leaves(read_model(run).variables["params"]))
    assert run.history[0]["update_norm"] < 1e-3 * size**0.5 < 2 * run.history[0]["update_norm"]
    with pytest.raises(JaxdetError, match="top level"):
        jaxdet.train(
            out=tmp_path / "b", optimizer={"factory": lambda: 0, "learning_rate": 1}, **shared
        )
    with pytest.raises(JaxdetError, match="unexpected keyword argument 'b3'"):
        wrong = {"factory": lion, "learning_rate": 1, "numbers": {"b3": 1}}
        jaxdet.train(out=tmp_path / "c", optimizer=wrong, **shared)


def test_a_study_of_format_1_resumes(study, rerun_study, tmp_path):
    (path,) = tmp_path.glob("*/study.json")
    path.write_text(path.read_text().replace('"format": 2', '"format": 1'))
    result, trained = rerun_study()
    assert not trained
    assert result.to_json()["arms"] == study.to_json()["arms"]
    assert '"format": 1' in path.read_text()
