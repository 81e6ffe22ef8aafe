"""Keeping frames for review: each event's, a sample of other verdicts, and each camera's latest."""

import datetime
import heapq
import json
import math
import random
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxdet.core.letterbox import resize_image
from jaxdet.io.files import write_atomically
from jaxdet.io.image_io import Rgb, encode_image
from jaxdet.io.video.video_file import VideoWriter
from jaxdet.monitoring.cases.records import Case, CaseKind
from jaxdet.monitoring.events import Event
from jaxdet.monitoring.reporting.annotation import annotate_frame
from jaxdet.monitoring.site_config import Site
from jaxdet.monitoring.storage.database import MonitorDatabase
from jaxdet.monitoring.storage.directory import MonitorDirectory
from jaxdet.monitoring.tracking.camera_monitor import Worker

FRAME_SIDE = 1280
CLIP_SIDE = 512
CLIP_SECONDS = 4.0  # before an event is raised
CLIP_INTERVAL = 0.19
SPOT_CHECK_INTERVAL = 0.95  # between the frames of a video that are sampled from
PREVIEW_INTERVAL = 5.0
MAX_PREVIEWS = 500
MAX_PENDING_CLIPS = 64  # past this, a live site skips a clip rather than delay its cameras
_UNCERTAINTY_JITTER = 0.2  # so that one hard worker does not fill the whole sample

_ClipFrame = tuple[float, Rgb, list[Worker]]
_Reservoir = list[tuple[float, str]]  # a heap of priorities and case IDs


@dataclass
class _CameraState:
    recent_frames: deque[_ClipFrame] = field(default_factory=deque)
    sampled_at: float = -math.inf
    previewed_at: float = -math.inf


class CaseCollector:
    """Selects the verdicts to review, and writes their frames and clips.

    Attributes:
        new_cases, evicted_ids: the changes since the caller last cleared them.
    """

    def __init__(
        self,
        site: Site,
        directory: MonitorDirectory,
        database: MonitorDatabase,
        metadata: dict[str, Any],
        is_live: bool,
    ) -> None:
        self.new_cases: list[Case] = []
        self.evicted_ids: list[str] = []
        self.started_at = time.time()
        self._site = site
        self._directory = directory
        self._is_live = is_live
        self._preview_times = metadata.setdefault("previews", {})
        self._random = random.Random()
        self._states = defaultdict[str, _CameraState](_CameraState)
        self._new_events: list[tuple[Event, Worker]] = []
        self._reservoirs = defaultdict[tuple[str, str], _Reservoir](list)
        self._clip_writer = ThreadPoolExecutor(1, "jaxdet-clips")
        self._pending_clips: deque[Future[None]] = deque()
        self._day = datetime.date.today()
        if is_live:  # continue today's sample
            midnight = datetime.datetime.combine(self._day, datetime.time()).timestamp()
            for case in database.read_cases("WHERE kind != 'event' AND time >= ?", midnight):
                heapq.heappush(self._reservoirs[case.stratum, case.kind], (case.priority, case.id))

    def add_event(self, event: Event, worker: Worker) -> None:
        """Register an event that begins in the frame that `add_frame` is given next."""
        self._new_events.append((event, worker))

    def start_source(self) -> None:
        """Forget the frames of the previous file."""
        self._states.clear()

    def add_frame(
        self,
        camera: str,
        timestamp: float,
        rgb: Rgb,
        workers: list[Worker],
        is_still: bool,
        source_id: int,
    ) -> None:
        events = self._new_events
        self._new_events = []
        stratum = "" if is_still and camera not in self._site.cameras else camera
        state = self._states[stratum]
        if not self._site.review.frames:
            return
        if stratum:
            self._write_preview(camera, timestamp, rgb, state)
        if self._is_live and (today := datetime.date.today()) != self._day:
            self._day = today
            self._reservoirs.clear()
        selections: list[tuple[str, CaseKind, Worker, str, float]] = [
            (event.id, "event", worker, event.subject, 0.0) for event, worker in events
        ]
        candidates = [worker for worker in workers if is_still or worker.track is not None]
        if candidates and (is_still or timestamp - state.sampled_at >= SPOT_CHECK_INTERVAL):
            state.sampled_at = timestamp
            selections += self._select_spot_checks(stratum, candidates)
        frame_name = f"{uuid.uuid4().hex[:16]}.jpg"
        if selections:
            jpeg = encode_image(_shrink_frame(rgb, FRAME_SIDE))
            write_atomically(self._directory.frames / frame_name, jpeg, durable=False)
        for case_id, kind, worker, item, priority in selections:
            box = json.dumps(np.divide(worker.box, rgb.shape[1::-1] * 2).round(4).tolist())
            subject = (camera, timestamp, worker.track, worker.zone, item)
            verdict = "missing" if kind == "event" else worker.items[item]
            details = (box, frame_name, source_id, priority, self.started_at)
            self.new_cases.append(Case(case_id, kind, stratum, *subject, verdict, *details))
        if not is_still:
            self._buffer_frame(state, timestamp, rgb, workers, is_required=bool(events))
            for event, _ in events:
                self._queue_clip(event, list(state.recent_frames))

    def close(self) -> None:
        """Wait for the clips, and raise any error in writing them."""
        self._clip_writer.shutdown()
        while self._pending_clips:
            self._pending_clips.popleft().result()

    def _queue_clip(self, event: Event, frames: Sequence[_ClipFrame]) -> None:
        pending = self._pending_clips
        while pending and (
            pending[0].done() or (len(pending) >= MAX_PENDING_CLIPS and not self._is_live)
        ):
            pending.popleft().result()
        if len(pending) < MAX_PENDING_CLIPS:
            pending.append(self._clip_writer.submit(self._write_clip, event, frames))

    def _select_spot_checks(
        self, stratum: str, workers: list[Worker]
    ) -> Iterator[tuple[str, CaseKind, Worker, str, float]]:
        """Keep each stratum's highest priorities: a uniform sample, if priorities are random."""
        for worker in workers:
            for item in (item for item, verdict in worker.items.items() if verdict != "missing"):
                jitter = _UNCERTAINTY_JITTER * self._random.random()
                priorities: dict[CaseKind, float] = {
                    "random": self._random.random(),
                    "uncertain": worker.uncertainties.get(item, 0) + jitter,
                }
                for kind, priority in priorities.items():
                    case_id = uuid.uuid4().hex[:12]
                    reservoir = self._reservoirs[stratum, kind]
                    heapq.heappush(reservoir, (priority, case_id))
                    if len(reservoir) > self._site.review.spot_checks:
                        if (evicted_id := heapq.heappop(reservoir)[1]) == case_id:
                            continue
                        self.evicted_ids.append(evicted_id)
                    yield case_id, kind, worker, item, priority
                    break

    def _buffer_frame(
        self,
        state: _CameraState,
        timestamp: float,
        rgb: Rgb,
        workers: list[Worker],
        is_required: bool,
    ) -> None:
        frames = state.recent_frames
        while frames and (timestamp - frames[0][0] > CLIP_SECONDS or timestamp < frames[-1][0]):
            frames.popleft()
        if workers and (is_required or not frames or timestamp - frames[-1][0] >= CLIP_INTERVAL):
            resized = _shrink_frame(rgb, CLIP_SIDE)
            scale = len(resized) / len(rgb)
            scaled = [replace(x, box=tuple(scale * np.array(x.box))) for x in workers]
            frames.append((timestamp, resized, scaled))

    def _write_clip(self, event: Event, frames: Sequence[_ClipFrame]) -> None:
        with VideoWriter(self._directory.clips / f"{event.id}.mp4") as writer:
            for timestamp, rgb, workers in frames:
                marked = [
                    Worker(worker.track, worker.box, {event.subject: "missing"})
                    for worker in workers
                    if worker.track == event.track
                ]
                writer.write(annotate_frame(rgb, marked), timestamp - frames[0][0])

    def _write_preview(self, camera: str, timestamp: float, rgb: Rgb, state: _CameraState) -> None:
        has_room = camera in self._preview_times or len(self._preview_times) < MAX_PREVIEWS
        if has_room and time.monotonic() >= state.previewed_at + PREVIEW_INTERVAL:
            state.previewed_at = time.monotonic()
            jpeg = encode_image(_shrink_frame(rgb, FRAME_SIDE))
            write_atomically(self._directory.get_preview_path(camera), jpeg, durable=False)
            self._preview_times[camera] = timestamp


def _shrink_frame(rgb: Rgb, side: int) -> Rgb:
    height, width = rgb.shape[:2]
    if (scale := side / max(height, width)) >= 1:
        return rgb
    return resize_image(rgb, (max(round(width * scale), 1), max(round(height * scale), 1)))
