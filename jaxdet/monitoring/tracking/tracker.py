"""Following workers from frame to frame, after ByteTrack (Zhang et al., arXiv:2110.06864).

Confident detections are matched first, and the others then continue the remaining tracks. Motion is
in seconds rather than frames, and boxes are widened for a second try, so a slow or uneven frame
rate does not break tracks (Yang et al., arXiv:2211.14317). Clothing colours weight each match.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxdet.core.assignment import match_pairs
from jaxdet.core.boxes import compute_iou, cxcywh_to_xyxy, xyxy_to_cxcywh
from jaxdet.io.image_io import Rgb
from jaxdet.monitoring.tracking.appearance import DESCRIPTOR_SIZE, compute_descriptors

LOST_SECONDS = 2.5
CONFIRMING_OBSERVATIONS = 3
UNCONFIRMED_MISSES = 2  # frames
LOST_MISSES = 2  # consecutive frames, so that a long frame interval alone ends no track
SMOOTHING_SECONDS = 0.4  # of the velocity
BOX_SMOOTHING_SECONDS = 0.06  # so that one frame's bad box does not move a track onto a neighbour
APPEARANCE_SMOOTHING_SECONDS = 3.0
_MAX_APPEARANCE_STEP_SECONDS = 0.2  # so that one frame after a gap cannot replace the appearance
_SIMILARITY_GAIN = 5.0  # a match's weight is exp(gain × similarity)
_TYPICAL_SIMILARITY = 0.85  # of one person in two frames
_MAX_STRICTNESS = 1.8  # the largest factor on the affinity that a match requires
_MIN_IOU = 0.25
_WIDENING_SECONDS = 0.4
_NO_WIDENING = np.zeros(4)
_WIDENING = np.array([0, 0, 1.5, 0.5])  # of a box, in full once it has been unseen that long


@dataclass(eq=False)
class Track:
    """One worker's state across frames.

    `box` is a centre and a size, and `velocity` that centre's, in pixels a second.

    It gets its `id` once it is confirmed, so that a transient false detection uses none.
    """

    box: np.ndarray
    last_seen: float
    appearance: np.ndarray
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))
    observations: int = 1
    misses: int = 0
    consecutive_misses: int = 0
    id: int | None = None

    @property
    def confirmed(self) -> bool:
        return self.id is not None

    def predict_box(self, seconds: float) -> np.ndarray:
        return self.box + np.append(self.velocity * (seconds - self.last_seen), [0, 0])

    def update(self, box: np.ndarray, seconds: float) -> None:
        elapsed = max(seconds - self.last_seen, 1e-3)
        box = box + math.exp(-elapsed / BOX_SMOOTHING_SECONDS) * (self.predict_box(seconds) - box)
        weight = 1 - math.exp(-elapsed / SMOOTHING_SECONDS)
        weight = max(weight, 1 / self.observations)  # a new track's velocity is a plain mean
        self.velocity += weight * ((box[:2] - self.box[:2]) / elapsed - self.velocity)
        self.consecutive_misses = 0
        self.box = box
        self.last_seen = seconds
        self.observations = self.observations + 1

    def update_appearance(self, descriptor: np.ndarray, seconds: float) -> None:
        elapsed = min(seconds - self.last_seen, _MAX_APPEARANCE_STEP_SECONDS)
        weight = max(elapsed / APPEARANCE_SMOOTHING_SECONDS, 1 / (self.observations + 1))
        blend = self.appearance + weight * (descriptor - self.appearance)
        self.appearance = blend / np.linalg.norm(blend)


def _compute_affinity(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the IoU, times that of the vertical extents (Hybrid-SORT, arXiv:2308.00783).

    People who pass one another are at different depths, so their heads and feet are not level.
    """
    extents, other_extents = (x * (0, 1, 0, 1) + (0, 0, 1, 0) for x in (boxes, others))
    return compute_iou(boxes, others) * compute_iou(extents, other_extents)


class Tracker:
    def __init__(self, ids: Iterator[int]) -> None:
        self._ids = ids
        self.tracks: list[Track] = []

    def expire_tracks(self, seconds: float) -> list[Track]:
        """Remove and return the tracks that have been out of sight for too long."""

        def is_lost(track: Track) -> bool:
            is_unconfirmed = not track.confirmed and track.misses >= UNCONFIRMED_MISSES
            is_missed = track.consecutive_misses >= LOST_MISSES or seconds == math.inf
            return is_unconfirmed or (is_missed and seconds - track.last_seen > LOST_SECONDS)

        ended = [track for track in self.tracks if is_lost(track)]
        self.tracks = [track for track in self.tracks if not is_lost(track)]
        return ended

    def rescale(self, factors: np.ndarray) -> None:
        """Multiply every x and y by `factors`, after a change of resolution."""
        for track in self.tracks:
            track.box = track.box * np.tile(factors, 2)
            track.velocity = track.velocity * factors

    def find_overlapping(self, seconds: float) -> set[Track]:
        """Return the tracks that are near enough to a confirmed one to be mistaken for it."""
        boxes = cxcywh_to_xyxy(np.reshape([t.predict_box(seconds) for t in self.tracks], (-1, 4)))
        other_confirmed = np.array([track.confirmed for track in self.tracks], bool) & ~np.eye(
            len(boxes), dtype=bool
        )
        has_overlap = (
            other_confirmed & (compute_iou(boxes[:, None], boxes[None]) >= _MIN_IOU)
        ).any(axis=1)
        return set(itertools.compress(self.tracks, has_overlap))

    def update(
        self,
        rgb: Rgb,
        xyxy: Sequence[Sequence[float]],
        is_low_confidence: Sequence[bool],
        seconds: float,
        confirming_count: int = CONFIRMING_OBSERVATIONS,
    ) -> list[Track | None]:
        """Return each box's track.

        An unmatched box starts one if it is confident, and otherwise gets None.

        A track is confirmed once it has been seen `confirming_count` times.
        """
        corners = np.reshape(xyxy, (-1, 4))
        boxes = xyxy_to_cxcywh(corners)
        descriptors = compute_descriptors(rgb, corners)
        is_confident = ~np.array(is_low_confidence, bool)
        matches = self._match_boxes(boxes, descriptors, is_confident, seconds)
        for unmatched_track in set(self.tracks).difference(matches):
            unmatched_track.misses += 1
            unmatched_track.consecutive_misses += 1
        for index, track in enumerate(matches):
            if track:
                if is_confident[index]:
                    track.update_appearance(descriptors[index], seconds)
                track.update(boxes[index], seconds)
            elif is_confident[index]:
                track = matches[index] = Track(boxes[index], seconds, descriptors[index])
                self.tracks.append(track)
            if track and not track.confirmed and track.observations >= confirming_count:
                track.id = next(self._ids)
        return matches

    def _match_boxes(
        self, boxes: np.ndarray, descriptors: np.ndarray, is_confident: np.ndarray, seconds: float
    ) -> list[Track | None]:
        """Return the existing track, if any, that each box continues."""
        expected = np.reshape([track.predict_box(seconds) for track in self.tracks], (-1, 4))
        is_confirmed = np.array([track.confirmed for track in self.tracks], bool)
        unseen_seconds = np.reshape([seconds - track.last_seen for track in self.tracks], (-1, 1))
        uncertainty = np.minimum(unseen_seconds / _WIDENING_SECONDS, 1)
        appearances = np.reshape([t.appearance for t in self.tracks], (-1, DESCRIPTOR_SIZE))
        evidence = _SIMILARITY_GAIN * (appearances @ descriptors.T - _TYPICAL_SIMILARITY)
        # Of two tracks that fit a box, the more similar and more recently seen one is preferred.
        weights = np.exp(evidence - unseen_seconds)
        # Other colours raise the required affinity, but boundedly: light and clothing can change.
        strictness = np.exp(-evidence * uncertainty).clip(1, _MAX_STRICTNESS)
        strictness[:, ~is_confident] = 1  # such a box is usually occluded, so its colours mislead

        matches: list[Track | None] = [None] * len(boxes)
        is_track_free = np.ones(len(self.tracks), bool)
        is_box_free = np.ones(len(boxes), bool)
        for track_mask, box_mask, widening, min_affinity in [
            (is_confirmed, is_confident, _NO_WIDENING, _MIN_IOU),
            (is_confirmed, is_confident, _WIDENING, _MIN_IOU),
            (~is_confirmed, is_confident, _WIDENING, _MIN_IOU),
            (is_confirmed, ~is_confident, _NO_WIDENING, 2 * _MIN_IOU),
        ]:
            rows = np.flatnonzero(track_mask & is_track_free)
            columns = np.flatnonzero(box_mask & is_box_free)
            if len(rows) and len(columns):
                pairs = np.ix_(rows, columns)
                growth = 1 + widening * uncertainty[rows, None]
                affinities = _compute_affinity(
                    cxcywh_to_xyxy(expected[rows, None] * growth),
                    cxcywh_to_xyxy(boxes[None, columns] * growth),
                )
                is_allowed = affinities >= min_affinity * strictness[pairs]
                for row, column in match_pairs(affinities * is_allowed * weights[pairs]):
                    matches[columns[column]] = self.tracks[rows[row]]
                    is_track_free[rows[row]] = is_box_free[columns[column]] = False
        return matches
