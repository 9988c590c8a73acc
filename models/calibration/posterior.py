"""Each subject's posterior, on nodes that follow it however narrow it is, and the E step over them."""

import math
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array, allocating_kernel, subkernel

from .likelihood import (
    LOGIT,
    SubjectWorkspace,
    add_multiple,
    chain_rule,
    clear,
    differentiate,
    gather_subject,
    log_likelihood,
)
from .quadrature import LOGIT_VARIANCES, QuadratureRules
from .responses import CutCounts

_MOST_MODE_STEPS = 60
_MOST_EXACT_SLOPES = 2
_NEAR_MODE = 0.1**2  # squared posterior standard deviations


class AbilityDistribution(NamedTuple):
    mean: Array  # (D,)
    precision: Array  # (D, D)


class Posteriors(NamedTuple):
    """What is kept about the subjects from one E step to the next."""

    mode: Array  # (subjects, D + 1), ending in 1
    rule: Array  # (subjects,) which quadrature rule; it never falls, or the iteration could cycle
    finer_by: int  # how many rules beyond the one that each subject needs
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
    answers: CutCounts,
    parameters: Array,
    population: AbilityDistribution,
    rules: QuadratureRules,
    posteriors: Posteriors,
    observed: bool,
    gradient: Array,
    information: Array,
) -> float:
    """Adds the posterior means of each cut's score and curvature to `gradient` (cuts, width) and the lower
    triangles of `information` (cuts, width, width). Returns the sum of the subjects' `log_marginal`."""
    total = 0.0
    for subject in range(len(posteriors.mode)):
        work = gather_subject(answers, subject, parameters, len(population.mean))
        nodes = nodes_of(work, subject, population, rules, posteriors)
        _store_moments(nodes, posteriors.mean[subject], posteriors.covariance[subject])
        add_derivatives(work, nodes, observed, gradient, information)
        total += nodes.log_marginal
    return total


@allocating_kernel
def add_derivatives(
    work: SubjectWorkspace, nodes: Nodes, observed: bool, gradient: Array, information: Array
) -> None:
    width = len(work.parameters)
    sums = np.zeros((width * (width + 3) // 2, len(work.cut)))
    _average_derivatives(work, nodes, observed, sums)
    _add_to_cuts(work.cut, sums, gradient, information)


@allocating_kernel
def nodes_of(
    work: SubjectWorkspace,
    subject: int,
    population: AbilityDistribution,
    rules: QuadratureRules,
    posteriors: Posteriors,
) -> Nodes:
    """Adaptive quadrature: theta = mode + L^-T z for a rule's points z, where L L' is the curvature."""
    mode = posteriors.mode[subject]
    dimensions = len(population.mean)
    root = np.zeros((dimensions, dimensions))
    step = np.empty(dimensions)
    _climb_to_mode(work, population, mode, root, step, np.empty(len(work.cut)))
    rule = max(posteriors.rule[subject], _rule_needed(work, root) + posteriors.finer_by)
    posteriors.rule[subject] = rule
    first = rules.start[rule]
    count = rules.start[rule + 1] - rules.start[rule]
    theta = np.empty((count, dimensions + 1))
    weight = np.empty(count)
    p = np.empty((count, len(work.cut)))
    for k in range(count):
        _solve_transposed(root, rules.point[first + k], step)
        for i in range(dimensions + 1):
            theta[k, i] = mode[i] + step[i] if i < dimensions else 1.0
        weight[k] = rules.log_weight[first + k] + _log_posterior(work, population, theta[k], p[k])
    log_marginal = _normalise(weight)
    for i in range(dimensions):
        log_marginal -= math.log(root[i, i])
    return Nodes(theta, weight, p, log_marginal)


@subkernel
def prior_gradient(population: AbilityDistribution, theta: Array, i: int) -> float:
    """Entry i of precision (theta - mean): the gradient of minus the log prior."""
    pull = 0.0
    for j in range(len(population.mean)):
        pull += population.precision[i, j] * (theta[j] - population.mean[j])
    return pull


@subkernel
def _log_posterior(work: SubjectWorkspace, population: AbilityDistribution, theta: Array, p: Array) -> float:
    value = log_likelihood(work, theta, p)
    for i in range(len(population.mean)):
        value -= (theta[i] - population.mean[i]) * prior_gradient(population, theta, i) / 2
    return value


@subkernel
def _climb_to_mode(
    work: SubjectWorkspace, population: AbilityDistribution, theta: Array, root: Array, step: Array, p: Array
) -> None:
    """Fisher scoring, which takes half a step back while it has gone downhill."""
    best = -math.inf
    for _ in range(_MOST_MODE_STEPS):
        value = _log_posterior(work, population, theta, p)
        if value < best:
            for i in range(len(step)):
                step[i] /= 2
                theta[i] -= step[i]
            continue
        best = value
        distance = _newton_step(work, population, theta, p, root, step)
        for i in range(len(step)):
            theta[i] += step[i]
        if distance < _NEAR_MODE:
            return


@subkernel
def _newton_step(
    work: SubjectWorkspace, population: AbilityDistribution, theta: Array, p: Array, root: Array, step: Array
) -> float:
    """Factors the curvature into `root` row by row and solves for `step`. Returns its squared length."""
    differentiate(work, p, False)
    slopes = work.parameters
    score = work.score[LOGIT]
    curvature = work.curvature[LOGIT, LOGIT]
    distance = 0.0
    for i in range(len(step)):
        rise = -prior_gradient(population, theta, i)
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
def _rule_needed(work: SubjectWorkspace, root: Array) -> int:
    """The less the logits vary over a posterior, the nearer it is to a Gaussian."""
    variance = 0.0
    for i in range(len(root)):
        squares = 0.0
        for n in range(len(work.cut)):
            squares += work.parameters[i, n] * work.parameters[i, n]
        variance += squares / (root[i, i] * root[i, i] * max(len(work.cut), 1))
    rule = 0
    for limit in LOGIT_VARIANCES:
        rule += variance > limit
    return rule


@subkernel
def _normalise(weight: Array) -> float:
    """Turns log weights into weights that sum to 1. Returns the log of their former sum."""
    peak = -math.inf
    total = 0.0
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
def _average_derivatives(work: SubjectWorkspace, nodes: Nodes, observed: bool, sums: Array) -> None:
    """`sums` has a row for each parameter's score, then one for each pair's curvature.

    In many dimensions the pairs are most of the work. Unless it is to be `observed`, the curvature then
    is the mean curvature times the mean of theta theta', which changes a step but not where it leads.
    """
    width = len(work.parameters)
    count = len(nodes.weight)
    rough = not observed and len(work.score) == 1 and width > _MOST_EXACT_SLOPES + 1
    clear(work.terms)
    for k in range(count):
        differentiate(work, nodes.p[k], observed)
        row = width
        for column in range(width):
            kind, rate = chain_rule(nodes.theta[k], column)
            add_multiple(sums[column], nodes.weight[k] * rate, work.score[kind])
            for other in range(0 if rough else column + 1):
                other_kind, other_rate = chain_rule(nodes.theta[k], other)
                add_multiple(sums[row], nodes.weight[k] * rate * other_rate, work.curvature[kind, other_kind])
                row += 1
        if rough:
            add_multiple(work.terms, nodes.weight[k], work.curvature[LOGIT, LOGIT])
    row = width
    for column in range(width if rough else 0):
        for other in range(column + 1):
            moment = 0.0
            for k in range(count):
                moment += nodes.weight[k] * nodes.theta[k, column] * nodes.theta[k, other]
            add_multiple(sums[row], moment, work.terms)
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
