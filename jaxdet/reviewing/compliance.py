"""Compliance by day, shift, camera, zone or item, without the dismissed events."""

import datetime
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from jaxdet.monitoring.reporting.summary import VerdictTotals
from jaxdet.monitoring.site_config import DEFAULT_SHIFTS
from jaxdet.monitoring.storage.database import IS_DISMISSED, WATCHED, MonitorDatabase
from jaxdet.reviewing.queries import DateRange

Grouping = Literal["day", "shift", "camera", "zone", "item"]

QUARTER_SECONDS = 900
COLUMNS = (
    *("item", "unit", "compliance", "worn", "missing", "unobservable", "violations"),
    *("seconds_watched", "seconds_not_watched", "model"),
)
_MAX_SPLIT_QUARTERS = 40_000  # over a year; a longer gap is counted where it starts
_GROUP_COLUMNS = {"camera": "camera", "zone": "coalesce(zone, '')", "item": "''"}


class SummaryRequest(DateRange):
    by: Grouping = "day"


@dataclass
class _Group:
    watched: float = 0.0
    not_watched: float = 0.0
    amounts: dict[tuple[str, bool], dict[str, float]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(float))
    )
    violations: dict[tuple[str, bool], int] = field(default_factory=lambda: defaultdict(int))


def summarize_compliance(database: MonitorDatabase, request: SummaryRequest) -> dict[str, Any]:
    """Return a row for each group, item and unit, and the totals of time."""
    metadata = database.read_metadata()
    start, end = request.get_bounds()
    is_by_time = request.by not in _GROUP_COLUMNS
    column = _GROUP_COLUMNS.get(request.by, f"CAST(start / {QUARTER_SECONDS} AS INTEGER)")
    get_name = _create_name_function(
        request.by, metadata.get("site", {}).get("shifts", DEFAULT_SHIFTS)
    )
    groups = defaultdict[str, _Group](_Group)
    amounts_query = (
        f"SELECT {column}, item, verdict, still, sum(amount) FROM quarters "
        "WHERE start >= ? AND start < ? GROUP BY 1, 2, 3, 4 HAVING sum(amount) > 1e-6"
    )
    for key, item, verdict, is_still, amount in database.query_rows(amounts_query, start, end):
        group = groups[get_name(key)]
        if item != WATCHED:
            group.amounts[item, bool(is_still)][verdict] += amount
        elif not is_still:
            group.watched += amount
    violations_query = (
        f"SELECT {column}, subject, end IS start, count(*) FROM events INDEXED BY events_by_time "
        "WHERE kind = 'violation' AND start >= ? AND start < ? "
        f"AND NOT {IS_DISMISSED} GROUP BY 1, 2, 3"
    )
    for key, item, is_still, count in database.query_rows(violations_query, start, end):
        group = groups[get_name(key)]
        is_still = bool(is_still) and (item, True) in group.amounts
        group.amounts.setdefault((item, is_still), defaultdict(float))
        group.violations[item, is_still] += count
    for camera, gap_start, gap_end in _list_gaps(database, metadata, start, end):
        if is_by_time:
            for quarter, seconds in _split_into_quarters(gap_start, gap_end):
                groups[get_name(quarter)].not_watched += seconds
        else:
            groups[get_name(camera if request.by == "camera" else "")].not_watched += (
                gap_end - gap_start
            )
    model = ", then ".join(metadata.get("models", ())) or "not recorded"
    rows = [
        {request.by: name} | row | {"model": model}
        for name in sorted(groups, reverse=request.by == "day")
        for row in _format_rows(groups[name], has_times=request.by != "zone")
    ]
    return {
        "by": request.by,
        "rows": rows,
        "model": model,
        "seconds_watched": sum(group.watched for group in groups.values()),
        "seconds_not_watched": sum(group.not_watched for group in groups.values()),
    }


def _create_name_function(grouping: Grouping, shifts: dict[str, str]) -> Callable[[Any], str]:
    """Return the function from a query's key to its group's name."""
    starts = sorted((start, name) for name, start in shifts.items())

    @functools.cache
    def get_name(key: Any) -> str:
        if grouping in _GROUP_COLUMNS:
            return key or ("outside every zone" if grouping == "zone" else "")
        local = datetime.datetime.fromtimestamp(key * QUARTER_SECONDS)
        if grouping == "day":
            return local.date().isoformat()
        clock = f"{local.hour:02}:{local.minute:02}"
        start, name = max((pair for pair in starts if pair[0] <= clock), default=starts[-1])
        return f"{name} (from {start})"

    return get_name


def _list_gaps(
    database: MonitorDatabase, metadata: dict[str, Any], start: float, end: float
) -> Iterator[tuple[str, float, float]]:
    """Yield the times that were not watched, clipped to `start` and `end`."""
    query = "SELECT camera, start, end FROM events WHERE kind = 'not watched' AND start < ?"
    for camera, gap_start, gap_end in database.query_rows(
        f"{query} AND NOT coalesce(end <= ?, 0)", end, start
    ):
        if gap_end is None:
            gap_end = metadata.get("alive", {}).get(camera, gap_start)
        if min(gap_end, end) > max(gap_start, start):
            yield camera, max(gap_start, start), min(gap_end, end)


def _split_into_quarters(start: float, end: float) -> Iterator[tuple[int, float]]:
    quarters = range(int(start // QUARTER_SECONDS), math.ceil(end / QUARTER_SECONDS))
    if len(quarters) > _MAX_SPLIT_QUARTERS:
        yield quarters[0], end - start
        return
    for index in quarters:
        yield index, min(end, (index + 1) * QUARTER_SECONDS) - max(start, index * QUARTER_SECONDS)


def _format_rows(group: _Group, has_times: bool) -> Iterator[dict[str, Any]]:
    times = {"seconds_watched": group.watched, "seconds_not_watched": group.not_watched}
    times = times if has_times else {}
    if not group.amounts and has_times:
        yield dict.fromkeys(COLUMNS) | times
    for (item, is_still), amounts in sorted(group.amounts.items()):
        totals = VerdictTotals(**amounts)
        yield (
            dict.fromkeys(COLUMNS)
            | vars(totals)
            | times
            | {
                "item": item,
                "unit": "workers" if is_still else "seconds",
                "compliance": totals.compliance,
                "violations": group.violations[item, is_still],
            }
        )
