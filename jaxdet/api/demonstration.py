"""An end-to-end run on rendered scenes, from training to monitoring a clip."""

import shlex
from pathlib import Path

from jaxdet.api.common import Location, require_jax
from jaxdet.api.detecting import evaluate, predict
from jaxdet.api.loading import load
from jaxdet.api.monitoring import monitor
from jaxdet.api.symbols import assign_symbols
from jaxdet.api.training import train
from jaxdet.core.console import logger
from jaxdet.data.synthetic import write_clip, write_dataset
from jaxdet.evaluation.scores import Scores
from jaxdet.io.drawing import create_contact_sheet
from jaxdet.io.files import require_empty_directory, write_atomically
from jaxdet.io.image_io import read_image, write_image
from jaxdet.symbols.artwork import render_strip

SCENE_SIZE = 384
SHEET = "detections.jpg"
SITE = """\
model: run
person: person
confidence: 0.5
require:
  helmet: {worn: helmet, part: head}
  vest: {worn: vest, part: torso}
register: register.csv
"""
WORKERS = "name\nWorker A\nWorker B\n"
_MARKER = ".jaxdet-demo"


def demo(out: Location = "runs/demo", *, epochs: int = 10, device: str = "auto") -> Scores:
    """Render a small site dataset in `out`, train on it, score it, and monitor a clip."""
    require_jax()
    directory = Path(out).expanduser()
    require_empty_directory(directory, directory / _MARKER)
    write_atomically(directory / _MARKER, "")
    logger.info("Rendering scenes of cartoon workers.")
    write_atomically(directory / "workers.csv", WORKERS)
    register = assign_symbols(directory / "workers.csv", out=directory / "register.csv")
    stickers = [render_strip(code, 64) for code in register.present]
    data = write_dataset(directory / "data", train=400, val=32, size=SCENE_SIZE, stickers=stickers)
    run = train(data=data, out=directory / "run", epochs=epochs, image_size=128, device=device)
    detector = load(run, confidence=0.5, device=device)
    scores = evaluate(detector, data=data, out=directory / "scores")
    predictions = predict(detector, data.parent / "val" / "images", out=directory / "pictures")
    annotated_images = [
        read_image(prediction.drawn) for prediction in predictions[:9] if prediction.drawn
    ]
    write_image(directory / SHEET, create_contact_sheet(annotated_images))
    logger.info(f"Open {directory / SHEET} to see detections in scenes that it did not train on.")
    write_clip(directory / "clip.mp4", size=2 * SCENE_SIZE, stickers=stickers)
    write_atomically(directory / "site.yaml", SITE)
    monitored = monitor(
        directory / "clip.mp4",
        site=directory / "site.yaml",
        out=directory / "monitor",
        device=device,
    )
    logger.info(
        f"Open {monitored.folder / 'report.html'} for who lacked what in a clip of two workers."
    )
    command = shlex.join(["jaxdet", "review", str(monitored.folder)])
    logger.info(f"To review its events in a browser, run: {command}")
    return scores
