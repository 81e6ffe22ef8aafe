"""Leaving dismissed events out of the tallies, by rows of negative amounts."""

import math
import sqlite3

from jaxdet.monitoring.events import Event

_LIVE_PERIOD = 60
_FILE_PERIOD = 1
# A frame's verdict counts for the time since the frame before, which may precede the event.
_MAX_LEAD_SECONDS = 5.0
# Rows from before format 4 have track 0, and hold all workers together.
_SELECT_MISSING_AMOUNTS = """
    SELECT period, zone, sum(amount), sum(amount * (track IN (:track, 0))), max(track = :track)
    FROM tallies
    WHERE camera = :camera AND still = :still AND period > :after AND period <= :until
        AND item = :item AND verdict = 'missing' AND source_id = :source_id
    GROUP BY period, zone
    ORDER BY zone IS NOT :zone
"""


def get_tally_period(is_live: bool) -> int:
    return _LIVE_PERIOD if is_live else _FILE_PERIOD


def update_dismissal(connection: sqlite3.Connection, event: Event) -> None:
    """Cancel the event's `missing` amounts if its review dismisses it, or else restore them."""
    connection.execute("DELETE FROM tallies WHERE event_id = ? AND event_id != ''", [event.id])
    query = "SELECT 1 FROM reviews WHERE id = ? AND label != 'missing'"
    if not connection.execute(query, [event.id]).fetchone():
        return
    length = get_tally_period(not event.source_id)
    is_still = event.track is None
    end = math.inf if event.end is None else event.end
    parameters = {
        "track": event.track or 0,
        "camera": event.camera,
        "still": is_still,
        "item": event.subject,
        "source_id": event.source_id,
        "zone": event.zone or "",
        "after": event.start - length,
        "until": end,
    }
    rows = connection.execute(_SELECT_MISSING_AMOUNTS, parameters).fetchall()
    for period, zone, total, track_total, has_track in rows[:1] if is_still else rows:
        overlap = min(end, period + length) - max(event.start, period)
        limit = 1 if is_still else overlap + _MAX_LEAD_SECONDS * has_track
        key = (event.camera, is_still, period, event.subject, event.source_id, zone)
        connection.execute(
            "INSERT INTO tallies (camera, still, period, item, source_id, zone, verdict, track, "
            "event_id, amount) VALUES (?,?,?,?,?,?,'missing',?,?,?)",
            (*key, event.track or 0, event.id, -max(min(total, track_total, limit), 0)),
        )
