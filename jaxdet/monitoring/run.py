"""A monitor run: opening its directory, running its sources, and summarizing the results."""

import contextlib
import threading
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from jaxdet.core.console import logger
from jaxdet.core.errors import FileError, format_bullets
from jaxdet.io.files import format_path
from jaxdet.io.parallel_reading import report_errors
from jaxdet.monitoring.alerts.outbox import Outbox
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
from jaxdet.monitoring.cases.site_record import record_site
from jaxdet.monitoring.events import Event
from jaxdet.monitoring.reporting import summary
from jaxdet.monitoring.site_config import Site
from jaxdet.monitoring.site_file import SiteFile
from jaxdet.monitoring.sources.live import close_earlier_run, watch_cameras
from jaxdet.monitoring.sources.recordings import FileMonitor, recover_killed_run
from jaxdet.monitoring.sources.source_planning import SourcePlan
from jaxdet.monitoring.sources.source_records import SourceMatcher
from jaxdet.monitoring.storage.database import MonitorDatabase
from jaxdet.monitoring.storage.directory import MonitorDirectory
from jaxdet.monitoring.storage.recorder import Recorder

MAX_LISTED_NAMES = 50


@dataclass(frozen=True)
class MonitorResult:
    """A summary of a monitor directory, including earlier runs.

    Attributes:
        seconds, pictures: how much was watched, of video and of still images.
        in_video, in_pictures: each item's `VerdictTotals` of workers' seconds, and of their
            observations.
        undelivered_alerts: the number that are `pending`, and that a receiver `rejected`.
        sources_without_camera: up to 50 for which zones were ignored and every item required.
    """

    folder: Path
    events: list[Event]
    seconds: float
    in_video: dict[str, summary.VerdictTotals]
    pictures: float
    in_pictures: dict[str, summary.VerdictTotals]
    undelivered_alerts: dict[str, int]
    sources_without_camera: list[str]

    def __repr__(self) -> str:
        return f"MonitorResult({str(self.folder)!r}, {len(self.events)} events)"

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {
            "folder": str(self.folder),
            "events": [e.to_json() for e in self.events],
        }


def run_monitor(
    plan: SourcePlan,
    site_file: SiteFile,
    analyzer: FrameAnalyzer,
    output_directory: Path,
    start: float | None,
    stop: threading.Event,
    skip_invalid: bool,
) -> MonitorResult:
    directory = MonitorDirectory(output_directory)
    is_live = bool(plan.cameras)
    site = site_file.site
    channels = site_file.get_alert_channels()
    with directory.lock(), contextlib.closing(MonitorDatabase(directory.database)) as database:
        if database.read_metadata().get("live", is_live) != is_live:
            kind = "files" if is_live else "cameras"
            raise FileError(output_directory, f"holds the results of {kind}; choose another --out")
        recover_killed_run(database)
        outbox = Outbox(channels, database.read_alerts(), output_directory)
        recorder = Recorder(site, directory, database, outbox, is_live)
        recorder.metadata |= {"live": is_live, "cameras": list(plan.cameras), "stopped": False}
        recorder.metadata |= {"identified": True} if analyzer.identifier else {}
        with recorder.tolerate_write_errors():
            record_site(site_file, directory, recorder.metadata)
        errors = []
        is_finished = False
        try:
            if is_live:
                _record_sources_without_camera(list(plan.cameras), site, recorder)
                close_earlier_run(recorder, list(database.read_events("WHERE end IS NULL")))
                recordings = directory.drawn if site.record else None
                with contextlib.suppress(KeyboardInterrupt):  # the usual way to end
                    watch_cameras(plan.cameras, analyzer, recorder, recordings, stop)
            else:
                errors = _monitor_files(plan, analyzer, recorder, database, directory, start)
                is_finished = True
        finally:
            recorder.metadata["stopped"] = True
            recorder.close(wait_for_alerts=is_finished)
            if any((alert_counts := database.count_alerts()).values()):
                logger.warning(
                    "Alerts not delivered: {pending:,} pending, {rejected:,} rejected. Pending "
                    "ones are sent by the next monitor with this --out.".format(**alert_counts)
                )
        report_errors("the sources", errors, skip_invalid)
        items = list(site.require)
        return MonitorResult(
            output_directory,
            list(database.read_events()),
            *summary.summarize_by_item(database, items, still=False),
            *summary.summarize_by_item(database, items, still=True),
            alert_counts,
            recorder.metadata.get("sources without camera", []),
        )


def _monitor_files(
    plan: SourcePlan,
    analyzer: FrameAnalyzer,
    recorder: Recorder,
    database: MonitorDatabase,
    directory: MonitorDirectory,
    start: float | None,
) -> list[FileError]:
    stored = {record.id: record for record in database.read_sources()}
    matcher = SourceMatcher(stored, analyzer.site.cameras, directory.drawn)
    records = {
        source: matcher.create_record(source, camera, start)
        for source, camera in plan.files.items()
    }
    names = [record.camera for record in records.values()]
    reassigned = {stored[record.id].camera for record in records.values() if record.id in stored}
    earlier = recorder.metadata.get("sources without camera", [])
    recorder.metadata["sources without camera"] = [
        name for name in earlier if name not in reassigned
    ]
    _record_sources_without_camera(names, analyzer.site, recorder)
    _extend_metadata_list(recorder, "skipped files", list(map(format_path, plan.skipped_paths)))
    recorder.metadata["assumed times"] = start is None
    file_monitor = FileMonitor(analyzer, recorder, directory.drawn)
    file_monitor.monitor_files(records)
    return file_monitor.errors


def _record_sources_without_camera(names: list[str], site: Site, recorder: Recorder) -> None:
    if names := [name for name in names if not site.applies_zones(name)]:
        logger.info(
            "These sources belong to none of the site's cameras, so zones do not apply and every "
            f"item is required everywhere. --camera NAME assigns them.{format_bullets(names)}"
        )
        _extend_metadata_list(recorder, "sources without camera", names)


def _extend_metadata_list(recorder: Recorder, key: str, names: list[str]) -> None:
    combined = dict.fromkeys([*names, *recorder.metadata.get(key, [])])
    recorder.metadata[key] = list(combined)[:MAX_LISTED_NAMES]
