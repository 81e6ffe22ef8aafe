import json

import numpy as np
import pytest

import jaxdet
from jaxdet.data.reading import read_dataset
from jaxdet.labelling.selection import select_frames
from tests.monitoring.fakes import ColourBackend, draw_worker, write_video

DETECTOR = jaxdet.Detector(ColourBackend(), ("person", "helmet"), 128)


@pytest.fixture
def data(tmp_path):
    """A sample of a video in which a worker stands still, and then crosses the scene."""
    frames = [np.roll(draw_worker(True, 140), max(index - 60, 0), axis=1) for index in range(100)]
    video = write_video(tmp_path / "a b#.mp4", frames, interval=0.2)
    return jaxdet.sample(video, out=tmp_path / "out", model=DETECTOR, count=6)


def test_sample_selects_diverse_frames_and_labels_them(data):
    report = jaxdet.check(data.parent)
    samples = report.dataset.splits["train"].samples
    indices = [int(sample.image_path.stem.rpartition(".")[2]) for sample in samples]
    assert len(indices) == 6
    assert sum(index <= 60 for index in indices) == 1
    for index, sample in zip(indices, samples, strict=True):
        expected = np.array([44 + max(index - 60, 0), 16, 84 + max(index - 60, 0), 112]) / 128
        np.testing.assert_allclose(sample.boxes[sample.classes == 0][0], expected, atol=0.02)
    with pytest.raises(jaxdet.JaxdetError, match="is not empty"):
        jaxdet.sample(samples[0].image_path, out=data.parent, model=DETECTOR)


def test_a_sample_round_trips_through_label_studio_json(data):
    tasks = json.loads((data.parent / "label-studio/tasks.json").read_text())
    export = [x | {"id": i, "annotations": x["predictions"]} for i, x in enumerate(tasks)]
    (data.parent / "export.json").write_text(json.dumps(export))
    expected, actual = (read_dataset(x, ["all"]) for x in (data, data.parent / "export.json"))
    pairs = zip(expected.splits["all"].samples, actual.splits["all"].samples, strict=True)
    for first, second in pairs:
        assert first.image_path.resolve() == second.image_path.resolve()
        np.testing.assert_allclose(np.sort(first.boxes, 0), np.sort(second.boxes, 0), atol=1e-4)


def test_sample_prefers_the_uncertain_one_of_two_similar_frames():
    descriptors = np.float32([[0, 0], [0, 0.1], [1, 1], [1, 0.9]])
    assert select_frames(descriptors, np.array([0, 1, 2, 0]), 2) == [1, 2]
