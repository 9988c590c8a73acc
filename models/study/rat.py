"""The RAT set for any response model. `models.adaptive.rat` states the objective and both of its forms.

One-dimensional IRT is solved by the live service's kernels, and everything else by the general search.
"""

import numpy as np

from ogive.models.adaptive.rat import Window, add_trial, open_window, solve
from ogive.models.compiled import Array, kernel
from ogive.models.likelihood import Gaussian, Trial

from .loss import AnswerMatrix, Penalty, descend, expand, squared_distance
from .response import IRT, ResponseModel

BOUND = 4.0  # on each dimension, where no prior keeps an estimate finite
_REACH = 2.0  # posterior standard deviations


def rat_set(
    model: ResponseModel, answers: AnswerMatrix, size: int, diversity: float, *, prior: bool
) -> Array:
    """Subjects x `size` x dimensions."""
    if not (isinstance(model, IRT) and model.dimensions == 1):
        return general_rat_set(model, answers, size, diversity, prior=prior)
    items, scores, weights = answers
    curves = (part[items] for part in (model.slopes[:, 0], model.intercepts, model.guess, model.slip))
    trials = np.stack([*curves, weights * scores, weights * (1 - scores)], axis=-1, dtype=float)
    members = np.empty((len(items), size))
    _solve_windows(Window.zeros(1), trials, not prior, float(diversity), members)
    return members[..., None]


def mode_of(model: ResponseModel, answers: AnswerMatrix, *, prior: bool) -> Array:
    """The posterior mode, or without the prior the maximum likelihood estimate: subjects x dimensions."""
    return rat_set(model, answers, 1, 0.0, prior=prior)[:, 0]


@kernel
def _solve_windows(scratch: Array, trials: Array, exact: bool, diversity: float, members: Array) -> None:
    window = scratch[0]
    for subject in range(len(trials)):
        open_window(window, Gaussian(0.0, 1.0), exact)
        for answer in range(trials.shape[1]):
            slope, intercept, guess, slip, passes, fails = trials[subject, answer]
            add_trial(window, Trial(slope, intercept, 0.0, guess, slip, passes, fails))
        solve(window, diversity, members[subject], 0.0)


def general_rat_set(
    model: ResponseModel, answers: AnswerMatrix, size: int, diversity: float, *, prior: bool
) -> Array:
    """With the prior, λ t is at most half the posterior's least curvature, and estimates stay in reach."""
    subjects, length = answers.items.shape
    origin = np.zeros((subjects, model.dimensions))
    penalty = Penalty(float(prior), np.zeros(subjects), origin, np.inf if prior else BOUND)
    mode = descend(model, answers, origin, penalty)
    members = np.repeat(mode[:, None], size, axis=1)
    if diversity == 0:
        return members

    push = np.full(subjects, diversity * length)
    root = expand(model, mode, answers).root
    if prior:
        least_information = np.linalg.eigvalsh(root.mT @ root)[:, 0] if model.dimensions <= length else 0
        push = np.minimum(push, (1 + least_information) / 2)
    for number in range(size):
        anchor = members[:, :number].mean(axis=1) if number else origin
        offset = descend(model, answers, mode, penalty._replace(push=push, anchor=anchor)) - mode
        if prior:
            offset /= np.maximum(np.sqrt(squared_distance(offset, root)) / _REACH, 1)[:, None]
        members[:, number] += offset
    return members
