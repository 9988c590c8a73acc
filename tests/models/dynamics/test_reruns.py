from itertools import product

import numpy as np
import pytest
from scipy.stats import chi2

from benchmarks.alert_worlds import rerun_scores
from ogive.models.dynamics.reruns import Earlier, paired_change


def against_the_rest(runs):
    old = runs[:-1]
    earlier = Earlier(old.mean(axis=0), np.full(runs.shape[1], len(old)), old.var(axis=0) * len(old))
    return paired_change(earlier, runs[-1])


def test_a_few_flips_one_way_are_as_likely_as_so_many_tosses_of_a_coin():
    assert against_the_rest(np.array([np.ones(100), np.arange(100) >= 7], float)).p_value == 0.5**7


@pytest.mark.parametrize(("lost", "gained"), [(150, 86), (3, 9), (7, 1)])
def test_one_earlier_run_gives_mcnemars_test(lost, gained):
    counts = [lost, gained, 794, 570]
    found = against_the_rest(
        np.array([np.repeat([1, 0, 1, 0], counts), np.repeat([0, 1, 1, 0], counts)], float)
    )
    assert 2 * found.p_value == pytest.approx(chi2.sf((lost - gained) ** 2 / (lost + gained), 1))
    assert found.change == pytest.approx((gained - lost) / sum(counts))


def test_the_variance_is_that_of_every_choice_of_the_new_run():
    runs = np.array([[1, 0.5, 1, 0.2], [1, 1, 0, 0.9], [0.8, 0.7, 1, 0.6], [0, 0.1, 0, 0.3]])
    totals = [
        sum(scores[new] - np.delete(scores, new).mean() for scores, new in zip(runs.T, choice, strict=True))
        for choice in product(range(4), repeat=4)
    ]
    assert against_the_rest(runs).z == pytest.approx(totals[-1] / np.std(totals))


def test_equal_runs_show_nothing_and_are_not_certain():
    found = against_the_rest(np.ones((3, 50)))
    assert (found.change, found.z) == (0, 0)
    assert found.se > 0


def test_more_earlier_runs_give_more_power_at_the_same_level():
    random = np.random.default_rng(0)

    def caught(drops):
        return np.mean([against_the_rest(rerun_scores(random, drops)).z < -1.645 for _ in range(1500)])

    assert 0.03 < caught([0] * 5) < 0.065
    assert caught([0] * 4 + [0.03]) > caught([0, 0.03]) + 0.1


def test_a_new_model_that_flips_many_answers_is_no_regression():
    random, alarms = np.random.default_rng(0), []
    for _ in range(1000):
        runs = np.tile(np.arange(400) % 2.0, (5, 1))
        runs[-1] = np.where(random.random(400) < 0.3, 1 - runs[-1], runs[-1])
        alarms.append(against_the_rest(runs).z < -1.645)
    assert np.mean(alarms) < 0.065


def test_the_interval_covers_the_true_drop():
    random = np.random.default_rng(0)
    found = [against_the_rest(rerun_scores(random, [0, 0, 0.04])) for _ in range(500)]
    assert np.mean([abs(each.change + 0.04) < 1.96 * each.se for each in found]) > 0.93
