"""The paper's Algorithm 1, for many subjects at once: choose an item, hear the answer, estimate again."""

from typing import NamedTuple

import numpy as np

from .estimators import EstimateSet, Estimator
from .loss import AnswerMatrix
from .response import ResponseModel
from .selection import SelectionState, Selector
from .subjects import Subjects


class AdministeredTests(NamedTuple):
    """What happened in each subject's test."""

    answers: AnswerMatrix
    path: EstimateSet  # after each step, which is the first axis


def run_tests(
    model: ResponseModel,
    subjects: Subjects,
    selector: Selector,
    estimator: Estimator,
    length: int = 20,
    *,
    seed: int = 0,
) -> AdministeredTests:
    """Gives each subject an adaptive test.

    Args:
        model: What the test believes of the items, which need not be the truth.
        subjects: Who takes it, such as `SimulatedSubjects`.
        selector: One of `SELECTORS`, or your own function of the tests' state (`model`, `theta`, `answers`,
            `candidates`) and a NumPy generator, which returns an item for each subject.
        estimator: Such as `RAT()`, or your own function with the arguments and result of `posterior_mean`.
        length: The number of items in each test.
        seed: For the selector's and the estimator's draws.

    Returns:
        The `answers`, and the `path` of estimates after each step.

    Raises:
        ValueError: `length` is below 1, or some subject has fewer candidates.

    >>> import numpy as np
    >>> from ogive.models.study import IRT, RAT, SELECTORS, SimulatedSubjects, run_tests
    >>> model = IRT.random(50)
    >>> subjects = SimulatedSubjects.draw(model, 10, np.random.default_rng(0))
    >>> run_tests(model, subjects, SELECTORS["fisher"], RAT(), length=5).answers.items.shape
    (10, 5)
    """
    _check_length(subjects, length)
    choosing, estimating = np.random.default_rng(seed).spawn(2)
    items, scores = np.zeros((2, len(subjects), length), np.intp)
    theta = np.zeros((len(subjects), model.dimensions))
    candidates = subjects.candidates
    answers = AnswerMatrix.of(items[:, :0], scores[:, :0])
    sets = []
    for step in range(length):
        items[:, step] = selector(SelectionState(model, theta, answers, candidates), choosing)
        scores[:, step] = subjects.answer(step, items[:, step])
        answers = AnswerMatrix.of(items[:, : step + 1], scores[:, : step + 1])
        sets.append(estimator(model, answers, estimating))
        theta = sets[-1].mean
    return AdministeredTests(answers, EstimateSet(*map(np.stack, zip(*sets, strict=True))))


def _check_length(subjects: Subjects, length: int) -> None:
    fewest = (subjects.candidates >= 0).sum(axis=1).min()
    if not 1 <= length <= fewest:
        raise ValueError(
            f"`length` is {length}, outside 1 to the {fewest:,} items that every subject can be asked"
        )
