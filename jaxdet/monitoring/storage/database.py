"""The monitor's database: events, tracks, time watched, monitored files and undelivered alerts."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from jaxdet.core.errors import FileError
from jaxdet.monitoring.alerts.delivery import Alert
from jaxdet.monitoring.cases.records import Case, Label
from jaxdet.monitoring.events import Event
from jaxdet.monitoring.sources.source_records import SourceRecord
from jaxdet.monitoring.storage.dismissals import update_dismissal
from jaxdet.monitoring.storage.schema import MIGRATIONS

WATCHED = ""  # stands for an item in the tallies, and counts the camera's own time
IS_DISMISSED = "id IN (SELECT id FROM reviews WHERE label != 'missing')"  # an SQL condition

_TALLY_KEY = "camera, still, period, item, verdict, source_id, zone, track, event_id"
BUSY_TIMEOUT_SECONDS = 20.0  # the monitor and the review application both write

Tally = tuple[str, bool, int, str, str, int, str, int]
"""A camera, whether the amount is of still images rather than seconds, the first second of a
period, an item, a verdict, a source ID, a zone and a track."""


@dataclass
class Changes:
    """Rows that are not yet in the database. Events and sources are by ID."""

    events: dict[str, Event] = field(default_factory=dict)
    tracks: list[dict[str, Any]] = field(default_factory=list)
    tallies: dict[Tally, float] = field(default_factory=lambda: defaultdict(float))
    sources: dict[int, SourceRecord] = field(default_factory=dict)


class MonitorDatabase:
    def __init__(self, path: Path) -> None:
        try:
            self._database = sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)
            stored_version = self._database.execute("PRAGMA user_version").fetchone()[0]
            if stored_version > len(MIGRATIONS):
                raise FileError(path, f"format {stored_version} needs a newer jaxdet")
            for version, script in enumerate(MIGRATIONS[stored_version:], stored_version + 1):
                self._database.executescript(
                    f"BEGIN; {script} PRAGMA user_version = {version}; COMMIT;"
                )
        except sqlite3.Error as error:
            raise FileError(path, f"cannot be opened: {error}") from None

    def close(self) -> None:
        self._database.close()

    def write_changes(
        self, changes: Changes, alerts: Iterable[Alert], metadata: Mapping[str, Any]
    ) -> None:
        """Write in one transaction.

        Tallies are added, and other rows replace those with the same ID.
        """
        with self._database as database:
            self._insert_rows(changes)
            open_events = self.read_events(
                f"INDEXED BY open_events WHERE end IS NULL AND {IS_DISMISSED}"
            )
            for event in [*open_events, *changes.events.values()]:
                update_dismissal(database, event)
            for alert in alerts:
                if alert.status == "delivered":
                    database.execute("DELETE FROM outbox WHERE id = ?", [alert.id])
                    continue
                state = (alert.status, alert.error, alert.destination, alert.not_before)
                database.execute(
                    "INSERT INTO outbox VALUES (?1,?2,?3,?4,?5,?6,?7) ON CONFLICT (id) DO UPDATE "
                    "SET status = ?3, error = ?4, destination = ?5, not_before = ?6",
                    (alert.channel, json.dumps(alert.message), *state, alert.id),
                )
            encoded = ((key, json.dumps(value)) for key, value in metadata.items())
            database.executemany("REPLACE INTO notes VALUES (?,?)", encoded)

    def replace_sources(self, replacements: Mapping[int, Changes]) -> None:
        """Replace all the rows of each source ID, in one transaction."""
        with self._database as database:
            for table in ("events", "tracks", "tallies"):
                database.executemany(f"DELETE FROM {table} WHERE source_id = ?", zip(replacements))
            for changes in replacements.values():
                self._insert_rows(changes)
                for event in changes.events.values():
                    self._inherit_review(event)

    def write_cases(self, cases: Iterable[Case], evicted_ids: Iterable[str]) -> list[str]:
        """Add `cases`, remove the evicted ones, and return the frames that no case uses now."""
        with self._database as database:
            database.executemany(f"REPLACE INTO cases VALUES ({'?,' * 13}?)", map(astuple, cases))
        return self.delete_cases("id = ?", zip(evicted_ids))

    def delete_cases(self, condition: str, parameter_rows: Iterable[tuple[Any, ...]]) -> list[str]:
        """Delete the unreviewed cases that match, and return the frames that no case uses now."""
        where = f"WHERE {condition} AND id NOT IN (SELECT id FROM reviews)"
        frames = set()
        with self._database as database:
            for parameters in parameter_rows:
                frames |= {case.frame for case in self.read_cases(where, *parameters)}
                database.execute(f"DELETE FROM cases {where}", parameters)
        return [x for x in frames if not any(self.read_cases("WHERE frame = ? LIMIT 1", x))]

    def write_review(self, case_id: str, label: Label | None, reason: str = "") -> None:
        """Store the review of an event or a spot check; with no `label`, delete it."""
        with self._database as database:
            database.execute("DELETE FROM reviews WHERE id = ?", [case_id])
            if label:
                row = (case_id, label, reason, time.time())
                database.execute("INSERT INTO reviews VALUES (?,?,?,?)", row)
            for event in list(self.read_events("WHERE id = ?", case_id)):
                update_dismissal(database, event)

    def read_cases(self, clause: str, *values: Any) -> Iterator[Case]:
        return (Case(*row) for row in self.query_rows(f"SELECT * FROM cases {clause}", *values))

    def read_metadata(self) -> dict[str, Any]:
        return {key: json.loads(value) for key, value in self.query_rows("SELECT * FROM notes")}

    def read_events(self, clause: str = "ORDER BY start", *values: Any) -> Iterator[Event]:
        return (Event(*row) for row in self.query_rows(f"SELECT * FROM events {clause}", *values))

    def read_sources(self, clause: str = "") -> Iterator[SourceRecord]:
        return (SourceRecord(*row) for row in self.query_rows(f"SELECT * FROM sources {clause}"))

    def read_alerts(self) -> Iterator[Alert]:
        """Yield the undelivered alerts, oldest first."""
        rows = self.query_rows("SELECT * FROM outbox ORDER BY rowid")
        return (Alert(channel, json.loads(message), *rest) for channel, message, *rest in rows)

    def count_alerts(self) -> dict[str, int]:
        counts = self.query_rows("SELECT status, count(*) FROM outbox GROUP BY status")
        return {"pending": 0, "rejected": 0} | dict(counts)

    def query_rows(self, query: str, *values: Any) -> Iterator[Any]:
        return self._database.execute(query, values)

    def _inherit_review(self, event: Event) -> None:
        """Copy the review of the same event from an earlier analysis of its file."""
        self._database.execute(
            "INSERT OR IGNORE INTO reviews SELECT new.id, label, reason, reviews.time "
            "FROM cases new JOIN cases old USING (kind, source_id, time, item, box) "
            "JOIN reviews ON reviews.id = old.id WHERE new.id = ? ORDER BY reviews.time DESC",
            [event.id],
        )
        update_dismissal(self._database, event)

    def _insert_rows(self, changes: Changes) -> None:
        insert = self._database.executemany
        events = map(astuple, changes.events.values())
        insert("REPLACE INTO events VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)", events)
        sources = map(astuple, changes.sources.values())
        insert("REPLACE INTO sources VALUES (?,?,?,?,?,?,?,?,?,?,?)", sources)
        insert("INSERT INTO tracks VALUES (?,?,?,?,?)", map(_to_track_row, changes.tracks))
        insert(
            f"INSERT INTO tallies ({_TALLY_KEY}, amount) VALUES (?,?,?,?,?,?,?,?,'',?) "
            f"ON CONFLICT ({_TALLY_KEY}) DO UPDATE SET amount = amount + excluded.amount",
            ((*key, amount) for key, amount in changes.tallies.items()),
        )


def _to_track_row(track: dict[str, Any]) -> tuple[int, str, float, str, int]:
    missing = sum(seconds.get("missing", 0) for seconds in track["seconds"].values())
    return track["track"], track["source"], missing, json.dumps(track), track.get("source_id", 0)
