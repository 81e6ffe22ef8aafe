"""The pruning report: size, latency and accuracy before and after."""

import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxdet.exporting.graph import trace_graph
from jaxdet.inference.onnx.conventions import INPUT
from jaxdet.inference.onnx.session import open_session
from jaxdet.io.figures import create_figure, save_figure
from jaxdet.io.files import write_json
from jaxdet.models.model import Model

TIMED_SIZE = 640
TIMED_RUNS = 15


@dataclass(frozen=True)
class ModelMetrics:
    """GFLOPs and onnxruntime's milliseconds on the CPU are at 640 pixels. Scores are on val."""

    parameters: int
    gflops: float
    milliseconds: float
    map50: float
    map: float


@dataclass(frozen=True)
class PruningResult:
    """A pruned model's directory. It stands for that directory wherever a path is expected.

    Attributes:
        channels: each layer's outputs, before and after.
        whole: the layers whose outputs cannot shrink.
    """

    folder: Path
    before: ModelMetrics
    after: ModelMetrics
    channels: dict[str, tuple[int, int]]
    whole: list[str]

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"PruningResult({str(self.folder)!r}, before={self.before}, after={self.after})"

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"folder": str(self.folder)}

    def write(self) -> None:
        write_json(self.folder / "pruning.json", self.to_json())
        figure = create_figure(9, 1.5 + 0.13 * len(self.channels))
        axes = figure.add_subplot()
        before, after = zip(*self.channels.values(), strict=True)
        axes.barh(list(self.channels), before, color="lightgrey", label="before")
        axes.barh(list(self.channels), after, label="after")
        axes.set(title="Output channels of each layer", ylim=(len(before), -1))
        axes.tick_params(axis="y", labelsize=7)
        axes.legend()
        save_figure(figure, self.folder / "channels.png")


def measure_latencies(*models: Model) -> list[float]:
    """Return median milliseconds. Runs are interleaved, so that load affects the models equally."""
    graphs = (trace_graph(model, "ultralytics", (TIMED_SIZE, TIMED_SIZE), 1) for model in models)
    sessions = [open_session(graph.SerializeToString()) for graph in graphs]
    images = {INPUT: np.random.default_rng(0).random((1, 3, TIMED_SIZE, TIMED_SIZE), np.float32)}

    def time_run(session: Any) -> float:
        start = time.perf_counter()
        session.run(None, images)
        return time.perf_counter() - start

    times = [[time_run(session) for session in sessions] for _ in range(TIMED_RUNS)]
    return (1000 * np.median(times, axis=0)).tolist()
