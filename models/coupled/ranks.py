"""Ranks with intervals, within the groups whose abilities can be compared."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ogive.models.compiled import Array
from ogive.models.likelihood import Z95


def comparable_groups(count: int, first: Array, second: Array) -> Array:
    """A group for each of `count` parties, where `first[k]` has met `second[k]`. The largest is 0.

    >>> comparable_groups(5, np.array([0, 2, 3]), np.array([1, 3, 4]))
    array([1, 1, 0, 0, 0])
    """
    _, labels = connected_components(coo_array((np.ones(len(first)), (first, second)), (count, count)), False)
    largest_first = np.argsort(-np.bincount(labels), kind="stable")
    return np.asarray(np.argsort(largest_first)[labels])


def rank_intervals(means: Array, covariance: Array, groups: Array) -> tuple[Array, Array, Array]:
    """Each party's rank in its group, and the best and worst rank that its 95% differences allow.

    >>> rank_intervals(np.array([2.0, 0.1, 0.0]), np.eye(3) * 0.04, np.zeros(3))
    (array([1, 2, 3]), array([1, 2, 2]), array([1, 3, 3]))
    """
    variances = np.diag(covariance)
    margins = Z95 * np.sqrt(np.maximum(variances[:, None] + variances - 2 * covariance, 0))
    leads, together = means - means[:, None], groups[:, None] == groups  # [i, j]: how far j is above i
    return (
        1 + (together & (leads > 0)).sum(axis=1),
        1 + (together & (leads > margins)).sum(axis=1),
        (together & (leads >= -margins)).sum(axis=1),
    )
