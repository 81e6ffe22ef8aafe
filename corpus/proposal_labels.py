"""Turn the proposals of `corpus.proposals` into labels of gloves, bare hands, boots and goggles.

    python -m corpus.proposal_labels CORPUS/data.yaml

It writes the source `small-items`, and CORPUS/extended.yaml, which lists that source first so that
its images replace their originals.
"""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tyro
import yaml

from corpus.catalog import CLASS_NAMES, HEAD_CLASSES
from corpus.labels import get_class_ids
from jaxdet.core.boxes import compute_area, xyxy_to_cxcywh
from jaxdet.data.dataset import Sample
from jaxdet.data.formats.yolo.writing import write_sources
from jaxdet.data.reading import read_dataset
from jaxdet.inference.nms import suppress_overlaps

PROMPTS = ("glove", "hand", "boot", "shoe", "goggles", "safety glasses", "sunglasses")
SOURCE_NAME = "small-items"
EQUIPPED_WEIGHT = 25.0  # the sampling weight of an image with any of `_EQUIPMENT`
OTHER_WEIGHT = 3.0
_EQUIPMENT = ("gloves", "boots", "goggles")
SAME_OBJECT_IOU = 0.2
MAX_AREA_RATIO = 0.12  # of the largest person's box
_NMS_SCALE = 640  # `suppress_overlaps` takes pixels


@dataclass(frozen=True)
class Rule:
    """The rule that turns a query's proposals into labels.

    Attributes:
        prompts, rival_prompts: those whose best score speaks for the class, and against it.
        min_score, min_ratio: of a label's score, and of that score to its rival's.
        doubt_score: from which an object that no rule of its group labels is ambiguous.
    """

    class_name: str
    prompts: tuple[str, ...]
    rival_prompts: tuple[str, ...]
    min_score: float
    min_ratio: float
    doubt_score: float


# A group's rules share their objects. One ambiguous object leaves the group's classes unlabelled.
RULE_GROUPS = (
    (
        Rule("gloves", ("glove",), ("hand",), 0.13, 1.5, 0.1),
        Rule("no-gloves", ("hand",), ("glove",), 0.07, 1.2, 0.1),
    ),
    (Rule("boots", ("boot",), ("shoe",), 0.07, 0.25, 0.05),),
    (Rule("goggles", ("goggles", "safety glasses"), ("sunglasses",), 0.17, 0.5, 0.11),),
)


def get_proposals_path(image_path: Path) -> Path:
    return image_path.resolve().parents[1] / "proposals" / f"{image_path.stem}.npy"


def get_best_scores(proposals: np.ndarray, prompts: tuple[str, ...]) -> np.ndarray:
    return proposals[:, 4:][:, np.isin(PROMPTS, prompts)].max(axis=1)


def is_on_face(boxes: np.ndarray, sample: Sample) -> np.ndarray:
    """Return whether each box lies at the lower edge of a head's box, and is flatter than it."""
    heads = sample.boxes[np.isin(sample.classes, get_class_ids(HEAD_CLASSES))]
    x, y, _, height = xyxy_to_cxcywh(boxes).T[..., None]
    head_x, head_y, head_width, head_height = xyxy_to_cxcywh(heads).T
    is_aligned = (abs(x - head_x) < head_width / 2) & (head_y < y) & (y < head_y + head_height)
    return (is_aligned & (height < 0.7 * head_height)).any(axis=1)


def apply_rules(sample: Sample, proposals: np.ndarray, rules: tuple[Rule, ...]) -> Sample:
    """Add one group's labels to `sample`, unless one of the group's objects is ambiguous."""
    assert sample.labelled is not None
    people = sample.boxes[sample.classes == CLASS_NAMES.index("person")]
    rows = proposals[compute_area(proposals[:, :4]) < MAX_AREA_RATIO * compute_area(people).max()]
    if rules[0].class_name == "goggles":
        rows = rows[is_on_face(rows[:, :4], sample)]
    scores = get_best_scores(rows, tuple(prompt for rule in rules for prompt in rule.prompts))
    groups = np.zeros(len(rows), np.int32)
    kept = suppress_overlaps(_NMS_SCALE * rows[:, :4], scores, groups, overlap=SAME_OBJECT_IOU)
    rows = rows[kept]
    classes = np.full(len(rows), -1, np.int32)
    is_doubtful = np.zeros(len(rows), bool)
    for rule in rules:
        score, competing_score = (
            get_best_scores(rows, x) for x in (rule.prompts, rule.rival_prompts)
        )
        is_label = score >= np.maximum(rule.min_score, rule.min_ratio * competing_score)
        classes[is_label] = CLASS_NAMES.index(rule.class_name)
        is_doubtful |= score >= rule.doubt_score
    if (is_doubtful & (classes < 0)).any():
        return sample
    return replace(
        sample,
        boxes=np.concatenate([sample.boxes, rows[classes >= 0, :4]]),
        classes=np.concatenate([sample.classes, classes[classes >= 0]]),
        labelled=sample.labelled | {CLASS_NAMES.index(rule.class_name) for rule in rules},
    )


def write_extended_corpus(data: Path, /) -> None:
    """Write `small-items` and `extended.yaml` beside `data`."""
    shutil.rmtree(out := data.with_name(SOURCE_NAME), ignore_errors=True)
    (out / "images").mkdir(parents=True)
    samples = []
    for sample in read_dataset(data, ["train"]).splits["train"].samples:
        if (path := get_proposals_path(sample.image_path)).exists():
            for rules in RULE_GROUPS:
                sample = apply_rules(sample, np.load(path), rules)
            image_path = out / "images" / f"{path.parents[1].name}-{sample.image_path.name}"
            image_path.hardlink_to(sample.image_path)
            is_equipped = np.isin(sample.classes, get_class_ids(_EQUIPMENT)).any()
            weight = EQUIPPED_WEIGHT if is_equipped else OTHER_WEIGHT
            samples.append(replace(sample, image_path=image_path, weight=weight))
    entries = [
        entry | {"data": f"{SOURCE_NAME}/{entry['data']}"}
        for entry in write_sources({"train": samples}, CLASS_NAMES, out)
    ]
    description = yaml.safe_load(data.read_text())
    description["sources"][:0] = entries
    data.with_name("extended.yaml").write_text(yaml.safe_dump(description, sort_keys=False))


if __name__ == "__main__":
    tyro.cli(write_extended_corpus)
