"""Fits a model's few parameters by the likelihood of its one-step-ahead predictions."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ogive.models.compiled import Array
from ogive.models.scoring import log_losses

from .log import TracingLog, TrajectoryModel

_SAMPLE_RESPONSES = 60_000
_FEWEST_SUBJECTS = 30
_PRIOR_SD = 3.0  # around each start, in logarithms for a positive parameter; it matters only in tiny logs
_TOLERANCE = 1e-6  # in log loss


class Range(NamedTuple):
    """Where a search starts, and its bounds. A parameter that must be positive is searched in logarithms."""

    start: float
    low: float
    high: float


def variance(start: float) -> Range:
    return Range(start=start, low=1e-4, high=100.0)


def sample_of(log: TracingLog, seed: int) -> TracingLog:
    """Whole histories up to a bounded size. Where a few subjects already exceed it, theirs are thinned."""
    if len(log) <= _SAMPLE_RESPONSES:
        return log
    random = np.random.default_rng(seed)
    subjects, lengths = random.permutation(np.unique(log.subject, return_counts=True), axis=1)
    count = max(_FEWEST_SUBJECTS, int(np.searchsorted(lengths.cumsum(), _SAMPLE_RESPONSES)))
    rows = np.flatnonzero(np.isin(log.subject, subjects[:count]))
    return log[np.sort(random.permutation(rows)[:_SAMPLE_RESPONSES])]


def maximise_likelihood(
    build: Callable[..., TrajectoryModel], ranges: Mapping[str, Range], log: TracingLog
) -> dict[str, float]:
    """The keywords of `build` under which the log is likeliest."""
    limits = np.array(list(ranges.values()), float)
    is_positive = limits[:, 1] > 0
    limits[is_positive] = np.log(limits[is_positive])
    start = limits[:, 0].clip(limits[:, 1], limits[:, 2])

    def named(point: Array) -> dict[str, float]:
        return dict(zip(ranges, np.where(is_positive, np.exp(point), point).tolist(), strict=True))

    def loss(point: Array) -> float:
        misfit = log_losses(build(**named(point)).predict(log).expected, log.score).sum()
        # L-BFGS first assumes a curvature of 1, and that of the mean log loss is nearer 0.01.
        return float(100 * (misfit + 0.5 * np.sum(((point - start) / _PRIOR_SD) ** 2)) / len(log))

    options = {"ftol": _TOLERANCE, "maxiter": 40, "eps": 1e-5}
    return named(minimize(loss, start, method="L-BFGS-B", bounds=limits[:, 1:], options=options).x)
