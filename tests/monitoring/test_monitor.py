"""The monitor end to end, with a back end that finds things by their colour."""

import contextlib
import csv
import errno
import http.server
import json
import os
import threading
import time
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import jaxdet
from jaxdet.data.reading import read_dataset
from jaxdet.io.image_io import write_image
from jaxdet.io.json_lines import JsonLinesFile
from jaxdet.io.video.video_file import Frame
from jaxdet.monitoring.alerts import delivery
from jaxdet.monitoring.site_config import RetentionConfig
from jaxdet.monitoring.sources import live
from jaxdet.monitoring.storage.database import MonitorDatabase
from jaxdet.monitoring.storage.directory import MonitorDirectory
from tests.monitoring.fakes import SITE, draw_worker, read_records, write_video


def test_a_video_gives_verdicts_events_and_a_private_report_idempotently(site, tmp_path):
    frames = [draw_worker(True)] * 10 + [draw_worker(False)] * 20 + [0 * draw_worker(True)] * 10
    video = write_video(tmp_path / "a.mp4", frames)
    out = tmp_path / "out"
    for _ in range(2):
        result = jaxdet.monitor(
            video, site=site(SITE.replace("helmet: {", '"=1+<script>": {')), out=out
        )
    violation, gap = csv.DictReader((out / "events.csv").read_text().splitlines())
    assert (violation["item"], violation["seconds"]) == ("'=1+<script>", "1.9")
    assert (gap["reason"], gap["seconds"]) == ("dark or blank", "1")
    assert [file.name for file in (out / "snapshots").iterdir()] == [f"{violation['id']}.jpg"]
    records = read_records(out / "workers.jsonl")
    assert [record["watched"] for record in records] == [True] * 30 + [False] * 10
    assert [records[i]["workers"][0]["items"]["=1+<script>"] for i in (0, 29)] == [
        "worn",
        "missing",
    ]
    assert result.seconds == pytest.approx(2.9)
    assert len(read_records(out / "tracks.jsonl")) == 1
    page = (out / "report.html").read_text()
    assert "<script>" not in page
    assert "certifies nothing" in page
    assert "data:image/jpeg" in page
    assert not any(path.stat().st_mode & 0o077 for path in [out, *out.rglob("*")])


def test_a_sites_classes_match_the_models_in_any_spelling(site, tmp_path):
    write_image(tmp_path / "a.jpg", draw_worker(True))
    text = SITE.replace("person: person", "person: Person").replace("worn: helmet", "worn: HEL_MET")
    result = jaxdet.monitor(tmp_path / "a.jpg", site=site(text), out=tmp_path / "out")
    assert result.in_pictures["helmet"].worn == 1


def test_zero_detected_workers_is_not_reported_as_compliance(site, tmp_path):
    write_image(tmp_path / "a.jpg", draw_worker(True)[..., [1, 2, 1]])
    result = jaxdet.monitor(tmp_path / "a.jpg", site=site(), out=tmp_path / "out")
    assert result.pictures == 1
    assert result.in_pictures["helmet"].compliance is None
    assert "<b>not observed</b>" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SITE.replace("worn: helmet", "worn: hardhat"), "line 5: the model has no class 'hardhat'"),
        (SITE.replace("head", "neck"), "line 5: .*'neck'"),
        (SITE.replace("person: person\n", ""), "'person' .* or 'pose_model'"),
        (SITE + "elsewhere: [vest]", "line 6: 'vest' is not among"),
        (SITE + "zones: {a: {polygon: [[0, 0], [9, 0], [0, 9]], require: []}}", "line 6: .*'9'"),
        (SITE + "webhook: {url: '${NO_SUCH_NAME}'}", "line 6: .*NO_SUCH_NAME is not set"),
    ],
)
def test_an_invalid_site_file_is_refused_before_the_first_frame(site, tmp_path, text, message):
    write_image(tmp_path / "a.jpg", draw_worker(True))
    with pytest.raises(jaxdet.JaxdetError, match=message):
        jaxdet.monitor(tmp_path / "a.jpg", site=site(text), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_cascade_recovers_small_objects_and_writes_its_crops_as_a_dataset(site, tmp_path):
    large = np.zeros((640, 640, 3), np.uint8)
    large[256:384, 256:384] = draw_worker(True)
    write_image(tmp_path / "data/images/a.jpg", large)
    (tmp_path / "data/images/a.txt").write_text("0 0.5 0.5 0.0625 0.15\n1 0.5 0.436 0.031 0.022")
    (data := tmp_path / "data/data.yaml").write_text(
        "train: images\nval: images\nnames: [person, helmet]"
    )
    for setting, verdict in [("", "unobservable"), ("cascade: yes", "worn")]:
        jaxdet.monitor(data.parent, site=site(SITE + setting), out=tmp_path / "out")
        assert (
            read_records(tmp_path / "out/workers.jsonl")[0]["workers"][0]["items"]["helmet"]
            == verdict
        )
    recovery = jaxdet.evaluate_cascade(site(), data=data).classes["helmet"]
    assert (recovery.rate, recovery.false, recovery.f1) == (1, (0, 0), [0, 1])
    written = jaxdet.write_crops(site(), data=data, out=tmp_path / "crops")
    _, crop = read_dataset(written, ["train", "val"]).splits["train"].samples
    x1, y1, x2, y2 = crop.boxes[crop.classes == 1][0]
    rgb = cv2.imread(crop.image_path, cv2.IMREAD_COLOR_RGB)
    assert x2 - x1 > 0.3
    assert rgb[int((y1 + y2) / 2 * len(rgb)), int((x1 + x2) / 2 * rgb.shape[1]), 0] > 200


@pytest.fixture
def cameras(monkeypatch):
    """Replaces the cameras with scripts, on a clock that gains a tenth of a second each round."""
    clock = SimpleNamespace(round=0, last=0)
    scripts = {}
    stop = threading.Event()
    start_timestamp = time.time()

    class Scripted:
        def __init__(self, camera, arrived):
            self.script = scripts[camera.address]
            self.offline = False
            self.first = camera.address == next(iter(scripts))

        def take_frame(self):
            clock.round += self.first
            if clock.round >= clock.last:
                stop.set()
            rgb = self.script(clock.round / 10)
            self.offline = rgb is None
            return None if rgb is None else Frame(clock.round, 0, SimpleNamespace(rgb=rgb))

        def close(self):
            pass

    def run(site, out, start, end, sources):
        clock.round = 10 * start
        clock.last = 10 * end
        scripts.update(sources)
        stop.clear()
        result = jaxdet.monitor(*sources, site=site, out=out, stop=stop)
        return [
            (e.camera, e.subject, round(e.start - start_timestamp), round(e.end - start_timestamp))
            for e in result.events
        ]

    monkeypatch.setattr(live, "FrameGrabber", Scripted)
    monkeypatch.setattr(live, "_POLL_SECONDS", 0)
    monkeypatch.setattr(live, "FROZEN_SECONDS", 3)
    monkeypatch.setattr(
        live, "time", SimpleNamespace(time=lambda: start_timestamp + clock.round / 10)
    )
    return run


def create_moving_frame(helmet, timestamp):
    return draw_worker(helmet, shade=round(10 * timestamp) % 7)


def test_cameras_fail_independently_and_a_restart_keeps_their_events(
    site, cameras, tmp_path, capsys
):
    scripts = {
        "rtsp://me:s3cret@a/": lambda t: None if 2 < t < 9 else create_moving_frame(True, t),
        "rtsp://b/": lambda t: create_moving_frame(not 3 < t < 5, min(t, 7)),
    }
    first = cameras(site(), tmp_path / "out", 0, 12, scripts)
    assert first == [
        ("rtsp://a/", "camera offline", 2, 9),
        ("rtsp://b/", "helmet", 3, 5),
        ("rtsp://b/", "frozen", 7, 12),
    ]
    with contextlib.closing(MonitorDatabase(tmp_path / "out/monitor.sqlite")) as database:
        query = "SELECT sum(amount) FROM tallies WHERE camera = 'rtsp://b/' AND item = ''"
        assert next(database.query_rows(query))[0] == pytest.approx(7, abs=0.3)
    downtime = [(camera, "monitor not running", 12, 50) for camera in ("rtsp://a/", "rtsp://b/")]
    assert cameras(site(), tmp_path / "out", 50, 51, scripts) == first + downtime
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(b"s3cret" in path.read_bytes() for path in files)
    assert {path.parent.name for path in files if path.suffix == ".mp4"} == {"clips"}
    assert "s3cret" not in capsys.readouterr().err


def test_webhook_alerts_are_sent_and_retried_on_a_full_disk(site, cameras, tmp_path, monkeypatch):
    posted = []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200 if len(posted) > 1 else 503)
            self.end_headers()

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    monkeypatch.setattr(JsonLinesFile, "append_records", raise_disk_full)
    monkeypatch.setattr(delivery, "RETRY_DELAYS", (0.01,))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/")
        text = SITE + "webhook:\n  url: ${HOOK}"
        cameras(
            site(text),
            tmp_path / "out",
            0,
            2,
            {"rtsp://a/": lambda t: create_moving_frame(False, t)},
        )
        server.shutdown()
    assert [(m["item"], m["end"] is None) for m in posted] == [("helmet", x) for x in (1, 1, 0)]
    assert not any("jpeg" in message for message in posted)


def test_retention_deletes_the_oldest_footage_past_either_limit(tmp_path):
    monitor_directory = MonitorDirectory(tmp_path)
    monitor_directory.snapshots.mkdir()
    for days in (0, 1, 2, 9):
        (file := monitor_directory.snapshots / f"{days}.jpg").write_bytes(bytes(400))
        os.utime(file, (0, time.time() - days * 86400 - 60))
    monitor_directory.apply_retention(RetentionConfig(days=5), time.time())
    assert sorted(file.stem for file in monitor_directory.snapshots.iterdir()) == ["0", "1", "2"]
    monitor_directory.workers.write_bytes(bytes(150))
    monitor_directory.apply_retention(RetentionConfig(megabytes=0.001), time.time())
    assert sorted(file.stem for file in monitor_directory.snapshots.iterdir()) == ["0", "1"]
    assert not monitor_directory.workers.exists()
    assert len(list(monitor_directory.earlier.iterdir())) == 1
