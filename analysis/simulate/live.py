"""Tests given by the live engine, which chooses its own items and learns guess and slip rates as it goes."""

import time
from collections.abc import Sequence

import numpy as np

from ogive.engine.engine import Engine
from ogive.models.bank import Bank
from ogive.models.study import IRT
from ogive.models.study.estimators import EstimateSet
from ogive.models.study.loss import AnswerMatrix
from ogive.models.study.procedure import AdministeredTests
from ogive.models.study.subjects import LoggedSubjects, Subjects
from ogive.schema.events import Response

from .methods import Method

_SCALE = "default"
_COHORT = 200


def engine_for(model: IRT, method: Method) -> Engine:
    """Items and skills are named by number. A rate of 0 is left for the engine to learn."""
    a = model.slopes[:, 0]
    bank = Bank.of(
        [str(item) for item in range(model.items)],
        a=a,
        b=-model.intercepts / np.where(a == 0, 1, a),
        guess=np.where(model.guess > 0, model.guess, np.nan),
        slip=np.where(model.slip > 0, model.slip, np.nan),
        skills=[tuple(map(str, np.flatnonzero(row))) for row in model.q_matrix],
    )
    return Engine(bank, selector=method.selector, estimates=method.estimates, diversity=method.diversity)


def run_live(engine: Engine, subjects: Subjects, length: int, cohort: str) -> AdministeredTests:
    """The subjects sit side by side, one batch a step. `cohort` sets them apart from earlier ones."""
    names = [f"{cohort}-{number}" for number in range(len(subjects))]
    offered: Sequence[tuple[str, ...] | None] = [None] * len(names)
    if isinstance(subjects, LoggedSubjects):
        offered = [tuple(map(str, row[row >= 0].tolist())) for row in subjects.candidates]
    decisions = [engine.next(name, candidates=own) for name, own in zip(names, offered, strict=True)]
    items, scores = np.zeros((2, len(names), length), np.intp)
    members = []
    for step in range(length):
        asked = [decision.next_item for decision in decisions]
        items[:, step] = np.array(asked, np.intp)
        scores[:, step] = subjects.answer(step, items[:, step])
        responses = [
            Response(name, score, item, candidates=own)
            for name, score, item, own in zip(names, scores[:, step].tolist(), asked, offered, strict=True)
        ]
        taken = engine.step(_SCALE, responses, np.full(len(names), time.time()))
        decisions = taken.decisions()
        members.append(taken.results.estimates)
    return AdministeredTests(AnswerMatrix.of(items, scores), EstimateSet.of(np.array(members)[..., None]))


def warm_up(engine: Engine, earlier: Subjects, length: int) -> None:
    """Tests one cohort after another, so that later ones gain from what the engine has learned."""
    for first in range(0, len(earlier), _COHORT):
        run_live(engine, earlier.subset(np.arange(len(earlier))[first : first + _COHORT]), length, str(first))


def learned_noise(engine: Engine) -> tuple[float, float]:
    guess, slip = engine.processor(_SCALE).scale.fitted["noise"][0].item()
    return guess, slip
