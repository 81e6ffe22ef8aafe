"""Runs Ultralytics and jaxdet on the same work, and prints the ratios.

    python benchmarks/run.py --peer PEER/bin/python --data DATASET/data.yaml --out runs/benchmark

Each job's result is kept in --out, so the same command resumes. Use a quiet machine.
"""

import csv
import json
import shutil
import statistics
import sys
import time
import timeit
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import tyro
from commands import Commands
from dataset_copy import copy_dataset
from scoring import score_predictions

import jaxdet
from jaxdet.data.reading import read_dataset
from jaxdet.io.files import write_atomically

# The image size, the full run's epochs, and the epochs in which jaxdet should match the peer.
PROTOCOLS = {"cpu": (320, 20, 4), "gpu": (640, 100, 25)}
INFERENCE_SIZE = 640
PEER_RECIPE = {"nbs": 16, "optimizer": "AdamW", "lr0": 0.004, "warmup_epochs": 1, "close_mosaic": 1}


@dataclass
class Benchmark:
    """Runs Ultralytics and jaxdet on the same work.

    Attributes:
        peer: The Python of an environment that has Ultralytics.
        data: A YOLO data.yaml.
        out: The directory for both sides' runs and the results.
        device: Also chooses the protocol.
        image_size: In place of the protocol's.
        without_duplicates: Leave out the validation images that recur in train.
        only: The jobs to run now. Unless set, all.
    """

    peer: Path
    data: Path
    out: Path
    device: Literal["cpu", "gpu"] = "cpu"
    image_size: int | None = None
    without_duplicates: bool = False
    only: tuple[str, ...] = ()

    def run(self):
        self.out = self.out.resolve()
        self.commands = Commands(self.peer, self.out, self.device)
        size, epochs, short = PROTOCOLS[self.device]
        self.size = self.image_size or size
        self.load_dataset()
        jobs = {
            "peer": partial(self.train_peer, epochs=epochs),
            "peer-tuned": partial(self.train_peer, epochs=epochs, tuned=True),
            "peer-recipe": partial(self.train_peer, epochs=epochs // 2, tuned=True, **PEER_RECIPE),
            "peer-inference": self.infer_peer,
            "jaxdet": partial(self.train, epochs=epochs),
            "jaxdet-half": partial(self.train, epochs=epochs // 2),
            "jaxdet-short": partial(self.train, epochs=short),
            "jaxdet-inference": self.infer,
        }
        for name, job in jobs.items():
            if name in (self.only or jobs) and not (self.out / f"{name}.json").exists():
                print(f"Running {name}.", file=sys.stderr, flush=True)
                shutil.rmtree(self.out / name, ignore_errors=True)  # a part run cannot be timed
                write_atomically(self.out / f"{name}.json", json.dumps(job(self.out / name)))
        files = {name: self.out / f"{name}.json" for name in jobs}
        report(
            {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
        )

    def load_dataset(self):
        self.data = copy_dataset(self.data, self.out / "data", self.without_duplicates)
        splits = read_dataset(self.data, ["train", "val"]).splits
        self.counts = {name: len(split.samples) for name, split in splits.items()}
        self.image_directory = splits["val"].samples[0].image_path.parent

    def train_peer(self, out, **settings):
        start = time.perf_counter()
        result = self.commands.run_peer_job(
            "train", data=self.data, out=out, size=self.size, **settings
        )
        seconds = time.perf_counter() - start
        shared = {"weights": result["weights"], "images": self.image_directory, "size": self.size}
        return self.summary(
            seconds, result["epoch_seconds"], self.commands.run_peer_job("detect", **shared)
        )

    def train(self, out, epochs):
        """With a compilation cache of its own, which starts empty."""
        cache = {"XDG_CACHE_HOME": str(out / "cache")}
        command = [sys.executable, "-m", "jaxdet"]
        start = time.perf_counter()
        self.commands.call([*command, *self.training_arguments(out / "run", epochs)], cache)
        seconds = time.perf_counter() - start
        rows = csv.DictReader((out / "run/metrics.csv").read_text().splitlines())
        options = ["--confidence", 0.001, "--device", self.device, "--json"]
        lines = self.commands.call(
            [*command, "predict", out / "run", self.image_directory, *options], cache
        )
        predictions = list(map(json.loads, lines.splitlines()))
        return self.summary(seconds, [float(row["seconds"]) for row in rows], predictions)

    def training_arguments(self, out, epochs):
        options = {"data": self.data, "out": out, "epochs": epochs, "image-size": self.size}
        return ["train", f"--device={self.device}", *(f"--{k}={v}" for k, v in options.items())]

    def summary(self, seconds, epoch_seconds, predictions):
        return {
            "epochs": len(epoch_seconds),
            "seconds": seconds,
            "pace": self.counts["train"] / statistics.median(epoch_seconds),
            "accuracy": score_predictions(predictions, self.data),
        }

    @property
    def weights(self):
        """Both sides infer with the same model, and so have the same boxes to suppress."""
        return self.out / "peer/weights/best.pt"

    def infer_peer(self, out):
        shared = {"weights": self.weights, "data": self.data, "images": self.image_directory}
        seconds = self.commands.run_peer_job("inference", size=INFERENCE_SIZE, out=out, **shared)
        return {name: self.counts["val"] / duration for name, duration in seconds.items()}

    def infer(self, out):
        detector = jaxdet.load(self.weights, image_size=INFERENCE_SIZE, device=self.device)
        jobs = {
            "predict": partial(jaxdet.predict, detector, self.image_directory),
            "eval": partial(jaxdet.evaluate, detector, data=self.data),
        }
        best = {name: min(timeit.repeat(job, number=1, repeat=3)) for name, job in jobs.items()}
        best["square"] = best["predict"]  # jaxdet's images always are
        return {name: self.counts["val"] / duration for name, duration in best.items()}


def report(results):
    print(f"{'run':<12}{'epochs':>7}{'seconds':>9}{'images/s':>12}{'mAP50':>7}{'mAP50-95':>10}")
    for name, run in results.items():
        if "accuracy" in run:
            map50, map_ = run["accuracy"]
            figures = f"{run['epochs']:7}{run['seconds']:9.0f}{run['pace']:12.1f}"
            print(f"{name:<12}{figures}{map50:7.1f}{map_:10.1f}")
    ratios = [
        ("a whole run, against the default peer", "peer", "jaxdet", "seconds"),
        ("a whole run, against the tuned peer", "peer-tuned", "jaxdet", "seconds"),
        ("the short run, against the default peer", "peer", "jaxdet-short", "seconds"),
        ("the short run, against the tuned peer", "peer-tuned", "jaxdet-short", "seconds"),
        ("predict", "jaxdet-inference", "peer-inference", "predict"),
        ("predict, both on squares", "jaxdet-inference", "peer-inference", "square"),
        ("eval", "jaxdet-inference", "peer-inference", "eval"),
    ]
    print("\nAbove 1, jaxdet is faster.")
    for title, above, below, key in ratios:
        if above in results and below in results:
            a = results[above][key]
            b = results[below][key]
            print(f"{a / b:5.2f}×  {title} ({a:.1f} / {b:.1f})")


if __name__ == "__main__":
    tyro.cli(Benchmark).run()
