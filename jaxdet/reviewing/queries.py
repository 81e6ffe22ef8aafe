"""Pages of events and spot checks, and the error rates that their reviews give."""

import datetime
import math
from collections import Counter, defaultdict
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from jaxdet.monitoring.events import format_timestamp
from jaxdet.monitoring.storage.database import IS_DISMISSED, MonitorDatabase
from jaxdet.monitoring.storage.directory import MonitorDirectory

PAGE_SIZE = 40
MAX_CHOICES = 500
LOOSE_IMAGES = "images with no camera"

_Z_95 = 1.959964
_STATE_CONDITIONS = {
    "unreviewed": "id NOT IN (SELECT id FROM reviews)",
    "reviewed": "id IN (SELECT id FROM reviews)",
    "confirmed": "id IN (SELECT id FROM reviews WHERE label = 'missing')",
    "dismissed": IS_DISMISSED,
}

Date = Annotated[datetime.date, Field(ge=datetime.date(1971, 1, 1), le=datetime.date(9000, 1, 1))]


class DateRange(BaseModel):
    """Local dates, both included."""

    first: Date | None = None
    last: Date | None = None

    def get_bounds(self) -> tuple[float, float]:
        def get_midnight(date: datetime.date) -> float:
            return datetime.datetime.combine(date, datetime.time()).timestamp()

        end = get_midnight(self.last + datetime.timedelta(1)) if self.last else math.inf
        return get_midnight(self.first) if self.first else -math.inf, end


class Filters(DateRange):
    """The query parameters of a page of events or spot checks.

    `after_time` and `after_id` are those of the previous page's last row.
    """

    camera: str | None = None
    zone: str | None = None
    item: str | None = None
    worker: str | None = None  # a track's number or a registered name
    state: Literal["unreviewed", "reviewed", "confirmed", "dismissed"] | None = None
    kind: Literal["random", "uncertain"] = "random"
    after_time: float = math.inf
    after_id: str = ""


def list_events(
    database: MonitorDatabase, directory: MonitorDirectory, filters: Filters
) -> list[dict[str, Any]]:
    """Return a page of violations, newest first."""
    conditions: dict[str, tuple[Any, ...]] = {
        "start >= ? AND start < ?": filters.get_bounds(),
        "(start, id) < (?, ?)": (filters.after_time, filters.after_id),
        **_get_shared_conditions(filters, "subject"),
    }
    index = ""
    if worker := (filters.worker or "").strip():
        track = int(worker) if worker.isdecimal() and len(worker) < 18 else -1
        is_own = "SELECT id FROM events WHERE track = ? OR identity = ? COLLATE NOCASE"
        conditions[f"id IN ({is_own})"] = (track, worker)
        index = "+"  # so that SQLite starts from the worker's few events
    clause = f"WHERE {index}kind = 'violation' AND {' AND '.join(conditions)}"
    events = database.read_events(
        f"{clause} ORDER BY start DESC, id DESC LIMIT {PAGE_SIZE}", *sum(conditions.values(), ())
    )
    return [
        event.to_json()
        | {"time": event.start, "verdict": "missing"}
        | _describe_case(database, directory, event.id, event.snapshot)
        for event in list(events)
    ]


def list_spot_checks(
    database: MonitorDatabase, directory: MonitorDirectory, filters: Filters
) -> list[dict[str, Any]]:
    """Return a page in the order of their random IDs, so that any prefix is a fair sample."""
    conditions: dict[str, tuple[Any, ...]] = {
        "kind = ? AND id > ?": (filters.kind, filters.after_id),
        "time >= ? AND time < ?": filters.get_bounds(),
        **_get_shared_conditions(filters, "item"),
    }
    clause = f"WHERE {' AND '.join(conditions)} ORDER BY id LIMIT {PAGE_SIZE}"
    return [
        {key: getattr(case, key) for key in ("id", "camera", "track", "zone", "item", "verdict")}
        | {"time": case.time, "start": format_timestamp(case.time)}
        | _describe_case(database, directory, case.id, None)
        for case in list(database.read_cases(clause, *sum(conditions.values(), ())))
    ]


def list_choices(database: MonitorDatabase) -> dict[str, list[str]]:
    """Return the values that each filter can take."""

    def list_distinct(column: str) -> list[str]:
        query = f"SELECT DISTINCT {column} FROM events WHERE kind = 'violation' LIMIT {MAX_CHOICES}"
        return [value for (value,) in database.query_rows(query) if value]

    metadata = database.read_metadata()
    site = metadata.get("site", {})
    zones = [name for zone_list in list_distinct("zone") for name in zone_list.split(", ")]
    choices = {
        "camera": {*list_distinct("camera"), *metadata.get("previews", ())},
        "zone": {*zones, *site.get("zones", ())},
        "item": {*list_distinct("subject"), *site.get("require", ())},
    }
    return {name: sorted(values) for name, values in choices.items()}


def estimate_error_rates(database: MonitorDatabase) -> list[dict[str, Any]]:
    """Return, for each camera and verdict, the fraction of random spot checks that were errors.

    `worn` is an error if the item was missing or there was no person; `unobservable` is counted if
    it hid a missing item.
    """
    counts = defaultdict[tuple[str, str], Counter[str]](Counter)
    for stratum, verdict, label, count in database.query_rows(
        "SELECT stratum, verdict, label, count(*) FROM reviews CROSS JOIN cases USING (id) "
        "WHERE kind = 'random' GROUP BY 1, 2, 3"
    ):
        counts[stratum, verdict][label] = count
    rows = []
    for (stratum, verdict), labels in sorted(counts.items()):
        errors = labels["missing"] + labels["not a person"] * (verdict == "worn")
        if total := labels["worn"] + labels["missing"] + labels["not a person"]:
            low, high = compute_wilson_interval(errors, total)
            row = {"camera": stratum or LOOSE_IMAGES, "verdict": verdict, "errors": errors}
            rows.append(row | {"reviewed": total, "low": low, "high": high})
    return rows


def compute_wilson_interval(successes: int, total: int) -> tuple[float, float]:
    """Return the 95% score interval of a binomial proportion (Wilson, 1927)."""
    centre = successes + _Z_95**2 / 2
    margin = _Z_95 * math.sqrt(successes * (total - successes) / total + _Z_95**2 / 4)
    return max(centre - margin, 0) / (total + _Z_95**2), (centre + margin) / (total + _Z_95**2)


def _get_shared_conditions(filters: Filters, item_column: str) -> dict[str, tuple[Any, ...]]:
    candidates = {
        "camera = ?": filters.camera,
        f"{item_column} = ?": filters.item,
        "instr(', ' || zone || ', ', ', ' || ? || ', ')": filters.zone,  # zones may overlap
    }
    conditions: dict[str, tuple[Any, ...]] = {k: (v,) for k, v in candidates.items() if v}
    return conditions | ({_STATE_CONDITIONS[filters.state]: ()} if filters.state else {})


def _describe_case(
    database: MonitorDatabase, directory: MonitorDirectory, case_id: str, snapshot: str | None
) -> dict[str, Any]:
    case = next(database.read_cases("WHERE id = ?", case_id), None)
    reviews = database.query_rows("SELECT label, reason FROM reviews WHERE id = ?", case_id)
    label, note = next(reviews, (None, ""))
    return {
        "label": label,
        "note": note,
        "box": case.corners if case and directory.find_frame(case.frame) else None,
        "has_snapshot": bool(snapshot and directory.resolve_file(directory.path / snapshot)),
        "has_clip": bool(directory.resolve_file(directory.clips / f"{case_id}.mp4")),
    }
