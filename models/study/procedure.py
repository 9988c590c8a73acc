"""The paper's Algorithm 1, for many subjects at once: choose an item, hear the answer, estimate again."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..compiled import Array
from .estimators import EstimateSet, Estimator
from .loss import Answers
from .response import ResponseModel
from .selectors import Selector, Situation
from .subjects import Subjects

_BLOCK_CELLS = 2**20
_CELLS_PER_CANDIDATE = 8  # beside its gradient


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
    check_length(subjects, length)
    choosing, estimating = np.random.default_rng(seed).spawn(2)
    items, scores = np.zeros((2, len(subjects), length), np.intp)
    theta, blocks = np.zeros((len(subjects), model.dimensions)), list(_blocks(subjects, model.dimensions))
    answers, sets = Answers.of(items[:, :0], scores[:, :0]), []
    for step in range(length):
        for rows, candidates in blocks:
            items[rows, step] = selector(
                Situation(model, theta[rows], answers.take(rows), candidates), choosing
            )
        scores[:, step] = subjects.answer(step, items[:, step])
        answers = Answers.of(items[:, : step + 1], scores[:, : step + 1])
        sets.append(estimator(model, answers, estimating))
        theta = sets[-1].mean
    return Tests(answers, EstimateSet(*map(np.stack, zip(*sets, strict=True))))


def check_length(subjects: Subjects, length: int) -> None:
    fewest = (subjects.candidates >= 0).sum(axis=1).min()
    if not 1 <= length <= fewest:
        raise ValueError(
            f"`length` is {length}, outside 1 to the {fewest:,} items that every subject can be asked"
        )


def _blocks(subjects: Subjects, dimensions: int) -> Iterator[tuple[Array, Array]]:
    """Rows and their candidates. Subjects with about as many go together, in blocks that fit the cache."""
    candidates = subjects.candidates
    counts = np.broadcast_to((candidates >= 0).sum(axis=1), len(subjects))
    waiting = np.argsort(-counts, kind="stable")
    while len(waiting):
        width = counts[waiting[0]]
        rows, waiting = np.split(
            waiting, [max(_BLOCK_CELLS // (width * (dimensions + _CELLS_PER_CANDIDATE)), 1)]
        )
        yield rows, (candidates if len(candidates) == 1 else candidates[rows, :width])
