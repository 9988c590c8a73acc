"""One contract for all selectors under all response models, and each against its slow, obvious form."""

from functools import cache
from itertools import product

import numpy as np
import pytest

from ogive.models.study import IRT, RAT, SELECTORS, SimulatedSubjects, posterior_mean, run_tests
from ogive.models.study.bobcat import train_bobcat
from ogive.models.study.loss import AnswerMatrix
from ogive.models.study.selection import SelectionState
from ogive.models.study.subjects import LoggedSubjects
from tests.models.study.cases import ITEMS, MODELS, model_named, random_answers, training_log

NAMES = (*SELECTORS, "bobcat")


@cache
def selector_named(name, kind):
    model = model_named(kind)
    return SELECTORS.get(name) or train_bobcat(model, training_log(model, 100), 3, updates=3)


def selection_of(model, length=4):
    theta, answers = random_answers(model, subjects=40, length=length)
    return SelectionState(model, 1.5 * theta, answers, np.arange(model.items)[None])


def slopes_of(selection, step=1e-2):
    """Chances, subjects x items, and their gradients in θ by central differences."""
    model, theta, _, items = selection
    nudges = step * np.eye(model.dimensions)
    rises = [model.chances(theta + nudge, items) - model.chances(theta - nudge, items) for nudge in nudges]
    return model.chances(theta, items), np.stack(rises, axis=-1) / (2 * step)


def assert_best(name, selection, values, tolerance=2e-3):
    chosen = SELECTORS[name](selection, None)
    best = np.where(selection.is_open(), values, -np.inf).max(axis=1)
    assert values[np.arange(len(chosen)), chosen] == pytest.approx(best, rel=tolerance)


@pytest.mark.parametrize(("name", "kind"), list(product(NAMES, MODELS)))
def test_every_selector_keeps_the_contract(name, kind):
    """It asks only candidates, none twice, down to the very last one, and the same ones when run again."""
    model, random = model_named(kind), np.random.default_rng(0)
    candidates = np.full((12, 9), -1)
    for row, own in enumerate(candidates):
        own[: 6 + row % 4] = random.choice(ITEMS, 6 + row % 4, replace=False)
    askable = AnswerMatrix.of(candidates, random.integers(2, size=candidates.shape))
    logged, simulated = LoggedSubjects(askable, askable), SimulatedSubjects.draw(model, 5, random)

    def asked(subjects):
        return run_tests(model, subjects, selector_named(name, kind), RAT(1), 6, seed=4).answers.items

    for subjects in logged, simulated:
        items = asked(subjects)
        for own, offered in zip(
            items, np.resize(subjects.candidates, (len(items), subjects.candidates.shape[1])), strict=True
        ):
            assert len(set(own)) == 6
            assert set(own) <= set(offered) - {-1}
        assert np.array_equal(items, asked(subjects))


@pytest.mark.parametrize("name", SELECTORS)
def test_a_whole_bank_can_be_asked(name):
    model = IRT.random(70)
    subjects = SimulatedSubjects.draw(model, 3, np.random.default_rng(0))
    items = run_tests(model, subjects, SELECTORS[name], RAT(), 70).answers.items
    assert (np.sort(items) == np.arange(70)).all()
    with pytest.raises(ValueError, match="`length` is 71"):
        run_tests(model, subjects, SELECTORS[name], RAT(), 71)


@pytest.mark.parametrize("kind", MODELS)
def test_fisher_maximises_the_determinant_of_the_information(kind):
    selection = selection_of(model_named(kind))
    chances, slopes = slopes_of(selection)
    information = np.einsum("sjd,sje->sjde", slopes, slopes) / (chances * (1 - chances))[..., None, None]
    so_far = np.einsum("sj,sjde->sde", ~selection.is_open(), information) + np.eye(slopes.shape[-1])
    gains = np.linalg.det(so_far[:, None] + information) / np.linalg.det(so_far)[:, None] - 1
    assert_best("fisher", selection, gains)


@pytest.mark.parametrize("kind", ["irt", "noisy irt", "mirt"])
def test_kl_maximises_the_index_along_each_items_own_direction(kind):
    selection = selection_of(model_named(kind), length=9)
    model, theta, _, items = selection
    here, index = model.chances(theta, items), 0
    for shift in np.linspace(-1, 1, 41)[1::2]:
        logits = model.tangent(theta, items).logit + shift * np.linalg.norm(model.slopes, axis=1)
        there = model.guess + (1 - model.guess - model.slip) / (1 + np.exp(-logits))
        index += here * np.log(here / there) + (1 - here) * np.log((1 - here) / (1 - there))
    assert_best("kl", selection, index, tolerance=0.01)


@pytest.mark.parametrize("kind", MODELS)
def test_maat_adds_most_coverage_among_the_ten_of_most_expected_change(kind):
    selection = selection_of(model_named(kind))
    chances, slopes = slopes_of(selection)
    norms, q_matrix = np.linalg.norm(slopes, axis=-1), selection.model.q_matrix
    changes = (chances * norms / chances + (1 - chances) * norms / (1 - chances)) * selection.is_open()
    for own, asked, chosen in zip(
        changes, selection.answers.items, SELECTORS["maat"](selection, None), strict=True
    ):
        counts = q_matrix[asked].sum(axis=0) + q_matrix
        coverage, tenth = (counts / (counts + 1)).sum(axis=1), np.sort(own)[-10]
        assert own[chosen] > 0.998 * tenth
        assert coverage[chosen] > coverage[own > 1.002 * tenth].max() - 1e-9
    if not q_matrix.size:
        assert_best("maat", selection, changes)


def test_random_is_uniform_over_the_open_items():
    answers = AnswerMatrix.of(np.full((3000, 1), 2), np.ones((3000, 1)))
    selection = SelectionState(IRT.random(5), np.zeros((3000, 1)), answers, np.array([[4, 2, 0, 1, -1]]))
    shares = np.bincount(SELECTORS["random"](selection, np.random.default_rng(0))) / 3000
    assert shares == pytest.approx([1 / 3, 1 / 3, 0, 0, 1 / 3], abs=0.03)


def test_bobcat_learns_to_choose_nearly_as_well_as_fisher():
    model = IRT.random(40)
    policy = train_bobcat(model, training_log(model, 1500), 5, updates=150)
    subjects = SimulatedSubjects.draw(model, 3000, np.random.default_rng(1))
    at_random, learned, fisher = (
        ((run_tests(model, subjects, selector, posterior_mean, 5).path.mean[-1] - subjects.theta) ** 2).mean()
        for selector in (SELECTORS["random"], policy, SELECTORS["fisher"])
    )
    assert at_random - learned > 0.6 * (at_random - fisher) > 0.05
