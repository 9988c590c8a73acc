"""The watches over a scale's items, and what becomes of an item that has changed."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..models.compiled import Array, kernel, subkernel
from ..models.dynamics.detector import DOWN, SHIFTS, UP, change_in
from ..models.dynamics.item_change import (
    ALERTED,
    CLEARED,
    HANDICAP,
    LEAN_VARIANCE,
    MISFIT_VARIANCE,
    SHARED_VARIANCE,
    SOUND,
    Crowd,
    ItemWatch,
    take_reading,
)
from ..models.keyed import find, scramble
from ..models.likelihood import Numbers, logistic
from .shelf import PAGE_ROWS, Shelf, append, keyed, reindex, reserve

if TYPE_CHECKING:
    from .scale import Scale

MAX_WATCHES = 100_000
SHIFTED, RANDOM, REVERSED, MISCALIBRATED = range(4)  # causes
MOST_WITHHELD = 0.25  # of a scale's items
_LEAST_SHIFT, _LEAST_MISFIT = 0.6, 1.0  # logits
_REOPENED_VARIANCE = 1.0
_FAIR_AGE = 300  # readings, for which a fault gets its handicap back when the cause is named


@subkernel
def _row_of(shelf: Shelf, key: int) -> int:
    row = find(keyed(shelf, 0), key)
    if row < 0 and shelf.spans[0].size < MAX_WATCHES:
        row = append(shelf, 0, key)
        watch: ItemWatch = keyed(shelf, 0).rows[row]
        watch.offset.variance, watch.lean.variance = MISFIT_VARIANCE, LEAN_VARIANCE
        watch.supplied_easiness = math.nan
    return row


@subkernel
def _misfit(mean: Numbers, variance: Numbers) -> Numbers:
    """How far from zero an offset surely is."""
    return abs(mean) - 3.0 * variance**0.5  # type: ignore[no-any-return]


@kernel
def _take(shelf: Shelf, crowd: Array, readings: Array, ratios: Array, bar: float) -> tuple[int, bool]:
    """Returns the readings taken before the shelf was full, and whether any item needs a review."""
    needs_review = False
    for taken, reading in enumerate(readings):
        if not reserve(shelf, 0, 2):
            return taken, needs_review
        skill, row = _row_of(shelf, scramble(reading.skill, 1)), _row_of(shelf, reading.item)
        if row >= 0 and skill >= 0:
            watches = keyed(shelf, 0).rows
            watch: ItemWatch = watches[row]
            take_reading(reading, watch, watches[skill].offset, crowd[0], ratios)
            is_off = _misfit(watch.offset.mean, watch.offset.variance) > _LEAST_MISFIT
            needs_review |= watch.odds > bar or watch.state != SOUND or is_off
    return len(readings), needs_review


@kernel
def _fill(shelf: Shelf, watches: Array) -> None:
    reserve(shelf, 0, len(watches))
    for row in range(len(watches)):
        keyed(shelf, 0).rows[row] = watches[row]
    shelf.spans[0].size = len(watches)
    reindex(shelf, 0)


class Vigil:
    def __init__(self, stored: bytes = b"") -> None:
        self._crowd, self._ratios = Crowd.zeros(1), np.empty(SHIFTS)
        for term in Crowd.dtype.names or ():
            self._crowd[term]["variance"] = SHARED_VARIANCE
        self._shelf = Shelf.empty(ItemWatch, PAGE_ROWS, 1)
        if stored:
            self._crowd = np.frombuffer(stored, Crowd.dtype, 1).copy()
            self._hold(np.frombuffer(stored, ItemWatch.dtype, offset=Crowd.dtype.itemsize).copy())

    def _hold(self, watches: Array) -> None:
        self._shelf = Shelf.empty(ItemWatch, PAGE_ROWS, 1).with_room(2 * len(watches) + PAGE_ROWS, 1)
        _fill(self._shelf, watches)

    @property
    def watches(self) -> Array:
        start, size = self._shelf.spans[["start", "size"]].item(0)
        return self._shelf.rows[start : start + size]

    def to_bytes(self) -> bytes:
        return self._crowd.tobytes() + self.watches.tobytes() if len(self.watches) else b""

    def take(self, scale: "Scale", readings: Array, false_alarm_rate: float) -> bool:
        """Returns whether any item was alerted on."""
        needs_review = False
        while len(readings):
            taken, found = _take(self._shelf, self._crowd, readings, self._ratios, 5 / false_alarm_rate)
            readings, needs_review = readings[taken:], needs_review or found
            if len(readings):
                self._shelf = self._shelf.with_room(2 * len(self._shelf.rows), 1)
        return needs_review and self._review(scale, false_alarm_rate)

    def clear(self, scale: "Scale", key: int) -> None:
        """Serves the item again. It may have been mended or not, so its shift is learned anew."""
        for row in np.flatnonzero((self.watches["key"] == key) & (self.watches["state"] == ALERTED)):
            _restart(watch := self.watches[row], CLEARED)
            watch["offset"]["variance"] += watch["offset"]["mean"] ** 2
            watch["lean"] = 0.0, LEAN_VARIANCE
            scale.fixed["withheld"][scale.items.rows[scale.items.names_by_key.get(key)]] = False

    def follow_bank(self, scale: "Scale") -> None:
        """The watches start afresh, but an item that has changed stays so unless it got new parameters."""
        rows = scale.items.rows_of(self.watches["key"])
        easiness, was = _supplied_easiness(scale, rows), self.watches["supplied_easiness"]
        is_new = (self.watches["state"] == SOUND) | ~np.isclose(easiness, was, atol=1e-3, equal_nan=True)
        fresh = ItemWatch.zeros(int(is_new.sum()))
        fresh["key"], fresh["supplied_easiness"] = self.watches["key"][is_new], np.nan
        fresh["finding"] = self.watches["finding"][is_new]
        fresh["offset"]["variance"], fresh["lean"]["variance"] = MISFIT_VARIANCE, LEAN_VARIANCE
        self.watches[is_new] = fresh
        scale.fixed["withheld"][rows[is_new]], scale.fixed["shift"][rows[is_new]] = False, 0.0

    def _review(self, scale: "Scale", false_alarm_rate: float) -> bool:
        watches, names, is_news = self.watches, scale.items.names_by_key, False
        misfit = _misfit(watches["offset"]["mean"], watches["offset"]["variance"]) > _LEAST_MISFIT
        is_due = _stand_out(watches, false_alarm_rate)
        for place in np.flatnonzero(is_due | misfit | (watches["state"] != SOUND)).tolist():
            watch = watches[place]
            if not (row := scale.items.rows[names.get(int(watch["key"]))]):
                continue  # a skill, or an item that has been forgotten
            was_supplied = watch["state"] == SOUND and scale.fixed["supplied"][row]
            if watch["state"] != ALERTED and (is_due[place] or (misfit[place] and was_supplied)):
                is_news |= self._judge(scale, watch, row, is_change=bool(is_due[place]))
            if watch["state"] != SOUND:
                scale.fixed["shift"][row] = watch["offset"]["mean"]
        return is_news

    def _judge(self, scale: "Scale", watch: Any, row: int, *, is_change: bool) -> bool:
        offset, odds = watch["offset"], watch["shifts"]["odds"]
        cause, size, sd = MISCALIBRATED, float(offset["mean"]), math.sqrt(offset["variance"])
        age, before = float(watch["shifts"]["responses"]), 0.0
        if is_change:
            direction = DOWN if 2 * odds[: SHIFTS // 2].sum() > odds.sum() else UP
            size, sd, age, total = change_in(odds, watch["shifts"]["ages"], direction)
            cause, before = SHIFTED, float(offset["mean"])
            if watch["faults"].max() > total * HANDICAP ** min(float(watch["fault_age"]), _FAIR_AGE):
                cause, age = RANDOM + int(watch["faults"].argmax()), float(watch["fault_age"]) + 1
            offset["mean"], offset["variance"] = before + size, offset["variance"] + sd**2
        if cause == SHIFTED and abs(size) < _LEAST_SHIFT and abs(offset["mean"]) < 1.5 * _LEAST_SHIFT:
            _restart(watch, watch["state"])
            return False

        logit, share = float(watch["usual_logit"]) + before, age / max(watch["shifts"]["responses"], 1)
        served = np.count_nonzero(scale.fixed["listed"]) or len(scale.items) - 1
        is_withheld = np.count_nonzero(scale.fixed["withheld"]) + 1 <= MOST_WITHHELD * served
        finding = watch["finding"]
        finding["since_sequence"] = max(scale.responses * (1 - share), finding["sequence"]) + 1
        finding["sequence"], finding["cause"], finding["is_withheld"] = scale.responses, cause, is_withheld
        finding["time"], finding["since"] = watch["time"], watch["time"] - (age - 1) * watch["pause"]
        finding["size"], finding["sd"] = size, sd
        finding["points"] = 100 * (logistic(logit + size) - logistic(logit))
        _restart(watch, ALERTED)
        offset["variance"] += _REOPENED_VARIANCE
        watch["supplied_easiness"] = _supplied_easiness(scale, np.array([row]))[0]
        scale.fixed["withheld"][row] = is_withheld
        return True


def _supplied_easiness(scale: "Scale", rows: Array) -> Array:
    easiness = scale.items.terms["easiness"]["mean"][rows]
    return np.where(scale.fixed["supplied"][rows], easiness, np.nan).astype(np.float32)


def _restart(watch: Any, state: int) -> None:
    watch["state"], watch["odds"], watch["faults"], watch["shifts"]["odds"] = state, 0, 0, 0


def _stand_out(watches: Array, false_alarm_rate: float) -> Array:
    """The e-BH rule (Wang and Ramdas, 2022): the k highest of n odds stand out if each reaches n / (k α)."""
    odds = np.where(watches["state"] == ALERTED, np.inf, watches["odds"])
    items = np.count_nonzero(watches["shifts"]["responses"])  # the others are skills
    highest = np.sort(odds[odds * false_alarm_rate >= 1])[::-1]
    passing = highest[highest * false_alarm_rate * np.arange(1, len(highest) + 1) >= items]
    return np.asarray(odds >= passing.min(initial=np.inf))
