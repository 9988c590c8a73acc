"""Quadrature rules, from coarse to fine, for a posterior that has been scaled to about N(0, I)."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array

# A subject takes the next finer rule for each of these that the posterior variance of its logits exceeds.
LOGIT_VARIANCES = (0.003, 0.2, 0.4, 0.8)
_NODES_PER_AXIS = (3, 5, 9, 15, 25, 41, 61)
_MOST_NODES = (32, 64, 64, 128, 256, 256, 512)


class QuadratureRules(NamedTuple):
    """The integral of f(z) / (2 pi)^(D / 2) is about the sum of exp(log_weight) f(point) over one rule."""

    start: Array  # (rules + 1,)
    point: Array  # (nodes, D)
    log_weight: Array  # (nodes,)


@cache
def rules_for(dimensions: int) -> QuadratureRules:
    rules = []
    for per_axis, most in zip(_NODES_PER_AXIS, _MOST_NODES, strict=True):
        fitting = min(per_axis, int(most ** (1 / dimensions) + 1e-9))
        rules.append(_gauss_hermite(fitting, dimensions) if fitting >= 3 else _mirrored(most, dimensions))
    point, weight = map(np.concatenate, zip(*rules, strict=True))
    start = np.cumsum([0] + [len(points) for points, _ in rules])
    return QuadratureRules(start, np.ascontiguousarray(point), np.log(weight) + (point**2).sum(axis=1) / 2)


def _gauss_hermite(per_axis: int, dimensions: int) -> tuple[Array, Array]:
    point, weight = np.polynomial.hermite_e.hermegauss(per_axis)
    grid = np.array(list(product(range(per_axis), repeat=dimensions)))
    return point[grid], (weight / weight.sum())[grid].prod(axis=1)


def _mirrored(count: int, dimensions: int) -> tuple[Array, Array]:
    """Sobol points and their mirror images, with exactly the mean and covariance of N(0, I)."""
    from scipy.stats import qmc  # slow to import, and needed only in many dimensions

    half = qmc.MultivariateNormalQMC(np.zeros(dimensions), seed=0).random(count // 2)
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.concatenate([half, -half]), np.full(count, 1 / count)
