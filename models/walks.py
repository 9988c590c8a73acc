"""Random walks of unknown process variance, seen through Gaussian sites.

    level[t] = level[t - 1] + N(0, steps[t]), from 0
    site t says exp(shift[t] × level[t] - precision[t] × level[t]² / 2)

Each candidate for the variance gets a Kalman smoother, and the posterior is their mixture. This is the
process of `state_space` without its curve. Its state is one number, so NumPy smooths all walks at once.
"""

from typing import NamedTuple

import numpy as np

from .compiled import Array


class VariancePrior(NamedTuple):
    """The variances that a walk may gain over its whole history, and the probability of each."""

    variances: tuple[float, ...]
    probabilities: tuple[float, ...]


class Walks(NamedTuple):
    mean: Array  # (walks, sites)
    variance: Array
    weights: Array  # (candidates, walks): each candidate's posterior probability


def smooth_walks(steps: Array, probabilities: Array, precision: Array, shift: Array) -> Walks:
    """`steps` is (candidates, walks, sites), and the sites (walks, sites). Steps and precisions may be zero.

    >>> precision, shift = np.array([[[1.0, 1.0]], [[0.0, 5.0]]])
    >>> smooth_walks(np.ones((1, 1, 2)), np.ones(1), precision, shift).mean
    array([[1., 3.]])
    """
    steps = np.ascontiguousarray(np.moveaxis(steps, -1, 0))
    means, variances = np.empty((2, *steps.shape))
    mean, variance, log_evidence = np.zeros((3, *steps.shape[1:]))
    for site, (p, h) in enumerate(zip(precision.T, shift.T, strict=True)):
        variance = variance + steps[site]
        narrowing = 1.0 + variance * p
        log_evidence += ((variance * h**2 + (2 * h - p * mean) * mean) / narrowing - np.log(narrowing)) / 2
        mean = means[site] = (mean + variance * h) / narrowing
        variance = variances[site] = variance / narrowing
    for site in reversed(range(len(steps) - 1)):
        gain = variances[site] / (variances[site] + steps[site + 1] + 1e-300)
        means[site] += gain * (means[site + 1] - means[site])
        variances[site] = gain * (steps[site + 1] + gain * variances[site + 1])

    weights = np.exp(log_evidence - log_evidence.max(axis=0)) * probabilities[:, None]
    weights /= weights.sum(axis=0)
    mean = (weights * means).sum(axis=1)
    variance = (weights * (variances + (means - mean[:, None]) ** 2)).sum(axis=1)
    return Walks(mean.T, variance.T, weights)
