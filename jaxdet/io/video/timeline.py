"""Strictly increasing frame times, from timestamps that cannot be trusted.

A container's timestamps may be absent, repeat, be in decoding order, hold an outlier, or restart.
"""

import statistics
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

WINDOW_SIZE = 8  # frames whose timestamps are sorted together
# A timestamp that goes back by more frame intervals than these is a restart of the clock. A key
# frame's may go back at all only in a stream that has shown itself to be in decoding order.
MAX_REORDERING = 17
MAX_KEY_FRAME_REORDERING = 4.5
MIN_INTERVAL_SECONDS = 1e-4
_INTERVAL_SAMPLE_COUNT = 9


@dataclass
class TimedItem:
    timestamp: float | None
    is_key_frame: bool
    item: Any


class Timeline:
    """Assigns strictly increasing times to a stream's frames.

    `nominal_interval` is the declared seconds per frame, used until some are measured.
    """

    def __init__(self, nominal_interval: float) -> None:
        self._nominal_interval = nominal_interval
        self._intervals: deque[float] = deque(maxlen=_INTERVAL_SAMPLE_COUNT)

    @property
    def interval(self) -> float:
        """The median of the latest measured intervals."""
        return statistics.median_low(self._intervals or [self._nominal_interval])

    def assign_times(self, entries: Iterable[TimedItem]) -> Iterator[tuple[float, Any]]:
        """Yield each item, in its given order, with its seconds since the first."""
        remaining = self._join_restarts(self._clear_outliers(entries))
        window: deque[TimedItem] = deque()
        origin = previous = None
        previous_was_measured = False
        while True:
            while len(window) < WINDOW_SIZE and (entry := next(remaining, None)):
                window.append(entry)
            if not window:
                return
            _sort_timestamps(window)
            head = window.popleft()
            seconds = head.timestamp
            is_measured = seconds is not None
            if previous is None:
                seconds = origin = seconds or 0.0
            elif seconds is None or seconds < previous + MIN_INTERVAL_SECONDS:
                seconds = previous + self._interpolate_interval(previous, window)
                is_measured = False
            elif previous_was_measured:
                self._intervals.append(seconds - previous)
            previous = seconds
            previous_was_measured = is_measured
            assert origin is not None
            yield seconds - origin, head.item

    def _interpolate_interval(self, previous: float, window: Iterable[TimedItem]) -> float:
        """Return the usual interval, shortened if needed to fit before the next timestamp."""
        for step_count, entry in enumerate(window, start=2):
            if entry.timestamp is not None and entry.timestamp > previous + MIN_INTERVAL_SECONDS:
                return min(self.interval, (entry.timestamp - previous) / step_count)
        return self.interval

    def _clear_outliers(self, entries: Iterable[TimedItem]) -> Iterator[TimedItem]:
        """Remove each timestamp that is far from two neighbours that are near each other."""
        before = current = None
        for after in entries:
            if before and current:
                first = before.timestamp
                middle = current.timestamp
                last = after.timestamp
                if first is not None and middle is not None and last is not None:
                    tolerance = MAX_REORDERING * max(self.interval, abs(last - first))
                    if abs(middle - first) > tolerance:
                        current.timestamp = None
            if current:
                before = TimedItem(current.timestamp, False, None)
                yield current
            current = after
        if current:
            yield current

    def _join_restarts(self, entries: Iterable[TimedItem]) -> Iterator[TimedItem]:
        """Offset the timestamps after each restart so that they continue from those before it."""
        offset = highest = None
        untimed_count = 0
        is_reordered = False
        for entry in entries:
            if entry.timestamp is None:
                untimed_count += 1
                yield entry
                continue
            key_frame_limit = MAX_KEY_FRAME_REORDERING if is_reordered else 0
            limit = key_frame_limit if entry.is_key_frame else MAX_REORDERING
            if offset is None or highest is None:
                highest = untimed_count * self.interval
                offset = highest - entry.timestamp
            elif (
                highest - (entry.timestamp + offset) > limit * self.interval + MIN_INTERVAL_SECONDS
            ):
                offset = highest + (untimed_count + 1) * self.interval - entry.timestamp
            entry.timestamp += offset
            is_reordered |= entry.timestamp < highest - MIN_INTERVAL_SECONDS
            highest = max(highest, entry.timestamp)
            untimed_count = 0
            yield entry


def _sort_timestamps(window: Iterable[TimedItem]) -> None:
    """Sort the timestamps.

    Decoders output frames in display order, so only timestamps can be out of order.
    """
    timed = [entry for entry in window if entry.timestamp is not None]
    timestamps = sorted(entry.timestamp or 0.0 for entry in timed)
    for entry, timestamp in zip(timed, timestamps, strict=True):
        entry.timestamp = timestamp
