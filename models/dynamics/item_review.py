"""Reads the detectors of `item_change`: which items stand out, and what has happened to each.

`detectors` is an array of `ItemDetector`, `detector` is one of them, and `common` is a `CommonEffects`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ogive.models.compiled import Array
from ogive.models.likelihood import logistic

from .detector import DOWN, SHIFTS, UP, DetectedChange, change_in
from .item_change import (
    ALERTED,
    MISFIT_VARIANCE,
    SLOPE_VARIANCE,
    SOUND,
    USUAL_CHANGES,
    Misfits,
    handicap,
)

SHIFTED, RANDOM, REVERSED, MISCALIBRATED = range(4)  # causes
_LEAST_SHIFT = 0.6  # logits at once, for an alert
_LEAST_MISFIT = 0.9  # or logits in all
_FAIR_AGE = 300  # readings, for which a fault gets its handicap back when the cause is named


class Miscalibration(NamedTuple):
    """For each item: its offset, if it has misfitted from the start, and the odds that it has."""

    means: Array
    variances: Array
    odds: Array

    def as_change(self, place: int, readings: int) -> DetectedChange:
        return DetectedChange(self.means[place], math.sqrt(self.variances[place]), readings, self.odds[place])


def _is_sound(detectors: Array) -> Array:
    """Skills have no readings of their own, so they are left out."""
    return np.asarray((detectors["state"] == SOUND) & (detectors["readings"] > 0))


def pool_misfits(detectors: Array, common: Any) -> None:
    """Empirical Bayes: learns how far the sound items misfit, and makes that each one's prior."""
    sound = np.flatnonzero(_is_sound(detectors))
    for term, shared, widest in (
        ("offset", "offset_variance", MISFIT_VARIANCE),
        ("slope_misfit", "slope_variance", SLOPE_VARIANCE),
    ):
        beliefs = detectors[term]
        misfits = Misfits.of(beliefs[sound], float(common[shared]))
        common[shared] = misfits.variance(widest)
        beliefs["mean"][sound], beliefs["variance"][sound] = misfits.under(float(common[shared]))
    common["unpooled"] = 0


def miscalibration_of(detectors: Array, common: Any) -> Miscalibration:
    usual_variance = float(common["offset_variance"])
    misfits = Misfits.of(detectors["offset"], usual_variance)
    means, variances = misfits.as_odd()
    odds = np.exp(np.minimum(misfits.log_odds_of_being_odd(usual_variance), 60.0))
    is_far = _is_sound(detectors) & (np.abs(means) > _LEAST_MISFIT)
    return Miscalibration(means, variances, odds * is_far)


def stand_out(detectors: Array, odds: Array, false_alarm_rate: float) -> Array:
    """The e-BH rule (Wang and Ramdas, 2022): the k highest of n odds stand out if each reaches n / (k α)."""
    odds = np.where(detectors["state"] == ALERTED, np.inf, odds)
    items = np.count_nonzero(detectors["readings"])  # the others are skills
    highest = np.sort(odds[odds * false_alarm_rate >= 1])[::-1]
    passing = highest[highest * false_alarm_rate * np.arange(1, len(highest) + 1) >= items]
    return np.asarray(odds >= passing.min(initial=np.inf))


def likeliest_change(detector: Any, common: Any) -> tuple[int, DetectedChange]:
    """Its cause, and the shift in the item's logit that comes nearest to it."""
    ages = detector["ages"]
    odds = detector["changes"] * USUAL_CHANGES
    direction = DOWN if 2 * odds[: SHIFTS // 2].sum() > odds[:SHIFTS].sum() else UP
    shift = change_in(odds, ages - 1, direction)
    handicaps = handicap(float(common["slope_variance"])) ** np.minimum(ages[SHIFTS:], _FAIR_AGE)
    fault_odds = odds[SHIFTS:] / handicaps
    if fault_odds.max() > shift.odds:
        fault = int(fault_odds.argmax())
        return RANDOM + fault, shift._replace(age=float(ages[SHIFTS + fault]))
    return SHIFTED, shift


def add_to_offset(detector: Any, change: DetectedChange) -> None:
    detector["offset"]["mean"] += change.size
    detector["offset"]["variance"] += change.sd**2


def is_slight(detector: Any, cause: int, change: DetectedChange) -> bool:
    """Whether a change, which the offset already holds, is too small for an alert."""
    is_near = abs(detector["offset"]["mean"]) < _LEAST_MISFIT
    return bool(cause == SHIFTED and abs(change.size) < _LEAST_SHIFT and is_near)


def expect_more_like(detector: Any, common: Any) -> None:
    """Items often change together, and alike, so the prior over changes moves towards this one."""
    odds = detector["changes"] * USUAL_CHANGES
    common["changes"] = 0.7 * common["changes"] + 0.1 * USUAL_CHANGES + 0.2 * odds / odds.sum()


def points_of(detector: Any, change: DetectedChange) -> float:
    """A change that the offset already holds, in points out of 100 for the item's usual subject."""
    logit = float(detector["usual_logit"] + detector["offset"]["mean"])
    return 100 * (logistic(logit) - logistic(logit - change.size))
