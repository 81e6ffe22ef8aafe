"""One camera's tracks, their violations, and the intervals that were not watched."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from jaxdet.io.image_io import Rgb
from jaxdet.monitoring.analysis.association import Verdict
from jaxdet.monitoring.analysis.body import Box
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer, WorkerObservation
from jaxdet.monitoring.analysis.health import BLANK
from jaxdet.monitoring.analysis.zones import get_required_items
from jaxdet.monitoring.events import Event, format_timestamp
from jaxdet.monitoring.tracking.evidence import (
    INDEPENDENT_SECONDS,
    SPARSE_SECONDS,
    ViolationCusum,
)
from jaxdet.monitoring.tracking.identity import DuplicateCodeDetector, TrackIdentityResolver
from jaxdet.monitoring.tracking.tracker import CONFIRMING_OBSERVATIONS, Track, Tracker
from jaxdet.symbols.reading.accumulator import Identity

MAX_FRAME_SECONDS = 5.0  # a longer wait between two frames was not watched
MAX_TIME_LAPSE_SECONDS = 120.0  # tracks continue across regular frame intervals up to this
_TIME_LAPSE_JITTER = 3.0  # the largest ratio of consecutive intervals that are still regular
_FIRST_FRAME_SECONDS = INDEPENDENT_SECONDS / 5


@dataclass(frozen=True)
class Worker:
    """A worker in one frame, with a verdict on each item that is required where they stand."""

    track: int | None
    box: Box
    items: dict[str, Verdict]
    zone: str | None = None
    identity: Identity | None = None  # None at a site with no register
    uncertainties: dict[str, float] = field(default_factory=dict, repr=False)

    def to_json(self) -> dict[str, Any]:
        box = [round(side, 1) for side in self.box]
        identity_fields = self.identity.to_json() if self.identity else {"identity": None}
        return {
            "track": self.track,
            "box": box,
            **identity_fields,
            "zone": self.zone,
            "items": self.items,
        }


class Listener(Protocol):
    def record_event(
        self, event: Event, rgb: Rgb | None = None, worker: Worker | None = None
    ) -> None:
        """Record that an event has begun or ended. A violation's beginning comes with its frame."""

    def record_identity_change(self, event: Event) -> None:
        """Record that an event's identity has been assigned or withdrawn."""

    def record_track(self, record: dict[str, Any]) -> None:
        """Record an ended track's segment. There is one for each identity along the track."""


@dataclass
class _History:
    resolver: TrackIdentityResolver
    evidence: dict[str, ViolationCusum] = field(default_factory=dict)
    events: dict[str, Event] = field(default_factory=dict)


class CameraMonitor:
    """Times are seconds since 1970, and `ids` yields the tracks' IDs."""

    def __init__(
        self, analyzer: FrameAnalyzer, camera: str, listener: Listener, ids: Iterator[int]
    ) -> None:
        self._site = analyzer.site
        self.camera = camera
        self._listener = listener
        self._identifier = analyzer.identifier
        self._duplicate_codes = DuplicateCodeDetector()
        self._accumulates_readings = (
            self._identifier is not None and self._identifier.mode == "default"
        )
        self._tracker = Tracker(ids)
        self._histories = dict[Track, _History]()
        self._gap: Event | None = None
        self._image_size: tuple[int, int] | None = None
        self._previous_interval = math.inf
        self._previous_frame_time: float | None = None
        self.latest: float | None = None  # the time of the last frame that was watched

    def process_frame(
        self,
        timestamp: float,
        rgb: Rgb,
        observations: list[WorkerObservation] | None,
        usual_interval: float = 0.0,
    ) -> tuple[list[Worker] | None, float]:
        """Return the workers in a frame, and the seconds before it that count as watched.

        `usual_interval` is the source's seconds per frame, if known. It weights the first frame.
        """
        previous_time = self._previous_frame_time
        self._previous_frame_time = timestamp
        if observations is None:
            self.interrupt_tracks(BLANK, timestamp if self.latest is None else self.latest)
            return None, 0.0
        interval = usual_interval
        is_time_lapse = False
        if previous_time is not None:
            interval = max(timestamp - previous_time, 0)
            limit = min(_TIME_LAPSE_JITTER * self._previous_interval, MAX_TIME_LAPSE_SECONDS)
            self._previous_interval = interval
            is_time_lapse = MAX_FRAME_SECONDS < interval <= limit
            if is_time_lapse:
                self.skip_frames("no frames", previous_time)
            elif interval > MAX_FRAME_SECONDS:
                self.interrupt_tracks("no frames", previous_time)
                interval = 0.0
        watched_seconds = (
            0.0 if self._gap or self.latest is None else max(timestamp - self.latest, 0)
        )
        if not is_time_lapse:  # a time-lapse is one event, and not one for each frame
            self._end_gap(timestamp)
        self.latest = timestamp
        weight = interval or _FIRST_FRAME_SECONDS
        observations_by_track = self._update_tracks(observations, rgb, timestamp, weight)
        if self._accumulates_readings:
            self._identify_tracks(
                observations_by_track, timestamp, watched_seconds or _FIRST_FRAME_SECONDS
            )
        workers = [
            self._update_worker(s, track, rgb, watched_seconds, weight)
            for track, s in observations_by_track.items()
        ]
        return workers, watched_seconds

    def interrupt_tracks(self, reason: str, timestamp: float) -> None:
        """End every track. Nothing is watched from `timestamp` until the next frame."""
        self._end_tracks()
        self.skip_frames(reason, timestamp)

    def skip_frames(self, reason: str, timestamp: float) -> None:
        """Start a gap as `interrupt_tracks` does, but keep the tracks."""
        if self._gap is None:
            self._gap = Event("not watched", self.camera, reason, timestamp)
            self._listener.record_event(self._gap)

    def close(self, timestamp: float) -> None:
        self._end_tracks()
        self._end_gap(timestamp)

    def _update_tracks(
        self, observations: list[WorkerObservation], rgb: Rgb, timestamp: float, interval: float
    ) -> dict[Track, WorkerObservation]:
        image_size = (rgb.shape[1], rgb.shape[0])
        if self._image_size not in (None, image_size):
            self._tracker.rescale(np.divide(image_size, self._image_size or image_size))
        self._image_size = image_size
        for ended in self._tracker.expire_tracks(timestamp):
            self._end_track(ended)
        tracks = self._tracker.update(
            rgb,
            [observation.body.box for observation in observations],
            [observation.is_low_confidence for observation in observations],
            timestamp,
            confirming_count=_count_confirming_frames(interval),
        )
        observations_by_track = {
            track: s for s, track in zip(observations, tracks, strict=True) if track
        }
        for track in observations_by_track.keys() - self._histories.keys():
            self._histories[track] = _History(TrackIdentityResolver(timestamp))
        return observations_by_track

    def _identify_tracks(
        self,
        observations_by_track: dict[Track, WorkerObservation],
        timestamp: float,
        elapsed: float,
    ) -> None:
        assert self._identifier is not None
        overlapping = self._tracker.find_overlapping(timestamp)
        register = self._identifier.register
        for track, observation in observations_by_track.items():
            history = self._histories[track]
            history.resolver.add_observation(
                timestamp, elapsed, track in overlapping, observation.row, register
            )
            if track.confirmed:
                self._duplicate_codes.check_track(history.resolver)
            event_ids = [event.id for segment in history.resolver.open for event in segment.events]
            for name, event in list(history.events.items()):
                if history.resolver.identity.code and event.id not in event_ids:
                    self._end_event(history, name, history.resolver.open[0].start)
                    del history.evidence[name]  # it may have been someone else's
        for track in observations_by_track:
            current_segment = self._histories[track].resolver.open[0]
            self._update_event_identities(current_segment.events, current_segment.identity)

    def _update_event_identities(self, events: list[Event], identity: Identity) -> None:
        for event in events:
            if event.assign_identity(identity):
                self._listener.record_identity_change(event)

    def _update_worker(
        self, observation: WorkerObservation, track: Track, rgb: Rgb, elapsed: float, weight: float
    ) -> Worker:
        history = self._histories[track]
        segment = history.resolver.open[-1]
        identity = observation.identity
        segment.end = track.last_seen
        if self._accumulates_readings:
            identity = history.resolver.identity if track.confirmed else None
        zone, required = get_required_items(self._site, self.camera, observation.body)
        worker = Worker(track.id, observation.body.box, {}, zone, None, observation.uncertainties)
        worker = replace(worker, identity=identity or Identity()) if self._identifier else worker
        for name in required:
            initial_evidence = ViolationCusum(
                self._site.min_seconds, bool(self._site.require[name].missing)
            )
            evidence = history.evidence.setdefault(name, initial_evidence)
            worker.items[name] = verdict = evidence.add_judgement(
                observation.items[name], track.last_seen, weight
            )
            segment.seconds[name][verdict] += elapsed  # type: ignore[assignment]
        for name, evidence in list(history.evidence.items()):
            # A step over a zone's line and back is not the end of a violation.
            has_left_zone = (
                name not in required and track.last_seen - evidence.until > self._site.min_seconds
            )
            if name in history.events and (has_left_zone or not evidence.violating):
                self._end_event(history, name)
            elif name not in history.events and evidence.violating and track.confirmed:
                event = Event("violation", self.camera, name, evidence.since, None, track.id, zone)
                history.events[name] = event
                event.assign_identity(identity or Identity())
                segment.events += [event] * self._accumulates_readings
                self._listener.record_event(event, rgb, worker)
            if has_left_zone:
                del history.evidence[name]
        return worker

    def _end_event(self, history: _History, name: str, latest: float = math.inf) -> None:
        event = history.events.pop(name)
        event.end = max(min(history.evidence[name].until, latest), event.start)
        self._listener.record_event(event)

    def _end_tracks(self) -> None:
        for track in self._tracker.expire_tracks(math.inf):
            self._end_track(track)

    def _end_track(self, track: Track) -> None:
        history = self._histories.pop(track)
        for name in list(history.events):
            self._end_event(history, name)
        for segment in history.resolver.finish() if track.confirmed else ():
            self._update_event_identities(segment.events, segment.identity)
            identity_fields = (
                segment.identity.to_json() if self._accumulates_readings else {"identity": None}
            )
            times = {"start": format_timestamp(segment.start), "end": format_timestamp(segment.end)}
            seconds = {
                name: {verdict: round(total, 2) for verdict, total in totals.items()}
                for name, totals in segment.seconds.items()
            }
            location = {"source": self.camera, "track": track.id}
            self._listener.record_track(location | identity_fields | times | {"seconds": seconds})

    def _end_gap(self, timestamp: float) -> None:
        if self._gap is not None:
            self._gap.end = timestamp
            gap = self._gap
            self._gap = None
            self._listener.record_event(gap)


def _count_confirming_frames(interval: float) -> int:
    """Return how often a new track must be seen. A false detection spans several fast frames."""
    if interval >= SPARSE_SECONDS:
        return 1
    return max(CONFIRMING_OBSERVATIONS, round(INDEPENDENT_SECONDS / interval))
