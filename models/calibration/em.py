"""The EM iteration. Each round takes one Newton step per item, then puts the scale back in its place.

Plain EM creeps along a shift or stretch of the whole scale, the slower the longer the test. Rescaling
(parameter expansion) takes that way in one step, and keeps the priors of many items from dragging the scale.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import solveh_banded

from ogive.models.compiled import Array

from .acceleration import Anderson
from .grid import expect_on_grid, grid_for
from .parameters import ItemPrior, ParameterLayout
from .posterior import AbilityDistribution, Posteriors, expect
from .quadrature import rules_for

# What holds the scale: standard abilities, that are uncorrelated too, slopes of 1, or anchor items.
Identification = Literal["standard", "uncorrelated", "rasch", "anchored"]

_LONGEST_LINK = 0.5
_MOST_STEEPENING = 1.25
_LONGEST_LINEAR_STEP = 0.3
_SMALLEST_STEP_SIZE = 1 / 8


class EmParameters(NamedTuple):
    items: Array  # the free item parameters
    mean: Array  # (D,) of the population
    covariance: Array  # (D, D)

    @property
    def population(self) -> AbilityDistribution:
        return AbilityDistribution(self.mean, np.linalg.inv(self.covariance))

    def flat(self) -> Array:
        return np.concatenate([self.items, self.mean, self.covariance.ravel()])


class Expectation(NamedTuple):
    log_likelihood: float
    gradient: Array  # (free parameters,)
    band: Array  # (bandwidth, free parameters) the information that known abilities would give
    link_gradient: Array  # (2,) the anchors' part, by a stretch and a shift of the abilities
    link_information: Array  # (2, 2)


class EmRound(NamedTuple):
    expected: Expectation
    objective: float
    update: EmParameters
    weight: Array  # makes a change of the flat point one in standard errors


class EmSolution(NamedTuple):
    point: EmParameters
    expected: Expectation
    rounds: int
    converged: bool


@dataclass(frozen=True, eq=False)
class EmProblem:
    layout: ParameterLayout
    prior: ItemPrior
    identification: Identification
    posteriors: Posteriors

    def node_counts(self) -> Array:
        """About how many nodes of its own each subject has, or would have."""
        rule = self.posteriors.rule
        counts = np.diff(rules_for(self.layout.dimensions).start)
        return np.asarray(counts[rule if rule.any() else rule + self.posteriors.finer_by + 1])

    def expect(self, point: EmParameters, *, observed: bool = False) -> Expectation:
        layout = self.layout
        table = self.layout.table(point.items)
        gradient = np.zeros(table.shape)
        information = np.zeros((*table.shape, table.shape[1]))
        given = layout.cuts.answers, table, point.population
        # Once subjects have nodes of their own, they keep them.
        grid = None if self.posteriors.rule.any() else grid_for(*given, int(self.node_counts()[0]))
        if grid is None:
            value = expect(
                *given, rules_for(layout.dimensions), self.posteriors, observed, gradient, information
            )
            value -= len(self.posteriors.mean) * np.linalg.slogdet(point.covariance)[1] / 2
        else:
            value = expect_on_grid(*given, grid, self.posteriors, observed, gradient, information)
        value += layout.cuts.between @ np.log(-np.expm1(-layout.gaps(table)))
        a = table[layout.anchored, 0]
        link = np.einsum("c,cij->ij", a * a, information[layout.anchored, :2, :2])
        return Expectation(
            float(value),
            *layout.collect(table, gradient, information, self.prior.strength),
            a @ gradient[layout.anchored, :2],
            link + np.tril(link, -1).T + 1e-6 * np.eye(2),
        )

    def iterate(self, point: EmParameters) -> EmRound:
        expected = self.expect(point)
        log_prior, pull, curvature = self.prior.at(point.items)
        band = expected.band.copy()
        band[0] = band[0] * (1 + 1e-10) + curvature
        step = solveh_banded(band, expected.gradient + pull, lower=True)
        items = point.items + self.layout.shorten(point.items, step)
        means = self.posteriors.mean
        mean = means.mean(axis=0)
        covariance = self.posteriors.covariance.mean(axis=0) + (means - mean).T @ (means - mean) / len(means)
        update = self._rescaled(EmParameters(items, mean, covariance), point, expected)
        per_sd = 1 / np.sqrt(update.covariance.diagonal())
        weight = EmParameters(np.sqrt(band[0] / len(means)), per_sd, np.outer(per_sd, per_sd)).flat()
        return EmRound(expected, expected.log_likelihood + log_prior, update, weight * np.sqrt(len(means)))

    def _rescaled(self, point: EmParameters, previous: EmParameters, expected: Expectation) -> EmParameters:
        """The same fit in terms of stretch @ theta + shift."""
        dimensions = self.layout.dimensions
        subjects = len(self.posteriors.mean)
        table = self.layout.table(point.items)
        stretch = np.eye(dimensions)
        if self.identification == "standard":
            stretch /= np.sqrt(point.covariance.diagonal())
        elif self.identification == "uncorrelated":
            # Of all rotations, the nearest to the last: errors of quadrature would keep it turning.
            root = np.linalg.cholesky(point.covariance)
            overlap = (table[:, :dimensions] @ root).T @ self.layout.table(previous.items)[:, :dimensions]
            left, _, right = np.linalg.svd(overlap)
            stretch = np.linalg.inv(root @ left @ right)
        shift = -stretch @ point.mean
        if self.identification == "anchored":
            stretch[0, 0], shift[0] = self._link(point, expected)
        steepening = np.linalg.inv(stretch)
        if self.identification in ("standard", "uncorrelated"):
            # With few subjects, priors flatten the slopes and abilities spread out to make up for it.
            # Undoing all of that in every round would steepen the slopes without end.
            steepening /= np.maximum(np.linalg.norm(steepening, axis=0) / _MOST_STEEPENING, 1)
        table[:, :dimensions] = table[:, :dimensions] @ steepening
        table[:, dimensions] -= table[:, :dimensions] @ shift
        # One more subject per dimension, of independent standard abilities, keeps the covariance regular.
        share = self.prior.strength * dimensions / (subjects + self.prior.strength * dimensions)
        covariance = (1 - share) * stretch @ point.covariance @ stretch.T + share * np.eye(dimensions)
        return EmParameters(
            self.prior.clip_slopes(self.layout.vector(table)), stretch @ point.mean + shift, covariance
        )

    def _link(self, point: EmParameters, expected: Expectation) -> tuple[float, float]:
        """A Newton step towards the stretch and shift of the abilities that suit the anchors best."""
        if self.layout.free[:, 0].any():
            growth, move = np.linalg.solve(expected.link_information, expected.link_gradient)
        else:  # slopes of 1 cannot be stretched
            growth = 0.0
            move = expected.link_gradient[1] / expected.link_information[1, 1]
        length = max(abs(growth), abs(move + growth * point.mean[0]) / np.sqrt(point.covariance[0, 0]))
        share = _LONGEST_LINK / max(length, _LONGEST_LINK)
        return 1 + share * growth, share * move

    def towards(self, point: EmParameters, target: Array) -> EmParameters:
        """As far towards a flat point as is allowed."""
        items, mean, covariance = np.split(target, [len(point.items), len(point.items) + len(point.mean)])
        covariance = covariance.reshape(point.covariance.shape)
        if np.linalg.eigvalsh(covariance - point.covariance / 4)[0] <= 0:
            return point
        return EmParameters(
            point.items + self.layout.shorten(point.items, items - point.items), mean, covariance
        )


class StepDamper:
    """Finds the items that still move too far to be extrapolated, and halves steps that oscillate."""

    def __init__(self, layout: ParameterLayout) -> None:
        self._item = layout.item
        self._previous = np.zeros(layout.size)
        self._step_size = np.ones(len(layout.first))

    def damp(self, step: Array) -> tuple[Array, Array]:
        """The step to take, and which parameters belong to an item that moves far."""
        far = np.bincount(self._item, np.abs(step) > _LONGEST_LINEAR_STEP, len(self._step_size)) > 0
        oscillating = far & (
            np.bincount(self._item, step * (self._previous + step / 2), len(self._step_size)) < 0
        )
        self._step_size[oscillating] = np.maximum(self._step_size[oscillating] / 2, _SMALLEST_STEP_SIZE)
        self._previous = step
        return step * self._step_size[self._item], far[self._item]


def maximise(problem: EmProblem, point: EmParameters, tolerance: float, most_rounds: int) -> EmSolution:
    """Iterates until no parameter is about to move by `tolerance` standard errors."""
    mixer = Anderson()
    damper = StepDamper(problem.layout)
    fallback = point
    last_objective = -np.inf
    last_residual = np.inf
    for rounds in range(1, most_rounds):
        expected, objective, update, weight = problem.iterate(point)
        now = point.flat()
        change = (update.flat() - now) * weight
        residual = float(np.linalg.norm(change))
        if objective < last_objective and residual > last_residual:  # the extrapolation did harm
            point = fallback
            last_objective = -np.inf
            mixer.forget()
            continue
        step, far = damper.damp(update.items - point.items)
        fallback = update._replace(items=point.items + step)
        last_objective = objective
        last_residual = residual
        near = ~np.pad(far, (0, len(now) - len(far)))
        mixed = np.where(near, mixer.propose(now, fallback.flat(), weight * near), fallback.flat())
        proposal = problem.towards(fallback, mixed)
        if np.abs([change, (proposal.flat() - now) * weight]).max() < tolerance:
            return EmSolution(point, expected, rounds, True)
        point = proposal
    return EmSolution(fallback, problem.expect(fallback), most_rounds, False)
