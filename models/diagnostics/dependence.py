"""Pairs of items that agree more than ability explains: Yen's Q3, one block of pairs at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ogive.models.compiled import Array, allocating_kernel, subkernel

from .curves import FittedCurves
from .discoveries import q_values
from .scores import Scores, most_answered

FEWEST_SHARED = 30
LEAST_Q3 = 0.2
MOST_ITEMS_COMPLETE = 50_000
MOST_ITEMS_WITH_GAPS = 10_000
MOST_PAIRS = 20_000
_LEAST_Z = 3.0
_BLOCK_PAIRS = 2**21
_DENSE_ABOVE = 0.05  # the share of cells filled


class Pairs(NamedTuple):
    first: Array
    second: Array
    q3: Array
    shared: Array  # subjects who answered both
    q_value: Array


class Redundancy(NamedTuple):
    pairs: Pairs  # the highest Q3 first
    tested: int
    items_left_out: int  # for the limit on their number


def redundant_pairs(scores: Scores, curves: FittedCurves, false_discovery_rate: float = 0.05) -> Redundancy:
    """The pairs whose Q3 is at least `LEAST_Q3`, and more than chance gives among so many pairs."""
    eligible = scores.counts * (scores.varied & (scores.counts >= FEWEST_SHARED))
    complete = np.isin(eligible, (0, scores.subjects)).all()
    items = most_answered(eligible, MOST_ITEMS_COMPLETE if complete else MOST_ITEMS_WITH_GAPS)
    expected = curves.expected(scores, np.float32)
    found = np.empty((4, 0))
    tested = 0
    for first, q3, shared in q3_blocks(scores, scores.score - expected, items):
        enough = np.triu(np.broadcast_to(shared >= FEWEST_SHARED, q3.shape), 1)
        tested += int(np.count_nonzero(enough))
        high = q3 >= np.maximum(LEAST_Q3, _LEAST_Z / np.sqrt(np.maximum(shared, 1)))
        at = np.divmod(np.flatnonzero(enough & high), q3.shape[1])
        new = [items[first + at[0]], items[first + at[1]], q3[at], np.broadcast_to(shared, q3.shape)[at]]
        found = np.hstack([found, new])
        if found.shape[1] > MOST_PAIRS:
            found = found[:, np.argpartition(-found[2] * np.sqrt(found[3]), MOST_PAIRS)[:MOST_PAIRS]]
    found = found[:, np.argsort(-found[2], kind="stable")]
    one, other, shared = found[[0, 1, 3]].astype(np.int64)
    q_value = q_values(ndtr(-_signed_roots(scores, expected, one, other)), tested)
    kept = q_value <= false_discovery_rate
    pairs = Pairs(*(column[kept] for column in (one, other, found[2], shared, q_value)))
    return Redundancy(pairs, tested, int(np.count_nonzero(eligible)) - len(items))


def q3_blocks(scores: Scores, residual: Array, items: Array) -> Iterator[tuple[int, Array, Array]]:
    """Correlations of residuals over the subjects who answered both, and how many did.

    Each block comes with its `first`: its rows are some of `items[first:]`, and its columns all of them.
    """
    if not len(items):
        return
    values = scores.matrix(residual.astype(np.float32))
    values = (values if len(items) == scores.items else values[:, items]).T
    filled = values.nnz / (len(items) * scores.subjects)
    rows = max(_BLOCK_PAIRS // len(items), 1)
    if filled == 1:
        unit = values.data.reshape(values.shape)
        unit -= unit.mean(axis=1, keepdims=True)
        unit /= np.sqrt(np.einsum("is,is->i", unit, unit))[:, None] + 1e-20
        for first in range(0, len(items), rows):
            yield first, unit[first : first + rows] @ unit[first:].T, np.array(scores.subjects)
        return
    powers = [values.copy() for _ in range(3)]
    for power, matrix in enumerate(powers):
        matrix.data **= power
    if filled > _DENSE_ABOVE:
        powers = [matrix.toarray() for matrix in powers]
    for first in range(0, len(items), rows):
        mine = [m[first : first + rows] for m in powers]
        theirs = [m[first:].T for m in powers]
        sums = (mine[i] @ theirs[j] for i, j in ((0, 0), (1, 0), (0, 1), (2, 0), (0, 2), (1, 1)))
        shared, x, y, xx, yy, xy = (each if filled > _DENSE_ABOVE else each.toarray() for each in sums)
        spread = np.maximum((shared * xx - x * x) * (shared * yy - y * y), 1e-6)
        yield first, (shared * xy - x * y) / np.sqrt(spread), shared


@allocating_kernel
def _signed_roots(scores: Scores, expected: Array, one: Array, other: Array) -> Array:
    """For each pair, a standard normal test of whether one item's residuals predict the other's scores.

    Two hard items that one lucky subject solved have a Q3 near 1, so Fisher's z would find twins everywhere.
    The root of the likelihood ratio keeps its tail there. The weaker of the two directions counts.
    """
    roots = np.empty(len(one))
    places = np.empty((2, scores.subjects), np.int64)
    for pair in range(len(one)):
        i = scores.start[one[pair]]
        j = scores.start[other[pair]]
        shared = 0
        while i < scores.start[one[pair] + 1] and j < scores.start[other[pair] + 1]:
            mine = scores.subject[i]
            theirs = scores.subject[j]
            if mine == theirs:
                places[0, shared] = i
                places[1, shared] = j
                shared += 1
            i = i + (mine <= theirs)
            j = j + (theirs <= mine)
        first = places[0, :shared]
        second = places[1, :shared]
        gain = min(_gain(scores, expected, first, second), _gain(scores, expected, second, first))
        roots[pair] = math.sqrt(2 * max(gain, 0.0))
    return roots


@subkernel
def _gain(scores: Scores, expected: Array, predictor: Array, target: Array) -> float:
    """max over t of the gain in log-likelihood when t x the predictor's residual joins the target's logit."""
    t = 0.0
    best = 0.0
    for _ in range(8):
        gain = 0.0
        gradient = 0.0
        information = 1e-9
        for n in range(len(target)):
            x = scores.score[predictor[n]] - expected[predictor[n]]
            y = scores.score[target[n]]
            p = expected[target[n]]
            weight = scores.weight[target[n]]
            tilted = p * math.exp(t * x)
            moved = tilted / (1 - p + tilted)
            gain += weight * (y * t * x - math.log(1 - p + tilted))
            gradient += weight * x * (y - moved)
            information += weight * x * x * moved * (1 - moved)
        best = max(best, gain)
        if gradient * gradient < 0.01 * information:
            break
        t = max(t + min(gradient / information, 3 + t), t / 2)
    return best
