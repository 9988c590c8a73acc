"""Scores as intervals of a Gaussian latent value: right or wrong, grades, fractions and counts alike."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr, ndtri

from ogive.models.compiled import Array

from .log import SequenceLog

_SPREAD = 1.4  # of a latent value over subjects, when its noise has a spread of 1
_FAR = 50.0  # beyond any latent value


@dataclass(frozen=True, eq=False)
class ScoreThresholds:
    """An item that is only ever right or wrong has one cut, at 0. Any other has a cut between each two of its
    observed scores, at the Gaussian quantile of their frequency."""

    is_graded: Array  # (items,)
    shares: Array  # of every category of the graded items, item after item
    tops: Array  # where each one ends, plus 2 × `_FAR` × its item, so that they rise throughout
    low: Array  # (responses,) the interval of each response that the thresholds were made from
    high: Array

    @classmethod
    def of(cls, log: SequenceLog) -> "ScoreThresholds":
        is_graded = np.bincount(log.item, (log.share > 0) & (log.share < 1), log.items) > 0
        categories, category, counts = np.unique(
            log.item + log.share / 2, return_inverse=True, return_counts=True
        )
        item = categories.astype(np.int64)
        shares = np.zeros(len(categories))
        shares[category] = log.share
        totals = np.bincount(log.item, minlength=log.items)
        through = counts.cumsum() - (totals.cumsum() - totals)[item]
        low, high = (
            (_SPREAD * ndtri(each / totals[item])).clip(-_FAR, _FAR) for each in (through - counts, through)
        )
        graded = is_graded[item]
        low = np.where(graded, low, _FAR * (shares - 1))
        high = np.where(graded, high, _FAR * shares)
        return cls(is_graded, shares[graded], (high + 2 * _FAR * item)[graded], low[category], high[category])

    def draw_latent(self, mean: Array, sd: Array, random: Generator) -> Array:
        """Truncated Gaussians, drawn in the lower tail, where `ndtr` keeps its precision."""
        low = (self.low - mean) / sd
        high = (self.high - mean) / sd
        side = np.where(low + high > 0, -1.0, 1.0)
        start = ndtr(side * low)
        end = ndtr(side * high)
        standard = side * ndtri(start + (end - start) * random.random(len(mean)))
        return np.asarray(mean + sd * standard.clip(low, high).clip(-8, 8))

    def shares_at(self, item: Array, latent: Array) -> Array:
        shares = (latent > 0).astype(float)
        graded = self.is_graded[item]
        places = latent[graded].clip(1 - _FAR, _FAR - 1) + 2 * _FAR * item[graded]
        shares[graded] = self.shares[np.searchsorted(self.tops, places)]
        return shares
