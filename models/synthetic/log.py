"""Responses as arrays, one subject after another, each in the order of its answers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ogive.models.compiled import Array


@dataclass(frozen=True, eq=False)
class SequenceLog:
    subject: Array  # (responses,) rising from 0, without gaps
    item: Array
    share: Array  # of the item's range of scores
    skill_of_item: Array  # (items,) a number for each set of skills

    @property
    def items(self) -> int:
        return len(self.skill_of_item)

    @property
    def subjects(self) -> int:
        return len(self.lengths)

    @cached_property
    def lengths(self) -> Array:
        return np.bincount(self.subject)

    @cached_property
    def position(self) -> Array:
        """How many answers the subject gave before."""
        return _positions(self.lengths)

    def cells(self, values: Array) -> Array:
        """Numbers the pairs of a subject and a value."""
        return np.unique(self.subject * (values.max() + 1) + values, return_inverse=True)[1]

    def earlier(self, values: Array) -> Array:
        """How often the subject has had this value before."""
        cells = self.cells(values)
        counts = np.empty(len(cells), np.int64)
        counts[np.argsort(cells, kind="stable")] = _positions(np.bincount(cells))
        return counts

    def of_subjects(self, chosen: Array) -> tuple["SequenceLog", Array]:
        """These subjects, numbered anew, and the rows that they came from. One may be chosen many times."""
        lengths = self.lengths[chosen]
        starts = (self.lengths.cumsum() - self.lengths)[chosen]
        rows = np.repeat(starts, lengths) + _positions(lengths)
        subject = np.repeat(np.arange(len(chosen)), lengths)
        return SequenceLog(subject, self.item[rows], self.share[rows], self.skill_of_item), rows

    def mean_by_subject(self, values: Array) -> Array:
        return np.asarray(np.bincount(self.subject, values) / self.lengths)


def _positions(lengths: Array) -> Array:
    return np.asarray(np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths))
