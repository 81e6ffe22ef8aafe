"""Gathering one worker's verdicts on one item over time, so that a flicker is no event.

It is a cumulative-sum test (Page, 1954). Each verdict adds its log-likelihood ratio, under a
detector that misses a fifth of what is there and invents one thing in fifty.
"""

import math
from dataclasses import dataclass

from jaxdet.monitoring.analysis.association import Judgement, Verdict

DETECTION_WEIGHT = 3.7  # ln(0.8/0.02)
NO_DETECTION_WEIGHT = 1.6  # ln(0.98/0.2)
WEAK_NO_DETECTION_WEIGHT = 0.8  # of no detection, where the model has a class for the missing item
THRESHOLD = 7.0
INDEPENDENT_SECONDS = 0.2  # closer frames have correlated errors, and count for less
STALE_SECONDS = 3.0  # after which evidence that opened no event is forgotten
STALE_FRAMES = 2.5  # likewise, if that is longer
SPARSE_SECONDS = 1.5  # from this frame interval, a passer-by may be in only one frame
# Scores under their thresholds, summed over independent frames, give a verdict from this total if
# it is this many times the opposite verdict's.
MIN_SUPPORT = 2.0
MIN_SUPPORT_RATIO = 5.0
# A verdict that has been observed for the first time still stands for the second after it was last
# observed, in frames that do not favour its opposite.
ESTABLISHED_SECONDS = 0.5
HELD_SECONDS = 1.0


@dataclass
class ViolationCusum:
    """The CUSUM test for one item of one track.

    Attributes:
        has_missing_class: the detector has a class for the missing item.
        violating: whether a violation is under way.
        since: when it began, or when the evidence for one began.
        until: when it was last seen.
    """

    min_seconds: float
    has_missing_class: bool
    violating: bool = False
    since: float = 0.0
    until: float = 0.0
    _level: float = 0.0  # for a change from the present state
    _changing_since: float = 0.0
    _worn_at: float = -math.inf
    _support: tuple[float, float] = (0.0, 0.0)
    _last_verdict: Verdict = "unobservable"
    _last_observed_at: float = -math.inf
    _observed_seconds: float = 0.0  # of `_last_verdict`, since the opposite one

    def add_judgement(self, judgement: Judgement, seconds: float, elapsed: float) -> Verdict:
        """Add a frame's judgement, `elapsed` after the previous one; return the verdict to report.

        A verdict that contradicts what has been seen lately is in conflict with it, and so is
        reported as unobservable until the evidence suffices.
        """
        judgement = self._accumulate_support(judgement, elapsed)
        if judgement.verdict == "unobservable":
            return self._get_held_verdict(judgement, seconds)
        verdict = self._add_verdict(judgement, seconds, elapsed)
        is_continued = (
            verdict == self._last_verdict and seconds - self._last_observed_at < STALE_SECONDS
        )
        self._observed_seconds = is_continued * self._observed_seconds + min(
            elapsed, INDEPENDENT_SECONDS
        )
        self._last_verdict = verdict
        self._last_observed_at = seconds
        return verdict

    def _get_held_verdict(self, judgement: Judgement, seconds: float) -> Verdict:
        is_held = (
            self._observed_seconds >= ESTABLISHED_SECONDS
            and seconds - self._last_observed_at <= HELD_SECONDS
            and judgement.favoured in (self._last_verdict, "unobservable")
        )
        return self._last_verdict if is_held else "unobservable"

    def _add_verdict(self, judgement: Judgement, seconds: float, elapsed: float) -> Verdict:
        missing = judgement.verdict == "missing"
        stale_seconds = max(STALE_SECONDS, STALE_FRAMES * elapsed)
        if not self.violating and seconds - self.until > stale_seconds:
            self._level = 0
        no_detection_weight = (
            WEAK_NO_DETECTION_WEIGHT if self.has_missing_class else NO_DETECTION_WEIGHT
        )
        weight = DETECTION_WEIGHT if judgement.is_detected else no_detection_weight
        weight *= min(elapsed / INDEPENDENT_SECONDS, 1)
        if missing != self.violating:
            self._changing_since = self._changing_since if self._level else seconds
            self._level = min(self._level + weight, 1.5 * THRESHOLD)
        else:
            self._level = max(self._level - weight, 0)
        self.until, self._worn_at = (seconds, self._worn_at) if missing else (self.until, seconds)

        duration = seconds + min(elapsed, self.min_seconds / 2) - self._changing_since
        is_uncontradicted = missing and seconds - self._worn_at > stale_seconds
        is_sufficient = self._level >= THRESHOLD and duration >= self.min_seconds
        if is_uncontradicted and elapsed >= max(SPARSE_SECONDS, self.min_seconds):
            is_sufficient |= judgement.is_detected or not self.has_missing_class
        if missing != self.violating and is_sufficient:
            self.violating = missing
            self._level = 0
            self.since = self._changing_since if missing else self.since
        is_consistent = missing == self.violating or is_uncontradicted
        return judgement.verdict if is_consistent else "unobservable"

    def _accumulate_support(self, judgement: Judgement, elapsed: float) -> Judgement:
        """Return `judgement`, decided by the track's recent scores if one frame's are too low."""
        decay = math.exp(-elapsed / STALE_SECONDS)
        weight = min(elapsed / INDEPENDENT_SECONDS, 1)
        worn, missing = (
            decay * total + weight * score
            for total, score in zip(self._support, judgement.support, strict=True)
        )
        self._support = worn, missing
        frame_worn, frame_missing = judgement.support
        if judgement.verdict != "unobservable":
            return judgement
        if frame_worn > frame_missing and worn >= max(MIN_SUPPORT, MIN_SUPPORT_RATIO * missing):
            return Judgement("worn", is_detected=False)
        if frame_missing > frame_worn and missing >= max(MIN_SUPPORT, MIN_SUPPORT_RATIO * worn):
            return Judgement("missing", is_detected=False)
        return judgement
