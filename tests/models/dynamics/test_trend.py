"""The trend model's recursion against its covariance written out in full."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from ogive.models.dynamics.forecast import Future
from ogive.models.dynamics.prior import DAY, ORDER, STEP, TIME
from ogive.models.dynamics.sites import Site
from ogive.models.dynamics.trajectory import History
from ogive.models.dynamics.trend import TrendParams, experience_of, follow, observations_of
from ogive.models.dynamics.trend_posterior import fit_trend_posterior


@pytest.mark.parametrize("persistence", [0.3, 2.0, 1e5])
def test_the_recursion_equals_the_dense_gaussian(persistence):
    random, sites = np.random.default_rng(0), Site.zeros(9)
    sites["position"], sites["responses"] = np.cumsum(random.uniform(0.05, 0.4, 9)), 10
    sites["precision"] = random.uniform(1, 30, 9)
    sites["shift"] = sites["precision"] * random.normal(size=9)
    values = {"start": 0.2, "drift": 0.7, "gain": 0.1, "start_variance": 0.8, "slope_variance": 0.5}
    values |= {
        "persistence": persistence,
        "process_variance": 0.2,
        "practice_process_variance": 0.05,
        "nugget": 0.03,
        "slowing": 0.4,
    }
    param_sets = np.array([tuple(values[name] for name in TrendParams.dtype.names)], TrendParams.dtype)
    (log_densities,), (end,) = follow(param_sets, observations_of([History(sites, ORDER)], 1.0))

    elapsed = sites["position"] - sites["position"][0]
    u = (1 - np.exp(-0.4 * elapsed)) / 0.4
    r = experience_of(ORDER, np.arange(9) * 10 + 5.0) - experience_of(ORDER, np.array(5.0))
    grid = (np.arange(1500) + 0.5) / 1500 * u[-1]
    integrate = np.clip((u[:, None] - grid) / (grid[1] - grid[0]) + 0.5, 0, 1) * (grid[1] - grid[0])
    slopes = 0.5 * np.exp(-np.abs(grid[:, None] - grid) / persistence)
    mean = 0.2 + 0.7 * integrate @ np.exp(-grid / persistence) + 0.1 * r
    prior = (
        0.8
        + integrate @ slopes @ integrate.T
        + 0.2 * np.minimum.outer(elapsed, elapsed)
        + 0.05 * np.minimum.outer(r, r)
    )
    precision = sites["precision"].astype(float)
    seen, covariance = sites["shift"] / precision, prior + np.diag(0.03 + 1 / precision)

    constant = 0.5 * (np.log(precision / (2 * np.pi)) - precision * seen**2).sum()
    assert log_densities.sum() + constant == pytest.approx(
        multivariate_normal(mean, covariance).logpdf(seen), abs=1e-3
    )
    gain = np.linalg.solve(covariance, prior[-1])
    assert end[[0, 2]] == pytest.approx(
        [mean[-1] + gain @ (seen - mean), prior[-1, -1] - gain @ prior[-1]], abs=1e-4
    )


def test_a_short_sitting_is_one_stop_and_speaks_of_the_whole_ability():
    sites = Site.zeros(5)
    sites["position"] = 0, 120, 240, 50 * DAY, 50 * DAY + 120
    sites["responses"], sites["precision"], sites["shift"], sites["lift"] = 5, 1, 0.5, 0.25
    observations = observations_of(2 * [History(sites, TIME)], 50 * DAY)
    assert observations[["is_first", "precision", "shift"]].tolist() == 2 * [(True, 3, 2.25), (False, 2, 1.5)]
    assert observations["du"] == pytest.approx([0, 1, 0, 1], abs=1e-4)
    assert len(observations_of([History(sites, TIME)], 3600)) == 5


@pytest.mark.parametrize("shape", [np.log, lambda steps: steps / 5000], ids=["logarithm", "line"])
def test_training_steps_count_as_the_runs_show(shape):
    random, steps = np.random.default_rng(0), 1000.0 * np.arange(1, 16)
    truth = random.normal(0, 1, (60, 1)) + random.normal(0.6, 0.1, (60, 1)) * (shape(steps) - shape(1000.0))
    sites = Site.zeros(600).reshape(60, 10)
    sites["position"], sites["responses"], sites["precision"] = steps[:10], 250, 50
    sites["shift"] = 50 * random.normal(truth[:, :10], 50**-0.5)
    trend_posterior = fit_trend_posterior(histories := [History(own, STEP) for own in sites])
    means = [Future(history, trend_posterior).at(steps[-1:]).mean[0] for history in histories]
    assert np.mean(means - truth[:, -1]) == pytest.approx(0, abs=0.1)
