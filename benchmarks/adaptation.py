"""Measure `adapt` with reviews that are simulated from a dataset's labels.

    python benchmarks/adaptation.py --data data.yaml --out DIR --rename no_helmet no-helmet

The monitor runs on the first images in name order. Its events and spot checks are answered from
the labels, and both models are then scored on the remaining images.
"""

import contextlib
import random
import re
import shutil
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

import jaxdet
from jaxdet.api.monitoring import open_analyzer, read_site
from jaxdet.core import bundled_assets
from jaxdet.data.quality.duplicates import get_roboflow_stem
from jaxdet.data.quality.fixed_cameras import sort_by_time
from jaxdet.data.reading import read_dataset
from jaxdet.io.image_io import read_image
from jaxdet.monitoring.analysis.association import associate_detections, create_findings
from jaxdet.monitoring.analysis.body import Body
from jaxdet.monitoring.scoring.verdict_scores import match_boxes
from jaxdet.reviewing.store import ReviewStore

REVIEW_COUNT = 200


def read_truths(sample, names, site, boxes, size):
    """Return, for each of the workers' `boxes`, the verdicts that the labelled items give."""
    labels = sample.get_labels(size, names)
    bodies = [Body(tuple(box), 1.0, None, size) for box in boxes]
    truths = [{} for _ in boxes]
    for name, item in site.require.items():
        findings = create_findings(bodies, item, scale=1)
        associate_detections(findings, bodies, labels, item, site.get_thresholds(name))
        for truth, (finding, *_) in zip(truths, findings, strict=True):
            if bool(finding.worn) != bool(finding.missing):
                truth[name] = "worn" if finding.worn else "missing"
    return truths


def simulate_reviews(directory, samples, names, site):
    by_name = {sample.image_path.name: sample for sample in samples}
    with contextlib.closing(ReviewStore(directory)) as store, store.open_database() as database:
        cases = list(database.read_cases("ORDER BY camera, box, item"))
        random.Random(0).shuffle(cases)
        counts = Counter()
        for case in cases:
            sample = by_name[Path(case.camera).name]
            size = read_image(sample.image_path).shape[1::-1]
            (truth,) = read_truths(sample, names, site, [np.multiply(case.corners, size * 2)], size)
            if case.item in truth and counts.total() < REVIEW_COUNT:
                store.save_review(case.id, truth[case.item])
                counts[case.verdict, truth[case.item]] += 1
    return counts


def score_models(analyzers, samples, names):
    """Count each analyzer's outcomes on the first one's workers that have a labelled item."""
    outcomes = [Counter() for _ in analyzers]
    site = analyzers[0].site
    for sample in samples:
        rgb = read_image(sample.image_path)
        workers = [
            [x for x in next(analyzer.stream([(None, rgb)]))[2] or () if not x.is_low_confidence]
            for analyzer in analyzers
        ]
        boxes = [worker.body.box for worker in workers[0]]
        truths = read_truths(sample, names, site, boxes, rgb.shape[1::-1])
        for counts, image_workers in zip(outcomes, workers, strict=True):
            own_boxes = [worker.body.box for worker in image_workers]
            matches = match_boxes(boxes, own_boxes)
            own_truths = read_truths(sample, names, site, own_boxes, rgb.shape[1::-1])
            counts["accused, with no label"] += sum(
                not truth and any(x.verdict == "missing" for x in worker.items.values())
                for worker, truth in zip(image_workers, own_truths, strict=True)
            )
            for index, truth in enumerate(truths):
                for item, label in truth.items():
                    worker = image_workers[matches[index]] if index in matches else None
                    verdict = worker.items[item].verdict if worker else "unobservable"
                    if verdict == "unobservable":
                        counts["unobservable"] += 1
                    else:
                        counts["right" if verdict == label else "wrong"] += 1
    return outcomes


def run_benchmark(
    data: Path,
    out: Path,
    site: Path = bundled_assets.SITE,
    rename: dict[str, str] = {},  # noqa: B006
    stems: str = ".*",
    shuffle: bool = False,
    monitored_count: int = 300,
    scored_count: int = 200,
) -> None:
    """Print the outcomes before and after adapting.

    Args:
        rename: The model's name for each class of the dataset that differs.
        stems: A pattern for the names of the images to use, such as one camera's.
        shuffle: Divide the images at random, for photographs whose names give no order in time.
    """
    site_file = read_site(site)
    old = open_analyzer(site_file, "auto")
    dataset = read_dataset(data, ["all"]).remap_classes(names := old.detector.names, rename)
    by_stem = {
        get_roboflow_stem(x.image_path) or x.image_path.stem: x
        for x in dataset.splits["all"].samples
    }
    samples = [sample for stem, sample in by_stem.items() if re.fullmatch(stems, stem)]
    samples = [
        samples[i] for i in sort_by_time(range(len(samples)), [x.image_path for x in samples])
    ]
    if shuffle:
        random.Random(0).shuffle(samples)
    earlier = samples[: 2 * len(samples) // 3]
    later = samples[2 * len(samples) // 3 :]
    earlier = earlier[:: max(len(earlier) // monitored_count, 1)]
    later = later[:: max(len(later) // scored_count, 1)]
    shutil.rmtree(out, ignore_errors=True)
    jaxdet.monitor(*(sample.image_path for sample in earlier), site=site, out=out / "monitor")
    counts = simulate_reviews(out / "monitor", earlier, names, old.site)
    print(f"{counts.total()} reviews, by verdict and label: {dict(counts)}", flush=True)
    start = time.perf_counter()
    result = jaxdet.adapt(out / "monitor", out=out / "adapted")
    print(f"adapt took {time.perf_counter() - start:.0f} s: {result.comparison}")
    models = {path.stem: str(path) for path in result.onnx.parent.glob("*.onnx")}
    adapted_site = site_file.site.model_copy(update=models)
    new = open_analyzer(replace(site_file, site=adapted_site), "auto")
    for name, outcomes in zip(("old", "new"), score_models([old, new], later, names), strict=True):
        print(f"{name}, on {len(later)} later images: {dict(sorted(outcomes.items()))}")


if __name__ == "__main__":
    tyro.cli(run_benchmark)
