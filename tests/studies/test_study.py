import numpy as np
import pytest
from scipy import stats

from jaxdet import JaxdetError
from jaxdet.studies.comparison import Difference
from jaxdet.studies.intervals import compute_interval
from jaxdet.studies.study import read_study
from jaxdet.training.config.loading import list_named_files


@pytest.mark.parametrize("name", list_named_files("studies"))
def test_named_studies_are_valid_and_take_overrides(name):
    study = read_study(name, {"data": "data.yaml", "epochs": 12, "folds": 5})
    assert {c.request.epochs for arm in study.arms.values() for c in arm} == {12}
    assert study.design.folds == 5


def test_an_arm_inherits_nothing_from_another_optimizer():
    shared = {"optimizer": {"name": "sophia", "weight_decay": 0.3}}
    arms = {"same": {"optimizer.gamma": 1}, "other": {"optimizer": "adamw"}}
    study = read_study({"data": "d.yaml", "settings": shared, "arms": arms}, {})
    assert [arm[0].request.optimizer.weight_decay for arm in study.arms.values()] == [0.3, 0.01]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("  b: {seed: 1}", "arms share their seeds"),
        ("  b: {patience: 1}", "no trial stops early"),
        ("  b: {epoch: 1}", "is it 'epochs'"),
        ("  b: sgd", "must hold settings"),
        ("  b: {tune: {epochs: 3}}", "must give lists"),
        ("  b: {tune: {epochs: [3, 3]}}", "same candidate twice"),
        ("  b: {tune: {optimizer.learning_rate: [1, -1]}}", "is '-1'"),
        ("  b: {optimizer: {factory: 'optax:nothing', learning_rate: 1}}", "cannot load"),
        ("pairs: [[a, c]]", "not two of the arms"),
        ("epochs: 3", "is it 'settings.epochs'"),
        ("group_by: (", "regular expression"),
    ],
)
def test_errors_report_their_line_number(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(f"data: d.yaml\narms:\n  a:\n{text}")
    with pytest.raises(JaxdetError, match=f"s.yaml, line 4: .*{message}"):
        read_study(tmp_path / "s.yaml", {})


def test_unequal_budgets_are_refused():
    arms = {"a": {"tune": {"epochs": [1, 2]}}, "b": {}}
    with pytest.raises(JaxdetError, match="a has 2, b has 1"):
        read_study({"data": "d.yaml", "arms": arms}, {})


def test_intervals_agree_with_scipy():
    values = np.random.default_rng(0).normal(1, 0.6, 5)
    for comparisons in (1, 4):
        expected = stats.ttest_1samp(values, 0).confidence_interval(1 - 0.05 / comparisons)
        results = compute_interval(values, comparisons)
        assert (results.low, results.high) == pytest.approx(tuple(expected))


def test_a_verdict_needs_the_corrected_interval_to_exclude_zero():
    gaps = [-0.03, -0.04, -0.05]
    assert Difference("a", "b", compute_interval(gaps)).verdict == "b is better"
    assert Difference("a", "b", compute_interval(gaps, 5)).verdict == "no difference was shown"
    assert Difference("a", "b", compute_interval(gaps[:1])).verdict.startswith(
        "no difference was shown"
    )
