"""Times `check` on ten times the images, and training streamed from disk against resident.

    python benchmarks/scale.py --data data.yaml --out runs/scale

The large set is crops of the given one's images. Use a quiet Linux machine.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tyro
import yaml

from jaxdet.data.formats.yolo.writing import format_label_rows
from jaxdet.data.reading import read_dataset
from jaxdet.io.image_io import encode_image

TIMED = """
import os, resource, sys, time, jaxdet
from jaxdet.training.artifacts.progress import ProgressReporter
data, out, size, steps, memory_limit = sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])
if memory_limit:
    resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
times = []
def stepped(self, done):
    times.append(time.perf_counter())
    if len(times) > steps:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{1000 * (times[-1] - times[0]) / steps:.0f} ms a step, {peak:.1f} GB", flush=True)
        os._exit(0)
ProgressReporter.report_step = stepped
jaxdet.train(data=data, out=out, image_size=size)
"""


def enlarge_dataset(data, directory, count):
    """Write `count` images, and lists of a tenth and of all. A tenth of each is val."""
    dataset = read_dataset(data, ["train"])
    rng = np.random.default_rng(0)
    names = []
    train = dataset.splits["train"]
    (directory / "images").mkdir(parents=True)
    for sample, rgb in train.decode(lambda *both: both):
        labels = sample.get_labels(size := rgb.shape[1::-1], dataset.classes)
        for _ in range(-(-count // len(train.samples))):
            window = ((rng.uniform(0, 0.15, 4) + np.array([0, 0, 0.85, 0.85])) * (size * 2)).astype(
                int
            )
            names.append(file := directory / f"images/{len(names):07}.jpg")
            file.write_bytes(encode_image(rgb[window[1] : window[3], window[0] : window[2]]))
            file.with_suffix(".txt").write_text(
                format_label_rows(labels.boxes, labels.classes, window)
            )
    for name, chosen in {"small": names[:count:10], "large": names[:count]}.items():
        for split, part in zip(
            ("val", "train"), np.split(chosen, [len(chosen) // 10]), strict=True
        ):
            (directory / f"{name}-{split}.txt").write_text("\n".join(map(str, part)))
        lists = {split: f"{name}-{split}.txt" for split in ("train", "val")}
        (directory / f"{name}.yaml").write_text(
            yaml.safe_dump(lists | {"names": [*dataset.classes]})
        )


def main(
    data: Path,
    out: Path,
    images: int = 20_000,
    image_size: int = 320,
    steps: int = 200,
    gigabytes: float = 4,
):
    out = out.absolute()
    if not (out / "data").exists():
        enlarge_dataset(data, out / "data", images)

    def run(cache, *arguments):
        environment = os.environ | {"XDG_CACHE_HOME": str(out / cache)}
        start = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        stdout = subprocess.check_output(command, env=environment, text=True)
        return time.perf_counter() - start, stdout.strip()

    for name in ("small", "large"):
        seconds, _ = run(f"cache-{name}", "-m", "jaxdet", "check", out / f"data/{name}.yaml")
        print(f"check, {name}: {seconds:.1f} s", flush=True)
    memory_limit = int(gigabytes * 1e9)
    for title, name, limit in [
        ("resident", "small", 0),
        ("streamed, filling the cache", "large", memory_limit),
        ("streamed again", "large", memory_limit),
    ]:
        options = out / f"data/{name}.yaml", out / name, image_size, steps, limit
        print(f"{title}:", run(f"cache-{name}", "-c", TIMED, *options)[1])


if __name__ == "__main__":
    tyro.cli(main)
