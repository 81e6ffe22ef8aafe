import numpy as np
import pytest

import jaxdet
from jaxdet.api.monitoring import open_analyzer, read_site
from jaxdet.core.boxes import compute_iou
from jaxdet.core.detections import Detections
from jaxdet.monitoring.analysis.body import Body
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
from jaxdet.monitoring.site_config import Item, Site
from jaxdet.monitoring.verification import crops
from jaxdet.monitoring.verification.labels import displace_worn_objects, label_targets
from jaxdet.monitoring.verification.verifier import Verifier
from tests.monitoring.fakes import SITE, ColourBackend, draw_worker

NAMES = (
    "no-helmet",
    "helmet",
    "person",
)  # the back end's blue and red, and one that it never finds
ITEM = Item(worn="helmet", missing="no-helmet", part="head", verification_crop=3)
RED = (255, 0, 0)
BLUE = (0, 0, 255)


class CountingBackend(ColourBackend):
    def __init__(self):
        self.shapes = []

    def __call__(self, images, confidence):
        self.shapes.append(images.shape[1:3])
        return super().__call__(images, confidence)


def verify_scene(objects, image_size=640):
    """Each object is a box, the colour drawn there, and its class and score in the first pass."""
    rgb = np.zeros((600, 900, 3), np.uint8)
    boxes, colours, labels, scores = zip(*objects, strict=True)
    for (x1, y1, x2, y2), colour in zip(boxes, colours, strict=True):
        rgb[y1:y2, x1:x2] = colour
    classes = np.array([NAMES.index(label) for label in labels], np.int32)
    detections = Detections(np.float32(boxes), np.float32(scores), classes, NAMES)
    detector = jaxdet.Detector(CountingBackend(), NAMES, image_size, 0.04)
    result = Verifier(detector).verify_item(ITEM, rgb, detections)
    rows = zip(result.boxes[:, 0].tolist(), result.labels, result.scores.tolist(), strict=True)
    return {(x, label): round(score, 3) for x, label, score in rows}, detector.backend.shapes


@pytest.mark.parametrize(
    ("image_size", "expected_shapes"), [(640, [(128, 128)] * 4), ((384, 128), [(128, 384)] * 2)]
)
def test_scores_are_the_geometric_mean_of_both_passes(image_size, expected_shapes):
    objects = [
        ((0, 0, 5, 5), RED, "helmet", 0.1),
        ((600, 350, 900, 600), RED, "helmet", 0.4),
        ((200, 100, 230, 130), BLUE, "helmet", 0.5),
        ((300, 100, 330, 130), 0, "no-helmet", 0.2),
        ((400, 100, 430, 130), 0, "helmet", 0.06),
        ((100, 300, 160, 500), 0, "person", 0.8),
    ]
    scores, shapes = verify_scene(objects, image_size)
    assert scores == {
        (0, "helmet"): 0.3,
        (600, "helmet"): 0.6,
        (200, "no-helmet"): 0.164,
        (400, "helmet"): 0.06,
        (100, "person"): 0.8,
    }
    assert shapes == expected_shapes


def test_a_second_score_below_the_detectors_confidence_still_counts(monkeypatch):
    detect_colours = ColourBackend.__call__
    monkeypatch.setattr(
        ColourBackend, "__call__", lambda *x: detect_colours(*x) * np.float32([*[1] * 4, 1 / 36, 1])
    )
    scores, _ = verify_scene([((200, 100, 230, 130), RED, "helmet", 0.4)])
    assert scores == {(200, "helmet"): 0.1}


def test_a_neighbour_in_the_crop_adds_no_score():
    scores, _ = verify_scene(
        [((200, 100, 230, 130), 0, "helmet", 0.4), ((232, 100, 258, 130), RED, "helmet", 0.1)]
    )
    assert scores == {(232, "helmet"): 0.3}


def test_the_number_of_crops_is_limited(monkeypatch):
    monkeypatch.setattr(crops, "MAX_CROPS", 2)
    objects = [((x, x, x + 6, x + 6), RED, "helmet", x / 1000) for x in (90, 100, 400)]
    scores, shapes = verify_scene(objects)
    assert list(scores.values()) == [0.6, 0.3, 0.09]
    assert len(shapes) == 2


def create_detections(*rows):
    labels, boxes, scores = zip(*rows, strict=True) if rows else ((), (), ())
    classes = np.array([NAMES.index(label) for label in labels], np.int32)
    return Detections(np.float32(boxes).reshape(-1, 4), np.float32(scores), classes, NAMES)


HEAD = (40, 10, 60, 26)
ELSEWHERE = (200, 10, 220, 26)
BODY = (20.0, 10.0, 80.0, 160.0)
BOTH = ("helmet", "no-helmet")


@pytest.mark.parametrize(
    ("detected", "labels", "labelled", "expected"),
    [
        ([("no-helmet", HEAD, 0.5)], [("helmet", HEAD, 1)], BOTH, [("helmet", BOTH)]),
        ([], [("no-helmet", HEAD, 1)], BOTH, [("no-helmet", BOTH)]),
        ([("helmet", ELSEWHERE, 0.9)], [], BOTH, [(None, BOTH)]),
        ([("helmet", ELSEWHERE, 0.9)], [("helmet", HEAD, 1)], BOTH, [("helmet", BOTH)]),
        ([("helmet", HEAD, 0.9)], [], ("helmet",), [("no-helmet", BOTH)]),  # a cap
        ([("helmet", ELSEWHERE, 0.9)], [], ("helmet",), [(None, ("helmet",))]),
        ([("helmet", HEAD, 0.9)], [], ("person",), []),
    ],
)
def test_a_crop_is_labelled_only_with_what_its_image_shows(detected, labels, labelled, expected):
    inputs = create_detections(*detected), create_detections(*labels), labelled
    results = label_targets(ITEM, *inputs, [Body(BODY, 1.0, None, (300, 200))])
    assert [(label.class_name, label.labelled) for label in results] == expected


def test_a_displaced_crop_is_never_on_a_bare_head():
    bare = (40, 26, 60, 42)
    labels = create_detections(*[("helmet", HEAD, 1)] * 300, ("no-helmet", bare, 1))
    results = list(displace_worn_objects(ITEM, labels, np.random.default_rng(0)))
    assert {(label.class_name, label.labelled) for label in results} == {(None, ("no-helmet",))}
    assert compute_iou(np.array([label.box for label in results]), np.float32([bare])).max() < 0.05


def test_a_verifier_must_have_the_items_classes(site, tmp_path):
    text = SITE.replace("part: head", "part: head, verification_crop: 2") + "verifier: v\n"
    analyzer = open_analyzer(read_site(site(text)), "cpu")
    ((_, _, (worker,)),) = analyzer.stream([(None, draw_worker(helmet=True))])
    assert worker.items["helmet"].verdict == "worn"
    with pytest.raises(jaxdet.JaxdetError, match=r"site.yaml.*5.*no class 'helmet'"):
        read_site(site(text)).check_verifier(("vest",))
    with pytest.raises(jaxdet.JaxdetError, match="needs an item with a 'verification_crop'"):
        read_site(site(SITE + "verifier: v\n"))


@pytest.mark.parametrize(
    ("width", "image_size", "expected"), [(511, 128, 128), (512, 128, 256), (512, (64, 64), 64)]
)
def test_only_a_large_frame_gets_the_large_image_size(width, image_size, expected):
    site = Site(model="-", person="person", require={"helmet": ITEM}, large_image_size=256)
    detector = jaxdet.Detector(CountingBackend(), NAMES, image_size)
    list(FrameAnalyzer(site, detector).stream([(None, np.zeros((width, width, 3), np.uint8))]))
    assert detector.backend.shapes == [(expected, expected)]
