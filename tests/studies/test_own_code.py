from pathlib import Path

import optax
import pytest

import jaxdet
from jaxdet import JaxdetError
from jaxdet.studies import runner

EXAMPLES = Path(__file__).parents[2] / "examples"
BRIEF = {"epochs": 3, "image_size": 64, "batch_size": 4, "seeds": 1}


def test_the_example_study_compares_contrib_optimizers(scenes, tiny, tmp_path):
    study = jaxdet.compare(
        EXAMPLES / "optimizers.yaml", data=scenes, out=tmp_path, model=tiny, **BRIEF
    )
    assert list(study.arms) == ["sophia", "sam", "schedule-free adamw", "momo adam"]
    for name, arm in study.arms.items():
        first, *_, last = arm.repeats[0].result.history
        assert last["train_box"] < first["train_box"], name
        assert (last["learning_rate"] == first["learning_rate"]) == ("free" in name)


def test_a_failing_trial_does_not_affect_the_others_and_is_retried(
    scenes, tiny, tmp_path, monkeypatch
):
    arms = {"yolo": {"model": tiny}, "centernet": {"model": f"{EXAMPLES}/centernet.py:create_spec"}}
    train_on = runner.train_on_dataset

    def fail_on_yolo(request, *arguments):
        if request.model == tiny:
            raise RuntimeError("out of luck")
        return train_on(request, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "train_on_dataset", fail_on_yolo)
        study = jaxdet.compare({"arms": arms}, data=scenes, out=tmp_path, **BRIEF)
    assert list(study.arms) == ["centernet"]
    assert "out of luck" in (tmp_path / "report.html").read_text()
    study = jaxdet.compare({"arms": arms}, data=scenes, out=tmp_path, **BRIEF)
    assert list(study.arms) == ["yolo", "centernet"]
    assert not study.failures


def create_broken_optimizer(learning_rate):
    return optax.stateless(lambda updates, params: updates["absent"])


def test_an_arm_that_cannot_be_traced_stops_the_study_before_any_trial(scenes, tiny, tmp_path):
    optimizer = {"factory": create_broken_optimizer, "learning_rate": 0.1}
    arms = {"fine": {}, "broken": {"optimizer": optimizer}}
    with pytest.raises(JaxdetError, match=r"the arm 'broken'.*absent"):
        jaxdet.compare({"arms": arms}, data=scenes, out=tmp_path, model=tiny, **BRIEF)
    assert not (tmp_path / "trials").exists()
