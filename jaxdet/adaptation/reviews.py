"""The reviews that can teach a model, and their split into training and held-out ones."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxdet.monitoring.cases.records import Case, Label
from jaxdet.monitoring.storage.database import MonitorDatabase
from jaxdet.monitoring.storage.directory import MonitorDirectory

HELD_OUT_FRACTION = 0.25


@dataclass(frozen=True)
class Review:
    case: Case
    label: Label
    frame_path: Path


def read_reviews(
    database: MonitorDatabase, directory: MonitorDirectory, items: Collection[str]
) -> list[Review]:
    """Return the decisive reviews of `items` whose frames are kept, oldest first."""
    query = "SELECT id, label FROM reviews WHERE label IN ('worn', 'missing', 'not a person')"
    labels = dict(database.query_rows(query))
    clause = "WHERE id IN (SELECT id FROM reviews) ORDER BY time, source_id, created"
    # A file that was monitored again has each reviewed event twice.
    cases = {(x.source_id, x.camera, x.time, x.item, x.box): x for x in database.read_cases(clause)}
    return [
        Review(case, labels[case.id], path)
        for case in cases.values()
        if case.id in labels and case.item in items and (path := directory.find_frame(case.frame))
    ]


def split_reviews(reviews: Sequence[Review]) -> tuple[list[Review], list[Review]]:
    """Return the earlier reviews for training, and each camera's latest ones to hold out.

    No held-out review is of a frame or a track that training has a review of.
    """
    training: list[Review] = []
    held_out: list[Review] = []
    ordered = sorted(reviews, key=lambda review: review.case.stratum)
    for _, group in itertools.groupby(ordered, lambda review: review.case.stratum):
        group_reviews = list(group)
        count = len(group_reviews) - round(HELD_OUT_FRACTION * len(group_reviews))
        training += group_reviews[:count]
        held_out += group_reviews[count:]
    training_tracks = {review.case.track for review in training} - {None}
    frames = {review.case.frame for review in training}
    held_out = [
        x for x in held_out if x.case.track not in training_tracks and x.case.frame not in frames
    ]
    return training, held_out
