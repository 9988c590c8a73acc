"""What the changes leave unexplained: a slow random walk for each party, whose variance is learned."""

import numpy as np

from ogive.models.compiled import Array
from ogive.models.walks import VariancePrior, smooth_walks

# Zero is the likeliest by far: a party's trajectory is then just its level and its changes.
_WALK_VARIANCE = VariancePrior(variances=(0.0, 0.02, 0.2, 2.0), probabilities=(0.8, 0.14, 0.045, 0.015))
_AT_THE_START = 1 / 3  # of that variance: a walk's first value about its own mean


def smooth_residuals(precision: Array, shift: Array) -> tuple[Array, Array]:
    """Means and variances of walks whose clock is their information. All have shape (parties, bins)."""
    shares = precision / np.maximum(precision.sum(axis=1, keepdims=True), 1e-9)
    shares[:, 0] += _AT_THE_START
    steps = np.multiply.outer(_WALK_VARIANCE.variances, shares)
    found = smooth_walks(steps, np.array(_WALK_VARIANCE.probabilities), precision, shift)
    return found.mean, found.variance
