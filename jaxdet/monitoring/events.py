"""The monitor's events and their serialized form."""

import datetime
import uuid
from dataclasses import dataclass, field
from typing import Literal

from jaxdet.symbols.artwork import format_code
from jaxdet.symbols.reading.accumulator import Identity


def format_timestamp(timestamp: float) -> str:
    """Format seconds since 1970 as ISO 8601, in the local time zone."""
    utc = datetime.datetime.fromtimestamp(timestamp, datetime.timezone.utc)
    return utc.astimezone().isoformat(timespec="milliseconds")


@dataclass
class Event:
    """A violation, or a time when a camera was not watched. Times are seconds since 1970.

    Attributes:
        subject: the item that was missing, or why nothing was watched.
        end: None while it goes on.
        snapshot: an image's path within the monitor's directory.
        identity, code: whom the helmet in the snapshot is registered to, and its stickers.
        source_id, file: the monitored file's row in the database, and its path. 0 for a camera.
    """

    kind: Literal["violation", "not watched"]
    camera: str
    subject: str
    start: float
    end: float | None = None
    track: int | None = None
    zone: str | None = None
    snapshot: str | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    identity: str | None = None
    code: str | None = None
    source_id: int = 0
    file: str | None = None

    def assign_identity(self, identity: Identity) -> bool:
        """Set the event's name and code, and return whether either changed."""
        before = (self.identity, self.code)
        self.identity = identity.name
        self.code = format_code(identity.code) or None
        return before != (self.identity, self.code)

    def to_json(self) -> dict[str, object]:
        """Return the JSON record, which is also a row of events.csv."""
        violation = self.kind == "violation"
        return {
            "id": self.id,
            "kind": self.kind,
            "camera": self.camera,
            "track": self.track,
            "item": self.subject if violation else None,
            "reason": None if violation else self.subject,
            "zone": self.zone,
            "start": format_timestamp(self.start),
            "end": None if self.end is None else format_timestamp(self.end),
            "seconds": None if self.end is None else round(self.end - self.start, 2),
            "snapshot": self.snapshot,
            "helmet_registered_to": self.identity,
            "code": self.code,
            "file": self.file,
        }
