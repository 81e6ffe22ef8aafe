"""Dividing a dataset for a study, so that no score is of an image that was trained on."""

import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from jaxdet.core.errors import JaxdetError
from jaxdet.data.dataset import Dataset, Sample, Split
from jaxdet.data.quality.duplicates import (
    SIMILARITY_THRESHOLD,
    Thumbnail,
    compute_thumbnail,
    group_duplicates,
)
from jaxdet.data.quality.image_metadata import load_image_metadata
from jaxdet.data.quality.leaks import find_leaks
from jaxdet.data.splits import split_into_folds
from jaxdet.io.image_io import Rgb
from jaxdet.studies.study import StudyConfig
from jaxdet.training.data.images import Fingerprint, compute_fingerprint

HELD_OUT_PARTS = 10  # without a test split, one of this many parts of train is the test


@dataclass(frozen=True)
class Partition:
    """A dataset as a study divides it.

    Attributes:
        whole: the splits that seeds and tuning use.
        folds: a dataset for each fold, whose val is the fold.
        notes: what was held out or left out, in sentences.
        fingerprints: of every image and its labels, as the dataset has them.
    """

    whole: Dataset
    folds: list[Dataset]
    notes: list[str]
    fingerprints: dict[str, Fingerprint]


def partition_dataset(
    dataset: Dataset, design: StudyConfig, tunes: bool, skip_invalid: bool, align: bool = True
) -> Partition:
    """Divide the dataset.

    Folds come from train, and from val unless tuning uses it; never from test.

    With `align` and the default `likeness`, what `check` calls a leak is left out of the scores
    too.
    """
    examined = {
        name: list(split.decode(_examine_sample, skip_invalid=skip_invalid))
        for name, split in dataset.splits.items()
    }
    splitter = _Splitter(dataset, examined, design, align)
    folds = []
    if design.folds is None or tunes:
        splitter.separate_split("val", "train")
    if design.folds is None:
        splitter.prepare_test_split()
    else:
        folds = splitter.create_folds(design.folds, ["train"] if tunes else ["train", "val"])
    fingerprints = {name: [row.fingerprint for row in rows] for name, rows in examined.items()}
    whole = splitter.assemble_dataset(splitter.splits)
    return Partition(whole, folds, splitter.notes, fingerprints)


class _ExaminedSample(NamedTuple):
    sample: Sample
    thumbnail: Thumbnail
    fingerprint: tuple[str, int, int]


def _examine_sample(sample: Sample, rgb: Rgb) -> _ExaminedSample:
    fingerprint = compute_fingerprint(sample, zlib.crc32(sample.image_path.read_bytes()))
    return _ExaminedSample(sample, compute_thumbnail(rgb), fingerprint)


class _Splitter:
    """Moves whole groups of near-duplicates between `splits`, and logs each change in `notes`."""

    def __init__(
        self,
        dataset: Dataset,
        examined: dict[str, list[_ExaminedSample]],
        design: StudyConfig,
        align: bool,
    ) -> None:
        self.splits = {name: [row.sample for row in rows] for name, rows in examined.items()}
        self.notes: list[str] = []
        self._dataset = dataset
        self._has_group_keys = design.group_by is not None
        self._matches_features = align and design.likeness == SIMILARITY_THRESHOLD
        rows = [row for split_rows in examined.values() for row in split_rows]
        paths = [row.sample.image_path for row in rows]
        keys = _extract_group_keys(paths, design.group_by)
        group_ids = group_duplicates(paths, [row.thumbnail for row in rows], keys, design.likeness)
        self._groups = dict(zip((row.sample for row in rows), group_ids.tolist(), strict=True))

    def separate_split(self, name: str, *other_names: str) -> None:
        """Remove the images of the split `name` that recur in any of `other_names`."""
        samples = self.splits[name]
        others = [sample for other in other_names for sample in self.splits[other]]
        self.splits[name] = self._remove_leaks(samples, others)
        if count := len(samples) - len(self.splits[name]):
            self.notes.append(
                f"{count:,} of {name}'s {len(samples):,} images are left out, as they are "
                f"near-duplicates of images in {' or '.join(other_names)}"
                + (" or share a key with them." if self._has_group_keys else ".")
            )

    def prepare_test_split(self) -> None:
        splits = self.splits
        if "test" in splits:
            self.separate_split("test", "train", "val")
        else:
            parts = split_into_folds(splits["train"], self._groups, HELD_OUT_PARTS)
            splits["test"], splits["train"] = next(parts)
            self.notes.append(
                "The dataset has no test split, so a seeded tenth of train is held out."
            )
            self.separate_split("test", "train")
        sizes = ", ".join(f"{name} has {len(samples):,}" for name, samples in splits.items())
        self.notes.append(f"{sizes} images.")

    def create_folds(self, fold_count: int, split_names: list[str]) -> list[Dataset]:
        samples_by_path = {x.image_path: x for name in split_names for x in self.splits[name]}
        pool = list(samples_by_path.values())
        self.notes.append(f"The {len(pool):,} images of {' and '.join(split_names)} are folded.")
        return [
            self.assemble_dataset({"train": train, "val": self._remove_leaks(val, train)})
            for val, train in split_into_folds(pool, self._groups, fold_count)
        ]

    def assemble_dataset(self, splits: dict[str, list[Sample]]) -> Dataset:
        for name, samples in splits.items():
            if not any(len(sample.boxes) for sample in samples):
                raise JaxdetError(
                    f"with duplicates and grouped images kept together, {name} has no labelled "
                    f"image left; there are {len(set(self._groups.values())):,} groups. If these "
                    "are a fixed camera's images, raise the study's 'likeness' towards 1."
                )
        return replace(self._dataset, splits={name: Split(name, x) for name, x in splits.items()})

    def _remove_leaks(self, scored: list[Sample], seen: list[Sample]) -> list[Sample]:
        seen_groups = {self._groups[sample] for sample in seen}
        kept = [sample for sample in scored if self._groups[sample] not in seen_groups]
        if not self._matches_features:
            return kept
        kept_paths = [sample.image_path for sample in kept]
        seen_paths = [sample.image_path for sample in seen]
        kept_metadata = load_image_metadata(kept_paths, [])
        seen_metadata = load_image_metadata(seen_paths, [])
        leaks = find_leaks(kept_paths, kept_metadata, seen_paths, seen_metadata)
        return [sample for sample in kept if sample.image_path not in leaks]


def _extract_group_keys(paths: Sequence[Path], group_by: re.Pattern[str] | None) -> list[object]:
    """Return what the pattern's groups capture in each path or, if it has none, what it matches."""
    if group_by is None:
        return []
    root = Path(os.path.commonpath([path.absolute().parent for path in paths]))
    names = [path.absolute().relative_to(root).as_posix() for path in paths]
    matches = [group_by.search(name) for name in names]
    if not any(matches):
        raise JaxdetError(f"group_by '{group_by.pattern}' matches no path, such as '{names[0]}'")
    return [match and (match.groups() or match[0]) for match in matches]
