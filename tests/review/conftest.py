import contextlib
import datetime
import queue
import threading

import pytest

import jaxdet
from tests.monitoring.conftest import site  # noqa: F401
from tests.monitoring.fakes import SITE, draw_worker, write_video

START = datetime.datetime(2026, 3, 1, 13, 59, 52)
ZONE = "zones:\n  crane: {polygon: [[0, 0], [1, 0], [1, 1], [0, 1]], require: [helmet]}\n"


@pytest.fixture
def run_monitor(site, tmp_path):  # noqa: F811
    """Monitor 20 seconds in which the helmet is off twice, for 4 seconds each."""
    frames = [draw_worker(not 20 <= index % 100 < 60, 140) for index in range(200)]
    video = write_video(tmp_path / "a.mp4", frames)

    def run(camera="gate"):
        out = tmp_path / "out"
        jaxdet.monitor(video, site=site(SITE + ZONE), out=out, start=START, camera=camera)
        return out

    return run


@contextlib.contextmanager
def serve_directory(directory, **options):
    """Yield the application's origin and its URL with the token."""
    urls = queue.SimpleQueue()
    stop = threading.Event()
    options = {"port": 0, "on_ready": urls.put, "stop": stop} | options
    thread = threading.Thread(target=jaxdet.review, args=[directory], kwargs=options)
    thread.start()
    try:
        url = urls.get(timeout=20)
        yield url.partition("/?")[0], url
    finally:
        stop.set()
        thread.join()
