from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.scripted import IMAGE, Scene, create_detections, create_worker_boxes
from jaxdet import Detections
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
from jaxdet.monitoring.site_config import Site

NAMES = ("person", "helmet", "no-helmet", "glove")
ITEMS = {
    "helmet": {"worn": "helmet", "missing": "no-helmet", "part": "head"},
    "gloves": {"worn": "glove", "part": "hands"},
}
PERSON, HELMET = create_worker_boxes(400)
BARE = create_worker_boxes(400, helmet=False)[1]


def get_verdicts(rows, item="helmet", poses=None, person="person", unlearnt=(), **helmet_settings):
    items = ITEMS | {"helmet": ITEMS["helmet"] | helmet_settings}
    site = Site(model="-", person=person, require=items)
    analyzer = FrameAnalyzer(
        site, SimpleNamespace(compute_scale=lambda size: 0.5), unlearnt_items=unlearnt
    )
    observations, _ = analyzer.analyze_detections(create_detections(rows, NAMES), poses, IMAGE)
    return [s.items[item].verdict for s in sorted(observations, key=lambda s: s.body.box)]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([PERSON, HELMET], ["worn"]),
        ([PERSON, BARE], ["missing"]),
        ([PERSON], ["missing"]),
        ([PERSON, HELMET, BARE], ["unobservable"]),
        ([PERSON, (*HELMET, 0.1)], ["unobservable"]),  # between the two confidence thresholds
        ([PERSON, ("helmet", [420, 330, 470, 375])], ["missing"]),  # in a hand
        ([PERSON, ("helmet", [380, 470, 430, 505])], ["missing"]),  # on the ground
        ([PERSON, ("helmet", [395, 205, 405, 214])], ["missing"]),  # on someone far behind
        (create_worker_boxes(400, top=0)[:1], ["unobservable"]),  # the head may be out of the frame
        (create_worker_boxes(400, height=60)[:1], ["unobservable"]),
        (create_worker_boxes(400, height=60), ["worn"]),
        ([("person", [300, 200, 500, 400])], ["unobservable"]),  # crouching
        ([PERSON, HELMET, create_worker_boxes(500)[0]], ["worn", "missing"]),
        (
            [create_worker_boxes(390, 230, 220)[0], PERSON, HELMET],
            ["worn", "unobservable"],
        ),  # one hides another
        ([HELMET], []),
        ([BARE], ["missing"]),
        ([(*BARE, 0.2)], []),
        ([BARE, HELMET], []),
        ([(*PERSON, 0.15), HELMET], ["worn"]),
        ([(*PERSON, 0.15), BARE], ["missing"]),
        ([PERSON, HELMET, create_worker_boxes(700, helmet=False)[1]], ["worn", "missing"]),
    ],
)
def test_helmet_verdicts(rows, expected):
    assert get_verdicts(rows) == expected


def test_a_bare_head_alone_leaves_other_items_unobservable():
    assert get_verdicts([BARE], "gloves") == ["unobservable"]


def test_an_unlearnt_item_is_missing_only_if_its_absence_is_detected():
    assert get_verdicts([PERSON], unlearnt={"helmet"}) == ["unobservable"]
    assert get_verdicts([PERSON, BARE], unlearnt={"helmet"}) == ["missing"]
    assert get_verdicts([PERSON], "gloves", create_pose(), unlearnt={"gloves"}) == ["unobservable"]


@pytest.mark.parametrize(
    ("heads", "expected"),
    [
        ([(*HELMET, 0.7)], "worn"),
        ([(*HELMET, 0.5)], "unobservable"),
        ([(*HELMET, 0.13), (*BARE, 0.55)], "missing"),
        ([(*HELMET, 0.13), (*BARE, 0.4)], "unobservable"),
        ([(*HELMET, 0.15), (*BARE, 0.25)], "unobservable"),
        ([(*HELMET, 0.5), (*BARE, 0.25)], "unobservable"),
    ],
)
def test_an_item_has_its_own_thresholds(heads, expected):
    assert get_verdicts([PERSON, *heads], confidence=0.6, missing_confidence=0.2) == [expected]


@pytest.mark.parametrize(("fraction", "expected"), [(0.001, "unobservable"), (0.9, "worn")])
def test_a_close_up_needs_a_higher_score(monkeypatch, fraction, expected):
    monkeypatch.setattr("jaxdet.monitoring.analysis.association.CLOSE_UP_FRACTION", fraction)
    assert get_verdicts([PERSON, (*HELMET, 0.7)], close_up_confidence=0.75) == [expected]


@pytest.mark.parametrize(
    ("height", "scores", "expected"),
    [
        (80, {"no-helmet": 0.15}, "missing"),
        (80, {"helmet": 0.15}, "worn"),
        (80, {"helmet": 0.15, "no-helmet": 0.12}, "unobservable"),
        (80, {}, "unobservable"),
        (400, {"helmet": 0.15}, "unobservable"),  # its size does not explain so low a score
    ],
)
def test_low_scores_of_a_small_head_accumulate_along_a_track(height, scores, expected):
    scene = Scene()
    person, (_, head_box) = create_worker_boxes(400, height=height)
    rows = [person, *((name, head_box, score) for name, score in scores.items())]
    results = [scene.process_frame(index / 25, rows)[0].items["helmet"] for index in range(50)]
    assert (results[0], results[-1]) == ("unobservable", expected)


@pytest.mark.parametrize(
    ("seen_count", "occluded_rows", "held_count"),
    [(25, [], 25), (5, [], 0), (25, [(*BARE, 0.1)], 0)],
)
def test_an_established_verdict_is_held_for_a_second(seen_count, occluded_rows, held_count):
    scene = Scene()
    crouching = ("person", [320, 200, 480, 400])
    frames = [[crouching, HELMET]] * seen_count + [[crouching, *occluded_rows]] * 50
    results = [scene.process_frame(i / 25, x)[0].items["helmet"] for i, x in enumerate(frames)]
    assert set(results[:seen_count]) == {"worn"}
    assert results[-1] == "unobservable"
    assert results[seen_count:].count("worn") == pytest.approx(held_count, abs=1)


def test_a_neighbours_head_is_not_a_conflict():
    neighbour, (_, head_box) = create_worker_boxes(438)
    rows = [PERSON, HELMET, neighbour, ("helmet", head_box, 0.1), ("no-helmet", head_box, 0.9)]
    rows += [("no-helmet", HELMET[1], 0.06)]
    assert get_verdicts(rows) == ["worn", "missing"]


def test_overlapping_workers_with_a_head_each_are_both_judged():
    neighbour = ("person", [366, 200, 474, 500])  # IoU 0.69
    heads = [("helmet", [352, 200, 402, 245]), ("no-helmet", [418, 200, 468, 245])]
    assert get_verdicts([PERSON, neighbour, *heads]) == ["worn", "missing"]


@pytest.mark.parametrize("box", [[350, 200, 450, 340], [366, 200, 474, 500]])
def test_a_duplicate_person_box_is_suppressed(box):
    assert get_verdicts([PERSON, ("person", box, 0.4), HELMET]) == ["worn"]


def test_one_helmet_is_never_worn_by_two():
    assert get_verdicts([PERSON, create_worker_boxes(430)[0], HELMET]).count("worn") == 1


def create_pose(right_wrist=0.9):
    points = np.zeros((1, 17, 3))
    points[0, [0, 5, 6, 7, 8]] = [
        [x, y, 0.9] for x, y in [(400, 235), (430, 260), (370, 260), (440, 305), (360, 305)]
    ]
    points[0, [9, 10]] = [[442, 350, 0.9], [358, 350, right_wrist]]
    return Detections(np.array([PERSON[1]]), np.ones(1), np.zeros(1, int), ("person",), points)


LEFT = ("glove", [428, 345, 456, 380])
RIGHT = ("glove", [344, 345, 372, 380])


@pytest.mark.parametrize(
    ("gloves", "poses", "expected"),
    [
        ([LEFT, RIGHT], create_pose(), "worn"),
        ([LEFT], create_pose(), "missing"),
        ([LEFT], create_pose(right_wrist=0.1), "unobservable"),
        ([], create_pose(right_wrist=0.1), "missing"),
        ([LEFT, RIGHT], None, "worn"),
        ([LEFT], None, "unobservable"),  # without keypoints, a hand is not known to be in view
    ],
)
def test_each_side_of_a_paired_part_is_judged_separately(gloves, poses, expected):
    assert get_verdicts([PERSON, *gloves], "gloves", poses) == [expected]


def test_workers_can_come_from_the_pose_model():
    assert get_verdicts([HELMET], poses=create_pose(), person=[]) == ["worn"]
