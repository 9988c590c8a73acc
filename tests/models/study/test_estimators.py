"""One contract for all estimators under all response models, and each against its slow, obvious form."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize

from ogive.models.study import IRT, RAT
from ogive.models.study.estimators import AdaBoost, Bagging, named_estimators
from ogive.models.study.loss import AnswerMatrix, solve_information
from ogive.models.study.rat import BOUND, general_rat_set, mode_of, rat_set
from tests.models.study.cases import MODELS, model_named, random_answers

ESTIMATORS = named_estimators()


def estimate(name, model, answers):
    return ESTIMATORS[name](model, answers, np.random.default_rng(0))


def loss_of(model, answers, subject, theta):
    chances = model.chances(np.atleast_2d(theta), answers.items[[subject]])
    return -np.log(np.where(answers.scores[subject], chances, 1 - chances)).sum(axis=1)


@pytest.mark.parametrize(("name", "kind"), list(product(ESTIMATORS, MODELS)))
def test_every_estimator_keeps_the_contract(name, kind):
    model = model_named(kind)
    truth, answers = random_answers(model, subjects=30, length=50)
    found = estimate(name, model, answers)

    assert found.members.shape == (30, 1 if name in ("ml", "eap") else 5, model.dimensions)
    assert found.weights.min() >= 0
    assert found.weights.sum(axis=1) == pytest.approx(1)
    assert np.corrcoef(found.mean.ravel(), truth.ravel())[0, 1] > 0.6
    assert np.array_equal(found.members, estimate(name, model, answers).members)
    lemma_1 = found.spread_around(truth) - found.spread_around(found.mean)
    assert ((found.mean - truth) ** 2).sum(axis=1) == pytest.approx(lemma_1)

    for length in 1, 2, 50:
        items = answers.items[:4, :length]
        wrong, right = (
            estimate(name, model, AnswerMatrix.of(items, np.full(items.shape, score))) for score in (0, 1)
        )
        assert np.abs([wrong.members, right.members]).max() < 7
        assert (right.mean.sum(axis=1) > wrong.mean.sum(axis=1)).all()


@pytest.mark.parametrize(("prior", "length"), list(product([True, False], [1, 4, 20])))
def test_the_general_search_agrees_with_the_live_kernels(prior, length):
    model = model_named("irt")
    _, answers = random_answers(model, subjects=200, length=length)
    general, live = (solve(model, answers, 5, 0.02, prior=prior) for solve in (general_rat_set, rat_set))
    gaps = np.abs(general - live).max(axis=(1, 2))
    # Where the objective is nearly flat, the kernels' interpolation shows.
    assert np.quantile(gaps, 0.9) < 0.03
    assert np.abs(general - live).mean(axis=(1, 2)).mean() < 0.02


def test_the_default_set_is_held_in_the_same_way_when_lambda_is_too_large():
    model = model_named("irt")
    _, answers = random_answers(model, subjects=200, length=20)
    general, live = (solve(model, answers, 5, 10.0, prior=True) for solve in (general_rat_set, rat_set))
    assert live.std(axis=1).mean() > 0.2
    assert np.abs(general - live).mean() < 0.04


@pytest.mark.parametrize(("kind", "prior"), list(product(["irt", "mirt"], [True, False])))
def test_each_rat_estimate_minimises_equation_6(kind, prior):
    model, length, diversity = model_named(kind), 50, 0.08 if kind == "irt" else 0.02
    truth, answers = random_answers(model, subjects=10, length=length)
    answers = answers.subset(np.abs(truth).max(axis=1) < 1.5)  # where λ is below the information
    members = RAT(3, diversity, prior)(model, answers, None).members
    assert members.std(axis=1).mean() > 0.04
    for subject, own in enumerate(members):
        for number, found in enumerate(own):
            anchor = own[:number].mean(axis=0) if number else 0

            def objective(theta, subject=subject, anchor=anchor):
                loss = loss_of(model, answers, subject, theta)[0] + prior * theta @ theta / 2
                return loss / length - diversity / 2 * ((theta - anchor) ** 2).sum()

            best = minimize(objective, found + 0.05, bounds=[(-BOUND, BOUND)] * len(found), tol=1e-12)
            assert found == pytest.approx(best.x, abs=0.02)


@pytest.mark.parametrize("kind", MODELS)
def test_without_diversity_the_papers_form_is_maximum_likelihood(kind):
    model = model_named(kind)
    _, answers = random_answers(model, subjects=10, length=12)
    assert RAT(5, 0, prior=False)(model, answers, None).mean == pytest.approx(
        estimate("ml", model, answers).mean
    )


def test_the_mode_under_ncdm_is_that_of_a_general_optimiser():
    model = model_named("ncdm")
    _, answers = random_answers(model, subjects=4, length=10)
    for subject, found in enumerate(mode_of(model, answers, prior=True)):

        def objective(theta, subject=subject):
            return loss_of(model, answers, subject, theta)[0] + theta @ theta / 2

        assert found == pytest.approx(minimize(objective, np.zeros(3), method="Powell").x, abs=0.03)


@pytest.mark.parametrize(("dimensions", "tolerance"), [(1, 1e-4), (2, 0.025)])
def test_the_posterior_mean_is_the_integral(dimensions, tolerance):
    model = IRT.random(40, dimensions).with_noise(0.1, 0.02)
    _, answers = random_answers(model, subjects=20, length=6)
    grid = np.array(list(product(np.linspace(-6, 6, 61), repeat=dimensions)))
    densities = np.exp([-loss_of(model, answers, row, grid) - (grid**2).sum(axis=1) / 2 for row in range(20)])
    exact = densities @ grid / densities.sum(axis=1, keepdims=True)
    assert np.abs(estimate("eap", model, answers).mean - exact).mean() < tolerance
    assert np.abs(mode_of(model, answers, prior=True) - exact).mean() > 1.5 * tolerance


def rasch(*difficulties):
    none = np.zeros(len(difficulties))
    return IRT(none, none, np.zeros((len(none), 0), bool), none[:, None] + 1, -np.array(difficulties, float))


def test_bagging_estimates_on_resamples():
    """Of one right and one wrong answer, half the resamples hold both, and the others one of them twice."""
    answers = AnswerMatrix.of(np.tile([0, 1], (400, 1)), np.tile([1, 0], (400, 1)))
    members = Bagging()(rasch(0, 0), answers, np.random.default_rng(0)).members
    values, counts = np.unique(members.round(2), return_counts=True)
    assert values.tolist() == [-BOUND, 0, BOUND]
    assert counts / members.size == pytest.approx([0.25, 0.5, 0.25], abs=0.03)


def test_adaboost_gives_the_missed_answers_half_the_weight():
    """Three right of four give logit(3/4) and the vote log 3. Reweighed, right and wrong are level."""
    answers = AnswerMatrix.of(np.array([[0, 1, 2, 3]]), np.array([[1, 1, 1, 0]]))
    members, weights = AdaBoost(2)(rasch(0, 0, 0, 0), answers, None)
    assert members.ravel() == pytest.approx([np.log(3), 0], abs=0.01)
    assert weights.ravel() == pytest.approx([1, 0], abs=1e-6)


@pytest.mark.parametrize(("answers", "dimensions"), [(6, 2), (2, 6), (0, 3)])
def test_dividing_by_the_information_is_a_plain_solve(answers, dimensions):
    random = np.random.default_rng(0)
    root, vectors = random.normal(size=(5, answers, dimensions)), random.normal(size=(5, dimensions))
    found = solve_information(vectors, root, 0.3)[..., None]
    assert (root.mT @ root @ found + 0.3 * found)[..., 0] == pytest.approx(vectors)


@pytest.mark.parametrize(
    ("settings", "name"), [((0, 0.1), "estimates"), ((5, -1), "diversity"), ((5, np.nan), "diversity")]
)
def test_bad_settings_are_named(settings, name):
    with pytest.raises(ValueError, match=name):
        RAT(*settings)
