"""Elo with an uncertainty function, for subjects and items alike (Pelánek, 2016).

    p = σ(intercept + θ - b),   θ ← θ + K(n) (y - p),   b ← b - K(n) (y - p),   K(n) = step / (1 + decay × n)

n counts the earlier responses of that subject or to that item. Subjects and items each have their own K.
"""

from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

import numpy as np

from ogive.models.compiled import F64, Array, Record, kernel, subkernel
from ogive.models.likelihood import logistic

from .log import Log, Rows, Trace, never_certain
from .rasch import intercept_range
from .search import Range, likeliest


class Rating(Record):
    value: F64
    responses: F64


class Ratings(NamedTuple):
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
    def fit(cls, log: Log, seed: int = 0) -> Self:
        step, decay = Range(0.5, 1e-3, 10.0), Range(0.05, 1e-5, 10.0)
        ranges = {"subject_step": step, "subject_decay": decay, "item_step": step, "item_decay": decay}
        # The best decay depends on how many responses an item gets, so a sample would mislead.
        return cls(**likeliest(cls, {"intercept": intercept_range(log), **ranges}, log))

    def predict(self, log: Log) -> Trace:
        subjects = Ratings(
            Rating.zeros(log.subject_count), float(self.subject_step), float(self.subject_decay)
        )
        items = Ratings(Rating.zeros(log.item_count), float(self.item_step), float(self.item_decay))
        expected, ability = np.empty((2, len(log)))
        _run(log.rows, float(self.intercept), subjects, items, expected, ability)
        return Trace(never_certain(expected), ability)

    @property
    def parameters(self) -> dict[str, float]:
        return asdict(self)

    @property
    def free_parameters(self) -> int:
        """Past answers fix the ratings, so the predictions multiply to the likelihood itself."""
        return len(self.parameters)


@kernel
def _run(
    rows: Rows, intercept: float, subjects: Ratings, items: Ratings, expected: Array, ability: Array
) -> None:
    for row in range(len(expected)):
        subject, item = rows.subject[row], rows.item[row]
        ability[row] = subjects.of[subject].value
        expected[row] = logistic(intercept + ability[row] - items.of[item].value)
        _move(subjects, subject, rows.score[row] - expected[row])
        _move(items, item, expected[row] - rows.score[row])


@subkernel
def _move(ratings: Ratings, whose: int, surprise: float) -> None:
    rating = ratings.of[whose]
    rating.value += ratings.step / (1.0 + ratings.decay * rating.responses) * surprise
    rating.responses += 1.0
