"""Train, evaluate and run detectors of personal protective equipment, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxdet.api.common import require_jax
from jaxdet.api.comparing import compare
from jaxdet.api.data import check, convert
from jaxdet.api.demonstration import demo
from jaxdet.api.detecting import evaluate, predict, predict_each
from jaxdet.api.exporting import export
from jaxdet.api.functional import create_data_loader, create_model
from jaxdet.api.loading import load
from jaxdet.api.monitoring import (
    evaluate_cascade,
    evaluate_verdicts,
    monitor,
    write_crops,
    write_verifier_crops,
)
from jaxdet.api.pruning import prune
from jaxdet.api.reviewing import adapt, review, sample
from jaxdet.api.symbols import assign_symbols, print_symbols, render_symbols, symbol_range
from jaxdet.api.training import train
from jaxdet.api.zoo import list_models, register_model
from jaxdet.core.detections import Detections
from jaxdet.core.errors import JaxdetError
from jaxdet.evaluation.scores import Scores
from jaxdet.inference.detector import Detector
from jaxdet.inference.prediction import Prediction
from jaxdet.io.drawing import draw

if TYPE_CHECKING:
    from jaxdet.api.frame_monitor import FrameMonitor
    from jaxdet.losses.assigner import Targets as Targets
    from jaxdet.models.spec import ModelSpec as ModelSpec
    from jaxdet.training.callbacks import Callback as Callback

# These are slow to import. Those that are not in `__all__` also need JAX.
_LAZY_MODULES = {
    "Callback": "jaxdet.training.callbacks",
    "FrameMonitor": "jaxdet.api.frame_monitor",
    "ModelSpec": "jaxdet.models.spec",
    "Targets": "jaxdet.losses.assigner",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'jaxdet' has no attribute '{name}'")
    if name not in __all__:
        require_jax()
    return getattr(importlib.import_module(_LAZY_MODULES[name]), name)


__all__ = [
    "Detections",
    "Detector",
    "FrameMonitor",
    "JaxdetError",
    "Prediction",
    "Scores",
    "adapt",
    "assign_symbols",
    "check",
    "compare",
    "convert",
    "create_data_loader",
    "create_model",
    "demo",
    "draw",
    "evaluate",
    "evaluate_cascade",
    "evaluate_verdicts",
    "export",
    "list_models",
    "load",
    "monitor",
    "predict",
    "predict_each",
    "print_symbols",
    "prune",
    "register_model",
    "render_symbols",
    "review",
    "sample",
    "symbol_range",
    "train",
    "write_crops",
    "write_verifier_crops",
]
