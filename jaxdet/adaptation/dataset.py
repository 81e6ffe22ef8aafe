"""Writing reviewed frames as a dataset whose images each label some of the classes."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxdet.adaptation.labels import SEARCH_CONFIDENCE, FrameLabels, label_frame
from jaxdet.adaptation.reviews import Review
from jaxdet.core.boxes import compute_iou
from jaxdet.core.detections import Detections
from jaxdet.data.dataset import Sample
from jaxdet.io.image_io import Rgb, read_image, write_image
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
from jaxdet.monitoring.analysis.health import restore_image
from jaxdet.monitoring.verification.crops import SAME_OBJECT_IOU, select_targets
from jaxdet.monitoring.verification.dataset import create_sample, write_crop

MAX_FRAME_WEIGHT = 6.0
UNREVIEWED_WEIGHT = 0.3  # of a crop


def detect_in_frames(
    analyzer: FrameAnalyzer, reviews: Sequence[Review]
) -> Iterator[tuple[list[Review], Rgb, Detections, Detections | None]]:
    """Yield each frame's reviews, its pixels, its detections and any poses."""
    reviews_by_frame = defaultdict(list)
    for review in reviews:
        reviews_by_frame[review.frame_path].append(review)
    return analyzer.run_first_pass(
        (frame_reviews, read_image(path)) for path, frame_reviews in reviews_by_frame.items()
    )


def compute_frame_weights(reviews: Sequence[Review]) -> dict[Path, float]:
    """Return sampling weights that draw each item's `worn` and `missing` reviews equally often.

    Most reviews are of violations, which would otherwise bias the model towards `missing`.
    """
    counts = Counter((review.case.item, review.label) for review in reviews)
    weights = defaultdict[Path, float](lambda: 1.0)
    for review in reviews:
        item = review.case.item
        majority_count = max(counts[item, "worn"], counts[item, "missing"])
        ratio = majority_count / counts[item, review.label]
        weight = min(ratio, MAX_FRAME_WEIGHT) if review.label in ("worn", "missing") else 1.0
        weights[review.frame_path] = max(weights[review.frame_path], weight)
    return weights


def create_samples(
    analyzer: FrameAnalyzer, reviews: Sequence[Review], directory: Path
) -> tuple[list[Sample], list[Sample]]:
    """Write and label the reviewed frames, with unknown parts masked, and any verifier's crops."""
    names = analyzer.detector.names
    low_threshold_detector = replace(analyzer.detector, confidence=SEARCH_CONFIDENCE)
    verifier = analyzer.verifier and replace(analyzer.verifier, confidence=SEARCH_CONFIDENCE)
    samples = []
    crops = list[Sample]()
    weights = compute_frame_weights(reviews)
    for frame_reviews, rgb, detections, _ in detect_in_frames(
        replace(analyzer, detector=low_threshold_detector, verifier=verifier), reviews
    ):
        size = (rgb.shape[1], rgb.shape[0])
        labels, labelled_names = label_frame(analyzer, detections, size, frame_reviews)
        write_image(path := directory / frame_reviews[0].frame_path.name, labels.mask_unknown(rgb))
        boxes = np.reshape([box for _, box in labels.objects], (-1, 4)) / (size * 2)
        classes = np.array([names.index(name) for name, _ in labels.objects], np.int32)
        labelled = frozenset(map(names.index, labelled_names))
        sample = Sample(path, boxes.clip(0, 1).astype(np.float32), classes, None, labelled)
        samples.append(replace(sample, weight=weights[frame_reviews[0].frame_path]))
        if analyzer.verifier:
            crops += _write_crops(analyzer, rgb, detections, labels, samples[-1])
    return samples, crops


def _write_crops(
    analyzer: FrameAnalyzer, rgb: Rgb, detections: Detections, labels: FrameLabels, frame: Sample
) -> Iterator[Sample]:
    """Write the verifier's crops beside `frame`.

    Those of unreviewed detections label no class, so they follow the old verifier's outputs.
    """
    assert analyzer.verifier is not None
    restored = restore_image(rgb)
    names = analyzer.verifier.names
    count = itertools.count()
    for item in analyzer.site.require.values():
        if not (crop_ratio := item.verification_crop):
            continue
        classes = item.worn + item.missing
        reviewed = {
            box: name
            for name, box in labels.objects
            if name in classes and box in labels.reviewed_boxes
        }
        others = select_targets(item, detections).boxes
        overlaps = compute_iou(
            others[:, None], np.array([[*reviewed]], np.float32).reshape(1, -1, 4)
        )
        unreviewed = map(tuple, others[overlaps.max(axis=1, initial=0) < SAME_OBJECT_IOU].tolist())
        for box, name in (dict.fromkeys(unreviewed) | reviewed).items():
            path = frame.image_path.with_stem(f"{frame.image_path.stem}-{next(count)}")
            write_crop(restored, np.array(box), crop_ratio, path)
            labelled, weight = (classes, frame.weight) if name else ((), UNREVIEWED_WEIGHT)
            yield create_sample(path, name, labelled, names, weight)
