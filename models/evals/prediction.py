"""Predicts the mean score on all items from a few, and chooses the few that predict it best.

Near a run's ability its scores y are taken as Gaussian, with the covariance FᵀF + diag(noise). Some rows of F
say how the items' curves move with ability. If earlier runs are known, the others say which items those of
like ability got right together, beyond their curves. The prediction is then the best linear one, and the next
item is the one that most lowers its variance: Cov(yᵢ, Σy)² / Var(yᵢ), given the items before it.

A model may be unlike those that gave the curves: it may miss more of the easy items than its ability says, or
solve more of the hard ones. So further rows of F let its scores depart from the curves by a smooth function
of the items' chances, as in Kennedy and O'Hagan's model discrepancy. They make the choice of items cover all
difficulties. The same prediction's error is also worked out for a model that is far less like the others.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from ogive.models.dynamics.reruns import Vector

from .ability import Ability, Curves, ability

MOST_NEIGHBOURS = 128
_NODES, _WEIGHTS = hermegauss(9)
_WEIGHTS /= _WEIGHTS.sum()
_POPULATION = Ability(0.0, 1.0)
_LIKE_ABILITY = 0.5  # a variance, where that of all earlier runs is 1
_FARTHEST = 3.0  # sds of ability, beyond which the curves say no less
_KNOTS = np.arange(-4, 5, 2)  # logits of an item's chance, around which a departure is of one piece


class Discrepancy(NamedTuple):
    """How far a model may depart from the curves."""

    typical: float  # for an average model, the sd of what items of like chance share, in sds of one answer
    growth: float  # its rise with each sd of ability from there, since the curves are then extrapolated
    lapses: float  # the sd of the share of easy items that it misses all the same
    least_variance: float  # added to every answer's, since no item is certain

    def factors(self, chances: Vector, found: Ability) -> Vector:
        """(knots + 1, items)"""
        size = self.typical + self.growth * min(math.hypot(found.theta, found.se), _FARTHEST)
        logits = np.log(chances / (1 - chances)).clip(_KNOTS[0], _KNOTS[-1])
        bumps = np.exp(-(((logits - _KNOTS[:, None]) / 2) ** 2))
        sds = np.sqrt(chances * (1 - chances) + self.least_variance)
        return np.vstack([size * sds * bumps / np.linalg.norm(bumps, axis=0), self.lapses * chances**2])


_USUAL = Discrepancy(typical=0.15, growth=0.03, lapses=0.05, least_variance=0.01)
_UNLIKE = Discrepancy(typical=0.18, growth=0.1, lapses=0.1, least_variance=0.01)


class Prediction(NamedTuple):
    ability: Ability
    score: float  # the mean share over all items
    se: float
    unlike_se: float  # for a model that shares no more with the earlier runs than the rough order of items


class _Gaussian(NamedTuple):
    mean: Vector  # (items,)
    factors: Vector  # (rank, items)
    noise: Vector  # (items,)


@dataclass(frozen=True, eq=False)
class Predictor:
    """Everywhere, `scores` has a share for each item, and NaN for those not run.

    >>> from ..bank import Bank
    >>> predictor = Predictor(Curves.of(Bank.of(["easy", "fair", "hard"], a=2.0, b=[-3.0, 0.0, 3.0])))
    >>> predictor.choose(np.full(3, np.nan), 1)
    [1]
    """

    curves: Curves
    thetas: Vector | None = None  # (earlier runs,)
    residuals: Vector | None = None  # (earlier runs, items): score less curve, and 0 if not run

    def predict(self, scores: Vector) -> Prediction:
        seen, found = ~np.isnan(scores), self._ability(scores)
        mean, factors, noise = self._near(found)
        weighted = factors[:, seen] / noise[seen]
        precision = np.eye(len(factors)) + weighted @ factors[:, seen].T
        reach = factors[:, ~seen].sum(axis=1)
        gain = np.linalg.solve(precision, reach)
        weights = gain @ weighted  # of each score in the total of the items not run
        rest = np.clip(mean[~seen].sum() + weights @ (scores - mean)[seen], 0, (~seen).sum())
        variance = float(reach @ gain + noise[~seen].sum())

        error = np.full(len(scores), -1.0)  # how each item's score enters the prediction's error
        error[seen] = weights
        unlike = np.vstack([factors[: len(_NODES)], _UNLIKE.factors(mean, found)]) @ error
        variances = mean * (1 - mean) + _UNLIKE.least_variance
        misfit = max(float(np.mean((scores - mean)[seen] ** 2 / variances[seen])), 1.0) if seen.any() else 1.0
        unlike_variance = misfit * float(unlike @ unlike + error**2 @ variances)
        items = len(scores)
        score = float(scores[seen].sum() + rest) / items
        return Prediction(found, score, variance**0.5 / items, unlike_variance**0.5 / items)

    def choose(self, scores: Vector, count: int, barred: Vector | None = None) -> list[int]:
        """Up to `count` items that are neither run nor `barred`, the most useful first."""
        seen = ~np.isnan(scores)
        free = ~seen if barred is None else ~seen & ~barred
        _, factors, noise = self._near(self._ability(scores))
        covariance = np.linalg.inv(np.eye(len(factors)) + factors[:, seen] / noise[seen] @ factors[:, seen].T)
        variances = ((covariance @ factors) * factors).sum(axis=0) + noise
        reach, chosen = factors[:, ~seen].sum(axis=1), []
        # Among thousands of items many tie, and the first in a file would all be on one topic.
        jitter = 1 + 1e-3 * np.random.default_rng(0).random(len(scores))
        for _ in range(min(count, int(free.sum()))):
            with_total = reach @ covariance @ factors + noise
            item = int(np.argmax(np.where(free, jitter * with_total**2 / variances, -1)))
            learned = covariance @ factors[:, item] / np.sqrt(variances[item])
            covariance -= np.outer(learned, learned)
            variances = np.maximum(variances - (learned @ factors) ** 2, noise)
            reach -= factors[:, item]
            free[item] = False
            chosen.append(item)
        return chosen

    def _ability(self, scores: Vector) -> Ability:
        seen = ~np.isnan(scores)
        return ability(self.curves.of_items(seen), scores[seen]) if seen.any() else _POPULATION

    def _near(self, found: Ability) -> _Gaussian:
        # Wider than the posterior, or the scores that placed it would count twice.
        width = min(2 * found.se, max(found.se, _POPULATION.se))
        expected = self.curves.at(found.theta + width * _NODES)
        mean, noise = _WEIGHTS @ expected, _WEIGHTS @ (expected * (1 - expected))
        factors = np.vstack([np.sqrt(_WEIGHTS)[:, None] * (expected - mean), _USUAL.factors(mean, found)])
        if self.thetas is None or self.residuals is None:
            return _Gaussian(mean, factors, noise + _USUAL.least_variance)
        distances = (self.thetas - found.theta) ** 2 / (width**2 + _LIKE_ABILITY)
        nearest = np.argsort(distances)[:MOST_NEIGHBOURS]
        weights = np.exp((distances.min() - distances[nearest]) / 2)
        shared = _shrunk_correlation(self.residuals[nearest], weights / weights.sum())
        own = 1 - (shared**2).sum(axis=0)
        return _Gaussian(
            mean, np.vstack([factors, shared * np.sqrt(noise)]), noise * own + _USUAL.least_variance
        )


def _shrunk_correlation(residuals: Vector, weights: Vector) -> Vector:
    """Z, such that off its diagonal ZᵀZ is the items' correlation, shrunk by Schäfer and Strimmer's rule.

    What is kept is the share of Σ r² that sampling error does not explain. Both sums over pairs of items come
    from the runs' Gram matrix, so no matrix of items by items is formed.
    """
    z = np.sqrt(weights)[:, None] * residuals / np.sqrt(weights @ residuals**2 + 1e-3)
    squares = z**2
    total = ((z @ z.T) ** 2).sum() - (squares.sum(axis=0) ** 2).sum()
    error = (squares.sum(axis=1) ** 2).sum() - (squares**2).sum()
    return np.asarray(z * np.sqrt(np.clip(1 - error / max(total, 1e-12), 0, 0.9)))
