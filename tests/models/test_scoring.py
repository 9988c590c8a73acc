import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from ogive.models.scoring import PredictionScore


def test_auc_and_log_loss_over_several_batches_are_the_plain_ones():
    random, score = np.random.default_rng(0), PredictionScore()
    expected = random.random(200_000)
    right = random.random(200_000) < expected
    for part in np.array_split(np.arange(200_000), 5):
        score.add(expected[part], right[part])
    wins = mannwhitneyu(expected[right], expected[~right]).statistic
    assert score.auc == pytest.approx(wins / right.sum() / (~right).sum(), abs=1e-4)
    assert score.log_loss == pytest.approx(-np.log(np.where(right, expected, 1 - expected)).mean())


def test_answers_that_are_all_alike_have_no_auc():
    score = PredictionScore()
    score.add(np.array([0.0, 1.0]), np.array([True, True]))
    assert score.auc is None
    assert np.isfinite(score.log_loss)
