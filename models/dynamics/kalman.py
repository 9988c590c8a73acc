"""The posterior of `gp.smooth` by a Kalman filter and smoother, for commands that cannot wait for torch."""

import numpy as np

from ogive.models.compiled import Array
from ogive.models.walks import smooth_walks

PACES = (0.0, 0.3, 3.0)
PACE_PRIOR = (0.9, 0.07, 0.03)


def smooth(clock: Array, share: Array, precision: Array, shift: Array) -> tuple[Array, Array, Array]:
    """Takes and returns what `gp.smooth` does."""
    paces = np.array(PACES)
    steps = np.diff(clock + np.multiply.outer(paces, share), prepend=0.0)
    mean, variance, weights = smooth_walks(steps, np.array(PACE_PRIOR), precision, shift)
    return mean, variance, paces @ weights
