"""Response models, subjects and measures."""

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from ogive.models.calibration import Responses, calibrate
from ogive.models.study import IRT, RAT, SELECTORS, SimulatedSubjects, interval, measure, run_tests
from ogive.models.study.ncdm import train_ncdm
from ogive.models.study.subjects import LoggedSubjects, split_subjects
from tests.models.study.cases import ITEMS, MODELS, model_named, training_log

EVERY_ITEM = np.arange(ITEMS)[None]


def abilities(model, count=200):
    return np.random.default_rng(5).normal(size=(count, model.dimensions))


@pytest.mark.parametrize("kind", MODELS)
def test_gradients_are_the_logits_own_and_follow_the_q_matrix(kind):
    model = model_named(kind)
    theta = abilities(model, 8)
    gradient = np.broadcast_to(model.tangent(theta, EVERY_ITEM).gradient, (8, ITEMS, model.dimensions))
    for axis, nudge in enumerate(0.01 * np.eye(model.dimensions)):
        above, below = (model.tangent(theta + sign * nudge, EVERY_ITEM).logit for sign in (1, -1))
        assert gradient[..., axis] == pytest.approx((above - below) / 0.02, abs=2e-3)
    assert gradient.min() >= 0
    assert model.dimensions == 1 or ((gradient > 0) == model.q_matrix).all()


def test_ncdm_recovers_the_chances_that_it_was_trained_on():
    truth, learned = model_named("mirt"), model_named("ncdm")
    true_chances, chances = (model.chances(abilities(truth), EVERY_ITEM) for model in (truth, learned))
    assert (
        np.abs(chances - true_chances).mean() < 0.4 * np.abs(true_chances - true_chances.mean(axis=0)).mean()
    )


def test_ncdm_names_an_item_without_a_skill():
    with pytest.raises(ValueError, match="item 1 has no skill"):
        train_ncdm(Responses.from_matrix([[1, 0], [0, 1]]), np.array([[1, 0], [0, 0]]))


def test_a_fit_with_correlated_skills_is_put_on_standard_axes():
    truth, random = IRT.random(20, 2), np.random.default_rng(0)
    theta = random.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 1500)
    fit = calibrate(
        SimulatedSubjects(truth, theta, 0).log(20, random), skills=truth.q_matrix, standard_errors=False
    )
    model, items = IRT.of_calibration(fit), np.arange(20)[None]
    spread = model.chances(abilities(model, 5000), items).sum(axis=1).std()
    assert spread == pytest.approx(truth.chances(theta, items).sum(axis=1).std(), rel=0.05)


def test_noise_flips_labels_at_the_papers_rates():
    model, random = model_named("noisy irt"), np.random.default_rng(0)
    clean = model.chances(abilities(model), EVERY_ITEM)
    noisy = model.with_noise(0.25, 0.05).chances(abilities(model), EVERY_ITEM)
    assert noisy == pytest.approx(0.95 * clean + 0.25 * (1 - clean))

    logged = LoggedSubjects.of(training_log(model), 20, random)
    flipped = logged.with_noise(0.25, 0.05, random)
    rates = [flipped.askable.scores[logged.askable.scores == score].mean() for score in (0, 1)]
    assert rates == pytest.approx([0.25, 0.95], abs=0.015)
    assert np.array_equal(flipped.meta.scores, logged.meta.scores)


def test_subjects_are_divided_7_2_1_without_overlap():
    parts = split_subjects(1000, np.random.default_rng(0))
    assert [len(part) for part in parts] == [700, 200, 100]
    assert sorted(np.concatenate(parts)) == list(range(1000))


def test_answers_are_divided_into_candidates_and_a_meta_set():
    random = np.random.default_rng(0)
    matrix = random.integers(2, size=(3, 25)).astype(float)
    matrix[1, 6:], matrix[2, 10:] = np.nan, np.nan
    subjects = LoggedSubjects.of(Responses.from_matrix(matrix), 5, random)

    assert subjects.askable.weights.sum(axis=1).tolist() == [20, 8]
    assert subjects.meta.weights.sum(axis=1).tolist() == [5, 2]
    items, scores, weights = (np.hstack(pair) for pair in zip(subjects.askable, subjects.meta, strict=True))
    for row, (source, count) in enumerate([(0, 25), (2, 10)]):
        own = items[row, weights[row] > 0]
        assert sorted(own) == list(range(count))
        assert np.array_equal(scores[row, weights[row] > 0], matrix[source, own])
    asked = subjects.candidates[:, 3]
    assert np.array_equal(subjects.answer(0, asked), matrix[[0, 2], asked])
    with pytest.raises(ValueError, match="the longest possible test has 20"):
        LoggedSubjects.of(Responses.from_matrix(matrix), 21, random)


def test_acc_and_auc_are_those_of_the_meta_set():
    model, random = model_named("irt"), np.random.default_rng(0)
    full = training_log(model, 300)
    kept = random.random(len(full.item)) < 0.7
    subjects = LoggedSubjects.of(
        Responses.of(full.subject[kept], full.item[kept], full.score[kept]), 5, random
    )
    tests = run_tests(model, subjects, SELECTORS["fisher"], RAT(), 5)
    figures = measure(model, subjects, tests, [1, 5])

    items, scores, weights = subjects.meta
    for column, step in enumerate([1, 5]):
        chances, right = model.chances(tests.path.mean[step - 1], items)[weights > 0], scores[weights > 0] > 0
        area = mannwhitneyu(chances[right], chances[~right]).statistic / (right.sum() * (~right).sum())
        assert figures["auc"][0, column] == pytest.approx(area)
        assert figures["acc"][0, column] == pytest.approx(((chances > 0.5) == right).mean())
    value, low, high = interval(figures["auc"])
    assert ((low < value) & (value < high) & (high - low < 0.1)).all()


def test_the_interval_of_the_error_is_that_of_a_mean():
    model = model_named("irt")
    subjects = SimulatedSubjects.draw(model, 2000, np.random.default_rng(0))
    tests = run_tests(model, subjects, SELECTORS["fisher"], RAT(), 5)
    figures = measure(model, subjects, tests)
    errors = (tests.path.mean - subjects.theta)[..., 0] ** 2
    value, low, high = interval(figures["mse"])
    assert value == pytest.approx(errors.mean(axis=1))
    assert high - low == pytest.approx(2 * 1.96 * errors.std(axis=1) / np.sqrt(2000), rel=0.15)
    assert figures["mse"] == pytest.approx(figures["accuracy_term"] - figures["diversity_term"])
