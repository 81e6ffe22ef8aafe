"""One YOLO label file: a row for each object, `class cx cy w h` or `class x1 y1 x2 y2 x3 ...`.

In a pose dataset, keypoints follow the box.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxdet.core.errors import FileError
from jaxdet.data.dataset import Repair
from jaxdet.data.label_repair import MAX_OVERHANG, ROUNDING_TOLERANCE, LabelArrays, LabelCollector
from jaxdet.io.files import read_text

MAX_BYTES = 16 << 20
MAX_CLASS_ID = 2**31 - 1

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)

Box = tuple[float, ...]


@dataclass(frozen=True)
class RowFormat:
    """A label row's keypoint count and values per keypoint, and whether to `read` them."""

    keypoints: int = 0
    values: int = 0
    read: bool = False

    @property
    def keypoints_read(self) -> int:
        return self.keypoints if self.read else 0


def read_labels(path: Path, row: RowFormat) -> tuple[LabelArrays, dict[int, int], list[Repair]]:
    """Return the labels, each class's first line, and the repairs."""
    first_lines: dict[int, int] = {}
    repairs: list[Repair] = []
    labels = LabelCollector(path, repairs)
    track_lines: dict[float, int] = {}
    for line, text in enumerate(read_text(path, MAX_BYTES).split("\n"), start=1):
        if not text.strip():
            continue
        try:
            class_id, values = _parse_row(text)
            if _ends_with_track_id(text, values, row):
                track_id = values.pop()
                if (first_line := track_lines.setdefault(track_id, line)) != line:
                    raise ValueError(
                        f"the last value, {track_id:g}, is also on line {first_line}, so it is no "
                        "track id; remove that column"
                    )
                repairs.append(Repair("track ids ignored", path, line))
            is_box = len(values) in (4, 4 + row.keypoints * row.values)
            points, repair = _parse_keypoints(values[4:], row) if row.read else (None, None)
            box = _parse_box(values[:4]) if is_box else _bound_polygon(values)
        except ValueError as error:
            raise FileError(path, str(error), line) from None
        first_lines.setdefault(class_id, line)
        if repair:
            repairs.append(Repair(repair, path, line))
        if not is_box:
            repairs.append(Repair("polygons read as their boxes", path, line))
        labels.add_label(class_id, box, points, line)
    return labels.to_arrays(row.keypoints_read), first_lines, repairs


def _parse_row(text: str) -> tuple[int, list[float]]:
    if "\0" in text:
        raise ValueError("not UTF-8 text; save it as UTF-8")
    words = text.split()
    for word in words:
        if not _NUMBER.fullmatch(word):
            if "," in word:
                raise ValueError(
                    f"{word[:40]!r} has a comma; put spaces between values and a point in decimals"
                )
            raise ValueError(f"expected a number, found {word[:40]!r}")
    class_id, *values = map(float, words)
    if not class_id.is_integer() or not 0 <= class_id <= MAX_CLASS_ID:
        raise ValueError(f"the class id {words[0][:40]} is not a whole number from 0 up")
    return int(class_id), values


def _ends_with_track_id(text: str, values: list[float], row: RowFormat) -> bool:
    """Return whether the row ends with CVAT's integer track ID."""
    if not text.split()[-1].isdecimal() or len(values) < 5:
        return False
    if row.keypoints:
        return len(values) in (5, 5 + row.keypoints * row.values)
    could_be_keypoints = len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}
    return len(values) % 2 == 1 and not could_be_keypoints


def _parse_box(values: list[float]) -> Box:
    _check_fractions(values)
    x, y, width, height = values
    if width < 0 or height < 0:
        raise ValueError(f"the box's size, {width:g} by {height:g}, is negative")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _parse_keypoints(values: list[float], row: RowFormat) -> tuple[np.ndarray, str | None]:
    """Return a row's keypoints, and what was repaired.

    With two values each, (0, 0) is not labelled.
    """
    if not values:
        return np.zeros((row.keypoints, 3)), "boxes without keypoints, taken as not labelled"
    if len(values) != row.keypoints * row.values:
        raise ValueError(
            f"{len(values) + 5} values; 'kpt_shape' asks for {5 + row.keypoints * row.values}: a "
            f"class id, a box, and {row.values} for each of {row.keypoints} keypoints"
        )
    table = np.reshape(values, (row.keypoints, row.values))
    points = table[:, :2]
    visibility = table[:, 2:]
    if len(invalid := visibility[abs(visibility - 1) > 1]):
        raise ValueError(
            f"a keypoint's third value must be 0 (not labelled), 1 or 2, not {invalid[0]:g}"
        )
    labelled = (visibility if visibility.size else points).max(axis=1) > 0
    _check_fractions([0, *points[labelled].ravel()])
    kept = labelled & (abs(points - 0.5) <= 0.5 + ROUNDING_TOLERANCE).all(axis=1)
    repair = "keypoints outside the image, taken as not labelled"
    triples = np.where(kept[:, None], np.column_stack([points, kept]), 0)
    return triples, repair if (kept != labelled).any() else None


def _bound_polygon(values: list[float]) -> Box:
    if len(values) < 6 or len(values) % 2:
        raise ValueError(
            f"{len(values) + 1} values; a row is a class id and then either "
            "'x_centre y_centre width height' or the x y pairs of a polygon"
        )
    _check_fractions(values)
    xs = values[::2]
    ys = values[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def _check_fractions(values: list[float]) -> None:
    if max(values) > 1 + MAX_OVERHANG:
        raise ValueError(
            f"{max(values):g} looks like pixels; divide by the image's width and height, "
            "so that values run from 0 to 1"
        )
    if min(values) < -MAX_OVERHANG:
        raise ValueError(f"{min(values):g} is far outside the image; values run from 0 to 1")
