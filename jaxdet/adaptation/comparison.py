"""Comparing two models' verdicts on reviews that neither was trained on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.stats import binomtest

from jaxdet.adaptation.dataset import detect_in_frames
from jaxdet.adaptation.reviews import Review
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
from jaxdet.monitoring.scoring.verdict_scores import match_boxes

Outcome = Literal["right", "wrong", "unobservable"]
Recommendation = Literal["new", "old", "too few reviews"]

MIN_HELD_OUT = 20
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Comparison:
    """The old and the new model's outcomes on the held-out reviews.

    Attributes:
        old, new: the number of held-out reviews with each outcome.
        fixed, broken: how many became right, and how many ceased to be.
        p_value: of a one-sided sign test on those.
    """

    old: dict[str, int]
    new: dict[str, int]
    fixed: int
    broken: int
    p_value: float
    recommendation: Recommendation


def evaluate_reviews(analyzer: FrameAnalyzer, reviews: Sequence[Review]) -> list[Outcome]:
    """Return the outcome of the analyzer's verdict on each review's frame alone."""
    outcomes: dict[str, Outcome] = {}
    for frame_reviews, rgb, detections, poses in detect_in_frames(analyzer, reviews):
        camera_analyzer = replace(
            analyzer, site=analyzer.site.apply_camera(frame_reviews[0].case.camera)
        )
        observations, _ = camera_analyzer.analyze_detections(detections, poses, rgb)
        workers = [observation for observation in observations if not observation.is_low_confidence]
        for review in frame_reviews:
            box = tuple(np.multiply(review.case.corners, rgb.shape[1::-1] * 2))
            match = match_boxes([box], [worker.body.box for worker in workers])
            verdict = workers[match[0]].items[review.case.item].verdict if match else None
            outcomes[review.case.id] = _get_outcome(verdict, review.label)
    return [outcomes[review.case.id] for review in reviews]


def compare_outcomes(old: Sequence[Outcome], new: Sequence[Outcome]) -> Comparison:
    """Recommend the new model if it is right significantly more often, and wrong no more often."""
    changes = Counter((a == "right", b == "right") for a, b in zip(old, new, strict=True))
    fixed = changes[False, True]
    broken = changes[True, False]
    p_value = binomtest(fixed, fixed + broken, alternative="greater").pvalue if fixed else 1.0
    recommendation: Recommendation = "too few reviews"
    if len(old) >= MIN_HELD_OUT and (fixed <= broken or new.count("wrong") > old.count("wrong")):
        recommendation = "old"
    elif len(old) >= MIN_HELD_OUT and p_value <= SIGNIFICANCE:
        recommendation = "new"
    old_counts, new_counts = (
        {name: outcomes.count(name) for name in ("right", "wrong", "unobservable")}
        for outcomes in (old, new)
    )
    return Comparison(old_counts, new_counts, fixed, broken, float(p_value), recommendation)


def _get_outcome(verdict: str | None, label: str) -> Outcome:
    if verdict == label or (verdict is None and label == "not a person"):
        return "right"
    return "unobservable" if verdict in (None, "unobservable") else "wrong"
