import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdet.monitoring.tracking.appearance import compute_descriptors
from jaxdet.monitoring.tracking.tracker import Tracker

BLANK = np.zeros((128, 256, 3), np.uint8)
ORANGE = (255, 128, 0)
BLUE = (0, 0, 200)


def track_workers(tracker, workers, seconds):
    """Return the track ID of each (left edge, colour)."""
    rgb = BLANK.copy()
    for left, colour in workers:
        rgb[:100, left + 10 : left + 30] = colour
    boxes = [(left, 0.0, left + 40, 100) for left, _ in workers]
    tracks = tracker.update(rgb, boxes, [False] * len(boxes), seconds, confirming_count=1)
    return [track.id for track in tracks]


def test_a_track_follows_the_box_whose_head_and_feet_are_level_with_its_own():
    tracker = Tracker(itertools.count(1))
    (track,) = tracker.update(BLANK, [(0.0, 0, 40, 100)], [False], 0.0, confirming_count=1)
    level = (12.0, 0, 52, 100)  # IoU 0.54
    farther = (0, 10, 40, 70)  # IoU 0.6
    assert tracker.update(BLANK, [farther, level], [False, False], 0.04).index(track) == 1


def test_a_new_track_has_most_of_its_velocity_within_a_fifth_of_a_second():
    tracker = Tracker(itertools.count(1))
    for index in range(6):
        (track,) = tracker.update(
            BLANK, [(4.0 * index, 0, 4 * index + 40, 100)], [False], index / 25
        )
    assert track.velocity == pytest.approx([100, 0], rel=0.25)


@pytest.mark.parametrize(("other_colour", "expected"), [(BLUE, [2, 1]), (ORANGE, [1, 2])])
def test_workers_who_swap_positions_are_tracked_by_colour_or_else_by_position(
    other_colour, expected
):
    tracker = Tracker(itertools.count(1))
    track_workers(tracker, [(50, ORANGE), (70, other_colour)], 0.0)
    assert track_workers(tracker, [(50, other_colour), (70, ORANGE)], 1.0) == expected


@pytest.mark.parametrize("interval", [0.04, 1.0, 60.0])
def test_a_stationary_worker_keeps_the_track_when_every_colour_changes(interval):
    tracker = Tracker(itertools.count(1))
    for index, colour in enumerate([ORANGE, ORANGE, BLUE, BLUE]):
        assert track_workers(tracker, [(50 + index, colour)], index * interval) == [1]


def test_similarity_is_the_bhattacharyya_coefficient_of_opencvs_histograms():
    images = np.random.default_rng(0).integers(256, size=(2, 32, 16, 3), dtype=np.uint8)
    distances = [
        cv2.compareHist(
            *(cv2.calcHist([band], [0, 1, 2], None, [6] * 3, [0, 256] * 3) for band in bands),
            cv2.HISTCMP_BHATTACHARYYA,
        )
        for bands in images[:, :, 4:12].reshape(2, 4, 8, 8, 3).swapaxes(0, 1)
    ]
    box = np.array([[1.0, 0, 15, 32]])  # its samples are the centres of columns 4 to 11
    (first,), (second,) = (compute_descriptors(image, box) for image in images)
    assert first @ second == pytest.approx(1 - np.square(distances).mean())


@given(st.lists(st.tuples(*[st.floats(-500, 500)] * 4), max_size=3))
def test_any_box_has_a_unit_descriptor(boxes):
    descriptors = compute_descriptors(BLANK, np.reshape(boxes, (-1, 4)))
    assert np.linalg.norm(descriptors, axis=1) == pytest.approx([1] * len(boxes))
