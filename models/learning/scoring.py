"""The posterior mode by Fisher scoring, and the evidence by the Laplace approximation."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import lsq_linear
from scipy.special import log_ndtr, ndtr

from ogive.models.compiled import Array
from ogive.models.item_curve import success

from .filter import FilterResult, KnownPart, LearningDynamics, PracticeRows, run_filter

_NUDGE = 1e-6  # of a prior deviation, for a derivative by differences
_BLOCK = 16_384
_TOLERANCE = 0.05  # in log likelihood
_ROUNDS = 30


class TruncatedNormal(NamedTuple):
    """A normal prior on one of the dynamics, cut off at 0 and at `most`."""

    sd: float
    mean: float = 0.0
    most: float = np.inf


@dataclass(frozen=True, eq=False)
class LearningProblem:
    """Parameters are the columns' coefficients and then the `free` dynamics."""

    rows: PracticeRows
    columns: Array
    prior_sd: Array  # of the coefficients; 0 leaves a column out
    known: KnownPart
    free: Mapping[str, TruncatedNormal]

    @cached_property
    def sd(self) -> Array:
        return np.append(self.prior_sd, [each.sd for each in self.free.values()])

    def with_columns(self, coefficients: Array) -> KnownPart:
        return self.known._replace(mean=self.known.mean + self.columns @ coefficients.astype(np.float32))

    def standardised(self, point: "LearningParameters") -> Array:
        """The parameters in prior deviations from their prior means."""
        own = [(getattr(point.dynamics, name) - each.mean) / each.sd for name, each in self.free.items()]
        return np.append(point.coefficients / np.where(self.prior_sd > 0, self.prior_sd, 1), own)

    def moved(self, point: "LearningParameters", step: Array) -> "LearningParameters":
        linear, other = np.split(step * self.sd, [len(self.prior_sd)])
        changes = {
            name: max(getattr(point.dynamics, name) + by, 0.0)
            for name, by in zip(self.free, other, strict=True)
        }
        return LearningParameters(point.coefficients + linear, point.dynamics._replace(**changes))

    def run_filter(self, point: "LearningParameters", *, with_slopes: bool = False) -> FilterResult:
        columns = self.columns if with_slopes else None
        return run_filter(self.rows, point.dynamics, self.with_columns(point.coefficients), columns)

    def log_posterior(self, point: "LearningParameters", found: FilterResult) -> float:
        return log_likelihood(self.rows, found) - float(np.sum(self.standardised(point) ** 2)) / 2


class LearningParameters(NamedTuple):
    coefficients: Array
    dynamics: LearningDynamics


@dataclass(frozen=True, eq=False)
class LearningFit:
    """Matrices are over the standardised parameters, whose prior precision is the identity."""

    problem: LearningProblem
    point: LearningParameters
    precision: Array
    scatter: Array  # the sum over subjects of the outer product of each one's gradient
    log_posterior: float
    log_likelihood: float
    gain: float  # in log posterior, that the last step promised

    @property
    def converged(self) -> bool:
        return self.gain < _TOLERANCE

    @cached_property
    def covariance(self) -> Array:
        return np.linalg.inv(self.precision)

    @property
    def log_evidence(self) -> float:
        free = self.problem.free
        sd = (np.sqrt(np.diag(self.covariance)) * self.problem.sd)[len(self.point.coefficients) :]
        # A cut at zero takes a share of the posterior's mass, and of the prior's.
        cuts = sum(
            log_ndtr(getattr(self.point.dynamics, name) / own) - np.log(ndtr(each.mean / each.sd))
            for (name, each), own in zip(free.items(), sd, strict=True)
        )
        return float(self.log_posterior - np.linalg.slogdet(self.precision)[1] / 2 + cuts)


def log_likelihood(rows: PracticeRows, found: FilterResult) -> float:
    right = success(np.clip(found.logit, -20, 20), rows.guess, rows.slip)
    return float(rows.score @ np.log(right) + (1 - rows.score) @ np.log1p(-right))


def find_mode(problem: LearningProblem, point: LearningParameters) -> LearningFit:
    for _ in range(_ROUNDS):
        fit = scoring_step(problem, point)
        if fit.converged:
            break
        point = fit.point
    return fit


def scoring_step(problem: LearningProblem, point: LearningParameters) -> LearningFit:
    """One step of Fisher scoring, shortened until it helps."""
    found = problem.run_filter(point, with_slopes=True)
    information, by_subject = _derivatives(problem, point, found)
    precision = information + np.eye(len(information))
    gradient = by_subject.sum(axis=0) - problem.standardised(point)
    step = _bounded_step(problem, point, precision, gradient)
    here = problem.log_posterior(point, found)
    fit = LearningFit(
        problem, point, precision, by_subject.T @ by_subject, here, log_likelihood(problem.rows, found), 0.0
    )
    for _ in range(5):
        gain = float(step @ gradient - step @ precision @ step / 2)
        moved = problem.moved(point, step)
        there = problem.log_posterior(moved, problem.run_filter(moved))
        if there > here - _TOLERANCE:
            # The slopes leave out how a column changes the filter's gains, so a promise is not always kept.
            return replace(fit, point=moved, log_posterior=there, gain=min(gain, there - here))
        step /= 3
    return fit


def _derivatives(
    problem: LearningProblem, point: LearningParameters, found: FilterResult
) -> tuple[Array, Array]:
    """The Fisher information, and each subject's gradient."""
    known = problem.with_columns(point.coefficients)
    count = len(problem.sd)
    others = np.empty((len(problem.free), len(found.logit)), np.float32)
    for slopes, (name, each) in zip(others, problem.free.items(), strict=True):
        nudged = point.dynamics._replace(**{name: getattr(point.dynamics, name) + _NUDGE * each.sd})
        slopes[:] = (run_filter(problem.rows, nudged, known).logit - found.logit) / (_NUDGE * each.sd)
    start = problem.rows.start
    information = np.zeros((count, count))
    by_subject = np.empty((len(start) - 1, count))
    for subjects in blocks(start):
        own = slice(start[subjects.start], start[subjects.stop])
        root = np.sqrt(found.weight[own])
        weighted = np.hstack([found.slopes[own], others[:, own].T]) * root[:, None]
        information += weighted.T @ weighted
        weighted *= (found.residual[own] / root)[:, None]
        by_subject[subjects] = np.add.reduceat(weighted, start[subjects] - own.start)
    return information * np.outer(problem.sd, problem.sd), by_subject * problem.sd


def blocks(start: Array, rows: int = _BLOCK) -> list[range]:
    """Ranges of subjects with about so many rows."""
    cuts = np.unique(np.searchsorted(start, [*range(0, start[-1], rows), start[-1]]))
    return [range(first, end) for first, end in itertools.pairwise(cuts)]


def _bounded_step(
    problem: LearningProblem, point: LearningParameters, precision: Array, gradient: Array
) -> Array:
    low, high = np.full((2, len(gradient)), [[-np.inf], [np.inf]])
    for at, (name, each) in enumerate(problem.free.items(), len(point.coefficients)):
        value = getattr(point.dynamics, name)
        low[at] = -value / each.sd
        high[at] = (each.most - value) / each.sd
    root = np.linalg.cholesky(precision)
    target = solve_triangular(root, gradient, lower=True)
    return np.asarray(lsq_linear(root.T, target, (low, high), method="bvls").x)
