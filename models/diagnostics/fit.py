"""How well the answers to an item, or of a subject, follow the fitted curves."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ogive.models.compiled import Array, allocating_kernel, subkernel

from .curves import FittedCurves, logit_of
from .scores import Scores, ratio


class MeanSquares(NamedTuple):
    """Squared residuals over their variance, about 1 where the model holds."""

    infit: Array  # weighted by information
    outfit: Array  # unweighted, and so moved by a few surprises


class SubjectFit(NamedTuple):
    infit: Array
    outfit: Array
    lz: Array  # the standardised log-likelihood, below 0 for surprising answers
    p_value: Array  # of Snijders' lz*, which allows for the estimated ability, corrected for skew


def item_fit(scores: Scores, curves: FittedCurves) -> MeanSquares:
    return _mean_squares(_item_sums(scores, curves.expected(scores)).T, scores.counts)


def subject_fit(scores: Scores, curves: FittedCurves) -> SubjectFit:
    """With x the logit, the log-likelihood less its mean is sum (y - p) x.

    The estimate of ability has used up the part of that along the slopes a, so lz* takes x - c a for x,
    with the c that leaves the two uncorrelated.
    """
    sums = _subject_sums(scores, curves, curves.expected(scores)).T
    excess, pull, xx, xa, aa, xxx, xxa, xaa, aaa = sums[3:]
    c = ratio(xa, aa)
    variance = np.maximum(xx - c * xa, 0)
    z = ratio(excess - c * pull, np.sqrt(variance))
    skew = np.minimum(ratio(xxx - 3 * c * xxa + 3 * c**2 * xaa - c**3 * aaa, variance**1.5), -1e-3)
    # Wilson and Hilferty's cube root, for the gamma distribution with that skew.
    normal = 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6
    infit, outfit = _mean_squares(sums[:3], scores.by_subject())
    return SubjectFit(infit, outfit, ratio(excess, np.sqrt(xx)), ndtr(normal))


def _mean_squares(sums: Array, counts: Array) -> MeanSquares:
    squares, variance, standardised = sums
    return MeanSquares(ratio(squares, variance), ratio(standardised, counts))


@subkernel
def _squares(score: float, p: float, weight: float) -> tuple[float, float, float]:
    """The squared residual, its variance, and their ratio."""
    square = weight * (score - p) ** 2
    variance = p * (1 - p)
    return square, variance, square / variance


@allocating_kernel
def _item_sums(scores: Scores, expected: Array) -> Array:
    sums = np.empty((len(scores.start) - 1, 3))
    for item in range(len(sums)):
        squares = variances = ratios = 0.0
        for n in range(np.uint64(scores.start[item]), np.uint64(scores.start[item + 1])):
            square, variance, standardised = _squares(scores.score[n], expected[n], scores.weight[n])
            squares = squares + square
            variances = variances + variance
            ratios = ratios + standardised
        sums[item] = squares, variances, ratios
    return sums


@allocating_kernel
def _subject_sums(scores: Scores, curves: FittedCurves, expected: Array) -> Array:
    """(subjects, 12) three sums of squares, then sum (y - p) (x, a) and its second and third cumulants."""
    sums = np.zeros((scores.subjects, 12))
    for item in range(len(scores.start) - 1):
        a = curves.slope[item]
        intercept = curves.intercept[item]
        for n in range(np.uint64(scores.start[item]), np.uint64(scores.start[item + 1])):
            who = np.uint32(scores.subject[n])
            weight = scores.weight[n]
            p = expected[n]
            x = logit_of(a, intercept, curves.theta[who])
            first = weight * (scores.score[n] - p)
            second = weight * p * (1 - p)
            third = second * (1 - 2 * p)
            terms = (
                *_squares(scores.score[n], p, weight),
                *(first * x, first * a),
                *(second * x * x, second * x * a, second * a * a),
                *(third * x * x * x, third * x * x * a, third * x * a * a, third * a * a * a),
            )
            for at in range(len(terms)):
                sums[who, at] += terms[at]
    return sums
