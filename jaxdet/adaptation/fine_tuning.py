"""Fine-tuning a detector, or a verifier, on a site's reviews without forgetting."""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict

from jaxdet.core.console import logger
from jaxdet.data.dataset import Dataset, Sample, Split
from jaxdet.models.model import Model
from jaxdet.models.weights.file import read_model
from jaxdet.training.artifacts.run_directory import RunDirectory
from jaxdet.training.config.loading import make_config
from jaxdet.training.data.images import load_images
from jaxdet.training.device_selection import create_mesh
from jaxdet.training.frozen import get_layer_name
from jaxdet.training.run import train_on_dataset

MAX_TRAINING_SIZE = 640
_COMMON_SETTINGS = {"keep_classes": True, "freeze_statistics": True, "schedule.shape": "linear"}


@dataclass(frozen=True)
class Recipe:
    """The settings of one fine-tuning.

    Attributes:
        new_weight: of the fine-tuned weights, in their interpolation with the starting ones.
        trains_features: if False, only the layers that end in class scores train. Reviews say
            nothing of where a box lies, and features that stay frozen are not forgotten.
    """

    step_count: int
    batch_size: int
    new_weight: float
    trains_features: bool
    settings: dict[str, Any]


DETECTOR_RECIPE = Recipe(
    step_count=200,
    batch_size=16,
    new_weight=0.5,
    trains_features=False,
    settings={
        "optimizer": {"learning_rate": 0.002},
        "augmentation": {"mosaic": 0.3, "scale": 0.5, "plain_epochs": 0},
    },
)
VERIFIER_RECIPE = Recipe(
    step_count=300,
    batch_size=32,
    new_weight=0.75,
    trains_features=True,
    settings={
        "optimizer": {"learning_rate": 0.0003},
        "augmentation": {"mosaic": 0, "scale": 0.25, "translate": 0.1, "rotate": 15},
    },
)


def fine_tune_model(
    recipe: Recipe, model: Model, weights: Path, samples: list[Sample], directory: Path, device: str
) -> Model:
    """Fine-tune `model`, whose file is `weights`, and interpolate the result with it."""
    epochs = math.ceil(recipe.step_count / math.ceil(len(samples) / recipe.batch_size))
    size = min(model.image_size, MAX_TRAINING_SIZE)
    settings = {"weights": weights, "epochs": epochs, "patience": epochs, "image_size": size}
    trained_layers = [] if recipe.trains_features else _list_class_branches(model)
    settings |= {"batch_size": recipe.batch_size, "trained_layers": trained_layers}
    config = make_config(None, _COMMON_SETTINGS | recipe.settings | settings)
    # The last epoch is used whatever it scores, so validation only checks for divergence.
    validation = [sample for sample in samples if len(sample.boxes)][:1]
    dataset = Dataset(
        model.names, {"train": Split("train", samples), "val": Split("val", validation)}
    )
    load = partial(load_images, dataset, size, skip_invalid=False)
    run_directory = RunDirectory(directory)
    level = logger.level
    logger.setLevel(logging.WARNING)  # or it would report those scores
    try:
        train_on_dataset(config, model, dataset, load, run_directory, create_mesh(config, device))
    finally:
        logger.setLevel(level)
    variables = jax.tree.map(
        lambda old, new: old + recipe.new_weight * (new - old),
        model.variables,
        read_model(run_directory.last).variables,
    )
    return replace(
        model, variables=variables, origin=(*model.origin, "adapted to a site's reviews")
    )


def _list_class_branches(model: Model) -> list[str]:
    """Return the layers that end in class scores. If the model names none, every layer trains."""
    class_layers = set(model.spec.get_class_layers())
    paths = flatten_dict(model.variables["params"])
    return sorted({get_layer_name(path) for path in paths if class_layers.intersection(path)})
