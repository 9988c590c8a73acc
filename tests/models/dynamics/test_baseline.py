from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from ogive.models.dynamics.baseline import learn_error_rate, set_error_rate


def test_the_error_rate_is_the_mean_of_the_beta_posterior():
    log_odds = SimpleNamespace(mean=0.0, variance=0.0)
    set_error_rate(log_odds, 0.1, 10.0)
    errors = np.random.default_rng(0).random(500) < 0.03
    for is_error in errors.tolist():
        learn_error_rate(log_odds, is_error)
    assert expit(-log_odds.mean) == pytest.approx((1 + errors.sum()) / 510, rel=1e-3)
