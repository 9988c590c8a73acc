"""Response models: the chance of a right answer at an ability θ, which is N(0, I) in the population."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ogive.models.bank import Bank
from ogive.models.calibration import Calibration
from ogive.models.compiled import Array
from ogive.models.item_curve import success


class Tangent(NamedTuple):
    """Items' logits at an ability, and their gradients in it."""

    logit: Array  # (subjects, items)
    gradient: Array  # (subjects or 1, items, dimensions)


@dataclass(frozen=True, eq=False)
class ResponseModel(ABC):
    """P(right) = guess + (1 - guess - slip) logistic(logit). A subclass says how the logit depends on θ."""

    guess: Array  # (items,)
    slip: Array
    q_matrix: Array  # (items, skills) flags; there may be no skills

    @property
    def items(self) -> int:
        """How many items there are."""
        return len(self.guess)

    @property
    @abstractmethod
    def dimensions(self) -> int: ...

    @abstractmethod
    def tangent(self, theta: Array, items: Array) -> Tangent:
        """`theta` is subjects x dimensions. `items` has a row for each subject, or one row for all."""

    def chances(self, theta: Array, items: Array) -> Array:
        """Gives P(right).

        Args:
            theta: Abilities, subjects x dimensions.
            items: Item numbers, with a row for each subject or one row for all.

        Returns:
            The probabilities, subjects x items.
        """
        return success(self.tangent(theta, items).logit, self.guess[items], self.slip[items])

    def with_noise(self, guess: float, slip: float) -> Self:
        """Adds guesses and slips on top of the items' own.

        Args:
            guess: The share of wrong answers that turn right.
            slip: The share of right answers that turn wrong.

        Returns:
            The model of those noisier answers.

        Raises:
            ValueError: A share is negative, or the two sum to 1 or more.
        """
        check_noise(guess, slip)
        kept = 1 - guess - slip
        return replace(self, guess=guess + kept * self.guess, slip=slip + kept * self.slip)


@dataclass(frozen=True, eq=False)
class IRT(ResponseModel):
    """Item response theory in any number of dimensions: logit = slopes · θ + intercept.

    Build one with `of_bank`, `of_calibration` or `random`.

    Attributes:
        guess: Each item's guess rate.
        slip: Each item's slip rate.
        q_matrix: Items x skills, true where an item measures a skill. There may be no skills.
        slopes: Items x dimensions.
        intercepts: Each item's logit at θ = 0.

    >>> import numpy as np
    >>> from ogive.models.study import IRT
    >>> from ogive.streams import Bank
    >>> model = IRT.of_bank(Bank.of(["q1", "q2"], b=[0.0, 1.0]))
    >>> theta, items = np.zeros((1, 1)), np.array([[0, 1]])
    >>> model.tangent(theta, items).logit.tolist()
    [[0.0, -1.0]]
    >>> model.with_noise(guess=0.2, slip=0).chances(theta, items).round(2).tolist()
    [[0.6, 0.42]]
    """

    slopes: Array
    intercepts: Array

    @classmethod
    def of_bank(cls, bank: Bank) -> "IRT":
        """Builds a model of one dimension. A graded item becomes right or wrong, at its mean threshold.

        Args:
            bank: Calibrated items.

        Returns:
            The model, with items in the bank's order.

        Raises:
            ValueError: An item has no `a` or no `b`.
        """
        for row in np.flatnonzero(~np.isfinite(bank.a * bank.b)).tolist():
            raise ValueError(f"the item {bank.items[row]!r} needs an `a` and a `b`: calibrate the bank first")
        rates = np.nan_to_num([bank.guess, bank.slip])
        return cls(rates[0], rates[1], q_matrix_of(bank.skills), bank.a[:, None], -bank.a * bank.b)

    @classmethod
    def of_calibration(cls, fit: Calibration, q_matrix: Array | None = None) -> "IRT":
        """Builds a model from a calibration.

        Args:
            fit: What `ogive.models.calibration.calibrate` returned.
            q_matrix: Items x skills, for selectors that cover skills.

        Returns:
            The model, on axes along which the population is standard and uncorrelated.

        >>> from ogive.models.calibration import Responses, calibrate
        >>> IRT.of_calibration(calibrate(Responses.from_matrix([[1, 0], [1, 1], [0, 0]]))).items
        2
        """
        items = fit.items
        rates = np.nan_to_num([items.guess, items.slip])
        skills = np.zeros((len(items.a), 0), bool) if q_matrix is None else q_matrix != 0
        intercepts = np.nanmean(items.intercepts, axis=1) + items.slopes @ fit.mean
        return cls(rates[0], rates[1], skills, items.slopes @ np.linalg.cholesky(fit.covariance), intercepts)

    @classmethod
    def random(cls, items: int, dimensions: int = 1, *, seed: int = 0) -> "IRT":
        """Draws items with a ~ Uniform(0.5, 2.5) and b ~ N(0, 1).

        Args:
            items: How many.
            dimensions: Of ability. An item measures one of them, and often a second.
            seed: For the draws.

        Returns:
            The model, without guesses or slips.

        >>> IRT.random(100, dimensions=3).slopes.shape
        (100, 3)
        """
        random = np.random.default_rng(seed)
        a = random.uniform(0.5, 2.5, items)
        b = random.normal(size=items)
        q_matrix = np.zeros((items, dimensions), bool)
        for _ in range(2):
            q_matrix[np.arange(items), random.integers(dimensions, size=items)] = True
        directions = q_matrix * random.uniform(0.2, 1, q_matrix.shape)
        slopes = a[:, None] * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        return cls(
            np.zeros(items), np.zeros(items), q_matrix[:, : dimensions * (dimensions > 1)], slopes, -a * b
        )

    @property
    def dimensions(self) -> int:
        """How many abilities a subject has."""
        return int(self.slopes.shape[1])

    @cached_property
    def by_steepness(self) -> Array:
        """The items' numbers, the steepest first."""
        return np.argsort(-np.linalg.norm(self.slopes, axis=1), kind="stable")

    def tangent(self, theta: Array, items: Array) -> Tangent:
        """Gives the items' logits, and their gradients in ability.

        Args:
            theta: Abilities, subjects x dimensions.
            items: Item numbers, with a row for each subject or one row for all.

        Returns:
            `logit`, subjects x items, and `gradient`, which has the shape of `items` x dimensions.
        """
        gradient = self.slopes[items]
        logit = np.einsum("skd,sd->sk", gradient, theta)
        logit += self.intercepts[items]
        return Tangent(logit, gradient)


def q_matrix_of(skills: Sequence[tuple[str, ...]]) -> Array:
    """Items x skills, with the skills in order of name.

    >>> q_matrix_of([("sums",), ("area", "sums")]).tolist()
    [[False, True], [True, True]]
    """
    columns = {name: column for column, name in enumerate(sorted(set().union(*skills)))}
    q_matrix = np.zeros((len(skills), len(columns)), bool)
    for row, own in enumerate(skills):
        q_matrix[row, [columns[name] for name in own]] = True
    return q_matrix


def check_noise(guess: float, slip: float) -> None:
    if not (guess >= 0 and slip >= 0 and guess + slip < 1):
        raise ValueError(
            f"`guess` is {guess:g} and `slip` is {slip:g}; they are shares, such as 0.25 and 0.05,"
            " whose sum is below 1"
        )
