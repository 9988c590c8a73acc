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
    """Items with P(right) = guess + (1 - guess - slip) logistic(a (theta - b)).

    A graded item has P(grade >= k) = logistic(a (theta - thresholds[k - 1])), with grades counted from 0,
    and `b` is the mean of its thresholds. NaN marks a parameter that is left to be learned.

    An item with a `b_sd` is predicted: its `a` and `b` are the means of a prior, and it is still learned.
    `a_se` and `b_se` are the standard errors of calibrated items. `features` holds further columns, such as
    `text`, from which new items are predicted; None or NaN is an empty cell.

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
        """Builds a bank from columns or single values."""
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
        return np.isfinite(self.b) & (self.b_sd > 0)

    @property
    def is_calibrated(self) -> NDArray[np.bool_]:
        return np.isfinite(self.b) & ~self.is_predicted

    def __len__(self) -> int:
        return len(self.items)


def _column(values: ArrayLike, count: int) -> NDArray[np.float64]:
    return np.broadcast_to(np.asarray(values, np.float64), count).copy()
