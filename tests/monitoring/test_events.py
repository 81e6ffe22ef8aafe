import numpy as np
import pytest

from benchmarks.scripted import Scene, clip, create_worker_boxes


def play_scene(script, seconds, step=0.1, **settings):
    scene = Scene(**settings)
    frames = [
        scene.process_frame(timestamp, script(timestamp))
        for timestamp in np.arange(0, seconds, step)
    ]
    scene.watch.close(seconds)
    return scene, frames


@pytest.mark.parametrize("step", [0.04, 0.3])
@pytest.mark.parametrize("missing", [("no-helmet",), ()])
def test_a_helmet_taken_off_and_carried_is_one_event_at_any_frame_rate(step, missing):
    def create_script(timestamp):
        is_missing = 3 <= timestamp < 6
        return create_worker_boxes(400, helmet=not is_missing) + [
            ("helmet", [420, 330, 470, 375])
        ] * int(is_missing)

    (event,) = play_scene(create_script, 9, step, missing=missing)[0].events
    assert (event.start, event.end) == pytest.approx((3, 6), abs=step + 0.01)


def test_a_transient_detection_gives_no_event_and_no_verdict():
    scene, frames = play_scene(
        lambda timestamp: create_worker_boxes(400, helmet=not 2 < timestamp % 3 < 2.5), 9
    )
    assert not scene.events
    assert {frame[0].items["helmet"] for frame in frames} == {"worn", "unobservable"}


def test_workers_who_cross_keep_their_tracks_though_one_is_occluded():
    def create_script(timestamp):
        near = 200 + 100 * timestamp
        far = 1000 - 100 * timestamp
        return create_worker_boxes(near) + (
            create_worker_boxes(far, 205, 285, False) if abs(near - far) > 60 else []
        )

    scene, frames = play_scene(create_script, 8)
    assert len(scene.tracks) == 2
    assert [w.track for w in frames[-1]] == [w.track for w in frames[2]]
    (event,) = scene.events
    assert event.track == frames[2][1].track
    assert event.end - event.start > 7.5


def test_a_low_confidence_detection_keeps_a_track_and_starts_none():
    def create_script(timestamp):
        return [
            (*create_worker_boxes(400)[0], 0.15 if 1 < timestamp < 6 else 0.9),
            (*create_worker_boxes(900)[0], 0.15),
        ]

    scene, frames = play_scene(create_script, 7)
    assert len(scene.tracks) == 1
    assert frames[30][0].items == {"helmet": "unobservable"}


def test_a_zone_has_its_own_rules():
    zones = {"crane": {"polygon": [(0.5, 0), (1, 0), (1, 1), (0.5, 1)], "require": "helmet"}}
    scene, frames = play_scene(
        lambda t: create_worker_boxes(240 + 100 * t, helmet=False), 8, zones=zones, elsewhere=[]
    )
    (event,) = scene.events
    assert event.zone == "crane"
    assert event.start == pytest.approx(4, abs=0.11)
    assert frames[0][0].items == {}


def test_time_without_frames_is_not_watched():
    scene = Scene()
    for timestamp in [*np.arange(0, 2, 0.1), 60]:
        scene.process_frame(timestamp, create_worker_boxes(400, helmet=False))
    violation, gap = scene.events
    assert (violation.end, gap.start, gap.end) == pytest.approx((1.9, 1.9, 60))


def test_an_unreliable_detector_at_a_variable_frame_rate():
    event_counts, false_count = clip((0.2, 1 / 3), ("no-helmet",), seconds=200, seed=1)
    assert event_counts.tolist() == [1] * 9
    assert false_count == 0
