"""Estimators of ability. Each gives a set of estimates, whose weighted mean chooses the next item."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array
from scipy.special import softmax

from ogive.models.compiled import Array
from ogive.models.likelihood import TINY

from .loss import AnswerMatrix, expand, solve_information, squared_distance
from .rat import mode_of, rat_set
from .response import ResponseModel

MAX_ESTIMATES = 100

_GRID = np.linspace(-5, 5, 201)[:, None]
_PAIRS_OF_DRAWS = 16
_LEAST_ERROR = 1e-3  # AdaBoost would give a faultless estimate infinite weight


class EstimateSet(NamedTuple):
    members: Array  # (..., subjects, estimates, dimensions)
    weights: Array  # (..., subjects, estimates), which sum to 1

    @classmethod
    def of(cls, members: Array) -> "EstimateSet":
        return cls(members, np.full(members.shape[:-1], 1 / members.shape[-2]))

    @property
    def mean(self) -> Array:
        """The paper's θ*."""
        return np.asarray((self.weights[..., None] * self.members).sum(axis=-2))

    def spread_around(self, point: Array) -> Array:
        """The mean of ‖θᵢ - point‖²: Lemma 1's accuracy term at the truth, and its diversity term at θ*."""
        squares = ((self.members - point[..., None, :]) ** 2).sum(axis=-1)
        return np.asarray((self.weights * squares).sum(axis=-1))


Estimator = Callable[[ResponseModel, AnswerMatrix, Generator], EstimateSet]


@dataclass(frozen=True)
class _Ensemble:
    estimates: int = 5

    def __post_init__(self) -> None:
        if not 1 <= self.estimates <= MAX_ESTIMATES:
            raise ValueError(f"`estimates` is {self.estimates}, outside 1 to {MAX_ESTIMATES}")


@dataclass(frozen=True)
class RAT(_Ensemble):
    """The estimator that keeps a set of diverse estimates, and takes their mean for the ability.

    It is called with the arguments of `posterior_mean`.

    Attributes:
        estimates: The size of the set, which is the paper's m.
        diversity: How hard each estimate is pushed from the earlier ones, which is the paper's λ.
        prior: True works on the log posterior. False is the paper's exact form, on the likelihood alone.

    Raises:
        ValueError: `estimates` is outside 1 to 100, or `diversity` is negative or not finite.

    >>> import numpy as np
    >>> from ogive.models.study import IRT, RAT, SELECTORS, SimulatedSubjects, run_tests
    >>> model = IRT.random(50)
    >>> subjects = SimulatedSubjects.draw(model, 10, np.random.default_rng(0))
    >>> tests = run_tests(model, subjects, SELECTORS["fisher"], RAT(estimates=3), length=5)
    >>> tests.path.members.shape  # steps, subjects, estimates, dimensions
    (5, 10, 3, 1)
    """

    diversity: float = 0.1
    prior: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.diversity < np.inf:
            raise ValueError(f"`diversity` is {self.diversity:g}, and must be finite and at least 0")

    def __call__(self, model: ResponseModel, answers: AnswerMatrix, random: Generator) -> EstimateSet:
        return EstimateSet.of(rat_set(model, answers, self.estimates, self.diversity, prior=self.prior))


@dataclass(frozen=True)
class Bagging(_Ensemble):
    """Maximum likelihood on bootstrap samples of the answers (Breiman, 1996)."""

    def __call__(self, model: ResponseModel, answers: AnswerMatrix, random: Generator) -> EstimateSet:
        shares = answers.weights / answers.weights.sum(axis=1, keepdims=True)
        samples = random.multinomial(shares.shape[1], shares, (self.estimates, len(shares)))
        members = [mode_of(model, answers._replace(weights=counts), prior=False) for counts in samples]
        return EstimateSet.of(np.stack(members, axis=1))


@dataclass(frozen=True)
class AdaBoost(_Ensemble):
    """Maximum likelihood in rounds, each weighing more the answers that the last one predicted wrongly.

    An estimate with weighted error ε has the vote log((1 - ε) / ε), or none if it is no better than chance.
    """

    def __call__(self, model: ResponseModel, answers: AnswerMatrix, random: Generator) -> EstimateSet:
        members = []
        votes = []
        for _ in range(self.estimates):
            members.append(mode_of(model, answers, prior=False))
            is_missed = (model.chances(members[-1], answers.items) > 0.5) != answers.scores
            total = answers.weights.sum(axis=1, keepdims=True)
            error = np.clip(
                (answers.weights * is_missed).sum(axis=1, keepdims=True) / total, _LEAST_ERROR, 0.5
            )
            votes.append(np.log((1 - error) / error) + TINY)
            weights = answers.weights * np.exp(votes[-1] * is_missed)
            answers = answers._replace(weights=weights * total / weights.sum(axis=1, keepdims=True))
        return EstimateSet(np.stack(members, axis=1), np.hstack(votes) / np.sum(votes, axis=0))


def maximum_likelihood(model: ResponseModel, answers: AnswerMatrix, random: Generator) -> EstimateSet:
    """Estimates ability as the maximum of the likelihood, within ±4 on each dimension.

    Args:
        model: The items.
        answers: `items`, `scores` and `weights`, each subjects x answers.
        random: Unused; every estimator is given a generator.

    Returns:
        A set of one estimate for each subject. Its `mean` is subjects x dimensions.

    >>> import numpy as np
    >>> from ogive.models.study import IRT, SELECTORS, SimulatedSubjects, maximum_likelihood, run_tests
    >>> model = IRT.random(50)
    >>> subjects = SimulatedSubjects.draw(model, 10, np.random.default_rng(0))
    >>> tests = run_tests(model, subjects, SELECTORS["fisher"], maximum_likelihood, length=1)
    >>> np.unique(tests.path.mean).round().tolist()  # one answer drives it to a bound
    [-4.0, 4.0]
    """
    return EstimateSet.of(mode_of(model, answers, prior=False)[:, None])


def posterior_mean(model: ResponseModel, answers: AnswerMatrix, random: Generator) -> EstimateSet:
    """Estimates ability as its posterior mean (EAP), under a standard Gaussian prior.

    Args:
        model: The items.
        answers: `items`, `scores` and `weights`, each subjects x answers.
        random: For importance sampling, in several dimensions. One dimension takes quadrature.

    Returns:
        A set of one estimate for each subject. Its `mean` is subjects x dimensions.

    >>> import numpy as np
    >>> from ogive.models.study import IRT, SELECTORS, SimulatedSubjects, posterior_mean, run_tests
    >>> model = IRT.random(50)
    >>> subjects = SimulatedSubjects.draw(model, 10, np.random.default_rng(0))
    >>> tests = run_tests(model, subjects, SELECTORS["fisher"], posterior_mean, length=1)
    >>> bool(abs(tests.path.mean).max() < 1.5)  # the prior keeps one answer from saying too much
    True
    """
    mean = _mean_on_grid(model, answers) if model.dimensions == 1 else _sampled_mean(model, answers, random)
    return EstimateSet.of(mean[:, None])


def _mean_on_grid(model: ResponseModel, answers: AnswerMatrix) -> Array:
    asked, columns = np.unique(answers.items, return_inverse=True)
    chances = model.chances(_GRID, asked[None]).T
    log_chances = np.log(np.vstack([1 - chances, chances]) + TINY)
    outcomes = columns + len(asked) * (answers.scores > 0)
    starts = np.arange(len(outcomes) + 1) * outcomes.shape[1]
    counts = csr_array((answers.weights.ravel(), outcomes.ravel(), starts), (len(outcomes), len(log_chances)))
    return np.asarray(softmax(counts @ log_chances - _GRID.T**2 / 2, axis=1) @ _GRID)


def _sampled_mean(model: ResponseModel, answers: AnswerMatrix, random: Generator) -> Array:
    """Draws mirrored pairs from the Gaussian at the mode, and weighs them by the real posterior.

    The log posterior's gradient has the mean 0, so a Newton step from each draw cuts noise without bias.
    """
    mode = mode_of(model, answers, prior=True)
    root = expand(model, mode, answers).root
    draws = []
    gradients = []
    log_weights = []
    for _ in range(_PAIRS_OF_DRAWS):
        # With H = rootᵀ root + I, `noise` has the covariance H, so H⁻¹ noise has the covariance H⁻¹.
        noise = random.normal(size=mode.shape) + np.einsum(
            "skd,sk->sd", root, random.normal(size=root.shape[:2])
        )
        offset = solve_information(noise, root, 1.0)
        for theta in mode + offset, mode - offset:
            log_ratio = (squared_distance(offset, root) - (theta**2).sum(axis=1)) / 2
            here = expand(model, theta, answers)
            draws.append(theta)
            gradients.append(here.gradient + theta)
            log_weights.append(log_ratio - here.loss)
    mean, gradient = np.einsum("ns,knsd->ksd", softmax(log_weights, axis=0), [draws, gradients])
    return np.asarray(mean - solve_information(gradient, root, 1.0))


def named_estimators(estimates: int = 5, diversity: float = 0.1) -> dict[str, Estimator]:
    """Every estimator, by its name in `ogive simulate`."""
    return {
        "rat": RAT(estimates, diversity),
        "paper": RAT(estimates, diversity, prior=False),
        "ml": maximum_likelihood,
        "eap": posterior_mean,
        "bagging": Bagging(estimates),
        "adaboost": AdaBoost(estimates),
    }
