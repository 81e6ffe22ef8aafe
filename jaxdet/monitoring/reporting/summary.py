"""Aggregate queries over a monitor's database."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from jaxdet.monitoring.storage.database import WATCHED, MonitorDatabase

MAX_BAR_COUNT = 60
_PERIODS = (1, 2, 5, 10, 30, 60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400)


@dataclass(frozen=True)
class VerdictTotals:
    """The worker-seconds, or the number of observations, with each verdict."""

    worn: float = 0.0
    missing: float = 0.0
    unobservable: float = 0.0

    @property
    def total(self) -> float:
        return self.worn + self.missing + self.unobservable

    @property
    def compliance(self) -> float | None:
        """The fraction worn / (worn + missing), or None if both are 0."""
        return self.worn / (self.worn + self.missing) if self.worn + self.missing else None


def summarize_by_item(
    database: MonitorDatabase, items: list[str], still: bool
) -> tuple[float, dict[str, VerdictTotals]]:
    """Return the seconds or images watched, and each item's totals."""
    query = (
        "SELECT item, verdict, round(sum(amount), 6) FROM quarters WHERE still = ? GROUP BY 1, 2"
    )
    sums: dict[str, dict[str, float]] = defaultdict(dict, {item: {} for item in items})
    for item, verdict, amount in database.query_rows(query, still):
        sums[item][verdict] = amount
    watched = sums.pop(WATCHED, {}).get(WATCHED, 0)
    return watched, {item: VerdictTotals(**amounts) for item, amounts in sums.items()}


def summarize_over_time(
    database: MonitorDatabase, camera: str
) -> tuple[int, list[tuple[int, float, VerdictTotals]]]:
    """Return the period length, and each period's start, seconds watched and verdict totals."""
    (first, last), *_ = database.query_rows(
        "SELECT min(a), max(b) FROM ("
        "SELECT period AS a, period AS b FROM tallies WHERE camera = ?1 "
        "UNION ALL SELECT start, coalesce(end, start) FROM events WHERE camera = ?1)",
        camera,
    )
    first = int(first)
    last = int(last)
    min_seconds = 60 if database.read_metadata().get("live") else 1
    length = next(
        (n for n in _PERIODS if n >= max((last - first) / MAX_BAR_COUNT, min_seconds)), _PERIODS[-1]
    )
    first -= first % min_seconds
    query = (
        "SELECT (period - ?) / ?, verdict, round(sum(amount), 6) FROM tallies WHERE camera = ? "
        "GROUP BY 1, 2"
    )
    sums: list[dict[str, float]] = [{} for _ in range(first, last + 1, length)]
    for index, verdict, amount in database.query_rows(query, first, length, camera):
        sums[index][verdict] = amount
    return length, [
        (first + i * length, s.pop(WATCHED, 0), VerdictTotals(**s)) for i, s in enumerate(sums)
    ]


def summarize_by_worker(database: MonitorDatabase, limit: int) -> list[dict[str, Any]]:
    """Return the tracks with the longest violations, with `VerdictTotals` for each item."""
    rows = database.query_rows(
        "SELECT record FROM tracks ORDER BY missing DESC, number LIMIT ?", limit
    )
    records = [json.loads(text) for (text,) in rows]
    query = "SELECT track, item, -sum(amount) FROM tallies WHERE event_id != '' GROUP BY 1, 2"
    dismissed = {(track, item): amount for track, item, amount in database.query_rows(query)}
    for record in records:
        for item, seconds in record["seconds"].items():
            if amount := min(dismissed.get((record["track"], item), 0), seconds.get("missing", 0)):
                seconds["missing"] = round(seconds["missing"] - amount, 1)
                dismissed[record["track"], item] -= amount
    return [
        r | {"totals": {k: VerdictTotals(**v) for k, v in r["seconds"].items()}} for r in records
    ]
