"""The response model that growth, the random walk, the GP and changepoints share.

    P(right) = σ(ability + intercept + item easiness + the mean of its skills' easiness)

Easiness is Gaussian and is learned as responses come, so the product of the one-step-ahead predictions is a
marginal likelihood with both abilities and items integrated out.
"""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from ogive.models.compiled import F64, Array, Record, subkernel
from ogive.models.filter import SharedBelief, add_term
from ogive.models.likelihood import Gaussian, Tilt, attenuation, logistic

from .log import NO_SKILL, Trace, TracingLog, TracingRows, clip_probabilities
from .search import Range, variance


class Easiness(NamedTuple):
    intercept: float
    items: Array
    skills: Array


class FilterStep(Record):
    """The belief before one response, and the response's `Tilt` on it."""

    expected: F64
    ability: F64
    variance: F64
    gradient: F64
    curvature: F64


@dataclass(frozen=True)
class Rasch:
    intercept: float
    item_variance: float
    skill_variance: float
    level_variance: float  # of a new subject

    @property
    def parameters(self) -> dict[str, float]:
        return asdict(self)

    @property
    def free_parameters(self) -> int:
        return len(self.parameters)

    def prior_easiness(self, log: TracingLog) -> Easiness:
        items = SharedBelief.zeros(log.item_count)
        skills = SharedBelief.zeros(log.skill_count)
        items["variance"] = self.item_variance
        skills["variance"] = self.skill_variance
        return Easiness(float(self.intercept), items, skills)


def intercept_range(log: TracingLog) -> Range:
    return Range(start=float(logit((log.score.sum() + 1) / (len(log) + 2))), low=-10.0, high=10.0)


def rasch_ranges(log: TracingLog) -> dict[str, Range]:
    return {
        "intercept": intercept_range(log),
        "item_variance": variance(1.0),
        "skill_variance": variance(0.2),
        "level_variance": variance(0.7),
    }


def trace_of(steps: Array) -> Trace:
    return Trace(clip_probabilities(steps["expected"]), steps["ability"], np.sqrt(steps["variance"].clip(0)))


@subkernel
def sum_easiness(easiness: Easiness, rows: TracingRows, row: int, by: Tilt) -> Gaussian:
    """The easiness of one response. Its terms are then moved by `by`, so a zero tilt only predicts."""
    count = 1
    while count < rows.skills.shape[1] and rows.skills[row, count] != NO_SKILL:
        count += 1
    total = add_term(Gaussian(easiness.intercept, 0.0), easiness.items[rows.item[row]], 1.0, by)
    for k in range(count):
        total = add_term(total, easiness.skills[rows.skills[row, k]], 1.0 / count, by)
    return total


@subkernel
def observe(ability: Gaussian, easiness: Gaussian, score: float) -> tuple[float, Tilt]:
    """The chance p = σ(κ mean) of a right answer, and the tilt by p^score (1 - p)^(1 - score)."""
    kappa = attenuation(ability.variance + easiness.variance)
    chance = logistic(max(kappa * (ability.mean + easiness.mean), -30.0))
    return chance, Tilt(0.0, kappa * (score - chance), kappa * kappa * chance * (1.0 - chance))


@subkernel
def record_step(step: FilterStep, expected: float, ability: Gaussian, by: Tilt) -> None:
    step.expected = expected
    step.ability = ability.mean
    step.variance = ability.variance
    step.gradient = by.gradient
    step.curvature = by.curvature


@subkernel
def likelihood(chance: float, score: float) -> float:
    """chance^score (1 - chance)^(1 - score), without the powers where the answer is right or wrong."""
    if score * (1.0 - score) == 0.0:
        return score * chance + (1.0 - score) * (1.0 - chance)
    return float(chance**score * (1.0 - chance) ** (1.0 - score))
