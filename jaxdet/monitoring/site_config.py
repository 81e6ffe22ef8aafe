"""A site's settings: its models, the items that each zone requires, and its alerts."""

import math
import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from jaxdet.core.base_config import (
    BaseConfig,
    Count,
    Fraction,
    Names,
    Positive,
    create_validator,
)
from jaxdet.core.errors import JaxdetError
from jaxdet.core.letterbox import check_image_size
from jaxdet.inference.onnx.backend import Runtime

MAX_ITEMS = 32
MAX_ZONES = 256
MIN_FRAME_RATE = 0.5  # so that one late frame is not yet a gap in watching

Part = Literal["head", "eyes", "ears", "torso", "hands", "feet"]
Mode = Literal["default", "paper"]
Confidence = Annotated[float, Field(gt=0, lt=1)]
FrameRate = Annotated[float, Field(ge=MIN_FRAME_RATE)]


class Thresholds(NamedTuple):
    """The scores from which detections of an item's classes are believed."""

    worn: float
    missing: float
    close_up: float = 0.0  # for `worn`, if that is higher


class Item(BaseConfig):
    """The classes that show an item worn, those that show it missing, and where it belongs.

    Attributes:
        confidence: for this item's classes, instead of the site's.
        missing_confidence: for its `missing` classes alone.
        close_up_confidence: for its `worn` classes, where a box's side is a sixth of the image's.
        verification_crop: each detection is scored again in a crop of this many times its side.
    """

    worn: Annotated[Names, Field(min_length=1)]
    missing: Names = ()
    part: Annotated[Part, BeforeValidator(lambda part: str(part).lower())]
    confidence: Confidence | None = None
    missing_confidence: Confidence | None = None
    close_up_confidence: Confidence | None = None
    verification_crop: Annotated[float, Field(ge=1, le=8)] | None = None


class Zone(BaseConfig):
    """A polygon, in fractions of the image, and the items required inside it."""

    polygon: Annotated[list[tuple[Fraction, Fraction]], Field(min_length=3, max_length=1000)]
    require: Names
    camera: str | None = None


class CameraConfig(BaseConfig):
    """An address, file or directory, and the site's settings that differ for it."""

    url: str
    max_fps: FrameRate | None = None
    confidence: Confidence | None = None


def _expand_camera(camera: Any) -> Any:
    return {"url": camera} if isinstance(camera, str) else camera


class AlertChannel(BaseConfig):
    """An alert destination, and whether its alerts include snapshots and workers' names."""

    url: str
    pictures: bool = False
    names: bool = False


class Mqtt(AlertChannel):
    topic: Annotated[str, Field(pattern=r"^[^#+$\x00][^#+\x00]*$", max_length=1000)] = (
        "jaxdet/events"
    )


class Symbols(BaseConfig):
    """The sticker reader's settings: its model, and the required item that carries stickers."""

    reader: str | None = None
    mode: Mode = "default"
    item: str | None = None


class RetentionConfig(BaseConfig):
    """Limits on a live site's snapshots, recordings and records of each frame."""

    days: Positive = 30
    megabytes: Positive = 2000
    review_megabytes: Positive = (
        2000  # for unreviewed frames and clips, and again for reviewed ones
    )


class ReviewConfig(BaseConfig):
    """The settings for the frames and spot checks that are stored for review.

    Attributes:
        frames: whether whole frames and clips are kept, for `review` and `adapt`.
        spot_checks: of each kind, for each camera and day or for each file.
    """

    frames: bool = True
    spot_checks: Annotated[int, Field(ge=0, le=10_000)] = 100


def _parse_shift_start(value: Any) -> str:
    if not (match := re.fullmatch(r"([01]?\d|2[0-3]):(00|15|30|45)", str(value).strip())):
        raise ValueError(f"a shift starts at a quarter of an hour, such as 06:30, not '{value}'")
    return f"{int(match[1]):02}:{match[2]}"


DEFAULT_SHIFTS = {"early": "06:00", "late": "14:00", "night": "22:00"}


class Site(BaseConfig):
    model: str
    pose_model: str | None = None
    verifier: str | None = None
    person: Names = ()
    require: Annotated[dict[str, Item], Field(min_length=1, max_length=MAX_ITEMS)]
    confidence: Confidence = 0.25
    image_size: Count | None = None
    large_image_size: Annotated[int, create_validator(check_image_size)] | None = None
    tile: Count | None = None
    cascade: bool = False
    min_seconds: Positive = 1.0
    zones: dict[str, Zone] = Field(default_factory=dict, max_length=MAX_ZONES)
    elsewhere: Names | None = None
    cameras: dict[str, Annotated[CameraConfig, BeforeValidator(_expand_camera)]] = Field(
        default_factory=dict
    )
    max_fps: FrameRate | None = None
    runtime: Runtime = "auto"
    webhook: AlertChannel | None = None
    mqtt: Mqtt | None = None
    record: bool = False
    keep: RetentionConfig = RetentionConfig()
    review: ReviewConfig = ReviewConfig()
    shifts: dict[str, Annotated[str, BeforeValidator(_parse_shift_start)]] = Field(
        default_factory=lambda: DEFAULT_SHIFTS, min_length=1
    )
    register_file: str | None = Field(None, alias="register")  # `register` is a method of classes
    symbols: Symbols = Symbols()

    def get_thresholds(self, item_name: str) -> Thresholds:
        item = self.require[item_name]
        confidence = item.confidence or self.confidence
        return Thresholds(
            confidence, item.missing_confidence or confidence, item.close_up_confidence or 0.0
        )

    def apply_camera(self, name: str) -> "Site":
        """Return the site with a camera's own settings. Its `confidence` is every item's."""
        if (camera := self.cameras.get(name)) is None:
            return self
        update: dict[str, Any] = {"max_fps": camera.max_fps or self.max_fps}
        if camera.confidence:
            unset = {"confidence": None, "missing_confidence": None}
            require = {key: item.model_copy(update=unset) for key, item in self.require.items()}
            update |= {"confidence": camera.confidence, "require": require}
        return self.model_copy(update=update)

    def override_frame_rate(self, max_fps: float) -> "Site":
        """Return the site with `max_fps` for every source."""
        if not MIN_FRAME_RATE <= max_fps < math.inf:
            raise JaxdetError(f"max_fps must be a number from {MIN_FRAME_RATE}, not {max_fps}")
        cameras = {k: v.model_copy(update={"max_fps": None}) for k, v in self.cameras.items()}
        return self.model_copy(update={"max_fps": max_fps, "cameras": cameras})

    @property
    def has_camera_zones(self) -> bool:
        return any(zone.camera is not None for zone in self.zones.values())

    def applies_zones(self, camera: str) -> bool:
        """Return False if zones name cameras and the source has none, so its zones are unknown."""
        return camera in self.cameras or not self.has_camera_zones

    @property
    def helmet(self) -> str | None:
        """The required item that carries the stickers, if that is clear."""
        heads = [name for name, item in self.require.items() if item.part == "head"]
        required = self.symbols.item or (heads[0] if len(heads) == 1 else "helmet")
        return required if required in heads else None
