"""Measure a model's verdicts on sets that it never trained on, or calibrate its thresholds.

    python benchmarks/ready_model.py --data DIR [--model MODEL] [--search]

DIR has `worker-helmets.json` with its images in `worker-helmets/`, `caps/`, `pedestrians/` and
`construction-safety/`. Even-numbered images and TUD-Campus calibrate; the rest are reported.
"""

import io
import itertools
import json
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import tyro

from jaxdet.api.monitoring import open_analyzer, read_site
from jaxdet.core import bundled_assets
from jaxdet.data.reading import read_dataset
from jaxdet.io.image_io import find_images, read_image
from jaxdet.monitoring.scoring.verdict_scores import (
    LabelledWorker,
    VerdictScores,
    match_boxes,
    read_workers,
)
from jaxdet.monitoring.tracking.camera_monitor import CameraMonitor

CALIBRATION_VIDEO = "TUD-Campus"
HELMET_LABELS = {"helmet_on": {"helmet": "worn"}, "helmet_off": {"helmet": "missing"}}


def convert_to_greyscale(rgb):
    return cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def darken_image(rgb):
    noise = np.random.default_rng(rgb.size).normal(0, 6, rgb.shape)
    return (0.25 * rgb + noise).clip(0, 255).astype(np.uint8)


def add_fog(rgb):
    return (0.4 * cv2.GaussianBlur(rgb, (0, 0), 0.7) + 0.6 * 215).astype(np.uint8)


def compress_h264(rgb):
    height, width = rgb.shape[:2]
    buffer = io.BytesIO()
    padded = np.pad(rgb, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
    with av.open(buffer, "w", "mp4") as container:
        stream = container.add_stream("libx264", 25, options={"crf": "35"})
        stream.codec_context.height, stream.codec_context.width = padded.shape[:2]
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(padded)), *stream.encode()])
    buffer.seek(0)
    with av.open(buffer, "r") as container:
        frame = next(container.decode(video=0)).to_ndarray(format="rgb24")
    return np.ascontiguousarray(frame[:height, :width])


def decode_frames(path):
    with av.open(path) as container:
        yield from (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))


DEGRADATIONS = {
    "greyscale": convert_to_greyscale,
    "dark and noisy": darken_image,
    "fog": add_fog,
    "H.264 at CRF 35": compress_h264,
}


class Benchmark:
    """Detections are computed once, so that many thresholds can be tried."""

    def __init__(self, directory, analyzer, is_calibration):
        self.directory = directory
        self.is_calibration = is_calibration
        self.analyzer = replace(analyzer, detector=replace(analyzer.detector, confidence=0.01))

    def is_selected(self, path):
        number = int(re.search(r"\d+", path.stem)[0])
        return (number % 2 == 0) == self.is_calibration

    def detect(self, pairs):
        """Return (labels, a blank image of the same size, detections) for each (labels, image)."""
        return [
            (labels, np.broadcast_to(np.uint8(0), rgb.shape), detections)
            for labels, rgb, detections, _ in self.analyzer.run_first_pass(pairs)
        ]

    def detect_workers(self, degrade=lambda rgb: rgb):
        coco = json.loads((self.directory / "worker-helmets.json").read_text())
        names = {category["id"]: category["name"] for category in coco["categories"]}
        workers = {image["id"]: [] for image in coco["images"]}
        for annotation in coco["annotations"]:
            x, y, width, height = annotation["bbox"]
            items = HELMET_LABELS.get(names[annotation["category_id"]], {})
            workers[annotation["image_id"]].append(
                LabelledWorker((x, y, x + width, y + height), items)
            )
        paths = {
            x["id"]: self.directory / "worker-helmets" / x["file_name"] for x in coco["images"]
        }
        return self.detect(
            (workers[image_id], degrade(read_image(path)))
            for image_id, path in paths.items()
            if self.is_selected(path)
        )

    def detect_caps(self):
        paths = filter(self.is_selected, find_images(self.directory / "caps"))
        return self.detect((None, read_image(path)) for path in paths)

    def detect_vests(self):
        dataset = read_dataset(self.directory / "construction-safety/data.yaml", ["val"])

        def load_sample(sample):
            rgb = read_image(sample.image_path)
            labels = sample.get_labels(rgb.shape[1::-1], dataset.classes)
            return read_workers(labels, rgb, self.analyzer), rgb

        samples = [x for x in dataset.splits["val"].samples if self.is_selected(x.image_path)]
        return self.detect(map(load_sample, samples))

    def detect_pedestrians(self):
        """Return each video's path, frame rate and frames' detections."""
        videos = []
        for path in sorted((self.directory / "pedestrians").glob("*.mp4")):
            if (path.stem == CALIBRATION_VIDEO) == self.is_calibration:
                rows = np.loadtxt(path.with_suffix(".txt"), delimiter=",")[:, :6]
                rows[:, 4:] += rows[:, 2:4]
                with av.open(path) as container:
                    frame_rate = float(container.streams.video[0].average_rate)
                frames = (
                    (rows[rows[:, 0] == index, 1:], rgb)
                    for index, rgb in enumerate(decode_frames(path), start=1)
                )
                videos.append((path, frame_rate, self.detect(frames)))
        return videos


class NullListener:
    record_event = record_identity_change = record_track = lambda *_: None


def score_images(analyzer, images, item):
    """Return the outcome counts for each label, of workers at least 64 pixels tall."""
    scores = VerdictScores()
    for workers, rgb, detections in images:
        scores.add_image(workers, analyzer.analyze_detections(detections, None, rgb)[0])
    return {label: scores.count_outcomes(item, label) for label in ("missing", "worn")}


def score_caps(analyzer, images):
    return Counter(
        observation.items["helmet"].verdict
        for _, rgb, detections in images
        for observation in analyzer.analyze_detections(detections, None, rgb)[0]
        if not observation.is_low_confidence
    )


def score_pedestrians(analyzer, videos):
    """Return each item's outcome counts over person-frames, and a description of the tracks."""
    outcomes = {"helmet": Counter(), "vest": Counter()}
    people = set()
    frame_counts = defaultdict(Counter)  # of each person, on each track
    for path, frame_rate, frames in videos:
        camera_monitor = CameraMonitor(analyzer, "camera", NullListener(), itertools.count(1))
        for index, rgb in enumerate(decode_frames(path)):
            rows, _, detections = frames[index]
            observations, _ = analyzer.analyze_detections(detections, None, rgb)
            workers, _ = camera_monitor.process_frame(
                index / frame_rate, rgb, observations, 1 / frame_rate
            )
            matches = match_boxes(rows[:, 1:], [worker.box for worker in workers])
            for row_index, person_id in enumerate(rows[:, 0]):
                worker = workers[matches[row_index]] if row_index in matches else None
                for item, counts in outcomes.items():
                    counts[worker.items[item] if worker else "undetected"] += 1
                people.add((path, person_id))
                if worker and worker.track is not None:
                    frame_counts[path, worker.track][person_id] += 1
    tracks = frame_counts.values()
    purity = sum(max(counts.values()) for counts in tracks) / sum(x.total() for x in tracks)
    return outcomes, (
        f"{sum(map(len, tracks)) / len(people):.2f} tracks for each person; "
        f"{purity:.1%} of a track's frames show its main person"
    )


def format_counts(counts):
    total = sum(counts.values())
    parts = [f"{name} {count} ({count / total:.1%})" for name, count in sorted(counts.items())]
    return f"of {total}: {', '.join(parts)}"


def print_report(benchmark, analyzer, degraded):
    for name, degrade in ({"clean": lambda rgb: rgb} | (DEGRADATIONS if degraded else {})).items():
        images = benchmark.detect_workers(degrade)
        for label, counts in score_images(analyzer, images, "helmet").items():
            print(f"workers, {name}, helmet {label}, {format_counts(counts)}", flush=True)
    print(f"caps, {format_counts(score_caps(analyzer, benchmark.detect_caps()))}")
    for label, counts in score_images(analyzer, benchmark.detect_vests(), "vest").items():
        print(f"construction-safety, vest {label}, {format_counts(counts)}")
    outcomes, track_summary = score_pedestrians(analyzer, benchmark.detect_pedestrians())
    for item, counts in outcomes.items():
        print(f"pedestrians, {item}, {format_counts(counts)}")
    print(f"pedestrians: {track_summary}")


def compute_utility(counts, correct, wrong, cost):
    return (counts[correct] - cost * counts[wrong]) / max(sum(counts.values()), 1)


def calibrate_thresholds(benchmark, analyzer):
    """Maximize the fraction of right verdicts, less the wrong ones at a cost, one key at a time."""
    workers = benchmark.detect_workers()
    caps = benchmark.detect_caps()
    vests = benchmark.detect_vests()
    videos = benchmark.detect_pedestrians()

    def create_analyzer(settings):
        site = analyzer.site
        require = {
            name: item.model_copy(
                update={key: settings[name, key] for key in ("confidence", "missing_confidence")}
            )
            for name, item in site.require.items()
        }
        update = {"confidence": settings["person", "confidence"], "require": require}
        return replace(analyzer, site=site.model_copy(update=update))

    def score_settings(settings, item):
        candidate = create_analyzer(settings)
        outcomes, _ = score_pedestrians(candidate, videos)
        counts = score_images(candidate, workers if item == "helmet" else vests, item)
        negatives = [outcomes[item], *([score_caps(candidate, caps)] if item == "helmet" else [])]
        return (
            compute_utility(counts["missing"], "missing", "worn", cost=5)
            + compute_utility(counts["worn"], "worn", "missing", cost=5)
            + sum(compute_utility(x, "missing", "worn", cost=5) for x in negatives) / 3
        )

    keys = [*itertools.product(("helmet", "vest"), ("confidence", "missing_confidence"))]
    settings = dict.fromkeys([*keys, ("person", "confidence")], 0.3)
    for key in [keys[1], keys[0], *keys[2:], ("person", "confidence")]:
        item = "vest" if key[0] == "vest" else "helmet"
        # The sets cannot count false workers, so the person threshold is kept from going low.
        grid = (0.25, 0.3, 0.4) if key[0] == "person" else (0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6)
        settings[key] = max(grid, key=lambda value: score_settings(settings | {key: value}, item))
        print(f"{' '.join(key)}: {settings[key]}", flush=True)
    return create_analyzer(settings)


def run_benchmark(
    data: Path,
    model: str | None = None,
    site: Path = bundled_assets.SITE,
    image_size: int | None = None,
    calibration: bool = False,
    search: bool = False,
    degraded: bool = False,
) -> None:
    """Print the verdicts' outcomes.

    Args:
        calibration: Use the calibration half of the data.
        search: Search for thresholds on that half.
        degraded: Repeat the workers' images in greyscale, darkness, fog and H.264.
    """
    site_file = read_site(site)
    overrides = {"model": model and str(Path(model).absolute()), "image_size": image_size}
    overrides = {key: value for key, value in overrides.items() if value}
    overrides |= {"large_image_size": None} if image_size else {}
    site_file = replace(site_file, site=site_file.site.model_copy(update=overrides))
    analyzer = open_analyzer(site_file, "auto")
    benchmark = Benchmark(data, analyzer, calibration or search)
    print_report(
        benchmark, calibrate_thresholds(benchmark, analyzer) if search else analyzer, degraded
    )


if __name__ == "__main__":
    tyro.cli(run_benchmark)
