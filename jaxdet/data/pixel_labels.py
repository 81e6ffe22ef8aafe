"""Labels that are given in pixels, as every format but YOLO gives them."""

import math
import reprlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdet.core.errors import FileError
from jaxdet.data.dataset import Repair, Sample, Split
from jaxdet.data.formats.shapes import apply_orientation
from jaxdet.data.label_repair import MAX_OVERHANG, LabelCollector
from jaxdet.io.image_io import get_transposing_orientation, read_upright_size

_SIZE_TOLERANCE = 2  # pixels


class Object(NamedTuple):
    """One labelled object, in pixels.

    `box` is corners, `keypoints` a row of x, y and visibility for each, and `line` its line.
    """

    class_id: int
    box: Sequence[float]
    line: int | None = None
    keypoints: np.ndarray | None = None


def parse_float(value: object, description: str) -> float:
    """Parse a number or its text, and raise ValueError for anything else."""
    try:
        if math.isfinite(parsed := float(str(value))):
            return parsed
    except ValueError:
        pass
    raise ValueError(
        f"{description} must be a number, with a point in decimals, not {reprlib.repr(value)}"
    )


def normalize_class_name(text: object) -> str:
    return unicodedata.normalize("NFC", " ".join(str(text).split()))


@dataclass
class SplitBuilder:
    """Collects one split's samples, repairs and errors.

    `keypoints` is each object's keypoint count, or 0 if they are not read.
    """

    keypoints: int = 0
    samples: dict[Path, Sample] = field(default_factory=dict)
    repairs: list[Repair] = field(default_factory=list)
    errors: list[FileError] = field(default_factory=list)

    def finish(self, name: str) -> Split:
        samples = [self.samples[path] for path in sorted(self.samples)]
        return Split(name, samples, self.repairs, self.errors)

    def add(
        self,
        image: Path,
        objects: Sequence[Object],
        file: Path,
        declared_size: tuple[float, float] = (0, 0),
        line: int | None = None,
    ) -> None:
        """Add an image.

        `declared_size` is the size that `file` gives it, on `line`. Raises `FileError`.
        """
        if self.samples.pop(image, None):
            raise FileError(file, f"{image} is labelled twice", line)
        stored_size, orientation = (
            self._resolve_size(image, declared_size, file, line) if objects else ((1, 1), None)
        )
        size = np.array(stored_size)
        labels = LabelCollector(file, self.repairs)
        for item in objects:
            corners = np.reshape(item.box, (2, 2))
            box = np.sort(apply_orientation(corners / size, orientation), axis=0)
            if abs(box - 0.5).max() > 0.5 + MAX_OVERHANG:
                raise FileError(file, f"a box is far outside {image.name}", item.line)
            has_area = np.ptp(box.clip(0, 1), axis=0).all()
            if has_area and abs(corners).max() <= 1 and (corners % 1).any():
                message = f"a box in {image.name} looks like fractions, where pixels belong"
                raise FileError(file, message, item.line)
            keypoints = self._normalize_keypoints(item.keypoints, size, orientation)
            labels.add_label(item.class_id, tuple(box.ravel().tolist()), keypoints, item.line)
            if has_area and (corners[1] < corners[0]).any():
                self.repairs.append(Repair("boxes with their corners exchanged", file, item.line))
        self.samples[image] = Sample(image, *labels.to_arrays(self.keypoints))

    def _normalize_keypoints(
        self, keypoints: np.ndarray | None, size: np.ndarray, orientation: int | None
    ) -> np.ndarray:
        if keypoints is None:
            return np.zeros((self.keypoints, 3))
        positions = apply_orientation(keypoints[:, :2] / size, orientation)
        labelled = (keypoints[:, 2] > 0) & (abs(positions - 0.5) <= 0.5).all(axis=1)
        return np.column_stack([positions, labelled]) * labelled[:, None]

    def _resolve_size(
        self, image: Path, declared_size: tuple[float, float], file: Path, line: int | None
    ) -> tuple[tuple[float, float], int | None]:
        """Return the size that the labels refer to, and any EXIF orientation that they ignore."""
        size = read_upright_size(image)
        if min(declared_size) <= 0:
            self.repairs.append(Repair("sizes not given, taken from the image", file, line))
            return size, None
        swapped_error = _get_shape_error(declared_size[::-1], size)
        is_swapped = swapped_error <= _SIZE_TOLERANCE and swapped_error < _get_shape_error(
            declared_size, size
        )
        if is_swapped and (orientation := get_transposing_orientation(image)):
            self.repairs.append(Repair("images labelled before their EXIF rotation", file, line))
            return declared_size, orientation
        if math.dist(declared_size, size) <= _SIZE_TOLERANCE:
            return size, None
        if _get_shape_error(declared_size, size) <= _SIZE_TOLERANCE:
            self.repairs.append(Repair("images resized since they were labelled", file, line))
            return declared_size, None
        message = f"it says {declared_size[0]:g}x{declared_size[1]:g}, "
        message += f"but {image.name} is {size[0]}x{size[1]} upright"
        hint = "; width and height are swapped, and it has no EXIF rotation" if is_swapped else ""
        raise FileError(file, f"{message}{hint}. Correct the size, or label it again", line)


def _get_shape_error(declared_size: tuple[float, float], size: tuple[int, int]) -> float:
    """Return by how many pixels the height differs, once `declared_size` is scaled to the width."""
    scale = size[0] / declared_size[0]
    return abs(declared_size[1] * scale - size[1]) / max(scale, 1)
