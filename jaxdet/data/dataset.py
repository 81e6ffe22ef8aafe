"""The in-memory dataset that every format's reader returns."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, Int

from jaxdet.core.console import logger
from jaxdet.core.detections import Detections
from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.core.names import index_names
from jaxdet.io.image_io import Rgb
from jaxdet.io.parallel_reading import read_images, report_errors

Result = TypeVar("Result")

SPLITS = ("train", "val", "test")
MAX_CLASSES = 10_000
MAX_KEYPOINTS = 500


@dataclass(frozen=True, eq=False)
class Sample:
    """One image and its labels. Boxes are corners, as fractions of the upright image.

    A keypoint is x and y, as such fractions, then 1 if it is labelled and otherwise 0.

    Attributes:
        labelled: the classes whose absence from the boxes means absence from the image; None for
            all classes. No box has any other class.
        weight: how often training draws the image, relative to others.
    """

    image_path: Path
    boxes: Float[np.ndarray, "n 4"]
    classes: Int[np.ndarray, " n"]
    keypoints: Float[np.ndarray, "n keypoints 3"] | None = None
    labelled: frozenset[int] | None = None
    weight: float = 1.0

    def select_rows(self, rows: Any) -> "Sample":
        keypoints = None if self.keypoints is None else self.keypoints[rows]
        return replace(
            self, boxes=self.boxes[rows], classes=self.classes[rows], keypoints=keypoints
        )

    def restrict_classes(self, labelled: frozenset[int], class_count: int) -> "Sample":
        """Return the sample with only the classes `labelled`, out of `class_count`."""
        if len(labelled) == class_count:
            return replace(self, labelled=None)
        sample = self.select_rows(np.isin(self.classes, list(labelled)))
        return replace(sample, labelled=labelled)

    def filter_detections(self, detections: Detections, names: tuple[str, ...]) -> Detections:
        """Return the detections that the labels can judge, with the dataset's classes `names`."""
        detections = detections.remap_classes(names)
        if self.labelled is None:
            return detections
        return detections[np.isin(detections.classes, list(self.labelled))]

    def get_labels(self, size: tuple[int, int], names: tuple[str, ...]) -> Detections:
        """Return the labels in pixels, for an image of `size` (width, height)."""
        boxes = self.boxes * np.array(size * 2, np.float32)
        points = None if self.keypoints is None else self.keypoints * np.array([*size, 1], "f4")
        return Detections(boxes, np.ones(len(boxes), np.float32), self.classes, names, points)


@dataclass(frozen=True)
class Repair:
    """Something in a file that was put right in memory. `kind` follows a count in the report."""

    kind: str
    file: Path
    line: int | None = None


@dataclass(frozen=True)
class Split:
    """A split's valid samples, the repairs applied to them, and the errors of invalid ones."""

    name: str
    samples: Sequence[Sample]
    repairs: Sequence[Repair] = ()
    errors: Sequence[FileError] = ()
    held_out: bool = False  # of train, by jaxdet

    @classmethod
    def concatenate(cls, name: str, splits: Sequence["Split"]) -> "Split":
        samples = {sample.image_path: sample for split in splits for sample in split.samples}
        repairs = [repair for split in splits for repair in split.repairs]
        return cls(name, list(samples.values()), repairs, [f for s in splits for f in s.errors])

    def require_valid(
        self, skip_invalid: bool, extra_errors: Sequence[FileError] = (), labelled: bool = True
    ) -> None:
        """Raise one error that lists the errors, or with `skip_invalid` only list them."""
        report_errors(f"the {self.name} split", [*self.errors, *extra_errors], skip_invalid)
        if not labelled:
            raise JaxdetError(f"no labelled image is left in the {self.name} split")

    def report_repairs(self) -> None:
        by_kind = defaultdict(list)
        for repair in self.repairs:
            by_kind[repair.kind].append(repair)
        for kind, (first, *others) in by_kind.items():
            line = f", line {first.line}" if first.line else ""
            logger.info(f"{self.name}: {kind}: {1 + len(others):,} (first: {first.file}{line})")

    def decode(
        self, transform: Callable[[Sample, Rgb], Result], *, skip_invalid: bool = False
    ) -> Iterator[Result]:
        """Decode each image in a thread and yield `transform(sample, rgb)`, in order.

        Unusable images and labels raise one error that lists them; with `skip_invalid` they
        are listed and left out.
        """
        samples = {sample.image_path: sample for sample in self.samples}
        errors: list[FileError] = []
        if not skip_invalid:
            self.require_valid(skip_invalid)

        def load_sample(path: Path, rgb: Rgb) -> tuple[Sample, Result]:
            return samples[path], transform(samples[path], rgb)

        labelled = False
        for sample, result in read_images(samples, load_sample, errors):
            labelled |= len(sample.boxes) > 0
            yield result
        self.require_valid(skip_invalid, errors, labelled)


@dataclass(frozen=True)
class KeypointSchema:
    """The keypoints that a dataset's objects have.

    Attributes:
        keypoints: how many each object has.
        flip_indices: the keypoint that each becomes under a horizontal flip, if known.
    """

    keypoints: int
    flip_indices: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Dataset:
    """Class names and splits, from any format.

    Attributes:
        keypoint_schema: is set if its samples have keypoints.
        allows_flip: whether a horizontally flipped image still has the same classes.
        lacks_val: it is stored with no val split.
        merged_name_variants: each group of class names that were merged into the first of them.
    """

    classes: tuple[str, ...]
    splits: dict[str, Split]
    keypoint_schema: KeypointSchema | None = None
    allows_flip: bool = True
    lacks_val: bool = False
    merged_name_variants: Sequence[Sequence[str]] = ()

    def require_outside(self, output_directory: Path) -> None:
        """Raise if images written to `output_directory` would become part of the dataset."""
        directories = {x.image_path.parent for split in self.splits.values() for x in split.samples}
        if any(output_directory.resolve().is_relative_to(x.resolve()) for x in directories):
            raise JaxdetError(
                f"{output_directory} is among the dataset's images; choose another --out"
            )

    def require_complete_labels(self, operation: str) -> None:
        """Raise if an image lacks labels of some class, which `operation` cannot represent."""
        for split in self.splits.values():
            if any(sample.labelled is not None for sample in split.samples):
                raise JaxdetError(
                    f"{operation} needs every class labelled in every image, but the sources "
                    "label different classes; pass one source at a time"
                )

    def add_unlabelled_classes(self, names: Sequence[str]) -> "Dataset":
        """Append those of `names` that it lacks, as classes that no image labels."""
        indices = index_names(names, self.classes)
        added = tuple(name for name, index in zip(names, indices, strict=True) if index < 0)
        all_class_ids = frozenset(range(len(self.classes)))
        splits = {
            name: replace(
                split,
                samples=[
                    replace(x, labelled=all_class_ids) if x.labelled is None else x
                    for x in split.samples
                ],
            )
            for name, split in self.splits.items()
        }
        return replace(self, classes=self.classes + added, splits=splits) if added else self

    def remap_classes(self, names: tuple[str, ...], renamed: Mapping[str, str]) -> "Dataset":
        """Renumber classes by their `renamed` names to index `names`, and drop any others."""
        new_names = [renamed.get(name, name) for name in self.classes]
        ids = np.array(index_names(new_names, names), np.int32)

        @functools.cache
        def renumber_labelled(labelled: frozenset[int]) -> frozenset[int]:
            """Remap class IDs. A merged class is labelled only if all of its parts are."""
            unlabelled_ids = np.delete(ids, list(labelled))
            return frozenset(ids.tolist()) - {-1, *unlabelled_ids.tolist()}

        def remap_sample(sample: Sample) -> Sample:
            classes = ids[sample.classes]
            labels = enumerate(
                zip(classes.tolist(), map(tuple, sample.boxes.tolist()), strict=True)
            )
            rows = list({label: row for row, label in labels if label[0] >= 0}.values())
            sample = replace(sample, classes=classes).select_rows(rows)
            if sample.labelled is None:
                return sample
            return sample.restrict_classes(renumber_labelled(sample.labelled), len(names))

        splits = {
            n: replace(s, samples=[*map(remap_sample, s.samples)]) for n, s in self.splits.items()
        }
        return replace(self, classes=names, splits=splits)
