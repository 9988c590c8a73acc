"""Registered forecasts: written down before their time, and scored against the responses that follow."""

import math
from collections.abc import Iterable
from itertools import islice
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ogive.engine.scale_processor import ScaleProcessor
from ogive.models.dynamics.forecast import COVERAGE
from ogive.models.dynamics.prior import ORDER, STEP, TIME
from ogive.models.dynamics.trajectory import History
from ogive.schema.outputs import ForecastRecord, RegisteredForecast
from ogive.state.format import key_of
from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import FORECASTS
from ogive.state.subjects import Subjects

from .forecasts import future_of

MAX_FORECASTS = 16  # of one subject; a new one takes the place of the oldest that is scored
AUTOMATIC = 1  # the key of the one that the service makes by itself
_FEWEST_RESPONSES = 10
_REHEARSED = 500
_MARGIN = NormalDist().inv_cdf((1 + COVERAGE) / 2)


class ForecastOutcome(NamedTuple):
    """What later responses say of the ability at a forecast's time."""

    measured: float
    added_variance: float  # beyond the forecast's own: of measuring it, and of any delay


def register(subjects: Subjects, slot: int, history: History, scale: Scale, due: float | None) -> Any:
    """A forecast that stands is not made again. With no `due`, it looks ahead by a quarter of the history."""
    rows = subjects.edit(slot, FORECASTS)
    future = future_of(history, scale)
    key = AUTOMATIC if due is None else key_of(repr(due))
    if due is None:
        due = future.now + (future.now - history.sites["position"][0]) / 4
    elif (rows["due"] == due).any():
        return rows[np.argmax(rows["due"] == due)]
    elif due <= future.now:
        raise ValueError(f"{due:.15g} is not after the subject's last response, {future.now:.15g}")
    if len(rows) < MAX_FORECASTS or key == AUTOMATIC:
        stored_forecast = subjects.row(slot, FORECASTS, key)
    elif len(scored := np.flatnonzero(np.isfinite(rows["measured"]) & (rows["key"] != AUTOMATIC))):
        stored_forecast = rows[scored[rows["due"][scored].argmin()]]
    else:
        raise ValueError(f"a subject may have {MAX_FORECASTS} forecasts that wait for their time")
    spread = future.at(np.array([due]))
    stored_forecast["made"] = future.now
    stored_forecast["due"] = due
    stored_forecast["measured"] = math.nan
    stored_forecast["mean"] = spread.mean[0]
    stored_forecast["sd"] = spread.sd[0]
    scale.population["forecasts"] += 1
    return stored_forecast


def outcome_of(
    history: History, scale: Scale, made: float, due: float, session_gap: float
) -> ForecastOutcome | None:
    """From the first sitting at or after `due`. None until that has enough responses, or is over."""
    sites = history.sites
    earlier = sites[sites["position"] <= made]
    later = sites[sites["position"] >= due]
    if not len(later) or not len(earlier):
        return None
    sitting = later[later["position"] <= later["position"][0] + session_gap * (history.axis != STEP)]
    enough = earlier["responses"][-1] if history.axis == STEP else _FEWEST_RESPONSES
    precision = float(sitting["precision"].sum())
    if (len(sitting) == len(later) and sitting["responses"].sum() < enough) or precision <= 0:
        return None
    future = future_of(History(earlier, history.axis), scale)
    level = float((sitting["shift"] + sitting["lift"]).sum()) / precision + future.unshown
    spread = future.at(np.array([due, sitting["position"][-1]]))
    delay = max(float(np.diff(spread.sd**2)[0]), 0.0)
    return ForecastOutcome(level - float(np.diff(spread.mean)[0]), 1 / precision + future.nugget + delay)


def settle(subjects: Subjects, slot: int, history: History, scale: Scale, session_gap: float) -> bool:
    """Scores the forecasts whose time has come. Returns whether there were any."""
    rows = subjects.rows(slot, FORECASTS)
    is_news = False
    for row in np.flatnonzero(np.isnan(rows["measured"])).tolist():
        if outcome := outcome_of(history, scale, rows["made"][row], rows["due"][row], session_gap):
            stored_forecast = subjects.edit(slot, FORECASTS)[row]
            is_news = True
            stored_forecast["measured"] = outcome.measured
            stored_forecast["error_sd"] = math.sqrt(stored_forecast["sd"] ** 2 + outcome.added_variance)
            is_covered, log_score = judged(
                outcome.measured - stored_forecast["mean"], float(stored_forecast["error_sd"])
            )
            scale.population["scored"] += 1
            scale.population["covered"] += is_covered
            scale.population["log_score"] += round(100 * max(log_score, -1000))
    return is_news


def judged(error: float, sd: float) -> tuple[bool, float]:
    """Whether the interval held, and the log of the predictive density."""
    log_density = -0.5 * float(error / sd) ** 2 - math.log(sd * math.sqrt(math.tau))
    return bool(abs(error) <= _MARGIN * sd), log_density


def view_of(stored_forecast: Any) -> RegisteredForecast:
    _, made, due, mean, sd, measured, error_sd = stored_forecast.item()
    found = RegisteredForecast(made, due, round(mean, 4), round(sd, 4))
    if not math.isnan(measured):
        found.covered, log_score = judged(measured - mean, error_sd)
        found.measured = round(measured, 4)
        found.log_score = round(log_score, 3)
    return found


def record_of(scale: Scale) -> ForecastRecord:
    registered, scored, covered, log_score = scale.population[
        ["forecasts", "scored", "covered", "log_score"]
    ].item(0)
    return ForecastRecord(registered, scored, covered, round(log_score / 100 / scored, 3) if scored else None)


class Rehearsal(NamedTuple):
    """How forecasts of the subjects' last sittings would have fared, made three quarters of the way there."""

    scale: str
    subjects: int
    covered: int
    error: float
    carried_error: float  # of taking the last ability as the forecast

    def __str__(self) -> str:
        return (
            f"As a check on scale {self.scale}, last sittings were forecast from the first three quarters of "
            f"each history. The 90% intervals held for {self.covered:,} of {self.subjects:,} "
            f"({self.covered / self.subjects:.0%}). "
            f"The error was {self.error:.2f} logits, against {self.carried_error:.2f} for the last value."
        )


def rehearse(name: str, histories: Iterable[History], processor: ScaleProcessor) -> Rehearsal | None:
    """None if no subject has sittings that far apart."""
    scale = processor.scale
    found = []
    for sites, axis in islice(histories, 0 if scale.joint_model.is_joint else _REHEARSED):
        positions = sites["position"]
        gap = {ORDER: _FEWEST_RESPONSES, TIME: 60 * processor.settings.session_gap_minutes, STEP: 0}[axis]
        if len(sites) < 3 or gap >= (positions[-1] - positions[0]) / 4:
            continue
        made = positions[-1] - (positions[-1] - positions[0]) / 4
        due = positions[positions >= positions[-1] - gap][0]
        if outcome := outcome_of(History(sites, axis), scale, made, due, gap):
            future = future_of(History(sites[positions <= made], axis), scale)
            spread = future.at(np.array([future.now, due]))
            carried, error = outcome.measured - spread.mean
            is_covered, _ = judged(error, math.sqrt(spread.sd[1] ** 2 + outcome.added_variance))
            found.append((is_covered, error**2, carried**2))
    if not found:
        return None
    coverage, error, carried = np.mean(found, axis=0).tolist()
    return Rehearsal(name, len(found), round(coverage * len(found)), math.sqrt(error), math.sqrt(carried))
