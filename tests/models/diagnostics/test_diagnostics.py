"""The statistics of a diagnosis, against published values, slow obvious forms and simulated truth."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, logsumexp

from benchmarks.diagnose import flags_of
from benchmarks.diagnose_worlds import World
from ogive.models.diagnostics import classical, dependence, fit
from ogive.models.diagnostics.curves import FittedCurves, cluster_weights, precision_weights
from ogive.models.diagnostics.dimensions import count_dimensions
from ogive.models.diagnostics.discoveries import q_values
from ogive.models.diagnostics.fairness import MantelHaenszel, differences
from ogive.models.diagnostics.faults import FaultPosterior, slope_log_likelihoods
from ogive.models.diagnostics.generalizability import generalizability
from ogive.models.diagnostics.precision import information_at, precision_of
from ogive.models.diagnostics.scores import Scores


def sitting(subjects=300, items=30, abilities=1, easiness=0.0, missing=0.0, seed=0):
    """Answers, their chances, and the curves behind them."""
    random = np.random.default_rng(seed)
    theta = random.normal(size=(subjects, abilities))
    slope, intercept = random.uniform(1, 2, items), random.normal(easiness, 1, items)
    chance = expit(slope * theta[:, np.arange(items) % abilities] + intercept)
    answers = np.where(random.random(chance.shape) < missing, np.nan, random.random(chance.shape) < chance)
    return answers, chance, FittedCurves(slope, intercept, theta[:, 0].copy(), np.zeros(subjects))


def fitted(answers):
    scores = Scores.from_matrix(answers)
    return scores, FittedCurves.fit(scores)


def test_item_total_and_alpha_are_the_textbook_ones():
    answers, *_ = sitting()
    scores, total = Scores.from_matrix(answers), answers.sum(axis=1)
    expected = [np.corrcoef(column, total - column)[0, 1] for column in answers.T]
    assert classical.item_total(scores) == pytest.approx(expected)
    assert classical.alpha(scores) == pytest.approx(30 / 29 * (1 - answers.var(axis=0).sum() / total.var()))


@pytest.mark.parametrize("missing", [0.0, 0.3])
def test_scalability_counts_guttman_errors(missing):
    answers, *_ = sitting(items=6, missing=missing)
    errors, by_chance = np.zeros((2, 6))
    for pair in map(list, combinations(range(6), 2)):
        both = answers[:, pair][~np.isnan(answers[:, pair]).any(axis=1)]
        hard, easy = both.T[np.argsort(both.mean(axis=0))]
        errors[pair] += (hard * (1 - easy)).sum()
        by_chance[pair] += hard.sum() * (1 - easy.mean())
    assert classical.agreement(Scores.from_matrix(answers)).scalability == pytest.approx(
        1 - errors / by_chance
    )


@pytest.mark.parametrize("correlation", [-0.8, -0.2, 0.0, 0.5, 0.95])
@pytest.mark.parametrize(("h", "k"), [(0.0, 0.0), (1.2, 0.8), (-0.5, 0.4)])
def test_tetrachoric_recovers_the_correlation_of_two_cut_gaussians(correlation, h, k):
    density = stats.norm.pdf(x := np.linspace(-8, h, 4001))
    both = np.trapezoid(density * stats.norm.cdf((k - correlation * x) / np.sqrt(1 - correlation**2)), x)
    table = classical.PairTables(*1e9 * np.array([[1], [stats.norm.cdf(h)], [stats.norm.cdf(k)], [both]]))
    assert classical.tetrachoric(table) == pytest.approx([correlation], abs=2e-3)


def test_fit_statistics_and_information_follow_their_definitions():
    answers, p, curves = sitting(missing=0.2)
    scores, p = Scores.from_matrix(answers), np.where(np.isnan(answers), np.nan, p)
    squares, variance, logit = (answers - p) ** 2, p * (1 - p), np.log(p / (1 - p))
    subjects = fit.subject_fit(scores, curves)
    for axis, found in enumerate([fit.item_fit(scores, curves), subjects]):
        assert found.infit == pytest.approx(np.nansum(squares, axis) / np.nansum(variance, axis))
        assert found.outfit == pytest.approx(np.nanmean(squares / variance, axis))
    lz = np.nansum((answers - p) * logit, 1) / np.sqrt(np.nansum(variance * logit**2, 1))
    assert subjects.lz == pytest.approx(lz)
    information = information_at(curves.theta[:1], curves, ~np.isnan(answers[0]))
    assert information == pytest.approx([np.nansum(curves.slope**2 * variance[0])], rel=1e-4)


def test_subject_fit_holds_its_error_rate_and_finds_guessers():
    answers, *_ = sitting(subjects=3000, items=60)
    answers[:5] = np.random.default_rng(1).integers(2, size=(5, 60))
    p_value = fit.subject_fit(*fitted(answers)).p_value
    assert np.median(p_value[:5]) < 0.005
    assert 0.03 < np.mean(p_value < 0.05) < 0.07
    assert np.mean(p_value < 0.005) < 0.011


def test_the_slope_likelihood_is_close_to_the_exact_conditional_one():
    theta, passed = np.linspace(-2, 2, 14), [3, 6, 8, 9, 12, 13]
    slopes = np.linspace(-2, 2, 9)
    totals = np.array([theta[list(chosen)].sum() for chosen in combinations(range(14), 6)])
    exact = slopes * theta[passed].sum() - logsumexp(np.outer(slopes, totals), axis=1)
    scores = Scores.from_matrix(np.isin(np.arange(14), passed)[:, None])
    found = slope_log_likelihoods(scores, theta, np.array([0]), slopes)[0]
    assert found - found[4] == pytest.approx(exact - exact[4], abs=0.1)


def test_faulty_items_are_found_with_the_wanted_precision_and_recall():
    runs = [World().answers(seed) for seed in range(8)]
    flags, broken = np.hstack([flags_of(run[0]) for run in runs]), np.hstack([run[1] for run in runs])
    assert broken[flags].mean() > 0.9
    assert flags[broken].mean() > 0.85


def test_a_wrong_option_as_the_key_is_told_from_a_hard_item_that_is_guessed():
    runs = [World("lognormal(0.2, 0.3)", guess=0.25, options=4).answers(seed) for seed in range(4)]
    flags, broken = np.hstack([flags_of(run[0]) for run in runs]), np.hstack([run[1] for run in runs])
    assert broken[flags].mean() > 0.8
    assert flags[broken].mean() > 0.6


@pytest.mark.parametrize(
    "world",
    [World(), World("lognormal(0, 0.5)"), World(difficulty=(0, 3)), World("uniform(0.8, 2.5)", guess=0.25)],
    ids=["usual", "uneven slopes", "very easy and very hard", "guessing"],
)
def test_a_sound_test_has_at_most_one_in_a_hundred_flagged(world):
    assert flags_of(world.answers(0, faulty=0)[0]).mean() <= 0.01


def test_an_ordinary_item_among_steep_ones_is_sound():
    random = np.random.default_rng(0)
    logit = random.normal(size=(500, 1)) * np.where(np.arange(100) < 10, 0.8, random.uniform(3, 5, 100))
    assert not flags_of(random.logistic(random.normal(size=100), size=logit.shape) < logit).any()


def test_flags_stop_at_the_false_discovery_rate_and_keep_equal_items_together():
    probability = np.array([0.99, np.nan, 0.9, 0.9, 0.7, 0.52])
    posterior = FaultPosterior(np.log(probability / (1 - probability)), None, None)
    counts = [posterior.flagged(rate).sum() for rate in (0.001, 0.06, 0.1, 0.5)]
    assert counts == [0, 1, 3, 4]


def test_a_count_is_worth_its_trials_and_a_copied_checkpoint_nothing_more():
    answers, chance, _ = sitting()
    counts = Scores.from_matrix(np.random.default_rng(0).binomial(4, chance) / 4)
    assert np.median(precision_weights(counts, classical.item_total(counts))) == pytest.approx(4, rel=0.25)
    scores, curves = fitted(np.repeat(answers, 3, axis=0))
    assert cluster_weights(scores, curves, np.arange(900) // 3) == pytest.approx(1 / 3)
    assert cluster_weights(scores, curves, np.arange(900) % 300).min() > 0.9


@pytest.mark.parametrize("missing", [0.0, 0.3, 0.96], ids=["complete", "gaps", "sparse"])
def test_q3_in_blocks_is_the_correlation_among_shared_subjects(missing, monkeypatch):
    monkeypatch.setattr(dependence, "_BLOCK_PAIRS", 12)
    answers, chance, curves = sitting(subjects=8000, items=6, missing=missing)
    scores, seen = Scores.from_matrix(answers), 0
    for first, q3, _ in dependence.q3_blocks(scores, scores.score - curves.expected(scores), np.arange(6)):
        for row, column in zip(*np.triu_indices(len(q3), 1, q3.shape[1]), strict=True):
            pair = (answers - chance)[:, [first + row, first + column]]
            pair = pair[~np.isnan(pair).any(axis=1)]
            assert q3[row, column] == pytest.approx(np.corrcoef(pair.T)[0, 1], abs=1e-3)
            seen += 1
    assert seen == 15


@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_copies_are_redundant_and_items_that_one_lucky_subject_solved_are_not(missing):
    answers, _, curves = sitting(subjects=150, items=200, missing=missing)
    answers[:, 11] = answers[:, 4]
    answers[:, 20:22] = (curves.theta == np.median(curves.theta[1:]))[:, None]
    pairs = dependence.redundant_pairs(*fitted(answers)).pairs
    assert (pairs.first.tolist(), pairs.second.tolist()) == ([4], [11])


@pytest.mark.parametrize("abilities", [1, 2, 3])
@pytest.mark.parametrize(("subjects", "items"), [(800, 36), (80, 450)])
def test_dimensions_are_counted(abilities, subjects, items):
    found = count_dimensions(*fitted(sitting(subjects, items, abilities)[0]))
    assert found.found == abilities


def test_mantel_haenszel_gives_the_published_values_for_berkeley():
    """Admissions of 1973 (Bickel and others): admitted and rejected men, then women, in six departments."""
    counts = [512, 313, 89, 19, 353, 207, 17, 8, 120, 205, 202, 391, 138, 279, 131, 244]
    cell = np.repeat(np.arange(24), [*counts, 53, 138, 94, 299, 22, 351, 24, 317])
    sums = MantelHaenszel.of(Scores.from_matrix(1 - cell[:, None] % 2), cell // 2 % 2, cell // 4)
    assert sums.discordant / sums.concordant == pytest.approx([0.9047], abs=1e-4)
    assert (abs(sums.excess) - 0.5) ** 2 / sums.variance == pytest.approx([1.4269], abs=1e-4)


def test_a_weaker_group_is_no_bias_but_a_shifted_item_is():
    random, group = np.random.default_rng(0), np.arange(3000) % 2
    logit = (random.normal(size=3000) - group)[:, None] * random.uniform(1, 2, 30) + random.normal(size=30)
    logit[:, 0] += group
    scores, curves = fitted(random.logistic(size=logit.shape) < logit)
    effect, p_value = differences(scores, curves.theta, group)
    assert effect[0] == pytest.approx(1, abs=0.3)
    assert np.flatnonzero(q_values(p_value) < 0.001).tolist() == [0]


def test_q_values_are_those_of_scipy():
    p_values = np.random.default_rng(0).random(50) ** 3
    assert q_values(p_values) == pytest.approx(stats.false_discovery_control(p_values))


@pytest.mark.parametrize(("easiness", "saturated"), [(0, False), (3, True)])
def test_saturation_and_reliability(easiness, saturated):
    answers, _, truth = sitting(subjects=1000, easiness=easiness)
    scores, curves = fitted(answers)
    found = precision_of(scores, curves)
    assert found.saturated == saturated
    assert found.reliability == pytest.approx(np.corrcoef(curves.theta, truth.theta)[0, 1] ** 2, abs=0.05)


def test_variance_components_are_those_of_shrout_and_fleiss():
    """Their mean squares are 11.24 for targets, 32.49 for judges and 1.02 for the residual."""
    ratings = np.array([9, 2, 5, 8, 6, 1, 3, 2, 8, 4, 6, 8, 7, 1, 2, 6, 10, 5, 6, 9, 6, 2, 4, 7])
    study = generalizability(ratings, {"subject": np.arange(24) // 4, "judge": np.arange(24) % 4})
    expected = [(11.24 - 1.02) / 4, (32.49 - 1.02) / 6, 1.02]
    assert [each.variance for each in study.components] == pytest.approx(expected, abs=0.005)
    assert study.reliability_with({"judge": 1}) == pytest.approx(0.71, abs=0.005)
    one_way = generalizability(ratings, {"subject": np.arange(24) // 4})
    assert one_way.reliability() == pytest.approx(0.44, abs=0.005)


TRUE_VARIANCES = {"s": 1.0, "i": 0.6, "j": 0.3, "si": 0.5, "sj": 0.2, "ij": 0.1, "sij": 0.8}


def rated(random, kept):
    """An unbalanced design: some subjects keep far more of their ratings than others."""
    sizes = {"s": 40, "i": 12, "j": 8}
    score = sum(
        random.normal(0, variance**0.5, [size if name in facets else 1 for name, size in sizes.items()])
        for facets, variance in TRUE_VARIANCES.items()
    )
    at = np.nonzero(random.random(score.shape) < kept * random.uniform(0.3, 1, (40, 1, 1)))
    return score[at], dict(zip(sizes, at, strict=True))


def test_variance_components_are_unbiased_in_an_unbalanced_design():
    random = np.random.default_rng(0)
    studies = [generalizability(*rated(random, 0.5)) for _ in range(300)]
    assert ["".join(each.facets) for each in studies[0].components] == list(TRUE_VARIANCES)
    means = np.mean([[each.estimate for each in study.components] for study in studies], axis=0)
    assert means == pytest.approx(list(TRUE_VARIANCES.values()), rel=0.12)


def test_the_decision_study_inverts_the_reliability():
    study = generalizability(*rated(np.random.default_rng(0), 1))
    exact = brentq(lambda items: study.reliability_with({"i": items, "j": 4}) - 0.9, 1, 1e4)
    assert study.needed("i", 0.9, {"j": 4}) == np.ceil(exact)
    assert study.needed("i", 0.99, {"j": 1}) is None


def test_items_of_a_subject_s_own_count_as_error_and_shared_ones_do_not():
    random, subject, item = np.random.default_rng(0), np.arange(5000) // 10, np.arange(5000) % 10
    score = random.normal(size=500)[subject] + random.normal(size=5000)
    crossed = generalizability(score + 3 * np.linspace(-1, 1, 10)[item], {"subject": subject, "item": item})
    nested = generalizability(
        score + random.normal(0, 3, 5000), {"subject": subject, "item": np.arange(5000)}
    )
    assert crossed.reliability() == pytest.approx(1 / 1.1, abs=0.03)
    assert nested.reliability() == pytest.approx(0.5, abs=0.1)
    assert nested.reliability_with({}) == pytest.approx(nested.reliability())
