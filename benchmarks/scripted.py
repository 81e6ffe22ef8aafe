"""Scripted scenes, as a detector with known errors would report them. The tests use them too.

    python benchmarks/scripted.py

It counts the events in ten minutes at 25 frames a second, and in an hour at 3 to 5. Three workers
walk to and fro past each other, and now and then go without a helmet for two to six seconds.
"""

import itertools
from types import SimpleNamespace

import numpy as np

from jaxdet import Detections
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
from jaxdet.monitoring.site_config import Site
from jaxdet.monitoring.tracking.camera_monitor import CameraMonitor

NAMES = ("person", "helmet", "no-helmet")
IMAGE = np.zeros((720, 1280, 3), np.uint8)


def create_worker_boxes(x, top=200, height=300, helmet=True):
    """The boxes of someone whose middle is at `x`, by class."""
    person = [x - 0.18 * height, top, x + 0.18 * height, top + height]
    head = [x - 0.09 * height, top, x + 0.09 * height, top + 0.15 * height]
    return [("person", person), ("helmet" if helmet else "no-helmet", head)]


def create_detections(rows, names=NAMES):
    """From a class, a box and perhaps a score for each."""
    boxes = np.reshape([r[1] for r in rows], (-1, 4)) * 1.0
    scores = [(*r, 0.9)[2] for r in rows]
    return Detections(
        boxes, np.array(scores), np.array([names.index(r[0]) for r in rows], int), names
    )


class Scene:
    """Gathers what a `CameraMonitor` makes of scripted detections."""

    def __init__(self, missing=("no-helmet",), identifier=None, **settings):
        helmet = {"worn": "helmet", "missing": list(missing), "part": "head"}
        site = Site(**{"model": "-", "person": "person", "require": {"helmet": helmet}} | settings)
        self.analyzer = FrameAnalyzer(
            site, SimpleNamespace(compute_scale=lambda size: 0.5), None, identifier
        )
        self.watch = CameraMonitor(self.analyzer, "gate", self, itertools.count(1))
        self.events = []
        self.tracks = []

    def process_frame(self, timestamp, rows):
        observations, _ = self.analyzer.analyze_detections(create_detections(rows), None, IMAGE)
        return self.watch.process_frame(timestamp, IMAGE, observations)[0]

    def record_event(self, event, rgb=None, worker=None):
        if event.end is None:
            self.events.append(event)

    def record_identity_change(self, event):
        pass

    def record_track(self, record):
        self.tracks.append(record)


def add_detection_noise(rows, rng):
    """Drop a fifth of the boxes, add a false one for every fifty, and shake the rest."""
    kept = [(name, box + rng.normal(0, 1.5, 4)) for name, box in rows if rng.random() > 0.2]
    for name, box in (row for row in rows if rng.random() < 0.02):
        if name == "person":
            kept.append(create_worker_boxes(rng.uniform(100, 1100), rng.uniform(0, 400))[0])
        else:  # the worst kind: the opposite class, on the same head
            kept.append(("helmet" if name == "no-helmet" else "no-helmet", box))
    return kept


def clip(gaps, missing, seconds, seed):
    """Return how many events each violation made, and how many events were false."""
    rng = np.random.default_rng(seed)
    scene = Scene(missing)
    starts = np.arange(10, seconds - 10, 20.0)
    bare = [(index % 3, start, start + rng.uniform(2, 6)) for index, start in enumerate(starts)]
    timestamp = 0.0
    while (timestamp := timestamp + rng.uniform(*gaps)) < seconds:
        rows = []
        for index in range(3):
            is_missing = any(
                worker_index == index and start <= timestamp < end
                for worker_index, start, end in bare
            )
            x = 640 + 500 * np.sin(timestamp / (4 + index) + 2 * index)
            rows += create_worker_boxes(x, 100 + 110 * index, 240 + 40 * index, not is_missing)
        scene.process_frame(timestamp, add_detection_noise(rows, rng))
    scene.watch.close(timestamp)
    hits = np.array(
        [[e.start < end and e.end >= start for e in scene.events] for _, start, end in bare]
    )
    return hits.sum(axis=1), int(np.sum(~hits.any(axis=0)))


if __name__ == "__main__":
    rates = {"25 frames a second": (0.04, 0.04), "3 to 5": (0.2, 1 / 3)}
    for (rate, gaps), missing in itertools.product(rates.items(), [("no-helmet",), ()]):
        event_counts, false_count = clip(
            gaps, missing, seconds=3600 if gaps[0] > 0.1 else 600, seed=0
        )
        print(
            f"{rate}, {'with' if missing else 'without'} a no-helmet class: "
            f"of {len(event_counts)}, {np.sum(event_counts == 1)} made one event and "
            f"{np.sum(event_counts == 0)} none; {false_count} false events"
        )
