"""Who takes the tests: subjects drawn from a model, or real ones replayed from a log."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ogive.models.calibration import Responses
from ogive.models.compiled import Array

from .loss import AnswerMatrix
from .response import ResponseModel, check_noise

CANDIDATE_SHARE = 0.8


@dataclass(frozen=True, eq=False)
class SimulatedSubjects:
    """Subjects who answer as a model says. Build them with `draw` or `of`.

    All methods meet the same random numbers at the same step, so their results compare closely.

    Attributes:
        model: The truth about the items.
        theta: The true abilities, subjects x dimensions.
        seed: For their answers.

    >>> import numpy as np
    >>> from ogive.models.study import IRT, SimulatedSubjects
    >>> model, random = IRT.random(50), np.random.default_rng(0)
    >>> extremes = SimulatedSubjects.of(model, np.array([[-30.0], [30.0]]), random)
    >>> extremes.answer(0, np.array([7, 7])).tolist()
    [False, True]
    >>> subjects = SimulatedSubjects.draw(model, 100, random).with_noise(0.25, 0.05, random)
    >>> len(subjects.subset(np.arange(10)).log(20, random).score)
    200
    """

    model: ResponseModel
    theta: Array
    seed: int

    @classmethod
    def of(cls, model: ResponseModel, theta: Array, random: Generator) -> "SimulatedSubjects":
        """Builds subjects of given abilities.

        Args:
            model: The truth about the items.
            theta: Subjects x dimensions.
            random: Gives the seed of their answers.

        Returns:
            The subjects.
        """
        return cls(model, theta, int(random.integers(2**63)))

    @classmethod
    def draw(cls, model: ResponseModel, count: int, random: Generator) -> "SimulatedSubjects":
        """Draws abilities from N(0, I).

        Args:
            model: The truth about the items.
            count: How many subjects.
            random: For the abilities, and the seed of their answers.

        Returns:
            The subjects.
        """
        return cls.of(model, random.normal(size=(count, model.dimensions)), random)

    def __len__(self) -> int:
        return len(self.theta)

    @property
    def candidates(self) -> Array:
        """The items that a test may ask: one row for all subjects, with every item."""
        return np.arange(self.model.items)[None]

    def answer(self, step: int, items: Array) -> Array:
        """Asks each subject one item.

        Args:
            step: The place in the test, from 0, which fixes the random numbers.
            items: An item for each subject.

        Returns:
            Whether each answer is right.
        """
        uniform = np.random.default_rng([self.seed, step]).random(len(self))
        return np.asarray(uniform < self.model.chances(self.theta, items[:, None])[:, 0])

    def subset(self, rows: Array) -> "SimulatedSubjects":
        """Picks some of the subjects.

        Args:
            rows: Their numbers; at least one.

        Returns:
            Those subjects, with random numbers of their own.
        """
        return SimulatedSubjects.of(
            self.model, self.theta[rows], np.random.default_rng([self.seed, rows[0], 1])
        )

    def with_noise(self, guess: float, slip: float, random: Generator) -> "SimulatedSubjects":
        """Makes the subjects guess and slip.

        Args:
            guess: The share of wrong answers that turn right.
            slip: The share of right answers that turn wrong.
            random: Unused; logged subjects need it.

        Returns:
            The same subjects, with noisier answers.

        Raises:
            ValueError: A share is negative, or the two sum to 1 or more.
        """
        return replace(self, model=self.model.with_noise(guess, slip))

    def log(self, length: int, random: Generator) -> Responses:
        """Asks each subject items at random, to train on.

        Args:
            length: How many items each, or all if there are fewer.
            random: For the items and the answers.

        Returns:
            Their responses.
        """
        length = min(length, self.model.items)
        items = np.array([random.choice(self.model.items, length, replace=False) for _ in range(len(self))])
        scores = random.random(items.shape) < self.model.chances(self.theta, items)
        subjects = np.repeat(np.arange(len(self)), length)
        return Responses.of(subjects, items.ravel(), scores.ravel(), items=self.model.items)


@dataclass(frozen=True, eq=False)
class LoggedSubjects:
    """Each subject's answers, divided into candidates that a test may ask and a meta set that judges it."""

    askable: AnswerMatrix
    meta: AnswerMatrix

    @classmethod
    def of(
        cls, log: Responses, length: int, random: Generator, *, most_items: int | None = None
    ) -> "LoggedSubjects":
        """Divides each subject's answers 4:1 at random, and leaves out those with under `length` candidates.

        A subject answers an item at most once, and a score of one half or more is right.
        """
        sizes = np.bincount(log.subject, minlength=log.subjects)
        shuffled = np.argsort(log.subject + random.random(len(log.subject)))
        starts = np.cumsum(sizes) - sizes
        sizes = np.minimum(sizes, most_items or sizes)
        counts = candidate_counts(sizes)
        kept = np.flatnonzero(counts >= length)
        if not len(kept):
            raise ValueError(
                f"no held-out subject answered enough items for a test of {length} and a meta set:"
                f" the longest possible test has {counts.max()}"
            )

        def gather(first: Array, count: Array) -> AnswerMatrix:
            places = np.arange(count.max())
            is_real = places < count[:, None]
            rows = shuffled[(first[:, None] + places) * is_real]
            return AnswerMatrix.of(
                np.where(is_real, log.item[rows], -1).astype(np.intp), log.score[rows] >= 0.5
            )

        return cls(
            gather(starts[kept], counts[kept]), gather((starts + counts)[kept], (sizes - counts)[kept])
        )

    def __len__(self) -> int:
        return len(self.askable.items)

    @property
    def candidates(self) -> Array:
        return self.askable.items

    def answer(self, step: int, items: Array) -> Array:
        return np.asarray(self.askable.scores[self.candidates == items[:, None]] > 0)

    def subset(self, rows: Array) -> "LoggedSubjects":
        return LoggedSubjects(self.askable.subset(rows), self.meta.subset(rows))

    def with_noise(self, guess: float, slip: float, random: Generator) -> "LoggedSubjects":
        """Flips wrong answers at the rate `guess` and right ones at `slip`. The meta set stays as logged."""
        check_noise(guess, slip)
        items, scores, _ = self.askable
        noisy = random.random(items.shape) < np.where(scores > 0, 1 - slip, guess)
        return LoggedSubjects(AnswerMatrix.of(items, noisy), self.meta)


Subjects = SimulatedSubjects | LoggedSubjects


def candidate_counts(answered: Array) -> Array:
    """How many of a subject's answers are candidates. At least one is always left for the meta set."""
    return (CANDIDATE_SHARE * answered + 1e-9).astype(int)


class Split(NamedTuple):
    train: Array
    validation: Array
    test: Array


def split_subjects(count: int, random: Generator) -> Split:
    """Subjects' numbers, divided 7:2:1.

    >>> [len(part) for part in split_subjects(100, np.random.default_rng(0))]
    [70, 20, 10]
    """
    if count < 10:
        raise ValueError(f"dividing subjects 7:2:1 takes at least 10 of them, and there are {count}")
    return Split(*np.split(random.permutation(count), [count * 7 // 10, count * 9 // 10]))
