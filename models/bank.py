"""A table of items and their parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

ScoreType = Literal["grade", "fraction", "count"]

MAX_SKILLS = 8
MAX_THRESHOLDS = 15

UNCERTAINTY_COLUMNS = ("a_se", "b_se", "a_sd", "b_sd")


def _unknown() -> NDArray[np.float64]:
    return np.array(np.nan)


@dataclass(frozen=True, eq=False)
class Bank:
    """Items with P(right) = guess + (1 - guess - slip) logistic(a (theta - b)). Build one with `Bank.of`.

    A graded item has P(grade >= k) = logistic(a (theta - thresholds[k - 1])), with grades counted from 0. NaN
    marks a parameter that is left to be learned. Every array has an entry for each item.

    Attributes:
        items: The items' names.
        a: Discriminations, or slopes.
        b: Difficulties. That of a graded item is the mean of its thresholds.
        guess: The chance of a right answer without knowing it.
        slip: The chance of a wrong answer in spite of knowing it.
        thresholds: Items x thresholds, rising, and padded with NaN.
        skills: The skills that each item measures.
        score_types: How each item's scores are read, or None to leave that to the scale.
        a_se: The standard errors of calibrated slopes.
        b_se: The standard errors of calibrated difficulties.
        a_sd: The standard deviation of the prior on a predicted item's slope.
        b_sd: Likewise for its difficulty. An item that has one is predicted: its `a` and `b` are the means of
            a prior, and it is still learned.
        features: Further columns, such as `text`, from which new items are predicted. None or NaN is an empty
            cell.

    Raises:
        ValueError: A feature does not have one value for each item.

    >>> from ogive.streams import Bank
    >>> bank = Bank.of(["q1", "q2"], b=[-0.5, float("nan")])
    >>> len(bank), bank.is_calibrated.tolist()
    (2, [True, False])
    """

    items: Sequence[str]
    a: NDArray[np.float64]
    b: NDArray[np.float64]
    guess: NDArray[np.float64]
    slip: NDArray[np.float64]
    thresholds: NDArray[np.float64]
    skills: Sequence[tuple[str, ...]]
    score_types: Sequence[ScoreType | None]
    a_se: NDArray[np.float64] = field(default_factory=_unknown)
    b_se: NDArray[np.float64] = field(default_factory=_unknown)
    a_sd: NDArray[np.float64] = field(default_factory=_unknown)
    b_sd: NDArray[np.float64] = field(default_factory=_unknown)
    features: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in UNCERTAINTY_COLUMNS:
            object.__setattr__(self, name, _column(getattr(self, name), len(self)))
        for name, cells in self.features.items():
            if len(cells) != len(self):
                raise ValueError(f"the feature {name!r} has {len(cells):,} values for {len(self):,} items")

    @classmethod
    def of(
        cls,
        items: Sequence[str],
        *,
        a: ArrayLike = 1.0,
        b: ArrayLike = np.nan,
        guess: ArrayLike = np.nan,
        slip: ArrayLike = np.nan,
        thresholds: ArrayLike | None = None,
        skills: Sequence[tuple[str, ...]] | None = None,
        score_types: Sequence[ScoreType | None] | None = None,
        a_se: ArrayLike = np.nan,
        b_se: ArrayLike = np.nan,
        a_sd: ArrayLike = np.nan,
        b_sd: ArrayLike = np.nan,
        features: Mapping[str, Any] | None = None,
    ) -> "Bank":
        """Builds a bank. Each number is either a column with an entry for each item, or one value for all.

        Args:
            items: The items' names.
            a: Slopes.
            b: Difficulties; NaN leaves one to be learned. An item with thresholds gets their mean instead.
            guess: Guess rates; NaN uses the scale's.
            slip: Slip rates; NaN uses the scale's.
            thresholds: Items x thresholds, padded with NaN.
            skills: A tuple of names for each item.
            score_types: "grade", "fraction", "count" or None for each item.
            a_se: Standard errors of `a`.
            b_se: Standard errors of `b`.
            a_sd: Prior standard deviations of `a`, for predicted items.
            b_sd: Prior standard deviations of `b`, for predicted items.
            features: Further columns, by name.

        Returns:
            The bank, with its own copy of each column of numbers.

        Raises:
            ValueError: A column of numbers or a feature is not as long as `items`.

        >>> Bank.of(["q1", "q2"], a=1.5, b=[-0.5, 1.0]).a.tolist()
        [1.5, 1.5]
        """
        count = len(items)
        cuts = np.empty((count, 0)) if thresholds is None else np.asarray(thresholds, np.float64)
        levels = np.isfinite(cuts).sum(axis=1)
        return cls(
            items=list(items),
            a=_column(a, count),
            b=np.where(levels > 0, np.nansum(cuts, axis=1) / np.maximum(levels, 1), _column(b, count)),
            guess=_column(guess, count),
            slip=_column(slip, count),
            thresholds=cuts,
            skills=[()] * count if skills is None else list(skills),
            score_types=[None] * count if score_types is None else list(score_types),
            a_se=_column(a_se, count),
            b_se=_column(b_se, count),
            a_sd=_column(a_sd, count),
            b_sd=_column(b_sd, count),
            features={name: list(cells) for name, cells in (features or {}).items()},
        )

    @property
    def is_predicted(self) -> NDArray[np.bool_]:
        """For each item, whether its parameters are only a prior."""
        return np.isfinite(self.b) & (self.b_sd > 0)

    @property
    def is_calibrated(self) -> NDArray[np.bool_]:
        """For each item, whether it has a difficulty that stays fixed."""
        return np.isfinite(self.b) & ~self.is_predicted

    def __len__(self) -> int:
        return len(self.items)


def _column(values: ArrayLike, count: int) -> NDArray[np.float64]:
    return np.broadcast_to(np.asarray(values, np.float64), count).copy()
