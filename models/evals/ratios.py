"""Whether a mean or a percentile of latency or cost rose by more than a factor, from paired runs.

Both use the gate's test of signs, which needs no variance of a long tail. The new values are divided by the
factor in question. For a mean, each item's move is then the change in its mean. For a percentile, it is the
change in its share of samples above that percentile of both runs together, as in Mood's test of medians.
The interval holds the factors that this test does not reject.
"""

import math
from typing import NamedTuple

import numpy as np

from ogive.models.dynamics.reruns import Vector

from .gate import paired

_WIDEST_FACTOR = 1e4
_HALVINGS = 16


class Measured(NamedTuple):
    """One run's samples. Items are numbered from 0, and each has a sample in both runs."""

    item: Vector
    value: Vector  # at least 0

    @property
    def weight(self) -> Vector:
        """Every item weighs the same, however many samples it has."""
        return np.asarray(1 / np.bincount(self.item)[self.item])


class RatioEvidence(NamedTuple):
    old: float
    new: float
    low: float  # of a 95% interval for new / old
    high: float  # infinite if the data set no bound
    p_value: float  # one-sided, against a ratio within the limit
    least_p_value: float  # had every value risen without bound


def ratio(
    old: Measured, new: Measured, percentile: float | None, limit: float, clusters: Vector | None = None
) -> RatioEvidence:
    """Compares means, or the `percentile` from 0 to 100.

    >>> old = Measured(np.arange(400), np.random.default_rng(0).lognormal(size=400))
    >>> found = ratio(old, old._replace(value=2 * old.value), percentile=95, limit=1.2)
    >>> found.new / found.old, found.low < 2 < found.high, found.p_value < 0.01
    (2.0, True, True)
    """
    weights = old.weight, new.weight

    def by_item(values: tuple[Vector, Vector]) -> list[Vector]:
        return [
            np.bincount(run.item, w * own) for run, w, own in zip((old, new), weights, values, strict=True)
        ]

    def p_above(factor: float) -> float:
        """Small if the ratio is clearly above `factor`, and near 1 if it is clearly below."""
        values = old.value, new.value / factor
        if percentile is not None:
            cut = _statistic(np.concatenate(values), np.concatenate(weights), percentile)
            values = np.sign(values[0] - cut) / 2, np.sign(values[1] - cut) / 2  # a tie counts half
        before, after = by_item(values)
        unit = float(np.abs(after - before).max()) or 1.0  # costs may be millionths
        evidence = paired(before / unit, after / unit, clusters)
        return evidence.p_value if evidence.change > 0 else 1 - evidence.p_value

    def factor_at(level: float) -> float:
        low, high = -math.log(_WIDEST_FACTOR), math.log(_WIDEST_FACTOR)
        if p_above(1 / _WIDEST_FACTOR) >= level:
            return 0.0
        if p_above(_WIDEST_FACTOR) < level:
            return math.inf
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            if p_above(math.exp(middle)) < level:
                low = middle
            else:
                high = middle
        return math.exp(low if level < 0.5 else high)

    return RatioEvidence(
        old=_statistic(old.value, weights[0], percentile),
        new=_statistic(new.value, weights[1], percentile),
        low=factor_at(0.025),
        high=factor_at(0.975),
        p_value=p_above(limit),
        least_p_value=p_above(1 / _WIDEST_FACTOR),
    )


def _statistic(values: Vector, weights: Vector, percentile: float | None) -> float:
    if percentile is None:
        return float(np.average(values, weights=weights))
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    return float(values[order[np.searchsorted(shares, percentile / 100 - 1e-12)]])
