"""Looking a dataset over before it is trained on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.data.dataset import Dataset, Split
from jaxdet.data.quality.duplicates import get_roboflow_stem
from jaxdet.data.quality.image_metadata import load_image_metadata
from jaxdet.data.quality.leaks import SEEN_BEFORE, find_leaks
from jaxdet.io.files import read_text

INVALID = "invalid"
LEAK = "leak"
MIN_LABEL_COUNT = 20  # labels of a class
_EXPORT_WARNINGS = {
    "stretched": (
        r"resize to .*stretch",
        "the export stretched its images, and a model will see unstretched ones",
    ),
    "augmented": (
        r"augmentation was applied",
        "the export holds augmented duplicates, and training augments them again",
    ),
}


class DatasetIssue(NamedTuple):
    """A problem in a dataset. `stops` is whether it would stop training."""

    kind: str
    file: Path | None
    line: int | None
    message: str
    stops: bool = False

    def __str__(self) -> str:
        return str(FileError(self.file, self.message, self.line)) if self.file else self.message

    @classmethod
    def from_error(cls, error: JaxdetError, stops: bool = True) -> "DatasetIssue":
        if isinstance(error, FileError):
            return cls(INVALID, error.file, error.line, error.message, stops)
        return cls(INVALID, None, None, str(error), stops)


@dataclass(frozen=True)
class DatasetReport:
    """The result of `jaxdet.check`.

    Attributes:
        dataset: its usable images, in the splits that it is stored with.
        sides: for each split, each box's width and height as fractions of its image's longer side.
        leaks: each recurring image, with the most similar image of an earlier split.
    """

    dataset: Dataset
    problems: list[DatasetIssue]
    sides: dict[str, np.ndarray] = field(default_factory=dict)
    leaks: dict[Path, Path] = field(default_factory=dict)

    @property
    def trainable(self) -> bool:
        return not any(problem.stops for problem in self.problems)

    def count_labels(self, split: str) -> list[int]:
        """Count each class's labels in `split`."""
        classes = [np.zeros(0, int), *(s.classes for s in self.dataset.splits[split].samples)]
        return np.bincount(np.concatenate(classes), minlength=len(self.dataset.classes)).tolist()

    def to_json(self) -> dict[str, Any]:
        splits = {}
        for name, split in self.dataset.splits.items():
            sizes = 640 * np.sqrt(self.sides[name].prod(axis=1))
            splits[name] = {
                "images": len(split.samples),
                "boxes": len(sizes),
                "background": sum(not len(sample.boxes) for sample in split.samples),
                "classes": dict(zip(self.dataset.classes, self.count_labels(name), strict=True)),
                "sizes": np.histogram(sizes, [0, 8, 32, 96, np.inf])[0].tolist(),
            }
        problems = [p._asdict() | {"file": p.file and str(p.file)} for p in self.problems]
        return {"classes": list(self.dataset.classes), "splits": splits, "problems": problems}


def check_dataset(dataset: Dataset, root: Path | None) -> DatasetReport:
    """Check a dataset. `root` is the directory that an export's README would be in."""
    problems = []
    splits = {}
    metadata = {}
    sides = {}
    for name, split in dataset.splits.items():
        errors = list(split.errors)
        split_metadata = load_image_metadata(
            [sample.image_path for sample in split.samples], errors
        )
        usable = split_metadata["size"][:, 0] > 0
        samples = [sample for sample, kept in zip(split.samples, usable, strict=True) if kept]
        splits[name] = Split(name, samples)
        metadata[name] = split_metadata[usable]
        shapes = metadata[name]["size"] / metadata[name]["size"].max(axis=1, keepdims=True)
        extents = [
            (s.boxes[:, 2:] - s.boxes[:, :2]) * x for s, x in zip(samples, shapes, strict=True)
        ]
        sides[name] = np.concatenate([np.zeros((0, 2)), *extents])
        problems += [DatasetIssue.from_error(error, name != "test") for error in errors]
        problems += [DatasetIssue("repaired", r.file, r.line, r.kind) for r in split.repairs]
        if not len(sides[name]):
            problems.append(
                DatasetIssue(INVALID, None, None, f"{name} has no labels", name != "test")
            )

    paths = {
        name: [sample.image_path for sample in split.samples] for name, split in splits.items()
    }
    leaks: dict[Path, Path] = {}
    for name in (name for name in SEEN_BEFORE if name in splits):
        for other in (other for other in SEEN_BEFORE[name] if other in splits):
            split_leaks = find_leaks(paths[name], metadata[name], paths[other], metadata[other])
            for path, duplicate in split_leaks.items():
                if leaks.setdefault(path, duplicate) is duplicate:
                    problems.append(
                        DatasetIssue(LEAK, path, None, f"in {name}, and in {other} as {duplicate}")
                    )
    report = DatasetReport(replace(dataset, splits=splits), problems, sides, leaks)
    if "train" in splits:
        problems += [
            *_find_class_issues(report),
            *_find_export_issues(root, paths["train"], metadata["train"]),
        ]
    return report


def _find_class_issues(report: DatasetReport) -> Iterator[DatasetIssue]:
    for name, count in zip(report.dataset.classes, report.count_labels("train"), strict=True):
        if count < MIN_LABEL_COUNT:
            yield DatasetIssue("rare class", None, None, f"'{name}' has {count} labels in train")
    for names in report.dataset.merged_name_variants:
        yield DatasetIssue(
            "similar classes", None, None, f"{list(names)} are merged as '{names[0]}'"
        )


def _find_export_issues(
    root: Path | None, paths: list[Path], metadata: np.ndarray
) -> list[DatasetIssue]:
    """Detect stretching and augmentation from Roboflow's README, or else from the files."""
    readme = root and root / "README.roboflow.txt"
    if readme and readme.is_file():
        return [
            DatasetIssue(kind, readme, line, message)
            for line, text in enumerate(read_text(readme).split("\n"), start=1)
            for kind, (pattern, message) in _EXPORT_WARNINGS.items()
            if re.search(pattern, text, re.IGNORECASE)
        ]
    sources = list(filter(None, map(get_roboflow_stem, paths)))
    problems = []
    if len(set(sources)) < 0.7 * len(sources):
        problems.append(DatasetIssue("augmented", None, None, _EXPORT_WARNINGS["augmented"][1]))
    if len(sources) > 1 and (metadata["size"] == metadata["size"][0, 0]).all():
        message = "every image is the same square, so the export may have stretched them"
        problems.append(DatasetIssue("stretched", None, None, message))
    return problems
