"""Every setting of a run, typed and nested. `resolve_config` replaces each None."""

import math
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from jaxdet.core import plugins
from jaxdet.core.base_config import (
    BaseConfig,
    Count,
    Fraction,
    Momentum,
    Names,
    NonNegative,
    Positive,
    create_validator,
)
from jaxdet.core.letterbox import check_image_size
from jaxdet.data.class_mapping import ClassMappingConfig
from jaxdet.losses.detection import LossParameters
from jaxdet.models import registry
from jaxdet.runtime.devices import Precision
from jaxdet.training.config.optimizer import DEFAULT, Optimizer
from jaxdet.training.loss_function import LossFunction, list_term_names

RANDOM = "random"

ScheduleShape = Literal["plateau", "linear", "cosine", "constant"]

_LOSS_DEFAULTS: dict[str, float] = LossParameters._field_defaults


class Backbone(BaseConfig):
    weights: str | None = None  # a published backbone's name or directory, or RANDOM
    freeze: bool | None = None
    frozen_layers: Names = ()  # glob patterns of the backbone's top-level layers
    rate_factor: Annotated[float, Field(gt=0, le=1)] | None = None


class Schedule(BaseConfig):
    shape: ScheduleShape = "plateau"
    final_factor: Fraction = 0.01
    warmup_epochs: NonNegative | None = None


class Augmentation(BaseConfig):
    mosaic: Fraction | None = None  # the fraction of images that are mosaics of four
    balance: Fraction = 0.0  # how far a mosaic's other three favour images of rare classes
    plain_epochs: Annotated[int, Field(ge=0)] | None = None  # the last ones, without mosaic
    scale: Momentum | None = None
    translate: Fraction = 0.1
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0  # degrees, either way
    flip: Fraction | None = None
    hue: Fraction = 0.015
    saturation: Fraction | None = None
    value: Fraction | None = None
    contrast: Fraction = 0.0
    occlusion: Fraction = 0.0  # the fraction of images with a part occluded
    # The probability of each degradation, for each image.
    greyscale: Fraction = 0.0
    low_light: Fraction = 0.0
    fog: Fraction = 0.0
    rain: Fraction = 0.0
    blur: Fraction = 0.0
    compression: Fraction = 0.0


class Loss(BaseConfig):
    box: NonNegative = _LOSS_DEFAULTS["box"]
    classification: NonNegative = _LOSS_DEFAULTS["classification"]
    dfl: NonNegative = _LOSS_DEFAULTS["dfl"]
    keypoints: NonNegative = _LOSS_DEFAULTS["keypoints"]
    visibility: NonNegative = _LOSS_DEFAULTS["visibility"]
    keypoint_pull: NonNegative = _LOSS_DEFAULTS["keypoint_pull"]  # towards distant keypoints
    nwd: Fraction | None = None  # its fraction of the box term; the rest is CIoU
    nwd_scale: Positive | None = None  # pixels
    distillation: NonNegative = 0.0
    teacher: str | None = None  # to distil from; by default the starting weights, before pruning
    factory: (
        Annotated[
            str,
            BeforeValidator(plugins.get_reference),
            create_validator(plugins.validate_reference),
        ]
        | None
    ) = None


class Config(BaseConfig):
    data: str | None = None
    model: Annotated[str, create_validator(registry.resolve_name)] | None = None
    weights: str | None = None
    keep_classes: bool = False  # of the starting weights, after the dataset's own
    freeze_statistics: bool = False  # BatchNorm uses, and keeps, those of the starting weights
    trained_layers: Names = ()  # glob patterns, such as head/box*; if any, the rest is frozen
    epochs: Count = 100
    image_size: Annotated[int, create_validator(check_image_size)] = 640
    batch_size: Annotated[int, Field(ge=1, le=65536)] = 16
    accumulate: Count = 1  # batches averaged into one update
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    precision: Precision | None = None
    patience: Count = 100  # epochs without a better mAP50-95 before stopping
    clip_norm: NonNegative | None = None  # of the gradient summed over images; 0 for no clipping
    ema_horizon: Fraction = 0.05  # the fraction of the steps so far that the weights average over
    box_reach: Annotated[float, Field(ge=0.5, le=7.5)] = 2.5  # of an untrained box, in cells
    classes: ClassMappingConfig = ClassMappingConfig()
    backbone: Backbone = Backbone()
    optimizer: Optimizer = DEFAULT
    schedule: Schedule = Schedule()
    augmentation: Augmentation = Augmentation()
    loss: Loss = Loss()

    @property
    def pose(self) -> bool:
        return registry.is_pose(self.model or "")

    @property
    def terms(self) -> tuple[str, ...]:
        assert self.model is not None
        spec = registry.create_spec(self.model, class_count=2)
        return list_term_names(LossFunction.create(spec, self.loss.factory))

    def count_steps_per_epoch(self, images: int) -> int:
        return math.ceil(images / (self.batch_size * self.accumulate))

    def compute_code_checksum(self) -> int | None:
        """Return a checksum of the user's own model, loss and optimizer, if there is any."""
        references = [getattr(self.optimizer, "factory", None), self.loss.factory, self.model]
        checksums = [
            plugins.compute_source_checksum(x) for x in references if x and registry.is_reference(x)
        ]
        return sum(checksums) if checksums else None
