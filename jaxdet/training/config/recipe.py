"""The defaults that depend on the run. A value that the user gave is never changed.

Only the learning rate, and what an optimizer's own definition requires, depend on the optimizer, so
that a comparison of optimizers varies nothing else.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxdet.core.base_config import BaseConfig
from jaxdet.core.errors import JaxdetError
from jaxdet.data.dataset import Dataset, KeypointSchema
from jaxdet.models import registry
from jaxdet.models.model import Model
from jaxdet.models.weights.pretrained import BACKBONES
from jaxdet.runtime.devices import get_default_precision
from jaxdet.training.config.optimizer import Custom, Sophia
from jaxdet.training.config.schema import RANDOM, Augmentation, Backbone, Config
from jaxdet.training.data.images import ImageSet
from jaxdet.training.optimizers.custom import inspect_optimizer

DEFAULT_MODEL = "yolo11n"
CLIP_NORM = 10.0  # as in the papers

# Strong augmentation pays only once a run is long enough to overfit. Each setting moves from its
# first value to its second, the papers', between these numbers of epochs.
_SHORT_AND_LONG = (10, 50)
_AUGMENTATION = {
    "mosaic": (0.0, 1.0),
    "scale": (0.25, 0.5),
    "saturation": (0.4, 0.7),
    "value": (0.3, 0.4),
}
# Step counts, and the factor on Muon's learning rate at each, in a run from random weights.
_SHORT_RUN_FACTORS = (700, 1200), (1.7, 1.0)
_SHORT_RUN_MIN_BATCH = 16  # images in an update; with fewer, the factor is 1


class DatasetStatistics(NamedTuple):
    """The train split's statistics. `box_size` is the mean √(wh), in input pixels."""

    image_count: int
    class_count: int
    box_size: float = 1.0
    keypoint_schema: KeypointSchema | None = None
    allows_flip: bool = True

    @classmethod
    def measure(cls, dataset: Dataset, images: ImageSet) -> "DatasetStatistics":
        return cls(
            len(images.samples),
            len(dataset.classes),
            images.box_size,
            images.keypoint_schema,
            dataset.allows_flip,
        )


def resolve_model(config: Config, source: Model | None) -> Config:
    """Return `config` with its model and backbone decided, which need no dataset."""
    model = config.model or (source.architecture if source else DEFAULT_MODEL)
    backbone = _resolve_backbone(config.backbone, model, source)
    return config.model_copy(update={"model": model, "backbone": backbone})


def resolve_config(
    config: Config, statistics: DatasetStatistics, source: Model | None, device: Any
) -> Config:
    """Return `config` with every default filled in.

    `source` is the model that the run starts from.
    """
    model = config.model or (source.architecture if source else DEFAULT_MODEL)
    if registry.is_pose(model) and statistics.keypoint_schema is None:
        if config.model:
            raise JaxdetError(f"{model} needs keypoint labels, but the dataset has no 'kpt_shape'")
        model = registry.get_detector_name(model)
    epochs = config.epochs
    steps = epochs * statistics.image_count / (config.batch_size * config.accumulate)
    backbone = _resolve_backbone(config.backbone, model, source)
    is_pretrained = backbone.weights not in (None, RANDOM) or source is not None
    is_raised = not is_pretrained and config.batch_size * config.accumulate >= _SHORT_RUN_MIN_BATCH
    for key in ("freeze_statistics", "trained_layers"):
        if getattr(config, key) and not (source and source.architecture == model):
            raise JaxdetError(f"'{key}' needs --weights, of the architecture that is trained")
    learning_rates = {
        "muon": _compute_muon_learning_rate(steps, is_raised) / (5 if source else 1),
        "adamw": 0.001 if source else 0.004,
        "sgd": 0.01,
        "sophia": 0.8 * 0.01 / (4 + statistics.class_count),
        "sophia-g": 0.8 * 0.01 / (4 + statistics.class_count),
    }
    nwd = float(model.startswith("offshore-"))
    parts: dict[str, Any] = {
        "optimizer": _fill_defaults(
            config.optimizer, learning_rate=learning_rates.get(config.optimizer.name)
        ),
        "schedule": _fill_defaults(config.schedule, warmup_epochs=min(epochs / 10, 3.0)),
        "augmentation": _resolve_augmentation(
            config,
            statistics.keypoint_schema if registry.is_pose(model) else None,
            statistics.allows_flip,
        ),
        "backbone": backbone,
        "loss": _fill_defaults(config.loss, nwd=nwd, nwd_scale=round(statistics.box_size, 2)),
    }
    if config.keep_classes and "distillation" not in config.loss.model_fields_set:
        parts["loss"] = parts["loss"].model_copy(update={"distillation": 1.0})
    resolved = _fill_defaults(config.model_copy(update=parts), model=model)
    return _fill_defaults(
        _fit_optimizer(resolved, statistics.class_count), precision=get_default_precision(device)
    )


def _fit_optimizer(config: Config, class_count: int) -> Config:
    """Turn off, by default, whatever would contradict the optimizer's own definition."""
    if not isinstance(config.optimizer, Custom):
        return _fill_defaults(
            config, clip_norm=0.0 if isinstance(config.optimizer, Sophia) else CLIP_NORM
        )
    assert config.model is not None
    optimizer = inspect_optimizer(config.optimizer, registry.create_spec(config.model, class_count))
    if optimizer.is_schedule_free:
        if config.backbone.rate_factor != 1 and not config.backbone.freeze:
            raise JaxdetError(
                "a schedule-free optimizer's updates must not be rescaled; set "
                f"backbone.rate_factor to 1, not {config.backbone.rate_factor}"
            )
        if "shape" not in config.schedule.model_fields_set:
            schedule = config.schedule.model_copy(update={"shape": "constant"})
            config = config.model_copy(update={"schedule": schedule})
        if "ema_horizon" not in config.model_fields_set:
            config = config.model_copy(update={"ema_horizon": 0.0})
    return _fill_defaults(config, clip_norm=0.0 if optimizer.needs_true_gradient else CLIP_NORM)


def _resolve_augmentation(
    config: Config, keypoint_schema: KeypointSchema | None, allows_flip: bool
) -> Augmentation:
    strengths = {
        key: round(float(np.interp(config.epochs, _SHORT_AND_LONG, ends)), 4)
        for key, ends in _AUGMENTATION.items()
    }
    lacks_flip_indices = keypoint_schema is not None and keypoint_schema.flip_indices is None
    if lacks_flip_indices and config.augmentation.flip:
        raise JaxdetError(
            "a flipped image would have its left and right keypoints confused. Add 'flip_idx' "
            "to the dataset's description, or leave augmentation.flip unset"
        )
    if not allows_flip and config.augmentation.flip:
        raise JaxdetError("the dataset says 'mirror: false', so leave augmentation.flip unset")
    plain_epochs = min(config.epochs // 10, 10)
    flip = 0.5 if allows_flip and not lacks_flip_indices else 0.0
    return _fill_defaults(config.augmentation, plain_epochs=plain_epochs, flip=flip, **strengths)


def _resolve_backbone(requested: Backbone, model: str, source: Model | None) -> Backbone:
    pretrained = BACKBONES.get(model)
    if pretrained is None and requested.weights is not None:
        raise JaxdetError(f"'backbone.weights' is for {', '.join(BACKBONES)}, not for {model}")
    has_random_weights = requested.weights == RANDOM or not (pretrained or source)
    if has_random_weights and (requested.freeze or requested.frozen_layers):
        raise JaxdetError("a frozen backbone would keep its random weights; start from --weights")
    if pretrained is None or requested.weights == RANDOM:
        return _fill_defaults(requested, freeze=False, rate_factor=1.0)
    weights = None if source and source.architecture == model else pretrained.repository
    return _fill_defaults(
        requested, weights=weights, freeze=pretrained.frozen, rate_factor=pretrained.rate_factor
    )


def _compute_muon_learning_rate(steps: float, is_raised: bool) -> float:
    """Scale as 1/√steps. Muon's updates have one size, so a run's distance grows as lr·√steps."""
    factor = np.interp(steps, *_SHORT_RUN_FACTORS) if is_raised else 1
    return round(float(factor * np.clip(0.2 / steps**0.5, 0.001, 0.01)), 4)


def _fill_defaults[Part: BaseConfig](part: Part, **defaults: Any) -> Part:
    return part.model_copy(update={k: v for k, v in defaults.items() if getattr(part, k) is None})
