"""The posterior of `gp.smooth` by a Kalman filter and smoother, for commands that cannot wait for torch."""

import numpy as np

from ogive.models.compiled import Array
from ogive.models.walks import VariancePrior, smooth_walks

# What a subject may gain beyond its scale's process variance. Most follow their scale, and a few move by
# about half a logit, or by nearly two.
EXTRA_VARIANCE = VariancePrior(variances=(0.0, 0.3, 3.0), probabilities=(0.9, 0.07, 0.03))


def smooth(clock: Array, share: Array, precision: Array, shift: Array) -> tuple[Array, Array, Array]:
    """Takes and returns what `gp.smooth` does."""
    extra = np.array(EXTRA_VARIANCE.variances)
    steps = np.diff(clock + np.multiply.outer(extra, share), prepend=0.0)
    mean, variance, weights = smooth_walks(steps, np.array(EXTRA_VARIANCE.probabilities), precision, shift)
    return mean, variance, extra @ weights
