"""The loss of answers, which is minus their log likelihood, and the search for its minima."""

from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array
from ogive.models.item_curve import logistic, success_given, success_slope
from ogive.models.likelihood import TINY

from .response import ResponseModel

_MOST_ROUNDS = 60
_FIRST_RADIUS = 1.0
_WIDEST_RADIUS = 4.0
_SHORTEST_STEP = 1e-3
_LEAST_GAIN = 1e-5


class AnswerMatrix(NamedTuple):
    """Each array is subjects x answers. A weight of 0 pads a row."""

    items: Array
    scores: Array  # 1 or 0
    weights: Array

    @classmethod
    def of(cls, items: Array, scores: Array) -> "AnswerMatrix":
        """Answers of equal weight. The item -1 pads a row."""
        return cls(items, scores.astype(float), (items >= 0).astype(float))

    def subset(self, rows: Array) -> "AnswerMatrix":
        return AnswerMatrix(self.items[rows], self.scores[rows], self.weights[rows])


class Expansion(NamedTuple):
    """The loss near one ability per subject. Its Fisher information matrix is rootᵀ root."""

    loss: Array  # (subjects,)
    residuals: Array  # (subjects, answers), the loss's derivative in each logit
    slopes: Array  # (subjects, answers, dimensions), each logit's gradient
    root: Array  # (subjects, answers, dimensions)

    @property
    def gradient(self) -> Array:
        return np.asarray((self.residuals[:, None] @ self.slopes)[:, 0])


class Penalty(NamedTuple):
    """What is added to the loss: precision/2 ‖θ‖² - push/2 ‖θ - anchor‖², with every |θ| at most `bound`."""

    precision: float
    push: Array  # (subjects,)
    anchor: Array  # (subjects, dimensions)
    bound: float


def expand(model: ResponseModel, theta: Array, answers: AnswerMatrix) -> Expansion:
    items, scores, weights = answers
    logit, gradient = model.tangent(theta, items)
    known = logistic(logit)
    guess = model.guess[items]
    slip = model.slip[items]
    right = np.clip(success_given(known, guess, slip), TINY, 1 - TINY)
    rise = success_slope(known, guess, slip)
    variance = right * (1 - right)
    return Expansion(
        -(weights * np.log(np.where(scores > 0, right, 1 - right))).sum(axis=1),
        weights * (right - scores) * rise / variance,
        gradient,
        (np.sqrt(weights / variance) * rise)[..., None] * gradient,
    )


def solve_information(vectors: Array, root: Array, ridge: Array | float) -> Array:
    """(rootᵀ root + ridge I)⁻¹ vector for each subject, by Woodbury's identity where that is smaller."""
    ridge = np.reshape(ridge, (-1, 1, 1))
    _, answers, dimensions = root.shape
    column = vectors[..., None]
    if dimensions <= answers:
        return np.asarray(np.linalg.solve(root.mT @ root + ridge * np.eye(dimensions), column)[..., 0])
    inner = np.linalg.solve(root @ root.mT + ridge * np.eye(answers), root @ column)
    return np.asarray(((column - root.mT @ inner) / ridge)[..., 0])


def squared_distance(offsets: Array, root: Array) -> Array:
    """In posterior standard deviations: offsetᵀ (rootᵀ root + I) offset."""
    return np.asarray((offsets**2).sum(axis=1) + ((root @ offsets[..., None]) ** 2).sum(axis=(1, 2)))


def descend(model: ResponseModel, answers: AnswerMatrix, start: Array, penalty: Penalty) -> Array:
    """The minimum of loss + penalty that lies downhill from `start`, by Fisher scoring in a trust region."""

    def objective(rows: Array, theta: Array) -> tuple[Array, Array, Array]:
        here = expand(model, theta, answers.subset(rows))
        push = penalty.push[rows, None]
        away = theta - penalty.anchor[rows]
        value = here.loss + (penalty.precision * theta**2 - push * away**2).sum(axis=1) / 2
        gradient = here.gradient + penalty.precision * theta - push * away
        subjects, pinned = np.nonzero((np.abs(theta) >= penalty.bound) & (theta * gradient <= 0))
        gradient[subjects, pinned] = here.root[subjects, :, pinned] = 0
        return value, gradient, here.root

    theta = start.copy()
    rows = np.arange(len(start))
    radius = np.full(len(rows), _FIRST_RADIUS)
    value, gradient, root = objective(rows, theta)
    for _ in range(_MOST_ROUNDS):
        # This damping keeps a step within the radius, and vanishes at the minimum.
        damping = np.linalg.norm(gradient, axis=1) / radius + 1e-9
        step = solve_information(
            gradient, root, np.maximum(penalty.precision - penalty.push[rows], 0) + damping
        )
        tried = np.clip(theta[rows] - step, -penalty.bound, penalty.bound)
        new_value, new_gradient, new_root = objective(rows, tried)
        gain = value - new_value
        length = np.linalg.norm(step, axis=1)
        better = gain > 0
        theta[rows[better]] = tried[better]
        new_value[~better], new_gradient[~better], new_root[~better] = (
            part[~better] for part in (value, gradient, root)
        )
        radius = np.where(better, np.minimum(2 * radius, _WIDEST_RADIUS), length / 3)
        goes_on = (length > _SHORTEST_STEP) & (np.abs(gain) > _LEAST_GAIN * np.minimum(new_value**2, 1))
        if not goes_on.any():
            break
        rows, radius, value, gradient, root = (
            part[goes_on] for part in (rows, radius, new_value, new_gradient, new_root)
        )
    return theta
