"""Each subject's posterior, on nodes that follow it however narrow it is, and the E step over them."""

import math
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array, allocating_kernel, subkernel

from .likelihood import LOGIT, Sheet, add_multiple, chain_rule, clear, differentiate, log_likelihood, sheet_of
from .quadrature import LOGIT_VARIANCES, Rules
from .responses import Answers

_MOST_MODE_STEPS = 60
_MOST_EXACT_SLOPES = 2
_NEAR_MODE = 0.1**2  # squared posterior standard deviations


class Population(NamedTuple):
    mean: Array  # (D,)
    precision: Array  # (D, D)


class Posteriors(NamedTuple):
    """What is kept about the subjects from one E step to the next."""

    mode: Array  # (subjects, D + 1), ending in 1
    rung: Array  # (subjects,) never falls, or the iteration could go round in circles
    extra_rungs: int
    mean: Array  # (subjects, D)
    covariance: Array  # (subjects, D, D)


class Nodes(NamedTuple):
    """One subject's posterior as K weighted points."""

    theta: Array  # (K, D + 1)
    weight: Array  # (K,)
    p: Array  # (K, n)
    log_marginal: float  # without the population's log determinant


@allocating_kernel
def expect(
    answers: Answers,
    parameters: Array,
    population: Population,
    rules: Rules,
    posteriors: Posteriors,
    observed: bool,
    gradient: Array,
    information: Array,
) -> float:
    """Adds the posterior means of each cut's score and curvature to `gradient` (cuts, width) and the lower
    triangles of `information` (cuts, width, width). Returns the sum of the subjects' `log_marginal`."""
    total = 0.0
    for subject in range(len(posteriors.mode)):
        sheet = sheet_of(answers, subject, parameters, len(population.mean))
        nodes = nodes_of(sheet, subject, population, rules, posteriors)
        _store_moments(nodes, posteriors.mean[subject], posteriors.covariance[subject])
        add_derivatives(sheet, nodes, observed, gradient, information)
        total += nodes.log_marginal
    return total


@allocating_kernel
def add_derivatives(sheet: Sheet, nodes: Nodes, observed: bool, gradient: Array, information: Array) -> None:
    width = len(sheet.parameters)
    sums = np.zeros((width * (width + 3) // 2, len(sheet.cut)))
    _average_derivatives(sheet, nodes, observed, sums)
    _add_to_cuts(sheet.cut, sums, gradient, information)


@allocating_kernel
def nodes_of(
    sheet: Sheet, subject: int, population: Population, rules: Rules, posteriors: Posteriors
) -> Nodes:
    """Adaptive quadrature: theta = mode + L^-T z for a rule's points z, where L L' is the curvature."""
    mode, dimensions = posteriors.mode[subject], len(population.mean)
    root, step = np.zeros((dimensions, dimensions)), np.empty(dimensions)
    _climb_to_mode(sheet, population, mode, root, step, np.empty(len(sheet.cut)))
    rung = max(posteriors.rung[subject], _rung_needed(sheet, root) + posteriors.extra_rungs)
    posteriors.rung[subject] = rung
    first, count = rules.start[rung], rules.start[rung + 1] - rules.start[rung]
    theta, weight, p = np.empty((count, dimensions + 1)), np.empty(count), np.empty((count, len(sheet.cut)))
    for k in range(count):
        _solve_transposed(root, rules.point[first + k], step)
        for i in range(dimensions + 1):
            theta[k, i] = mode[i] + step[i] if i < dimensions else 1.0
        weight[k] = rules.log_weight[first + k] + _log_posterior(sheet, population, theta[k], p[k])
    log_marginal = _normalise(weight)
    for i in range(dimensions):
        log_marginal -= math.log(root[i, i])
    return Nodes(theta, weight, p, log_marginal)


@subkernel
def pull_of(population: Population, theta: Array, i: int) -> float:
    """Entry i of precision (theta - mean)."""
    pull = 0.0
    for j in range(len(population.mean)):
        pull += population.precision[i, j] * (theta[j] - population.mean[j])
    return pull


@subkernel
def _log_posterior(sheet: Sheet, population: Population, theta: Array, p: Array) -> float:
    value = log_likelihood(sheet, theta, p)
    for i in range(len(population.mean)):
        value -= (theta[i] - population.mean[i]) * pull_of(population, theta, i) / 2
    return value


@subkernel
def _climb_to_mode(
    sheet: Sheet, population: Population, theta: Array, root: Array, step: Array, p: Array
) -> None:
    """Fisher scoring, which takes half a step back while it has gone downhill."""
    best = -math.inf
    for _ in range(_MOST_MODE_STEPS):
        value = _log_posterior(sheet, population, theta, p)
        if value < best:
            for i in range(len(step)):
                step[i] /= 2
                theta[i] -= step[i]
            continue
        best = value
        distance = _newton_step(sheet, population, theta, p, root, step)
        for i in range(len(step)):
            theta[i] += step[i]
        if distance < _NEAR_MODE:
            return


@subkernel
def _newton_step(
    sheet: Sheet, population: Population, theta: Array, p: Array, root: Array, step: Array
) -> float:
    """Factors the curvature into `root` row by row and solves for `step`. Returns its squared length."""
    differentiate(sheet, p, False)
    slopes, score, curvature = sheet.parameters, sheet.score[LOGIT], sheet.curvature[LOGIT, LOGIT]
    distance = 0.0
    for i in range(len(step)):
        rise = -pull_of(population, theta, i)
        for n in range(len(p)):
            rise += score[n] * slopes[i, n]
        for j in range(i + 1):
            entry = population.precision[i, j]
            for n in range(len(p)):
                entry += curvature[n] * slopes[i, n] * slopes[j, n]
            for k in range(j):
                entry -= root[i, k] * root[j, k]
            root[i, j] = math.sqrt(entry) if i == j else entry / root[j, j]
        for j in range(i):
            rise -= root[i, j] * step[j]
        step[i] = rise / root[i, i]
        distance += step[i] * step[i]
    _solve_transposed(root, step, step)
    return distance


@subkernel
def _solve_transposed(root: Array, right: Array, solution: Array) -> None:
    for i in range(len(right) - 1, -1, -1):
        rest = right[i]
        for j in range(i + 1, len(right)):
            rest -= root[j, i] * solution[j]
        solution[i] = rest / root[i, i]


@subkernel
def _rung_needed(sheet: Sheet, root: Array) -> int:
    """The less the logits vary over a posterior, the nearer it is to a Gaussian."""
    variance = 0.0
    for i in range(len(root)):
        squares = 0.0
        for n in range(len(sheet.cut)):
            squares += sheet.parameters[i, n] * sheet.parameters[i, n]
        variance += squares / (root[i, i] * root[i, i] * max(len(sheet.cut), 1))
    rung = 0
    for limit in LOGIT_VARIANCES:
        rung += variance > limit
    return rung


@subkernel
def _normalise(weight: Array) -> float:
    """Turns log weights into weights that sum to 1. Returns the log of their former sum."""
    peak, total = -math.inf, 0.0
    for k in range(len(weight)):
        peak = max(peak, weight[k])
    for k in range(len(weight)):
        weight[k] = math.exp(weight[k] - peak)
        total += weight[k]
    for k in range(len(weight)):
        weight[k] /= total
    return peak + math.log(total)


@subkernel
def _store_moments(nodes: Nodes, mean: Array, covariance: Array) -> None:
    for i in range(len(mean)):
        mean[i] = 0.0
        for k in range(len(nodes.weight)):
            mean[i] += nodes.weight[k] * nodes.theta[k, i]
        for j in range(i + 1):
            entry = 0.0
            for k in range(len(nodes.weight)):
                entry += nodes.weight[k] * (nodes.theta[k, i] - mean[i]) * (nodes.theta[k, j] - mean[j])
            covariance[i, j] = covariance[j, i] = entry


@subkernel
def _average_derivatives(sheet: Sheet, nodes: Nodes, observed: bool, sums: Array) -> None:
    """`sums` has a row for each parameter's score, then one for each pair's curvature.

    In many dimensions the pairs are most of the work. Unless it is to be `observed`, the curvature then
    is the mean curvature times the mean of theta theta', which changes a step but not where it leads.
    """
    width, count = len(sheet.parameters), len(nodes.weight)
    rough = not observed and len(sheet.score) == 1 and width > _MOST_EXACT_SLOPES + 1
    clear(sheet.terms)
    for k in range(count):
        differentiate(sheet, nodes.p[k], observed)
        row = width
        for column in range(width):
            kind, rate = chain_rule(nodes.theta[k], column)
            add_multiple(sums[column], nodes.weight[k] * rate, sheet.score[kind])
            for other in range(0 if rough else column + 1):
                other_kind, other_rate = chain_rule(nodes.theta[k], other)
                add_multiple(
                    sums[row], nodes.weight[k] * rate * other_rate, sheet.curvature[kind, other_kind]
                )
                row += 1
        if rough:
            add_multiple(sheet.terms, nodes.weight[k], sheet.curvature[LOGIT, LOGIT])
    row = width
    for column in range(width if rough else 0):
        for other in range(column + 1):
            moment = 0.0
            for k in range(count):
                moment += nodes.weight[k] * nodes.theta[k, column] * nodes.theta[k, other]
            add_multiple(sums[row], moment, sheet.terms)
            row += 1


@subkernel
def _add_to_cuts(cut: Array, sums: Array, gradient: Array, information: Array) -> None:
    row = gradient.shape[1]
    for column in range(gradient.shape[1]):
        for n in range(len(cut)):
            gradient[np.uint32(cut[n]), column] += sums[column, n]
        for other in range(column + 1):
            for n in range(len(cut)):
                information[np.uint32(cut[n]), column, other] += sums[row, n]
            row += 1
