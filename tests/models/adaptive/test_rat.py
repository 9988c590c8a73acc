"""The live RAT set against SciPy's solution of the same objective."""

import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar

from ogive.streams import Engine, Response
from tests.sittings import GRID, bank_of, chances, moments

DIVERSITY = 0.1


def sitting(seed, length, noise=(0.0, 0.0), **settings):
    """A decision, and the negative log likelihood of the answers that led to it."""
    bank, rows = bank_of(length, seed, guess=noise[0], slip=noise[1]), np.arange(length)
    random = np.random.default_rng([seed, 1])
    right = random.random(length) < chances(bank, rows, 0.7 * random.normal(), *noise)
    responses = [Response("s", int(score), item) for item, score in zip(bank.items, right, strict=True)]

    def loss(theta):
        chance = chances(bank, rows, theta, *noise)
        return -np.log(np.where(right, chance, 1 - chance)).sum()

    return Engine(bank, **settings).respond_many(responses)[-1], loss


def curvature_of(loss, at):
    return (loss(at + 1e-3) - 2 * loss(at) + loss(at - 1e-3)) / 1e-6


def rat_set(loss, push, size=5, reach=np.inf):
    """Each estimate is the first minimum downhill from the loss's own, within [-4, 4]."""
    mode, found = minimize_scalar(loss, bounds=(-4, 4), method="bounded").x, []
    for _ in range(size):
        anchor = np.mean(found) if found else 0.0

        def slope(theta, anchor=anchor):
            return (loss(theta + 1e-5) - loss(theta - 1e-5)) / 2e-5 - push * (theta - anchor)

        path = np.linspace(mode, -4 * np.sign(slope(mode)), 100)
        turn = next((n for n, at in enumerate(path) if slope(at) * slope(mode) < 0), None)
        best = path[-1] if turn is None else brentq(slope, path[turn - 1], path[turn])
        found.append(np.clip(best, mode - reach, mode + reach))
    return found


@pytest.mark.parametrize("noise", [(0.0, 0.0), (0.2, 0.05)])
@pytest.mark.parametrize("length", [1, 5, 20, 40])
@pytest.mark.parametrize("seed", range(4))
def test_the_default_set_solves_the_objective_on_the_log_posterior(seed, length, noise):
    decision, likelihood_loss = sitting(seed, length, noise)

    def loss(theta):
        return likelihood_loss(theta) + theta**2 / 2

    curvature = curvature_of(loss, minimize_scalar(loss, bounds=(-4, 4), method="bounded").x)
    expected = rat_set(loss, min(DIVERSITY * length, curvature / 2), reach=2 / np.sqrt(curvature))
    assert decision.estimates == pytest.approx(expected, abs=0.08)
    assert decision.theta == pytest.approx(np.mean(decision.estimates), abs=1e-6)

    mean, sd = moments(-np.array([loss(theta) for theta in GRID]))
    assert decision.se == pytest.approx(np.hypot(sd, mean - decision.theta), rel=0.25)


@pytest.mark.parametrize("length", [20, 60])
@pytest.mark.parametrize("seed", range(4))
def test_the_papers_form_has_no_prior(seed, length):
    decision, loss = sitting(seed, length, rat="paper")
    assert decision.estimates == pytest.approx(rat_set(loss, DIVERSITY * length), abs=0.03)


def test_without_diversity_every_estimate_is_the_mode():
    decision, loss = sitting(0, 20, rat="paper", diversity=0, estimates=3)
    assert decision.estimates == pytest.approx([minimize_scalar(loss).x] * 3, abs=0.01)


def test_the_papers_form_runs_to_its_bound_when_all_answers_are_right():
    responses = [Response("s", 1, str(item)) for item in range(5)]
    assert Engine(bank_of(5), rat="paper").respond_many(responses)[-1].theta == pytest.approx(4)
    assert Engine(bank_of(5)).respond_many(responses)[-1].theta < 2.5
