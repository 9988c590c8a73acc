"""The posterior of `gp.smooth` by a Kalman filter and smoother, for commands that cannot wait for torch."""

import numpy as np

from ..compiled import Array

PACES = (0.0, 0.3, 3.0)
PACE_PRIOR = (0.9, 0.07, 0.03)


def smooth(clock: Array, share: Array, precision: Array, shift: Array) -> tuple[Array, Array, Array]:
    """Takes and returns what `gp.smooth` does. Inside, arrays have shape (sites, paces, subjects)."""
    paces = np.array(PACES)
    wander = np.diff(clock.T[:, None] + paces[:, None] * share.T[:, None], axis=0, prepend=0.0)
    means, variances = np.empty((2, *wander.shape))
    mean, variance, log_weight = np.zeros((3, *wander.shape[1:]))
    for site, (p, h) in enumerate(zip(precision.T, shift.T, strict=True)):
        variance = variance + wander[site]
        narrowing = 1.0 + variance * p
        log_weight -= 0.5 * (np.log(narrowing) + (h - p * mean) ** 2 / (p * narrowing))
        mean = means[site] = (mean + variance * h) / narrowing
        variance = variances[site] = variance / narrowing
    for site in reversed(range(len(wander) - 1)):
        gain = variances[site] / (variances[site] + wander[site + 1])
        means[site] += gain * (means[site + 1] - means[site])
        variances[site] = gain * (wander[site + 1] + gain * variances[site + 1])

    weights = np.exp(log_weight - log_weight.max(axis=0)) * np.array(PACE_PRIOR)[:, None]
    weights /= weights.sum(axis=0)
    mean = (weights * means).sum(axis=1)
    variance = (weights * (variances + (means - mean[:, None]) ** 2)).sum(axis=1)
    return mean.T, variance.T, paces @ weights
