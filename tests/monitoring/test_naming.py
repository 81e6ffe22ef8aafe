"""Names along tracks, with a reader that reads what the script says."""

import csv
import json
import sqlite3

import cv2
import numpy as np
import pytest

import jaxdet
from benchmarks.scripted import Scene, create_worker_boxes
from jaxdet.api import monitoring
from jaxdet.io.video.video_file import VideoWriter
from jaxdet.monitoring.analysis.identification import Identifier
from jaxdet.monitoring.storage.database import MonitorDatabase
from jaxdet.symbols.artwork import SYMBOLS, render_strip
from jaxdet.symbols.registry.register import Entry, Register

A = (0, 1, 2)
B = (3, 4, 2)
DEPARTED = (5, 5, 5)
UNREGISTERED = (0, 1, 9)
REGISTER = Register((Entry("A", A), Entry("B", B), Entry("C", DEPARTED, left=True)))


def play_scene(script, seconds, mode="default"):
    """`script` gives each worker's x, their code or None, and whether they wear a vest."""
    codes = {}

    def read(helmets):
        detections = []
        for _, box in helmets:
            code = codes[min(codes, key=lambda x: abs(x - (box[0] + box[2]) / 2))] or ()
            boxes = np.reshape([[20 * i, 0, 20 * i + 18, 18.0] for i in range(len(code))], (-1, 4))
            detections.append(
                jaxdet.Detections(boxes, np.full(len(code), 0.9), np.int32(code), SYMBOLS)
            )
        return detections

    require = {
        "helmet": {"worn": "helmet", "part": "head"},
        "vest": {"worn": "no-helmet", "part": "torso"},
    }
    scene = Scene(identifier=Identifier(read, REGISTER, mode), require=require)
    frames = []
    for timestamp in np.arange(0, seconds, 0.1):
        codes.clear()
        rows = []
        for x, code, vest in script(timestamp):
            codes[x] = code
            rows += create_worker_boxes(x) + [("no-helmet", [x - 45, 270, x + 45, 380])] * int(vest)
        frames.append([w.identity for w in scene.process_frame(timestamp, rows)])
    scene.watch.close(seconds)
    return scene, frames


def test_an_identity_is_backfilled_to_earlier_frames_and_events():
    scene, frames = play_scene(lambda t: [(400, A if 4 < t < 5 else None, t > 3)], 8)
    assert (frames[20][0].status, frames[-1][0].name) == ("unreadable", "A")
    assert [(e.identity, e.end < 4) for e in scene.events] == [("A", True)]
    (track,) = scene.tracks
    assert (track["identity"], track["seconds"]["helmet"]["worn"]) == ("A", pytest.approx(7.9))


@pytest.mark.parametrize("code", [UNREGISTERED, DEPARTED, A[::-1]])
def test_a_near_retired_or_reversed_code_gives_no_identity(code):
    scene, frames = play_scene(lambda t: [(400, code, False)], 4)
    assert not any(frame[0].name for frame in frames)
    assert scene.events[0].identity is None
    assert scene.tracks[0]["stickers"] == "unregistered"


def test_one_misread_frame_changes_nothing():
    scene, frames = play_scene(lambda t: [(400, B if round(t, 1) == 2 else A, True)], 4)
    assert "B" not in {frame[0].name for frame in frames}
    assert {track["identity"] for track in scene.tracks} - {None} == {"A"}


def test_a_track_is_split_where_its_helmet_code_changes():
    scene, frames = play_scene(lambda t: [(400, A if t < 3 else B if t > 4 else None, False)], 8)
    assert [track["identity"] for track in scene.tracks] == ["A", None, "B"]
    assert [event.identity for event in scene.events] == ["A", "B"]
    assert scene.events[0].end <= 4.2 <= scene.events[1].start + 0.1
    assert "A" not in {frame[0].name for frame in frames[42:]}


def test_an_identity_expires_after_a_crossing_or_a_gap_unless_read_again():
    def script_meeting(t):  # they meet and turn back, so that the tracks change people
        apart = 150 * abs(t - 3) + 1
        return [(600 - apart, A if t < 3 else None, True), (600 + apart, None, t < 4)]

    scene, frames = play_scene(script_meeting, 7)
    assert frames[10][0].name == "A"
    assert not any(i.name for frame in frames[30:] for i in frame)
    assert [event.identity for event in scene.events] == [None]
    scene, frames = play_scene(
        lambda t: [(400, A, True)] if t < 2 else [(400, None, False)] * int(t > 3.5), 7
    )
    assert [t["identity"] for t in scene.tracks] == ["A", None]
    assert not scene.events[0].identity


def test_workers_who_cross_and_are_read_again_keep_one_record_and_one_event():
    scene, _ = play_scene(lambda t: [(150 + 150 * t, A, True), (1050 - 150 * t, B, False)], 6)
    assert sorted(track["identity"] for track in scene.tracks) == ["A", "B"]
    assert {event.identity for event in scene.events} == {"B"}


def test_a_duplicate_code_identifies_neither_worker():
    scene, frames = play_scene(lambda t: [(200, A, False), (900, A if t > 3 else None, True)], 5)
    assert all(sum(identity.name == "A" for identity in frame) <= 1 for frame in frames)
    assert [track["stickers"] for track in scene.tracks] == ["duplicate"] * 2
    assert scene.events[0].identity is None


class FindsBlocks:
    """Anything with blue in it is a person, and its top is a helmet."""

    batch_size = 1
    concurrency = 3
    keypoints = 0
    needs_nms = True

    def __call__(self, images, confidence):
        x, y, w, h = cv2.boundingRect(np.uint8(images[0, ..., 2] > 180))
        return np.float32([[[x, y, x + w, y + h, 0.9, 0], [x, y, x + w, y + 0.7 * w, 0.9, 1]]])


@pytest.mark.parametrize("mode", ["default", "paper"])
def test_a_name_is_escaped_and_omitted_from_the_webhook(tmp_path, monkeypatch, mode):
    load = monitoring.load
    posted = []
    finder = jaxdet.Detector(FindsBlocks(), ("person", "helmet", "vest"), 128, 0.05)
    monkeypatch.setattr(
        monitoring, "load", lambda path, **o: finder if path.name == "m" else load(path, **o)
    )
    monkeypatch.setattr(
        "jaxdet.monitoring.alerts.webhook.post_message", lambda _, m: posted.append(m)
    )
    rgb = np.zeros((512, 512, 3), np.uint8)
    rgb[40:480, 200:300] = 230
    rgb[75:95, 220:280] = render_strip(A, 20)[..., None]
    with VideoWriter(tmp_path / "a.mp4") as writer:
        for index in range(25):
            writer.write(rgb, index / 10)
    (tmp_path / "r.csv").write_text("name,code\n=<script>,square triangle circle\n")
    (tmp_path / "site.yaml").write_text(
        f"model: m\nperson: person\nregister: r.csv\nsymbols: {{mode: {mode}}}\n"
        "require: {helmet: {worn: helmet, part: head}, vest: {worn: vest, part: torso}}\n"
        "webhook: {url: 'http://127.0.0.1:1/unused'}\n"
    )
    out = tmp_path / "out"
    jaxdet.monitor(tmp_path / "a.mp4", site=tmp_path / "site.yaml", out=out)
    (event,) = csv.DictReader((out / "events.csv").open())
    assert (event["item"], event["helmet_registered_to"]) == ("vest", "'=<script>")
    last = json.loads((out / "workers.jsonl").read_text().splitlines()[-1])
    assert last["workers"][0]["identity"] == "=<script>"
    assert "registered to <b>=&lt;script&gt;" in (out / "report.html").read_text()
    assert len(posted) == 2
    assert "script" not in str(posted)
    assert "square" not in str(posted)

    (tmp_path / "clips.csv").write_text(
        "file,metres,code\na.mp4,5,square triangle circle\na.mp4,6,\n"
    )
    rates = jaxdet.symbol_range(filmed=tmp_path / "clips.csv", site=tmp_path / "site.yaml").modes
    assert [(x.right, x.strangers_named) for x in rates["default"]] == [(1, 0), (0, 1)]


def test_a_database_of_format_1_opens_whole(tmp_path):
    with sqlite3.connect(tmp_path / "old") as database:
        database.executescript(
            """
            CREATE TABLE events (kind, camera, subject, start, end, track, zone, snapshot,
                id PRIMARY KEY);
            CREATE TABLE tracks (number INTEGER PRIMARY KEY, camera, missing, record);
            CREATE TABLE tallies (camera, still, period, item, verdict, amount,
                PRIMARY KEY (camera, still, period, item, verdict));
            CREATE TABLE notes (key PRIMARY KEY, value);
            INSERT INTO events VALUES ('violation', 'gate', 'vest', 1, 2, 7, NULL, NULL, 'e');
            INSERT INTO tracks VALUES (7, 'gate', 1, '{}');
            PRAGMA user_version = 1;
            """
        )
    opened = MonitorDatabase(tmp_path / "old")
    assert [(e.id, e.track, e.identity) for e in opened.read_events()] == [("e", 7, None)]
    assert list(opened.query_rows("SELECT number, camera, missing, record FROM tracks")) == [
        (7, "gate", 1, "{}")
    ]
