"""Fits a `TrendParams` of change to subjects' sites, by marginal likelihood under weak priors."""

from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array

from .prior import DAY, ORDER, STEP, TIME
from .trajectory import History
from .trend import WARM_UP_STEPS, TrendParams, follow, place_on


class ParamPrior(NamedTuple):
    """A normal prior on one field of `TrendParams`, or a log-normal one if the field must be positive."""

    usual: float
    sd: float  # for a positive field, that of its logarithm


Priors = dict[str, ParamPrior]

# The unit of the axis is the length of a typical subject's history.
PRIOR = {
    "start": ParamPrior(usual=0.0, sd=1.0),  # the scale's zero and unit
    "drift": ParamPrior(usual=0.0, sd=1.0),  # a class may gain or lose a logit over a history
    "gain": ParamPrior(usual=0.0, sd=0.1),  # per factor e of responses, of which a history has several
    "start_variance": ParamPrior(usual=1.0, sd=1.0),  # subjects spread as in the filter's prior
    "slope_variance": ParamPrior(usual=0.05, sd=1.5),  # and mostly grow alike
    "persistence": ParamPrior(usual=2.0, sd=1.5),  # a subject's own slope outlasts its history
    "process_variance": ParamPrior(usual=0.2, sd=1.5),  # about half a logit over a history
    # Next to none of these three, unless the sites ask for them.
    "practice_process_variance": ParamPrior(usual=0.005, sd=1.5),
    "nugget": ParamPrior(usual=0.005, sd=1.5),
    "slowing": ParamPrior(usual=0.02, sd=1.5),
}
NAMES = list(PRIOR)
_IS_POSITIVE = np.arange(len(NAMES)) >= NAMES.index("start_variance")
LEAST_UNIT = {ORDER: 100.0, TIME: DAY, STEP: 1.0}  # until a scale has been fitted
# Priors so narrow that they switch a term off.
ZERO = ParamPrior(usual=0.0, sd=1e-6)
_TINY = ParamPrior(usual=1e-12, sd=1e-6)
# What subjects who each walk at random about a straight line do without.
ABSENT = dict.fromkeys(("practice_process_variance", "nugget", "slowing"), _TINY)
ABSENT |= {"gain": ZERO, "persistence": ParamPrior(usual=1e3, sd=1e-6)}
IN_STEP = {"slope_variance": _TINY, "process_variance": _TINY}


def prior_of(**changes: ParamPrior) -> tuple[Array, Array]:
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


def fit_trend(observations: Array, changes: Priors, start: Array | None = None) -> TrendFit:
    """The posterior. The sites' scores are uncorrelated, so their products give the curvature."""
    centre, sd = prior_of(**changes)
    free = np.flatnonzero(sd > 1e-3)
    nudges = 1e-5 * np.eye(len(sd))[free]
    ridge = np.diag(sd[free] ** -2.0)

    def height(point: Array) -> tuple[float, Array]:
        (densities,), _ = follow(params_at(point), observations)
        return densities.sum() - 0.5 * (((point - centre) / sd) ** 2).sum(), densities

    best, densities = height(point := centre if start is None else start)
    for _ in range(40):
        scores = (follow(params_at(point + nudges), observations)[0] - densities) / 1e-5
        curvature = scores @ scores.T + ridge
        move = np.zeros(len(sd))
        move[free] = np.linalg.solve(curvature, scores.sum(axis=1) - ridge @ (point - centre)[free])
        move /= max(np.abs(move).max() / 2, 1)
        while not (tried := height(point + move))[0] >= best and np.abs(move).max() > 1e-4:
            move /= 3
        if not tried[0] > best + 0.02:
            break
        point = point + move
        best, densities = tried
    covariance = np.diag(sd**2)
    covariance[np.ix_(free, free)] = np.linalg.inv(curvature)
    return TrendFit(point, covariance, float(densities.sum()))
