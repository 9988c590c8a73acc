import numpy as np
import pytest
from scipy.stats import multivariate_normal

from ogive.models.walks import smooth_walks


def dense(steps, probabilities, precision, shift):
    """One walk as a mixture of Gaussian processes, observed where it has any precision."""
    seen, parts = precision > 0, []
    for clock, prior in zip(steps.cumsum(axis=1), probabilities, strict=True):
        kernel = np.minimum.outer(clock, clock)
        values, noisy = shift[seen] / precision[seen], kernel[seen][:, seen] + np.diag(1 / precision[seen])
        gain = kernel[:, seen] @ np.linalg.inv(noisy)
        weight = prior * multivariate_normal(cov=noisy).pdf(values)
        parts.append((weight, gain @ values, np.diag(kernel - gain @ kernel[seen])))
    weights, means, variances = map(np.array, zip(*parts, strict=True))
    weights /= weights.sum()
    mean = weights @ means
    return mean, weights @ (variances + (means - mean) ** 2), weights


def test_the_smoother_is_the_dense_posterior_with_empty_sites_and_a_variance_of_zero():
    random, prior = np.random.default_rng(0), np.array([0.7, 0.2, 0.1])
    precision = random.uniform(1, 20, (4, 12)) * (random.random((4, 12)) < 0.7)
    shift = precision * random.normal(0, 0.15, (4, 12)).cumsum(axis=1)
    steps = np.multiply.outer([0.0, 0.02, 0.2], random.random((4, 12)) * (precision > 0))
    mean, variance, weights = smooth_walks(steps, prior, precision, shift)
    for walk in range(4):
        slow = dense(steps[:, walk], prior, precision[walk], shift[walk])
        for found, wanted in zip((mean[walk], variance[walk], weights[:, walk]), slow, strict=True):
            assert found == pytest.approx(wanted, abs=1e-9)
