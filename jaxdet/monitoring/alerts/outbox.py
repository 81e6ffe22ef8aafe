"""The outbox: each event's alerts, from their creation until a receiver accepts them."""

import base64
import contextlib
import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from jaxdet.core.console import logger
from jaxdet.monitoring.alerts.delivery import Alert, DeliveryFailure, DeliveryQueue
from jaxdet.monitoring.events import Event
from jaxdet.monitoring.site_config import AlertChannel, Mqtt

_IDENTITY_KEYS = ("helmet_registered_to", "code")


class Outbox:
    """Queues alerts in memory, so a full disk delays none. The recorder stores `get_unsaved()`.

    Args:
        channels: by name, with their secrets filled in.
        stored_alerts: those that earlier runs did not deliver. A rejected one is sent again only
            if its channel's address has changed.
    """

    def __init__(
        self, channels: dict[str, AlertChannel], stored_alerts: Iterable[Alert], directory: Path
    ) -> None:
        self._channels = channels
        self._directory = directory
        self._unsaved: dict[str, Alert] = {}
        self._last_errors: dict[str, str | None] = {}
        backlogs: dict[str, list[Alert]] = {name: [] for name in channels}
        for alert in stored_alerts:
            if channel := channels.get(alert.channel):
                if alert.destination != _hash_address(channel.url):
                    alert = replace(alert, status="pending", not_before=0.0)
                if alert.status == "pending":
                    backlogs[alert.channel].append(alert)
        self._queues = {
            name: DeliveryQueue(partial(self._send_alert, channel), backlogs[name])
            for name, channel in channels.items()
        }

    def add_event(self, event: Event, unsaved_jpeg: bytes | None, is_rename: bool = False) -> None:
        """Queue an alert on each channel; for a change of identity, on those that carry names."""
        for name, channel in self._channels.items():
            if channel.names or not is_rename:
                shows_snapshot = not is_rename and event.end in (None, event.start)
                message = event.to_json() | {"attach_snapshot": shows_snapshot}
                alert = Alert(name, message, jpeg=unsaved_jpeg if channel.pictures else None)
                self._unsaved[alert.id] = alert
                self._queues[name].put_alert(alert)

    def get_unsaved(self) -> list[Alert]:
        """Return the alerts that changed since `mark_saved`, and log each new failure."""
        for name, queue in self._queues.items():
            while queue.changed:
                alert = queue.changed.popleft()
                self._unsaved[alert.id] = alert
                if alert.error and alert.error != self._last_errors.get(name):
                    event_id = alert.message["id"]
                    logger.info(
                        f"The {name} alert of event {event_id} is {alert.status}: {alert.error}"
                    )
                self._last_errors[name] = alert.error
        return list(self._unsaved.values())

    def mark_saved(self) -> None:
        self._unsaved.clear()

    def close(self, wait_for_backlog: bool) -> None:
        for queue in self._queues.values():
            queue.close(wait_for_backlog)

    def _send_alert(self, channel: AlertChannel, alert: Alert) -> DeliveryFailure | None:
        """Send an alert with the channel's current settings.

        Disabling `names` therefore also applies to alerts that are already pending.
        """
        message = dict(alert.message)
        attach_snapshot = message.pop("attach_snapshot") and message["snapshot"]
        if not channel.names:
            message |= dict.fromkeys(_IDENTITY_KEYS)
        message["text"] = _describe_event(message)
        if channel.pictures and attach_snapshot:
            with contextlib.suppress(OSError):  # `keep` has removed it
                jpeg = alert.jpeg or (self._directory / message["snapshot"]).read_bytes()
                message["jpeg"] = base64.b64encode(jpeg).decode()
        alert.destination = _hash_address(channel.url)
        if isinstance(channel, Mqtt):
            from jaxdet.monitoring.alerts.mqtt import publish_message  # slow to import

            return publish_message(channel.url, channel.topic, message)
        from jaxdet.monitoring.alerts.webhook import post_message

        return post_message(channel.url, message)


def _hash_address(url: str) -> int:
    """Return 16 hash bits, which reveal a change of address but cannot recover a secret."""
    return zlib.crc32(url.encode()) & 0xFFFF


def _describe_event(message: dict[str, Any]) -> str:
    if message["kind"] == "violation":
        text = f"{message['camera']}: a worker has no {message['item']}"
    else:
        text = f"{message['camera']}: not watched ({message['reason']})"
    if message["zone"]:
        text += f" in {message['zone']}"
    if message["helmet_registered_to"]:
        text += f", helmet registered to {message['helmet_registered_to']}"
    if message["seconds"]:
        return f"{text}, for {message['seconds']:g} s from {message['start']}"
    return f"{text}, at {message['start']}"
