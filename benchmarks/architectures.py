"""Has each architecture overfit 16 images, and times its training and its inference.

    python benchmarks/architectures.py --data DATA --pose-data POSE_DATA --out runs/architectures

The same command resumes. Use a quiet machine.
"""

import json
import statistics
import timeit
from pathlib import Path

import numpy as np
import tyro
import yaml

import jaxdet
from jaxdet.data.reading import read_dataset
from jaxdet.models.registry import is_pose

IMAGES = 16
SMALLEST = (
    *("yolo11n", "yolov8n", "yolov5nu", "yolo26n", "yolo11n-pose"),
    *("mfd-yolo", "offshore-yolo11n", "efficient-yolo", "dinov2-yolo"),
)
UNCHANGED = dict.fromkeys(("mosaic", "scale", "translate", "flip", "hue", "saturation", "value"), 0)


def write_first_images(data, directory):
    """A dataset whose train and val are both the first few of `data`'s training images."""
    samples = read_dataset(data, ["train"]).splits["train"].samples[:IMAGES]
    images = [str(sample.image_path) for sample in samples]
    description = yaml.safe_load(data.read_text()) | {"train": images, "val": images[:]}
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "data.yaml").write_text(yaml.safe_dump(description))
    return directory


def measure_architecture(model, data, out, epochs, image_size):
    settings = {"epochs": epochs, "image_size": image_size, "augmentation": UNCHANGED}
    run = jaxdet.train(data=write_first_images(data, out), model=model, out=out / "run", **settings)
    detector = jaxdet.load(run, image_size=640)
    images = np.random.default_rng(0).integers(256, size=(1, 640, 640, 3), dtype=np.uint8)
    return {
        "gflops": jaxdet.list_models(len(detector.names), [model])[0].gflops,
        "step": statistics.median(row["seconds"] for row in run.history),
        "inference": min(timeit.repeat(lambda: detector.backend(images, 0.25), number=1, repeat=6)),
        "best": run.best,
    }


def main(
    data: Path,
    pose_data: Path,
    out: Path,
    models: tuple[str, ...] = SMALLEST,
    epochs: int = 60,
    image_size: int = 160,
):
    """Benchmark each model on a dataset of boxes, or on one with keypoints."""
    results = {}
    for model in models:
        if not (file := out / f"{model}.json").exists():
            chosen = pose_data if is_pose(model) else data
            file.write_text(
                json.dumps(measure_architecture(model, chosen, out / model, epochs, image_size))
            )
        results[model] = json.loads(file.read_text())
    print(f"In brackets, the time for each FLOP against {models[0]}'s.")
    for model, result in results.items():
        first = results[models[0]]
        best = result["best"]
        size = result["gflops"] / first["gflops"]
        times = (
            f"{key} {1000 * result[key]:5.0f} ms ({result[key] / first[key] / size:.2f})"
            for key in ("step", "inference")
        )
        scores = (f"{key} {100 * best[key]:.1f}" for key in best if key.endswith("map50"))
        print(f"{model:18}{result['gflops']:5.1f} GFLOPs", *times, *scores, sep="   ")


if __name__ == "__main__":
    tyro.cli(main)
