"""Times each command and its Python function, on a small input and on a large one.

    python benchmarks/everyday.py --peer PEER/bin/python --weights model.pt --video VIDEO \
        --small small.yaml --large large.yaml --out runs/everyday

The model has construction-safety's classes. Each row is kept in --out, so the same command resumes.
"""

import json
import os
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import tyro
import yaml
from commands import Commands

import jaxdet
from jaxdet.data.reading import read_dataset
from jaxdet.io.files import write_json
from jaxdet.io.image_io import read_image, write_image

FUNCTIONS = {
    "eval": "evaluate",
    "models": "list_models",
    "cascade-eval": "evaluate_cascade",
    "cascade-crops": "write_crops",
    "symbols range": "symbol_range",
} | {f"symbols {verb}": f"{verb}_symbols" for verb in ("assign", "print", "render")}
OUT = "out/result"  # emptied before each attempt
CASCADE = "model: run\nperson: Person\nrequire: {gloves: {worn: gloves, part: hands}}"
ITEMS = {
    "helmet": {"worn": "helmet", "missing": "no-helmet", "part": "head"},
    "vest": {"worn": "vest", "missing": "no-vest", "part": "torso"},
}
SHORT_RUN = {"epochs": 1, "image_size": 160}


@dataclass
class CommandBenchmark:
    """Times each command and its Python function.

    Attributes:
        peer: The Python of an environment that has Ultralytics.
        weights: An Ultralytics YOLO11n.
        video: Any video.
        small: A dataset of about a hundred images.
        large: Ultralytics' Construction-PPE, or another with the classes Person and gloves.
        out: The directory for the inputs and the results.
        only: Run just the rows whose names start with one of these.
    """

    peer: Path
    weights: Path
    video: Path
    small: Path
    large: Path
    out: Path
    only: tuple[str, ...] = ("",)

    def run(self):
        for name in ("peer", "weights", "video", "small", "large", "out"):
            setattr(self, name, getattr(self, name).absolute())
        (self.out / "times").mkdir(parents=True, exist_ok=True)
        os.chdir(self.out)
        os.environ |= {"XDG_CACHE_HOME": f"{self.out}/cache", "TFDS_DATA_DIR": f"{self.out}/out"}
        self.commands = Commands(self.peer, self.out)
        if not Path("site.yaml").exists():
            self.create_inputs()
        print(f"{'seconds':<34}{'cold':>8}{'warm':>8}{'Python':>8}{'peer':>8}{'its Python':>12}")
        for name, job in self.list_jobs().items():
            file = Path("times", f"{name}.json")
            if name.startswith(self.only) and not file.exists():
                write_json(file, self.time_command(name.split(",")[0], *job))
            if file.exists():
                figures = "".join(f"{seconds:8.1f}" for seconds in json.loads(file.read_text()))
                print(f"{name:<34}{figures}", flush=True)

    def create_inputs(self):
        """Each 4K image is eighteen photographs, and so also a crowd."""
        photos = [s.image_path for s in read_dataset(self.large, ["val"]).splits["val"].samples]
        shutil.copyfile(photos[0], "photo.jpg")
        for index in range(24):
            chosen = np.random.default_rng(index).choice(photos, 18)
            tiles = np.array([cv2.resize(read_image(path), (640, 720)) for path in chosen])
            image = np.vstack([np.hstack(row) for row in np.split(tiles, 3)])
            write_image(Path(f"4k/{index}.jpg"), image)
        shutil.copyfile(self.weights, "n.pt")
        self.commands.run_peer_job("call", weights="yolo11m.yaml", method="save", filename="m.pt")
        for count in (10, 2000):
            Path(f"{count}.csv").write_text("name\n" + "".join(f"W{n}\n" for n in range(count)))
            jaxdet.assign_symbols(f"{count}.csv", out=f"codes{count}.csv", stickers=4)
        jaxdet.train(data=self.large, weights="n.pt", out="run", **SHORT_RUN)
        Path("study.yaml").write_text("seeds: 2\narms: {default: {}, adamw: {optimizer: adamw}}")
        site = {"model": "n.pt", "person": "person", "require": ITEMS}
        Path("cascade.yaml").write_text(CASCADE)
        Path("site.yaml").write_text(yaml.safe_dump(site))

    def list_jobs(self):
        """A command's arguments and its options, and then any call to the peer."""
        small = {"data": self.small}
        large = {"data": self.large}
        site = {"site": "site.yaml"}
        out, onnx, pdf, csv = ({"out": OUT + end} for end in ("", ".onnx", ".pdf", ".csv"))
        drawn = {"method": "predict", "save": True, "project": f"{self.out}/out", "verbose": False}
        export = {"method": "export", "format": "onnx"}

        def predict(model, source):
            return [model, source], out, drawn | {"weights": model, "source": source}

        return {
            "predict, bundled model": (["ppe", "photo.jpg"], out),
            "predict, one image": predict("n.pt", "photo.jpg"),
            "predict, 4K": predict("n.pt", "4k"),
            "predict, 4K by YOLO11m": predict("m.pt", "4k"),
            "predict, video": predict("n.pt", self.video),
            "monitor, one image": (["photo.jpg"], site | out),
            "monitor, 4K": (["4k"], site | out),
            "monitor, video": ([self.video], site | out),
            "eval, large": (["run"], large | out),
            "export, YOLO11n": (["n.pt"], onnx, export | {"weights": "n.pt"}),
            "export, YOLO11m": (["m.pt"], onnx, export | {"weights": "m.pt"}),
            "check, small": ([self.small], out),
            "check, large": ([self.large], out),
            "convert, small": ([self.small], {"out": "tfds://site"}),
            "convert, large": ([self.large], {"out": "tfds://site"}),
            "models": ([], {}),
            "symbols assign, 10": (["10.csv"], csv),
            "symbols assign, 2,000": (["2000.csv"], csv | {"stickers": 4}),
            "symbols print, 10": (["codes10.csv"], pdf),
            "symbols print, 2,000": (["codes2000.csv"], pdf),
            "symbols render, 500": ([], out | {"pictures": 500}),
            "symbols range, 2 clips": ([], out | {"clips": 2}),
            "cascade-crops, small": (["site.yaml"], small | out),
            "cascade-eval, large": (["cascade.yaml"], large),
            "train, small": ([], small | SHORT_RUN | out),
            "train, large": ([], large | SHORT_RUN | out),
            "prune, large": (["run"], large | out | {"speedup": 1.5, "epochs": 1}),
            "compare, small": (["study.yaml"], small | SHORT_RUN | out),
            "demo": ([], out),
        }

    def time_command(self, command, arguments, options, peer=None):
        """With an empty cache, with a full one, and in this process; then the peer's last two."""
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
        words = [sys.executable, "-m", "jaxdet", *command.split(), *arguments, *flags]
        function = getattr(jaxdet, FUNCTIONS.get(command, command))
        shutil.rmtree("cache", ignore_errors=True)
        times = [time_call(self.commands.call, words, {})[0] for _ in ("cold", "warm")]
        times.append(time_call(function, *arguments, **options)[0])
        return [*times, *time_call(self.commands.run_peer_job, "call", **peer)] if peer else times


def time_call(function, /, *arguments, **options):
    shutil.rmtree("out", ignore_errors=True)
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


if __name__ == "__main__":
    tyro.cli(CommandBenchmark).run()
