"""What the changes leave unexplained: each party's own slow wander, smoothed at the pace that fits it."""

import numpy as np

from ..compiled import Array

# The variance gained over a party's whole history. At zero, its trajectory is just its level and changes.
_PACES = np.array([0.0, 0.02, 0.2, 2.0])[:, None]
_PACE_PRIOR = np.array([0.8, 0.14, 0.045, 0.015])[:, None]


def smooth_residuals(precision: Array, shift: Array) -> tuple[Array, Array]:
    """Means and variances of random walks seen through Gaussian sites. All have shape (parties, bins)."""
    steps = _PACES[..., None] * precision / np.maximum(precision.sum(axis=1, keepdims=True), 1e-9)
    means, variances = np.zeros((2, *steps.shape))
    mean, variance = np.zeros(steps.shape[:2]), np.broadcast_to(_PACES / 3, steps.shape[:2])
    log_evidence = np.log(_PACE_PRIOR) + mean
    for at in range(precision.shape[1]):
        variance, tau, nu = variance + steps[..., at], precision[:, at], shift[:, at]
        narrowing = 1 + variance * tau
        log_evidence += 0.5 * (
            (variance * nu**2 + 2 * mean * nu - tau * mean**2) / narrowing - np.log(narrowing)
        )
        mean, variance = (mean + variance * nu) / narrowing, variance / narrowing
        means[..., at], variances[..., at] = mean, variance
    for at in reversed(range(precision.shape[1] - 1)):
        ahead = variances[..., at] + steps[..., at + 1]
        gain = variances[..., at] / (ahead + 1e-300)
        means[..., at] += gain * (means[..., at + 1] - means[..., at])
        variances[..., at] += gain**2 * (variances[..., at + 1] - ahead)
    weights = np.exp(log_evidence - log_evidence.max(axis=0))
    weights = (weights / weights.sum(axis=0))[..., None]
    mixed = (weights * means).sum(axis=0)
    return mixed, (weights * (variances + (means - mixed) ** 2)).sum(axis=0)
