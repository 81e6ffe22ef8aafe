import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from jaxdet.core.assignment import match_pairs


@given(st.integers(0, 7), st.integers(0, 7), st.integers(0, 2**32 - 1))
def test_the_total_gain_equals_scipys(row_count, column_count, seed):
    gains = np.random.default_rng(seed).normal(size=(row_count, column_count))
    pairs = match_pairs(gains)
    expected = gains.clip(0)[linear_sum_assignment(gains.clip(0), maximize=True)].sum()
    assert sum(gains[pair] for pair in pairs) == pytest.approx(expected)
    assert len({row for row, _ in pairs}) == len({column for _, column in pairs}) == len(pairs)
