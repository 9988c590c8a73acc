"""What the changes leave unexplained: each party's own slow wander, smoothed at the pace that fits it."""

import numpy as np

from ogive.models.compiled import Array
from ogive.models.walks import smooth_walks

# The variance gained over a party's whole history. At zero, its trajectory is just its level and changes.
_PACES = np.array([0.0, 0.02, 0.2, 2.0])
_PACE_PRIOR = np.array([0.8, 0.14, 0.045, 0.015])
_AT_THE_START = 1 / 3  # of that variance: a walk's first value about its own mean


def smooth_residuals(precision: Array, shift: Array) -> tuple[Array, Array]:
    """Means and variances of walks whose clock is their information. All have shape (parties, bins)."""
    shares = precision / np.maximum(precision.sum(axis=1, keepdims=True), 1e-9)
    shares[:, 0] += _AT_THE_START
    found = smooth_walks(np.multiply.outer(_PACES, shares), _PACE_PRIOR, precision, shift)
    return found.mean, found.variance
