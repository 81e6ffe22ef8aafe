import datetime

import pytest

import jaxdet
from tests.monitoring.fakes import SITE, draw_worker, read_events, read_records, write_video

FRAMES = [draw_worker(not 10 <= index < 30, 140) for index in range(50)]
START = datetime.datetime(2026, 3, 1, 9)
CAMERAS = "cameras:\n  gate: {url: a.mp4, max_fps: 2}\n  yard: {url: b.mp4, confidence: 0.95}\n"


def test_frame_monitor_matches_the_monitor_command(site, tmp_path):
    video = write_video(tmp_path / "a.mp4", FRAMES)
    jaxdet.monitor(video, site=site(), out=tmp_path / "out", start=START)
    monitor = jaxdet.FrameMonitor(site())
    results = [
        monitor.process_frame(rgb[..., ::-1], START.timestamp() + index / 10, channels="bgr")
        for index, rgb in enumerate(FRAMES)
    ]
    records = read_records(tmp_path / "out/workers.jsonl")
    assert [[(x.track, x.items) for x in result.workers] for result in results] == [
        [(x["track"], x["items"]) for x in record["workers"]] for record in records
    ]
    start_event, end_event = (event for result in results for event in result.events)
    (expected,) = read_events(tmp_path / "out")
    assert start_event.id == end_event.id
    assert start_event.end is None
    assert all(end_event.to_json()[key] == expected[key] for key in ("item", "start", "end"))


def test_cameras_have_their_own_tracks_and_closing_ends_events(site):
    monitor = jaxdet.FrameMonitor(site())
    for index in range(10):
        bare, helmeted = (
            monitor.process_frame(draw_worker(camera == "b"), index / 10, camera, "rgb")
            for camera in "ab"
        )
    assert bare.workers[0].items == {"helmet": "missing"}
    assert helmeted.workers[0].items == {"helmet": "worn"}
    assert bare.workers[0].track != helmeted.workers[0].track
    for timestamp in (0.5, float("nan"), 1.8e12):
        with pytest.raises(jaxdet.JaxdetError, match="timestamp"):
            monitor.process_frame(FRAMES[0], timestamp, "a", "rgb")
    assert [(event.camera, event.end) for event in monitor.close()] == [("a", 0.9)]


@pytest.mark.parametrize(("max_fps", "expected"), [(None, (10, 25)), (1, (5, 5))])
def test_each_camera_has_its_own_rate_and_confidence(site, tmp_path, max_fps, expected):
    for name in "ab":
        write_video(tmp_path / f"{name}.mp4", FRAMES)
    jaxdet.monitor(site=site(f"{SITE}max_fps: 5\n{CAMERAS}"), out=tmp_path / "o", max_fps=max_fps)
    records = read_records(tmp_path / "o/workers.jsonl")
    gate, yard = ([x for x in records if x["source"] == name] for name in ("gate", "yard"))
    assert (len(gate), len(yard)) == expected
    assert any(x["workers"] for x in gate)
    assert not any(x["workers"] for x in yard)
