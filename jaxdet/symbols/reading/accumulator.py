"""Accumulating the symbol scores of one helmet until a code is certain."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from jaxdet.symbols.artwork import SYMBOLS, Code, format_code
from jaxdet.symbols.reading.decoder import Row
from jaxdet.symbols.registry.register import Register

Status = Literal["registered", "unregistered", "unreadable", "duplicate"]

MIN_IDENTIFIED_POSTERIOR = 0.999
MIN_UNREGISTERED_POSTERIOR = 0.9  # lower, since that result identifies nobody
UNREGISTERED_PRIOR = 0.2  # the prior probability that a helmet's code is unregistered
SCORE_FLOOR = 0.02  # added to every symbol score
MIN_SCORE = 0.3  # of each of a code's symbols, on average
# Frames of one helmet have correlated errors, so all of them together count as only a few.
_EXPONENTS = (1.5, 3.0)
_SETTLING_SECONDS = 0.4
_MEMORY_SECONDS = 3.0
# Of observations. A fourth sticker is often occluded by the side of the helmet.
_FOURTH_FRACTION = 0.25


class Identity(NamedTuple):
    """The result of reading one helmet.

    `name` is whom the helmet is registered to. `code` is empty unless it was read.
    """

    status: Status = "unreadable"
    code: Code = ()
    name: str | None = None

    @classmethod
    def from_code(cls, code: Code | None, register: Register) -> "Identity":
        if not code:
            return cls()
        entry = register.present.get(code)
        return cls("registered", code, entry.name) if entry else cls("unregistered", code)

    def mark_contested(self) -> "Identity":
        """Return the identity for a code that two workers have at once."""
        return Identity("duplicate", self.code) if self.name else self

    def to_json(self) -> dict[str, str | None]:
        return {
            "identity": self.name,
            "code": format_code(self.code) or None,
            "stickers": self.status,
        }


@dataclass
class SymbolScoreAccumulator:
    """Sums over frames, weighted by their seconds, for each length of row."""

    scores: dict[int, Row] = field(default_factory=dict)
    seconds: dict[int, float] = field(default_factory=dict)

    @classmethod
    def from_row(cls, row: Row, seconds: float = 0.04) -> "SymbolScoreAccumulator":
        seconds = min(seconds, _SETTLING_SECONDS / 2)
        return cls({len(row): row * seconds}, {len(row): seconds})

    def add_scores(self, other: "SymbolScoreAccumulator") -> None:
        """Add scores. Older ones decay, so that distant readings do not outweigh near ones."""
        decay = math.exp(-sum(other.seconds.values()) / _MEMORY_SECONDS)
        self.scores = {length: decay * scores for length, scores in self.scores.items()}
        self.seconds = {length: decay * seconds for length, seconds in self.seconds.items()}
        for length, scores in other.scores.items():
            self.scores[length] = self.scores.get(length, 0) + scores
            self.seconds[length] = self.seconds.get(length, 0) + other.seconds[length]

    def compute_surprisal(self, row: Row) -> float:
        """Return how much better other symbols explain `row` than the accumulated ones, in nats."""
        if len(row) not in self.scores:
            return 0.0
        logs = np.log(row + SCORE_FLOOR)
        mean_scores = self.scores[len(row)] / self.seconds[len(row)]
        loss = logs.max(axis=1) - logs[range(len(row)), mean_scores.argmax(axis=1)]
        return float(loss @ (mean_scores.max(axis=1) * row.max(axis=1)))

    def get_most_likely(self) -> Code:
        min_scores = {length: scores.max(axis=1).min() for length, scores in self.scores.items()}
        length = 4 if min_scores.get(4, 0) > _FOURTH_FRACTION * min_scores.get(3, 0) else 3
        return tuple(self.scores[length].argmax(axis=1).tolist()) if length in min_scores else ()

    def decide_identity(self, register: Register) -> Identity:
        """Return the code of the most likely symbols, if its posterior is high enough.

        A code's likelihood is the product of its symbols' mean scores. The register's codes share
        one prior and all others share `UNREGISTERED_PRIOR`.
        No symbol is corrected to match a code.
        """
        if not (length := len(code := self.get_most_likely())):
            return Identity()
        means = self.scores[length] / self.seconds[length]
        if means.max(axis=1).min() < MIN_SCORE:
            return Identity()
        saturation = 1 - math.exp(-self.seconds[length] / _SETTLING_SECONDS)
        probabilities = (means + SCORE_FLOOR) ** (
            _EXPONENTS[0] + saturation * (_EXPONENTS[1] - _EXPONENTS[0])
        )
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        codes = register.codes[length]
        registered_mass = probabilities[range(length), codes].prod(axis=1).sum()
        priors = (
            (1 - UNREGISTERED_PRIOR) / len(register.entries),
            UNREGISTERED_PRIOR / len(SYMBOLS) ** length,
        )
        prior, threshold = (
            (priors[0], MIN_IDENTIFIED_POSTERIOR)
            if (codes == code).all(axis=1).any()
            else (priors[1], MIN_UNREGISTERED_POSTERIOR)
        )
        total = priors[0] * registered_mass + priors[1] * (1 - registered_mass)
        is_confident = prior * probabilities.max(axis=1).prod() >= threshold * total
        return Identity.from_code(code if is_confident else None, register)
