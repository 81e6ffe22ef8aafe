"""What released versions wrote must open. Never make these files again: add newer ones."""

import contextlib
import datetime
import json
import shutil
import zipfile
from pathlib import Path

import pytest

import jaxdet
from jaxdet.adaptation.reviews import read_reviews
from jaxdet.api import monitoring
from jaxdet.monitoring.storage.database import MonitorDatabase
from jaxdet.monitoring.storage.directory import MonitorDirectory
from jaxdet.symbols.artwork import format_code
from jaxdet.symbols.registry.register import Register
from tests.monitoring.fakes import (
    ColourBackend,
    draw_worker,
    read_events,
    read_records,
    write_video,
)

HERE = Path(__file__).parent


def extract_fixture(name, directory):
    with zipfile.ZipFile(HERE / f"{name}.zip") as archive:
        archive.extractall(directory)


@pytest.mark.parametrize(
    ("fixture", "model", "expected_file"),
    [
        ("run-1", "run/best.safetensors", "expected.json"),
        ("run-0.3.0", "run/best.safetensors", "found.json"),
        ("onnx-1", "model.onnx", "expected.json"),
    ],
)
def test_a_model_gives_the_same_detections(tmp_path, tiny, fixture, model, expected_file):
    extract_fixture(fixture, tmp_path)
    detector = jaxdet.load(tmp_path / model, confidence=0.0, max_detections=3)
    detections = detector(min(tmp_path.glob("data/val/images/*"))).to_json()
    expected_detections = json.loads((tmp_path / expected_file).read_text())
    for actual, expected in zip(detections, expected_detections, strict=True):
        assert actual["label"] == expected["label"]
        assert actual["box"] == pytest.approx(expected["box"], abs=0.1)


@pytest.mark.parametrize("fixture", ["run-1", "run-0.3.0"])
def test_a_run_resumes(tmp_path, tiny, capsys, fixture):
    """Each is a run of two epochs on rendered scenes, stopped in the second."""
    extract_fixture(fixture, tmp_path)
    settings = {"model": "tiny", "epochs": 2, "image_size": 64, "batch_size": 4}
    run = jaxdet.train(data=tmp_path / "data", out=tmp_path / "run", **settings)
    assert "at step 3" in capsys.readouterr().err
    assert len(run.history) == 2


@pytest.mark.parametrize("fixture", ["study-1", "study-2"])
def test_a_study_keeps_its_trials(tmp_path, tiny, capsys, fixture):
    extract_fixture(fixture, tmp_path)
    (scores_path,) = tmp_path.glob("study/trials/*/scores.json")
    expected = json.loads(scores_path.read_text())["map50"]
    study = jaxdet.compare(tmp_path / "study.yaml", data=tmp_path / "data", out=tmp_path / "study")
    assert study.arms["adamw"].values("map50") == [expected]
    assert "Trial 1" not in capsys.readouterr().err


def test_a_register_keeps_its_codes(tmp_path):
    path = Path(shutil.copy(HERE / "register-0.3.0.csv", tmp_path))
    entries = jaxdet.assign_symbols(path, out=path).entries
    assert entries == Register.read(HERE / "register-0.3.0.csv").entries
    assert [(e.name, e.id, e.left, format_code(e.code)) for e in entries] == [
        ("Worker A", "1", False, "square square_empty square_empty"),
        ("Worker B", "2", True, "square_empty square_half x"),
        ("=Worker C", "3", False, "square_half square square_half"),
    ]


@pytest.mark.parametrize("version", ["0.2.0", "0.3.0", "3", "4"])
def test_a_monitor_directory_opens_whole(tmp_path, monkeypatch, version):
    """It holds the results of `clip.mp4` and `photo.jpg`, from 09:00 UTC on 4 January 2027."""
    extract_fixture(f"monitor-{version}", tmp_path)
    detector = jaxdet.Detector(ColourBackend(), ("person", "helmet"), 128, 0.1)
    monkeypatch.setattr(monitoring, "load", lambda *_, **__: detector)
    monkeypatch.chdir(tmp_path)
    output_directory = tmp_path / "out"
    stored_events = read_events(output_directory)
    stored_files = {path: path.read_bytes() for path in output_directory.glob("[ds]*/*")}
    start = datetime.datetime(2027, 1, 4, 9, tzinfo=datetime.UTC)

    different_clip = write_video(Path("other/clip.mp4"), [draw_worker(True)] * 11)
    monkeypatch.chdir(different_clip.parent)
    result = jaxdet.monitor("clip.mp4", site=tmp_path / "site.yaml", out=output_directory)
    keys = ("id", "kind", "camera", "item", "reason", "seconds", "snapshot")
    events = {tuple(map(event.get, keys)) for event in read_events(output_directory)}
    assert events == {tuple(map(event.get, keys)) for event in stored_events}
    assert len(events) == 3
    assert (result.seconds, result.pictures) == pytest.approx((2.9 + 1, 1))
    assert all(path.read_bytes() == content for path, content in stored_files.items())

    monkeypatch.chdir(tmp_path)
    result = jaxdet.monitor("clip.mp4", site="site.yaml", out=output_directory, start=start)
    assert len(result.events) == 3
    assert result.seconds == pytest.approx(2.9 + 1)
    assert len(read_records(output_directory / "workers.jsonl")) == 40 + 1 + 11


def test_a_stored_review_keeps_its_frame(tmp_path):
    extract_fixture("monitor-4", tmp_path)
    directory = MonitorDirectory(tmp_path / "out")
    with contextlib.closing(MonitorDatabase(directory.database)) as database:
        (review,) = read_reviews(database, directory, {"helmet"})
    assert (review.case.item, review.label) == ("helmet", "missing")
    assert review.frame_path.exists()
