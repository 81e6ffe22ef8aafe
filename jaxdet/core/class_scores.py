"""Per-class validation scores, which a model stores with its weights."""

from collections.abc import Mapping, Sequence

ClassScores = Mapping[str, Mapping[str, float]]
"""For each class: `labels`, its count in val; `map50`; and `recall` at `RECALL_CONFIDENCE`."""

RECALL_CONFIDENCE = 0.05
MIN_LABELS = 10
MIN_MAP50 = 0.5
MIN_RECALL = 0.85
MIN_RECALL_WITH_MISSING_CLASS = 0.9  # direct evidence is then available, so a miss must be rarer


def list_unlearnt_classes(
    class_scores: ClassScores, names: Sequence[str], has_missing_class: bool
) -> list[str]:
    """Return those of `names` that the model misses too often for a miss to be evidence.

    A class with no record, as in another tool's model, is taken to be learnt.
    """
    min_recall = MIN_RECALL_WITH_MISSING_CLASS if has_missing_class else MIN_RECALL
    return [
        name
        for name in names
        if (scores := class_scores.get(name)) is not None
        and not (
            scores["labels"] >= MIN_LABELS
            and scores["map50"] >= MIN_MAP50
            and scores["recall"] >= min_recall
        )
    ]
