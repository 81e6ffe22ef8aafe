import csv
import json
import subprocess
import sys

import pytest

import jaxdet
from jaxdet.cli.main import main
from jaxdet.models import registry
from jaxdet.models.model import Model
from jaxdet.models.weights.file import write_model
from jaxdet.models.yolo.network import initialize_variables


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    names = ("vest", "helmet", "person", "[bold]")
    variables = initialize_variables(registry.create_spec("csp-yolo", len(names)).module, seed=0)
    write_model(
        Model("csp-yolo", names, 64, variables, ("random",)), directory / "best.safetensors"
    )
    return directory


def test_eval_prints_only_json_and_plots_into_the_run(directory, scenes, capsys):
    assert main(["eval", str(directory), "--data", str(scenes), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert {"map50", "map", "precision", "recall"} < set(scores)
    assert list(scores["classes"]) == ["person", "helmet", "vest"]
    assert (directory / "eval-val/pr-curves.png").exists()


def test_eval_finds_no_difference_between_a_model_and_itself(directory, scenes, capsys):
    command = ["eval", str(directory), "--data", str(scenes), "--baseline", str(directory)]
    assert main([*command, "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["intervals"]["model"]["map"]["value"] == scores["map"]
    assert scores["intervals"]["difference"]["map"] == {"value": 0, "low": 0, "high": 0}
    assert main(command) == 0
    assert "0.0 to 0.0" in capsys.readouterr().out


def test_predict_prints_a_line_for_each_image(directory, scenes, capsys):
    images = str(scenes.parent / "val/images")
    options = ["--confidence", "0", "--max-detections", "2", "--json"]
    assert main(["predict", str(directory), images, *options]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(lines) == 6
    assert set(lines[0]) == {"source", "frame", "detections"}
    assert [set(detections) for detections in lines[0]["detections"]] == [
        {"box", "score", "label"}
    ] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --out OUT", "--data"),
        ("train yolo11n --out OUT", "chosen with --model"),
        ("train --out OUT --data nowhere.yaml", "no such file"),
        ("train --out OUT --set flip=0", "augmentation.flip"),
        ("train --out OUT --epochs 2 --set epochs=3", "given twice"),
        ("train --out OUT --data DATA --device gpu", "pip install"),
        ("predict nowhere a.jpg", "no such weights file"),
        ("predict RUN a.jpg", "no such image"),
        ("predict RUN a.jpg --confidence 25", "from 0 to 1"),
        ("eval RUN --data DATA --split test", "no 'test:'"),
        ("eval DATA --data DATA", "not a whole jaxdet weights file"),
        ("models --classes 0", "from 1 to"),
        ("demo --out RUN", "not empty"),
    ],
)
def test_user_errors_exit_with_2_and_a_message(
    directory, scenes, tmp_path, capsys, arguments, message
):
    positions = {"OUT": tmp_path / "out", "RUN": directory, "DATA": scenes}
    assert main([str(positions.get(word, word)) for word in arguments.split()]) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out
    assert not (tmp_path / "out").exists()


def test_importing_jaxdet_loads_no_jax():
    check = (
        "import sys, jaxdet.cli.main; print({'jax', 'matplotlib', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_the_demo_ends_with_the_review_command(tmp_path, tiny, monkeypatch, caplog):
    monkeypatch.setattr("jaxdet.training.config.recipe.DEFAULT_MODEL", tiny)
    jaxdet.demo(tmp_path, epochs=1)
    assert (tmp_path / "detections.jpg").exists()
    assert (tmp_path / "monitor/report.html").exists()
    assert f"jaxdet review {tmp_path / 'monitor'}" in caplog.text


@pytest.mark.slow
def test_the_demo_model_detects_the_rendered_workers(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["map50"] > 0.95
    assert (tmp_path / "detections.jpg").exists()
    events = csv.DictReader((tmp_path / "monitor/events.csv").read_text().splitlines())
    assert {row["helmet_registered_to"] for row in events if row["item"] == "vest"} == {"Worker B"}
