"""The fitted response curves that every model-based check measures its residuals from."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ogive.models.calibration import calibrate
from ogive.models.compiled import Array, kernel, subkernel
from ogive.models.item_curve import logistic

from .scores import Scores, ratio

_POOLED_ANSWERS = 4.0  # the pull of the other items on one item's dispersion
_MOST_WEIGHT = 1000.0
_MOST_ROUNDS = 200
_LARGEST_LOGIT = 20.0


class FittedCurves(NamedTuple):
    """E[score] = logistic(slope x theta + intercept)."""

    slope: Array  # (items,)
    intercept: Array
    theta: Array  # (subjects,) posterior means
    se: Array

    @classmethod
    def fit(cls, scores: Scores) -> "FittedCurves":
        fit = calibrate(scores.responses(), standard_errors=False, most_rounds=_MOST_ROUNDS)
        parts = fit.items.slopes, fit.items.intercepts, fit.theta, fit.theta_se
        return cls(*(part[:, 0].copy() for part in parts))

    def expected(self, scores: Scores, dtype: DTypeLike = np.float64) -> Array:
        logits = np.empty(len(scores.score), dtype)
        _fill_logits(scores, self, logits)
        return logistic(logits, out=logits)  # NumPy's `exp` is several times faster than a kernel's

    def theta_from_the_rest(self, scores: Scores) -> Array:
        """Per score, the subject's ability had that answer not been seen: one Newton step undoes it."""
        slope = scores.repeat_by_item(self.slope)
        p = self.expected(scores)
        variance = self.se[scores.subject] ** 2
        leverage = variance * scores.weight * slope**2 * p * (1 - p)
        pull = variance * scores.weight * slope * (scores.score - p)
        return np.asarray(self.theta[scores.subject] - pull / np.maximum(1 - leverage, 0.1))


@subkernel
def logit_of(slope: float, intercept: float, theta: float) -> float:
    return min(max(slope * theta + intercept, -_LARGEST_LOGIT), _LARGEST_LOGIT)


@kernel
def _fill_logits(scores: Scores, curves: FittedCurves, values: Array) -> None:
    for item in range(len(curves.slope)):
        slope = curves.slope[item]
        intercept = curves.intercept[item]
        for n in range(np.uint64(scores.start[item]), np.uint64(scores.start[item + 1])):
            values[n] = logit_of(slope, intercept, curves.theta[np.uint32(scores.subject[n])])


def precision_weights(scores: Scores, item_total: Array) -> Array:
    """Per score, p (1 - p) / Var(score | ability): exactly 1 on a right-or-wrong item, more on any other.

    Since p (1 - p) = Var(y) + E[y (1 - y)], grades, fractions, counts and means of repeats need no model
    of their own. The variance is what the rest of the test leaves unexplained.
    """
    counts = scores.counts
    inner = scores.by_item(scores.score * (1 - scores.score))
    partial = inner > 0
    if not partial.any():
        return np.ones(len(scores.score))
    squares = scores.by_item((scores.score - scores.repeat_by_item(scores.means)) ** 2)
    freedom = np.maximum(counts - 2, 0)
    unexplained = squares * (1 - np.nan_to_num(item_total) ** 2) * counts / np.maximum(freedom, 1)
    own = np.nan_to_num(ratio(unexplained, unexplained + inner))
    pooled = np.average(own[partial], weights=freedom[partial]) if freedom[partial].any() else 1.0
    dispersion = (freedom * own + _POOLED_ANSWERS * pooled) / (freedom + _POOLED_ANSWERS)
    return scores.repeat_by_item(np.where(partial, 1 / np.maximum(dispersion, 1 / _MOST_WEIGHT), 1.0))


def cluster_weights(scores: Scores, curves: FittedCurves, family: Array) -> Array:
    """Per score, 1 / (1 + (m - 1) rho): m checkpoints of one model are worth fewer than m subjects.

    `family` numbers the model of each subject, and rho is the correlation of two checkpoints' residuals.
    """
    residual = (scores.score - curves.expected(scores)) * np.sqrt(scores.weight)
    _, cell = np.unique(scores.item * np.int64(scores.subjects) + family[scores.subject], return_inverse=True)
    size, total, squares = (np.bincount(cell, values) for values in (None, residual, residual**2))
    rho = np.nan_to_num(ratio((total**2 - squares).sum(), (size - 1) @ squares))
    return np.asarray(1 / (1 + (size[cell] - 1) * np.clip(rho, 0, 1)))
