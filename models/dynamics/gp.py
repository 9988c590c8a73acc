"""Gaussian-process smoothing of many subjects' sites at once, with GPyTorch.

The level is a Brownian motion on a clock that counts prior variance, so k(c, c') = min(c, c'). A subject
may also change faster than that prior expects: each pace adds so much variance over its whole history, and
the posterior is the mixture over paces, weighted by marginal likelihood.
"""

import warnings
from typing import Any

import gpytorch
import numpy as np
import torch
from numpy.typing import NDArray

from .kalman import EXTRA_VARIANCE

Matrix = NDArray[np.float64]


class BrownianKernel(gpytorch.kernels.Kernel):  # type: ignore[misc]
    """min(c, c') for clocks of shape (..., n, 1) and (..., m, 1)."""

    def forward(self, x1: torch.Tensor, x2: torch.Tensor, diag: bool = False, **_: Any) -> torch.Tensor:
        return torch.minimum(x1, x2).squeeze(-1) if diag else torch.minimum(x1, x2.transpose(-1, -2))


class LevelProcess(gpytorch.models.ExactGP):  # type: ignore[misc]
    def __init__(self, clocks: torch.Tensor, targets: torch.Tensor, noise: torch.Tensor) -> None:
        super().__init__(clocks, targets, gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise))
        self.kernel = BrownianKernel()

    def forward(self, clocks: torch.Tensor) -> Any:
        covariance = self.kernel(clocks).evaluate_kernel()
        return gpytorch.distributions.MultivariateNormal(torch.zeros_like(clocks[..., 0]), covariance)


def smooth(clock: Matrix, share: Matrix, precision: Matrix, shift: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """The level's mean and variance at each site, and each subject's expected pace.

    All arguments have shape (subjects, sites). `share` is the part of a subject's history before a site.
    """
    paces = torch.tensor(EXTRA_VARIANCE.variances, dtype=torch.float64)
    clocks = (torch.from_numpy(clock) + paces[:, None, None] * torch.from_numpy(share)).unsqueeze(-1)
    noise = torch.from_numpy(1.0 / precision).expand(clocks.shape[:-1])
    targets = torch.from_numpy(shift) * noise
    exact = gpytorch.settings.fast_computations(False, False, False)
    with torch.no_grad(), exact, gpytorch.settings.debug(False), warnings.catch_warnings():
        # A site of a million counts has less noise than GPyTorch's floor, which is close enough.
        warnings.simplefilter("ignore", gpytorch.utils.warnings.NumericalWarning)
        process = LevelProcess(clocks, targets, noise)
        log_evidence = process.likelihood(process.forward(clocks)).log_prob(targets)
        posterior = process.eval()(clocks)
        means = posterior.mean
        variances = posterior.variance
    weights = torch.softmax(log_evidence + torch.tensor(EXTRA_VARIANCE.probabilities).log()[:, None], dim=0)
    mean = (weights[..., None] * means).sum(0)
    variance = (weights[..., None] * (variances + (means - mean) ** 2)).sum(0)
    return mean.numpy(), variance.numpy(), (paces @ weights).numpy()
