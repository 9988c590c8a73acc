"""Bayesian regression on estimates with standard errors, with its shrinkage chosen by the evidence.

    estimate_i = centre + sum over blocks k of x_ik . w_k + residual_i + error_i

    w_k ~ N(0, prior_k I)      residual_i ~ N(0, unexplained)      error_i ~ N(0, se_i²)

The variances follow MacKay's (1992) fixed points. A block stays only if it raises the log evidence by a
margin, so without useful features what is left is the mean and the spread of the items.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from ogive.models.compiled import Array

from .design import Block, merge_blocks

_MARGIN = 2.0  # nats, which a useless block passes about once in 40 times
_PRIOR_ITEMS = 1.0  # the weight of the plain variance, which keeps a few equal items from claiming certainty
_WEIGHINGS = 3
_ROUNDS = 8
_MOST_SEPARATE_NUMBERS = 40
_FLAT = 1e4
_CHUNK = 4096


class NoisyEstimates(NamedTuple):
    rows: Array  # of the blocks
    values: Array
    errors: Array  # variances

    def subset(self, chosen: Array) -> "NoisyEstimates":
        return NoisyEstimates(self.rows[chosen], self.values[chosen], self.errors[chosen])


@dataclass(frozen=True, eq=False)
class Regression:
    blocks: Sequence[Block]
    priors: Array  # (blocks,)
    weights: Array  # (1 + widths,), the centre first
    covariance: Array
    unexplained: float
    penalised_evidence: float  # the log evidence, less the margin for each block

    def predict(self, rows: Array) -> tuple[Array, Array]:
        """The mean and the variance of these items' true values. An absent feature could be anything."""
        mean, variance = np.empty((2, len(rows)))
        for start in range(0, len(rows), _CHUNK):
            part = slice(start, start + _CHUNK)
            design = _design(self.blocks, rows[part])
            mean[part] = design @ self.weights
            variance[part] = self.unexplained + ((design @ self.covariance) * design).sum(axis=1)
        for block, prior in zip(self.blocks, self.priors, strict=True):
            variance += prior * block.is_absent[rows]
        return mean, variance


def regress(blocks: Sequence[Block], estimates: NoisyEstimates, plain_variance: float) -> Regression:
    """Tries numeric columns each with a variance of its own, and all with one, and keeps the likelier."""
    narrow, wide = ([block for block in blocks if (block.width == 1) == side] for side in (True, False))
    choices = [list(blocks)] if len(narrow) <= _MOST_SEPARATE_NUMBERS else []
    if len(narrow) > 2:
        choices.append([merge_blocks(f"{len(narrow):,} numeric columns", narrow), *wide])
    fits = [_fit(choice, estimates, plain_variance) for choice in choices]
    return max(fits, key=lambda fit: fit.penalised_evidence)


def _design(blocks: Sequence[Block], rows: Array) -> Array:
    return np.hstack([np.ones((len(rows), 1)), *(block.dense_rows(rows) for block in blocks)])


class _Posterior:
    """Of the weights, as the variances move. Column 0 is the centre, and `owner` gives the others' blocks."""

    def __init__(self, blocks: Sequence[Block], estimates: NoisyEstimates, plain_variance: float) -> None:
        self.blocks = list(blocks)
        self._estimates = estimates
        self._plain = plain_variance
        self.unexplained = (estimates.values.var() + plain_variance / len(estimates.rows)) / 2
        self.priors = np.full(len(blocks), self.unexplained / max(len(blocks), 1))
        self._design = _design(blocks, estimates.rows)
        self._owner = np.repeat(np.arange(len(blocks)), [block.width for block in blocks])

    def fit_variances(self, weighings: int) -> None:
        """Weighing the items takes a pass over them, so the blocks' variances move several times for each."""
        for _ in range(weighings):
            self._weigh()
            for _ in range(_ROUNDS if self.blocks else 1):
                self._solve()
                squares = np.bincount(self._owner, self.weights[1:] ** 2, len(self.blocks))
                self.priors = np.maximum(squares / np.maximum(self._determined(), 1e-12), 1e-9)
            self._move_unexplained()
        self._weigh()
        self._solve()

    def gains(self) -> Array:
        """What each block adds to the log evidence, by the Savage-Dickey ratio."""
        gains = np.empty(len(self.blocks))
        for at, prior in enumerate(self.priors):
            own = 1 + np.flatnonzero(self._owner == at)
            weights = self.weights[own]
            covariance = self.covariance[np.ix_(own, own)]
            gains[at] = (
                weights @ np.linalg.solve(covariance, weights) + np.linalg.slogdet(covariance / prior)[1]
            )
        return gains / 2

    def keep(self, chosen: Array) -> None:
        columns = chosen[self._owner]
        self._design = self._design[:, np.r_[True, columns]]
        self._owner = (np.cumsum(chosen) - 1)[self._owner[columns]]
        self.blocks = [self.blocks[at] for at in np.flatnonzero(chosen)]
        self.priors = self.priors[chosen]

    def log_evidence(self) -> float:
        misfit = self._estimates.values**2 @ self._precisions - self.weights @ self._shift
        volume = (
            self._log_determinant + np.log(self.priors[self._owner]).sum() - np.log(self._precisions).sum()
        )
        return float(-(misfit + volume) / 2)

    def _weigh(self) -> None:
        self._precisions = 1 / (self.unexplained + self._estimates.errors)
        weighted = self._design * np.sqrt(self._precisions)[:, None]
        self._gram = weighted.T @ weighted
        self._shift = (self._estimates.values * self._precisions) @ self._design

    def _solve(self) -> None:
        factor = np.linalg.cholesky(self._gram + np.diag(1 / np.r_[_FLAT, self.priors[self._owner]]))
        lower = scipy.linalg.lapack.dpotri(factor, lower=True)[0]
        self.covariance = lower + np.tril(lower, -1).T
        self.weights = self.covariance @ self._shift
        self._log_determinant = 2 * np.log(factor.diagonal()).sum()

    def _determined(self) -> Array:
        """For each block, how many of its weights the data have settled."""
        shares = 1 - self.covariance.diagonal()[1:] / self.priors[self._owner]
        return np.bincount(self._owner, shares, len(self.blocks))

    def _move_unexplained(self) -> None:
        self._solve()
        squares = np.square(self._estimates.values - self._design @ self.weights)
        freedom = max(1 - (1 + self._determined().sum()) / len(squares), 1 / len(squares))
        for _ in range(_ROUNDS):
            shares = self.unexplained / (self.unexplained + self._estimates.errors)
            self.unexplained = (squares @ shares**2 + _PRIOR_ITEMS * self._plain) / (
                freedom * shares.sum() + _PRIOR_ITEMS
            )


def _fit(blocks: Sequence[Block], estimates: NoisyEstimates, plain_variance: float) -> Regression:
    margin = _MARGIN + np.log(max(len(blocks), 1)) / 2  # the more are tried, the likelier a fluke
    posterior = _Posterior(blocks, estimates, plain_variance)
    posterior.fit_variances(_WEIGHINGS)
    while ((gains := posterior.gains()) < margin).any():
        # Two blocks that say the same each add little to the other, so only idle ones leave together.
        posterior.keep((gains > gains.min()) & (posterior.priors > 1e-4 * posterior.unexplained))
        posterior.fit_variances(1 if posterior.blocks else _WEIGHINGS)
    penalised_evidence = posterior.log_evidence() - margin * len(posterior.blocks)
    return Regression(
        posterior.blocks,
        posterior.priors,
        posterior.weights,
        posterior.covariance,
        posterior.unexplained,
        penalised_evidence,
    )
