import json

import cv2
import numpy as np
import pytest

import jaxdet
from benchmarks.scripted import NAMES, create_worker_boxes
from jaxdet.api import monitoring
from jaxdet.cli.main import main
from jaxdet.core.class_scores import list_unlearnt_classes

SITE = (
    "model: any\nperson: person\nrequire: {helmet: {worn: helmet, missing: no-helmet, part: head}}"
)
HEIGHT = 200
DETECTED = [
    *create_worker_boxes(100, height=HEIGHT),
    *create_worker_boxes(200, height=HEIGHT, helmet=False),
    *create_worker_boxes(300, height=HEIGHT),
    create_worker_boxes(400, height=HEIGHT)[0],
]


class Backend:
    batch_size = 1
    concurrency = 3
    keypoints = 0
    needs_nms = True

    def __call__(self, images, confidence):
        return np.float32([[[*box, 0.9, NAMES.index(name)] for name, box in DETECTED]])


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    def evaluate(rows, class_scores=None):
        detector = jaxdet.Detector(Backend(), NAMES, 640, class_scores=class_scores or {})
        monkeypatch.setattr(monitoring, "load", lambda *_, **__: detector)
        cv2.imwrite(str(tmp_path / "a.png"), np.full((640, 640, 3), 128, np.uint8))
        names = sorted({name for name, _ in rows})
        annotations = [
            {"id": index, "image_id": 1, "category_id": names.index(name)}
            | {"bbox": [x1, y1, x2 - x1, y2 - y1]}
            for index, (name, (x1, y1, x2, y2)) in enumerate(rows)
        ]
        coco = {
            "images": [{"id": 1, "file_name": "a.png", "width": 640, "height": 640}],
            "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
            "annotations": annotations,
        }
        (tmp_path / "labels.json").write_text(json.dumps(coco))
        (tmp_path / "site.yaml").write_text(SITE)
        command = f"eval any --data {tmp_path}/labels.json --site {tmp_path}/site.yaml --split all"
        assert main(command.split()) == 0
        assert "all 64+" in capsys.readouterr().out
        assert main([*command.split(), "--json"]) == 0
        rows = json.loads(capsys.readouterr().out)["verdicts"]
        outcomes = ("worn", "missing", "unobservable", "undetected")
        return {(row["label"], row["min_height"]): [row[x] for x in outcomes] for row in rows}

    return evaluate


def label_person(name, x, height=HEIGHT):
    return name, create_worker_boxes(x, height=height)[0][1]


def test_per_person_labels(evaluate):
    rows = [label_person("Helmet On", 100), label_person("unknown", 400)]
    rows += [label_person("helmet_off", x) for x in (200, 205, 300)]
    assert evaluate([*rows, label_person("helmet_off", 550, height=70)]) == {
        ("worn", 128): [1, 0, 0, 0],
        ("missing", 128): [1, 1, 0, 1],
        ("missing", 64): [0, 0, 0, 1],
    }


def test_labels_of_people_and_items(evaluate):
    rows = [
        *create_worker_boxes(100, height=HEIGHT),
        *create_worker_boxes(200, height=HEIGHT),
        create_worker_boxes(300, height=HEIGHT)[0],
    ]
    assert evaluate(rows) == {("worn", 128): [1, 1, 0, 0]}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, [0, 1, 0, 0]), ({"recall": 0.5}, [0, 0, 1, 0]), ({"labels": 0}, [0, 0, 1, 0])],
)
def test_no_detection_means_missing_only_if_the_class_is_learnt(evaluate, changes, expected):
    class_scores = {"helmet": {"labels": 200, "map50": 0.9, "recall": 0.95} | changes}
    assert evaluate([label_person("helmet_on", 400)], class_scores) == {("worn", 128): expected}


def test_an_item_with_a_missing_class_needs_a_higher_recall():
    class_scores = {"helmet": {"labels": 200, "map50": 0.9, "recall": 0.87}}
    assert list_unlearnt_classes(class_scores, ["helmet"], has_missing_class=False) == []
    assert list_unlearnt_classes(class_scores, ["helmet"], has_missing_class=True) == ["helmet"]
