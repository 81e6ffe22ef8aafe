"""The commands that train."""

from pathlib import Path
from typing import Annotated

import tyro

from jaxdet.api import comparing, demonstration, pruning, training
from jaxdet.cli import printing
from jaxdet.cli.arguments import (
    Assignments,
    Device,
    ModelCode,
    ModelPath,
    parse_settings,
    register_model_code,
)
from jaxdet.core.errors import JaxdetError, format_bullets


def demo(out: Path = Path("runs/demo"), device: Device = "auto", json: bool = False) -> None:
    """Render a small site dataset, train on it, and monitor a clip. Nothing is downloaded.

    Args:
        out: The directory for the data, the run and the images.
        device: Where to run.
        json: Print the scores as JSON.
    """
    printing.print_scores(demonstration.demo(out, device=device), json)


def train(
    config: Annotated[str | None, tyro.conf.arg(metavar="CONFIG")] = None,
    /,
    *,
    out: Path,
    data: str | None = None,
    model: str | None = None,
    weights: str | None = None,
    keep_classes: bool = False,
    optimizer: str | None = None,
    learning_rate: float | None = None,
    epochs: int | None = None,
    image_size: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    set: Assignments = [],  # noqa: B006, tyro copies it
    device: Device = "auto",
    backup: Path | None = None,
    tensorboard: bool = False,
    skip_invalid: bool = False,
    json: bool = False,
) -> None:
    """Train a detector. The same command again resumes.

    Args:
        config: A YAML file, or a named config such as sc-yolo. Options override it.
        out: The run directory.
        data: A dataset's directory or zip, its data.yaml or annotation file, or tfds://NAME.
        model: One of `jaxdet models`, or FILE.py:FUNCTION. Unless set, --weights' or yolo11n.
        weights: Start from ppe, a run directory, a jaxdet weights file or an Ultralytics .pt.
        keep_classes: Keep the classes of --weights that the dataset lacks, after its own.
        optimizer: muon, adamw, sgd, sophia or sophia-g. Unless set, muon.
        learning_rate: The peak learning rate. Unless set, it follows from the optimizer.
        epochs: Unless set, 100.
        image_size: A multiple of 32. Unless set, 640.
        batch_size: Images in a batch, over all devices. Unless set, 16.
        seed: Fixes the starting weights, the order and the augmentation. Unless set, 0.
        set: Any other setting, such as augmentation.flip=0. It may be repeated.
        device: Where to run.
        backup: A directory, as on Google Drive, to copy each checkpoint to and to resume from.
        tensorboard: Also log each epoch for TensorBoard, in the run directory.
        skip_invalid: Go on without the images that cannot be used, and list them.
        json: Print the best epoch's row as JSON.
    """
    options = {
        "data": data,
        "model": model,
        "weights": weights,
        "keep_classes": keep_classes or None,
        "optimizer.name": optimizer,
        "optimizer.learning_rate": learning_rate,
        "epochs": epochs,
        "image_size": image_size,
        "batch_size": batch_size,
        "seed": seed,
    }
    settings = parse_settings(options, set)
    run = training.train(
        config,
        out=out,
        device=device,
        skip_invalid=skip_invalid,
        backup=backup,
        tensorboard=tensorboard,
        **settings,
    )
    printing.print_run(run.folder, run.best, json)


def compare(
    study: Annotated[str, tyro.conf.arg(metavar="STUDY")],
    /,
    *,
    out: Path,
    data: str | None = None,
    epochs: int | None = None,
    image_size: int | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    set: Assignments = [],  # noqa: B006, tyro copies it
    device: Device = "auto",
    skip_invalid: bool = False,
    json: bool = False,
) -> None:
    """Compare optimizers, models or settings. The same command resumes, or joins in.

    Args:
        study: A YAML file, or a named study such as optimizers. Options override it.
        out: The directory for the trials and the report.
        data: A dataset's directory or zip, its data.yaml or annotation file, or tfds://NAME.
        epochs: Of every arm that does not set its own.
        image_size: Of every arm that does not set its own.
        seeds: The number of repeats of each arm.
        folds: Cross-validate with this many folds, instead of repeating with seeds.
        set: Any other setting that the arms share, such as batch_size=32. It may be repeated.
        device: Where to run.
        skip_invalid: Go on without the images that cannot be used, and list them.
        json: Print the scores and the differences as JSON.
    """
    options = {"data": data, "epochs": epochs, "image_size": image_size}
    settings = parse_settings(options | {"seeds": seeds, "folds": folds}, set)
    result = comparing.compare(study, out=out, device=device, skip_invalid=skip_invalid, **settings)
    printing.print_comparison(result, json)
    if result and result.failures:
        raise JaxdetError(
            f"the report lacks the arms that failed:{format_bullets(result.failures)}"
        )


def prune(
    model_path: ModelPath,
    /,
    *,
    speedup: float,
    data: str,
    out: Path,
    epochs: int = pruning.EPOCHS,
    multiple: int = pruning.MULTIPLE,
    criterion: pruning.Criterion = "activations",
    learning_rate: float | None = None,
    image_size: int | None = None,
    batch_size: int | None = None,
    set: Assignments = [],  # noqa: B006, tyro copies it
    device: Device = "auto",
    model_code: ModelCode = None,
    skip_invalid: bool = False,
    json: bool = False,
) -> None:
    """Remove a model's weakest channels, and fine-tune it. The same command again resumes.

    Args:
        model_path: ppe, a run directory, a jaxdet weights file or an Ultralytics .pt.
        speedup: The GFLOPs before, over the GFLOPs after, such as 1.5.
        data: A dataset's directory or zip, its data.yaml or annotation file, or tfds://NAME.
        out: The run directory.
        epochs: Of fine-tuning; 0 for none.
        multiple: Every width that shrinks ends as a multiple of this.
        criterion: What ranks channels. The MFD-YOLO paper uses weights.
        learning_rate: The peak learning rate. Unless set, the recipe's.
        image_size: Unless set, the size that the model was trained at.
        batch_size: Images in a batch, over all devices. Unless set, 16.
        set: Any other training setting, such as seed=1. It may be repeated.
        device: Where to run.
        model_code: The code of your own architecture, which its weights need.
        skip_invalid: Go on without the images that cannot be used, and list them.
        json: Print the report as JSON.
    """
    register_model_code(model_code)
    options = {"speedup": speedup, "data": data, "epochs": epochs, "multiple": multiple}
    options |= {"optimizer.learning_rate": learning_rate, "image_size": image_size}
    settings = parse_settings(options | {"batch_size": batch_size, "criterion": criterion}, set)
    if "model" in settings:
        raise JaxdetError("'model' is given twice")
    result = pruning.prune(
        model_path, out=out, device=device, skip_invalid=skip_invalid, **settings
    )
    printing.print_pruning(result, json)
