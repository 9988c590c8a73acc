"""Changepoint IRT: ability stays put, and jumps at moments that nobody announces.

Jumps come as a Poisson process, and each adds N(jump, jump_variance). A subject's belief is a mixture of
Gaussians, one for each guess at when the last jump was (Adams and MacKay, 2007). Each gap adds a guess, and
the two neighbours that differ least are merged, so a response costs the same however long the history.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ogive.models.compiled import F64, Array, Record, kernel, subkernel
from ogive.models.likelihood import Gaussian, Tilt, updated

from .log import Log, Rows, Trace
from .rasch import Easiness, Rasch, Step, likelihood, note, observe, rasch_ranges, sum_easiness, trace_of
from .search import Range, likeliest, sample_of

_GUESSES = 5
# Smaller jumps could not be seen one by one: they would only imitate a random walk.
_LEAST_JUMP_VARIANCE = 0.25
_MOST_JUMPS = 5.0  # in a typical history


class Guess(Record):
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
    def fit(cls, log: Log, seed: int = 0) -> Self:
        ranges = rasch_ranges(log) | {
            "rate": Range(1 / log.span, 0.01 / log.span, _MOST_JUMPS / log.span),
            "jump": Range(0.0, -10.0, 10.0),
            "jump_variance": Range(1.0, _LEAST_JUMP_VARIANCE, 100.0),
        }
        return cls(**likeliest(cls, ranges, sample_of(log, seed)))

    def predict(self, log: Log) -> Trace:
        guesses = np.zeros((log.subject_count, _GUESSES + 1), Guess.dtype)  # the last is room for a new one
        guesses["weight"][:, :_GUESSES], guesses["variance"] = 1 / _GUESSES, self.level_variance
        jumps, steps = (
            Jumps(float(self.rate), float(self.jump), float(self.jump_variance)),
            Step.zeros(len(log)),
        )
        _run(log.rows, jumps, self.prior_easiness(log), guesses, steps)
        return trace_of(steps)


@kernel
def _run(rows: Rows, jumps: Jumps, easiness: Easiness, guesses: Array, steps: Array) -> None:
    for row in range(len(steps)):
        own = guesses[rows.subject[row]]
        if rows.gap[row] > 0.0:
            _allow_jump(own, jumps, rows.gap[row])
            _merge_closest(own)
        ability = _moments(own)
        expected, by = _update(own, sum_easiness(easiness, rows, row, Tilt(0.0, 0.0, 0.0)), rows.score[row])
        note(steps[row], expected, ability, by)
        sum_easiness(easiness, rows, row, by)


@subkernel
def _moments(own: Array) -> Gaussian:
    mean = variance = 0.0
    for k in range(_GUESSES):
        mean += own[k].weight * own[k].mean
    for k in range(_GUESSES):
        variance += own[k].weight * (own[k].variance + (own[k].mean - mean) ** 2)
    return Gaussian(mean, variance)


@subkernel
def _allow_jump(own: Array, jumps: Jumps, gap: float) -> None:
    """Adds the guess that the gap held a jump, or several: `count` is their mean, given at least one."""
    before, mean_count = _moments(own), jumps.rate * gap
    chance = max(-math.expm1(-mean_count), 1e-300)
    count = mean_count / chance
    for k in range(_GUESSES):
        own[k].weight *= 1.0 - chance
    new = own[_GUESSES]
    new.weight, new.mean = chance, before.mean + count * jumps.mean
    new.variance = before.variance + count * (jumps.variance + (1.0 + mean_count - count) * jumps.mean**2)


@subkernel
def _merge_closest(own: Array) -> None:
    closest, least = 0, math.inf
    for k in range(_GUESSES):
        old, new = own[k], own[k + 1]
        spread = old.variance + new.variance
        distance = (old.mean - new.mean) ** 2 * spread + (old.variance - new.variance) ** 2
        loss = old.weight * new.weight * distance / ((old.weight + new.weight) * spread * spread + 1e-300)
        if loss < least:
            closest, least = k, loss
    old, new = own[closest], own[closest + 1]
    share, apart = new.weight / (old.weight + new.weight + 1e-300), new.mean - old.mean
    old.weight += new.weight
    old.mean += share * apart
    old.variance += share * (new.variance - old.variance + (1.0 - share) * apart * apart)
    for k in range(closest + 1, _GUESSES):
        own[k] = own[k + 1]


@subkernel
def _update(own: Array, easiness: Gaussian, score: float) -> tuple[float, Tilt]:
    """The mixture's chance of a right answer, and its tilt."""
    expected = evidence = gradient = bend = 0.0
    for k in range(_GUESSES):
        guess = own[k]
        belief = Gaussian(guess.mean, guess.variance)
        chance, by = observe(belief, easiness, score)
        expected += guess.weight * chance
        guess.weight *= likelihood(chance, score) + 1e-12
        guess.mean, guess.variance = updated(belief, by)
        evidence += guess.weight
        gradient += guess.weight * by.gradient
        bend += guess.weight * (by.curvature - by.gradient**2)
    for k in range(_GUESSES):
        own[k].weight /= evidence
    gradient /= evidence
    return expected, Tilt(0.0, gradient, max(bend / evidence + gradient**2, 0.0))
