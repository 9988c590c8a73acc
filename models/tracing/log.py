"""What every trajectory model takes and gives."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from ogive.models.compiled import Array

NO_SKILL = -1
_SUREST = 1e-6


class Trace(NamedTuple):
    """What a model believed just before each response. Ability is in logits above a new subject."""

    expected: Array
    ability: Array
    sd: Array | None = None


class TracingRows(NamedTuple):
    """A log as kernels read it. `gap` is the clock's advance since the subject's previous response."""

    subject: Array
    item: Array
    skills: Array
    score: Array
    gap: Array


@dataclass(frozen=True)
class TracingLog:
    """Responses in the order in which a model meets them. Subjects, items and skills are numbered from 0."""

    subject: Array  # (n,)
    item: Array  # (n,)
    skills: Array  # (n, most skills of a response): at least one each, then NO_SKILL
    score: Array  # (n,), from 0 to 1
    clock: Array  # (n,), from 0 at a subject's first response, and never back
    covariates: dict[str, Array] = field(default_factory=dict)  # each (subjects,), centred
    filtered: Trace | None = None  # by the service's filter

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: slice | Array) -> Self:
        names = ("subject", "item", "skills", "score", "clock")
        filtered = self.filtered and Trace._make(None if x is None else x[rows] for x in self.filtered)
        return replace(self, **{name: getattr(self, name)[rows] for name in names}, filtered=filtered)

    @cached_property
    def subject_count(self) -> int:
        return int(self.subject.max()) + 1

    @cached_property
    def item_count(self) -> int:
        return int(self.item.max()) + 1

    @cached_property
    def skill_count(self) -> int:
        return int(self.skills.max()) + 1

    @cached_property
    def previous(self) -> Array:
        """The row of the same subject's previous response, or -1."""
        return previous_rows(self.subject)

    @cached_property
    def rows(self) -> TracingRows:
        gap = self.clock - np.where(self.previous < 0, 0.0, self.clock[self.previous])
        return TracingRows(self.subject, self.item, self.skills, self.score, gap)

    @cached_property
    def span(self) -> float:
        """How far the clock runs for a typical subject. It is the natural unit of rates and time scales."""
        ends = np.zeros(self.subject_count)
        np.maximum.at(ends, self.subject, self.clock)
        return float(ends[self.subject].mean()) or 1.0

    def skill_pairs(self) -> tuple[Array, Array]:
        """The row and the skill, for each skill of each response."""
        rows, places = np.nonzero(self.skills != NO_SKILL)
        return rows, self.skills[rows, places]


class TrajectoryModel(Protocol):
    """A model is fitted on the start of a log, and then predicts each response from those before it."""

    @classmethod
    def fit(cls, log: TracingLog, seed: int = 0) -> Self: ...

    def predict(self, log: TracingLog) -> Trace: ...

    @property
    def parameters(self) -> dict[str, float]:
        """What was fitted, by name. Rates are per unit of the log's clock."""

    @property
    def free_parameters(self) -> int | None:
        """How many were not integrated out, or None if the model has no marginal likelihood."""


def previous_rows(keys: Array) -> Array:
    """
    >>> previous_rows(np.array([7, 3, 7, 7])).tolist()
    [-1, -1, 0, 2]
    """
    order = np.argsort(keys, kind="stable")
    previous = np.full(len(keys), -1)
    follows = keys[order[1:]] == keys[order[:-1]]
    previous[order[1:][follows]] = order[:-1][follows]
    return previous


def mean_by_row(rows: Array, values: Array) -> Array:
    """Averages what was found for each of `skill_pairs` over a response's skills."""
    return np.bincount(rows, values) / np.bincount(rows)


def clip_probabilities(chances: Array) -> Array:
    return np.asarray(np.clip(chances, _SUREST, 1 - _SUREST))
