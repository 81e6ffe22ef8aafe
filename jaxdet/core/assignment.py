"""Optimal one-to-one assignment."""

import lap
import numpy as np
from jaxtyping import Float


def match_pairs(gains: Float[np.ndarray, "rows columns"]) -> list[tuple[int, int]]:
    """Return the (row, column) pairs of greatest total gain. A pair's gain must be positive."""
    rows = np.flatnonzero((gains > 0).any(axis=1))
    columns = np.flatnonzero((gains > 0).any(axis=0))
    if not len(rows):
        return []
    candidates = np.maximum(gains[np.ix_(rows, columns)], 0, dtype=np.float64)
    _, assigned_columns, _ = lap.lapjv(-candidates, extend_cost=True)
    return [
        (int(rows[row]), int(columns[column]))
        for row, column in enumerate(assigned_columns)
        if column >= 0 and candidates[row, column] > 0
    ]
