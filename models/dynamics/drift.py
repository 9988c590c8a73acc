"""The drift that a scale's subjects share: the slope within each one's history, pooled over them all."""

from functools import partial

import numpy as np

from ..compiled import Array

_DEVIATIONS = 2.5  # standard errors, within which there is none


def shared_drift(stops: Array) -> float:
    """In logits for each unit of `u`. Learning curves flatten, so it is no more than the later halves allow.

    It is shrunk and not cut off, so that a little more evidence never makes trajectories jump.
    """
    subject = np.cumsum(stops["is_first"]) - 1
    spans = np.maximum.reduceat(stops["u"], np.flatnonzero(stops["is_first"]))
    whole, error = _pooled_slope(stops, subject)
    if abs(whole) <= _DEVIATIONS * error:
        return 0.0
    is_later = stops["u"] >= spans[subject] / 2
    later, later_error = _pooled_slope(stops[is_later], subject[is_later])
    shrunk = whole * (1 - (_DEVIATIONS * error / whole) ** 4)
    return float(np.median([0.0, shrunk, later + np.copysign(later_error, whole)]))


def _pooled_slope(stops: Array, subject: Array) -> tuple[float, float]:
    """Weighted least squares with a level for each subject. Its error comes from how the subjects differ."""
    sums, precision = partial(np.bincount, subject), stops["precision"]
    u = stops["u"] - (sums(precision * stops["u"]) / (sums(precision) + 1e-12))[subject]
    rises, reaches = sums(u * stops["shift"]), sums(precision * u * u)
    if (reach := float(reaches.sum())) < 1.0:
        return 0.0, np.inf
    slope = float(rises.sum()) / reach
    return slope, max(float(np.linalg.norm(rises - slope * reaches)) / reach, reach**-0.5)
