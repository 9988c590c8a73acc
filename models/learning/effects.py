"""Reads effects off a fit, and says which of them the log cannot measure.

With standardised parameters and the information F, the covariance is C = (F + I)⁻¹ = C F C + C C: a part from
the data and a part from the prior. An effect c is measured if little of c' C c is the prior's. If it is not,
C C c is the direction in which the parameters can move unseen, and it names the rivals.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array
from ogive.models.likelihood import Z95

from .design import Column, Effect, shapes
from .rules import RuleComparison
from .scoring import LearningFit

_MOST_FROM_PRIOR = 0.2
_RIVAL_SHARE = 0.2


class EffectEstimate(NamedTuple):
    """With a 95% interval. All three are NaN if the log cannot measure it."""

    value: float
    low: float
    high: float
    rivals: tuple[str, ...] = ()  # what it is then mistaken for; none if the log is just too small

    @classmethod
    def around(cls, value: float, variance: float) -> "EffectEstimate":
        half_width = Z95 * float(np.sqrt(variance))
        return cls(float(value), float(value - half_width), float(value + half_width))

    @property
    def is_measured(self) -> bool:
        return not np.isnan(self.value)

    @property
    def variance(self) -> float:
        return ((self.high - self.low) / (2 * Z95)) ** 2


UNMEASURED = EffectEstimate(np.nan, np.nan, np.nan)


def estimate(fit: LearningFit, labels: Array, weights: Array) -> EffectEstimate:
    """A weighted sum of the coefficients, or of all parameters. `labels` names each column's effect."""
    free = list(fit.problem.free)
    values = np.append(fit.point.coefficients, [getattr(fit.point.dynamics, name) for name in free])
    weights = np.pad(weights, (0, len(values) - len(weights)))
    contrast = weights * fit.problem.sd
    with_effect = fit.covariance @ contrast
    variance = contrast @ with_effect
    from_prior = with_effect @ with_effect
    if from_prior <= _MOST_FROM_PRIOR * variance:
        # Subjects differ in more ways than the model has, which their own scatter shows.
        return EffectEstimate.around(
            weights @ values, max(variance, with_effect @ fit.scatter @ with_effect + from_prior)
        )
    names = np.append(labels, [f"dynamics:{name}" for name in free])
    unseen = fit.covariance @ with_effect
    sizes = {str(name): np.linalg.norm(unseen[names == name]) for name in dict.fromkeys(names)}
    least = _RIVAL_SHARE * max(sizes.values())
    own = set(names[weights != 0])
    return UNMEASURED._replace(
        rivals=tuple(name for name in sizes if sizes[name] > least and name not in own)
    )


class Effects:
    """The population's effects, in logits."""

    def __init__(self, comparison: RuleComparison) -> None:
        self._log = comparison.log
        self._design = comparison.design
        self._fit = comparison.fit

    def of(self, weights: Array) -> EffectEstimate:
        return estimate(self._fit, self._design.effects, weights)

    def has(self, effect: Effect) -> bool:
        return bool(self._design.part(effect).any())

    def plain(self, effect: Effect) -> EffectEstimate:
        """An effect with a single column: `drift` in a unit of time, or the gain at the first `repeat`."""
        return self.of(self._design.part(effect) * 1.0)

    def gain(self, *effects: Effect, kind: int | None = None) -> EffectEstimate:
        """What a response with feedback adds for good, on average.

        Kinds are all averaged over the same responses, lest one look better for coming early.
        """
        return self.of(self._mean_rises(effects, self._log.teaches, kind))

    def within_sessions(self) -> EffectEstimate:
        """The mean change from one response to the next, whether it lasts or not."""
        return self.of(self._mean_rises(("practice", "skill", "position"), ~np.roll(self._log.opens, -1)))

    def position(self, responses: int) -> EffectEstimate:
        """What ends with the session, after so many of its responses."""
        weights = np.zeros(len(self._design.effects))
        weights[self._design.part("position")] = shapes(np.asarray(responses))
        return self.of(weights)

    def practice(self, responses: int) -> EffectEstimate:
        """The lasting gain after so many responses with the usual feedback, all in one skill."""
        shares = np.bincount(self._log.kind[self._log.teaches]) / self._log.teaches.sum()
        weights = np.zeros(len(self._design.effects))
        count = np.asarray(responses)
        weights[self._design.part("practice")] = np.outer(shares, shapes(count)).ravel()
        if self.has("skill"):
            weights[self._design.part("skill")] = np.outer(shares, shapes(count, 1.0)).ravel()
        return self.of(weights)

    def dynamics(self, name: str) -> EffectEstimate:
        problem = self._fit.problem
        weights = np.append(np.zeros(len(problem.prior_sd)), [each == name for each in problem.free])
        found = estimate(self._fit, self._design.effects, weights)
        return found._replace(low=max(found.low, 0.0), high=min(found.high, problem.free[name].most))

    def spread(self, name: str) -> EffectEstimate:
        """One of the dynamics' variances, as a standard deviation."""
        value, low, high, rivals = self.dynamics(name)
        return EffectEstimate(value**0.5, low**0.5, high**0.5, rivals)

    def rises(self, *effects: Effect, kind: int | None = None) -> Iterator[tuple[int, Column, Array]]:
        """For each column of these effects, what each row (or tag) adds to it, or would with this kind."""
        log = self._log
        for at, column in enumerate(self._design.columns):
            if column.effect in effects and column.rise is not None:
                given = log.kind if kind is None else np.full(len(log), kind)
                given = given[log.tag_row] if column.effect == "skill" else given
                yield at, column, column.rise * (True if column.kind is None else given == column.kind)

    def _mean_rises(self, effects: tuple[Effect, ...], rows: Array, kind: int | None = None) -> Array:
        weights = np.zeros(len(self._design.effects))
        for at, column, rise in self.rises(*effects, kind=kind):
            weights[at] = (self._log.over_skills(rise) if column.effect == "skill" else rise)[rows].mean()
        return weights
