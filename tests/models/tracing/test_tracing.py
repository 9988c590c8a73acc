"""Each trajectory model against a slow, obvious form or simulated truth."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import norm

from benchmarks import tracing_worlds as worlds
from ogive.models.scoring import log_losses
from ogive.models.tracing import NO_SKILL, TracingLog, metrics
from ogive.models.tracing.bkt import BKT, ForgettingBKT, Rates
from ogive.models.tracing.changepoint import Changepoint
from ogive.models.tracing.elo import Elo
from ogive.models.tracing.gp import AbilityProcess, GaussianProcess, Sites
from ogive.models.tracing.growth import LinearGrowth
from ogive.models.tracing.recurrent import Recurrent
from ogive.models.tracing.search import sample_of
from ogive.models.tracing.walk import RandomWalk
from ogive.streams.tracing import prepare

KNOWN_ITEMS = {"intercept": 0.3, "item_variance": 0.0, "skill_variance": 0.0, "level_variance": 0.8}
CLOCK = np.array([0, 0, 0.5, 1, 4, 4, 4.1, 9, 20, 21, 22, 60])
SCORES = np.array([0, 1, 0, 0.25, 1, 1, 0, 1, 1, 0.5, 1, 0])


def history(score, clock=None, skills=None):
    zeros = np.zeros(len(score), int)
    clock = np.arange(len(score), dtype=float) if clock is None else clock
    return TracingLog(
        zeros, zeros, zeros[:, None] if skills is None else skills, np.array(score, float), clock
    )


def drawn(world, *shape, **options):
    return prepare(world(np.random.default_rng(0), shape, **options), with_filter=False).log


def dense_filter(mean, covariance):
    """Moment matching on the joint Gaussian of the abilities at all times."""
    mean, covariance, expected = mean.copy(), covariance.copy(), []
    for t, score in enumerate(SCORES):
        kappa = (1 + np.pi / 8 * covariance[t, t]) ** -0.5
        expected.append(chance := expit(kappa * (mean[t] + KNOWN_ITEMS["intercept"])))
        mean += covariance[t] * kappa * (score - chance)
        covariance -= np.outer(covariance[t], covariance[t]) * kappa**2 * chance * (1 - chance)
    return expected


def test_the_walk_is_a_brownian_motion():
    found = RandomWalk(**KNOWN_ITEMS, wander=0.1).predict(history(SCORES, CLOCK)).expected
    assert found == pytest.approx(dense_filter(0 * CLOCK, 0.8 + 0.1 * np.minimum.outer(CLOCK, CLOCK)))


def test_growth_is_a_line_with_a_gaussian_slope():
    found = LinearGrowth(**KNOWN_ITEMS, growth=2, growth_variance=0.5, span=60).predict(
        history(SCORES, CLOCK)
    )
    assert found.expected == pytest.approx(
        dense_filter(CLOCK / 30, 0.8 + 0.5 * np.outer(CLOCK, CLOCK) / 3600)
    )


def test_the_gp_predicts_with_the_kernel_that_gpytorch_learns():
    model, clock = GaussianProcess(**KNOWN_ITEMS, curve_variance=1.5, length_scale=7.0), torch.tensor(CLOCK)
    process = AbilityProcess(Sites(clock, 0 * clock, 1 + 0 * clock), model, span=10.0)
    covariance = process.forward(*process.train_inputs).covariance_matrix.detach().numpy()
    found = model.predict(history(SCORES, CLOCK)).expected
    assert found == pytest.approx(dense_filter(0 * CLOCK, covariance), abs=1e-5)


def test_changepoints_agree_with_a_filter_on_a_grid():
    scores = np.random.default_rng(0).random(120) < np.repeat([0.3, 0.9, 0.5], 40)
    grid = np.linspace(-12, 12, 481)
    jump = norm.pdf(grid[:, None] - grid, 0.5, 1.5) * (grid[1] - grid[0])
    belief, expected = norm.pdf(grid, 0, 0.8**0.5), []
    for score in scores:
        belief /= belief.sum()
        expected.append(belief @ expit(grid + 0.3))
        belief *= expit(grid + 0.3) if score else expit(-grid - 0.3)
        belief = 0.98 * belief + 0.02 * jump @ belief
    found = (
        Changepoint(**KNOWN_ITEMS, rate=0.02, jump=0.5, jump_variance=2.25).predict(history(scores)).expected
    )
    assert np.abs(found - expected).mean() < 0.015  # the logistic-normal integral is an approximation


def test_the_evidence_of_a_steady_subject_is_the_integral_over_ability():
    scores, grid = np.array([1, 1, 0, 1, 1, 1, 0, 1.0]), np.linspace(-8, 8, 801)
    integral = np.trapezoid(
        expit(grid + 0.3) ** 6 * expit(-grid - 0.3) ** 2 * norm.pdf(grid, 0, 0.8**0.5), grid
    )
    expected = RandomWalk(**KNOWN_ITEMS, wander=0.0).predict(history(scores)).expected
    assert metrics.log_evidence(expected, scores, 0) == pytest.approx(np.log(integral), abs=0.05)
    assert metrics.log_evidence(expected, scores, 2) == pytest.approx(np.log(integral / 8), abs=0.05)


def test_elo_moves_subject_and_item_by_shrinking_steps():
    found = Elo(0.0, subject_step=1, subject_decay=1, item_step=0.4, item_decay=3).predict(history([1, 0, 1]))
    second = expit(0.5 + 0.2)
    assert found.expected == pytest.approx([0.5, second, expit(0.7 - (1 / 2 + 0.4 / 4) * second)])


def test_bkt_sums_over_every_path_of_knowing():
    prior, learn, forget, guess, slip = rates = (0.3, 0.2, 0.1, 0.25, 0.05)
    scores, total = [0, 1, 0.5, 1, 0, 1], 0.0
    for path in product((0, 1), repeat=len(scores)):
        knows = np.array([prior, *np.where(path[:-1], 1 - forget, learn)])
        right = np.where(path, 1 - slip, guess)
        total += np.prod(
            np.where(path, knows, 1 - knows) * right**scores * (1 - right) ** (1 - np.array(scores))
        )
    expected = BKT(np.array([rates], Rates.dtype), np.array([6])).predict(history(scores)).expected
    # Partial credit is weighed inside the sum over paths, and so is not the log loss of the mixture.
    known = (expected - guess) / (1 - slip - guess)
    either = [
        chance ** np.array(scores) * (1 - chance) ** (1 - np.array(scores)) for chance in (1 - slip, guess)
    ]
    assert np.prod(known * either[0] + (1 - known) * either[1]) == pytest.approx(total)


def test_bkt_predicts_the_mean_of_a_responses_skills():
    model = BKT(np.array([(0.5, 0, 0, 0.2, 0.2), (0.5, 0, 0, 0.4, 0)], Rates.dtype), np.array([1, 1]))
    expected = model.predict(history([0, 1], skills=np.array([[0, 1], [1, NO_SKILL]]))).expected
    assert expected == pytest.approx([(0.5 + 0.7) / 2, 0.4])


@pytest.mark.parametrize(
    ("model", "forget"), [(BKT, 0.0), (ForgettingBKT, 0.05)], ids=["plain", "forgetting"]
)
def test_bkt_recovers_its_rates(model, forget):
    found = {"forget": 0.0} | model.fit(drawn(worlds.bkt, 800, 60, forget=forget)).parameters
    assert found == pytest.approx(
        {"prior": 0.3, "learn": 0.1, "forget": forget, "guess": 0.2, "slip": 0.1}, abs=0.025
    )


@pytest.mark.parametrize(
    ("model", "world", "truth"),
    [
        (RandomWalk, worlds.walk, {"wander": 0.15**2, "level_variance": 1}),
        (LinearGrowth, worlds.growth, {"growth": 1.5 / 99, "growth_variance": 1 / 99**2}),
        (GaussianProcess, worlds.gp, {"length_scale": 20, "curve_variance": 1}),
        (Changepoint, worlds.changepoint, {"rate": 0.01, "jump_variance": 4}),
        (Elo, worlds.elo, {"subject_step": 0.8}),
    ],
    ids=["walk", "growth", "gp", "changepoint", "elo"],
)
def test_parameters_are_recovered(model, world, truth):
    found = model.fit(drawn(world, 300, 100)).parameters
    assert {name: found[name] for name in truth} == pytest.approx(truth, rel=0.35)


def test_the_gru_learns_what_only_a_memory_could():
    """Each answer repeats the one three before it, nine times in ten."""
    random = np.random.default_rng(0)
    flips = random.random((400, 16, 3)) < 0.1
    right = ((random.integers(2, size=(400, 1, 3)) + flips.cumsum(axis=1)) % 2).reshape(400, -1)
    data = prepare(worlds.table_of(np.zeros_like(right), right), with_filter=False)
    expected = Recurrent.fit(data.log[: data.training]).predict(data.log).expected
    assert (
        log_losses(expected, data.log.score)[data.training :].mean() < 0.5
    )  # chance is 0.69, and the best 0.35


def test_a_sample_is_bounded_and_spans_long_histories():
    sample = sample_of(history(np.zeros(200_000)), seed=0)
    assert len(sample) == 60_000
    assert sample.clock[-1] > 199_000
    assert (sample.rows.gap[1:] > 0).all()


def test_measures_equal_their_definitions():
    random = np.random.default_rng(0)
    expected, score = random.integers(1, 100, 300) / 100 + 1e-4, random.choice([0, 0.5, 1], 300)
    clusters, weights = np.arange(300) % 3, np.array([[1.0, 1, 1], [2, 0, 1]])
    found = metrics.measured(expected, score, clusters, weights)
    for draw, counts in enumerate(weights.astype(int)):
        p, y = (values.repeat(counts[clusters]) for values in (expected, score))
        pairs, bins = np.outer(y, 1 - y), (p * 10).astype(int)
        assert found["auc"][draw] == pytest.approx(
            np.average(np.sign(p[:, None] - p) / 2 + 0.5, weights=pairs)
        )
        assert found["log_loss"][draw] == pytest.approx(-np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)))
        error = sum(np.mean(bins == k) * abs(np.mean((y - p)[bins == k])) for k in set(bins))
        assert found["calibration_error"][draw] == pytest.approx(error)


def test_paired_intervals_cover_although_a_subjects_responses_go_together():
    """Predicting 0.4 and predicting 0.6 are equally good, but each subject leans one way."""
    random, subject, covered = np.random.default_rng(0), np.arange(40).repeat(50), 0
    clusters = metrics.clusters_of(subject)
    weights = metrics.resamples(clusters, 0)[:101]
    for _ in range(100):
        score = 1.0 * (random.random(2000) < random.uniform(0.1, 0.9, 40)[subject])
        first, second = (
            metrics.measured(np.full(2000, p), score, clusters, weights)["log_loss"] for p in (0.4, 0.6)
        )
        low, high = metrics.interval(first - second)
        covered += low < 0 < high
    assert 85 <= covered < 100


def test_partial_credit_does_not_shrink_the_gps_variances():
    ability = np.random.default_rng(0).normal(size=(150, 1)).repeat(10, axis=1)
    log = prepare(worlds.table_of(np.zeros((150, 10), int), expit(ability)), with_filter=False).log
    assert GaussianProcess.fit(log).level_variance > 0.5
