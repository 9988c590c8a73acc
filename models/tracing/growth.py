"""Rasch with linear growth, which may depend on covariates (Vandemeulebroecke et al., 2017)."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from ogive.models.compiled import Array
from ogive.models.state_space import Process

from .kalman import prior_states, run_filter
from .log import Trace, TracingLog
from .rasch import Rasch, rasch_ranges, trace_of
from .search import Range, maximise_likelihood, sample_of, variance

_EFFECT_VARIANCE = 1.0  # the prior on a covariate's effect
_NEWTON_STEPS = 4
_COVARIANCES = (("level_level", "level_slope"), ("level_slope", "slope_slope"))


@dataclass(frozen=True)
class LinearGrowth(Rasch):
    """θ(t) = level + slope × t / span. Level and slope are Gaussian, with means linear in the covariates."""

    growth: float
    growth_variance: float
    span: float = 1.0
    effects: dict[str, tuple[float, float]] = field(default_factory=dict)  # on level and on slope

    @classmethod
    def fit(cls, log: TracingLog, seed: int = 0) -> Self:
        ranges = rasch_ranges(log) | {
            "growth": Range(start=0.0, low=-20.0, high=20.0),
            "growth_variance": variance(0.5),
        }
        sample = sample_of(log, seed)
        build: Callable[..., Self] = partial(cls, span=log.span)
        model = build(**maximise_likelihood(build, ranges, sample))
        if log.covariates:
            build = partial(replace, model._with_effects(log))
            model = build(**maximise_likelihood(build, ranges, sample))._with_effects(log)
        return model

    def predict(self, log: TracingLog) -> Trace:
        return trace_of(run_filter(self, Process(), log, self._prior(log)))

    @property
    def parameters(self) -> dict[str, float]:
        found = {name: value for name, value in super().parameters.items() if name not in ("span", "effects")}
        found |= {"growth": self.growth / self.span, "growth_variance": self.growth_variance / self.span**2}
        for name, (level, slope) in self.effects.items():
            found |= {f"level: {name}": level, f"growth: {name}": slope / self.span}
        return found

    def _prior(self, log: TracingLog) -> Array:
        states = prior_states(self, Process(), log)
        states["slope"] = self.growth / self.span
        states["slope_slope"] = self.growth_variance / self.span**2
        for name, (level, slope) in self.effects.items():
            states["level"] += level * log.covariates[name][: len(states)]
            states["slope"] += slope / self.span * log.covariates[name][: len(states)]
        return states

    def _with_effects(self, log: TracingLog) -> Self:
        """Newton's method. With prior N(μ, D) and posterior N(m, P) for a subject's level and slope, its
        log marginal likelihood has the gradient D⁻¹ (m - μ) in μ, and the curvature D⁻¹ - D⁻¹ P D⁻¹.
        """
        x = np.column_stack(list(log.covariates.values()))[: log.subject_count]
        precision = 1 / np.array([self.level_variance, self.growth_variance])
        units = np.array([1, self.span])
        model = self
        effects = np.array([self.effects.get(name, (0.0, 0.0)) for name in log.covariates]).T
        for _ in range(_NEWTON_STEPS):
            prior = model._prior(log)
            run_filter(model, Process(), log, posterior := prior.copy())
            moved = np.array([posterior[part] - prior[part] for part in ("level", "slope")])
            spread = np.array([[posterior[part] for part in row] for row in _COVARIANCES])
            scale = precision * units
            information = np.diag(precision)[..., None] - np.outer(scale, scale)[..., None] * spread
            gradient = (scale[:, None] * moved) @ x - effects / _EFFECT_VARIANCE
            curvature = np.block([[(x.T * weights) @ x for weights in row] for row in information])
            curvature += np.eye(effects.size) / _EFFECT_VARIANCE
            effects = effects + np.linalg.solve(curvature, gradient.ravel()).reshape(effects.shape)
            pairs = zip(*effects.tolist(), strict=True)
            model = replace(model, effects=dict(zip(log.covariates, pairs, strict=True)))
        return model
