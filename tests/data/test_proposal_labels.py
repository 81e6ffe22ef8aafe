"""The labels that the corpus takes from an open-vocabulary teacher's proposals."""

from pathlib import Path

import numpy as np
import pytest

from corpus.catalog import CLASS_NAMES
from corpus.proposal_labels import PROMPTS, RULE_GROUPS, apply_rules
from jaxdet.data.dataset import Sample

BODY = (0.3, 0.1, 0.7, 0.9)
HELMET = (0.44, 0.1, 0.56, 0.2)
LEFT_HAND = (0.3, 0.5, 0.36, 0.56)
RIGHT_HAND = (0.64, 0.5, 0.7, 0.56)
EYES = (0.45, 0.18, 0.55, 0.21)
FOOT = (0.35, 0.82, 0.45, 0.9)


def label_worker(*proposals):
    """Return the added (class, box) pairs and the labelled classes, for (box, scores) pairs."""
    classes = np.array([CLASS_NAMES.index("person"), CLASS_NAMES.index("helmet")], np.int32)
    sample = Sample(Path("a.jpg"), np.float32([BODY, HELMET]), classes, labelled=frozenset())
    rows = np.float32([[*box, *(scores.get(x, 0) for x in PROMPTS)] for box, scores in proposals])
    for rules in RULE_GROUPS:
        sample = apply_rules(sample, rows, rules)
    boxes = map(tuple, sample.boxes[2:].astype(float).round(2))
    added = set(zip((CLASS_NAMES[index] for index in sample.classes[2:]), boxes, strict=True))
    return added, {CLASS_NAMES[index] for index in sample.labelled}


def test_each_object_gets_the_class_of_its_best_prompt():
    added, labelled = label_worker(
        (LEFT_HAND, {"glove": 0.3, "hand": 0.05}),
        (LEFT_HAND, {"hand": 0.12}),
        (RIGHT_HAND, {"glove": 0.05, "hand": 0.15}),
        (EYES, {"safety glasses": 0.3}),
        (FOOT, {"boot": 0.2, "shoe": 0.3}),
    )
    expected = {"gloves": LEFT_HAND, "no-gloves": RIGHT_HAND, "goggles": EYES, "boots": FOOT}
    assert added == set(expected.items())
    assert labelled == set(expected)


def test_one_ambiguous_hand_leaves_both_hand_classes_unlabelled():
    added, labelled = label_worker(
        (LEFT_HAND, {"glove": 0.3}), (RIGHT_HAND, {"glove": 0.15, "hand": 0.15})
    )
    assert not added
    assert labelled == {"boots", "goggles"}


@pytest.mark.parametrize(
    "proposal", [(HELMET, {"goggles": 0.5}), (FOOT, {"goggles": 0.5}), (BODY, {"glove": 0.5})]
)
def test_a_box_of_the_wrong_size_or_position_is_no_label(proposal):
    assert not label_worker(proposal)[0]
