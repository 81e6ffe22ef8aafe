"""Limiting a source's frame rate."""

import math
from collections.abc import Iterable, Iterator

from jaxdet.core.errors import JaxdetError
from jaxdet.io.video.decoding import Frame

MIN_FRAME_RATE = 0.001
_TOLERANCE_SECONDS = 2e-3  # containers round timestamps to milliseconds


def check_frame_rate(max_fps: float | None) -> None:
    if max_fps is not None and not MIN_FRAME_RATE <= max_fps < math.inf:
        raise JaxdetError(f"max_fps must be a number from {MIN_FRAME_RATE}, not {max_fps}")


class RateLimiter:
    """Accepts at most `max_fps` frames a second on average; with None, every frame."""

    def __init__(self, max_fps: float | None) -> None:
        self.interval = 1 / max_fps if max_fps else 0.0
        self._due_seconds = -math.inf

    def is_due(self, seconds: float) -> bool:
        return seconds + _TOLERANCE_SECONDS >= self._due_seconds

    def accept_frame(self, seconds: float) -> None:
        """Keep to a fixed schedule, unless this frame is a whole interval late."""
        is_on_schedule = seconds - self._due_seconds < self.interval
        self._due_seconds = (self._due_seconds if is_on_schedule else seconds) + self.interval


def limit_frame_rate(frames: Iterable[Frame], max_fps: float | None) -> Iterator[Frame]:
    """Yield the frames that are due. Damage among skipped frames is reported on the next one."""
    limiter = RateLimiter(max_fps)
    follows_damage = False
    for frame in frames:
        follows_damage |= frame.follows_damage
        if limiter.is_due(frame.seconds):
            limiter.accept_frame(frame.seconds)
            interval = max(frame.interval, limiter.interval)
            yield frame._replace(interval=interval, follows_damage=follows_damage)
            follows_damage = False
