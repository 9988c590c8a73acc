"""Fits a predictor to earlier runs, and measures its errors on runs that the fit did not see."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ogive.models.calibration import Responses, calibrate
from ogive.models.dynamics.reruns import Vector

from .ability import Curves
from .prediction import Prediction, Predictor

FEWEST_RUNS = 5
FOLDS = 5
MOST_REHEARSED = 100
NEARLY_COMPLETE = 0.9  # of the items; a run with fewer has no known full score
_OUTER_SHARE = 0.1  # of the earlier runs, at each end of their abilities


class Accuracy(NamedTuple):
    runs: int
    error: float  # the mean absolute error, as a share
    random_error: float  # that of the plain mean of as many random items
    reach: float  # a 95% interval is this many of a prediction's standard errors to each side


def fit(scores: Vector) -> Predictor:
    """`scores` is (runs, items), with NaN where an item was not run.

    An item that the earlier runs all find equally easy has a flat curve, yet a far weaker model fails it. So
    an item's own slope holds only where most of the runs lie, and the mean slope beyond.
    """
    found = calibrate(Responses.from_matrix(scores), "2pl", standard_errors=False)
    thetas = found.theta[:, 0]
    low, high = np.quantile(thetas, [_OUTER_SHARE, 1 - _OUTER_SHARE])
    curves = Curves.of(found.bank())
    curves = curves._replace(known_range=(low, high), outer_slope=float(curves.a.mean()))
    return Predictor(curves, thetas, np.nan_to_num(scores - curves.at(thetas)))


def rehearse(predictor: Predictor, runs: Vector, size: int, batch: int) -> Iterator[Prediction]:
    """For each known run, what an eval of `size` items, chosen `batch` at a time, would have predicted."""
    opening = predictor.choose(np.full(runs.shape[1], np.nan), min(size, batch))
    for run in runs:
        scores = np.full(len(run), np.nan)
        scores[opening] = run[opening]
        for done in range(batch, size, batch):
            chosen = predictor.choose(scores, min(batch, size - done), barred=np.isnan(run))
            scores[chosen] = run[chosen]
        yield predictor.predict(scores)


def cross_validate(scores: Vector, size: int, batch: int) -> Accuracy | None:
    """Fits and chooses items without the runs that it then predicts. None if too few runs are complete."""
    complete = np.flatnonzero(np.isfinite(scores).mean(axis=1) >= NEARLY_COMPLETE)
    if len(complete) < FEWEST_RUNS:
        return None
    held_out = np.random.default_rng(0).permutation(complete)[:MOST_REHEARSED]
    predictions = [
        prediction
        for fold in np.array_split(held_out, FOLDS)
        for prediction in rehearse(fit(np.delete(scores, fold, axis=0)), scores[fold], size, batch)
    ]
    errors = np.array([one.score for one in predictions]) - np.nanmean(scores[held_out], axis=1)
    in_se = errors / np.maximum([one.se for one in predictions], 1e-9)
    # Never narrower than the model's own: the next run may be less like the others than these were.
    reach = stdtrit(len(errors), 0.975) * max(float(np.sqrt(np.mean(in_se**2))), 1.0)
    sampling = np.nanvar(scores[held_out], axis=1) * max(1 / size - 1 / scores.shape[1], 0)
    random_error = np.sqrt(2 / np.pi * sampling).mean()
    return Accuracy(len(errors), float(np.abs(errors).mean()), float(random_error), float(reach))
