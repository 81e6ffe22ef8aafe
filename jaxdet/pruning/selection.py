"""A run's choice of channels. It is stored, since it can differ in rounding between machines."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from jaxdet.io.files import read_json, write_json
from jaxdet.models.model import Model
from jaxdet.models.weights.file import compute_checksum
from jaxdet.pruning.coupling import Layer, Path
from jaxdet.pruning.lamp import choose_channels
from jaxdet.pruning.magnitudes import ActivationMagnitudes, WeightMagnitudes
from jaxdet.pruning.reconstruction import LayerRefitter
from jaxdet.training.artifacts.checkpoints import has_checkpoint
from jaxdet.training.artifacts.run_directory import RunDirectory

STAGE_COUNT = 2  # four were no more accurate

_FILE_NAME = "kept-channels.json"


@dataclass(frozen=True)
class ChannelSelector:
    model: Model
    speedup: float
    multiple: int
    criterion: Literal["activations", "weights"]
    directory: RunDirectory

    def select_channels(
        self, layers: dict[Path, Layer], get_refitter: Callable[[], LayerRefitter]
    ) -> np.ndarray:
        """Return which channels to keep: for a run that resumes, those that it began with."""
        path = self.directory.path / _FILE_NAME
        criterion = self.criterion
        if has_checkpoint(self.directory.checkpoints):
            if not path.exists():  # releases that stored no selection had only this criterion
                criterion = "weights"
            elif (stored := read_json(path))["request"] == self._describe_request():
                return np.array(stored["kept"], bool)
        choose = functools.partial(choose_channels, self.model, layers, self.speedup, self.multiple)
        if criterion == "weights":
            return choose(lambda kept: WeightMagnitudes(self.model, layers))

        def measure_magnitudes(kept: np.ndarray) -> ActivationMagnitudes:
            refitter = get_refitter()
            model = self.model if kept.all() else refitter.refit_layers(kept)
            return ActivationMagnitudes(model, layers, refitter.images)

        return choose(measure_magnitudes, STAGE_COUNT)

    def write_selection(self, kept: np.ndarray) -> None:
        content = {"request": self._describe_request(), "kept": kept.astype(int).tolist()}
        write_json(self.directory.path / _FILE_NAME, content)

    def _describe_request(self) -> dict[str, Any]:
        settings = {key: getattr(self, key) for key in ("speedup", "multiple", "criterion")}
        return settings | {"weights": compute_checksum(self.model.variables)}
