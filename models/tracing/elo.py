"""Elo with an uncertainty function, for subjects and items alike (Pelánek, 2016).

    p = σ(intercept + θ - b),   θ ← θ + K(n) (y - p),   b ← b - K(n) (y - p),   K(n) = step / (1 + decay × n)

n counts the earlier responses of that subject or to that item. Subjects and items each have their own K.
"""

from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

import numpy as np

from ogive.models.compiled import F64, Array, Record, kernel, subkernel
from ogive.models.likelihood import logistic

from .log import Trace, TracingLog, TracingRows, clip_probabilities
from .rasch import intercept_range
from .search import Range, maximise_likelihood


class Rating(Record):
    value: F64
    responses: F64


class EloRatings(NamedTuple):
    of: Array
    step: float
    decay: float


@dataclass(frozen=True)
class Elo:
    intercept: float
    subject_step: float
    subject_decay: float
    item_step: float
    item_decay: float

    @classmethod
    def fit(cls, log: TracingLog, seed: int = 0) -> Self:
        step = Range(start=0.5, low=1e-3, high=10.0)
        decay = Range(start=0.05, low=1e-5, high=10.0)
        ranges = {"subject_step": step, "subject_decay": decay, "item_step": step, "item_decay": decay}
        # The best decay depends on how many responses an item gets, so a sample would mislead.
        return cls(**maximise_likelihood(cls, {"intercept": intercept_range(log), **ranges}, log))

    def predict(self, log: TracingLog) -> Trace:
        subjects = EloRatings(
            Rating.zeros(log.subject_count), float(self.subject_step), float(self.subject_decay)
        )
        items = EloRatings(Rating.zeros(log.item_count), float(self.item_step), float(self.item_decay))
        expected, ability = np.empty((2, len(log)))
        _run(log.rows, float(self.intercept), subjects, items, expected, ability)
        return Trace(clip_probabilities(expected), ability)

    @property
    def parameters(self) -> dict[str, float]:
        return asdict(self)

    @property
    def free_parameters(self) -> int:
        """Past answers fix the ratings, so the predictions multiply to the likelihood itself."""
        return len(self.parameters)


@kernel
def _run(
    rows: TracingRows,
    intercept: float,
    subjects: EloRatings,
    items: EloRatings,
    expected: Array,
    ability: Array,
) -> None:
    for row in range(len(expected)):
        subject = rows.subject[row]
        item = rows.item[row]
        ability[row] = subjects.of[subject].value
        expected[row] = logistic(intercept + ability[row] - items.of[item].value)
        _move(subjects, subject, rows.score[row] - expected[row])
        _move(items, item, expected[row] - rows.score[row])


@subkernel
def _move(ratings: EloRatings, whose: int, surprise: float) -> None:
    rating = ratings.of[whose]
    rating.value += ratings.step / (1.0 + ratings.decay * rating.responses) * surprise
    rating.responses += 1.0
