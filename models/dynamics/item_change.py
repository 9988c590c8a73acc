"""Detects a change in an item from how its answers depart from what the filter expected of each subject.

A reading's logit is first corrected for what all items, or all of its skill, have lately shown together,
and for the item's own standing misfit. Then `detector` weighs shifts of the item, and two more odds of the
same kind weigh that its answers no longer follow ability, or follow it backwards.
"""

import math
from typing import Annotated, NamedTuple

from ..compiled import F32, F64, I64, U8, Array, Flag, Record, subkernel, wide
from ..filter import Belief, add_term
from ..likelihood import Gaussian, Tilt, Trial, logistic, tilt
from .detector import Watch, find_ratios, hazard_of, observe

SOUND, ALERTED, CLEARED = range(3)
MISFIT_VARIANCE, LEAN_VARIANCE, SHARED_VARIANCE = 0.15, 0.1, 0.1
_SHARED_WANDER, _SHAPE_WANDER = 1e-4, 3e-6  # variance a reading
_FAULT_HAZARD = 0.25  # of each fault, beside that of a shift
HANDICAP = 0.97  # a reading; a weak item, or one asked of unknown subjects, fits a fault about as well
_SUSPECT_ODDS, _HIGHEST_ODDS = 50.0, 1e25
_MEMORY = 200.0


class Reading(Record):
    """One first answer to a known item."""

    item: I64  # keys; 0 for none
    skill: I64
    time: F64
    logit: F32  # of the expected share, without the item's known shift
    share: F32
    doubt: F32  # the variance of the subject's level


class Crowd(Record):
    """What all items show together: a new cohort, learning, or guessing that the scale does not know of."""

    level: Belief
    when_hard: Belief
    when_easy: Belief
    when_unknown: Belief  # per unit of doubt


class Finding(Record):
    sequence: I64  # the scale's responses
    since_sequence: I64
    time: F64
    since: F64
    size: F32  # in the item's logit
    sd: F32
    points: F32
    cause: U8
    is_withheld: Flag


class ItemWatch(Record):
    """A skill has one too, of which only `offset` is used."""

    key: I64
    shifts: Watch
    faults: Annotated[Array, F32, 2]  # the odds that its answers are random, and that its key is reversed
    fault_age: F32
    odds: F32  # of any change
    offset: Belief
    lean: Belief  # its slope's misfit, as a share of the slope
    usual_logit: F32
    usual_share: F32
    time: F64  # of its latest reading
    pause: F32  # the usual seconds between its readings
    supplied_easiness: F32  # when it was alerted on; NaN for a learned item
    state: U8
    finding: Finding


class _Terms(NamedTuple):
    reading: Reading
    item: ItemWatch
    skill: Belief
    crowd: Crowd


@subkernel
def _shared_part(terms: _Terms, by: Tilt) -> Gaussian:
    crowd, logit = terms.crowd, wide(terms.reading.logit)
    total = add_term(Gaussian(logit, 0.0), crowd.level, 1.0, by)
    total = add_term(total, crowd.when_hard, max(-logit, 0.0), by)
    total = add_term(total, crowd.when_easy, max(logit, 0.0), by)
    total = add_term(total, crowd.when_unknown, wide(terms.reading.doubt), by)
    return add_term(total, terms.skill, wide(terms.reading.skill != 0), by)


@subkernel
def _own_part(total: Gaussian, terms: _Terms, by: Tilt) -> Gaussian:
    item = terms.item
    total = add_term(total, item.offset, 1.0, by)
    return add_term(total, item.lean, wide(terms.reading.logit - item.usual_logit), by)


@subkernel
def _weigh_faults(item: ItemWatch, chance: float, share: float) -> float:
    hazard, before = _FAULT_HAZARD * hazard_of(item.shifts), item.faults[0] + item.faults[1]
    item.fault_age = (item.fault_age + 1.0) * before / (before + 2.0 * hazard)
    for fault, other in enumerate((min(max(wide(item.usual_share), 0.02), 0.98), 1.0 - chance)):
        ratio = share * other / chance + (1.0 - share) * (1.0 - other) / (1.0 - chance)
        item.faults[fault] = (item.faults[fault] + hazard) * ratio * HANDICAP
    return wide(item.faults[0] + item.faults[1])


@subkernel
def _weigh_change(item: ItemWatch, trial: Trial, logit: Gaussian, ratios: Array) -> None:
    find_ratios(ratios, trial, logit, 1.0)
    chance = min(max(logistic(logit.mean), 1e-4), 1.0 - 1e-4)
    faults = _weigh_faults(item, chance, trial.passes)
    item.odds = (observe(item.shifts, ratios, item.shifts.responses + 1) + faults) / (
        2.0 + 2.0 * _FAULT_HAZARD
    )
    if item.odds > _HIGHEST_ODDS:
        for odds in (item.shifts.odds[:], item.faults[:]):
            for place in range(len(odds)):
                odds[place] *= 1e-6


@subkernel
def take_reading(reading: Reading, item: ItemWatch, skill: Belief, crowd: Crowd, ratios: Array) -> None:
    """`ratios` is scratch space."""
    recent = 1.0 / min(item.shifts.responses + 1.0, _MEMORY)
    item.usual_logit += recent * (reading.logit - item.usual_logit)
    if item.shifts.responses > 0 and reading.time > item.time:
        item.pause += max(recent, 0.05) * (reading.time - item.time - item.pause)
    item.time = reading.time
    for belief in (crowd.level, crowd.when_unknown, skill):
        belief.variance = min(belief.variance + _SHARED_WANDER, SHARED_VARIANCE)
    for belief in (crowd.when_hard, crowd.when_easy):
        belief.variance = min(belief.variance + _SHAPE_WANDER, SHARED_VARIANCE)

    terms, still, share = _Terms(reading, item, skill, crowd), Tilt(0.0, 0.0, 0.0), wide(reading.share)
    shared = _shared_part(terms, still)
    logit, trial = _own_part(shared, terms, still), Trial(1.0, 0.0, 0.0, 0.0, 0.0, share, 1.0 - share)
    if item.shifts.responses == 0:
        item.usual_share = logistic(logit.mean)
    _weigh_change(item, trial, logit, ratios)
    item.usual_share += min(recent, 0.05) * (share - item.usual_share)

    # A suspect must not teach the others that its change is usual, nor get used to it.
    found = tilt(trial, logit)
    if item.state == ALERTED or item.odds < _SUSPECT_ODDS:
        _own_part(shared, terms, found)
    if item.state != ALERTED and item.odds < _SUSPECT_ODDS:
        _shared_part(terms, found)


@subkernel
def logit_of(share: float) -> float:
    kept = min(max(share, 1e-4), 1.0 - 1e-4)
    return math.log(kept / (1.0 - kept))
