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

from .filter import Dynamics, Known, Pass, Rows, follow

_NUDGE = 1e-6  # of a prior deviation, for a derivative by differences
_BLOCK = 16_384
_TOLERANCE = 0.05  # in log likelihood
_ROUNDS = 30


class Belief(NamedTuple):
    """A normal prior on one of the dynamics, cut off at 0 and at `most`."""

    sd: float
    mean: float = 0.0
    most: float = np.inf


@dataclass(frozen=True, eq=False)
class Problem:
    """Parameters are the columns' coefficients and then the `free` dynamics."""

    rows: Rows
    columns: Array
    prior_sd: Array  # of the coefficients; 0 leaves a column out
    known: Known
    free: Mapping[str, Belief]

    @cached_property
    def sd(self) -> Array:
        return np.append(self.prior_sd, [each.sd for each in self.free.values()])

    def with_columns(self, coefficients: Array) -> Known:
        return self.known._replace(mean=self.known.mean + self.columns @ coefficients.astype(np.float32))

    def standardised(self, point: "Point") -> Array:
        """The parameters in prior deviations from their prior means."""
        own = [(getattr(point.dynamics, name) - each.mean) / each.sd for name, each in self.free.items()]
        return np.append(point.coefficients / np.where(self.prior_sd > 0, self.prior_sd, 1), own)

    def moved(self, point: "Point", step: Array) -> "Point":
        linear, other = np.split(step * self.sd, [len(self.prior_sd)])
        changes = {
            name: max(getattr(point.dynamics, name) + by, 0.0)
            for name, by in zip(self.free, other, strict=True)
        }
        return Point(point.coefficients + linear, point.dynamics._replace(**changes))

    def follow(self, point: "Point", *, with_slopes: bool = False) -> Pass:
        columns = self.columns if with_slopes else None
        return follow(self.rows, point.dynamics, self.with_columns(point.coefficients), columns)

    def log_posterior(self, point: "Point", found: Pass) -> float:
        return log_likelihood(self.rows, found) - float(np.sum(self.standardised(point) ** 2)) / 2


class Point(NamedTuple):
    coefficients: Array
    dynamics: Dynamics


@dataclass(frozen=True, eq=False)
class Fit:
    """Matrices are over the standardised parameters, whose prior precision is the identity."""

    problem: Problem
    point: Point
    precision: Array
    scatter: Array  # the sum over subjects of the outer product of each one's gradient
    log_posterior: float
    log_likelihood: float
    gain: float  # in log posterior, that the last step promised

    @property
    def is_settled(self) -> bool:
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


def log_likelihood(rows: Rows, found: Pass) -> float:
    right = success(np.clip(found.logit, -20, 20), rows.guess, rows.slip)
    return float(rows.score @ np.log(right) + (1 - rows.score) @ np.log1p(-right))


def settle(problem: Problem, point: Point) -> Fit:
    for _ in range(_ROUNDS):
        fit = improve(problem, point)
        if fit.is_settled:
            break
        point = fit.point
    return fit


def improve(problem: Problem, point: Point) -> Fit:
    """One step of Fisher scoring, shortened until it helps."""
    found = problem.follow(point, with_slopes=True)
    information, by_subject = _derivatives(problem, point, found)
    precision = information + np.eye(len(information))
    gradient = by_subject.sum(axis=0) - problem.standardised(point)
    step = _bounded_step(problem, point, precision, gradient)
    here = problem.log_posterior(point, found)
    fit = Fit(
        problem, point, precision, by_subject.T @ by_subject, here, log_likelihood(problem.rows, found), 0.0
    )
    for _ in range(5):
        gain = float(step @ gradient - step @ precision @ step / 2)
        moved = problem.moved(point, step)
        there = problem.log_posterior(moved, problem.follow(moved))
        if there > here - _TOLERANCE:
            # The slopes leave out how a column changes the filter's gains, so a promise is not always kept.
            return replace(fit, point=moved, log_posterior=there, gain=min(gain, there - here))
        step /= 3
    return fit


def _derivatives(problem: Problem, point: Point, found: Pass) -> tuple[Array, Array]:
    """The Fisher information, and each subject's gradient."""
    known, count = problem.with_columns(point.coefficients), len(problem.sd)
    others = np.empty((len(problem.free), len(found.logit)), np.float32)
    for slopes, (name, each) in zip(others, problem.free.items(), strict=True):
        nudged = point.dynamics._replace(**{name: getattr(point.dynamics, name) + _NUDGE * each.sd})
        slopes[:] = (follow(problem.rows, nudged, known).logit - found.logit) / (_NUDGE * each.sd)
    start = problem.rows.start
    information, by_subject = np.zeros((count, count)), np.empty((len(start) - 1, count))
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


def _bounded_step(problem: Problem, point: Point, precision: Array, gradient: Array) -> Array:
    low, high = np.full((2, len(gradient)), [[-np.inf], [np.inf]])
    for at, (name, each) in enumerate(problem.free.items(), len(point.coefficients)):
        value = getattr(point.dynamics, name)
        low[at], high[at] = -value / each.sd, (each.most - value) / each.sd
    root = np.linalg.cholesky(precision)
    target = solve_triangular(root, gradient, lower=True)
    return np.asarray(lsq_linear(root.T, target, (low, high), method="bvls").x)
