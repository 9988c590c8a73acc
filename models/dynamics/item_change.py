"""Detects a change in an item from how its answers depart from what the filter expected of each subject.

A reading's logit is first corrected for what all items, or all of its skill, have lately shown together,
and for the item's own standing misfit. Shiryaev-Roberts odds, as in `detector`, then weigh twelve changes:
ten shifts, scores that no longer follow ability, and scores that follow it backwards.

The less the scale's other items misfit, the less of an item's departure is put down to misfit.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from ogive.models.compiled import F32, F64, I64, U8, Array, Flag, Record, subkernel, wide
from ogive.models.filter import Belief, add_term
from ogive.models.likelihood import Gaussian, Tilt, Trial, logistic, tilt

from .detector import SHIFTS, find_ratios

SOUND, ALERTED, ADJUSTED = range(3)  # the last has changed, and is served with its shift allowed for
CHANGES = SHIFTS + 2
# The prior over changes. Items get easier more often than harder, since answers leak. The sizes are those of
# `detector.SIZES`, of which the smallest is not worth finding.
_HARDER = (0.0, 0.02, 0.1, 0.07, 0.03)
_EASIER = (0.0, 0.03, 0.2, 0.2, 0.1)
_RANDOM = 0.17
_REVERSED = 0.08
USUAL_CHANGES = np.array([*_HARDER, *_EASIER, _RANDOM, _REVERSED])

MISFIT_VARIANCE = 0.15  # of a sound item's offset, until the scale's items show it to be less
SLOPE_VARIANCE = 0.1  # and of its slope's misfit
SHARED_VARIANCE = 0.1  # of each term that many items share
_SHARED_PROCESS_VARIANCE = 1e-4  # a reading, so that a new cohort is followed quickly
_SHAPE_PROCESS_VARIANCE = 3e-6  # a reading; how hard and easy items differ changes slowly
_SETTLING_READINGS = 150.0  # the hazard is constant up to here, as in `detector`
_HANDICAP = 0.03  # the share of its odds that a fault loses at each reading
_UNCERTAIN_SLOPE_SD = 0.2  # the spread of the slopes' misfits from which that holds in full
_SUSPECT_ODDS = 50.0  # from which an item's readings teach nothing
_HIGHEST_ODDS = 1e25  # beyond which they are scaled down, to stay within 32 bits
_MEMORY = 200.0  # readings, of an item's moving averages
_SPREADS = np.linspace(0.15, 1.0, 18)  # of the misfits, as shares of the widest
_ODD_SHARE = 0.15  # of the items, which misfit by far more than the others
_ODD_VARIANCE = 4.0  # of their offsets


class Reading(Record):
    """One first answer to a known item."""

    item: I64  # keys; 0 for none
    skill: I64
    time: F64
    logit: F32  # of the expected share, without the item's known shift
    share: F32
    level_variance: F32  # of the subject


class CommonEffects(Record):
    """What all items show together: a new cohort, learning, or guessing that the scale does not know of."""

    level: Belief
    when_hard: Belief
    when_easy: Belief
    when_unknown: Belief  # per unit of the level's variance
    offset_variance: F32  # among the items
    slope_variance: F32
    changes: Annotated[Array, F32, CHANGES]  # how likely each is, given those found lately
    unpooled: I64  # readings since the two variances were learned


class ItemFinding(Record):
    sequence: I64  # the scale's responses
    since_sequence: I64
    time: F64
    since: F64
    size: F32  # in the item's logit
    sd: F32
    points: F32
    cause: U8
    is_withheld: Flag


class ItemDetector(Record):
    """A skill has one too, of which only `offset` is used."""

    key: I64
    readings: I64
    changes: Annotated[Array, F32, CHANGES]  # the odds of each, were it the only kind
    ages: Annotated[Array, F32, CHANGES]  # readings since its onset
    odds: F32  # of any change
    offset: Belief
    slope_misfit: Belief  # its slope's misfit, as a share of the slope
    usual_logit: F32
    usual_share: F32
    time: F64  # of its latest reading
    pause: F32  # the usual seconds between its readings
    supplied_easiness: F32  # when it was alerted on; NaN for a learned item
    state: U8
    finding: ItemFinding


class _Terms(NamedTuple):
    reading: Reading
    item: ItemDetector
    skill: Belief
    common: CommonEffects


@subkernel
def _shared_part(terms: _Terms, by: Tilt) -> Gaussian:
    common = terms.common
    logit = wide(terms.reading.logit)
    total = add_term(Gaussian(logit, 0.0), common.level, 1.0, by)
    total = add_term(total, common.when_hard, max(-logit, 0.0), by)
    total = add_term(total, common.when_easy, max(logit, 0.0), by)
    total = add_term(total, common.when_unknown, wide(terms.reading.level_variance), by)
    return add_term(total, terms.skill, wide(terms.reading.skill != 0), by)


@subkernel
def _own_part(total: Gaussian, terms: _Terms, by: Tilt) -> Gaussian:
    item = terms.item
    total = add_term(total, item.offset, 1.0, by)
    return add_term(total, item.slope_misfit, wide(terms.reading.logit - item.usual_logit), by)


@subkernel
def handicap(slope_variance: float) -> float:
    """Where slopes are uncertain, a weak item fits a fault about as well as it fits its own curve."""
    return 1.0 - _HANDICAP * min(math.sqrt(slope_variance) / _UNCERTAIN_SLOPE_SD, 1.0)


@subkernel
def _weigh_changes(terms: _Terms, trial: Trial, logit: Gaussian, ratios: Array) -> None:
    """odds ← (odds + hazard) × P(score | change) / P(score | none). Hazards sum to 1 per tenfold growth."""
    item = terms.item
    common = terms.common
    find_ratios(ratios, trial, logit, 1.0, True)
    chance = min(max(logistic(logit.mean), 1e-4), 1.0 - 1e-4)
    for fault, other in enumerate((min(max(wide(item.usual_share), 0.02), 0.98), 1.0 - chance)):
        ratio = trial.passes * other / chance + trial.fails * (1.0 - other) / (1.0 - chance)
        ratios[SHIFTS + fault] = ratio * handicap(common.slope_variance)
    hazard = 1.0 / (max(item.readings, _SETTLING_READINGS) * math.log(10.0))
    damping = 1e-6 if item.odds > _HIGHEST_ODDS else 1.0
    item.readings += 1
    item.odds = 0.0
    for change in range(CHANGES):
        before = item.changes[change] * damping
        item.ages[change] = item.ages[change] * before / (before + hazard) + 1.0
        item.changes[change] = min((before + hazard) * ratios[change], 1e30)
        item.odds += common.changes[change] * item.changes[change]


@subkernel
def add_reading(
    reading: Reading, item: ItemDetector, skill: Belief, common: CommonEffects, ratios: Array
) -> None:
    """`ratios` is scratch space."""
    recent = 1.0 / min(item.readings + 1.0, _MEMORY)
    item.usual_logit += recent * (reading.logit - item.usual_logit)
    if item.readings > 0 and reading.time > item.time:
        item.pause += max(recent, 0.05) * (reading.time - item.time - item.pause)
    item.time = reading.time
    for belief in (common.level, common.when_unknown, skill):
        belief.variance = min(belief.variance + _SHARED_PROCESS_VARIANCE, SHARED_VARIANCE)
    for belief in (common.when_hard, common.when_easy):
        belief.variance = min(belief.variance + _SHAPE_PROCESS_VARIANCE, SHARED_VARIANCE)
    common.unpooled += 1

    terms = _Terms(reading, item, skill, common)
    still = Tilt(0.0, 0.0, 0.0)
    share = wide(reading.share)
    shared = _shared_part(terms, still)
    logit = _own_part(shared, terms, still)
    trial = Trial(1.0, 0.0, 0.0, 0.0, 0.0, share, 1.0 - share)
    if item.readings == 0:
        item.usual_share = logistic(logit.mean)
    _weigh_changes(terms, trial, logit, ratios)
    item.usual_share += min(recent, 0.05) * (share - item.usual_share)

    # A suspect must not teach the others that its change is usual, nor get used to it.
    found = tilt(trial, logit)
    if item.state == ALERTED or item.odds < _SUSPECT_ODDS:
        _own_part(shared, terms, found)
    if item.state != ALERTED and item.odds < _SUSPECT_ODDS:
        _shared_part(terms, found)


class Misfits(NamedTuple):
    """What the readings alone say of each item's offset or slope misfit x: exp(pull x - precision x² / 2)."""

    pull: Array
    precision: Array

    @classmethod
    def of(cls, beliefs: Array, prior_variance: float) -> "Misfits":
        precision = 1.0 / beliefs["variance"].astype(np.float64)
        return cls(beliefs["mean"] * precision, np.maximum(precision - 1.0 / prior_variance, 0.0))

    def under(self, prior_variance: float) -> tuple[Array, Array]:
        """The posterior means and variances."""
        variance = 1.0 / (self.precision + 1.0 / prior_variance)
        return self.pull * variance, variance

    def as_odd(self) -> tuple[Array, Array]:
        return self.under(_ODD_VARIANCE)

    def log_odds_of_being_odd(self, prior_variance: float) -> Array:
        odds = math.log(_ODD_SHARE / (1.0 - _ODD_SHARE))
        return np.asarray(odds + self._log_evidence(_ODD_VARIANCE) - self._log_evidence(prior_variance))

    def variance(self, widest: float) -> float:
        """The posterior mean of the variance among all but the odd items."""
        tried = widest * _SPREADS[:, None] ** 2
        usual = math.log(1.0 - _ODD_SHARE) + self._log_evidence(tried)
        logs = np.logaddexp(usual, math.log(_ODD_SHARE) + self._log_evidence(_ODD_VARIANCE)).sum(axis=1)
        return float(np.average(tried[:, 0], weights=np.exp(logs - logs.max())))

    def _log_evidence(self, prior_variance: Array | float) -> Array:
        widening = 1.0 + self.precision * prior_variance
        return np.asarray((self.pull**2 * prior_variance / widening - np.log(widening)) / 2.0)


@subkernel
def logit_of(share: float) -> float:
    kept = min(max(share, 1e-4), 1.0 - 1e-4)
    return math.log(kept / (1.0 - kept))
