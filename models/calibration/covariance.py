"""The covariance of the estimates, from Louis's identity:

observed information = information with known abilities - sum over subjects of Cov(score | answers).
"""

import math
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array, allocating_kernel, subkernel

from .em import EmParameters, EmProblem, Expectation
from .likelihood import SubjectWorkspace, add_multiple, chain_rule, clear, differentiate, gather_subject
from .posterior import AbilityDistribution, Nodes, Posteriors, nodes_of, prior_gradient
from .quadrature import QuadratureRules, rules_for
from .responses import CutCounts

MOST_EXACT_PARAMETERS = 1_200
_MOST_EXACT_PRODUCTS = 1e10


class ScoreIndex(NamedTuple):
    """Where each derivative of the log likelihood goes. The population's parameters follow the items'."""

    item: Array  # (cuts,)
    parameter: Array  # (cuts, width) as `Layout.index`
    first: Array  # (items + 1,)
    moments: Array  # (free population parameters, 2) entry (i, j) of the covariance, or with j = D mean i
    across_items: bool


def is_affordable(problem: EmProblem) -> bool:
    """Whether the whole information matrix takes no more than seconds."""
    layout = problem.layout
    nodes = problem.node_counts()
    touched = np.minimum(np.diff(layout.cuts.answers.start) * float(layout.bandwidth), layout.size)
    return layout.size <= MOST_EXACT_PARAMETERS and bool(nodes @ touched**2 / 2 <= _MOST_EXACT_PRODUCTS)


def covariance_band(problem: EmProblem, point: EmParameters, expected: Expectation, exact: bool) -> Array:
    """Entry (k, i) is the covariance of parameters i and i + k, where they belong to one item."""
    layout = problem.layout
    moments = _free_moments(problem) if exact else np.empty((0, 2), np.int64)
    size = layout.size + len(moments)
    missing = np.zeros((size, size if exact else layout.bandwidth))
    places = ScoreIndex(layout.cuts.item, layout.index, layout.first, moments, exact)
    state = point.population, rules_for(layout.dimensions), problem.posteriors
    _add_missing_information(layout.cuts.answers, layout.table(point.items), *state, places, missing)
    band = -missing.T
    band[: layout.bandwidth, : layout.size] += expected.band
    prior = problem.prior.at(point.items)[2]
    if exact:
        return _whole(problem, point, band, prior, moments)
    return _by_item(problem, band, prior) + _of_scale(problem, point, expected)


def _whole(problem: EmProblem, point: EmParameters, band: Array, prior: Array, moments: Array) -> Array:
    layout = problem.layout
    information = _blocks(band, np.arange(len(band))[None])[0]
    information[layout.size :, layout.size :] += len(problem.posteriors.mean) * _of_population(point, moments)
    if problem.identification == "uncorrelated":
        turns = _rotations(problem, point)
        information[: layout.size, : layout.size] += 1e4 * information.max() * turns @ turns.T
    # The priors do not hold the scale during the fit, so they must not lessen its standard error.
    moves = np.concatenate([_scale_moves(problem, point, axis) for axis in range(layout.dimensions)])
    weighted_moves = moves * prior
    prior_precision = 1e-9 * np.eye(len(band))
    prior_precision[: layout.size, : layout.size] += (
        np.diag(prior) - weighted_moves.T @ np.linalg.pinv(moves @ weighted_moves.T) @ weighted_moves
    )
    covariance = _inverse(information[None], prior_precision[None])[0]
    diagonals = [np.pad(covariance.diagonal(k), (0, k)) for k in range(layout.bandwidth)]
    return np.array(diagonals)[:, : layout.size]


def _by_item(problem: EmProblem, band: Array, prior: Array) -> Array:
    """Inverts each item's own block, as if the other items were known."""
    first = problem.layout.first
    result = np.zeros(band.shape)
    sizes = np.diff(first)
    for size in np.unique(sizes[sizes > 0]):
        members = first[:-1][sizes == size, None] + np.arange(size)
        covariance = _inverse(_blocks(band, members), prior[members, None] * np.eye(size))
        for k in range(size):
            result[k, members[:, : size - k]] = covariance.diagonal(k, axis1=1, axis2=2)
    return result


def _of_scale(problem: EmProblem, point: EmParameters, expected: Expectation) -> Array:
    """What the blocks leave out: the error in the unit and origin of the scale, which all items share."""
    layout = problem.layout
    subjects = len(problem.posteriors.mean)
    band = np.zeros((layout.bandwidth, layout.size))
    for axis in range(layout.dimensions):
        covariance = np.diag([1 / 2, point.covariance[axis, axis]]) / subjects
        if problem.identification == "anchored":
            covariance = np.linalg.inv(expected.link_information)
        moves = _scale_moves(problem, point, axis)
        for k in range(layout.bandwidth):
            band[k, : layout.size - k] += (covariance @ moves[:, k:] * moves[:, : layout.size - k]).sum(
                axis=0
            )
    return band


def _scale_moves(problem: EmProblem, point: EmParameters, axis: int) -> Array:
    """(2, free parameters) how they move with a stretch, and with a shift, of one ability."""
    layout = problem.layout
    slope = layout.vector(layout.table(point.items)[:, axis, None])
    return np.array([slope * (layout.column == axis), slope * (layout.column == layout.dimensions)])


def _blocks(band: Array, members: Array) -> Array:
    """The dense matrices of runs of parameters, `members` (runs, size)."""
    rows = members[:, :, None]
    columns = members[:, None, :]
    return np.asarray(band[np.abs(rows - columns), np.minimum(rows, columns)])


def _inverse(information: Array, prior: Array) -> Array:
    """Where the likelihood curves the wrong way, the data are taken to say nothing."""
    unit = np.sqrt((np.abs(information) + prior).diagonal(axis1=1, axis2=2))
    units = unit[:, :, None] * unit[:, None, :]
    values, axes = np.linalg.eigh(information / units)
    scaled = axes * np.maximum(values, 1e-13)[:, None, :] @ axes.transpose(0, 2, 1)
    return np.asarray(np.linalg.inv(scaled + prior / units) / units)


def _rotations(problem: EmProblem, point: EmParameters) -> Array:
    """An orthonormal basis of the moves that only turn an exploratory solution."""
    layout = problem.layout
    table = problem.layout.table(point.items)
    moves = []
    for i, j in zip(*np.triu_indices(layout.dimensions, 1), strict=True):
        move = np.zeros(table.shape)
        move[:, i] = table[:, j]
        move[:, j] = -table[:, i]
        moves.append(layout.vector(move))
    return np.linalg.qr(np.transpose(moves))[0]


def _free_moments(problem: EmProblem) -> Array:
    correlations = np.transpose(np.triu_indices(problem.layout.dimensions, 1)).tolist()
    free = {"standard": correlations, "uncorrelated": [], "rasch": [[0, 0]], "anchored": [[0, 0], [0, 1]]}
    return np.array(free[problem.identification], np.int64).reshape(-1, 2)


def _of_population(point: EmParameters, moments: Array) -> Array:
    """Cov(u[i] u[j], u[k] u[l]) for u = precision (theta - mean), and u[D] = 1: one subject's information."""
    second = np.pad(point.population.precision, (0, 1))
    second[-1, -1] = 1
    i, j = moments.T
    return np.asarray(
        second[np.ix_(i, i)] * second[np.ix_(j, j)] + second[np.ix_(i, j)] * second[np.ix_(j, i)]
    )


@allocating_kernel
def _add_missing_information(
    answers: CutCounts,
    parameters: Array,
    population: AbilityDistribution,
    rules: QuadratureRules,
    posteriors: Posteriors,
    places: ScoreIndex,
    missing: Array,
) -> None:
    """Adds the posterior covariance of the scores of parameters i and i + k to `missing[i, k]`."""
    touched = np.empty(len(missing), np.int64)
    partners_end = np.empty(len(missing), np.int64)
    offset = np.empty(len(places.first), np.int64)
    products = np.empty(len(missing))
    for subject in range(len(posteriors.mode)):
        work = gather_subject(answers, subject, parameters, len(population.mean))
        nodes = nodes_of(work, subject, population, rules, posteriors)
        count = _list_parameters(work.cut, places, touched, partners_end, offset)
        scores = np.zeros((len(nodes.weight) + 1, count))
        _fill_scores(work, nodes, population, places, offset, scores)
        _add_products(scores[:-1], touched, partners_end, products, missing)


@subkernel
def _list_parameters(
    cut: Array, places: ScoreIndex, touched: Array, partners_end: Array, offset: Array
) -> int:
    """Lists the parameters that a subject bears on, and for each where its partners in the list end.
    Parameter i of an item stands at i + offset[item]."""
    count = 0
    previous = -1
    for n in range(len(cut)):
        item = places.item[cut[n]]
        if item != previous:
            previous = item
            offset[item] = count - places.first[item]
            for parameter in range(places.first[item], places.first[item + 1]):
                touched[count] = parameter
                partners_end[count] = places.first[item + 1] + offset[item]
                count += 1
    for moment in range(len(places.moments)):
        touched[count] = places.first[-1] + moment
        count += 1
    for i in range(count if places.across_items else 0):
        partners_end[i] = count
    return count


@subkernel
def _fill_scores(
    work: SubjectWorkspace,
    nodes: Nodes,
    population: AbilityDistribution,
    places: ScoreIndex,
    offset: Array,
    scores: Array,
) -> None:
    """Row k becomes sqrt(weight[k]) (score at node k - mean score), and the last row the mean."""
    for k in range(len(nodes.weight)):
        theta = nodes.theta[k]
        differentiate(work, nodes.p[k], True)
        for column in range(len(work.parameters)):
            kind, rate = chain_rule(theta, column)
            for n in range(len(work.cut)):
                parameter = places.parameter[work.cut[n], column]
                if parameter >= 0:
                    scores[k, parameter + offset[places.item[work.cut[n]]]] += rate * work.score[kind, n]
        for moment in range(len(places.moments)):
            i = places.moments[moment, 0]
            j = places.moments[moment, 1]
            other = prior_gradient(population, theta, j) if j < len(population.mean) else 1.0
            scores[k, moment - len(places.moments)] = prior_gradient(population, theta, i) * other
        add_multiple(scores[-1], nodes.weight[k], scores[k])
    for k in range(len(nodes.weight)):
        root = math.sqrt(nodes.weight[k])
        for i in range(scores.shape[1]):
            scores[k, i] = root * (scores[k, i] - scores[-1, i])


@subkernel
def _add_products(
    scores: Array, touched: Array, partners_end: Array, products: Array, missing: Array
) -> None:
    for i in range(scores.shape[1]):
        row = products[: partners_end[i] - i]
        clear(row)
        for k in range(len(scores)):
            add_multiple(row, scores[k, i], scores[k, i : partners_end[i]])
        partners = touched[i : partners_end[i]]
        target = missing[touched[i]]
        for j in range(len(row)):
            target[np.uint64(partners[j] - partners[0])] += row[j]
