"""`FrameMonitor`, which gives verdicts and events for frames that the caller decodes."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

from jaxdet.api.common import Location
from jaxdet.api.monitoring import open_analyzer, read_site
from jaxdet.core import bundled_assets
from jaxdet.core.errors import JaxdetError
from jaxdet.io.image_io import Channels, ImageSource, Rgb, convert_to_rgb
from jaxdet.monitoring.events import Event
from jaxdet.monitoring.tracking.camera_monitor import CameraMonitor, Worker

MAX_CAMERAS = 10_000
MAX_TIMESTAMP = 1e11  # seconds; a current time in milliseconds is larger


@dataclass(frozen=True)
class FrameResult:
    """The monitor's result for one frame.

    Attributes:
        workers: as in `workers.jsonl`.
        events: those that began, ended or were renamed at this frame, as in `events.csv`.
        watched: False if the frame is dark or blank.
    """

    workers: list[Worker]
    events: list[Event]
    watched: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "watched": self.watched,
            "workers": [worker.to_json() for worker in self.workers],
            "events": [event.to_json() for event in self.events],
        }


class _EventCollector:
    def __init__(self) -> None:
        self._events: dict[str, Event] = {}

    def record_event(self, event: Event, rgb: Rgb | None = None, worker: Any = None) -> None:
        self._events[event.id] = replace(event)

    def record_identity_change(self, event: Event) -> None:
        self.record_event(event)

    def record_track(self, record: dict[str, Any]) -> None:
        """Discard the record, since the caller has had each frame's workers."""

    def take_events(self) -> list[Event]:
        events = self._events
        self._events = {}
        return list(events.values())


class FrameMonitor:
    """Tracks and judges the workers in frames of any number of cameras, from one thread.

    It writes no file and sends no alert.

    Args:
        site: the site file. Without one, the bundled model looks for helmets and vests.
    """

    def __init__(
        self, site: Location | None = None, *, device: str = "auto", threads: int | None = None
    ) -> None:
        site_file = read_site(bundled_assets.SITE if site is None else site)
        self._analyzer = open_analyzer(site_file, device, threads)
        self._collector = _EventCollector()
        self._track_ids = itertools.count(1)
        self._monitors: dict[str, CameraMonitor] = {}
        self._timestamps: dict[str, float] = {}

    def process_frame(
        self,
        frame: ImageSource,
        timestamp: float,
        camera: str = "camera",
        channels: Channels | None = None,
    ) -> FrameResult:
        """Analyse a camera's next frame.

        Args:
            timestamp: in seconds, from any origin. It must not decrease for one camera.
            camera: selects the tracks, and the zones and settings in the site file.
            channels: the order of an array's channels, such as "bgr".
        """
        self._check_frame(camera, timestamp := float(timestamp))
        rgb = convert_to_rgb(frame, channels)
        if camera not in self._monitors:
            self._monitors[camera] = CameraMonitor(
                self._analyzer, camera, self._collector, self._track_ids
            )
        self._timestamps[camera] = timestamp
        ((_, _, observations),) = self._analyzer.stream([(camera, rgb)], str)
        workers, _ = self._monitors[camera].process_frame(timestamp, rgb, observations)
        return FrameResult(workers or [], self._collector.take_events(), workers is not None)

    def close(self, camera: str | None = None) -> list[Event]:
        """End the tracks of `camera`, or of every camera, and return the events that this ends."""
        for name in [name for name in self._monitors if camera in (None, name)]:
            self._monitors.pop(name).close(self._timestamps.pop(name))
        return self._collector.take_events()

    def _check_frame(self, camera: str, timestamp: float) -> None:
        site = self._analyzer.site
        if not site.applies_zones(camera):
            raise JaxdetError(f"camera must be one of {list(site.cameras)}, not {camera!r}")
        if camera not in self._monitors and len(self._monitors) >= MAX_CAMERAS:
            raise JaxdetError(f"over the limit of {MAX_CAMERAS:,} cameras; close some")
        if not 0 <= timestamp < MAX_TIMESTAMP:
            raise JaxdetError(f"timestamp must be 0 to {MAX_TIMESTAMP:g} seconds, not {timestamp}")
        if timestamp < (previous := self._timestamps.get(camera, -math.inf)):
            raise JaxdetError(
                f"timestamp {timestamp} is before {previous}, the previous one of {camera!r}; "
                "for a new recording, call close(camera) first"
            )
