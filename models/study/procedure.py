"""The paper's Algorithm 1, for many subjects at once: choose an item, hear the answer, estimate again."""

from typing import NamedTuple

import numpy as np

from .estimators import EstimateSet, Estimator
from .loss import Answers
from .response import ResponseModel
from .situation import Selector, Situation
from .subjects import Subjects


class Tests(NamedTuple):
    """What happened in each subject's test."""

    answers: Answers
    path: EstimateSet  # after each step, which is the first axis


def run_tests(
    model: ResponseModel,
    subjects: Subjects,
    selector: Selector,
    estimator: Estimator,
    length: int = 20,
    *,
    seed: int = 0,
) -> Tests:
    """Gives each subject an adaptive test. `model` is what the test believes, which need not be the truth."""
    _check_length(subjects, length)
    choosing, estimating = np.random.default_rng(seed).spawn(2)
    items, scores = np.zeros((2, len(subjects), length), np.intp)
    theta, candidates = np.zeros((len(subjects), model.dimensions)), subjects.candidates
    answers, sets = Answers.of(items[:, :0], scores[:, :0]), []
    for step in range(length):
        items[:, step] = selector(Situation(model, theta, answers, candidates), choosing)
        scores[:, step] = subjects.answer(step, items[:, step])
        answers = Answers.of(items[:, : step + 1], scores[:, : step + 1])
        sets.append(estimator(model, answers, estimating))
        theta = sets[-1].mean
    return Tests(answers, EstimateSet(*map(np.stack, zip(*sets, strict=True))))


def _check_length(subjects: Subjects, length: int) -> None:
    fewest = (subjects.candidates >= 0).sum(axis=1).min()
    if not 1 <= length <= fewest:
        raise ValueError(
            f"`length` is {length}, outside 1 to the {fewest:,} items that every subject can be asked"
        )
