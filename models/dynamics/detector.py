"""Detects a change in ability from the likelihood of each response, so the mix of items does not matter.

A Shiryaev-Roberts mixture. A baseline belief says that nothing changed. Each suspicion says that ability
moved by about its shift at some earlier response, and carries its own belief about the new ability:

    odds ← (odds + hazard) × P(response | suspicion) / P(response | baseline)

The hazard at response n is 1 / ((n + n₀) ln 10), which sums to one each time the history grows tenfold. The
odds less that sum are a martingale while nothing changes, so they reach 1 / α with a chance of about α
per tenfold growth, in each direction.
"""

import math
from typing import Annotated

from ..compiled import F32, F64, Array, Record, subkernel, wide
from ..filter import Belief
from ..likelihood import Gaussian, Trial, attenuation, logistic, tilt, updated

SHIFTS = (-1.2, -0.5, 0.5, 1.2)
_SHIFT_DOUBT = 0.25  # the standard deviation of a shift, as a share of its size
_MIX_RESPONSES = 200.0
_SETTLING_RESPONSES = 220.0  # n₀: the first 2,000 responses count as one tenfold growth


class Suspicion(Record):
    odds: F32
    ability: Belief
    before: Belief  # the baseline at the onset
    responses: F32  # since the onset
    since: F64  # the onset's time
    unknown_items: F32  # responses since the onset whose item's difficulty was not known


class Mix(Record):
    """Moving averages over recent trials, to put a change in points of expected score."""

    slope: F32
    span: F32
    intercept: Belief


class Detector(Record):
    baseline: Belief
    mix: Mix
    suspicions: Annotated[Array, Suspicion, len(SHIFTS)]


@subkernel
def restart(detector: Detector, ability: Gaussian) -> None:
    detector.baseline.mean, detector.baseline.variance = ability
    for number in range(len(SHIFTS)):
        detector.suspicions[number].odds = 0.0


@subkernel
def _blend(belief: Belief, other: Gaussian, share: float) -> None:
    distance = other.mean - belief.mean
    belief.mean += share * distance
    belief.variance += share * (other.variance - belief.variance + (1.0 - share) * distance * distance)


@subkernel
def _suspect_now(suspicion: Suspicion, baseline: Gaussian, shift: float, hazard: float, time: float) -> None:
    """Mixes in the case that the change happens at this very response."""
    suspicion.odds += hazard
    share = hazard / suspicion.odds
    fresh = Gaussian(baseline.mean + shift, baseline.variance + (_SHIFT_DOUBT * shift) ** 2)
    _blend(suspicion.ability, fresh, share)
    _blend(suspicion.before, baseline, share)
    suspicion.responses *= 1.0 - share
    suspicion.unknown_items *= 1.0 - share
    known = suspicion.since == suspicion.since and share < 0.999
    suspicion.since = suspicion.since + share * (time - suspicion.since) if known else time


@subkernel
def _learn(belief: Belief, wander: float, trial: Trial) -> float:
    prior = Gaussian(wide(belief.mean), belief.variance + wander)
    found = tilt(trial, prior)
    belief.mean, belief.variance = updated(prior, found)
    return found.log_evidence


@subkernel
def _follow(mix: Mix, trial: Trial, share: float) -> None:
    mix.slope += share * (trial.slope - mix.slope)
    mix.span += share * (1.0 - trial.guess - trial.slip - mix.span)
    _blend(mix.intercept, Gaussian(trial.intercept, 0.0), share)


@subkernel
def watch(
    detector: Detector,
    trial: Trial,
    wander: float,
    responses: float,
    time: float,
    unknown_item: bool,
    false_alarm_rate: float,
) -> int:
    """Takes one response. Returns the number of the suspicion that raises an alarm, or -1."""
    hazard = 2.0 / len(SHIFTS) / ((responses + _SETTLING_RESPONSES) * math.log(10.0))
    baseline = Gaussian(wide(detector.baseline.mean), wide(detector.baseline.variance))
    _follow(detector.mix, trial, 1.0 / min(responses + 1.0, _MIX_RESPONSES))
    unchanged = _learn(detector.baseline, wander, trial)
    down, up, strongest = 0.0, 0.0, 0
    for number, shift in enumerate(SHIFTS):
        suspicion = detector.suspicions[number]
        _suspect_now(suspicion, baseline, shift, hazard, time)
        suspicion.odds *= math.exp(min(_learn(suspicion.ability, wander, trial) - unchanged, 60.0))
        suspicion.responses += 1.0
        suspicion.unknown_items += unknown_item
        down += suspicion.odds * (shift < 0.0)
        up += suspicion.odds * (shift > 0.0)
        if suspicion.odds > detector.suspicions[strongest].odds:
            strongest = number
    return strongest if max(down, up) * false_alarm_rate >= 1.0 else -1


@subkernel
def change_of(suspicion: Suspicion) -> Gaussian:
    return Gaussian(
        wide(suspicion.ability.mean - suspicion.before.mean),
        wide(suspicion.ability.variance + suspicion.before.variance),
    )


@subkernel
def points_between(mix: Mix, before: float, after: float) -> float:
    """The change in expected score, out of 100, on the recent mix of items."""
    kappa, intercept = attenuation(mix.intercept.variance), mix.intercept.mean
    gain = logistic(kappa * (mix.slope * after + intercept)) - logistic(
        kappa * (mix.slope * before + intercept)
    )
    return 100.0 * mix.span * gain
