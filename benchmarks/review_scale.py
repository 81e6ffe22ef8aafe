"""Time the review application's requests on a simulated month of ten cameras.

python benchmarks/review_scale.py --events 100000 --out DIR
"""

import contextlib
import queue
import random
import shutil
import sqlite3
import threading
import timeit
from functools import partial
from pathlib import Path

import requests
import tyro

import jaxdet
from jaxdet.monitoring.storage.database import MonitorDatabase

START = 1_780_000_200
DAYS = 30
CAMERA_COUNT = 10
ITEMS = ("helmet", "vest")
PATHS = (
    *("events", "events?camera=c3&zone=z1&item=vest", "events?worker=5000", "events?zone=none"),
    *(f"events?after_time={START + 86400}", "events?state=dismissed", "events?state=unreviewed"),
    *("choices", "cameras", "summary.table?by=day", "summary.table?by=camera"),
    "summary.table?by=shift&first=2026-06-01&last=2026-06-07",
)


def write_database(path, event_count):
    MonitorDatabase(path).close()
    rng = random.Random(0)
    events = (
        (
            f"c{i % CAMERA_COUNT}",
            rng.choice(ITEMS),
            START + rng.random() * DAYS * 86400,
            i,
            f"z{i % 3}",
        )
        for i in range(event_count)
    )
    pairs = [("", ""), *((x, y) for x in ITEMS for y in ("worn", "missing", "unobservable"))]
    tallies = (
        (f"c{camera}", START + 900 * quarter, *pair, 900 * rng.random())
        for quarter in range(DAYS * 96)
        for camera in range(CAMERA_COUNT)
        for pair in pairs
    )
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.executemany(
            "INSERT INTO events (kind, camera, subject, start, end, track, zone, id, source_id) "
            "VALUES ('violation', ?1, ?2, ?3, ?3 + 5, ?4, ?5, hex(randomblob(6)), 0)",
            events,
        )
        database.executemany("INSERT INTO tallies VALUES (?,0,?,?,?,?,0,'',0,'')", tallies)
        database.execute(
            "INSERT INTO reviews SELECT id, 'worn', '', 0 FROM events WHERE track % 50 = 0"
        )


def run_benchmark(out: Path, events: int = 100_000) -> None:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    write_database(out / "monitor.sqlite", events)
    urls = queue.SimpleQueue()
    stop = threading.Event()
    serve = partial(jaxdet.review, out, port=0, on_ready=urls.put, stop=stop)
    threading.Thread(target=serve, daemon=True).start()
    session = requests.Session()
    origin = session.get(urls.get(timeout=60)).url
    for path in PATHS:
        send_request = partial(session.get, f"{origin}api/{path}")
        send_request().raise_for_status()
        print(f"{1000 * min(timeit.repeat(send_request, number=1, repeat=3)):7.0f} ms  {path}")
    stop.set()


if __name__ == "__main__":
    tyro.cli(run_benchmark)
