"""The E step on one grid for all subjects. Where tables are dense and posteriors wide, it is two matrix
products, and several times faster than nodes that follow each subject."""

import math

import numpy as np

from ogive.models.compiled import Array, allocating_kernel, kernel
from ogive.models.item_curve import success

from .likelihood import LARGEST_LOGIT, fill_p, gather_subject
from .posterior import AbilityDistribution, Nodes, Posteriors, add_derivatives
from .responses import CutCounts

_RADIUS = 6.0  # in standard deviations of the population
# With a spacing of h, the sum is off by about exp(-2 pi^2 sd^2 / h^2), and exp(-2 pi^2 / (slope h)).
_PER_POSTERIOR_SD = 1.2
_PER_LOGIT = 1.3
_WIDEST_SPACING = 0.6
_BLOCK_CELLS = 2**15
# Costs in nanoseconds. Only their ratios matter.
_GRID_CELL = 0.25
_GRID_NODE = 10
_GRID_TABLE = 50
_OWN_ANSWER = 9
_OWN_NODE = 100


def grid_for(
    answers: CutCounts, parameters: Array, population: AbilityDistribution, own_nodes: int
) -> Array | None:
    """Standard points (nodes, D) fine enough for every posterior, or None if `own_nodes` each cost less."""
    subjects = len(answers.start) - 1
    cuts = len(parameters)
    dimensions = len(population.mean)
    own_cost = own_nodes * (len(answers.cut) * _OWN_ANSWER + subjects * _OWN_NODE)
    affordable = own_cost / (subjects * (cuts * _GRID_CELL + _GRID_NODE) + cuts * _GRID_TABLE)
    if affordable < _points_within(_WIDEST_SPACING, dimensions):
        return None
    slopes = parameters[:, :dimensions] @ np.linalg.cholesky(np.linalg.inv(population.precision))
    steepness = (slopes**2).sum(axis=1)
    narrowest = 1 / math.sqrt(1 + _largest_total(answers, steepness) / 4)
    spacing = min(
        _PER_POSTERIOR_SD * narrowest, _PER_LOGIT / math.sqrt(steepness.max() + 1e-9), _WIDEST_SPACING
    )
    if affordable < _points_within(spacing, dimensions):
        return None
    half = int(_RADIUS / spacing)
    points = (np.indices([2 * half + 1] * dimensions).reshape(dimensions, -1).T - half) * spacing
    return np.asarray(points[(points**2).sum(axis=1) <= _RADIUS**2])


def _points_within(spacing: float, dimensions: int) -> float:
    return float((math.sqrt(math.pi) * _RADIUS / spacing) ** dimensions / math.gamma(dimensions / 2 + 1))


def expect_on_grid(
    answers: CutCounts,
    parameters: Array,
    population: AbilityDistribution,
    grid: Array,
    posteriors: Posteriors,
    observed: bool,
    gradient: Array,
    information: Array,
) -> float:
    """Does what `posterior.expect` does, and returns the log-likelihood."""
    (nodes, dimensions) = grid.shape
    cuts = len(parameters)
    theta = np.ones((nodes, dimensions + 1))
    theta[:, :-1] = population.mean + grid @ np.linalg.cholesky(np.linalg.inv(population.precision)).T
    logit = np.clip(parameters[:, : dimensions + 1] @ theta.T, -LARGEST_LOGIT, LARGEST_LOGIT)
    guess, slip = parameters.T[-2:, :, None] if parameters.shape[1] > dimensions + 1 else (0, 0)
    chance = success(logit, guess, slip)
    log_prior = -(grid**2).sum(axis=1) / 2
    logs = np.vstack([np.log(chance), np.log1p(-chance), log_prior - np.log(np.exp(log_prior).sum())])
    powers = (theta[:, :, None] * theta[:, None, :]).reshape(nodes, -1)
    subjects = len(posteriors.mean)
    rows = max(_BLOCK_CELLS // max(len(logs), nodes), 64)
    total = 0.0
    counts = np.zeros((nodes, len(logs)))
    moments = np.empty((subjects, powers.shape[1]))
    for first in range(0, subjects, rows):
        block = np.zeros((min(rows, subjects - first), len(logs)))
        _spread_out(answers, first, block)
        weight = logs.T @ block.T
        peak = weight.max(axis=0)
        weight -= peak
        np.exp(np.maximum(weight, -100, out=weight), out=weight)  # subnormal numbers would be slow
        mass = weight.sum(axis=0)
        weight *= 1 / mass
        total += (peak + np.log(mass)).sum()
        counts += weight @ block
        moments[first : first + rows] = weight.T @ powers
    second = moments.reshape(subjects, dimensions + 1, dimensions + 1)
    mean = posteriors.mean[:] = posteriors.mode[:, :-1] = second[:, -1, :-1]
    posteriors.covariance[:] = second[:, :-1, :-1] - mean[:, :, None] * mean[:, None, :]
    # The expected counts at a node are the answers of one subject whose ability is known.
    at_nodes = CutCounts(
        np.arange(nodes + 1, dtype=np.int32) * cuts,
        np.tile(np.arange(cuts, dtype=np.int32), nodes),
        counts[:, :cuts].astype(np.float32).ravel(),
        counts[:, cuts:-1].astype(np.float32).ravel(),
    )
    _add_known(at_nodes, parameters, theta, observed, gradient, information)
    return float(total)


@kernel
def _largest_total(answers: CutCounts, value: Array) -> float:
    """The largest sum, over one subject's answers, of weight x the cut's value."""
    largest = 0.0
    for subject in range(len(answers.start) - 1):
        total = 0.0
        for n in range(np.uint32(answers.start[subject]), np.uint32(answers.start[subject + 1])):
            total += (answers.passed[n] + answers.failed[n]) * value[np.uint32(answers.cut[n])]
        largest = max(largest, total)
    return largest


@kernel
def _spread_out(answers: CutCounts, first: int, block: Array) -> None:
    """Each subject's row of `block` gets the passes at every cut, then the failures, then a 1."""
    cuts = block.shape[1] // 2
    for row in range(len(block)):
        passed = block[row, :cuts]
        failed = block[row, cuts:]
        for n in range(np.uint32(answers.start[first + row]), np.uint32(answers.start[first + row + 1])):
            cut = np.uint32(answers.cut[n])
            passed[cut] = answers.passed[n]
            failed[cut] = answers.failed[n]
        block[row, -1] = 1.0


@allocating_kernel
def _add_known(
    answers: CutCounts, parameters: Array, theta: Array, observed: bool, gradient: Array, information: Array
) -> None:
    weight = np.empty(1)
    p = np.empty((1, len(parameters)))
    weight[0] = 1.0
    for node in range(len(theta)):
        work = gather_subject(answers, node, parameters, theta.shape[1] - 1)
        fill_p(work, theta[node], p[0])
        add_derivatives(work, Nodes(theta[node : node + 1], weight, p, 0.0), observed, gradient, information)
