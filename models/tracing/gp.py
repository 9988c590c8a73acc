"""GP-IRT: ability is a Gaussian process, whose kernel GPyTorch learns.

    k(t, t') = level_variance + curve_variance × Matérn 3/2 (|t - t'| / length_scale)

Each response stands in as a Gaussian site, its posterior divided by its prior. GPyTorch maximises the sites'
marginal likelihood, the sites are found again under the new kernel, and so on. Predictions use the same
process in its state-space form, which costs the same for every response however long the history.
"""

import math
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import Interval
from gpytorch.kernels import ConstantKernel, MaternKernel, ScaleKernel
from torch import Tensor

from ogive.models.compiled import Array
from ogive.models.state_space import Process

from .kalman import run_filter
from .log import Trace, TracingLog
from .rasch import Rasch, rasch_ranges, trace_of
from .search import maximise_likelihood, sample_of, variance

_ROUNDS = 3
_ITERATIONS = 8
_MOST_SUBJECTS = 200
_SITES_EACH = 40
_FAINTEST = 1e-6  # the precision of a site that only pads a short history


class Sites(NamedTuple):
    """Each has the shape (subjects, sites)."""

    clock: Tensor
    target: Tensor
    noise: Tensor


class AbilityProcess(gpytorch.models.ExactGP):  # type: ignore[misc]
    """Its clock is in units of `span`."""

    def __init__(self, sites: Sites, start: "GaussianProcess", span: float) -> None:
        noise = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(sites.noise)
        super().__init__(sites.clock[..., None] / span, sites.target, noise)
        self.level = ConstantKernel(constant_constraint=Interval(1e-4, 100.0))
        matern = MaternKernel(nu=1.5, lengthscale_constraint=Interval(1e-5, 100.0))
        self.curve = ScaleKernel(matern, outputscale_constraint=Interval(1e-4, 100.0))
        self.double()
        self.level.constant = torch.tensor(start.level_variance, dtype=torch.float64).clamp(1e-3, 99.0)
        self.curve.outputscale = min(max(start.curve_variance, 1e-3), 99.0)
        matern.lengthscale = min(max(start.length_scale / span, 1e-4), 99.0)

    def forward(self, clock: Tensor) -> Any:
        covariance = (self.level + self.curve)(clock).evaluate_kernel()
        return gpytorch.distributions.MultivariateNormal(torch.zeros_like(clock[..., 0]), covariance)


@dataclass(frozen=True)
class GaussianProcess(Rasch):
    curve_variance: float
    length_scale: float

    @classmethod
    def fit(cls, log: TracingLog, seed: int = 0) -> Self:
        ranges = rasch_ranges(log)
        sample = sample_of(log, seed)
        build = partial(cls, curve_variance=0.5, length_scale=0.3 * log.span)
        model = build(**maximise_likelihood(build, ranges, sample))
        for _ in range(_ROUNDS):
            model = model._with_kernel_for(_sites_of(log, model._steps(log), seed), log.span)
        if np.isin(log.score, (0, 1)).all():
            del ranges["level_variance"]
        else:  # partial credit scatters less than its sites' noise says, so they understate both variances
            ranges["curve_variance"] = variance(0.5)
        return replace(model, **maximise_likelihood(partial(replace, model), ranges, sample))

    def predict(self, log: TracingLog) -> Trace:
        return trace_of(self._steps(log))

    def _steps(self, log: TracingLog) -> Array:
        process = Process(decay=math.sqrt(3) / self.length_scale, curve_variance=self.curve_variance)
        return run_filter(self, process, log)

    def _with_kernel_for(self, sites: Sites, span: float) -> Self:
        with gpytorch.settings.fast_computations(False, False, False), warnings.catch_warnings():
            # Sites that share a clock can need jitter, which GPyTorch adds.
            warnings.simplefilter("ignore", gpytorch.utils.warnings.NumericalWarning)
            process = AbilityProcess(sites, self, span)
            evidence = gpytorch.mlls.ExactMarginalLogLikelihood(process.likelihood, process)
            optimizer = torch.optim.LBFGS(
                process.parameters(),
                max_iter=_ITERATIONS,
                tolerance_change=1e-3,
                line_search_fn="strong_wolfe",
            )

            def loss() -> Any:
                optimizer.zero_grad()
                misfit = -_SITES_EACH * evidence(process(*process.train_inputs), sites.target).sum()
                misfit.backward()
                return misfit

            optimizer.step(loss)
        return replace(
            self,
            level_variance=process.level.constant.item(),
            curve_variance=process.curve.outputscale.item(),
            length_scale=span * process.curve.base_kernel.lengthscale.item(),
        )


def _sites_of(log: TracingLog, steps: Array, seed: int) -> Sites:
    """The sites of a sample of subjects. Neighbours are merged, so that each has a bounded number."""
    subjects = np.random.default_rng(seed).permutation(np.unique(log.subject))[:_MOST_SUBJECTS]
    kept = 1 - steps["variance"] * steps["curvature"]
    precision = steps["curvature"] / kept
    shift = (steps["gradient"] + steps["ability"] * steps["curvature"]) / kept
    sums = np.zeros((3, len(subjects), _SITES_EACH))
    for own, subject in zip(sums.swapaxes(0, 1), subjects, strict=True):
        rows = np.flatnonzero(log.subject == subject)
        # Responses at one moment, such as a checkpoint's, share a site.
        moments = np.unique(log.clock[rows], return_inverse=True)[1]
        site = moments * _SITES_EACH // (moments[-1] + 1)
        for total, part in zip(
            own, (precision[rows] * log.clock[rows], shift[rows], precision[rows]), strict=True
        ):
            total += np.bincount(site, part, _SITES_EACH)
    clock, target, weight = torch.from_numpy(sums)
    noise = 1 / weight.clamp(min=_FAINTEST)
    return Sites(clock * noise, target * noise, noise)
