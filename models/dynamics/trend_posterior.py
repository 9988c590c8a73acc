"""Learns the trend parameters by which a scale's subjects are forecast."""

from typing import Any

import numpy as np

from ogive.models.compiled import Array

from .prior import STEP, TrendPosterior
from .trajectory import History
from .trend import WARM_UP_STEPS, observations_of
from .trend_fit import (
    ABSENT,
    IN_STEP,
    LEAST_UNIT,
    NAMES,
    ParamPrior,
    TrendFit,
    fit_trend,
    params_at,
    prior_of,
    span_of,
    unit_of,
)

# Training runs climb steeply, differ widely and flatten, and one checkpoint's evaluation has no bad days.
_TRAINING = {
    "drift": ParamPrior(usual=1.0, sd=3.0),
    "slope_variance": ParamPrior(usual=1.0, sd=2.0),
    "process_variance": ParamPrior(usual=0.5, sd=2.0),
    "nugget": ParamPrior(usual=0.001, sd=1.5),
    "slowing": ParamPrior(usual=0.5, sd=1.5),
}
_PROCESS_VARIANCE = NAMES.index("process_variance")
_IS_VARIANCE = np.isin(NAMES, ["slope_variance", "process_variance", "practice_process_variance", "nugget"])
_HALF = np.random.default_rng(0).standard_normal((64, len(NAMES)))
_DRAWS = np.concatenate([_HALF, -_HALF]) / _HALF.std(axis=0)
_SPREAD_OF_PROCESS_VARIANCE = 0.5  # between subjects, in its logarithm
_MANY_SUBJECTS = 30
# Many subjects can settle their own process variance, so its prior is wide.
_AMONG_MANY = {"process_variance": ParamPrior(usual=0.1, sd=4.0), "slowing": ParamPrior(usual=1.0, sd=1.0)}
_SLIGHT_PROCESS_VARIANCE = 0.05
_NEEDED = 2.0  # in log likelihood


def _simplest(observations: Array) -> TrendFit:
    """Adds terms to straight lines with a random walk, the most needed first, while the sites ask for one.

    A term that is really absent can only be overrated, and would bend the lines or make them too smooth.
    Last, subjects move in step if that fits best and their process variance is surely slight.
    """
    absent = dict(ABSENT)
    usual = prior_of(**_AMONG_MANY)[0]
    best = fit_trend(observations, _AMONG_MANY | absent)
    while absent:
        fits = {}
        for name in absent:
            others = {other: value for other, value in absent.items() if other != name}
            start = np.where(np.array(NAMES) == name, usual, best.mode)
            fits[name] = fit_trend(observations, _AMONG_MANY | others, start)
        name = max(fits, key=lambda name: fits[name].likelihood)
        if fits[name].likelihood < best.likelihood + _NEEDED:
            break
        best = fits[name]
        del absent[name]
    if (
        np.exp(best.mode[_PROCESS_VARIANCE]) * np.sqrt(best.covariance[_PROCESS_VARIANCE, _PROCESS_VARIANCE])
        > _SLIGHT_PROCESS_VARIANCE
    ):
        return best
    return max(best, fit_trend(observations, _AMONG_MANY | absent | IN_STEP), key=lambda fit: fit.likelihood)


def _fit_on_clock(histories: list[History], warm_up: float) -> TrendFit:
    """A few subjects cannot rule any term out."""
    observations = observations_of(histories, unit_of(histories, warm_up), warm_up)
    observations["jump"] = 0.0  # the future has such breaks too
    if len(histories) >= _MANY_SUBJECTS:
        return _simplest(observations)
    return fit_trend(observations, _TRAINING if histories[0].axis == STEP else {})


def fit_trend_posterior(histories: list[History]) -> Any:
    """From subjects on one axis, each with at least one site. Steps count evenly if that fits better."""
    warm_up = WARM_UP_STEPS
    best = _fit_on_clock(histories, WARM_UP_STEPS)
    if histories[0].axis == STEP:
        endless = 100 * max(WARM_UP_STEPS, *(each.sites["position"][-1] for each in histories))
        if (even := _fit_on_clock(histories, endless)).likelihood > best.likelihood + _NEEDED:
            warm_up = endless
            best = even
    best.covariance[_PROCESS_VARIANCE, _PROCESS_VARIANCE] += _SPREAD_OF_PROCESS_VARIANCE**2
    fields = unit_of(histories, warm_up), warm_up, best.mode, np.linalg.cholesky(best.covariance)
    return np.array([fields], TrendPosterior.dtype)[0]


def plausible_params(trend_posterior: Any, history: History) -> tuple[Array, float]:
    """Fixed draws from the posterior, or from the prior on a scale not fitted yet, and their unit."""
    if trend_posterior["unit"] > 0:
        # The data pin down sums of variances, so their posterior is nearer Gaussian than their logarithms'.
        offsets = _DRAWS @ trend_posterior["root"].T
        offsets[:, _IS_VARIANCE] = np.log1p(np.maximum(offsets[:, _IS_VARIANCE], -0.95))
        return params_at(trend_posterior["centre"] + offsets), float(trend_posterior["unit"])
    centre, sd = prior_of(
        drift=ParamPrior(usual=0.0, sd=0.3),
        start=ParamPrior(usual=0.0, sd=0.0),
        process_variance=ParamPrior(usual=0.05, sd=1.5),
    )
    return params_at(centre + _DRAWS * sd), max(span_of(history), LEAST_UNIT[history.axis])
