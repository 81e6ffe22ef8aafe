"""The labels that the bundled model's corpus infers."""

from pathlib import Path

import numpy as np
import pytest

from corpus import labels, mining
from corpus.catalog import CLASS_NAMES, SOURCES
from jaxdet import Detections
from jaxdet.data.dataset import Sample

HELMET, BARE_HEAD, PERSON = map(CLASS_NAMES.index, ("helmet", "no-helmet", "person"))
LEFT_HEAD = (14, 10, 26, 20)
LEFT_BODY = (5, 10, 35, 90)
RIGHT_HEAD = (64, 10, 76, 20)
RIGHT_BODY = (55, 10, 85, 90)


def complete_labels(source_name, labelled_rows, detected_rows):
    """Rows are (class ID, box) and (class ID, box, score), in an image of 100 by 100 pixels."""
    source = next(source for source in SOURCES if source.name == source_name)
    classes, boxes = map(np.array, zip(*labelled_rows, strict=True))
    labelled = frozenset(labels.get_class_ids((*source.rename.values(), *source.absent)))
    sample = Sample(Path("a.jpg"), (boxes / 100).astype("f4"), classes, labelled=labelled)
    classes, boxes, scores = map(np.array, zip(*detected_rows, strict=True))
    detections = Detections(boxes.astype("f4"), scores.astype("f4"), classes, CLASS_NAMES)
    return labels.complete_labels(sample, detections, (100, 100), source)


def test_a_low_confidence_person_is_a_label_only_under_a_labelled_head():
    detected_rows = [(PERSON, RIGHT_BODY, 0.3), (PERSON, LEFT_BODY, 0.15)]
    sample = complete_labels("gdut-hwd", [(HELMET, LEFT_HEAD)], detected_rows)
    assert PERSON in sample.labelled
    np.testing.assert_allclose(100 * sample.boxes[sample.classes == PERSON], [LEFT_BODY], atol=1e-4)


def test_people_stay_unlabelled_if_the_teacher_misses_one_of_two():
    labelled_rows = [(HELMET, LEFT_HEAD), (BARE_HEAD, RIGHT_HEAD)]
    sample = complete_labels("gdut-hwd", labelled_rows, [(PERSON, LEFT_BODY, 0.9)])
    assert PERSON not in sample.labelled
    assert PERSON not in sample.classes


def test_a_false_positive_helmet_is_relabelled_bare_with_a_higher_weight():
    sample = complete_labels("coco-hats", [(PERSON, LEFT_BODY)], [(HELMET, LEFT_HEAD, 0.6)])
    assert sample.classes.tolist() == [PERSON, BARE_HEAD]
    assert sample.weight == labels.HARD_EXAMPLE_WEIGHT


@pytest.mark.parametrize("seed", range(20))
def test_an_image_side_is_recovered_from_rounded_coordinates(seed):
    rng = np.random.default_rng(seed)
    side = rng.integers(200, 641)
    assert mining.recover_side((rng.integers(side, size=12) / side).round(6)) == side


def test_coordinates_between_pixels_give_no_side():
    assert mining.recover_side(np.array([0.123456, 0.654321, 0.777001])) is None
