"""The watches over a scale's items, and what becomes of an item that has changed."""

import math
from typing import Any, Protocol

import numpy as np

from ogive.models.compiled import Array, kernel, subkernel
from ogive.models.dynamics.detector import DOWN, SHIFTS, UP, DetectedChange, change_in
from ogive.models.dynamics.item_change import (
    ADJUSTED,
    ALERTED,
    CHANGES,
    MISFIT_VARIANCE,
    SHARED_VARIANCE,
    SLOPE_VARIANCE,
    SOUND,
    USUAL_CHANGES,
    CommonEffects,
    ItemDetector,
    Misfits,
    add_reading,
    handicap,
)
from ogive.models.hash_index import find, scramble
from ogive.models.likelihood import logistic
from ogive.state.ragged_table import PAGE_ROWS, RaggedTable, append, index_of, reindex, reserve

from .parameter_table import ParameterTable

MAX_DETECTORS = 100_000
SHIFTED, RANDOM, REVERSED, MISCALIBRATED = range(4)  # causes
MOST_WITHHELD = 0.25  # of a scale's items
_LEAST_SHIFT, _LEAST_MISFIT = 0.6, 0.9  # logits: at once, and in all
_POOLING_PAUSE = 1000  # readings, and 5 more for each watch
_REOPENED_VARIANCE = 1.0
_FAIR_AGE = 300  # readings, for which a fault gets its handicap back when the cause is named


class MonitoredItems(Protocol):
    """The part of a `Scale` that the monitor reads, and in which it marks items as withheld or shifted."""

    items: ParameterTable
    fixed: Array

    @property
    def responses(self) -> int: ...


@subkernel
def _row_of(table: RaggedTable, key: int) -> int:
    row = find(index_of(table, 0), key)
    if row < 0 and table.spans[0].size < MAX_DETECTORS:
        row = append(table, 0, key)
        detector: ItemDetector = index_of(table, 0).rows[row]
        detector.offset.variance, detector.slope_misfit.variance = MISFIT_VARIANCE, SLOPE_VARIANCE
        detector.supplied_easiness = math.nan
    return row


@kernel
def _add_readings(
    table: RaggedTable, common: Array, readings: Array, ratios: Array, bar: float
) -> tuple[int, bool]:
    """Returns the readings taken before the table was full, and whether any item needs a review."""
    needs_review = False
    for taken, reading in enumerate(readings):
        if not reserve(table, 0, 2):
            return taken, needs_review
        skill, row = _row_of(table, scramble(reading.skill, 1)), _row_of(table, reading.item)
        if row >= 0 and skill >= 0:
            detectors = index_of(table, 0).rows
            detector: ItemDetector = detectors[row]
            if detector.readings == 0:  # `Misfits` takes it that every watch started from the present prior
                detector.offset.variance, detector.slope_misfit.variance = (
                    common[0].offset_variance,
                    common[0].slope_variance,
                )
            add_reading(reading, detector, detectors[skill].offset, common[0], ratios)
            needs_review |= detector.odds > bar or detector.state != SOUND
    return len(readings), needs_review


@kernel
def _fill(table: RaggedTable, detectors: Array) -> None:
    reserve(table, 0, len(detectors))
    for row in range(len(detectors)):
        index_of(table, 0).rows[row] = detectors[row]
    table.spans[0].size = len(detectors)
    reindex(table, 0)


class ItemDriftMonitor:
    def __init__(self, stored: bytes = b"") -> None:
        self._common, self._ratios = CommonEffects.zeros(1), np.empty(CHANGES)
        for term in ("level", "when_hard", "when_easy", "when_unknown"):
            self._common[term]["variance"] = SHARED_VARIANCE
        self._common["offset_variance"], self._common["slope_variance"] = MISFIT_VARIANCE, SLOPE_VARIANCE
        self._common["changes"] = USUAL_CHANGES
        self._table = RaggedTable.empty(ItemDetector, PAGE_ROWS, 1)
        if stored:
            self._common = np.frombuffer(stored, CommonEffects.dtype, 1).copy()
            self._hold(np.frombuffer(stored, ItemDetector.dtype, offset=CommonEffects.dtype.itemsize).copy())

    def _hold(self, detectors: Array) -> None:
        self._table = RaggedTable.empty(ItemDetector, PAGE_ROWS, 1).with_room(
            2 * len(detectors) + PAGE_ROWS, 1
        )
        _fill(self._table, detectors)

    @property
    def detectors(self) -> Array:
        start, size = self._table.spans[["start", "size"]].item(0)
        return self._table.rows[start : start + size]

    def to_bytes(self) -> bytes:
        return self._common.tobytes() + self.detectors.tobytes() if len(self.detectors) else b""

    def add_readings(self, scale: MonitoredItems, readings: Array, false_alarm_rate: float) -> bool:
        """Returns whether any item was alerted on."""
        needs_review = False
        while len(readings):
            taken, found = _add_readings(
                self._table, self._common, readings, self._ratios, 5 / false_alarm_rate
            )
            readings, needs_review = readings[taken:], needs_review or found
            if len(readings):
                self._table = self._table.with_room(2 * len(self._table.rows), 1)
        if self._common["unpooled"][0] >= _POOLING_PAUSE + 5 * len(self.detectors):
            self._pool()
            needs_review = True
        return needs_review and self._review(scale, false_alarm_rate)

    def clear(self, scale: MonitoredItems, key: int) -> None:
        """Serves the item again. It may have been mended or not, so its shift is learned anew."""
        for row in np.flatnonzero((self.detectors["key"] == key) & (self.detectors["state"] == ALERTED)):
            _restart(detector := self.detectors[row], ADJUSTED)
            detector["offset"]["variance"] += detector["offset"]["mean"] ** 2
            detector["slope_misfit"] = 0.0, SLOPE_VARIANCE
            scale.fixed["withheld"][scale.items.rows[scale.items.names_by_key.get(key)]] = False

    def follow_bank(self, scale: MonitoredItems) -> None:
        """The watches start afresh, but an item that has changed stays so unless it got new parameters."""
        rows = scale.items.rows_of(self.detectors["key"])
        easiness, was = _supplied_easiness(scale, rows), self.detectors["supplied_easiness"]
        is_new = (self.detectors["state"] == SOUND) | ~np.isclose(easiness, was, atol=1e-3, equal_nan=True)
        fresh = ItemDetector.zeros(int(is_new.sum()))
        fresh["key"], fresh["supplied_easiness"] = self.detectors["key"][is_new], np.nan
        fresh["finding"] = self.detectors["finding"][is_new]
        fresh["offset"]["variance"], fresh["slope_misfit"]["variance"] = MISFIT_VARIANCE, SLOPE_VARIANCE
        self._common["offset_variance"], self._common["slope_variance"] = MISFIT_VARIANCE, SLOPE_VARIANCE
        self.detectors[is_new] = fresh
        scale.fixed["withheld"][rows[is_new]], scale.fixed["shift"][rows[is_new]] = False, 0.0

    def _pool(self) -> None:
        """Learns how far the sound items misfit, and makes that each one's prior."""
        common, detectors = self._common[0], self.detectors
        sound = np.flatnonzero((detectors["state"] == SOUND) & (detectors["readings"] > 0))
        for term, shared, widest in (
            ("offset", "offset_variance", MISFIT_VARIANCE),
            ("slope_misfit", "slope_variance", SLOPE_VARIANCE),
        ):
            beliefs = detectors[term]
            misfits = Misfits.of(beliefs[sound], float(common[shared]))
            common[shared] = misfits.variance(widest)
            beliefs["mean"][sound], beliefs["variance"][sound] = misfits.under(float(common[shared]))
        common["unpooled"] = 0

    def _review(self, scale: MonitoredItems, false_alarm_rate: float) -> bool:
        detectors, names, is_news = self.detectors, scale.items.names_by_key, False
        usual = float(self._common["offset_variance"][0])
        misfits = Misfits.of(detectors["offset"], usual)
        means, variances = misfits.as_odd()
        is_far = (detectors["state"] == SOUND) & (detectors["readings"] > 0) & (np.abs(means) > _LEAST_MISFIT)
        odd = np.exp(np.minimum(misfits.log_odds_of_being_odd(usual), 60.0)) * is_far
        is_due = _stand_out(detectors, detectors["odds"] + odd, false_alarm_rate)
        for place in np.flatnonzero(is_due | (detectors["state"] != SOUND)).tolist():
            detector = detectors[place]
            if not (row := scale.items.rows[names.get(int(detector["key"]))]):
                continue  # a skill, or an item that has been forgotten
            if detector["state"] != ALERTED and is_due[place]:
                if detector["odds"] >= odd[place]:
                    is_news |= self._judge_change(scale, detector, row)
                elif scale.fixed["supplied"][row]:
                    detector["offset"], is_news = (means[place], variances[place]), True
                    found = DetectedChange(
                        means[place], math.sqrt(variances[place]), detector["readings"], odd[place]
                    )
                    _alert(scale, detector, row, MISCALIBRATED, found)
            if detector["state"] != SOUND:
                scale.fixed["shift"][row] = detector["offset"]["mean"]
        return is_news

    def _judge_change(self, scale: MonitoredItems, detector: Any, row: int) -> bool:
        common, offset, ages = self._common[0], detector["offset"], detector["ages"]
        odds = detector["changes"] * USUAL_CHANGES
        direction = DOWN if 2 * odds[: SHIFTS // 2].sum() > odds[:SHIFTS].sum() else UP
        cause, found = SHIFTED, change_in(odds, ages - 1, direction)
        faults = odds[SHIFTS:] / handicap(float(common["slope_variance"])) ** np.minimum(
            ages[SHIFTS:], _FAIR_AGE
        )
        if faults.max() > found.odds:
            cause, found = RANDOM + faults.argmax(), found._replace(age=float(ages[SHIFTS + faults.argmax()]))
        offset["mean"], offset["variance"] = offset["mean"] + found.size, offset["variance"] + found.sd**2
        if cause == SHIFTED and abs(found.size) < _LEAST_SHIFT and abs(offset["mean"]) < _LEAST_MISFIT:
            _restart(detector, ADJUSTED)
            return False
        # Items often change together, and alike.
        common["changes"] = 0.7 * common["changes"] + 0.1 * USUAL_CHANGES + 0.2 * odds / odds.sum()
        _alert(scale, detector, row, cause, found)
        return True


def _alert(scale: MonitoredItems, detector: Any, row: int, cause: int, found: DetectedChange) -> None:
    """The watch's offset already holds the change."""
    logit = float(detector["usual_logit"] + detector["offset"]["mean"])
    served = np.count_nonzero(scale.fixed["listed"]) or len(scale.items) - 1
    is_withheld = np.count_nonzero(scale.fixed["withheld"]) + 1 <= MOST_WITHHELD * served
    finding, before = detector["finding"], scale.responses * (1 - found.age / detector["readings"])
    finding["since_sequence"] = max(before, finding["sequence"]) + 1
    finding["sequence"], finding["cause"], finding["is_withheld"] = scale.responses, cause, is_withheld
    finding["time"], finding["since"] = (
        detector["time"],
        detector["time"] - (found.age - 1) * detector["pause"],
    )
    finding["size"], finding["sd"] = found.size, found.sd
    finding["points"] = 100 * (logistic(logit) - logistic(logit - found.size))
    _restart(detector, ALERTED)
    detector["offset"]["variance"] += _REOPENED_VARIANCE
    detector["supplied_easiness"] = _supplied_easiness(scale, np.array([row]))[0]
    scale.fixed["withheld"][row] = is_withheld


def _supplied_easiness(scale: MonitoredItems, rows: Array) -> Array:
    easiness = scale.items.terms["easiness"]["mean"][rows]
    return np.where(scale.fixed["supplied"][rows], easiness, np.nan).astype(np.float32)


def _restart(detector: Any, state: int) -> None:
    detector["state"], detector["odds"], detector["changes"] = state, 0, 0


def _stand_out(detectors: Array, odds: Array, false_alarm_rate: float) -> Array:
    """The e-BH rule (Wang and Ramdas, 2022): the k highest of n odds stand out if each reaches n / (k α)."""
    odds = np.where(detectors["state"] == ALERTED, np.inf, odds)
    items = np.count_nonzero(detectors["readings"])  # the others are skills
    highest = np.sort(odds[odds * false_alarm_rate >= 1])[::-1]
    passing = highest[highest * false_alarm_rate * np.arange(1, len(highest) + 1) >= items]
    return np.asarray(odds >= passing.min(initial=np.inf))
