import math

import numpy as np
import pytest
from numba import njit
from scipy.special import expit
from scipy.stats import norm

from ogive.models.dynamics.detector import (
    DOWN,
    SHIFTS,
    SIZES,
    UP,
    WEIGHTS,
    ChangeDetector,
    change_in,
    find_ratios,
    observe,
)
from ogive.models.dynamics.mix import usual
from ogive.models.dynamics.versions import log_odds_of
from ogive.models.likelihood import Gaussian, Trial

MOVES = np.concatenate([np.negative(SIZES), SIZES])


def ratios_of(trial, baseline, weight=1.0, as_bet=False):
    ratios = np.empty(SHIFTS)
    find_ratios(ratios, trial, baseline, weight, as_bet)
    return ratios


@pytest.mark.parametrize(("guess", "slip"), [(0.0, 0.0), (0.25, 0.05)])
@pytest.mark.parametrize("score", [0.0, 0.3, 1.0])
def test_ratios_are_those_of_the_likelihood(guess, slip, score):
    def chance(ability):
        return guess + (1 - guess - slip) * expit(1.7 * ability - 0.4)

    here, moved = chance(0.6), chance(0.6 + MOVES)
    passed, failed = moved / here, (1 - moved) / (1 - here)
    expected, bet = passed**score * failed ** (1 - score), score * passed + (1 - score) * failed
    trial = Trial(1.7, -0.4, 0.0, guess, slip, score, 1 - score)
    assert ratios_of(trial, Gaussian(0.6, 0.0)) == pytest.approx(expected)
    assert ratios_of(trial, Gaussian(0.6, 0.0), 0.5) == pytest.approx(np.sqrt(expected))
    assert ratios_of(trial, Gaussian(0.6, 0.0), as_bet=True) == pytest.approx(bet)


def test_ratios_of_a_middle_grade_follow_the_graded_model():
    def chance(ability):
        return expit(1.2 * ability + 0.5) - expit(1.2 * ability - 1.0)

    found = ratios_of(Trial(1.2, 0.5, 1.5, 0.0, 0.0, 1.0, 1.0), Gaussian(0.3, 1e-6))
    assert found == pytest.approx(chance(0.3 + MOVES) / chance(0.3), rel=1e-3)


@njit
def feed(detectors, ratios):
    for turn in range(len(ratios)):
        observe(detectors[0], ratios[turn], turn + 1)


def test_the_recursion_equals_the_sum_over_every_onset():
    ratios = np.random.default_rng(0).lognormal(0, 0.1, (900, SHIFTS))
    feed(detectors := ChangeDetector.zeros(1), ratios)
    hazards = 1 / (np.maximum(np.arange(900), 550) * math.log(10))
    by_onset = hazards[:, None] * np.tile(WEIGHTS, 2) * np.cumprod(ratios[::-1], axis=0)[::-1]
    assert detectors["odds"][0] == pytest.approx(by_onset.sum(axis=0), rel=1e-3)
    assert detectors["ages"][0] == pytest.approx(
        np.arange(900)[::-1] @ by_onset / by_onset.sum(axis=0), rel=1e-3
    )


def test_the_prior_odds_grow_by_one_with_each_tenfold_growth():
    totals = []
    for responses in (2000, 20_000, 200_000):
        feed(detectors := ChangeDetector.zeros(1), np.ones((responses, SHIFTS)))
        totals.append(detectors["odds"][0, : len(SIZES)].sum())
    assert totals == pytest.approx([1, 2, 3], abs=0.02)


def test_a_change_is_the_posterior_of_its_own_direction():
    odds, ages = np.array([0, 30, 10, 0, 0, 0, 0, 0, 2, 0.0]), np.array([0, 99, 19, 0, 0, 0, 0, 0, 4, 0.0])
    down, up = change_in(odds, ages, DOWN), change_in(odds, ages, UP)
    assert (down.size, down.age, down.odds) == pytest.approx((-0.625, 80, 40))
    assert (up.size, up.age) == pytest.approx((2, 5))


def test_a_canarys_odds_are_a_ratio_of_two_normal_densities():
    expected = norm.logpdf(-0.4, scale=math.hypot(0.1, 0.5)) - norm.logpdf(-0.4, scale=0.1)
    assert log_odds_of(Gaussian(-0.4, 0.01)) == pytest.approx(expected)


def test_scatter_is_slow_to_rise_and_quick_to_fall():
    assert usual(1.0, 3.0, 1000) == pytest.approx(1.002)
    assert usual(3.0, 1.0, 1000) == pytest.approx(2.98)
