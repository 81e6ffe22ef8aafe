"""Whose helmet a track wears, and from when to when.

A track can pass to another person where two cross or one goes unseen. It is therefore cut into
segments at those times, and each is identified separately. Readings that keep contradicting a
segment's earlier ones split it too.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from jaxdet.monitoring.events import Event
from jaxdet.symbols.artwork import Code
from jaxdet.symbols.reading.accumulator import Identity, SymbolScoreAccumulator
from jaxdet.symbols.reading.decoder import Row
from jaxdet.symbols.registry.register import Register

MIN_SECONDS = 0.5  # of readings, which is three frames or more at any frame rate
UNSEEN_SECONDS = 0.7
CROSSING_TIMEOUT_SECONDS = 0.3  # for which a crossing lasts after the boxes have come apart
# A CUSUM of `SymbolScoreAccumulator.compute_surprisal` detects that a track has changed workers.
CHANGE_DRIFT = 1.0  # subtracted from each frame's surprisal
CHANGE_THRESHOLD = 4.0
_INDEPENDENT_SECONDS = 0.1
_MAX_RECENT_SEGMENTS = 8


@dataclass(eq=False)
class TrackSegment:
    """Part of a track, with each item's seconds of each verdict, and the events that began."""

    start: float
    end: float
    crossing: bool = False
    identity: Identity = field(default_factory=Identity)
    readings: SymbolScoreAccumulator = field(default_factory=SymbolScoreAccumulator)
    seconds: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    events: list[Event] = field(default_factory=list)

    def merge_segment(self, others: Iterable["TrackSegment"]) -> None:
        for other in others:
            self.start = min(self.start, other.start)
            self.end = max(self.end, other.end)
            self.readings.add_scores(other.readings)
            self.events += other.events
            for item, totals in other.seconds.items():
                self.seconds[item].update(totals)


class TrackIdentityResolver:
    """One track's segments.

    Attributes:
        open: the current segment; then any frames since it was last read; then any since the
            readings began to contradict it. Those join it when a reading agrees again.
    """

    def __init__(self, timestamp: float) -> None:
        self.closed = list[TrackSegment]()
        self.open = [TrackSegment(timestamp, timestamp)]
        self._change_evidence = 0.0
        self._crossed = -CROSSING_TIMEOUT_SECONDS

    @property
    def identity(self) -> Identity:
        return Identity() if self._change_evidence else self.open[0].identity

    def add_observation(
        self, timestamp: float, elapsed: float, overlaps: bool, row: Row | None, register: Register
    ) -> None:
        self._crossed = timestamp if overlaps else self._crossed
        crossing = timestamp - self._crossed < CROSSING_TIMEOUT_SECONDS
        if crossing != self.open[0].crossing or timestamp - self.open[-1].end > UNSEEN_SECONDS:
            self._start_segment()
            self.open = [TrackSegment(timestamp, timestamp, crossing)]
        if row is not None and not crossing:
            self._add_reading(timestamp, elapsed, row, register)
        elif len(self.open) == 1 and self.open[0].readings.scores:
            self.open.append(TrackSegment(timestamp, timestamp))
        self.open[-1].end = timestamp

    def finish(self) -> list[TrackSegment]:
        """Return the track's segments, merging those with one identity."""
        self._start_segment()
        joined: list[TrackSegment] = []
        for segment in self.closed:
            if joined and joined[-1].identity == segment.identity:
                joined[-1].merge_segment([segment])
            else:
                joined.append(segment)
        return joined

    def _add_reading(self, timestamp: float, elapsed: float, row: Row, register: Register) -> None:
        current_segment = self.open[0]
        previous_evidence = self._change_evidence
        weight = min(elapsed / _INDEPENDENT_SECONDS, 1)
        surprisal = min(
            current_segment.readings.compute_surprisal(row) - CHANGE_DRIFT, CHANGE_THRESHOLD / 3
        )
        self._change_evidence = max(previous_evidence + weight * surprisal, 0)
        if self._change_evidence and not previous_evidence:
            self.open.append(TrackSegment(timestamp, timestamp))
        self.open[-1].readings.add_scores(SymbolScoreAccumulator.from_row(row, elapsed))
        if self._change_evidence > CHANGE_THRESHOLD:
            self.closed += self.open[:-1]
            self.open = self.open[-1:]
            self._change_evidence = 0
        elif not self._change_evidence:
            current_segment.merge_segment(self.open[1:])
            self.open = [current_segment]
        if not self._change_evidence:
            self._decide_identity(self.open[0], register)

    def _decide_identity(self, current_segment: TrackSegment, register: Register) -> None:
        """Decide the identity.

        A confirmed code is kept while it is the most likely, as at a distance.
        """
        is_too_short = sum(current_segment.readings.seconds.values()) < MIN_SECONDS
        if (
            is_too_short
            or current_segment.identity.code == current_segment.readings.get_most_likely()
        ):
            return
        current_segment.identity = current_segment.readings.decide_identity(register)
        offset = next((i for i, s in enumerate(self.closed[::-1], 1) if not s.crossing), 0)
        if (
            offset
            and current_segment.identity.code
            and self.closed[-offset].identity == current_segment.identity
        ):
            current_segment.merge_segment(
                self.closed[-offset:]
            )  # the same helmet on both sides of a crossing
            del self.closed[-offset:]

    def _start_segment(self) -> None:
        if self._change_evidence < CHANGE_THRESHOLD / 2:
            self.open[0].merge_segment(self.open[1:])
            del self.open[1:]
        self.closed += self.open
        self._change_evidence = 0


class DuplicateCodeDetector:
    """Removes the identity from a camera's simultaneous track segments that share a code."""

    def __init__(self) -> None:
        self._recent: defaultdict[Code, deque[tuple[TrackIdentityResolver, TrackSegment]]] = (
            defaultdict(lambda: deque(maxlen=_MAX_RECENT_SEGMENTS))
        )

    def check_track(self, resolver: TrackIdentityResolver) -> None:
        segment = resolver.open[0]
        until = resolver.open[-1].end
        if segment.identity.status not in ("registered", "duplicate"):
            return
        recent_segments = self._recent[segment.identity.code]
        for other, other_segment in recent_segments:
            end = other.open[-1].end if other_segment is other.open[0] else other_segment.end
            is_duplicate = (
                other is not resolver and other_segment.identity.code == segment.identity.code
            )
            if is_duplicate and other_segment.start <= until and segment.start <= end:
                segment.identity = other_segment.identity = segment.identity.mark_contested()
        if (resolver, segment) not in recent_segments:
            recent_segments.append((resolver, segment))
