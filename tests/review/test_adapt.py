import contextlib
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxdet
from jaxdet.adaptation import run
from jaxdet.adaptation.comparison import compare_outcomes
from jaxdet.adaptation.dataset import compute_frame_weights
from jaxdet.adaptation.labels import label_frame
from jaxdet.adaptation.reviews import Review, split_reviews
from jaxdet.api.monitoring import read_site
from jaxdet.core import bundled_assets
from jaxdet.data.synthetic import write_dataset
from jaxdet.models.weights.file import read_model, write_model
from jaxdet.monitoring.analysis.frame_analyzer import FrameAnalyzer
from jaxdet.monitoring.cases.records import Case
from jaxdet.reviewing.store import ReviewStore

NAMES = ("person", "helmet", "no-helmet")
SITE = """\
model: model.safetensors
verifier: model.safetensors
person: person
require:
  helmet: {worn: helmet, missing: no-helmet, part: head, verification_crop: 2}
"""


def create_review(label="worn", time=0, track=None, box="[0.1, 0.1, 0.3, 0.9]"):
    subject = ("gate", "gate", time, track, None, "helmet", "missing", box, f"{time}.jpg")
    return Review(Case(str(time), "event", *subject, 0, 0, 0), label, Path())


@pytest.mark.parametrize(("missing_count", "expected"), [(1, 1), (4, 4), (40, 6)])
def test_the_rarer_verdict_is_drawn_more_often(missing_count, expected):
    labels = ["worn", "not a person", *["missing"] * missing_count]
    reviews = [
        replace(create_review(label), frame_path=Path(str(index)))
        for index, label in enumerate(labels)
    ]
    assert list(compute_frame_weights(reviews).values()) == [expected, 1, *[1] * missing_count]


def test_held_out_reviews_are_later_and_of_other_tracks():
    reviews = [create_review(time=time, track=time // 4) for time in range(40)]
    training, held_out = split_reviews(reviews)
    assert [review.case.time for review in training] == list(range(30))
    assert [review.case.time for review in held_out] == list(range(32, 40))


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("worn", ["helmet"]),
        ("missing", ["no-helmet"]),
        ("not a person", ["person"]),
    ],
)
def test_a_review_corrects_its_worker_and_an_uncertain_neighbour_is_masked(label, expected):
    boxes = np.float32([[10, 10, 30, 90], [14, 10, 26, 21], [60, 10, 80, 90], [64, 10, 76, 21]])
    scores = np.float32([0.9, 0.6, 0.9, 0.1])
    detections = jaxdet.Detections(boxes, scores, np.array([0, 2, 0, 1]), NAMES)
    analyzer = FrameAnalyzer(read_site(bundled_assets.SITE).site, None)
    labels, classes = label_frame(analyzer, detections, (100, 100), [create_review(label)])
    assert [name for name, _ in labels.objects] == expected
    assert tuple(classes) == (NAMES if label == "not a person" else NAMES[1:])
    assert all(box == (14, 10, 26, 21) for name, box in labels.objects if name != "person")
    masked = labels.mask_unknown(np.zeros((100, 100, 3), np.uint8))
    assert masked[15, 70].all()
    assert not masked[15, 20].any()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("r" * 10 + "u" * 20, "r" * 20 + "u" * 10, "new"),
        ("r" * 10 + "u" * 20, "r" * 12 + "u" * 18, "too few reviews"),
        ("u" * 19, "r" * 19, "too few reviews"),
        ("r" * 10 + "u" * 20, "r" * 20 + "w" * 10, "old"),
        ("r" * 30, "r" * 30, "old"),
    ],
)
def test_only_a_significantly_better_model_is_recommended(old, new, expected):
    names = {"r": "right", "w": "wrong", "u": "unobservable"}
    outcomes = ([names[letter] for letter in text] for text in (old, new))
    assert compare_outcomes(*outcomes).recommendation == expected


def test_a_copied_directory_is_sufficient_for_adapt(
    tiny, create_random_model, tmp_path, monkeypatch
):
    model = create_random_model(tiny, NAMES)
    model.variables["params"]["head"]["classify"]["bias"][0] += 5
    (site_directory := tmp_path / "site").mkdir()
    write_model(model, site_directory / "model.safetensors")
    (site_directory / "site.yaml").write_text(SITE)
    images = (
        write_dataset(site_directory / "data", train=32, val=1, size=64).parent / "train/images"
    )
    jaxdet.monitor(images, site=site_directory / "site.yaml", out=site_directory / "out")
    directory = shutil.copytree(site_directory / "out", tmp_path / "copy")
    shutil.rmtree(site_directory)
    with pytest.raises(jaxdet.JaxdetError, match="too few reviews"):
        jaxdet.adapt(directory, out=tmp_path / "run")
    with contextlib.closing(ReviewStore(directory)) as store, store.open_database() as database:
        for case in list(database.read_cases("ORDER BY id LIMIT 60")):
            store.save_review(case.id, "worn")

    for name in ("DETECTOR_RECIPE", "VERIFIER_RECIPE"):
        monkeypatch.setattr(run, name, replace(getattr(run, name), step_count=3))
    result = jaxdet.adapt(directory, out=tmp_path / "run")
    assert result.held_out_reviews <= 15
    assert result.comparison.recommendation == "too few reviews"
    assert result.site_line is None
    assert sum(result.comparison.new.values()) == result.held_out_reviews
    old, new = (x.variables["params"] for x in (model, read_model(result.weights)))
    np.testing.assert_array_equal(
        old["backbone"]["Conv_0"]["bias"], new["backbone"]["Conv_0"]["bias"]
    )
    # Every review says worn, which is no reason to raise the score of everything like a helmet.
    assert 0 < abs(new["head"]["classify"]["bias"] - old["head"]["classify"]["bias"]).max() < 0.1
    assert jaxdet.load(result.onnx).names == NAMES
    verifier = read_model(tmp_path / "run/verifier.safetensors").variables["params"]
    assert (verifier["backbone"]["Conv_0"]["bias"] != old["backbone"]["Conv_0"]["bias"]).any()
    assert jaxdet.load(tmp_path / "run/verifier.onnx").names == NAMES
