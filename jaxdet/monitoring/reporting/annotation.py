"""Verdicts drawn on images."""

from collections.abc import Sequence

import numpy as np

from jaxdet.core.detections import Detections
from jaxdet.io.drawing import draw
from jaxdet.io.image_io import Rgb
from jaxdet.monitoring.tracking.camera_monitor import Worker

_RED = (255, 110, 100)
_GREY = (210, 210, 210)
_GREEN = (110, 230, 120)
_VERDICT_SYMBOLS = {"worn": "✓", "missing": "✗", "unobservable": "?"}
_MARGIN = 0.4  # of a worker's height, around a snapshot


def annotate_frame(rgb: Rgb, workers: Sequence[Worker]) -> Rgb:
    """Draw red boxes for missing items, green for all worn, and otherwise grey."""
    captions = []
    colours = []
    for worker in workers:
        words = [f"{_VERDICT_SYMBOLS[verdict]}{item}" for item, verdict in worker.items.items()]
        if worker.identity and worker.identity.name:
            words.append(f"(helmet registered to {worker.identity.name})")
        captions.append(" ".join(words if worker.track is None else [str(worker.track), *words]))
        verdicts = set(worker.items.values())
        colours.append(_RED if "missing" in verdicts else _GREEN if verdicts == {"worn"} else _GREY)
    boxes = np.reshape([worker.box for worker in workers], (-1, 4))
    count = len(workers)
    labels = Detections(boxes, np.ones(count), np.arange(count), tuple(captions))
    return draw(rgb, labels, scores=False, colours=colours)


def create_snapshot(rgb: Rgb, worker: Worker) -> Rgb:
    """Crop the image to the worker and their surroundings. The crop has no name on it."""
    box = np.array(worker.box)
    margin = _MARGIN * (box[3] - box[1]) * np.array([-1, -0.4, 1, 0.4])
    x1, y1, x2, y2 = (box + margin).clip(0).round().astype(int)
    translated = Worker(worker.track, tuple(box - (x1, y1, x1, y1)), worker.items)
    return annotate_frame(rgb[y1 : y2 + 1, x1 : x2 + 1], [translated])
