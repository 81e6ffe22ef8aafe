"""Which results a later command may replace, and which camera a source belongs to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jaxdet
from jaxdet.io.image_io import write_image
from jaxdet.io.video.video_file import read_video
from jaxdet.monitoring.storage.recorder import Recorder
from tests.core.videos import encode_video
from tests.monitoring.fakes import SITE, draw_worker, read_events, read_records, write_video

VIOLATION = [draw_worker(False)] * 20
ZONED_SITE = SITE + (
    "cameras: {gate: footage/clip.mp4, yard: yard}\nelsewhere: []\nzones:\n"
    "  crane: {camera: gate, polygon: [[0, 0], [1, 0], [1, 1], [0, 1]], require: [helmet]}\n"
)
KILLED_MONITOR = """
import os, sys
import jaxdet
from jaxdet.api import monitoring
from jaxdet.monitoring.storage import recorder
from tests.monitoring.fakes import ColourBackend
monitoring.load = lambda *_, **__: jaxdet.Detector(ColourBackend(), ("person", "helmet"), 128, 0.1)
recorder.FLUSH_SECONDS = float(sys.argv[4])
record_frame = recorder.Recorder.record_frame
recorder.Recorder.record_frame = lambda self, camera, index, *others: (
    os.kill(os.getpid(), 9) if index == 15 else record_frame(self, camera, index, *others)
)
jaxdet.monitor(sys.argv[1], site=sys.argv[2], out=sys.argv[3])
"""


@pytest.fixture
def monitor(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_monitor(*sources, text=SITE, **options):
        return jaxdet.monitor(*sources, site=site(text), out=tmp_path / "out", **options)

    return run_monitor


def read_evidence(directory):
    paths = [*directory.glob("*.jsonl"), directory / "events.csv", *directory.glob("[ds]*/*")]
    return {path: path.read_bytes() for path in paths}


def assert_results(result, violation_count, frame_count):
    directory = result.folder
    assert [event.kind for event in result.events] == ["violation"] * violation_count
    assert all((directory / event.snapshot).exists() for event in result.events)
    assert len(read_records(directory / "workers.jsonl")) == frame_count
    assert len(read_records(directory / "tracks.jsonl")) == violation_count
    assert sum(len(list(read_video(path))) for path in directory.glob("drawn/*")) == frame_count


@pytest.mark.parametrize("second_directory", ["second", "first"], ids=["same name", "same path"])
def test_a_different_file_erases_nothing(monitor, tmp_path, monkeypatch, second_directory):
    for directory, frame_count in [("first", 20), (second_directory, 15), (second_directory, 15)]:
        write_video(tmp_path / directory / "clip.mp4", VIOLATION[:frame_count])
        monkeypatch.chdir(tmp_path / directory)
        result = monitor("clip.mp4")
    assert_results(result, violation_count=2, frame_count=35)
    assert {event.camera for event in result.events} == {"clip.mp4", "clip.mp4 (2)"}


def test_one_file_counts_once_under_any_path(monitor, tmp_path):
    video = write_video(tmp_path / "in/clip.mp4", VIOLATION)
    Path("symbolic.mp4").symlink_to(video)
    Path("hard.mp4").hardlink_to(video)
    variants = [video, "in/clip.mp4", "in/../in/clip.mp4", "in", "symbolic.mp4", "hard.mp4"]
    for sources in [variants, *zip(variants)]:
        assert_results(monitor(*sources), violation_count=1, frame_count=20)
    assert_results(monitor(shutil.move("hard.mp4", "moved.mp4")), violation_count=1, frame_count=20)
    assert len(list(Path("out/snapshots").iterdir())) == 1


def test_a_file_that_has_grown_replaces_its_own_results(monitor):
    with Path("a.ts").open("wb", buffering=0) as file:
        for start in (0, 4):
            file.write(encode_video(VIOLATION, "mpegts", start))
            result = monitor("a.ts")
    assert_results(result, violation_count=1, frame_count=40)


@pytest.mark.parametrize("name", ["a.mp4", "a.jpg"])
@pytest.mark.parametrize("content", [b"", b"not media"])
def test_a_file_that_has_become_unreadable_keeps_its_results(monitor, name, content):
    write_video(Path("a.mp4"), VIOLATION)
    write_image(Path("a.jpg"), VIOLATION[0])
    expected = read_evidence(monitor(name).folder)
    Path(name).write_bytes(content)
    with pytest.raises(jaxdet.JaxdetError, match=name):
        monitor(name)
    assert read_evidence(Path("out").absolute()) == expected


def test_an_interrupted_rerun_keeps_the_complete_results(monitor, monkeypatch):
    expected = read_evidence(monitor(write_video(Path("a.mp4"), VIOLATION)).folder)
    monkeypatch.setattr(Recorder, "record_frame", lambda self, camera, index, *_: 1 / (15 - index))
    with pytest.raises(ZeroDivisionError):
        monitor("a.mp4")
    assert read_evidence(Path("out").absolute()) == expected


@pytest.mark.parametrize("flush_seconds", ["0", "99"])
def test_a_killed_run_is_consistent_and_can_be_repeated(monitor, site, tmp_path, flush_seconds):
    video = write_video(tmp_path / "a.mp4", VIOLATION)
    command = [sys.executable, "-c", KILLED_MONITOR, video, site(), tmp_path / "out", flush_seconds]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -9
    report = Path("out/report.html").read_text()
    assert f"Violations: {len(read_events(Path('out')))}." in report
    assert "a.mp4: in progress or stopped at" in report

    other = monitor(write_video(tmp_path / "b.mp4", VIOLATION))
    assert "interrupted" in [event.subject for event in other.events]
    assert all(event.end is not None for event in other.events)
    assert_results(monitor(video), violation_count=2, frame_count=40)


def test_a_file_name_that_is_not_utf_8(monitor):
    write_video(Path("in", os.fsdecode(b"caf\xe9.mp4")), VIOLATION)
    for _ in range(2):
        assert_results(monitor("in"), violation_count=1, frame_count=20)
    assert read_events(Path("out"))[0]["camera"] == r"in/caf\xe9.mp4"


@pytest.mark.parametrize("source", ["gate", "footage/clip.mp4", "footage", "./yard/../link.mp4"])
def test_a_cameras_zones_apply_however_its_file_is_named(monitor, source):
    Path("link.mp4").symlink_to(write_video(Path("footage/clip.mp4"), VIOLATION))
    Path("yard").mkdir()
    result = monitor(source, text=ZONED_SITE)
    assert [(event.camera, event.zone) for event in result.events] == [("gate", "crane")]
    assert result.sources_without_camera == []


def test_files_in_a_cameras_directory_belong_to_it(monitor):
    result = monitor(write_video(Path("yard/a.mp4"), VIOLATION), text=ZONED_SITE)
    assert result.events == result.sources_without_camera == []


def test_a_source_with_no_camera_requires_every_item_until_it_is_assigned(monitor, capsys):
    write_video(Path("a.mp4"), VIOLATION)
    result = monitor("a.mp4", text=ZONED_SITE)
    assert [(event.subject, event.zone) for event in result.events] == [("helmet", None)]
    assert result.sources_without_camera == ["a.mp4"]
    assert "required everywhere" in capsys.readouterr().err
    assert "required everywhere: a.mp4" in Path("out/report.html").read_text()

    write_video(Path("b.mp4"), VIOLATION[:15])
    result = monitor("a.mp4", "b.mp4", text=ZONED_SITE, camera="gate")
    assert {(e.camera, e.zone, e.file) for e in result.events} == {
        ("gate", "crane", "a.mp4"),
        ("gate", "crane", "b.mp4"),
    }
    assert len(result.events) == 2
    assert result.sources_without_camera == []
    with pytest.raises(jaxdet.JaxdetError, match="--camera must be one of"):
        monitor("a.mp4", text=ZONED_SITE, camera="gat")
