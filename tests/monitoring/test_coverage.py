"""Every second of a source is either watched or in a `not watched` event."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxdet
from jaxdet.io.video.video_file import VideoWriter
from jaxdet.monitoring.storage.recorder import Recorder
from tests.core.videos import FRAME_RATE, encode_video, zero_packets
from tests.monitoring.fakes import draw_worker, read_events, read_records, write_video

BLANK = np.zeros((128, 128, 3), np.uint8)
property_settings = settings(
    max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def sum_accounted_seconds(result):
    gaps = sorted((e.start, e.end) for e in result.events if e.kind == "not watched")
    assert (np.diff(np.ravel(gaps)) > -1e-3).all(), "the events overlap"
    return result.seconds + sum(end - start for start, end in gaps)


def get_violation_seconds(result):
    return [round(e.end - e.start, 2) for e in result.events if e.kind == "violation"]


@property_settings
@given(
    st.lists(
        st.tuples(st.sampled_from([0.04, 0.2, 3, 6, 200]), st.booleans()), min_size=2, max_size=15
    )
)
def test_any_frame_intervals_and_blank_frames_are_accounted_for(site, frames):
    times = np.cumsum([interval for interval, _ in frames])
    with tempfile.TemporaryDirectory() as directory:
        with VideoWriter(Path(directory, "a.mp4")) as writer:
            for seconds, (_, is_blank) in zip(times - times[0], frames, strict=True):
                writer.write(BLANK if is_blank else draw_worker(False), seconds)
        result = jaxdet.monitor(Path(directory, "a.mp4"), site=site(), out=Path(directory, "out"))
    assert sum_accounted_seconds(result) == pytest.approx(times[-1] - times[0], abs=0.01)


@property_settings
@given(st.sets(st.integers(0, 19), max_size=8), st.sampled_from(["1", "5"]))
def test_damaged_packets_are_accounted_for(site, indices, key_frame_interval):
    content = encode_video([draw_worker(False)] * 20, "mp4", g=key_frame_interval)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "a.mp4").write_bytes(zero_packets(content, indices))
        options = {"site": site(), "out": Path(directory, "out"), "skip_invalid": True}
        result = jaxdet.monitor(Path(directory, "a.mp4"), **options)
        frame_count = len(read_records(Path(directory, "out/workers.jsonl")))
    assert sum_accounted_seconds(result) == pytest.approx(3.9, abs=0.11)
    assert result.seconds <= (frame_count + 1) / FRAME_RATE + 0.01


@pytest.mark.parametrize("container_format", ["matroska", "flv", "avi"])
def test_the_remainder_of_a_truncated_file_is_not_watched(site, tmp_path, container_format):
    content = encode_video([draw_worker(True)] * 50, container_format, g="1")
    (tmp_path / "a").write_bytes(content[: len(content) * 6 // 10])
    result = jaxdet.monitor(tmp_path / "a", site=site(), out=tmp_path / "out")
    assert [event.subject for event in result.events] == ["truncated"]
    assert 0 < result.seconds < 7
    assert sum_accounted_seconds(result) == pytest.approx(10, abs=0.01)


@pytest.mark.parametrize("interval", [1, 3, 4.9, 10, 60])
def test_a_violation_is_one_event_at_any_frame_interval(site, tmp_path, interval):
    video = write_video(tmp_path / "a.mp4", [draw_worker(False)] * 10, interval)
    result = jaxdet.monitor(video, site=site(), out=tmp_path / "out")
    assert get_violation_seconds(result) == [pytest.approx(9 * interval)]
    assert len(read_records(tmp_path / "out/tracks.jsonl")) == 1
    assert result.seconds == pytest.approx(9 * interval if interval < 5 else 0)


def test_a_worker_in_one_sparse_frame_is_not_missed(site, tmp_path):
    empty = draw_worker(True)[..., [1, 2, 1]]
    video = write_video(tmp_path / "a.mp4", [empty, empty, draw_worker(False), empty], interval=4)
    assert get_violation_seconds(jaxdet.monitor(video, site=site(), out=tmp_path / "out")) == [0]


def test_tracks_continue_across_a_change_of_resolution(site, tmp_path):
    small = draw_worker(False)
    large = cv2.resize(small, (384, 384))
    parts = encode_video([small] * 15, "mpegts"), encode_video([large] * 15, "mpegts", 3)
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    result = jaxdet.monitor(tmp_path / "a.ts", site=site(), out=tmp_path / "out")
    assert get_violation_seconds(result) == [5.8]


def test_an_interrupted_run_reports_its_progress(site, tmp_path, monkeypatch):
    for name in ("a.mkv", "b.mkv"):
        (tmp_path / name).write_bytes(encode_video([draw_worker(True)] * 50, "matroska"))
    record_frame = Recorder.record_frame

    def interrupt_at_frame_10(self, camera, index, *others):
        record_frame(self, camera, index, *others)
        if index == 10:
            raise KeyboardInterrupt

    monkeypatch.setattr(Recorder, "record_frame", interrupt_at_frame_10)
    with pytest.raises(KeyboardInterrupt):
        jaxdet.monitor(tmp_path / "a.mkv", tmp_path / "b.mkv", site=site(), out=tmp_path / "out")
    events = sorted((event["reason"], event["seconds"]) for event in read_events(tmp_path / "out"))
    assert events == [("interrupted", "10"), ("interrupted", "8")]
    assert "a.mkv: interrupted at 2.0\xa0s of 10.0" in (tmp_path / "out/report.html").read_text()


def test_unreadable_and_skipped_files_are_in_the_report(site, tmp_path):
    write_video(tmp_path / "in/a.mp4", [draw_worker(True)] * 3)
    for name in ("b.dav", "c.unknown"):
        (tmp_path / "in" / name).write_bytes(bytes(999))
    result = jaxdet.monitor(tmp_path / "in", site=site(), out=tmp_path / "out", skip_invalid=True)
    assert [(event.subject, event.file[-5:]) for event in result.events] == [
        ("unreadable", "b.dav")
    ]
    assert "c.unknown" in (tmp_path / "out/report.html").read_text()
