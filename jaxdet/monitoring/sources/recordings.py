"""Monitoring image and video files."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from jaxdet.core.errors import FileError
from jaxdet.core.threads import map_ahead
from jaxdet.inference.sources import Source
from jaxdet.io.image_io import Rgb, write_image
from jaxdet.io.parallel_reading import read_images, split_by_memory
from jaxdet.io.video.sampling import limit_frame_rate
from jaxdet.io.video.video_file import VideoReader, VideoWriter
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer, WorkerObservation
from jaxdet.monitoring.analysis.health import BLANK
from jaxdet.monitoring.analysis.zones import get_required_items
from jaxdet.monitoring.events import Event
from jaxdet.monitoring.reporting.annotation import annotate_frame
from jaxdet.monitoring.sources.source_records import SourceRecord
from jaxdet.monitoring.storage.database import Changes, MonitorDatabase
from jaxdet.monitoring.storage.recorder import Recorder
from jaxdet.monitoring.tracking.camera_monitor import CameraMonitor, Worker
from jaxdet.symbols.reading.accumulator import Identity


class FileMonitor:
    """Analyses files, and passes the results to a `Recorder`.

    `errors` receives one for each file that cannot be read.
    """

    def __init__(self, analyzer: FrameAnalyzer, recorder: Recorder, drawn: Path) -> None:
        self.errors: list[FileError] = []
        self._analyzer = analyzer
        self._recorder = recorder
        self._drawn_directory = drawn

    def monitor_files(self, records: dict[Source, SourceRecord]) -> None:
        """Analyse each file. However this ends, what was not analysed gets an event."""
        for record in records.values():
            self._recorder.register_source(record)
        self._recorder.flush(force_report=True)
        try:
            for is_video, group in itertools.groupby(records, lambda source: source.is_video):
                by_path = {source.path: records[source] for source in group}
                if is_video:
                    for path, record in by_path.items():
                        self._monitor_video(path, record)
                    continue
                for paths in split_by_memory(by_path):
                    self._monitor_images({path: by_path[path] for path in paths})
        finally:
            unreadable_paths = {error.file for error in self.errors}
            for source, record in records.items():
                if record.status == "pending":
                    self._record_unfinished(record, source.path in unreadable_paths)

    def _record_unfinished(self, record: SourceRecord, is_unreadable: bool) -> None:
        record.status = "unreadable" if is_unreadable else "interrupted"
        if self._recorder.should_replace(record):
            self._recorder.select_source(record)
            self._recorder.record_event(create_unfinished_event(record))

    def _get_drawn_path(self, record: SourceRecord) -> Path:
        assert record.drawn is not None
        return self._drawn_directory / os.fsdecode(record.drawn)

    def _monitor_images(self, records: dict[Path, SourceRecord]) -> None:
        def analyze_images() -> Iterator[tuple[Path, Rgb, list[Worker]]]:
            images = read_images(records, lambda path, rgb: (records[path], rgb), self.errors)
            for record, rgb, observations in self._analyzer.stream(images, lambda x: x.camera):
                path = self._get_drawn_path(record)
                yield path, rgb, self._analyze_image(record, rgb, observations)

        def write_annotated_image(job: tuple[Path, Rgb, list[Worker]]) -> None:
            path, rgb, workers = job
            write_image(path, annotate_frame(rgb, workers))

        for _ in map_ahead(write_annotated_image, analyze_images()):
            pass

    def _analyze_image(
        self, record: SourceRecord, rgb: Rgb, observations: list[WorkerObservation] | None
    ) -> list[Worker]:
        """Record a still image. It has no temporal context, so each missing item is an event."""
        recorder = self._recorder
        recorder.select_source(record)
        camera = record.camera
        start = record.start
        workers = []
        if observations is None:
            recorder.record_event(Event("not watched", camera, BLANK, start, start))
        for observation in observations or ():
            if observation.is_low_confidence:
                continue
            body = observation.body
            items = observation.items
            identity = observation.identity
            zone, required_items = get_required_items(self._analyzer.site, camera, body)
            verdicts = {name: items[name].verdict for name in required_items}
            workers.append(
                Worker(None, body.box, verdicts, zone, identity, observation.uncertainties)
            )
            for name in (name for name in required_items if verdicts[name] == "missing"):
                event = Event("violation", camera, name, start, start, zone=zone)
                event.assign_identity(identity or Identity())
                recorder.record_event(event, rgb, workers[-1])
        record.status = "complete"
        recorder.record_frame(
            camera, 0, start, None if observations is None else workers, None, rgb
        )
        return workers

    def _monitor_video(self, path: Path, record: SourceRecord) -> None:
        recorder = self._recorder
        recorder.select_source(record)
        camera_monitor = CameraMonitor(
            self._analyzer, record.camera, recorder, recorder.generate_track_ids()
        )
        reader = VideoReader(path)
        max_fps = self._analyzer.site.apply_camera(record.camera).max_fps
        frame_count = 0

        def analyze_frames() -> Iterator[tuple[Rgb, list[Worker], float]]:
            nonlocal frame_count
            sampled = limit_frame_rate(reader.read_frames(self.errors), max_fps)
            frames = map_ahead(lambda frame: (frame, frame.rgb), sampled)
            for frame, rgb, observations in self._analyzer.stream(frames, lambda _: record.camera):
                if frame.follows_damage:
                    camera_monitor.skip_frames("damaged", record.start + record.processed_seconds)
                time = record.start + frame.seconds
                workers, seconds = camera_monitor.process_frame(
                    time, rgb, observations, frame.interval
                )
                record.processed_seconds = frame.seconds
                frame_count += 1
                recorder.record_frame(record.camera, frame.frame_index, time, workers, seconds, rgb)
                yield rgb, workers or [], frame.seconds

        def annotate_timed_frame(job: tuple[Rgb, list[Worker], float]) -> tuple[Rgb, float]:
            rgb, workers, seconds = job
            return annotate_frame(rgb, workers), seconds

        writer = VideoWriter(self._get_drawn_path(record))
        try:
            for annotated, seconds in map_ahead(annotate_timed_frame, analyze_frames()):
                writer.write(annotated, seconds)
            if frame_count:
                record.status = "complete"
        finally:
            end = record.start + record.processed_seconds
            camera_monitor.close(end)
            writer.close(replace_existing=recorder.should_replace(record))
        if reader.truncated_at is not None:
            declared_end = record.start + reader.truncated_at
            recorder.record_event(
                Event("not watched", record.camera, "truncated", end, declared_end)
            )
        if reader.has_unread_streams:
            recorder.record_event(
                Event("not watched", record.camera, "other streams", record.start, end)
            )


def create_unfinished_event(record: SourceRecord) -> Event:
    """Return the `not watched` event for the part of a file that was not analysed."""
    start = record.start + record.processed_seconds
    end = max(record.start + (record.declared_seconds or 0), start)
    event = Event("not watched", record.camera, record.status, start, end)
    event.source_id = record.id
    event.file = record.file
    return event


def recover_killed_run(database: MonitorDatabase) -> None:
    """End the open events of files that a killed run left, and add one for each remainder."""
    changes = Changes()
    for record in database.read_sources("WHERE status = 'pending'"):
        record.status = "interrupted"
        remainder = create_unfinished_event(record)
        changes.sources[record.id] = record
        changes.events[remainder.id] = remainder
        for event in database.read_events("WHERE source_id = ? AND end IS NULL", record.id):
            event.end = max(event.start, remainder.start)
            changes.events[event.id] = event
    database.write_changes(changes, [], {})
