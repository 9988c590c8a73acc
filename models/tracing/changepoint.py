"""Changepoint IRT: ability stays put, and jumps at moments that nobody announces.

Jumps come as a Poisson process, and each adds N(jump, jump_variance). A subject's belief is a mixture of
Gaussians, one for each hypothesis on when the last jump was (Adams and MacKay, 2007). Each gap adds one, and
the two neighbours that differ least are merged, so a response costs the same however long the history.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ogive.models.compiled import F64, Array, Record, kernel, subkernel
from ogive.models.likelihood import Gaussian, Tilt, updated

from .log import Trace, TracingLog, TracingRows
from .rasch import (
    Easiness,
    FilterStep,
    Rasch,
    likelihood,
    observe,
    rasch_ranges,
    record_step,
    sum_easiness,
    trace_of,
)
from .search import Range, maximise_likelihood, sample_of

_HYPOTHESES = 5
# Smaller jumps could not be seen one by one: they would only imitate a random walk.
_LEAST_JUMP_VARIANCE = 0.25
_MOST_JUMPS = 5.0  # in a typical history


class Hypothesis(Record):
    weight: F64
    mean: F64
    variance: F64


class Jumps(NamedTuple):
    rate: float
    mean: float
    variance: float


@dataclass(frozen=True)
class Changepoint(Rasch):
    rate: float
    jump: float
    jump_variance: float

    @classmethod
    def fit(cls, log: TracingLog, seed: int = 0) -> Self:
        ranges = rasch_ranges(log) | {
            "rate": Range(start=1 / log.span, low=0.01 / log.span, high=_MOST_JUMPS / log.span),
            "jump": Range(start=0.0, low=-10.0, high=10.0),
            "jump_variance": Range(start=1.0, low=_LEAST_JUMP_VARIANCE, high=100.0),
        }
        return cls(**maximise_likelihood(cls, ranges, sample_of(log, seed)))

    def predict(self, log: TracingLog) -> Trace:
        hypotheses = np.zeros(
            (log.subject_count, _HYPOTHESES + 1), Hypothesis.dtype
        )  # the last is room for a new one
        hypotheses["weight"][:, :_HYPOTHESES] = 1 / _HYPOTHESES
        hypotheses["variance"] = self.level_variance
        jumps = Jumps(float(self.rate), float(self.jump), float(self.jump_variance))
        steps = FilterStep.zeros(len(log))
        _run(log.rows, jumps, self.prior_easiness(log), hypotheses, steps)
        return trace_of(steps)


@kernel
def _run(rows: TracingRows, jumps: Jumps, easiness: Easiness, hypotheses: Array, steps: Array) -> None:
    for row in range(len(steps)):
        own = hypotheses[rows.subject[row]]
        if rows.gap[row] > 0.0:
            _allow_jump(own, jumps, rows.gap[row])
            _merge_closest(own)
        ability = _moments(own)
        expected, by = _update(own, sum_easiness(easiness, rows, row, Tilt(0.0, 0.0, 0.0)), rows.score[row])
        record_step(steps[row], expected, ability, by)
        sum_easiness(easiness, rows, row, by)


@subkernel
def _moments(own: Array) -> Gaussian:
    mean = variance = 0.0
    for k in range(_HYPOTHESES):
        mean += own[k].weight * own[k].mean
    for k in range(_HYPOTHESES):
        variance += own[k].weight * (own[k].variance + (own[k].mean - mean) ** 2)
    return Gaussian(mean, variance)


@subkernel
def _allow_jump(own: Array, jumps: Jumps, gap: float) -> None:
    """Adds the hypothesis that the gap held a jump, or several: `count` is their mean, given at least one."""
    before = _moments(own)
    mean_count = jumps.rate * gap
    chance = max(-math.expm1(-mean_count), 1e-300)
    count = mean_count / chance
    for k in range(_HYPOTHESES):
        own[k].weight *= 1.0 - chance
    new = own[_HYPOTHESES]
    new.weight = chance
    new.mean = before.mean + count * jumps.mean
    new.variance = before.variance + count * (jumps.variance + (1.0 + mean_count - count) * jumps.mean**2)


@subkernel
def _merge_closest(own: Array) -> None:
    closest = 0
    least = math.inf
    for k in range(_HYPOTHESES):
        old = own[k]
        new = own[k + 1]
        spread = old.variance + new.variance
        distance = (old.mean - new.mean) ** 2 * spread + (old.variance - new.variance) ** 2
        loss = old.weight * new.weight * distance / ((old.weight + new.weight) * spread * spread + 1e-300)
        if loss < least:
            closest = k
            least = loss
    old = own[closest]
    new = own[closest + 1]
    share = new.weight / (old.weight + new.weight + 1e-300)
    apart = new.mean - old.mean
    old.weight += new.weight
    old.mean += share * apart
    old.variance += share * (new.variance - old.variance + (1.0 - share) * apart * apart)
    for k in range(closest + 1, _HYPOTHESES):
        own[k] = own[k + 1]


@subkernel
def _update(own: Array, easiness: Gaussian, score: float) -> tuple[float, Tilt]:
    """The mixture's chance of a right answer, and its tilt."""
    expected = evidence = gradient = curvature = 0.0
    for k in range(_HYPOTHESES):
        hypothesis = own[k]
        belief = Gaussian(hypothesis.mean, hypothesis.variance)
        chance, by = observe(belief, easiness, score)
        expected += hypothesis.weight * chance
        hypothesis.weight *= likelihood(chance, score) + 1e-12
        hypothesis.mean, hypothesis.variance = updated(belief, by)
        evidence += hypothesis.weight
        gradient += hypothesis.weight * by.gradient
        curvature += hypothesis.weight * (by.curvature - by.gradient**2)
    for k in range(_HYPOTHESES):
        own[k].weight /= evidence
    gradient /= evidence
    return expected, Tilt(0.0, gradient, max(curvature / evidence + gradient**2, 0.0))
