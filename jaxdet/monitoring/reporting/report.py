"""The monitor's report: one page that needs no other file."""

import base64
import datetime
import functools
import itertools
import time
from pathlib import Path

import jinja2

from jaxdet.core.errors import FileError
from jaxdet.io.files import format_csv, write_together
from jaxdet.io.image_io import encode_image, read_image, shrink_image
from jaxdet.monitoring.events import Event, format_timestamp
from jaxdet.monitoring.reporting import summary
from jaxdet.monitoring.storage.database import IS_DISMISSED, MonitorDatabase
from jaxdet.monitoring.storage.directory import MonitorDirectory

MAX_ROWS = 50  # of events, of workers and of cameras
THUMBNAIL = 200


def write_reports(database: MonitorDatabase, directory: MonitorDirectory, items: list[str]) -> None:
    """Write `report.html` and `events.csv` from one state of the database, so that they agree."""
    page = _render_page(database, directory, items)
    columns = [*Event("violation", "", "", 0).to_json(), "review"]
    labels = dict(database.query_rows("SELECT id, label FROM reviews"))
    rows = [event.to_json() | {"review": labels.get(event.id)} for event in database.read_events()]
    table = format_csv(rows, columns)
    write_together({directory.events: table, directory.report: page})


@functools.cache
def create_environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "clock": _format_time,
        "duration": _format_duration,
        "percent": _format_percentage,
    }
    return environment


def _render_page(database: MonitorDatabase, directory: MonitorDirectory, items: list[str]) -> str:
    def encode_thumbnail(event: Event) -> str | None:
        try:
            path = directory.resolve_file(directory.path / str(event.snapshot))
            return _encode_thumbnail(path, path.stat().st_mtime_ns) if path else None
        except (FileError, OSError):  # past the limits, or never written
            return None

    def count_rows(table: str) -> int:
        return next(database.query_rows(f"SELECT count(*) FROM {table}"))[0]

    environment = create_environment("jaxdet.monitoring.reporting")
    violations = f"WHERE kind = 'violation' AND NOT {IS_DISMISSED}"
    gaps = "WHERE kind = 'not watched'"
    cameras = "SELECT camera FROM tallies WHERE NOT still UNION "
    cameras += "SELECT camera FROM events WHERE end IS NOT start"
    latest = f"ORDER BY start DESC LIMIT {MAX_ROWS}"
    metadata = database.read_metadata()
    unfinished = "WHERE status != 'complete'"
    return environment.get_template("report.html").render(
        now=time.time(),
        moving=summary.summarize_by_item(database, items, still=False),
        still=summary.summarize_by_item(database, items, still=True),
        cameras={
            camera: summary.summarize_over_time(database, camera)
            for (camera,) in list(database.query_rows(f"{cameras} LIMIT {MAX_ROWS}"))
        },
        violations=[
            (event, encode_thumbnail(event))
            for event in database.read_events(f"{violations} {latest}")
        ],
        gaps=list(database.read_events(f"{gaps} {latest}")),
        workers=summary.summarize_by_worker(database, MAX_ROWS),
        counts={
            "violations": count_rows(f"events {violations}"),
            "dismissed": count_rows(f"events WHERE {IS_DISMISSED}"),
            "gaps": count_rows(f"events {gaps}"),
            "workers": count_rows("tracks"),
            "unfinished": count_rows(f"sources {unfinished}"),
        },
        unfinished=list(database.read_sources(f"{unfinished} LIMIT {MAX_ROWS}")),
        skipped_files=metadata.get("skipped files", []),
        sources_without_camera=metadata.get("sources without camera", []),
        alert_counts=database.count_alerts(),
        alerts=list(itertools.islice(database.read_alerts(), MAX_ROWS)),
        assumed_times=metadata.get("assumed times", False),
        models=metadata.get("models", []),
        identified=metadata.get("identified", False),
    )


@functools.lru_cache(maxsize=2 * MAX_ROWS)
def _encode_thumbnail(path: Path, _mtime_ns: int) -> str:
    image = shrink_image(read_image(path), THUMBNAIL)
    return "data:image/jpeg;base64," + base64.b64encode(encode_image(image)).decode()


def _format_time(timestamp: float | str) -> str:
    text = timestamp if isinstance(timestamp, str) else format_timestamp(timestamp)
    return f"{text[:10]} {text[11:19]} {text[23:]}"


def _format_duration(seconds: float) -> str:
    return (
        f"{seconds:.1f}\N{NO-BREAK SPACE}s"
        if seconds < 60
        else str(datetime.timedelta(seconds=round(seconds)))
    )


def _format_percentage(fraction: float) -> str:
    """Format a percentage, with 100% and 0% only for exact values."""
    return f"{min(max(round(100 * fraction), fraction > 0), 99 + (fraction >= 1)):d}%"
