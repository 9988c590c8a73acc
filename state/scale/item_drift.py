"""The change detectors of a scale's items, and what becomes of an item that has changed."""

import math
from typing import Any, Protocol

import numpy as np

from ogive.models.compiled import Array, kernel, subkernel
from ogive.models.dynamics import item_review
from ogive.models.dynamics.detector import DetectedChange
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
    add_reading,
)
from ogive.models.hash_index import find, scramble
from ogive.models.items import ONE_OFF
from ogive.state.ragged_table import PAGE_ROWS, RaggedTable, append, index_of, reindex, reserve

from .parameter_table import ParameterTable

MAX_DETECTORS = 100_000
MOST_WITHHELD = 0.25  # of a scale's items
_POOLING_PAUSE = 1000  # readings, and 5 more for each detector
_REOPENED_VARIANCE = 1.0  # added to an item's offset at an alert, since the change may not be over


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
        detector.offset.variance = MISFIT_VARIANCE
        detector.slope_misfit.variance = SLOPE_VARIANCE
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
        skill = _row_of(table, scramble(reading.skill, 1))
        row = _row_of(table, reading.item)
        if row >= 0 and skill >= 0:
            detectors = index_of(table, 0).rows
            detector: ItemDetector = detectors[row]
            if detector.readings == 0:  # `Misfits` takes it that all started from the present prior
                detector.offset.variance = common[0].offset_variance
                detector.slope_misfit.variance = common[0].slope_variance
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
    """Keeps a detector for each item and skill, and withholds or shifts the items that have changed."""

    def __init__(self, stored: bytes = b"") -> None:
        self._common = CommonEffects.zeros(1)
        self._ratios = np.empty(CHANGES)
        for term in ("level", "when_hard", "when_easy", "when_unknown"):
            self._common[term]["variance"] = SHARED_VARIANCE
        self._common["offset_variance"] = MISFIT_VARIANCE
        self._common["slope_variance"] = SLOPE_VARIANCE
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
            readings = readings[taken:]
            needs_review = needs_review or found
            if len(readings):
                self._table = self._table.with_room(2 * len(self._table.rows), 1)
        if self._common["unpooled"][0] >= _POOLING_PAUSE + 5 * len(self.detectors):
            item_review.pool_misfits(self.detectors, self._common[0])
            needs_review = True
        return needs_review and self._review(scale, false_alarm_rate)

    def clear(self, scale: MonitoredItems, key: int) -> None:
        """Serves the item again. It may have been mended or not, so its shift is learned anew."""
        for row in np.flatnonzero((self.detectors["key"] == key) & (self.detectors["state"] == ALERTED)):
            detector = self.detectors[row]
            _restart(detector, ADJUSTED)
            detector["offset"]["variance"] += detector["offset"]["mean"] ** 2
            detector["slope_misfit"] = 0.0, SLOPE_VARIANCE
            scale.fixed["withheld"][scale.items.rows[scale.items.names_by_key.get(key)]] = False

    def follow_bank(self, scale: MonitoredItems) -> None:
        """The detectors start afresh, but an item that has changed stays so unless it got new parameters."""
        rows = scale.items.rows_of(self.detectors["key"])
        easiness = _supplied_easiness(scale, rows)
        was = self.detectors["supplied_easiness"]
        is_new = (self.detectors["state"] == SOUND) | ~np.isclose(easiness, was, atol=1e-3, equal_nan=True)
        fresh = ItemDetector.zeros(int(is_new.sum()))
        fresh["key"] = self.detectors["key"][is_new]
        fresh["supplied_easiness"] = np.nan
        fresh["finding"] = self.detectors["finding"][is_new]
        fresh["offset"]["variance"] = MISFIT_VARIANCE
        fresh["slope_misfit"]["variance"] = SLOPE_VARIANCE
        self._common["offset_variance"] = MISFIT_VARIANCE
        self._common["slope_variance"] = SLOPE_VARIANCE
        self.detectors[is_new] = fresh
        scale.fixed["withheld"][rows[is_new]] = False
        scale.fixed["shift"][rows[is_new]] = 0.0

    def _review(self, scale: MonitoredItems, false_alarm_rate: float) -> bool:
        detectors = self.detectors
        misfit = item_review.miscalibration_of(detectors, self._common[0])
        is_due = item_review.stand_out(detectors, detectors["odds"] + misfit.odds, false_alarm_rate)
        is_news = False
        for place in np.flatnonzero(is_due | (detectors["state"] != SOUND)).tolist():
            detector = detectors[place]
            row = scale.items.rows[scale.items.names_by_key.get(int(detector["key"]))]
            if row == ONE_OFF:
                continue  # a skill, or an item that has been forgotten
            if detector["state"] != ALERTED and is_due[place]:
                if detector["odds"] >= misfit.odds[place]:
                    is_news |= self._act_on_change(scale, detector, row)
                elif scale.fixed["supplied"][row]:
                    detector["offset"] = misfit.means[place], misfit.variances[place]
                    change = misfit.as_change(place, detector["readings"])
                    _alert(scale, detector, row, item_review.MISCALIBRATED, change)
                    is_news = True
            if detector["state"] != SOUND:
                scale.fixed["shift"][row] = detector["offset"]["mean"]
        return is_news

    def _act_on_change(self, scale: MonitoredItems, detector: Any, row: int) -> bool:
        """Returns whether it raised an alert. A slight change is only allowed for."""
        cause, change = item_review.likeliest_change(detector, self._common[0])
        item_review.add_to_offset(detector, change)
        if item_review.is_slight(detector, cause, change):
            _restart(detector, ADJUSTED)
            return False
        item_review.expect_more_like(detector, self._common[0])
        _alert(scale, detector, row, cause, change)
        return True


def _alert(scale: MonitoredItems, detector: Any, row: int, cause: int, change: DetectedChange) -> None:
    """Records a change that the detector's offset already holds, and withholds the item if there is room."""
    served = np.count_nonzero(scale.fixed["listed"]) or len(scale.items) - 1
    is_withheld = np.count_nonzero(scale.fixed["withheld"]) + 1 <= MOST_WITHHELD * served
    scale.fixed["withheld"][row] = is_withheld

    finding = detector["finding"]
    responses_before = scale.responses * (1 - change.age / detector["readings"])
    finding["since_sequence"] = max(responses_before, finding["sequence"]) + 1
    finding["sequence"] = scale.responses
    finding["since"] = detector["time"] - (change.age - 1) * detector["pause"]
    finding["time"] = detector["time"]
    finding["cause"] = cause
    finding["is_withheld"] = is_withheld
    finding["size"] = change.size
    finding["sd"] = change.sd
    finding["points"] = item_review.points_of(detector, change)

    _restart(detector, ALERTED)
    detector["offset"]["variance"] += _REOPENED_VARIANCE
    detector["supplied_easiness"] = _supplied_easiness(scale, np.array([row]))[0]


def _supplied_easiness(scale: MonitoredItems, rows: Array) -> Array:
    easiness = scale.items.terms["easiness"]["mean"][rows]
    return np.where(scale.fixed["supplied"][rows], easiness, np.nan).astype(np.float32)


def _restart(detector: Any, state: int) -> None:
    detector["state"] = state
    detector["odds"] = 0
    detector["changes"] = 0
