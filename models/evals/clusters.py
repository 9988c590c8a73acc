"""Items that share their luck, such as the questions on one passage."""

import math
from statistics import NormalDist

import numpy as np

from ogive.models.dynamics.reruns import Vector

Z95 = NormalDist().inv_cdf(0.975)  # as in `likelihood`, whose module would make the gate wait for Numba


def components(items: int, item: Vector, label: Vector) -> Vector:
    """For each item, the lowest item to which a chain of shared labels leads. Both are numbered from 0.

    >>> components(5, item=np.array([1, 2, 2, 4]), label=np.array([0, 0, 1, 1])).tolist()
    [0, 1, 1, 3, 1]
    """
    root = np.arange(items)
    while len(item):
        lowest = np.full(label.max() + 1, items)
        np.minimum.at(lowest, label, root[item])
        if (lowest[label] == root[item]).all():
            break
        np.minimum.at(root, root[item], lowest[label])
        while (root[root] != root).any():
            root = root[root]
    return root


def totals(values: Vector, clusters: Vector | None) -> Vector:
    """The sum in each cluster. Without clusters, each value is its own."""
    return values if clusters is None else np.bincount(np.unique(clusters, return_inverse=True)[1], values)


def widening(sizes: Vector) -> float:
    """The factor on a cluster-robust standard error that makes the normal 95% interval hold.

    It is Student's t over z, with the bias of the variance taken out. Clusters of unequal size count as
    fewer equal ones, by Kish's rule.

    >>> [round(widening(np.ones(clusters)), 2) for clusters in (5, 1000)]
    [1.58, 1.0]
    """
    return widening_for(float(sizes.sum() ** 2 / (sizes @ sizes)))


def widening_for(clusters: float) -> float:
    """The same for so many clusters of equal size."""
    degrees = max(clusters - 1, 1)
    return math.sqrt(1 + 1 / degrees) * _student_quantile(degrees) / Z95


def design_factor(residuals: Vector, clusters: Vector) -> float:
    """By how much the clusters widen the standard error of a sum of these residuals. It is at least 1."""
    effect = float(np.sum(totals(residuals, clusters) ** 2) / max(residuals @ residuals, 1e-12))
    return max(math.sqrt(effect) * widening(totals(np.ones(len(clusters)), clusters)), 1.0)


def _student_quantile(degrees: float) -> float:
    """At 97.5%, by the Cornish-Fisher series, so that the gate need not wait for SciPy."""
    z = Z95
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / degrees**power for power, term in enumerate(terms, 1))
