"""The result of a training run."""

from dataclasses import dataclass
from pathlib import Path

from jaxdet.training.artifacts.metrics import get_headline_scores
from jaxdet.training.config.schema import Config


@dataclass(frozen=True)
class Run:
    """A finished run. It stands for its directory wherever a path is expected.

    Attributes:
        history: the rows of `metrics.csv`, one for each epoch.
        best: the row of the epoch whose weights the run stands for. Epoch 0 is `start`.
        start: the starting weights' scores on val, if they know every class.
    """

    folder: Path
    config: Config
    history: list[dict[str, float]]
    best: dict[str, float]
    start: dict[str, float]

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        scores = get_headline_scores(self.best)
        return f"Run({str(self.folder)!r}, map50={scores['map50']:.4f}, map={scores['map']:.4f})"
