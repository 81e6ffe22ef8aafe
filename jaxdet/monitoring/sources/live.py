"""Monitoring of live cameras, which share the model and reconnect independently."""

import contextlib
import threading
import time
import uuid
from pathlib import Path

import numpy as np

from jaxdet.io.image_io import Rgb
from jaxdet.io.video.camera import Camera, FrameGrabber
from jaxdet.io.video.sampling import RateLimiter
from jaxdet.io.video.video_file import VideoWriter
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer, WorkerObservation
from jaxdet.monitoring.events import Event
from jaxdet.monitoring.reporting.annotation import annotate_frame
from jaxdet.monitoring.storage.recorder import Recorder
from jaxdet.monitoring.tracking.camera_monitor import MAX_FRAME_SECONDS, CameraMonitor, Worker

FROZEN_SECONDS = 20.0  # for which a still scene's frames may be the very same
CONNECTING_SECONDS = 15.0
RECORDING_SECONDS = 300.0  # in one file
_POLL_SECONDS = 0.25


def close_earlier_run(recorder: Recorder, open_events: list[Event]) -> None:
    """End the events that a killed monitor left open, at its last recorded time."""
    for event in open_events:
        event.end = max(event.start, recorder.metadata.get("alive", {}).get(event.camera, 0))
        recorder.record_event(event)


def watch_cameras(
    cameras: dict[str, Camera],
    analyzer: FrameAnalyzer,
    recorder: Recorder,
    recordings: Path | None,
    stop: threading.Event,
) -> None:
    arrived = threading.Event()
    with contextlib.ExitStack() as stack:
        sessions = [
            stack.enter_context(
                LiveCameraSession(
                    name, FrameGrabber(camera, arrived), analyzer, recorder, recordings
                )
            )
            for name, camera in cameras.items()
        ]
        while not stop.is_set():
            arrived.wait(_POLL_SECONDS)
            arrived.clear()
            newest = [
                (session, rgb)
                for session in sessions
                if (rgb := session.take_newest_frame()) is not None
            ]
            for session, rgb, observations in analyzer.stream(newest, lambda x: x.name):
                session.process_frame(rgb, observations)
            recorder.flush_if_due()


class LiveCameraSession(contextlib.AbstractContextManager["LiveCameraSession"]):
    """The state of one live camera."""

    def __init__(
        self,
        name: str,
        grabber: FrameGrabber,
        analyzer: FrameAnalyzer,
        recorder: Recorder,
        recordings: Path | None,
    ) -> None:
        self.name = name
        self._grabber = grabber
        self._recorder = recorder
        self._recordings = recordings
        self._limiter = RateLimiter(analyzer.site.apply_camera(name).max_fps)
        self._monitor = CameraMonitor(analyzer, name, recorder, recorder.generate_track_ids())
        self._heartbeats = recorder.metadata.setdefault("alive", {})
        self._start_time = self._timestamp = self._last_change_time = time.time()
        self._index = -1
        self._previous = np.zeros(0, np.uint8)
        self._writer: VideoWriter | None = None
        self._writer_began = self._unconfirmed_seconds = 0.0
        if name in self._heartbeats:
            downtime = min(self._heartbeats[name], self._start_time), self._start_time
            recorder.record_event(Event("not watched", name, "monitor not running", *downtime))

    def __exit__(self, *_: object) -> None:
        self._grabber.close()
        self._heartbeats[self.name] = now = time.time()
        self._monitor.close(now)
        self._end_recording()

    def take_newest_frame(self) -> Rgb | None:
        """Return the frame to analyse, if there is one and the camera has not frozen."""
        self._heartbeats[self.name] = now = time.time()
        if not self._limiter.is_due(now):
            return None
        frame = self._grabber.take_frame()
        if frame is None:
            timeout = MAX_FRAME_SECONDS if self._index >= 0 else CONNECTING_SECONDS
            idle_seconds = now - self._timestamp
            if idle_seconds > timeout or (self._grabber.offline and idle_seconds > 1):
                self._monitor.interrupt_tracks(
                    "camera offline" if self._grabber.offline else "stalled", self._timestamp
                )
            return None
        self._limiter.accept_frame(now)
        if self._index < 0 and now - self._start_time > MAX_FRAME_SECONDS:
            self._monitor.interrupt_tracks("no frames", self._start_time)
        self._index = frame.frame_index
        self._timestamp = now
        if not np.array_equal(frame.rgb[::4, ::4], self._previous):
            self._last_change_time = now
            self._previous = frame.rgb[::4, ::4]
        if now - self._last_change_time <= FROZEN_SECONDS:
            return frame.rgb
        self._monitor.interrupt_tracks("frozen", self._last_change_time)
        self._unconfirmed_seconds = 0.0
        self._recorder.record_frame(self.name, frame.frame_index, now, None, 0, frame.rgb)
        return None

    def process_frame(self, rgb: Rgb, observations: list[WorkerObservation] | None) -> None:
        workers, seconds = self._monitor.process_frame(self._timestamp, rgb, observations)
        self._unconfirmed_seconds += (
            seconds  # it counts as watched once the image has changed again
        )
        confirmed_seconds = (
            self._unconfirmed_seconds if self._last_change_time == self._timestamp else 0.0
        )
        self._unconfirmed_seconds -= confirmed_seconds
        self._recorder.record_frame(
            self.name, self._index, self._timestamp, workers, confirmed_seconds, rgb
        )
        if self._recordings:
            self._record_frame(self._recordings, rgb, workers or [])

    def _record_frame(self, directory: Path, rgb: Rgb, workers: list[Worker]) -> None:
        if self._timestamp - self._writer_began > RECORDING_SECONDS:
            self._end_recording()
            name = f"{time.strftime('%Y%m%d-%H%M%S')}-{Camera.file_name(self.name)[:60]}"
            self._writer = VideoWriter(directory / f"{name}-{uuid.uuid4().hex[:4]}.mp4")
            self._writer_began = self._timestamp
        if writer := self._writer:
            self._writer = None  # after a failure, until the next file is due
            with self._recorder.tolerate_write_errors():
                writer.write(annotate_frame(rgb, workers), self._timestamp - self._writer_began)
                self._writer = writer

    def _end_recording(self) -> None:
        if self._writer:
            with self._recorder.tolerate_write_errors():
                self._writer.close()
