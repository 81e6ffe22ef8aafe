"""Each camera's state, as the monitor last recorded it."""

import time
from typing import Any

from jaxdet.monitoring.events import format_timestamp
from jaxdet.monitoring.storage.database import MonitorDatabase

WATCHING = "watching"
STOPPED = "monitor not running"
RECORDED = "recorded"
MAX_SILENT_SECONDS = 15.0  # a live monitor writes every two seconds


def list_cameras(database: MonitorDatabase) -> list[dict[str, Any]]:
    metadata = database.read_metadata()
    alive_times = metadata.get("alive", {})
    preview_times = metadata.get("previews", {})
    zones = metadata.get("site", {}).get("zones", {})
    gaps = database.read_events(
        "INDEXED BY open_events WHERE end IS NULL AND +kind = 'not watched'"
    )
    reasons = {event.camera: event.subject for event in gaps}

    def get_state(name: str) -> str:
        if name not in alive_times:
            return RECORDED
        is_running = time.time() - alive_times[name] < MAX_SILENT_SECONDS
        return (
            reasons.get(name, WATCHING) if is_running and not metadata.get("stopped") else STOPPED
        )

    return [
        {
            "name": name,
            "state": get_state(name),
            "is_in_site_file": name in metadata.get("site", {}).get("cameras", ()),
            "frame_time": format_timestamp(preview_times[name]) if name in preview_times else None,
            "zones": {k: v["polygon"] for k, v in zones.items() if v.get("camera") in (None, name)},
        }
        for name in sorted({*alive_times, *preview_times})
    ]


def is_healthy(database: MonitorDatabase) -> bool:
    """Return whether every camera of the latest live run is being watched."""
    current = database.read_metadata().get("cameras")
    cameras = (x for x in list_cameras(database) if current is None or x["name"] in current)
    return all(camera["state"] in (WATCHING, RECORDED) for camera in cameras)
