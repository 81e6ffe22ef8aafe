"""Choosing codes, so that a misread or reversed one identifies nobody else."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Int

from jaxdet.symbols.artwork import SYMBOLS, Code

CLEAREST = ("square", "square_empty", "square_half", "x", "greater", "arrow_double", "circle_3of4")
"""The seven whose nearest two are farthest apart, when blurred at 8 pixels."""

Codes = Int[np.ndarray, "codes stickers"]


def generate_codes(
    assigned_codes: Sequence[Code], stickers: int, protected: bool
) -> Iterator[Code]:
    """Yield every available code, best first. If `protected`, no two are confusable.

    The best are not near one that is taken, and not near by reversal; then those of the Latin
    square, which leave most room for others; then those with the clearest symbols; then those that
    share the fewest stickers with the taken.
    """
    codes = np.array(list(itertools.product(range(len(SYMBOLS)), repeat=stickers)))
    ambiguity_counts = (~np.isin(codes, [SYMBOLS.index(name) for name in CLEAREST])).sum(axis=1)
    is_uniform = (codes == codes[:, :1]).all(axis=1)  # vents or rivets might look so
    rank = 20 * ~_is_in_latin_square(codes) + 2 * ambiguity_counts + is_uniform
    is_similar, is_reversal, is_unavailable = (np.zeros(len(codes), bool) for _ in range(3))
    shared = np.zeros(len(codes), int)
    assigned_iterator = iter(assigned_codes)
    while True:
        code = next(assigned_iterator, None)
        if code is None:
            free = np.flatnonzero(~is_similar if protected else ~is_unavailable)
            if not len(free):
                return
            cost = (100 * (2 * is_similar + is_reversal) + rank) * 10**6 + shared
            yield (code := tuple(codes[free[cost[free].argmin()]].tolist()))
        is_similar |= find_similar_codes(codes, code)
        is_reversal |= list_confusable_codes(codes, code[::-1])
        is_unavailable |= list_confusable_codes(codes, code)
        if len(code) == stickers:
            shared += sum(codes[:, position] == symbol for position, symbol in enumerate(code))


def find_similar_codes(codes: Codes, code: Code) -> Bool[np.ndarray, " codes"]:
    """Return which of `codes` one misread or occluded sticker could confuse with `code`."""
    if codes.shape[1] != len(code):
        return list_confusable_codes(codes, code)
    return np.add.reduce([codes[:, position] != symbol for position, symbol in enumerate(code)]) < 2


def list_confusable_codes(codes: Codes, code: Code) -> Bool[np.ndarray, " codes"]:
    """Return which of `codes` equal `code`, or would with a sticker of the longer one occluded."""
    length = min(codes.shape[1], len(code))
    matches = [
        np.all(
            [
                codes[:, position] == symbol
                for position, symbol in zip(positions, part, strict=True)
            ],
            0,
        )
        for positions in itertools.combinations(range(codes.shape[1]), length)
        for part in itertools.combinations(code, length)
    ]
    return np.any(matches, axis=0)


def _is_in_latin_square(codes: Codes) -> Bool[np.ndarray, " codes"]:
    """Return whether the last symbol is the sum of the others, modulo 14.

    Symbols are numbered so that the most distinct ones are even.

    Any one change breaks that sum, and codes of the clearest seven alone can meet it. A middle of
    7 would undo itself on reversal, so after an odd first symbol, 7 and 5 are swapped.
    """
    order = [*CLEAREST, *(name for name in SYMBOLS if name not in CLEAREST)]
    values = np.array([2 * order.index(name) % 14 + order.index(name) // 7 for name in SYMBOLS])
    first, *inner, last = values[codes].T
    middle = np.sum(inner, axis=0) % 14
    middle = np.where((first % 2 == 1) & np.isin(middle, (5, 7)), 12 - middle, middle)
    return last == (first + middle) % 14
