"""Fits a `TrendParams` of change to subjects' sites, by marginal likelihood under weak priors."""

from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array

from .prior import DAY, ORDER, STEP, TIME
from .trajectory import History
from .trend import WARM_UP_STEPS, TrendParams, follow, place_on

Priors = dict[str, tuple[float, float]]

# For each field of `TrendParams`, its usual value and the prior's standard deviation,
# which for the positive ones is that of the logarithm.
# The unit of the axis is the length of a typical subject's history.
PRIOR = {
    "start": (0.0, 1.0),
    "drift": (0.0, 1.0),
    "gain": (0.0, 0.1),
    "start_variance": (1.0, 1.0),
    "slope_variance": (0.05, 1.5),
    "persistence": (2.0, 1.5),
    "process_variance": (0.2, 1.5),
    "practice_process_variance": (0.005, 1.5),
    "nugget": (0.005, 1.5),
    "slowing": (0.02, 1.5),
}
NAMES = list(PRIOR)
_IS_POSITIVE = np.arange(len(NAMES)) >= NAMES.index("start_variance")
LEAST_UNIT = {ORDER: 100.0, TIME: DAY, STEP: 1.0}  # until a scale has been fitted
ZERO, _TINY = (0.0, 1e-6), (1e-12, 1e-6)
# What subjects who each walk at random about a straight line do without.
ABSENT = dict.fromkeys(("practice_process_variance", "nugget", "slowing"), _TINY)
ABSENT |= {"gain": ZERO, "persistence": (1e3, 1e-6)}
IN_STEP = {"slope_variance": _TINY, "process_variance": _TINY}


def prior_of(**changes: tuple[float, float]) -> tuple[Array, Array]:
    usual, sd = np.array(list((PRIOR | changes).values())).T
    return np.log(usual, where=_IS_POSITIVE, out=usual.copy()), sd


def params_at(points: Array) -> Array:
    return np.where(_IS_POSITIVE, np.exp(points.clip(-60, 60)), points).view(TrendParams.dtype).reshape(-1)


def span_of(history: History, warm_up: float = WARM_UP_STEPS) -> float:
    first, last = place_on(history.axis, history.sites["position"][[0, -1]], warm_up)
    return float(last if history.axis == ORDER else last - first)  # one site may hold a whole test


def unit_of(histories: list[History], warm_up: float = WARM_UP_STEPS) -> float:
    spans = [span for history in histories if (span := span_of(history, warm_up)) > 0]
    return float(np.quantile(spans, 0.75)) if spans else LEAST_UNIT[histories[0].axis]


class TrendFit(NamedTuple):
    mode: Array
    covariance: Array
    likelihood: float


def fit_trend(stops: Array, changes: Priors, start: Array | None = None) -> TrendFit:
    """The posterior. The sites' scores are uncorrelated, so their products give the curvature."""
    centre, sd = prior_of(**changes)
    free = np.flatnonzero(sd > 1e-3)
    nudges, ridge = 1e-5 * np.eye(len(sd))[free], np.diag(sd[free] ** -2.0)

    def height(point: Array) -> tuple[float, Array]:
        (densities,), _ = follow(params_at(point), stops)
        return densities.sum() - 0.5 * (((point - centre) / sd) ** 2).sum(), densities

    best, densities = height(point := centre if start is None else start)
    for _ in range(40):
        scores = (follow(params_at(point + nudges), stops)[0] - densities) / 1e-5
        curvature = scores @ scores.T + ridge
        move = np.zeros(len(sd))
        move[free] = np.linalg.solve(curvature, scores.sum(axis=1) - ridge @ (point - centre)[free])
        move /= max(np.abs(move).max() / 2, 1)
        while not (tried := height(point + move))[0] >= best and np.abs(move).max() > 1e-4:
            move /= 3
        if not tried[0] > best + 0.02:
            break
        point, (best, densities) = point + move, tried
    covariance = np.diag(sd**2)
    covariance[np.ix_(free, free)] = np.linalg.inv(curvature)
    return TrendFit(point, covariance, float(densities.sum()))
