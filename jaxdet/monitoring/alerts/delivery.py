"""Delivering one channel's alerts in order, in a thread, until each is accepted or rejected."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

RETRY_DELAYS = (1.0, 2.0, 5.0, 15.0, 60.0)  # seconds; the last repeats
MAX_PENDING_COUNT = 100_000
# On closing, delivery continues until no alert has been delivered or rejected for this long.
IDLE_TIMEOUT_SECONDS = 5.0
THROTTLED_TIMEOUT_SECONDS = 30.0  # likewise, while the receiver asks for a delay


@dataclass
class Alert:
    """One event's message for one channel, and its delivery state.

    Attributes:
        destination: a checksum of the address that last answered, which may itself be a secret.
        not_before: the earliest time of the next attempt that the receiver allows, since 1970.
        jpeg: the snapshot, only if it could not be written to disk.
    """

    channel: str
    message: dict[str, Any]
    status: Literal["pending", "delivered", "rejected"] = "pending"
    error: str | None = None
    destination: int | None = None
    not_before: float = 0.0
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    jpeg: bytes | None = None


class DeliveryFailure(NamedTuple):
    """The result of a failed delivery attempt.

    `error` never holds the address. `may_be_specific` is True if the alert may be the cause.
    """

    error: str
    is_permanent: bool = False
    retry_after: float | None = None
    may_be_specific: bool = False


class DeliveryQueue:
    """One channel's pending alerts, and the thread that sends them.

    `changed` receives each alert whose fields the thread has updated.
    """

    def __init__(
        self, send: Callable[[Alert], DeliveryFailure | None], alerts: Iterable[Alert]
    ) -> None:
        self.changed: deque[Alert] = deque()
        self._send = send
        self._pending = deque(alerts)
        self._condition = threading.Condition()
        self._is_closed = False
        self._settled_at = 0.0
        self._is_throttled = False
        threading.Thread(target=self._deliver_alerts, daemon=True).start()

    def put_alert(self, alert: Alert) -> None:
        with self._condition:
            if len(self._pending) >= MAX_PENDING_COUNT:
                alert.status = "rejected"
                alert.error = f"more than {MAX_PENDING_COUNT:,} alerts were pending"
            else:
                self._pending.append(alert)
                self._condition.notify_all()

    def close(self, wait_for_backlog: bool) -> None:
        """Stop once the queue is empty or idle. Otherwise wait `IDLE_TIMEOUT_SECONDS` at most."""
        started_at = time.monotonic()
        with self._condition:
            try:
                while self._pending:
                    deadline = started_at + IDLE_TIMEOUT_SECONDS
                    if wait_for_backlog:
                        timeout = (
                            THROTTLED_TIMEOUT_SECONDS
                            if self._is_throttled
                            else IDLE_TIMEOUT_SECONDS
                        )
                        deadline = max(started_at, self._settled_at) + timeout
                    remaining = deadline - time.monotonic()
                    if remaining <= max(self._pending[0].not_before - time.time(), 0):
                        break
                    self._condition.wait(remaining)
            finally:
                self._is_closed = True
                self._condition.notify_all()

    def _deliver_alerts(self) -> None:
        failure_count = 0
        delay = 0.0
        while alert := self._wait_for_alert(delay):
            failure = self._send(alert)
            with self._condition:
                alert.error = failure.error if failure else None
                self._is_throttled = bool(failure and failure.retry_after)
                if failure is None or failure.is_permanent:
                    alert.status = "rejected" if failure else "delivered"
                    self._pending.popleft()
                    self._settled_at = time.monotonic()
                    failure_count = 0
                    delay = 0.0
                else:
                    delay = RETRY_DELAYS[min(failure_count, len(RETRY_DELAYS) - 1)]
                    failure_count += 1
                    if failure.retry_after is not None:
                        alert.not_before = time.time() + failure.retry_after
                        delay = RETRY_DELAYS[0]
                    elif failure.may_be_specific and failure_count >= len(RETRY_DELAYS):
                        self._pending.rotate(-1)  # so that it does not block the others for ever
                self.changed.append(alert)
                self._condition.notify_all()

    def _wait_for_alert(self, min_delay: float) -> Alert | None:
        """Return the next alert once it is due, or None once the queue is closed."""
        with self._condition:
            self._condition.wait_for(lambda: self._pending or self._is_closed)
            if not self._is_closed:
                delay = max(min_delay, self._pending[0].not_before - time.time())
                self._condition.wait_for(lambda: self._is_closed, delay)
            return None if self._is_closed else self._pending[0]
