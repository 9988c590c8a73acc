"""A table of items and their parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

ScoreType = Literal["grade", "fraction", "count"]

MAX_SKILLS = 8
MAX_THRESHOLDS = 15


@dataclass(frozen=True, eq=False)
class Bank:
    """Items with P(right) = guess + (1 - guess - slip) logistic(a (theta - b)).

    A graded item has P(grade >= k) = logistic(a (theta - thresholds[k - 1])), with grades counted from 0,
    and `b` is the mean of its thresholds. NaN marks a parameter that is left to be learned.

    >>> Bank.of(["q1", "q2"], b=[-0.5, 1.0]).a
    array([1., 1.])
    """

    items: Sequence[str]
    a: NDArray[np.float64]
    b: NDArray[np.float64]
    guess: NDArray[np.float64]
    slip: NDArray[np.float64]
    thresholds: NDArray[np.float64]  # (items, most thresholds), padded with NaN
    skills: Sequence[tuple[str, ...]]
    score_types: Sequence[ScoreType | None]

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
    ) -> "Bank":
        """Builds a bank from columns or single values."""
        count = len(items)

        def column(values: Any) -> NDArray[np.float64]:
            return np.broadcast_to(np.asarray(values, np.float64), count).copy()

        cuts = np.empty((count, 0)) if thresholds is None else np.asarray(thresholds, np.float64)
        levels = np.isfinite(cuts).sum(axis=1)
        return cls(
            items=list(items),
            a=column(a),
            b=np.where(levels > 0, np.nansum(cuts, axis=1) / np.maximum(levels, 1), column(b)),
            guess=column(guess),
            slip=column(slip),
            thresholds=cuts,
            skills=[()] * count if skills is None else list(skills),
            score_types=[None] * count if score_types is None else list(score_types),
        )

    def __len__(self) -> int:
        return len(self.items)
