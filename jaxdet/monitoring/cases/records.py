"""The rows of the `cases` and `reviews` tables."""

import json
from dataclasses import dataclass
from typing import Literal

from jaxdet.monitoring.analysis.association import Verdict

CaseKind = Literal["event", "random", "uncertain"]
Label = Literal["worn", "missing", "not a person", "unclear", "not required"]
"""What a reviewer says is true. Any label but `missing` dismisses an event."""


@dataclass(frozen=True)
class Case:
    """One verdict on one worker in one frame, in column order. An event's case has its ID.

    Attributes:
        stratum: the camera whose error rates it estimates. Loose images share the stratum "".
        box: JSON for the worker's corners, as fractions of the frame.
        frame: a file name in `frames/` and, once it is reviewed, in `reviewed/`.
        priority: a spot check is replaced by one of its stratum with a higher priority.
        created: when the monitor ran, in seconds since 1970.
    """

    id: str
    kind: CaseKind
    stratum: str
    camera: str
    time: float
    track: int | None
    zone: str | None
    item: str
    verdict: Verdict
    box: str
    frame: str
    source_id: int
    priority: float
    created: float

    @property
    def corners(self) -> list[float]:
        return json.loads(self.box)
