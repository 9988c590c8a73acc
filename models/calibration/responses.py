"""Responses as arrays, and the yes-or-no cuts that every kind of score is reduced to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from ogive.models.bank import MAX_THRESHOLDS
from ogive.models.compiled import Array


@dataclass(frozen=True, eq=False)
class Responses:
    """Who answered what, and how well, in any order. Build them with `of` or `from_matrix`.

    Attributes:
        subject: Each response's subject, numbered from 0.
        item: Each response's item, numbered from 0.
        score: Its share of the item's range, from 0 to 1.
        weight: How many observations it is worth: n for k right of n.
        top_grade: For each item. The graded model reads a score as the grade round(score x top_grade).
        subjects: How many subjects there are.

    >>> from ogive.models.calibration import Responses
    >>> responses = Responses.from_matrix([[1, 0, 1], [0, 0, 1]])
    >>> responses.subjects, responses.items
    (2, 3)
    """

    subject: Array
    item: Array
    score: Array
    weight: Array
    top_grade: Array
    subjects: int

    @classmethod
    def of(
        cls,
        subject: ArrayLike,
        item: ArrayLike,
        score: ArrayLike,
        *,
        weight: ArrayLike = 1.0,
        top_grade: ArrayLike = 1,
        subjects: int | None = None,
        items: int | None = None,
    ) -> "Responses":
        """Builds responses from the columns of a long table.

        Args:
            subject: Whole numbers from 0.
            item: Whole numbers from 0.
            score: Shares from 0 to 1.
            weight: Observations for each row, or one number for all.
            top_grade: The highest grade of each item, or one number for all.
            subjects: How many there are; by default, up to the highest number seen.
            items: Likewise for items.

        Returns:
            The checked responses.

        Raises:
            ValueError: The columns are empty or of different lengths, or a value is out of range.

        >>> Responses.of([0, 0, 1], [0, 2, 2], [1, 0, 0.5]).items
        3
        """
        scores = np.asarray(score, np.float32)
        if scores.ndim != 1 or not np.shape(subject) == np.shape(item) == scores.shape:
            raise ValueError("`subject`, `item` and `score` must be columns of one length")
        if not scores.size:
            raise ValueError("there are no responses to calibrate on")
        who, subjects = _numbered("subject", subject, subjects)
        what, items = _numbered("item", item, items)
        weights = np.broadcast_to(np.asarray(weight, np.float32), scores.shape)
        tops = np.broadcast_to(np.asarray(top_grade, np.int32), items)
        _require_within("score", scores, 0, 1)
        _require_within("weight", weights, 0, 2e9)
        _require_within("top_grade", tops, 1, MAX_THRESHOLDS)
        return cls(who, what, scores, weights, tops, subjects)

    @classmethod
    def from_matrix(cls, scores: ArrayLike) -> "Responses":
        """Builds responses from a matrix.

        Args:
            scores: Subjects x items. Grades count from 0, and NaN or a negative cell is no answer.

        Returns:
            The responses, in which each item's top grade is the highest that it was given.

        Raises:
            ValueError: `scores` is no matrix, holds no answer, or has a grade above 15.

        >>> Responses.from_matrix([[0, 3], [1, float("nan")]]).top_grade.tolist()
        [1, 3]
        """
        matrix = np.asarray(scores)
        if matrix.ndim != 2:
            raise ValueError("`scores` must be a matrix of subjects x items")
        subjects, items = matrix.shape
        present = matrix >= 0
        tops = np.ceil(matrix.max(axis=0, where=present, initial=1)).astype(np.float32)
        subject = np.repeat(np.arange(subjects, dtype=np.int32), present.sum(axis=1))
        item = np.broadcast_to(np.arange(items, dtype=np.int32), matrix.shape)[present]
        score = matrix[present].astype(np.float32)
        score /= tops[item]
        return cls.of(subject, item, score, top_grade=tops, subjects=subjects, items=items)

    @property
    def items(self) -> int:
        """How many items there are."""
        return len(self.top_grade)


def _numbered(name: str, column: ArrayLike, count: int | None) -> tuple[Array, int]:
    numbers = np.asarray(column)
    if numbers.dtype.kind not in "iu":
        raise ValueError(f"`{name}` must hold whole numbers")
    count = int(numbers.max()) + 1 if count is None else count
    _require_within(name, numbers, 0, count - 1)
    return numbers.astype(np.int32, copy=False), count


def _require_within(name: str, values: Array, low: float, high: float) -> None:
    if not low <= values.min() <= values.max() <= high:
        row = np.argmin((values >= low) & (values <= high))
        raise ValueError(f"`{name}[{row}]` is {values[row]:g}, outside {low:g} to {high:g}")


class CutCounts(NamedTuple):
    """Each subject's weight of passes and failures at each cut, as compressed sparse rows."""

    start: Array  # (subjects + 1,)
    cut: Array
    passed: Array
    failed: Array


@dataclass(frozen=True, eq=False)
class Cuts:
    """An item has one cut per threshold, or one in all. With x = a . theta, grade k has the probability

        logistic(x + d[k]) - logistic(x + d[k + 1])
            = logistic(x + d[k]) (1 - logistic(x + d[k + 1])) (1 - exp(d[k + 1] - d[k])),

    which is a pass at one cut, a failure at the next, and a factor without theta. So kernels need to
    know binary answers only, and that factor is `between`'s part of the likelihood.
    """

    answers: CutCounts
    item: Array  # (cuts,)
    first: Array  # (items + 1,) each item's first cut
    passed: Array  # (cuts,) the weight of all responses at or above the cut
    failed: Array  # (cuts,) and below it
    inner: Array  # the cuts that another of the same item follows
    between: Array  # (inner,) the weight of the responses between the two

    @classmethod
    def of(cls, responses: Responses, per_item: Array) -> "Cuts":
        first = np.concatenate([[0], np.cumsum(per_item)]).astype(np.int32)
        item = np.repeat(np.arange(responses.items), per_item)
        answers = _answers(responses, first)
        inner = np.flatnonzero(item[1:] == item[:-1])
        shape = responses.subjects, len(item)
        passed, failed = (
            np.ones(shape[0]) @ csr_array((weight, answers.cut, answers.start), shape)
            for weight in (answers.passed, answers.failed)
        )
        between = passed[inner]
        rank = inner - first[item[inner]]
        for step in range(MAX_THRESHOLDS):
            rising = inner[rank == step]
            falling = inner[rank == MAX_THRESHOLDS - 1 - step]
            failed[rising + 1] += failed[rising]
            passed[falling] += passed[falling + 1]
        return cls(answers, item, first, passed, failed, inner, between)

    @property
    def rank(self) -> Array:
        """Each cut's place within its item."""
        return np.asarray(np.arange(len(self.item)) - self.first[self.item])


def _answers(responses: Responses, first: Array) -> CutCounts:
    subject = responses.subject
    cut = responses.item
    score = responses.score
    weight = responses.weight
    if first[-1] > responses.items:
        top = np.diff(first)[cut]
        grade = np.rint(score * top).astype(np.int32)
        passes = (top > 1) & (grade > 0)
        fails = (top > 1) & (grade < top)
        source = np.concatenate([np.flatnonzero(kind) for kind in (top == 1, passes, fails)])
        above = first[cut] + grade
        cut = np.concatenate([first[cut[top == 1]], above[passes] - 1, above[fails]])
        score = np.concatenate([score[top == 1], np.ones_like(score)[passes], np.zeros_like(score)[fails]])
        subject = subject[source]
        weight = weight[source]
    # As one complex number, passes and failures are sorted, and those of a repeated pair summed, together.
    both = np.empty(len(score), np.complex64)
    both.real = score
    both.imag = 1 - score
    both *= weight
    rows = csr_array((both, (subject, cut)), (responses.subjects, first[-1]))
    del both
    start, cut = (numbers.astype(np.int32, copy=False) for numbers in (rows.indptr, rows.indices))
    return CutCounts(start, cut, rows.data.real.copy(), rows.data.imag.copy())
