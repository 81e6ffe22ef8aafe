"""Training a detector."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxdet.api.common import Location, require_jax
from jaxdet.core.errors import JaxdetError

if TYPE_CHECKING:
    from jaxdet.training.callbacks import Callback
    from jaxdet.training.result import Run


def train(
    config: Location | None = None,
    *,
    out: Location,
    device: str = "auto",
    skip_invalid: bool = False,
    backup: Location | None = None,
    tensorboard: bool = False,
    callbacks: Sequence["Callback"] = (),
    **settings: Any,
) -> "Run":
    """Train into the directory `out`, or resume the same run there.

    Args:
        config: a YAML file, or the name of a bundled config, such as "sc-yolo".
        device: "auto", "cpu", "gpu" or "tpu".
        skip_invalid: go on without the images that cannot be used, and list them.
        backup: a directory, as on Google Drive, to copy each checkpoint to and to resume from.
        tensorboard: also log each epoch for TensorBoard, in the run directory.
        callbacks: are given each step's and each epoch's metrics.
        settings: override the config: `data`, `model`, `weights`, `epochs`, `image_size`,
            `batch_size`, `seed` and the rest. A section is a dict, as in
            `optimizer={"name": "sgd", "learning_rate": 0.02}`, or `optimizer="sgd"`.

    Raises:
        JaxdetError: for any error in the input, and if training diverges.
    """
    require_jax()
    from jaxdet.training.artifacts.run_directory import OutputOptions, RunDirectory
    from jaxdet.training.config.loading import make_config
    from jaxdet.training.run import run_training

    path = Path(out).expanduser()
    backup_path = Path(backup).expanduser() if backup else None
    if backup_path and backup_path.resolve().is_relative_to(path.resolve()):
        raise JaxdetError("--backup must be outside the run directory")
    directory = RunDirectory(path, OutputOptions(backup_path, tensorboard, callbacks))
    return run_training(make_config(config, settings), directory, device, skip_invalid)
