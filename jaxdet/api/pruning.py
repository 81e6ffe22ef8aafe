"""Pruning a model."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from jaxdet.api.common import Location, require_jax
from jaxdet.core.errors import JaxdetError
from jaxdet.inference.onnx.session import open_onnxruntime

if TYPE_CHECKING:
    from jaxdet.pruning.report import PruningResult

EPOCHS = 50
MULTIPLE = 8

Criterion = Literal["activations", "weights"]


def prune(
    model: Location,
    *,
    speedup: float,
    data: Location,
    out: Location,
    epochs: int = EPOCHS,
    multiple: int = MULTIPLE,
    criterion: Criterion = "activations",
    device: str = "auto",
    skip_invalid: bool = False,
    **settings: Any,
) -> "PruningResult":
    """Remove the weakest channels, and fine-tune in the run directory `out`, or resume there.

    Args:
        speedup: the GFLOPs before, over the GFLOPs after.
        epochs: of fine-tuning; 0 for none.
        multiple: every width that shrinks ends as a multiple of this.
        criterion: what ranks channels: the error that removing one leaves on training images, or
            its weights' norm, as in the MFD-YOLO paper.
        settings: as for `train`. `image_size` is by default the model's own.
    """
    if not (speedup > 1 and math.isfinite(speedup)):
        raise JaxdetError(f"the speed-up must be above 1, not {speedup}")
    if multiple < 1:
        raise JaxdetError(f"widths must be a multiple of 1 or more, not of {multiple}")
    if criterion not in get_args(Criterion):
        raise JaxdetError(f"criterion must be one of {get_args(Criterion)}, not {criterion!r}")
    if fixed := sorted({"weights", "backbone.weights"} & set(settings)):
        raise JaxdetError(f"'{fixed[0]}' cannot be set here: it is the model that is pruned")
    require_jax()
    open_onnxruntime()  # before jax2onnx imports it
    from jaxdet.models.weights.file import read_model
    from jaxdet.pruning.run import run_pruning
    from jaxdet.pruning.selection import ChannelSelector
    from jaxdet.training.artifacts.run_directory import RunDirectory
    from jaxdet.training.config.loading import make_config

    loaded = read_model(model)
    arguments = {
        "image_size": loaded.image_size,
        "data": data,
        "weights": model,
        "epochs": epochs or 1,
    }
    request = make_config(None, arguments | settings)
    directory = RunDirectory(Path(out).expanduser())
    selector = ChannelSelector(loaded, speedup, multiple, criterion, directory)
    return run_pruning(selector, request, epochs > 0, device, skip_invalid)
