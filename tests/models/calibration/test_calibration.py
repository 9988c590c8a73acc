"""The fit against a slow, obvious marginal likelihood, and against simulated truth."""

from itertools import product

import numpy as np
import pytest
from scipy.special import expit, logsumexp

from ogive.models.bank import Bank
from ogive.models.calibration import Responses, calibrate, covariance, em


@pytest.fixture(params=["the cheaper nodes", "nodes per subject"])
def both_quadratures(request, monkeypatch):
    if request.param == "nodes per subject":
        monkeypatch.setattr(em, "grid_for", lambda *_: None)


def simulate(seed, subjects, items, *, guess=0.0, slip=0.0, mean=0.0, sd=1.0, a=None, b=None, seen=1.0):
    random = np.random.default_rng(seed)
    a = random.lognormal(0, 0.3, items) if a is None else a
    b = random.normal(size=items) if b is None else b
    theta = random.normal(mean, sd, subjects)
    chance = guess + (1 - guess - slip) * expit(a * (theta[:, None] - b))
    scores = np.where(random.random(chance.shape) < seen, random.random(chance.shape) < chance, np.nan)
    return scores, a, b, theta


def graded_scores(random, theta, slopes, intercepts):
    noisy = theta @ slopes.T + random.logistic(size=(len(theta), len(slopes)))
    return (noisy[:, :, None] + intercepts > 0).sum(axis=2).astype(float)


def distinct(scores):
    return np.unique(np.nan_to_num(scores, nan=-1).astype(int), axis=0, return_counts=True)


def slow_log_likelihood(tally, slopes, intercepts, guess=0.0, slip=0.0, mean=0.0, covariance=None):
    """Every grade's probability on one fine grid for all subjects."""
    dimensions = slopes.shape[1]
    grid = np.array(list(product(np.linspace(-6.5, 6.5, 81 if dimensions == 1 else 21), repeat=dimensions)))
    log_weight = -(grid**2).sum(axis=1) / 2
    theta = mean + (grid if covariance is None else grid @ np.linalg.cholesky(covariance).T)
    guess, slip = (np.nan_to_num(np.broadcast_to(rate, len(slopes))) for rate in (guess, slip))
    patterns, counts = tally
    total = np.tile(log_weight - logsumexp(log_weight), (len(patterns), 1))
    for item, own in enumerate(intercepts):
        curves = expit(theta @ slopes[item] + own[np.isfinite(own), None])
        at_least = [
            np.ones(len(grid)),
            *(guess[item] + (1 - guess[item] - slip[item]) * curves),
            0 * log_weight,
        ]
        by_grade = np.vstack([np.log(-np.diff(at_least, axis=0) + 1e-300), 0 * log_weight])
        total += by_grade[patterns[:, item]]
    return counts @ logsumexp(total, axis=1)


def check_against(function, estimates, errors, fit, rtol=0.01):
    """`function` peaks at the estimates with the fit's value, and its numerical Hessian gives the errors."""
    assert fit.converged
    peak, steps = function(estimates), 1e-3 * np.eye(len(estimates))
    assert fit.log_likelihood == pytest.approx(peak, abs=0.02)
    ups, downs = (np.array([function(estimates + sign * step) for step in steps]) for sign in (1, -1))
    gradient, hessian = (ups - downs) / 2e-3, np.diag(ups + downs - 2 * peak) / 1e-6
    for i, j in zip(*np.triu_indices(len(steps), 1), strict=True):
        both = sum(function(estimates + sign * (steps[i] + steps[j])) - peak for sign in (1, -1)) / 1e-6
        hessian[i, j] = hessian[j, i] = (both - hessian[i, i] - hessian[j, j]) / 2
    inverse = np.linalg.inv(-hessian)
    assert gradient @ inverse @ gradient < 0.05**2
    np.testing.assert_allclose(errors, np.sqrt(inverse.diagonal())[: len(errors)], rtol=rtol)


@pytest.mark.usefixtures("both_quadratures")
def test_2pl_is_the_peak_of_the_obvious_likelihood():
    scores, *_ = simulate(1, 800, 5, seen=0.8)
    fit = calibrate(Responses.from_matrix(scores), prior=False)
    tally = distinct(scores)

    def function(x):
        return slow_log_likelihood(tally, x[:5, None], (-x[:5] * x[5:])[:, None])

    check_against(function, np.r_[fit.items.a, fit.items.b], np.r_[fit.errors.a, fit.errors.b], fit)


@pytest.mark.usefixtures("both_quadratures")
def test_rasch_frees_the_variance():
    scores, *_ = simulate(2, 800, 6, a=1.0, sd=1.6)
    fit = calibrate(Responses.from_matrix(scores), "rasch", prior=False)
    tally = distinct(scores)

    def function(x):
        return slow_log_likelihood(tally, np.ones((6, 1)), -x[:6, None], covariance=x[6:, None])

    check_against(function, np.r_[fit.items.b, fit.covariance[0]], fit.errors.b, fit)
    assert (fit.items.a == 1).all()
    assert fit.covariance[0, 0] ** 0.5 == pytest.approx(1.6, abs=0.2)


@pytest.mark.parametrize("model", ["3pl", "4pl"])
@pytest.mark.usefixtures("both_quadratures")
def test_guess_and_slip_are_at_the_peak_too(model):
    slip = 0.1 if model == "4pl" else 0.0
    a, b = np.full(7, 3.5), np.linspace(-0.9, 0.9, 7)
    scores, *_ = simulate(3, 3000, 7, a=a, b=b, guess=0.2, slip=slip)
    anchors = Bank.of(
        [*"abcdefg"], a=a, b=np.where(np.isin(range(7), [2, 4]), np.nan, b), guess=0.2, slip=slip
    )
    fit = calibrate(Responses.from_matrix(scores), model, prior=False, anchors=anchors)
    names = ["a", "b", "guess", "slip"][: int(model[0])]
    tally = distinct(scores)

    def function(x):
        table = np.array([a, b, np.full(7, 0.2), np.full(7, slip)])
        table[: len(names), [2, 4]] = x[:-2].reshape(-1, 2)
        slopes, intercepts = table[0, :, None], -(table[0] * table[1])[:, None]
        return slow_log_likelihood(tally, slopes, intercepts, *table[2:], x[-2], x[-1:, None])

    estimates, errors = (
        np.ravel([getattr(part, name)[[2, 4]] for name in names]) for part in (fit.items, fit.errors)
    )
    check_against(function, np.r_[estimates, fit.mean, fit.covariance[0]], errors, fit)


@pytest.mark.usefixtures("both_quadratures")
def test_graded_items_beside_a_binary_one():
    random = np.random.default_rng(4)
    intercepts = np.array([[2, 0.5, -1], [1, -1, np.nan], [1.5, 0, -2], [0.3, np.nan, np.nan]])
    scores = graded_scores(
        random, random.normal(size=(700, 1)), np.array([[1.5], [1], [-1.2], [1]]), intercepts
    )
    fit = calibrate(Responses.from_matrix(scores), "graded", prior=False)
    used = np.isfinite(intercepts)
    tally = distinct(scores)

    def function(x):
        places = np.full(used.shape, np.nan)
        places[used] = x[4:]
        return slow_log_likelihood(tally, x[:4, None], -x[:4, None] * places)

    estimates, errors = (
        np.r_[part.a, part.thresholds[:3][used[:3]], part.b[3]] for part in (fit.items, fit.errors)
    )
    check_against(function, estimates, errors, fit)
    assert np.isnan(fit.items.thresholds[3]).all()
    assert fit.flags == [(), (), ("reversed_key",), ()]


def test_skills_are_correlated_dimensions():
    random = np.random.default_rng(5)
    skills = np.array([[1, 0]] * 3 + [[0, 1]] * 3 + [[1, 1]], bool)
    theta = random.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 2000)
    scores = graded_scores(random, theta, 1.2 * skills, random.normal(0, 0.5, (7, 1)))
    fit = calibrate(Responses.from_matrix(scores), skills=skills, prior=False)
    tally = distinct(scores)

    def function(x):
        slopes = np.zeros(skills.shape)
        slopes[skills] = x[:8]
        return slow_log_likelihood(tally, slopes, x[8:15, None], covariance=[[1, x[15]], [x[15], 1]])

    estimates, errors = (
        np.r_[part.slopes[skills], part.intercepts[:, 0]] for part in (fit.items, fit.errors)
    )
    check_against(function, np.r_[estimates, fit.covariance[0, 1]], errors, fit, rtol=0.02)
    assert (fit.items.slopes[~skills] == 0).all()


@pytest.mark.parametrize("dimensions", [2, 5])
def test_exploration_finds_the_clusters(dimensions):
    random = np.random.default_rng(6)
    slopes = np.repeat(np.diag(np.linspace(2, 1.2, dimensions)), 6, axis=0)
    theta = random.normal(size=(800, dimensions))
    scores = graded_scores(random, theta, slopes, random.normal(0, 0.7, (len(slopes), 1)))
    scores[0, 2:] = np.nan
    fit = calibrate(Responses.from_matrix(scores), dimensions=dimensions)
    order = fit.items.slopes.reshape(dimensions, 6, dimensions).mean(axis=1).argmax(axis=1)
    assert fit.converged
    assert 0.7 < np.std((fit.items.slopes[:, order] - slopes) / fit.errors.slopes[:, order]) < 1.3
    assert (fit.items.a > 0).all()
    # The first subject gave two answers.
    assert np.abs(fit.theta[0]).max() < 2
    assert 0.5 < fit.theta_se[0].min() < fit.theta_se[0].max() < 1.05


@pytest.mark.usefixtures("both_quadratures")
def test_a_count_is_as_many_answers():
    random = np.random.default_rng(7)
    right = random.binomial(4, expit(random.normal(size=(300, 1)) - random.normal(size=6)))
    subject, item = np.indices(right.shape).reshape(2, -1)
    counted = calibrate(Responses.of(subject, item, right.ravel() / 4, weight=4), prior=False)
    singly = (right[:, :, None] > np.arange(4)).reshape(300, -1)
    slopes, intercepts = (
        np.repeat(part, 4, axis=0) for part in (counted.items.slopes, counted.items.intercepts)
    )
    assert counted.log_likelihood == pytest.approx(
        slow_log_likelihood(distinct(singly * 1.0), slopes, intercepts), abs=0.01
    )


@pytest.mark.parametrize(
    ("subjects", "items", "seen", "method"), [(600, 20, 1, "exact"), (1000, 700, 0.3, "by item")]
)
def test_intervals_cover_the_truth(subjects, items, seen, method):
    covered = []
    for seed in range(30 if method == "exact" else 4):
        scores, a, b, _ = simulate(seed, subjects, items, seen=seen)
        fit = calibrate(Responses.from_matrix(scores))
        covered.append(
            [abs(fit.items.a - a) < 1.96 * fit.errors.a, abs(fit.items.b - b) < 1.96 * fit.errors.b]
        )
    assert fit.error_method == method
    np.testing.assert_allclose(np.mean(covered, axis=(0, 2)), 0.955, atol=0.025)


@pytest.mark.parametrize(("model", "anchored"), [("2pl", 0), ("rasch", 0), ("graded", 0), ("2pl", 5)])
def test_errors_by_item_are_near_the_exact_ones(model, anchored, monkeypatch):
    random = np.random.default_rng(8)
    a, b = random.lognormal(0, 0.3, 40), random.normal(size=40)
    intercepts = -(a * b)[:, None] + ([1, 0, -1] if model == "graded" else 0)
    responses = Responses.from_matrix(
        graded_scores(random, random.normal(size=(800, 1)), a[:, None], intercepts)
    )
    anchors = Bank.of(range(40), a=a, b=np.where(np.arange(40) < anchored, b, np.nan)) if anchored else None
    exact = calibrate(responses, model, anchors=anchors).errors
    monkeypatch.setattr(covariance, "MOST_EXACT_PARAMETERS", 0)
    rough = calibrate(responses, model, anchors=anchors)
    assert rough.error_method == "by item"
    np.testing.assert_allclose([rough.errors.a, rough.errors.b], [exact.a, exact.b], rtol=0.1)


@pytest.mark.parametrize(
    ("model", "mean", "sd"), [("2pl", 1.0, 0.7), ("2pl", -6.0, 3.0), ("rasch", 2.0, 1.5)]
)
def test_anchors_keep_the_old_scale(model, mean, sd):
    random = np.random.default_rng(9)
    a = np.ones(60) if model == "rasch" else random.lognormal(0, 0.3, 60) / sd
    b = random.normal(mean, sd, 60)
    scores, *_ = simulate(10, 3000, 60, a=a, b=b, mean=mean, sd=sd)
    anchors = Bank.of(range(60), a=a, b=np.where(np.arange(60) < 6, b, np.nan))
    fit = calibrate(Responses.from_matrix(scores), model, anchors=anchors)
    assert fit.converged and fit.rounds < 30
    assert (fit.items.a[:6] == a[:6]).all() and (fit.items.b[:6] == b[:6]).all()
    assert (fit.mean[0], fit.covariance[0, 0] ** 0.5) == pytest.approx((mean, sd), abs=0.08 * sd)
    assert np.sqrt(np.mean(((fit.items.b - b) / fit.errors.b)[6:] ** 2)) < 1.5


def test_few_subjects_with_very_many_answers():
    scores, _, _, theta = simulate(11, 12, 8000)
    fit = calibrate(Responses.from_matrix(scores))
    assert fit.converged
    assert np.isfinite([fit.items.a, fit.items.b, fit.errors.a, fit.errors.b]).all()
    assert np.corrcoef(fit.theta[:, 0], theta)[0, 1] > 0.995
    chance = expit(fit.items.a * (fit.theta - fit.items.b))
    information = (fit.items.a**2 * chance * (1 - chance)).sum(axis=1)
    np.testing.assert_allclose(fit.theta_se[:, 0], (1 + information) ** -0.5, rtol=0.01)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_few_subjects_in_several_dimensions(dimensions):
    scores, *_ = simulate(15, 12, 1500, sd=1.5)
    fit = calibrate(Responses.from_matrix(scores), dimensions=dimensions, most_rounds=150)
    assert np.abs(fit.items.slopes).max() < 6
    assert np.isfinite([fit.theta, fit.theta_se]).all()


@pytest.mark.parametrize("prior", [True, False])
@pytest.mark.parametrize("model", ["rasch", "2pl", "3pl"])
def test_constant_items_stay_finite(model, prior):
    scores, *_ = simulate(12, 300, 10)
    scores[:, 0], scores[:, 1], scores[:, 2] = 1, 0, np.nan
    fit = calibrate(Responses.from_matrix(scores), model, prior=prior, most_rounds=60)
    assert fit.flags[:3] == [("all_right",), ("all_wrong",), ("unanswered",)]
    assert fit.items.intercepts[0, 0] > 4 and fit.items.intercepts[1, 0] < -4
    assert np.abs(fit.items.b).max() < (10 if prior else 1000)


@pytest.mark.parametrize("model", ["rasch", "2pl", "3pl"])
def test_a_reversed_key_is_flagged_and_the_ranking_holds(model):
    scores, *_ = simulate(13, 600, 20, a=1.3)
    sound = calibrate(Responses.from_matrix(scores), model)
    scores[:, [0, 7]] = 1 - scores[:, [0, 7]]
    fit = calibrate(Responses.from_matrix(scores), model)
    assert [item for item, flags in enumerate(fit.flags) if flags] == [0, 7]
    assert fit.flags[0] == fit.flags[7] == ("reversed_key",)
    assert fit.items.a[[0, 7]].max() < -0.7
    assert np.corrcoef(fit.theta[:, 0], sound.theta[:, 0])[0, 1] > 0.995


@pytest.mark.parametrize("model", ["3pl", "4pl"])
def test_the_reversed_key_of_an_easy_item_is_not_taken_for_guessing(model):
    random = np.random.default_rng(16)
    logits = random.normal(size=(600, 1)) - np.r_[-2.0, np.linspace(-1.5, 1.5, 14)]
    scores = (random.logistic(size=logits.shape) < logits).astype(float)
    scores[:, 0] = 1 - scores[:, 0]
    assert calibrate(Responses.from_matrix(scores), model).flags == [("reversed_key",)] + [()] * 14


@pytest.mark.parametrize("prior", [True, False])
def test_grades_that_nobody_got_keep_ordered_thresholds(prior):
    random = np.random.default_rng(14)
    scores = graded_scores(random, random.normal(size=(400, 1)), np.ones((5, 1)), np.tile([1, -1], (5, 1)))
    subject, item = np.indices(scores.shape).reshape(2, -1)
    spread_out = np.array([2, 3, 6])[scores.astype(int).ravel()] / 8
    fit = calibrate(Responses.of(subject, item, spread_out, top_grade=8), "graded", prior=prior)
    assert fit.converged
    assert fit.items.thresholds.shape == (5, 8) and (np.diff(fit.items.thresholds) > 0).all()
    compact = calibrate(Responses.from_matrix(scores), "graded", prior=prior)
    np.testing.assert_allclose(fit.items.a, compact.items.a, atol=0.1 if prior else 0.005)


@pytest.mark.parametrize("seed", range(40))
def test_any_small_table_gives_a_usable_bank(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(2, 9, 2)
    scores = random.integers(0, random.integers(1, 5), shape).astype(float)
    scores[1:, 1:][random.random(shape - 1) < 0.3] = np.nan
    model = ["rasch", "2pl", "3pl", "4pl", "graded"][seed % 5]
    dimensions = 2 if seed % 3 == 0 and model != "rasch" else 1
    fit = calibrate(
        Responses.from_matrix(scores), model, prior=seed % 2 == 0, dimensions=dimensions, most_rounds=100
    )
    assert np.abs(fit.items.a).max() < 100 and np.abs(fit.items.b).max() < 1000
    assert np.isfinite([fit.theta, fit.theta_se]).all() and fit.log_likelihood < 1e-3


TWO_BY_TWO = Responses.from_matrix([[0, 1], [1, 1]])


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda: Responses.of([0, 1], [0, 0], [1, np.nan]), r"`score\[1\]` is nan"),
        (lambda: Responses.of([0, -1], [0, 0], [1, 1]), r"`subject\[1\]` is -1"),
        (lambda: Responses.from_matrix([[np.nan]]), "no responses"),
        (lambda: calibrate(TWO_BY_TWO, "5pl"), "not one of"),
        (lambda: calibrate(TWO_BY_TWO, dimensions=3), "3 dimensions"),
        (lambda: calibrate(TWO_BY_TWO, dimensions=-1), "-1 dimensions"),
        (lambda: calibrate(TWO_BY_TWO, "rasch", dimensions=2), "single dimension"),
        (lambda: calibrate(TWO_BY_TWO, skills=[[1, 1], [0, 0]]), "item 1 has no skill"),
        (lambda: calibrate(TWO_BY_TWO, anchors=Bank.of(["x", "y"])), "nothing links"),
        (lambda: calibrate(Responses.from_matrix([[0, 1]])), "one subject"),
    ],
)
def test_refusals_name_the_cause(request_, message):
    with pytest.raises(ValueError, match=message):
        request_()
