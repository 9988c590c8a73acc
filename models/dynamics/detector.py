"""Detects a change in ability from the likelihood of each response, so the mix of items does not matter.

A Shiryaev-Roberts mixture. For each shift δ, up and down, a detector keeps the odds that ability has moved
by δ from a baseline that is itself still being learned:

    odds ← (odds + hazard) × P(response | baseline + δ) / P(response | baseline)

The hazard at response n is 1 / (max(n, n₀) ln 10), which sums to at most one as the history grows tenfold.
The odds less that sum are a martingale while nothing changes, so they reach 1 / α with a chance of at most α
per tenfold growth, in each direction.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from ogive.models.compiled import F32, I32, I64, U8, Array, Record, subkernel, wide
from ogive.models.filter import Belief
from ogive.models.likelihood import Gaussian, Trial, attenuation, logistic_of_odds, tilt

SIZES = (0.25, 0.5, 1.0, 2.0, 4.0)  # each twice the last, so one exponential serves all
WEIGHTS = (0.1, 0.38, 0.38, 0.11, 0.03)  # their prior: most changes are of half a logit to one
DOWN, UP = range(2)
SHIFTS = 2 * len(SIZES)  # direction × len(SIZES) + size
_SETTLING_RESPONSES = 550.0  # n₀: the first 2,000 responses count as one tenfold growth
_RECOVERY_HAZARD = 4.0  # while a regression is open, a rise is that much more likely

CALM, REGRESSED, SETTLED = range(3)  # the last is a regression too, whose severity will not rise


class Episode(Record):
    """The latest change that a detector found."""

    state: U8
    sequence: I64
    change: F32
    drifts: U8
    before: Belief  # the baseline before an open regression
    score_before: F32  # or the mean score, if a rerun showed it; else NaN


class ChangeDetector(Record):
    """Over a subject as a whole, one of its skills, or its rate of errors."""

    key: I64
    responses: I64
    last_sequence: I64
    odds: Annotated[Array, F32, SHIFTS]
    ages: Annotated[Array, F32, SHIFTS]  # the subject's responses since the onset
    first_run: I32  # runs before this one belong to an earlier level
    episode: Episode


class DetectedChange(NamedTuple):
    size: float
    sd: float
    age: float
    odds: float


@subkernel
def _joined(total: float, ratio: float, weight: float, as_bet: bool) -> float:
    if as_bet:
        return total + weight * (ratio - 1.0)
    return total * (ratio if 0.97 <= weight <= 1.0 else ratio**weight)


@subkernel
def _add_side(
    ratios: Array, z: float, stride: float, floor: float, span: float, weight: float, first: int, as_bet: bool
) -> None:
    """Takes in the ratios of floor + span σ(z), for one side of a trial."""
    against = math.exp(-min(max(z, -30.0), 30.0))
    here = floor + span * logistic_of_odds(against)
    step = math.exp(min(stride, 2.0))
    for size in range(len(SIZES)):
        for shift, factor in ((first + size, step), (len(SIZES) - first + size, 1.0 / step)):
            ratio = (floor + span * logistic_of_odds(against * factor)) / here
            ratios[shift] = _joined(ratios[shift], ratio, weight, as_bet)
        step *= step


@subkernel
def find_ratios(ratios: Array, trial: Trial, baseline: Gaussian, weight: float, as_bet: bool) -> None:
    """Fills in each shift's likelihood ratio, to the power `weight`: the observations that it is worth.

    A share f has the ratio pass^f fail^(1 - f). `as_bet` gives f pass + (1 - f) fail, which needs no weight,
    but drifts upwards where the items' curves are steeper than the scores'.
    """
    if trial.passes + trial.fails > 1.0 + 1e-9:
        unchanged = tilt(trial, baseline).log_evidence
        for shift in range(SHIFTS):
            size = SIZES[shift % len(SIZES)]
            moved = Gaussian(baseline.mean + (size if shift >= len(SIZES) else -size), baseline.variance)
            ratios[shift] = math.exp(min(weight * (tilt(trial, moved).log_evidence - unchanged), 30.0))
        return
    kappa = attenuation(trial.slope**2 * baseline.variance)
    z = kappa * (trial.slope * baseline.mean + trial.intercept)
    stride = kappa * trial.slope * SIZES[0]
    span = 1.0 - trial.guess - trial.slip
    for shift in range(SHIFTS):
        ratios[shift] = 1.0
    if trial.passes > 0.0:
        _add_side(ratios, z, stride, trial.guess, span, weight * trial.passes, 0, as_bet)
    if trial.fails > 0.0:
        _add_side(ratios, trial.gap - z, stride, trial.slip, span, weight * trial.fails, len(SIZES), as_bet)


@subkernel
def _suspect(detector: ChangeDetector, shift: int, hazard: float, passed: float) -> None:
    """Mixes in the case that the change happens now."""
    odds = detector.odds[shift] + hazard * WEIGHTS[shift % len(SIZES)]
    detector.ages[shift] = (detector.ages[shift] + passed) * detector.odds[shift] / odds
    detector.odds[shift] = odds


@subkernel
def expect_change(detector: ChangeDetector, hazard: float) -> None:
    """For a moment at which a change is likely, such as a release."""
    for shift in range(SHIFTS):
        _suspect(detector, shift, hazard, 0.0)


@subkernel
def hazard_of(detector: ChangeDetector) -> float:
    return 1.0 / (max(detector.responses, _SETTLING_RESPONSES) * math.log(10.0))


@subkernel
def observe(detector: ChangeDetector, ratios: Array, sequence: int) -> float:
    """Takes one response's ratios, and returns the odds of the likelier direction."""
    hazard = hazard_of(detector)
    rising = hazard * (1.0 if detector.episode.state == CALM else _RECOVERY_HAZARD)
    passed = wide(sequence - detector.last_sequence)
    down = 0.0
    up = 0.0
    for shift in range(len(SIZES)):
        other = len(SIZES) + shift
        _suspect(detector, shift, hazard, passed)
        _suspect(detector, other, rising, passed)
        detector.odds[shift] *= ratios[shift]
        detector.odds[other] *= ratios[other]
        down = down + detector.odds[shift]
        up = up + detector.odds[other]
    detector.responses += 1
    detector.last_sequence = sequence
    return max(down, up)


def change_in(odds: Array, ages: Array, direction: int) -> DetectedChange:
    """The posterior over the shifts of one direction. Each stands for the sizes around it."""
    own = slice(direction * len(SIZES), (direction + 1) * len(SIZES))
    total = float(odds[own].sum(dtype=np.float64)) + 1e-300
    weights = odds[own] / total
    sizes = np.array(SIZES)
    size = float(weights @ sizes)
    variance = weights @ ((sizes - size) ** 2 + (0.2 * sizes) ** 2)
    return DetectedChange(
        size if direction == UP else -size, math.sqrt(variance), float(weights @ ages[own]) + 1, total
    )
