"""Measure training throughput and start-up beside Ultralytics, and the cost of the step's parts.

    python benchmarks/speed.py --peer PEER/bin/python --data data.yaml --out DIR --device gpu

On a GPU it ends within nine minutes: a job that is still running then is reported as not measured.
Each job's result is stored in --out, so the same command resumes.
"""

import csv
import json
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import tyro
from commands import Commands
from dataset_copy import copy_dataset

from jaxdet.data.reading import read_dataset
from jaxdet.io.files import read_json, write_json

IMAGE_SIZES = {"cpu": 320, "gpu": 640}

# Runs the command line, and prints the time at which the first step ends.
TRAIN_SCRIPT = """
import sys, time
from jaxdet.cli.main import run_program
import jax
from jaxdet.training.train_step import FusedTrainStep, SplitTrainStep

for step_class in FusedTrainStep, SplitTrainStep:
    def run_step(self, state, batches, step, original=step_class.__call__):
        result = original(self, state, batches, step)
        if step == 0:
            jax.block_until_ready(result)
            print(time.time(), flush=True)
        return result
    step_class.__call__ = run_step
sys.exit(run_program(sys.argv[1:]))
"""
# The augmentation of a 100-epoch run, on both sides.
JAXDET_AUGMENTATION = {"mosaic": 1, "plain_epochs": 0, "scale": 0.5}


@dataclass
class SpeedBenchmark:
    """Measure training speed beside Ultralytics.

    Attributes:
        peer: The Python of an environment that has Ultralytics.
        data: A YOLO data.yaml.
        out: The directory for both sides' runs and the results.
        device: Also selects the default image size: 320 on a CPU and 640 on a GPU.
        image_size: Overrides that default.
        epochs: Of each timed run. The first is left out of its throughput.
        gpu_timeout: In seconds, for all jobs together.
    """

    peer: Path
    data: Path
    out: Path
    device: Literal["cpu", "gpu"] = "cpu"
    image_size: int | None = None
    epochs: int = 3
    gpu_timeout: float = 530

    def run_jobs(self):
        deadline = time.monotonic() + self.gpu_timeout if self.device == "gpu" else None
        self.out = self.out.resolve()
        self.image_size = self.image_size or IMAGE_SIZES[self.device]
        self.data = copy_dataset(self.data, self.out / "data")
        self.commands = Commands(self.peer, self.out, self.device, deadline)
        self.cache_environment = {"XDG_CACHE_HOME": str(self.out / "cache")}
        jobs = {
            "jaxdet-cold": partial(self.train_jaxdet, clear_cache=True),
            "peer-tuned": partial(self.train_peer, tuned=True),
            "jaxdet-warm": partial(self.train_jaxdet, clear_cache=False),
            "peer-default": partial(self.train_peer, tuned=False),
            "step": self.profile_step,
        }
        results = {}
        for name, job in jobs.items():
            result_path = self.out / f"{name}.json"
            try:
                if not result_path.exists():
                    print(f"Running {name}.", file=sys.stderr, flush=True)
                    shutil.rmtree(self.out / name, ignore_errors=True)
                    write_json(result_path, job(self.out / name))
                results[name] = read_json(result_path)
            except subprocess.TimeoutExpired:
                print(f"{name}: not measured within {self.gpu_timeout:g} s")
        print_report(results)

    def train_jaxdet(self, run_directory, clear_cache):
        if clear_cache:
            shutil.rmtree(self.out / "cache", ignore_errors=True)
        arguments = [f"--set=augmentation.{k}={v}" for k, v in JAXDET_AUGMENTATION.items()]
        arguments += [f"--out={run_directory}", f"--epochs={self.epochs}"]
        command = [sys.executable, "-c", TRAIN_SCRIPT, "train", *self.get_options(), *arguments]
        start = time.time()
        output = self.commands.call(command, self.cache_environment)
        rows = csv.DictReader((run_directory / "metrics.csv").read_text().splitlines())
        epoch_seconds = [float(row["seconds"]) for row in rows]
        return self.summarize_run(float(output.split()[0]) - start, epoch_seconds)

    def train_peer(self, run_directory, tuned):
        settings = {"size": self.image_size, "epochs": self.epochs, "close_mosaic": 0}
        start = time.time()
        result = self.commands.run_peer_job(
            "train", data=self.data, out=run_directory, tuned=tuned, val=False, **settings
        )
        return self.summarize_run(result["first_step_time"] - start, result["epoch_seconds"])

    def profile_step(self, _):
        script = Path(__file__).with_name("step_profile.py").resolve()
        optimizers = ["--optimizers", "muon", "adamw", "sophia"]
        command = [sys.executable, script, *self.get_options(), *optimizers]
        return json.loads(self.commands.call(command, self.cache_environment))

    def get_options(self):
        return [f"--data={self.data}", f"--device={self.device}", f"--image-size={self.image_size}"]

    def summarize_run(self, first_step_seconds, epoch_seconds):
        image_count = len(read_dataset(self.data, ["train"]).splits["train"].samples)
        return {
            "first_step_seconds": first_step_seconds,
            "epoch_seconds": epoch_seconds,
            "images_per_second": image_count / statistics.median(epoch_seconds[1:]),
        }


def print_report(results):
    step = results.pop("step", None)
    reference = results.get("jaxdet-warm")
    print(f"{'run':<14}{'first step, s':>14}{'images/s':>10}{'jaxdet-warm / run':>19}")
    for name, run in results.items():
        rate = run["images_per_second"]
        ratio = f"{reference['images_per_second'] / rate:19.2f}" if reference else ""
        print(f"{name:<14}{run['first_step_seconds']:14.1f}{rate:10.1f}{ratio}")
    if step is None:
        return
    for key in ("step_ms", "part_ms", "kernel_ms"):
        print(f"\n{key}")
        for name, milliseconds in step.pop(key).items():
            print(f"{milliseconds:10.2f}  {name}")
    print(f"\n{step}")


if __name__ == "__main__":
    tyro.cli(SpeedBenchmark).run_jobs()
