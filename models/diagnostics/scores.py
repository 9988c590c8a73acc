"""One score for each subject and item that met, stored item by item."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array
from scipy.sparse.csgraph import connected_components

from ogive.models.calibration import Responses
from ogive.models.compiled import Array


class Scores(NamedTuple):
    """Compressed sparse columns of subjects x items. An array "per score" is aligned with `score`."""

    start: Array  # (items + 1,)
    subject: Array  # rises within an item
    score: Array  # the share of the item's range
    weight: Array  # how many independent right-or-wrong answers the score is worth
    subjects: int

    @classmethod
    def of(cls, responses: Responses) -> "Scores":
        """The answers of one subject to one item become their mean.

        >>> Scores.of(Responses.of([0, 0, 1], [0, 0, 0], [1, 0, 1])).score.tolist()
        [0.5, 1.0]
        """
        place = (responses.subject, responses.item)
        shape = (responses.subjects, responses.items)
        sums = csc_array((responses.score.astype(np.float64) + 1j, place), shape)  # the total and the count
        score = sums.data.real / sums.data.imag
        start = sums.indptr.astype(np.int32)
        subject = sums.indices.astype(np.int32)
        return cls(start, subject, score, np.ones(len(score)), responses.subjects)

    @classmethod
    def from_matrix(cls, scores: ArrayLike) -> "Scores":
        return cls.of(Responses.from_matrix(scores))

    @property
    def items(self) -> int:
        return len(self.start) - 1

    @property
    def counts(self) -> Array:
        return np.diff(self.start)

    @property
    def item(self) -> Array:
        return self.repeat_by_item(np.arange(self.items, dtype=np.int32))

    @property
    def complete(self) -> bool:
        return len(self.score) == self.subjects * self.items

    @property
    def means(self) -> Array:
        return ratio(self.by_item(self.score), self.counts)

    @property
    def varied(self) -> Array:
        """The items on which subjects differ."""
        return self.by_item(np.abs(self.score - self.repeat_by_item(self.means))) > 1e-6

    def repeat_by_item(self, per_item: Array) -> Array:
        return np.repeat(per_item, self.counts)

    def by_item(self, per_score: Array) -> Array:
        totals = np.zeros(self.items)
        answered = self.counts > 0
        totals[answered] = np.add.reduceat(per_score, self.start[:-1][answered], dtype=np.float64)
        return totals

    def by_subject(self, per_score: Array | None = None) -> Array:
        return np.bincount(self.subject, per_score, self.subjects)

    def matrix(self, per_score: Array) -> csc_array:
        return csc_array((per_score, self.subject, self.start), (self.subjects, self.items))

    def only(self, kept: Array) -> "Scores":
        """Without the scores of the items that are not `kept`. Items keep their numbers."""
        rows = self.repeat_by_item(kept)
        start = np.concatenate([[0], np.cumsum(self.counts * kept)]).astype(np.int32)
        return Scores(start, self.subject[rows], self.score[rows], self.weight[rows], self.subjects)

    def unlinked_parts(self) -> int:
        """How many sets of subjects there are that no chain of shared items connects."""
        if self.complete:
            return 1
        firsts = self.subject[self.repeat_by_item(self.start[:-1])]
        links = csc_array((np.ones(len(firsts), bool), (self.subject, firsts)), (self.subjects,) * 2)
        return int(connected_components(links, directed=False)[0])

    def responses(self) -> Responses:
        return Responses.of(
            self.subject, self.item, self.score, weight=self.weight, subjects=self.subjects, items=self.items
        )


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """NaN where the denominator is 0, or a rounding error."""
    return np.asarray(numerator / np.where(np.greater(denominator, 1e-12), denominator, np.nan))


def most_answered(counts: Array, most: int) -> Array:
    """The places of the largest counts above 0, in order. Ties are drawn, for files are sorted by topic."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(counts))
    return np.sort(shuffled[np.argsort(-counts[shuffled], kind="stable")[:most]])
