"""Differential item functioning: items that are easier for one group than for equally able others."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ogive.models.compiled import Array, allocating_kernel

from .scores import Scores, ratio

FEWEST_IN_GROUP = 10
LEAST_EFFECT = 1 / 2.35  # in logits: one ETS delta, below which an effect is called negligible
_MOST_STRATA = 20
_PER_STRATUM = 10
_FEWEST_TO_CENTRE = 5
_LARGEST_EFFECT = 5.0


class MantelHaenszel(NamedTuple):
    """Per item, sums over the strata. With partial credit this is Mantel's test."""

    excess: Array  # the focal group's total less what the stratum's mean predicts
    variance: Array  # of that
    information: Array  # how fast that grows with the log odds ratio
    concordant: Array  # the odds ratio is this over the next
    discordant: Array

    @classmethod
    def of(cls, scores: Scores, side: Array, stratum: Array) -> "MantelHaenszel":
        """`side` is 1 for a subject of the focal group, 0 for one of the reference, and -1 for neither."""
        return cls(*_sums(scores, side.astype(np.int64), stratum.astype(np.int64)).T)


class Differences(NamedTuple):
    effect: Array  # (items,) logits in favour of the focal group
    p_value: Array


def strata_of(theta: Array, count: int | None = None) -> Array:
    """Bands of ability that hold equally many subjects."""
    count = count or int(np.clip(len(theta) // _PER_STRATUM, 2, _MOST_STRATA))
    return np.searchsorted(np.quantile(theta, np.arange(1, count) / count), theta, side="right")


def differences(scores: Scores, theta: Array, side: Array) -> Differences:
    """Each item's effect beyond the median item's.

    What all items share is a difference in ability that the strata missed, or that biased items put there.
    """
    sums = MantelHaenszel.of(scores, side, strata_of(theta))
    rough = ratio(sums.excess, sums.information)
    tested = sums.variance > 1e-9
    shared = np.median(rough[tested]) if tested.sum() >= _FEWEST_TO_CENTRE else 0.0
    # With half a step of correction for continuity, the test is close to the exact one.
    step = ratio(sums.variance, sums.information).clip(max=1)
    distance = np.maximum(np.abs(sums.excess - shared * sums.information) - step / 2, 0)
    effect = np.log((sums.concordant + 1e-9) / (sums.discordant + 1e-9)) - shared
    p_value = 2 * ndtr(-ratio(distance, np.sqrt(np.where(tested, sums.variance, 0))))
    return Differences(np.where(tested, effect.clip(-_LARGEST_EFFECT, _LARGEST_EFFECT), np.nan), p_value)


@allocating_kernel
def _sums(scores: Scores, side: Array, stratum: Array) -> Array:
    """(items, 5) in the order of `MantelHaenszel`'s fields."""
    sums = np.zeros((len(scores.start) - 1, 5))
    strata = stratum.max() + 1
    for item in range(len(sums)):
        count = np.zeros((strata, 2))
        total = np.zeros((strata, 2))
        squares = np.zeros(strata)
        for n in range(scores.start[item], scores.start[item + 1]):
            who = scores.subject[n]
            score = scores.score[n]
            if side[who] >= 0:
                count[stratum[who], side[who]] += 1
                total[stratum[who], side[who]] += score
                squares[stratum[who]] += score * score
        for k in range(strata):
            others = count[k, 0]
            focal = count[k, 1]
            if others and focal:
                both = others + focal
                mean = (total[k, 0] + total[k, 1]) / both
                balance = others * focal / (both - 1)
                sums[item, 0] += total[k, 1] - focal * mean
                sums[item, 1] += balance * (squares[k] / both - mean * mean)
                sums[item, 2] += balance * mean * (1 - mean)
                sums[item, 3] += total[k, 1] * (others - total[k, 0]) / both
                sums[item, 4] += total[k, 0] * (focal - total[k, 1]) / both
    return sums
