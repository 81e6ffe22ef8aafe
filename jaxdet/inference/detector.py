"""Images in, `Detections` out: letterbox, a back end, NMS, and boxes mapped back."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from jaxtyping import Float, UInt8

from jaxdet.core.class_scores import ClassScores
from jaxdet.core.detections import Detections
from jaxdet.core.errors import JaxdetError
from jaxdet.core.letterbox import Letterbox, Size, get_canvas_size, resize_image, select_canvas
from jaxdet.core.names import index_names
from jaxdet.core.threads import map_ahead
from jaxdet.inference import tiles
from jaxdet.inference.nms import MAX_DETECTIONS, OVERLAP, select_detections
from jaxdet.io.image_io import Channels, ImageSource, Rgb, convert_to_rgb
from jaxdet.io.video.decoded_image import DecodedImage

Tag = TypeVar("Tag")

CONFIDENCE = 0.25
MIN_TILE = 64
BATCHES_IN_FLIGHT = 3


class Backend(Protocol):
    """Runs a network on up to `batch_size` images, from any thread.

    Attributes:
        keypoints: how many the network finds for each box.
        needs_nms: False for a network that gives each object one anchor.
        concurrency: how many calls to keep running at once.
    """

    batch_size: int
    concurrency: int
    keypoints: int
    needs_nms: bool

    def __call__(
        self, images: UInt8[np.ndarray, "n h w 3"], confidence: float
    ) -> Sequence[Float[np.ndarray, "candidates _"]]:
        """Return each image's anchors that score over `confidence`.

        A row has the corners in pixels, the best score, that score's class, and any keypoints.
        """

    def compute_heatmap(
        self, canvas: UInt8[np.ndarray, "h w 3"], confidence: float
    ) -> Float[np.ndarray, "rows columns"]:
        """Return the unscaled class-activation map of the anchors over `confidence`."""


class LetterboxedImage(NamedTuple):
    """An image scaled and padded to the network's input."""

    canvas: Rgb
    letterbox: Letterbox

    @classmethod
    def from_rgb(cls, rgb: Rgb, image_size: Size) -> "LetterboxedImage":
        return cls.from_resizer(
            partial(resize_image, rgb), (rgb.shape[1], rgb.shape[0]), image_size
        )

    @classmethod
    def from_resizer(
        cls,
        resize: Callable[[tuple[int, int]], Rgb],
        original_size: tuple[int, int],
        image_size: Size,
    ) -> "LetterboxedImage":
        letterbox = Letterbox(original_size, select_canvas(original_size, image_size))
        return cls(letterbox.pad(resize(letterbox.scaled_size)), letterbox)


Views = list[tuple[tiles.Window, LetterboxedImage]]
"""The full image, and any tiles of it."""


@dataclass(frozen=True)
class Detector:
    """Call it on an image. `jaxdet.load` makes one."""

    backend: Backend
    names: tuple[str, ...]
    image_size: Size
    confidence: float = CONFIDENCE
    max_detections: int = MAX_DETECTIONS
    tile: int | None = None
    relabelling: Mapping[str, str] = field(default_factory=dict)  # of the data that it learnt from
    class_scores: ClassScores = field(default_factory=dict)
    iou: float = OVERLAP
    classes: tuple[str, ...] | None = None  # those to report

    def __post_init__(self) -> None:
        get_canvas_size(self.image_size)
        if not 0 <= self.confidence <= 1:
            raise JaxdetError(f"the confidence must be from 0 to 1, not {self.confidence}")
        if not 0 <= self.iou <= 1:
            raise JaxdetError(f"iou must be from 0 to 1, not {self.iou}")
        if self.classes is not None and -1 in (index_names(self.classes, self.names) or [-1]):
            raise JaxdetError(f"classes must be among {list(self.names)}, not {list(self.classes)}")
        if self.max_detections < 1:
            raise JaxdetError(
                f"the limit on detections must be positive, not {self.max_detections}"
            )
        if self.tile is not None and self.tile < MIN_TILE:
            raise JaxdetError(f"a tile's side must be at least {MIN_TILE} pixels, not {self.tile}")

    def __call__(self, image: ImageSource, *, channels: Channels | None = None) -> Detections:
        """Detect in a path, a PIL image, or an array with `channels` stated, such as "bgr"."""
        ((_, detections),) = self.stream(
            [(None, self.preprocess_image(convert_to_rgb(image, channels)))]
        )
        return detections

    def predict_batch(
        self, images: Iterable[ImageSource], *, channels: Channels | None = None
    ) -> list[Detections]:
        """Detect in many images, of any sizes, faster than one call for each would."""
        is_array = isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] <= 4
        if is_array or isinstance(images, str | os.PathLike):
            raise JaxdetError(
                "predict_batch takes a sequence of images; for one, call the detector"
            )
        views = map_ahead(
            lambda x: (None, self.preprocess_image(convert_to_rgb(x, channels))), images
        )
        return [detections for _, detections in self.stream(views)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model's weights file, which `jaxdet.load` opens."""
        if (save := getattr(self.backend, "save", None)) is None:
            raise JaxdetError("a detector that was loaded from an ONNX file has no weights to save")
        save(Path(path).expanduser())

    def heatmap(
        self, image: ImageSource, *, channels: Channels | None = None
    ) -> Float[np.ndarray, "height width"]:
        """Return each pixel's contribution to the detections, from 0 to 1, by Grad-CAM."""
        canvas, letterbox = LetterboxedImage.from_rgb(
            convert_to_rgb(image, channels), self.image_size
        )
        return letterbox.invert_map(self.backend.compute_heatmap(canvas, self.confidence))

    def compute_scale(self, size: tuple[int, int]) -> float:
        """Return network pixels per pixel of an image of `size`, in its most magnified view."""
        _, _, width, height = tiles.compute_windows(size, self.tile)[:2][-1]
        canvas_width, canvas_height = get_canvas_size(self.image_size)
        return min(canvas_width / width, canvas_height / height)

    def preprocess_image(self, rgb: Rgb) -> Views:
        """Letterbox an image and its tiles for `stream`. This is thread-safe."""
        return [
            ((x1, y1, x2, y2), LetterboxedImage.from_rgb(rgb[y1:y2, x1:x2], self.image_size))
            for x1, y1, x2, y2 in tiles.compute_windows((rgb.shape[1], rgb.shape[0]), self.tile)
        ]

    def preprocess_frame(self, image: DecodedImage) -> Views:
        """Do as `preprocess_image`, without converting a large frame at its full size."""
        if self.tile:
            return self.preprocess_image(image.rgb)
        letterboxed = LetterboxedImage.from_resizer(image.resize, image.size, self.image_size)
        return [((0, 0, *image.size), letterboxed)]

    def stream(self, images: Iterable[tuple[Tag, Views]]) -> Iterator[tuple[Tag, Detections]]:
        """Detect in many images, in order and in overlapping batches. Tags pass through."""
        tagged_views = (
            ((tag, len(views), at), letterboxed)
            for tag, views in images
            for at, letterboxed in views
        )
        view_results = []
        for (tag, count, window), detections in self._detect_views(tagged_views):
            view_results.append((window, detections))
            if len(view_results) == count:
                yield tag, tiles.merge_tiles(view_results, self.max_detections)
                view_results = []

    def _detect_views(
        self, views: Iterator[tuple[Tag, LetterboxedImage]]
    ) -> Iterator[tuple[Tag, Detections]]:
        batches = iter(lambda: list(itertools.islice(views, self.backend.batch_size)), [])
        for results in map_ahead(self._detect_batch, batches, self.backend.concurrency):
            yield from results

    def _detect_batch(
        self, batch: list[tuple[Tag, LetterboxedImage]]
    ) -> list[tuple[Tag, Detections]]:
        detections = {}
        for canvas in dict.fromkeys(letterboxed.letterbox.canvas for _, letterboxed in batch):
            group = {i: x for i, (_, x) in enumerate(batch) if x.letterbox.canvas == canvas}
            candidates = self.backend(np.stack([x.canvas for x in group.values()]), self.confidence)
            for rows, (index, letterboxed) in zip(candidates, group.items(), strict=True):
                detections[index] = self._select_detections(rows, letterboxed.letterbox)
        return [(tag, detections[index]) for index, (tag, _) in enumerate(batch)]

    def _select_detections(self, candidates: np.ndarray, letterbox: Letterbox) -> Detections:
        if self.classes is not None:
            class_ids = index_names(self.classes, self.names)
            candidates = candidates[np.isin(candidates[:, 5], class_ids)]
        rules = self.names, self.confidence, self.max_detections
        return select_detections(
            candidates, letterbox, *rules, nms=self.backend.needs_nms, iou=self.iou
        )
