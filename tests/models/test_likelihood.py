"""Moment matching against quadrature of the likelihoods as the textbooks write them."""

import itertools

import numpy as np
import pytest
from scipy.special import expit

from ogive.models.items import Item, Noise, expected_share, trial_of
from ogive.models.likelihood import COUNT, FRACTION, GRADE, Gaussian, Trial, fisher_information, tilt, updated
from tests.sittings import GRID, moments

BELIEFS = [Gaussian(*pair) for pair in itertools.product([-1.5, 0.0, 0.8], [0.05, 0.4, 1.0])]
CUTS = [-1.2, 0.1, 1.1]


def item_with(guess=0.0, slip=0.0, cuts=()):
    item = Item.zeros(1).view(np.recarray)[0]
    item.guess, item.slip, item.cut_count = guess, slip, len(cuts)
    item.cuts[: len(cuts)] = cuts
    return item


def trial(item, points, out_of, kind=GRADE):
    return trial_of(item, Noise.zeros(1).view(np.recarray)[0], points, out_of, kind)


def assert_matches(found, likelihood, tolerance):
    """Errors are counted in the true posterior's standard deviations."""
    for belief in BELIEFS:
        mean, sd = moments(np.log(likelihood + 1e-300) - (GRID - belief.mean) ** 2 / (2 * belief.variance))
        posterior = updated(belief, tilt(found, belief))
        assert posterior.mean == pytest.approx(mean, abs=tolerance * sd), belief
        assert np.sqrt(posterior.variance) == pytest.approx(sd, rel=tolerance), belief


@pytest.mark.parametrize("score", [0, 1])
@pytest.mark.parametrize(
    ("a", "b", "guess", "slip"),
    [(1, 0.3, 0, 0), (1.8, -0.5, 0, 0), (-1.2, 0.2, 0, 0), (1.5, 0.4, 0.25, 0), (1.5, -0.2, 0.2, 0.08)],
    ids=["rasch", "2pl", "negative", "3pl", "4pl"],
)
def test_right_and_wrong(a, b, guess, slip, score):
    right = guess + (1 - guess - slip) * expit(a * (GRID - b))
    found = trial(item_with(guess, slip), score, 1)._replace(slope=a, intercept=-a * b)
    assert_matches(found, right if score else 1 - right, 0.13)


@pytest.mark.parametrize("grade", range(4))
def test_grades(grade):
    at_least = [np.ones_like(GRID), *(expit(GRID - cut) for cut in CUTS), np.zeros_like(GRID)]
    assert_matches(trial(item_with(cuts=CUTS), grade, 3), at_least[grade] - at_least[grade + 1], 0.08)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.75])
def test_fractions(share):
    likelihood = expit(GRID) ** share * expit(-GRID) ** (1 - share)
    assert_matches(trial(item_with(), share, 1, FRACTION), likelihood, 0.08)


@pytest.mark.parametrize(("right", "asked"), [(1, 2), (0, 5), (7, 10), (20, 20), (130, 500)])
def test_counts(right, asked):
    likelihood = expit(GRID) ** right * expit(-GRID) ** (asked - right)
    assert_matches(trial(item_with(), right, asked, COUNT), likelihood, 0.17)


@pytest.mark.parametrize("belief", BELIEFS)
def test_the_expected_score_and_the_evidence_are_the_integral(belief):
    weights = np.exp(-((GRID - belief.mean) ** 2) / (2 * belief.variance))
    noise = Noise.zeros(1).view(np.recarray)[0]
    right = np.average(0.2 + 0.7 * expit(GRID), weights=weights)
    grade = np.average(sum(expit(GRID - cut) for cut in CUTS) / 3, weights=weights)
    assert expected_share(item_with(0.2, 0.1), noise, belief) == pytest.approx(right, abs=0.006)
    assert expected_share(item_with(cuts=CUTS), noise, belief) == pytest.approx(grade, abs=0.006)
    evidence = tilt(Trial(1, 0, 0, 0.2, 0.1, 1, 0), belief).log_evidence
    assert np.exp(evidence) == pytest.approx(right, abs=0.006)


def test_fisher_information_is_the_squared_rise_over_the_variance():
    right = 0.2 + 0.7 * expit(1.7 * (GRID - 0.4))
    found = [fisher_information(1.7, 0.4, 0.2, 0.1, theta) for theta in GRID]
    assert found == pytest.approx(np.gradient(right, GRID) ** 2 / (right * (1 - right)), abs=1e-4)
