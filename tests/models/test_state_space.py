"""The shared Kalman filter, and the smoothers of its process, against the dense Gaussian process."""

import numpy as np
import pytest

from ogive.models.likelihood import Tilt
from ogive.models.pairs.smoother import Hyperparameters, Innovation, Node, run_filter, run_smoother
from ogive.models.state_space import KalmanState, Process, ability_of, advance, condition, reset
from ogive.models.walks import smooth_walks

RANDOM = np.random.default_rng(0)
TIME = np.array([0, 0, 0.03, 0.1, 0.1, 0.35, 0.36, 0.5, 0.8, 0.81, 0.9, 1])
GAPS = np.diff(TIME, prepend=0)
PRECISION = RANDOM.uniform(0.5, 9, len(TIME)) * (TIME != 0.35)
SHIFT = RANDOM.normal(size=len(TIME)) * PRECISION

KERNELS = {
    "walk and curve": Hyperparameters(0.8, 0.5, 0.3, 0.2),
    "walk": Hyperparameters(0.8, 0.5, 0.0, 0.2),
    "short curve": Hyperparameters(0.8, 0.0, 2.0, 1 / 256),
    "long curve": Hyperparameters(0.01, 0.0, 2.0, 10.0),
}


def prior_covariance(kernel):
    x = np.sqrt(3) * abs(TIME[:, None] - TIME) / kernel.length_scale
    walk = kernel.process_variance * np.minimum.outer(TIME, TIME)
    return kernel.level_variance + walk + kernel.curve_variance * (1 + x) * np.exp(-x)


def dense_posterior(prior, seen):
    """The means, the variances and the log evidence, given the first `seen` sites."""
    is_seen = np.arange(len(TIME)) < seen
    narrowing = np.eye(len(TIME)) + prior * (PRECISION * is_seen)
    covariance = np.linalg.solve(narrowing, prior)
    mean = covariance @ (SHIFT * is_seen)
    log_evidence = ((SHIFT * is_seen) @ mean - np.linalg.slogdet(narrowing)[1]) / 2
    return mean, np.diag(covariance), log_evidence


def assert_filters_like(state, process, prior):
    for at, gap in enumerate(GAPS):
        advance(state, process, gap)
        mean, variance = ability_of(state)
        dense_mean, dense_variance, _ = dense_posterior(prior, seen=at)
        assert (mean, variance) == pytest.approx((dense_mean[at], dense_variance[at]))
        narrowing = 1 + PRECISION[at] * variance
        condition(state, Tilt(0.0, (SHIFT[at] - PRECISION[at] * mean) / narrowing, PRECISION[at] / narrowing))


def used_state():
    return np.ones(1, KalmanState.dtype).view(np.recarray)[0]


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_the_filter_predicts_as_the_dense_process_does(kernel):
    process = Process(kernel.process_variance, np.sqrt(3) / kernel.length_scale, kernel.curve_variance)
    state = used_state()
    reset(state, process, kernel.level_variance)
    assert_filters_like(state, process, prior_covariance(kernel))


def test_without_decay_the_curve_is_a_line():
    state = used_state()
    reset(state, Process(), level_variance=0.8)
    state.slope_slope = 0.5
    assert_filters_like(state, Process(), 0.8 + 0.5 * np.outer(TIME, TIME))


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_the_smoother_of_ratings_is_the_dense_posterior_of_each_party(kernel):
    nodes = Node.zeros(2 * len(TIME))
    nodes["is_first"][:: len(TIME)] = True
    nodes["gap"] = np.tile(GAPS, 2)
    nodes["precision"] = np.tile(PRECISION, 2)
    nodes["shift"] = np.concatenate([SHIFT, -SHIFT])
    innovations = Innovation.zeros(len(nodes))
    found_evidence = run_filter(nodes, kernel, innovations)
    run_smoother(nodes, kernel, innovations)

    mean, variance, log_evidence = dense_posterior(prior_covariance(kernel), seen=len(TIME))
    assert nodes["mean"] == pytest.approx(np.concatenate([mean, -mean]))
    assert nodes["variance"] == pytest.approx(np.tile(variance, 2))
    assert found_evidence == pytest.approx(2 * log_evidence)


def test_the_smoother_of_walks_is_the_same_process_without_a_curve():
    kernel = KERNELS["walk"]
    steps = kernel.process_variance * GAPS
    steps[0] = kernel.level_variance
    found = smooth_walks(steps[None, None], np.ones(1), PRECISION[None], SHIFT[None])
    mean, variance, _ = dense_posterior(prior_covariance(kernel), seen=len(TIME))
    assert found.mean[0] == pytest.approx(mean)
    assert found.variance[0] == pytest.approx(variance)
