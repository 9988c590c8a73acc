"""A calibration's standard errors, made fit to weigh its estimates by."""

import numpy as np

from ogive.models.compiled import Array

_SLOPE_PRIOR_VARIANCE = 0.25  # about that of a calibration's prior
_LEAST_KEPT = 0.6


def evened(a: Array, b: Array, b_se: Array) -> Array:
    """The errors of difficulties, less the part that only follows from the estimate.

    An estimate far from the subjects gets a large error. Weighing by that would pull the mean towards the
    subjects and hide the spread, so as far as the errors follow the distance, they are made alike.
    """
    distance = np.abs(a * b)
    error = a * b_se
    if np.ptp(distance) == 0 or np.ptp(b_se) == 0:
        return b_se
    ranks = np.array([np.searchsorted(np.sort(each), each) for each in (distance, error)])
    share = max(0.0, np.corrcoef(ranks)[0, 1]) ** 4  # chance and noisy estimates give some correlation too
    return np.asarray(b_se ** (1 - share) * np.quantile(b_se, 0.25) ** share)


def kept_of_slopes(a_se: Array) -> float:
    """The share of the slopes' differences that survives a calibration's prior."""
    return float(max(1 - np.median(a_se) ** 2 / _SLOPE_PRIOR_VARIANCE, _LEAST_KEPT))
