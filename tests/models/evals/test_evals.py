"""The gate's rates against simulated truth, and the predictor against its obvious form."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom, t

from ogive.models.bank import Bank
from ogive.models.evals import gate
from ogive.models.evals.ability import Curves, ability
from ogive.models.evals.prediction import Predictor
from ogive.models.evals.rehearsal import fit, rehearse


def curves_of(count, seed=0):
    random = np.random.default_rng(seed)
    return Curves.of(Bank.of([""] * count, a=random.lognormal(0.3, 0.3, count), b=random.normal(size=count)))


def rerun(random, items, drop=0.0):
    chance = random.choice([0.5, 1.0, 0.0], items, p=[0.12, 0.64, 0.24])
    lost = (chance == 1) & (random.random(items) < drop / 0.64)
    return (random.random((2, items)) < [chance, chance - lost]).astype(float)


def findings_of(old, new, skills=0, margin=0.0):
    parts = [gate.paired(old[first::skills], new[first::skills]) for first in range(skills)]
    return gate.judge(gate.paired(old, new), parts, 0.05, margin)


def fails(findings):
    return any(finding.verdict == "regression" for finding in findings)


@pytest.mark.parametrize(("skills", "margin"), [(0, 0.0), (10, 0.0), (5, 0.03)])
def test_the_false_alarm_rate_holds(skills, margin):
    random = np.random.default_rng(1)
    failures = sum(fails(findings_of(*rerun(random, 1000, margin), skills, margin)) for _ in range(1500))
    assert 30 < failures < binom.ppf(0.99, 1500, 0.05)


def test_whatever_fails_mcnemars_exact_test_fails_the_gate():
    for down in range(40):
        for up in range(down):
            old, new = np.repeat([[1.0, 0, 1], [0, 1, 1]], [down, up, 100], axis=1)
            if binom.cdf(up, down + up, 0.5) <= 0.05:
                assert fails(findings_of(old, new))
            elif down < 5:
                assert not fails(findings_of(old, new))


def test_the_smallest_drop_is_caught_four_times_in_five():
    random = np.random.default_rng(2)
    drop = np.mean([findings_of(*rerun(random, 500))[0].smallest_drop for _ in range(100)])
    assert 0.73 < np.mean([fails(findings_of(*rerun(random, 500, drop))) for _ in range(1000)]) < 0.87


def test_parts_too_small_to_fail_cost_the_others_nothing():
    old, new = rerun(np.random.default_rng(3), 500, 0.05)
    overall, large, tiny = (gate.paired(old[:count], new[:count]) for count in (500, 200, 2))
    assert gate.judge(overall, [large, *[tiny] * 100], 0.05, 0)[:2] == gate.judge(overall, [large], 0.05, 0)


@pytest.mark.parametrize("shared", [0, 150])
def test_harder_items_are_no_regression_and_a_real_drop_is(shared):
    random, curves = np.random.default_rng(4), curves_of(400 - shared)
    curves = curves.of_items(np.argsort(curves.cuts[:, 0]))

    def failure_rate(drop):
        failures = 0
        for _ in range(200):
            old, new = (random.random(400 - shared) < curves.at(np.array([0.3, 0.3 - drop]))).astype(float)
            old[200:], new[:-200] = np.nan, np.nan
            failures += fails(gate.judge(gate.linked(curves, old, new), [], 0.05, 0))
        return failures / 200

    assert failure_rate(0) < 0.09
    assert failure_rate(0.7) > 0.9


@pytest.mark.parametrize(("count", "theta"), [(1, 0.0), (30, 1.0), (30, 9.0), (3000, -2.0)])
def test_ability_is_the_posterior_on_a_fine_grid(count, theta):
    curves = curves_of(count)
    scores = (np.random.default_rng(5).random(count) < curves.at(np.array([theta]))[0]).astype(float)
    grid = np.linspace(-30, 30, 3001)
    logits = curves.a * (grid[:, None] - curves.cuts[:, 0]) * (2 * scores - 1)
    log_density = t.logpdf(grid, 4) - np.logaddexp(0, -logits).sum(axis=1)
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, weights=weights)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    assert ability(curves, scores) == pytest.approx((mean, sd), abs=0.06 * sd)


def test_a_graded_items_curve_is_its_expected_share():
    bank = Bank.of(["graded", "plain"], a=2.0, b=0.5, guess=[0, 0.2], thresholds=[[-1, 1], [np.nan] * 2])
    expected = [(expit(2 * 1.3) + expit(2 * -0.7)) / 2, 0.2 + 0.8 * expit(2 * -0.2)]
    assert Curves.of(bank).at(np.array([0.3]))[0] == pytest.approx(expected)


def test_choice_and_prediction_match_dense_gaussian_conditioning():
    random = np.random.default_rng(6)
    residuals = random.normal(size=(30, 1)) * random.normal(size=40) + random.normal(size=(30, 40))
    predictor = Predictor(curves_of(40), random.normal(size=30), 0.3 * residuals)
    scores = np.r_[random.integers(2, size=8), np.full(32, np.nan)]
    prediction = predictor.predict(scores)
    mean, factors, noise = predictor._near(prediction.ability)
    covariance = factors.T @ factors + np.diag(noise)

    def weights(known):
        return np.linalg.solve(covariance[np.ix_(known, known)], covariance[known].sum(axis=1))

    def variance(known):
        return covariance.sum() - covariance[known].sum(axis=1) @ weights(known)

    known = list(range(8))
    assert 40 * prediction.score == pytest.approx(mean.sum() + weights(known) @ (scores - mean)[known])
    assert (40 * prediction.se) ** 2 == pytest.approx(variance(known))
    for item in predictor.choose(scores, 6):
        least = min(variance([*known, other]) for other in range(40) if other not in known)
        known.append(item)
        assert variance(known) == pytest.approx(least, rel=1e-3)


def test_items_that_tie_are_taken_from_all_over_the_file():
    chosen = Predictor(Curves.of(Bank.of([""] * 1000, b=0.0))).choose(np.full(1000, np.nan), 40)
    assert {item // 250 for item in chosen} == {0, 1, 2, 3}


def test_a_far_weaker_model_is_credited_less_with_items_whose_curves_look_flat():
    """Half the items rise at low abilities to 80%, where all the earlier runs find them."""
    random = np.random.default_rng(7)

    def runs(thetas):
        levelled = 0.8 * expit(1.5 * (thetas[:, None] - np.full(100, -3.0)))
        ordinary = expit(1.5 * (thetas[:, None] - np.linspace(-4, 2, 100)))
        return (random.random((len(thetas), 200)) < np.hstack([levelled, ordinary])).astype(float)

    curves = fit(runs(random.normal(size=80))).curves
    weak = runs(np.full(30, -3.5))

    def bias(curves):
        return np.mean([each.score for each in rehearse(Predictor(curves), weak, 50, 50)]) - weak.mean()

    assert abs(bias(curves)) < bias(curves._replace(known_range=(-np.inf, np.inf))) - 0.01


def test_beyond_the_known_abilities_a_logit_goes_on_at_the_outer_slope():
    curves = Curves.of(Bank.of(["q"], a=0.1, b=-10.0))._replace(known_range=(-1, 1), outer_slope=2.0)
    assert curves.at(np.array([-2.0, 0.0, 1.5]))[:, 0] == pytest.approx(expit([-1.1, 1.0, 2.1]))
