"""Evaluation of the cascade on labelled images, and generation of its training crops."""

import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import yaml

from jaxdet.core.errors import JaxdetError
from jaxdet.core.names import index_names
from jaxdet.data.dataset import Dataset, Sample
from jaxdet.data.formats.yolo.writing import format_label_rows
from jaxdet.data.relabelling import relabel_dataset
from jaxdet.evaluation.matching import match_detections
from jaxdet.io.files import require_empty_directory, write_atomically
from jaxdet.io.image_io import Rgb, write_image
from jaxdet.monitoring.analysis.cascade import compute_crop
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer


@dataclass(frozen=True)
class Recovery:
    """A class's counts at the site's confidence and IoU 0.5, without and then with the cascade."""

    labels: int
    true: tuple[int, int]
    false: tuple[int, int]

    @property
    def rate(self) -> float | None:
        """The miss recovery rate: the fraction of first-pass misses that the cascade finds."""
        miss_count = self.labels - self.true[0]
        return (self.true[1] - self.true[0]) / miss_count if miss_count else None

    @property
    def f1(self) -> list[float]:
        pairs = zip(self.true, self.false, strict=True)
        return [2 * true / max(self.labels + true + false, 1) for true, false in pairs]


@dataclass(frozen=True)
class CascadeScores:
    """The result of `jaxdet.evaluate_cascade`.

    `milliseconds` is the median that the cascade adds to an image.
    """

    classes: dict[str, Recovery]
    milliseconds: float


def score_cascade(
    analyzer: FrameAnalyzer, dataset: Dataset, split: str, skip_invalid: bool
) -> CascadeScores:
    site = analyzer.site
    item_classes = [name for item in site.require.values() for name in item.worn + item.missing]
    dataset = relabel_dataset(dataset, analyzer.detector.relabelling)
    indices = index_names(item_classes, dataset.classes)
    if -1 in indices:
        unknown = item_classes[indices.index(-1)]
        raise JaxdetError(f"the dataset has no class '{unknown}', only {list(dataset.classes)}")
    item_classes = [dataset.classes[index] for index in indices]
    cascading = replace(analyzer, site=site.model_copy(update={"cascade": True}))
    labels = Counter[str]()
    true = Counter[object]()
    false = Counter[object]()
    seconds = []
    for sample, rgb in dataset.splits[split].decode(_pair_with_image, skip_invalid=skip_invalid):
        ((_, _, first, poses),) = analyzer.run_first_pass([(None, rgb)])
        start = time.perf_counter()
        second = cascading.analyze_detections(first, poses, rgb)[1]
        seconds.append(time.perf_counter() - start)
        truth = sample.get_labels((rgb.shape[1], rgb.shape[0]), dataset.classes)
        labels.update(truth.labels)
        for stage, detections in enumerate((first, second)):
            detections = sample.filter_detections(
                detections[detections.scores >= site.confidence], dataset.classes
            )
            is_matched = match_detections(detections, truth, same_class=True) >= 0
            for name, hit in zip(detections.labels, is_matched, strict=True):
                (true if hit else false)[name, stage] += 1
    classes = {
        n: Recovery(labels[n], (true[n, 0], true[n, 1]), (false[n, 0], false[n, 1]))
        for n in item_classes
    }
    return CascadeScores(classes, 1000 * float(np.median(seconds)))


def write_crops(analyzer: FrameAnalyzer, dataset: Dataset, out: Path, skip_invalid: bool) -> Path:
    """Write a YOLO dataset whose train split adds the cascade's crops; val is unchanged."""
    dataset.require_complete_labels("cascade-crops")
    require_empty_directory(out)
    parts = {item.part for item in analyzer.site.require.values()}
    images = dataset.splits["train"].decode(_pair_with_image, skip_invalid=skip_invalid)
    count = 0
    for sample, rgb, detections, poses in analyzer.run_first_pass(images):
        size = rgb.shape[1], rgb.shape[0]
        labels = sample.get_labels(size, dataset.classes)
        bodies = [
            b
            for b in analyzer.find_bodies(detections, poses, size)
            if b.score >= analyzer.site.confidence
        ]
        windows = {
            compute_crop(region, size)
            for body in bodies
            for part in parts
            for region in body.locate_regions(part)
        }
        for x1, y1, x2, y2 in sorted(filter(None, windows)):
            count += 1
            write_image(out / "images" / f"{count:07}.jpg", rgb[y1:y2, x1:x2])
            rows = format_label_rows(labels.boxes, labels.classes, (x1, y1, x2, y2))
            write_atomically(out / "labels" / f"{count:07}.txt", rows)
    if not count:
        raise JaxdetError("no worker was found in the training images, so there is nothing to crop")
    for name, split in dataset.splits.items():
        path_list = "".join(f"{sample.image_path.absolute()}\n" for sample in split.samples)
        write_atomically(out / f"{name}.txt", path_list)
    description = {
        "train": ["train.txt", "images"],
        "val": "val.txt",
        "names": list(dataset.classes),
    }
    write_atomically(out / "data.yaml", yaml.safe_dump(description))
    return out / "data.yaml"


def _pair_with_image(sample: Sample, rgb: Rgb) -> tuple[Sample, Rgb]:
    return sample, rgb
