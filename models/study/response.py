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
        return len(self.guess)

    @property
    @abstractmethod
    def dimensions(self) -> int: ...

    @abstractmethod
    def tangent(self, theta: Array, items: Array) -> Tangent:
        """`theta` is subjects x dimensions. `items` has a row for each subject, or one row for all."""

    def chances(self, theta: Array, items: Array) -> Array:
        return success(self.tangent(theta, items).logit, self.guess[items], self.slip[items])

    def with_noise(self, guess: float, slip: float) -> Self:
        """The model of answers of which a share `guess` of the wrong and `slip` of the right are flipped."""
        check_noise(guess, slip)
        kept = 1 - guess - slip
        return replace(self, guess=guess + kept * self.guess, slip=slip + kept * self.slip)


@dataclass(frozen=True, eq=False)
class IRT(ResponseModel):
    """Item response theory in any number of dimensions: logit = slopes · θ + intercept.

    >>> model = IRT.of_bank(Bank.of(["q1", "q2"], b=[0.0, 0.0], guess=[0.0, 0.2]))
    >>> model.chances(np.zeros((1, 1)), np.array([[0, 1]])).round(2).tolist()
    [[0.5, 0.6]]
    """

    slopes: Array  # (items, dimensions)
    intercepts: Array  # (items,)

    @classmethod
    def of_bank(cls, bank: Bank) -> "IRT":
        """One dimension. A graded item becomes right or wrong, at the mean of its thresholds."""
        for row in np.flatnonzero(~np.isfinite(bank.a * bank.b)).tolist():
            raise ValueError(f"the item {bank.items[row]!r} needs an `a` and a `b`: calibrate the bank first")
        rates = np.nan_to_num([bank.guess, bank.slip])
        return cls(rates[0], rates[1], q_matrix_of(bank.skills), bank.a[:, None], -bank.a * bank.b)

    @classmethod
    def of_calibration(cls, fit: Calibration, q_matrix: Array | None = None) -> "IRT":
        """The fitted items, on axes along which the population is standard and uncorrelated."""
        items = fit.items
        rates = np.nan_to_num([items.guess, items.slip])
        skills = np.zeros((len(items.a), 0), bool) if q_matrix is None else q_matrix != 0
        intercepts = np.nanmean(items.intercepts, axis=1) + items.slopes @ fit.mean
        return cls(rates[0], rates[1], skills, items.slopes @ np.linalg.cholesky(fit.covariance), intercepts)

    @classmethod
    def random(cls, items: int, dimensions: int = 1, *, seed: int = 0) -> "IRT":
        """a ~ Uniform(0.5, 2.5) and b ~ N(0, 1). An item measures one dimension, and often a second."""
        random = np.random.default_rng(seed)
        a, b = random.uniform(0.5, 2.5, items), random.normal(size=items)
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
        return int(self.slopes.shape[1])

    @cached_property
    def by_steepness(self) -> Array:
        return np.argsort(-np.linalg.norm(self.slopes, axis=1), kind="stable")

    def tangent(self, theta: Array, items: Array) -> Tangent:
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
