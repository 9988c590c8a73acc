"""The covariance of Bradley-Terry estimates where games share their luck, as those on one prompt do.

Each cluster's gradient moves the estimates by its influence, H^-1 g. The sum of the influences' squares is
the cluster-robust covariance. With few clusters that sum is too small and itself uncertain, so each party's
part is widened for the number of clusters that it played in. It is never narrower than for independent games.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from ogive.models.compiled import Array
from ogive.models.evals.clusters import widening_for

from .games import GameDesign, Games


def clustered(games: Games, design: GameDesign, values: Array, inverse: Array, independent: Array) -> Array:
    """`inverse` is H^-1, and `independent` the covariance in which only linked grades share their luck."""
    rows = np.arange(len(games.score))
    residuals = games.weight * (games.score - expit(design.logits(values)))
    cluster = rows if games.cluster is None else games.cluster
    link = rows if games.link is None else games.link

    def robust(unit: Array) -> Array:
        gradients = csr_array((residuals, (unit, rows))) @ design.sparse
        return np.asarray(inverse @ (gradients.T @ gradients).toarray() @ inverse)

    counts = _effective_counts(games, design, cluster)
    # Where a party's every game is a cluster of its own, `independent` has already allowed for having few.
    repetition = np.clip(1 - counts / _effective_counts(games, design, link), 0, 1)
    widening = 1 + repetition * (np.vectorize(widening_for)(counts) - 1)
    covariance = independent + robust(cluster) * np.outer(widening, widening) - robust(link)
    sizes, axes = np.linalg.eigh(covariance)  # a difference of noisy estimates may have negative variances
    covariance = (axes * sizes.clip(0)) @ axes.T
    variances = np.diag(independent)
    return np.asarray(covariance + np.diag(np.maximum(variances - np.diag(covariance), 0)))


def _effective_counts(games: Games, design: GameDesign, unit: Array) -> Array:
    """For each estimate, the number of equal units that its games amount to, by Kish's rule."""
    rows = np.arange(len(unit))
    sizes = csr_array((games.weight, (unit, rows))) @ abs(design.sparse)
    counts = sizes.sum(axis=0) ** 2 / np.maximum(sizes.multiply(sizes).sum(axis=0), 1e-300)
    return np.asarray(np.maximum(counts, 1))
