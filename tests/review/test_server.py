import contextlib
import csv
import os
import sqlite3
import zipfile
from pathlib import Path

import pytest
import requests
from scipy.stats import binomtest

import jaxdet
from jaxdet.monitoring.site_config import RetentionConfig
from jaxdet.monitoring.storage.directory import MonitorDirectory
from jaxdet.reviewing.queries import compute_wilson_interval
from tests.monitoring.fakes import SITE, draw_worker, read_events, write_video
from tests.review.conftest import START, serve_directory


class Client(requests.Session):
    def __init__(self, origin, url):
        super().__init__()
        self.trust_env = False
        self.origin = origin
        self.get(url).raise_for_status()

    def list_rows(self, page="events", **filters):
        return self.get(f"{self.origin}/api/{page}", params=filters).json()["rows"]

    def save_review(self, row, label):
        url = f"{self.origin}/api/reviews/{row['id']}"
        self.put(url, json={"label": label}).raise_for_status()

    def read_summary(self, by):
        text = self.get(f"{self.origin}/api/summary.csv", params={"by": by}).text
        return list(csv.DictReader(text.splitlines()))


@contextlib.contextmanager
def open_client(directory):
    with serve_directory(directory) as addresses, Client(*addresses) as client:
        yield client


def test_dismissing_leaves_an_event_out_and_undoing_restores_it(run_monitor):
    with open_client(directory := run_monitor()) as client:
        (before,) = client.read_summary("item")
        late, early = client.list_rows()
        assert float(before["missing"]) == pytest.approx(2 * (4 - 0.8), abs=0.2)  # 0.8 s to be sure
        client.save_review(late, "worn")
        (after,) = client.read_summary("item")
        assert float(after["missing"]) == pytest.approx(float(before["missing"]) / 2, abs=0.11)
        assert (after["violations"], after["worn"]) == ("1", before["worn"])
        client.save_review(late, None)
        assert client.read_summary("item") == [before]
        for event in (late, early):
            client.save_review(event, "not a person")
        assert client.read_summary("item")[0]["compliance"] == "1"
    report = (directory / "report.html").read_text()
    assert "Violations: 0." in report
    assert "<td>helmet</td><td><b>100%</b>" in report
    assert [event["review"] for event in read_events(directory)] == ["not a person"] * 2


def test_every_grouping_has_the_same_totals(run_monitor):
    with open_client(run_monitor()) as client:
        groupings = {by: client.read_summary(by) for by in ("day", "shift", "camera", "zone")}
        (total,) = client.read_summary("item")
    names = [row[by] for by, rows in groupings.items() for row in rows]
    assert names == ["2026-03-01", "early (from 06:00)", "late (from 14:00)", "gate", "crane"]
    for rows in groupings.values():
        for key in ("worn", "missing", "violations"):
            assert sum(float(row[key]) for row in rows) == pytest.approx(float(total[key]))
    assert total["model"] == "m"
    assert float(total["seconds_watched"]) == pytest.approx(19.9)


def test_a_review_survives_monitoring_the_file_again(run_monitor):
    with open_client(run_monitor()) as client:
        client.save_review(client.list_rows()[0], "worn")
        summary = client.read_summary("item")
        spot_checks = client.list_rows("spot-checks")
        run_monitor()
        assert [row["label"] for row in client.list_rows()] == ["worn", None]
        assert client.read_summary("item") == summary
        assert len(client.list_rows("spot-checks")) == len(spot_checks)


def test_filters_and_pages_cover_each_event_once(run_monitor):
    rows = [(f"c{i % 3}", START.timestamp() - 3600 * (i // 2 + 1), 100 + i) for i in range(100)]
    with contextlib.closing(
        sqlite3.connect((directory := run_monitor()) / "monitor.sqlite")
    ) as database:
        database.executemany(
            "INSERT INTO events (kind, camera, subject, start, end, track, id, identity) "
            "VALUES ('violation', ?1, 'vest', ?2, ?2, ?3, 'e' || ?3, 'Worker ' || ?3)",
            rows,
        )
        database.commit()
    with open_client(directory) as client:
        events = client.list_rows()
        while page := client.list_rows(after_time=events[-1]["time"], after_id=events[-1]["id"]):
            events += page
        assert len({event["id"] for event in events}) == len(events) == 102
        client.save_review(events[0], "missing")
        for filters, count in [
            ({"camera": "c1"}, 33),
            ({"zone": "crane"}, 2),
            ({"item": "helmet", "state": "unreviewed"}, 1),
            ({"state": "confirmed"}, 1),
            ({"state": "dismissed"}, 0),
            ({"worker": "105"}, 1),
            ({"worker": "worker 105"}, 1),
            ({"first": "2026-03-01", "last": "2026-03-01"}, 28),
            ({"camera": "' OR 1 --"}, 0),
        ]:
            assert len(client.list_rows(**filters)) == count, filters
        assert client.get(f"{client.origin}/api/events?first=tomorrow").status_code == 400


def test_access_is_controlled(run_monitor, tmp_path):
    directory = run_monitor()
    with open_client(directory) as client, requests.Session() as anonymous_session:
        anonymous_session.trust_env = False
        origin = client.origin
        event = client.list_rows()[0]
        assert origin.startswith("http://127.0.0.1:")
        for path in ("/", "/api/events", f"/media/frame?id={event['id']}", "/?token=wrong"):
            assert anonymous_session.get(origin + path).status_code == 401
        assert anonymous_session.get(f"{origin}/health").json() == {"status": "ok"}
        assert client.get(f"{origin}/health").json()["cameras"] == {"gate": "recorded"}
        assert client.get(origin, headers={"Host": "other.example"}).status_code == 421
        url = f"{origin}/api/reviews/{event['id']}"
        body = {"label": "worn"}
        assert client.put(url, json=body, headers={"Origin": "http://a.example"}).status_code == 403
        assert client.put(url, json=body | {"reason": "a" * 20_000}).status_code == 413
        assert client.put(url, json={"label": "fine"}).status_code == 400
        assert client.put(f"{origin}/api/reviews/none", json=body).status_code == 404
        assert client.get(f"{origin}/%2e%2e/store.py").status_code == 404
        snapshot_url = f"{origin}/media/snapshot?id={event['id']}"
        assert client.get(snapshot_url).headers["content-type"] == "image/jpeg"
        (directory / event["snapshot"]).rename(tmp_path / "outside.jpg")
        (directory / event["snapshot"]).symlink_to(tmp_path / "outside.jpg")
        assert client.get(snapshot_url).status_code == 404
    assert (directory / ".review-token").stat().st_mode & 0o777 == 0o600


def test_reviewed_frames_are_exempt_from_retention_up_to_their_own_limit(run_monitor):
    directory = MonitorDirectory(run_monitor())
    with open_client(directory.path) as client:
        for event in client.list_rows():
            client.save_review(event, "missing")
        for path in directory.path.glob("*/*.*"):
            os.utime(path, (0, 0))
        directory.apply_retention(RetentionConfig(), 0)
        directory.limit_unreviewed_frames(RetentionConfig())
        assert not any(directory.frames.iterdir())
        assert all(event["box"] and event["label"] for event in client.list_rows())
        size = max(path.stat().st_size for path in directory.reviewed.iterdir())
        directory.limit_reviewed_frames(RetentionConfig(review_megabytes=1.5 * size / 1e6))
        assert sum(bool(event["box"]) for event in client.list_rows()) == 1
        assert all(event["label"] for event in client.list_rows())


def test_spot_checks_are_limited_and_give_error_rates(site, tmp_path):
    video = write_video(tmp_path / "a.mp4", [draw_worker(True, 140)] * 60, interval=1)
    jaxdet.monitor(video, site=site(SITE + "review: {spot_checks: 8}\n"), out=tmp_path / "o")
    assert len(list((tmp_path / "o/frames").iterdir())) <= 16
    with open_client(tmp_path / "o") as client:
        assert len(client.list_rows("spot-checks", kind="uncertain")) == 8
        rows = client.list_rows("spot-checks")
        for row, label in zip(
            rows, ["missing", "not a person", "unclear", *["worn"] * 5], strict=True
        ):
            client.save_review(row, label)
        (rate,) = client.get(f"{client.origin}/api/error-rates").json()
    assert (rate["verdict"], rate["errors"], rate["reviewed"]) == ("worn", 2, 7)


@pytest.mark.parametrize(("errors", "total"), [(0, 5), (3, 40), (7, 7)])
def test_the_interval_equals_scipys(errors, total):
    expected = binomtest(errors, total).proportion_ci(method="wilson")
    assert compute_wilson_interval(errors, total) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("version", ["0.2.0", "0.3.0"])
def test_earlier_releases_directories_open(tmp_path, version):
    zipfile.ZipFile(Path(__file__).parents[1] / f"stored/monitor-{version}.zip").extractall(
        tmp_path
    )
    with open_client(next(tmp_path.rglob("monitor.sqlite")).parent) as client:
        events = client.list_rows()
        assert events
        assert all(event["has_snapshot"] for event in events)
        before = sum(float(row["missing"] or 0) for row in client.read_summary("day"))
        for event in events:
            client.save_review(event, "worn")
        assert (
            0 <= sum(float(row["missing"] or 0) for row in client.read_summary("day")) < before / 4
        )


def test_a_directory_without_a_monitor_database_is_refused(tmp_path):
    with pytest.raises(jaxdet.JaxdetError, match=r"has no monitor\.sqlite"):
        jaxdet.review(tmp_path)
    assert not any(tmp_path.iterdir())
