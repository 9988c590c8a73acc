"""Statistics of items that need no model: item-total and tetrachoric correlations, Mokken's H, alpha."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ogive.models.compiled import Array, allocating_kernel

from .scores import Scores, most_answered, ratio

_PAIRS = 250_000
_FEWEST_REFERENCES = 16
_MOST_REFERENCES = 100
_FEWEST_SHARED = 5
_ENOUGH_SHARED = 20  # between the two, half of all subjects are enough
_BLOCK_ITEMS = 1024
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(6)


class PairTables(NamedTuple):
    """2 x 2 tables of pairs of items, among the subjects who answered both."""

    subjects: Array
    first: Array  # how many passed the first item
    second: Array
    both: Array


class Agreement(NamedTuple):
    tetrachoric: Array  # (items,) the mean with other items
    scalability: Array  # (items,) Mokken's H


def item_total(scores: Scores) -> Array:
    """The correlation of each item with the subject's mean on its other items, each net of its own mean.

    With no answer missing, that is the corrected item-total correlation.

    >>> item_total(Scores.from_matrix([[1, 1, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1]])).round(2).tolist()
    [nan, -0.33, -0.87]
    """
    products, own, rest = _sums_with_the_rest(scores).T
    return ratio(products, np.sqrt(np.where(np.minimum(own, rest) > 1e-12, own * rest, 0)))


@allocating_kernel
def _sums_with_the_rest(scores: Scores) -> Array:
    """(items, 3) centred sums of x y, x^2 and y^2, where x is the score and y the mean of the rest."""
    items = len(scores.start) - 1
    means = np.zeros(items)
    total = np.zeros(scores.subjects)
    count = np.zeros(scores.subjects)
    for item in range(items):
        first = scores.start[item]
        last = scores.start[item + 1]
        means[item] = scores.score[first:last].sum() / (last - first)
        for n in range(np.uint64(first), np.uint64(last)):
            total[np.uint32(scores.subject[n])] += scores.score[n] - means[item]
            count[np.uint32(scores.subject[n])] += 1
    sums = np.zeros((items, 3))
    for item in range(items):
        pairs = sx = sy = sxy = sxx = syy = 0.0
        for n in range(np.uint64(scores.start[item]), np.uint64(scores.start[item + 1])):
            who = np.uint32(scores.subject[n])
            x = scores.score[n] - means[item]
            if count[who] > 1:
                y = (total[who] - x) / (count[who] - 1)
                pairs = pairs + 1
                sx = sx + x
                sy = sy + y
                sxy = sxy + x * y
                sxx = sxx + x * x
                syy = syy + y * y
        sums[item, 0] = sxy - sx * sy / pairs
        sums[item, 1] = sxx - sx * sx / pairs
        sums[item, 2] = syy - sy * sy / pairs
    return sums


def alpha(scores: Scores) -> float:
    """Cronbach's alpha of the items that were answered; NaN unless every subject answered all of them."""
    items = np.count_nonzero(scores.counts)
    if items < 2 or len(scores.score) < items * scores.subjects:
        return np.nan
    matrix = scores.score.reshape(items, scores.subjects)
    within = (scores.score @ scores.score) / scores.subjects - (matrix.mean(axis=1) ** 2).sum()
    return float(items / (items - 1) * (1 - ratio(within, matrix.sum(axis=0).var())))


def agreement(scores: Scores) -> Agreement:
    """Each item against the most answered ones as references, which are all items in a test of up to 100.

    A score above its item's mean counts as a pass. With no answer missing, H is instead exact: it takes
    every item and every grade.
    """
    sums = []
    for tables, usable in _tables_with_references(scores):
        pairs = PairTables(*(part[usable] for part in tables))
        passes = np.zeros((4, *usable.shape))
        by_chance = pairs.first * pairs.second / pairs.subjects
        at_most = np.minimum(pairs.first, pairs.second)
        passes[:, usable] = tetrachoric(pairs), usable[usable], pairs.both - by_chance, at_most - by_chance
        sums.append(passes.sum(axis=2))
    correlations, partners, covariance, highest = np.hstack(sums)
    scalability = _exact_scalability(scores) if scores.complete else ratio(covariance, highest)
    return Agreement(ratio(correlations, partners), scalability)


def _exact_scalability(scores: Scores) -> Array:
    """H_i = sum_j Cov(i, j) / sum_j max Cov(i, j). Sorting both items gives the highest covariance."""
    centred = scores.score.reshape(scores.items, scores.subjects) - scores.means[:, None]
    own = (centred**2).sum(axis=1)
    seen, highest = (matrix @ matrix.sum(axis=0) - own for matrix in (centred, np.sort(centred)))
    return ratio(seen, highest)


def _tables_with_references(scores: Scores) -> Iterator[tuple[PairTables, Array]]:
    """For each block of items, its tables as (items, references), and which of those say anything."""
    size = int(np.clip(_PAIRS // scores.items, _FEWEST_REFERENCES, _MOST_REFERENCES))
    enough = np.clip(scores.subjects / 2, _FEWEST_SHARED, _ENOUGH_SHARED)
    references = most_answered(scores.counts * scores.varied, size)
    passed = scores.matrix((scores.score > scores.repeat_by_item(scores.means)).astype(np.float32))
    answered = scores.matrix(np.ones(len(scores.score), np.float32))
    reference_passed = passed[:, references].toarray()
    reference_answered = answered[:, references].toarray()
    for first in range(0, scores.items, _BLOCK_ITEMS):
        block = np.arange(first, min(first + _BLOCK_ITEMS, scores.items))
        own = answered[:, block].T, passed[:, block].T
        tables = PairTables(
            *(
                (mine @ theirs).astype(float)
                for theirs in (reference_answered, reference_passed)
                for mine in own
            )
        )
        fewest = np.minimum(tables.first, tables.second)
        most = np.maximum(tables.first, tables.second)
        varied = (fewest > 0) & (most < tables.subjects)
        yield tables, varied & (tables.subjects >= enough) & (block[:, None] != references)


def tetrachoric(tables: PairTables) -> Array:
    """The correlation of two Gaussians that, cut at h and k, give each table. An empty cell counts as 0.5.

    Newton's method finds the angle t = asin(r) in Sheppard's form of the bivariate normal:

        P(both) - P(first) P(second) = 1/(2 pi) integral_0^t exp(-(h^2 + k^2 - 2 h k sin u) / (2 cos^2 u)) du

    >>> tetrachoric(PairTables(*np.array([[300], [150], [150], [100]]))).round(3).tolist()
    [0.5]
    """
    subjects, first, second, both = tables
    cells = np.maximum([both, first - both, second - both, subjects - first - second + both], 0.5)
    cells /= cells.sum(axis=0)
    first = cells[0] + cells[1]
    second = cells[0] + cells[2]
    h = ndtri(first)
    k = ndtri(second)
    excess = 2 * np.pi * (cells[0] - first * second)
    squares = ((h * h + k * k) / 2).astype(np.float32)
    product = (h * k).astype(np.float32)
    along = np.append((_NODES + 1) / 2, 1).astype(np.float32)[:, None]
    # Pearson's cosine formula starts it close.
    angle = np.pi / 2 - np.pi / (1 + np.sqrt(cells[0] * cells[3] / (cells[1] * cells[2])))
    for _ in range(5):
        turn = along * angle.astype(np.float32)
        density = np.exp(np.maximum((product * np.sin(turn) - squares) / np.cos(turn) ** 2, -30))
        step = (excess - angle / 2 * (_NODE_WEIGHTS @ density[:-1])) / density[-1]
        angle = np.clip(angle + np.clip(step, -0.3, 0.3), -1.57, 1.57)
    return np.asarray(np.sin(angle))
