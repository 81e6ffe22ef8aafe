import json
from types import SimpleNamespace

import numpy as np
import pytest

import jaxdet
from benchmarks.scoring import coco_stats
from jaxdet import Detections, Scores
from jaxdet.core.boxes import cxcywh_to_xyxy
from jaxdet.evaluation import bootstrap
from jaxdet.evaluation.plots import write_plots

NAMES = ("helmet", "$vest^", "unlabelled")


def create_detections(*rows, names=NAMES):
    rows = np.array(rows, np.float32).reshape(-1, 6)
    return Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int), names)


def create_random_images(seed):
    """Return detections and labels for 25 images; some have more than 100 detections a class."""
    rng = np.random.default_rng(seed)
    labels = []
    detections = []
    for _ in range(25):
        count = rng.integers(8)
        boxes = rng.uniform([0, 0, 8, 8], [400, 400, 140, 140], (count, 4)) * rng.uniform(0.3, 1.2)
        classes = rng.integers(2, size=count)
        labels.append(Detections(cxcywh_to_xyxy(boxes), np.ones(count), classes, NAMES))
        label_indices = rng.integers(count or 1, size=count * rng.choice([1, 2, 50]))
        predicted_boxes = cxcywh_to_xyxy(
            boxes[label_indices] * rng.normal(1, 0.03, (len(label_indices), 4))
        )
        predicted_classes = np.where(
            rng.random(len(label_indices)) < 0.2, rng.integers(3), classes[label_indices]
        )
        detections.append(
            Detections(predicted_boxes, rng.random(len(label_indices)), predicted_classes, NAMES)
        )
    return detections, labels


@pytest.mark.parametrize("seed", range(3))
def test_ap_equals_pycocotools(seed):
    detections, labels = create_random_images(seed)
    scores = Scores(detections, labels)
    expected = coco_stats(detections, labels)
    actual = [scores.map, scores.map50, *(row["map"] for row in scores.sizes.values())]
    np.testing.assert_allclose(actual, expected[[0, 1, 3, 4, 5]], atol=1e-6)
    assert scores.classes["unlabelled"]["map"] is None


@pytest.mark.parametrize("seed", range(3))
def test_resampled_ap_equals_pycocotools_on_repeated_images(seed, monkeypatch):
    monkeypatch.setattr(bootstrap, "_MAX_BLOCK_SIZE", 2000)
    detections, labels = create_random_images(seed)
    image_weights = bootstrap.draw_image_weights(len(labels))[:5]
    actual = bootstrap.compute_resampled_map(detections, labels, image_weights)
    for row, weights in enumerate(image_weights):
        indices = np.repeat(np.arange(len(labels)), weights)
        expected = coco_stats([detections[i] for i in indices], [labels[i] for i in indices])
        np.testing.assert_allclose(
            [actual["map"][row], actual["map50"][row]], expected[:2], atol=1e-6
        )


def score_recall(detected_count, image_count=400, leaked=()):
    """Score a model that detects the only object in the first images, so that AP is recall."""
    hit = create_detections([0, 0, 9, 9, 1, 0])
    miss = create_detections()
    detections = [hit] * detected_count + [miss] * (image_count - detected_count)
    return Scores(detections, [hit] * image_count, leaked)


def test_intervals_are_binomial_for_independent_images():
    interval = score_recall(300, 500, leaked=range(100)).compute_intervals()["map50"]
    margin = 1.96 * (0.5 * 0.5 / 400) ** 0.5
    expected = {"value": 0.5, "low": 0.5 - margin, "high": 0.5 + margin}
    assert interval == pytest.approx(expected, abs=0.011)  # AP has steps of 1/101


def test_a_difference_is_paired_by_image():
    better = score_recall(220)
    baseline = score_recall(200)
    assert better.compute_intervals()["map"]["low"] < baseline.map
    difference = better.compute_intervals(baseline)["map"]
    assert 0.02 < difference["low"] < difference["value"] < difference["high"] < 0.09
    assert baseline.compute_intervals(baseline)["map"] == {"value": 0, "low": 0, "high": 0}
    with pytest.raises(jaxdet.JaxdetError, match="other images"):
        better.compute_intervals(score_recall(200, 399))


def test_intervals_ignore_resamples_without_labels():
    hit = create_detections([0, 0, 9, 9, 1, 0])
    background = create_detections()
    intervals = Scores([hit, background], [hit, background]).compute_intervals()
    assert intervals["map"] == pytest.approx({"value": 1, "low": 1, "high": 1})
    missed = Scores([background], [hit]).compute_intervals()
    assert missed["map"] == {"value": 0, "low": 0, "high": 0}


def test_keypoint_ap_equals_pycocotools():
    rng = np.random.default_rng(0)
    labels = []
    detections = []
    for count in rng.integers(5, size=30):
        boxes = cxcywh_to_xyxy(rng.uniform([0, 0, 40, 40], [400, 400, 140, 140], (count, 4)))
        points = boxes[:, None, :2] + rng.uniform(0, 40, (count, 17, 2))
        visibility = rng.random((count, 17, 1)) < rng.choice([0, 0.5, 1], (count, 1, 1))
        classes = np.zeros(count, int)
        predicted_points = points + rng.normal(0, 4, points.shape)
        labels.append(
            Detections(boxes, np.ones(count), classes, NAMES, np.dstack([points, visibility]))
        )
        predicted_points = np.dstack([predicted_points, rng.random(visibility.shape)])
        detections.append(Detections(boxes, rng.random(count), classes, NAMES, predicted_points))
    actual = Scores(detections, labels).to_json()
    assert 0.1 < actual["keypoint_map"] < 0.9
    expected = coco_stats(detections, labels)[:2]
    np.testing.assert_allclose(
        [actual["keypoint_map"], actual["keypoint_map50"]], expected, atol=1e-6
    )


def test_precision_recall_and_confusion_equal_a_worked_example(tmp_path):
    a, b, c, d = ([x, 0, x + 10, 10] for x in (0, 20, 40, 60))
    labels = create_detections([*a, 1, 0], [*b, 1, 0], [*c, 1, 1])
    detections = create_detections([*a, 0.9, 0], [*b, 0.8, 1], [*c, 0.7, 1], [*d, 0.2, 0])
    scores = Scores([detections], [labels])
    assert 0.2 < scores.confidence < 0.7
    assert (scores.precision, scores.recall) == (0.75, 0.75)
    assert scores.f1 == pytest.approx(2 / 3)
    assert scores.confusion[:2].tolist() == [[1, 1, 0, 0], [0, 1, 0, 0]]
    assert not scores.confusion[2:].any()
    write_plots(scores, tmp_path)
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_classes_match_by_name():
    detections = create_detections(
        [0, 0, 9, 9, 0.9, 2], [0, 0, 9, 9, 1, 0], names=("car", "vest", "helmet")
    )
    assert Scores([detections], [create_detections([0, 0, 9, 9, 1, 0])]).map == pytest.approx(1)


def test_empty_detections_score_zero():
    summary = Scores([create_detections()], [create_detections([0, 0, 9, 9, 1, 0])]).to_json()
    assert summary["map50"] == summary["precision"] == summary["recall"] == 0
    assert json.loads(json.dumps(summary, allow_nan=False))["confusion"][0][-1] == 1


def test_a_model_must_cover_the_datasets_classes(scenes):
    detector = jaxdet.Detector(SimpleNamespace(keypoints=0), ("person", "hardhat", "vest"), 64)
    with pytest.raises(jaxdet.JaxdetError, match=r"does not know .*\['helmet'\]"):
        jaxdet.evaluate(detector, data=scenes)


def test_the_imported_model_scores_as_in_ultralytics(shared):
    data = shared / "data/construction-safety"
    scores = jaxdet.evaluate(shared / "reference/yolo11n-ppe.pt", data=data)
    assert (scores.map50, scores.map) == pytest.approx((0.707, 0.409), abs=0.005)
