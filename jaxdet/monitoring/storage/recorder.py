"""Passing the monitor's results to the terminal, the outbox and the disk."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError
from jaxdet.io.files import write_atomically
from jaxdet.io.image_io import Rgb, encode_image
from jaxdet.io.json_lines import JsonLinesFile
from jaxdet.monitoring.alerts.outbox import Outbox
from jaxdet.monitoring.cases.collector import CaseCollector
from jaxdet.monitoring.events import Event, format_timestamp
from jaxdet.monitoring.reporting.annotation import create_snapshot
from jaxdet.monitoring.reporting.report import write_reports
from jaxdet.monitoring.site_config import Site
from jaxdet.monitoring.sources.source_records import SourceRecord
from jaxdet.monitoring.storage.database import WATCHED, Changes, MonitorDatabase
from jaxdet.monitoring.storage.directory import MonitorDirectory
from jaxdet.monitoring.storage.dismissals import get_tally_period
from jaxdet.monitoring.tracking.camera_monitor import Worker

FLUSH_SECONDS = 2.0
LIVE_REPORT_SECONDS = 60.0  # between reports, while no event or alert changes
MAX_REPORT_TIME_FRACTION = 0.05


class Recorder:
    """Writes frames, tracks and events to the monitor directory, and queues their alerts.

    For a `live` site, a disk error can lose records but never an alert.

    The results of a file that has earlier ones are staged, and replace those only in `close`.

    Attributes:
        metadata: is stored with each flush, for the next start.
    """

    def __init__(
        self,
        site: Site,
        directory: MonitorDirectory,
        database: MonitorDatabase,
        outbox: Outbox,
        live: bool,
    ) -> None:
        self.metadata = database.read_metadata()
        self._site = site
        self._directory = directory
        self._database = database
        self._outbox = outbox
        self._live = live
        self._workers_log = JsonLinesFile(directory.workers)
        self._tracks_log = JsonLinesFile(directory.tracks)
        self._stored_sources = {source.id: source for source in database.read_sources()}
        self._source: SourceRecord | None = None
        self._changes = Changes()
        self._staged_changes: dict[int, Changes] = {}
        self._frames: list[dict[str, Any]] = []
        self._collector = CaseCollector(site, directory, database, self.metadata, live)
        self._is_failing = False
        self._is_report_stale = True
        self._flushed_at = self._reported_at = self._next_report_at = time.monotonic()

    def register_source(self, source: SourceRecord) -> None:
        if source.id in self._stored_sources:
            self._staged_changes[source.id] = Changes(sources={source.id: source})
        else:
            self._changes.sources[source.id] = source

    def select_source(self, source: SourceRecord) -> None:
        """Attribute the following frames, events and tracks to the file `source`."""
        if source is not self._source:
            self._collector.start_source()
        self._source = source
        self._get_changes().sources[source.id] = source

    def should_replace(self, source: SourceRecord) -> bool:
        """Return whether this run has analysed at least as much of `source` as any earlier one."""
        earlier = self._stored_sources.get(source.id)
        if earlier is None or source.status == "complete":
            return True
        return (
            earlier.status != "complete" and source.processed_seconds >= earlier.processed_seconds
        )

    def generate_track_ids(self) -> Iterator[int]:
        """Yield track IDs, which are unique within the directory."""
        while True:
            self.metadata["last track"] = self.metadata.get("last track", 0) + 1
            yield self.metadata["last track"]

    def record_frame(
        self,
        camera: str,
        index: int,
        timestamp: float,
        workers: list[Worker] | None,
        seconds: float | None,
        rgb: Rgb,
    ) -> None:
        """Record a frame.

        `workers` is None if it was blank, and `seconds` None for a still image.
        """
        record = {"source": camera, "frame": index, "time": format_timestamp(timestamp)}
        rows = [worker.to_json() for worker in workers or ()]
        record |= {"watched": workers is not None, "workers": rows} | self._get_source_fields()
        if self._source and self._source.id in self._staged_changes:
            with self.tolerate_write_errors():
                self._workers_log.stage_records([record])
        else:
            self._frames.append(record)
        is_still = seconds is None
        source_id = self._source.id if self._source else 0
        if workers is not None:
            key = camera, is_still, int(timestamp - timestamp % get_tally_period(self._live))
            amount = 1 if seconds is None else seconds
            tallies = self._get_changes().tallies
            tallies[(*key, WATCHED, WATCHED, source_id, "", 0)] += amount
            for worker in workers:
                for item, verdict in worker.items.items():
                    track = worker.track or 0 if verdict == "missing" else 0
                    tallies[(*key, item, verdict, source_id, worker.zone or "", track)] += amount
        with self.tolerate_write_errors():
            self._collector.add_frame(camera, timestamp, rgb, workers or [], is_still, source_id)
        self.flush_if_due()

    def record_event(
        self, event: Event, rgb: Rgb | None = None, worker: Worker | None = None
    ) -> None:
        if self._source:
            event.source_id = self._source.id
            event.file = self._source.file
        if self._live:
            description = (
                f"track {event.track} has no" if event.kind == "violation" else "not watched:"
            )
            suffix = "" if event.end is None else " (ended)"
            logger.info(f"{event.camera}: {description} {event.subject}{suffix}")
        unsaved_jpeg = None
        if rgb is not None and worker:
            self._collector.add_event(event, worker)
            event.snapshot = f"snapshots/{event.id}.jpg"
            unsaved_jpeg = encode_image(create_snapshot(rgb, worker))
            with self.tolerate_write_errors():
                write_atomically(self._directory.path / event.snapshot, unsaved_jpeg)
                unsaved_jpeg = None
        self._outbox.add_event(event, unsaved_jpeg)
        self._get_changes().events[event.id] = event
        if self._live:
            self.flush()

    def record_identity_change(self, event: Event) -> None:
        self._get_changes().events[event.id] = event
        self._outbox.add_event(event, None, is_rename=True)

    def record_track(self, record: dict[str, Any]) -> None:
        self._get_changes().tracks.append(record | self._get_source_fields())

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed_at > FLUSH_SECONDS:
            self.flush()

    def flush(self, *, force_report: bool = False) -> None:
        """Write the unstaged results. What the database could not take is retried next time."""
        self._flushed_at = time.monotonic()
        frames = self._frames
        self._frames = []
        alerts = self._outbox.get_unsaved()
        self._is_report_stale |= bool(self._changes.events or self._changes.sources or alerts)
        is_overdue = self._flushed_at - self._reported_at > LIVE_REPORT_SECONDS
        if self._live and (force_report or is_overdue):
            with self.tolerate_write_errors():
                start_timestamp = self.metadata.get("logs began", time.time())
                self.metadata["logs began"] = self._directory.apply_retention(
                    self._site.keep, start_timestamp
                )
                deleted_names = self._directory.limit_unreviewed_frames(self._site.keep)
                self._database.delete_cases("frame = ?", zip(deleted_names))
            self._reported_at = self._flushed_at
            self._is_report_stale = True
        with self.tolerate_write_errors():
            self._database.write_changes(self._changes, alerts, self.metadata)
            self._outbox.mark_saved()
            tracks = self._changes.tracks
            self._changes = Changes()
            if self._source:  # its progress and status are still changing
                self.select_source(self._source)
            self._tracks_log.append_records(tracks)
            self._workers_log.append_records(frames)
            collector = self._collector
            self._delete_frames(
                self._database.write_cases(collector.new_cases, collector.evicted_ids)
            )
            collector.new_cases = []
            collector.evicted_ids = []
            if force_report or (self._is_report_stale and self._flushed_at >= self._next_report_at):
                self._write_reports()
            self._is_failing = False

    def close(self, wait_for_alerts: bool) -> None:
        """Commit the staged results, give the alerts time to be delivered, and write the report."""
        self._source = None
        try:
            with contextlib.closing(self._workers_log), contextlib.closing(self._tracks_log):
                self.flush()
                with self.tolerate_write_errors():
                    self._collector.close()
                with self.tolerate_write_errors():
                    self._commit_staged_changes()
            self._outbox.close(wait_for_alerts)
        finally:
            self.flush(force_report=True)

    @contextlib.contextmanager
    def tolerate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, FileError, sqlite3.Error) as error:
            if not self._live:
                raise FileError(self._directory.path, f"cannot be written: {error}") from None
            if not self._is_failing:
                logger.warning(f"Records cannot be written ({error}). Alerts go on.")
            self._is_failing = True

    def _delete_frames(self, names: list[str]) -> None:
        for name in names:
            (self._directory.frames / Path(name).name).unlink(missing_ok=True)

    def _get_changes(self) -> Changes:
        return self._staged_changes.get(self._source.id if self._source else 0, self._changes)

    def _get_source_fields(self) -> dict[str, Any]:
        return {"file": self._source.file, "source_id": self._source.id} if self._source else {}

    def _write_reports(self) -> None:
        started_at = time.monotonic()
        write_reports(self._database, self._directory, list(self._site.require))
        duration = time.monotonic() - started_at
        self._next_report_at = started_at + duration / MAX_REPORT_TIME_FRACTION
        self._is_report_stale = False

    def _commit_staged_changes(self) -> None:
        replacements = {}
        obsolete_events: list[Event] = []
        for source_id, changes in self._staged_changes.items():
            if self.should_replace(changes.sources[source_id]):
                replacements[source_id] = changes
                obsolete_events += self._database.read_events("WHERE source_id = ?", source_id)
                self._tracks_log.stage_records(changes.tracks)
            else:
                obsolete_events += changes.events.values()
        if replacements:
            # Records from before format 3 have only the name of their source.
            names = {
                self._stored_sources[source_id].camera
                for source_id in replacements
                if self._stored_sources[source_id].path is None
            }

            def is_replaced(record: dict[str, Any]) -> bool:
                if "source_id" in record:
                    return record["source_id"] in replacements
                return record["source"] in names

            self._workers_log.replace_records(is_replaced)
            self._tracks_log.replace_records(is_replaced)
            self._database.replace_sources(replacements)
        started_at = self._collector.started_at
        obsolete_cases = [(key, started_at, key in replacements) for key in self._staged_changes]
        self._delete_frames(
            self._database.delete_cases("source_id = ? AND (created < ?) = ?", obsolete_cases)
        )
        for event in obsolete_events:
            (self._directory.clips / Path(f"{event.id}.mp4").name).unlink(missing_ok=True)
            if event.snapshot:
                (self._directory.snapshots / Path(event.snapshot).name).unlink(missing_ok=True)
