"""Bradley-Terry against slow, obvious forms and against simulated truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from benchmarks.pairs import league, meetings, outcomes
from ogive.models.pairs import Games, UnboundedError, fit_ratings, fit_standings


def played(seed, parties=8, rows=3000, ties=0.2, bias=0.0):
    random = np.random.default_rng(seed)
    truth, (first, second) = random.normal(size=parties), meetings(random, parties, rows)
    score = outcomes(random, truth[first] - truth[second] + bias, ties)
    return Games(parties, first, second, score), truth - truth.mean()


def errors(fit):
    return np.sqrt(np.diag(fit.covariance))


def test_maximum_likelihood_is_zermelos_fixed_point():
    games, _ = played(0)
    wins = np.zeros((8, 8))
    np.add.at(wins, (games.first, games.second), games.score)
    np.add.at(wins, (games.second, games.first), 1 - games.score)
    strength = np.ones(8)
    for _ in range(2000):
        strength = wins.sum(1) / ((wins + wins.T) / (strength[:, None] + strength)).sum(1)
    expected = np.log(strength) - np.log(strength).mean()
    assert fit_standings(games, prior=False).ability == pytest.approx(expected, abs=1e-7)


def test_two_parties_have_the_binomial_answer():
    games = Games(2, np.zeros(100, int), np.ones(100, int), (np.arange(100) < 70) * 1.0)
    fit = fit_standings(games, prior=False)
    assert 2 * fit.ability[0] == pytest.approx(logit(0.7))
    assert 2 * errors(fit) == pytest.approx((100 * 0.7 * 0.3) ** -0.5)


def test_the_tally_changes_nothing():
    games, _ = played(1)
    tallied, by_row = fit_standings(games), fit_standings(replace(games, link=np.arange(3000)))
    assert len(games.tallied().score) == 28
    assert tallied.ability == pytest.approx(by_row.ability)
    assert tallied.covariance == pytest.approx(by_row.covariance)


@pytest.mark.parametrize(("rows", "ties"), [(80, 0.0), (1500, 0.0), (1500, 0.5)])
def test_intervals_cover(rows, ties):
    fits = [(fit_standings(games), truth) for games, truth in (played(s, 8, rows, ties) for s in range(80))]
    assert 0.92 < np.mean([abs(fit.ability - truth) < 1.96 * errors(fit) for fit, truth in fits]) < 0.98


def test_no_prior_names_the_unbeaten():
    games = Games(4, np.array([0, 1, 2, 2]), np.array([1, 2, 3, 3]), np.array([0.5, 1, 1, 0]))
    with pytest.raises(UnboundedError) as caught:
        fit_standings(games, prior=False)
    assert caught.value.parties.tolist() == [0, 1]


def test_each_judges_biases_are_covered_though_grades_are_linked():
    hits = []
    for seed in range(12):
        random = np.random.default_rng(seed)
        truth, (position, length) = random.normal(size=6), random.normal(0.4, 0.4, (2, 5))
        first, second = (np.repeat(side, 5) for side in meetings(random, 6, 400))
        judge, link = np.tile(np.arange(5), 400), np.repeat(np.arange(400), 5)
        doublings = (first - second) / 5 + random.normal(0, 0.6, 400)[link]
        mean = expit(truth[first] - truth[second] + position[judge] + length[judge] * doublings)
        draw = np.where(random.random(2000) < 0.7, random.random(400)[link], random.random(2000))
        fit = fit_standings(
            Games(6, first, second, (draw < mean) * 1.0, link=link, judge=judge, doublings=doublings)
        )
        assert (abs(fit.ability - truth + truth.mean()) < 4 * errors(fit)).all()
        for kind, who, value, se in fit.biases:
            true = {"position": position, "length": length}[kind]
            hits.append(abs(value - (true.mean() if who is None else true[who])) < 1.96 * se)
            assert se < 0.25
    assert len(hits) == 12 * 12
    assert np.mean(hits) > 0.9


def test_each_version_against_the_last_is_not_position_bias():
    newer = np.repeat(np.arange(1, 6), 200)
    games = Games(6, newer, newer - 1, (np.arange(1000) % 4 > 0) * 1.0, judge=np.zeros(1000, int))
    fit = fit_standings(games)
    assert (fit.biases, fit.obstacles) == ([], ["fixed_sides"])
    assert np.diff(fit.ability) == pytest.approx(logit(0.75), abs=0.03)


def test_ratings_follow_the_truth_within_their_bands():
    (*columns, time), _, truth = league(3, 24, 20_000)
    games = Games(24, *columns)
    standings = fit_standings(games)
    ratings = fit_ratings(games, time, standings)
    who, when = (grid.ravel() for grid in np.meshgrid(np.arange(24), np.linspace(0, 1, 40)))
    true = truth(who, when).reshape(40, 24)
    true = (true - true.mean(1, keepdims=True)).ravel()
    mean, sd = ratings.at(who, when)
    assert ratings.converged
    assert np.std(mean - true) < 0.5 * np.std(standings.ability[who] - true)
    assert 0.9 < np.mean(abs(mean - true) < 1.96 * sd) < 0.99


def test_a_still_league_stays_still_net_of_its_judge():
    games, truth = played(4, rows=8000, bias=1.0)
    games = replace(games, judge=np.zeros(8000, int))
    ratings = fit_ratings(games, np.arange(8000.0), fit_standings(games))
    assert abs(ratings.mean - truth[ratings.party]).max() < 0.2


def test_a_weak_link_between_two_sets_keeps_its_variance_over_time():
    games, _ = played(5, parties=4)
    apart = 4 * (np.arange(3000) % 2)
    games = Games(
        8, np.append(games.first + apart, 0), np.append(games.second + apart, 4), np.append(games.score, 0.5)
    )
    ratings = fit_ratings(games, np.arange(3001.0), fit_standings(games))
    assert ratings.sd.min() > 0.5


def test_the_prior_does_not_squeeze_a_long_ladder():
    upper = np.repeat(np.arange(1, 30), 200)
    fit = fit_standings(Games(30, upper, upper - 1, (np.arange(len(upper)) % 4 > 0) * 1.0))
    assert fit.ability[-1] == pytest.approx(14.5 * logit(0.75), abs=errors(fit)[-1] / 2)
