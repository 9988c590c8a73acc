"""How ability moves on a scale: a random walk with a trend that fades, seen through sites.

With u a subject's place on its axis and r the logarithm of its responses so far,

    dθ = slope du + gain dr + noise of variance (wander du + practice_wander dr)
    d slope = -slope du / persistence + noise that keeps its variance at `slope_variance`

A subject starts at θ ~ N(start, start_variance) and slope ~ N(drift, slope_variance), and each stop is off
by a noise of variance `nugget`. Learning curves flatten, so the trend's clock runs slower by
exp(-slowing u). The wander's does not: a curve that has flattened may yet move again.
"""

import math
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import F64, Array, Flag, Record, kernel, subkernel
from ogive.models.likelihood import Numbers

from .prior import EARLY_RESPONSES, ORDER, STEP, TIME
from .trajectory import History

WARM_UP_STEPS = 1000.0
_LONGEST_PAUSE, _SHORT_SHARE = 3600.0, 0.005  # within a sitting: in seconds, and of the unit


class TrendParams(Record):
    start: F64
    drift: F64
    gain: F64
    start_variance: F64
    slope_variance: F64
    persistence: F64
    process_variance: F64
    practice_process_variance: F64
    nugget: F64
    slowing: F64


class TrendObservation(Record):
    """A sitting or a site, and the way to it from the one before."""

    is_first: Flag
    u: F64  # from the subject's first site
    du: F64
    dr: F64
    jump: F64
    precision: F64
    shift: F64


class TrendState(NamedTuple):
    level: float
    slope: float
    level_variance: float
    covariance: float
    slope_variance: float


def place_on(axis: int, position: Array, warm_up: float) -> Array:
    """Training gains by factors of steps, so that axis becomes logarithmic after a warm-up."""
    return np.asarray(np.log1p(position / warm_up) if axis == STEP else position, np.float64)


def position_at(axis: int, place: float, warm_up: float) -> float:
    return warm_up * math.expm1(place) if axis == STEP else place


def experience_of(axis: int, responses: Array) -> Array:
    """A checkpoint learns nothing from being evaluated."""
    return np.asarray(np.log(responses + EARLY_RESPONSES) * (axis != STEP))


def stops_of(
    histories: list[History],
    unit: float,
    warm_up: float = WARM_UP_STEPS,
    *,
    less_practice: bool = False,
    by_order: bool = False,
) -> Array:
    """The sites of subjects on one axis, end to end, as evidence on ability.

    A good or bad day holds for a whole sitting, so a sitting that is short against the unit is one stop.
    """
    axis, sizes = histories[0].axis, np.array([len(history.sites) for history in histories])
    sites = np.frombuffer(b"".join(each.sites.tobytes() for each in histories), histories[0].sites.dtype)
    is_first, places = np.zeros(len(sites), bool), place_on(axis, sites["position"], warm_up)
    is_first[np.cumsum(sizes) - sizes] = True
    if by_order:
        axis, places = ORDER, np.cumsum(sites["responses"], dtype=np.float64)
    pause = min(_LONGEST_PAUSE, unit * _SHORT_SHARE) if axis == TIME else -np.inf
    opens = np.flatnonzero(is_first | (sites["jump"] > 0) | (np.diff(places, prepend=0.0) > pause))
    places = places[np.append(opens[1:], len(sites)) - 1] / unit
    counts, precision, shift, lift = (
        np.add.reduceat(sites[name], opens, dtype=np.float64)
        for name in ("responses", "precision", "shift", "lift")
    )

    stops = TrendObservation.zeros(len(opens))
    stops["is_first"], stops["jump"] = is_first[opens], sites["jump"][opens]
    first = np.flatnonzero(stops["is_first"])[np.cumsum(stops["is_first"]) - 1]
    before = np.cumsum(counts) - counts
    experience = experience_of(axis, before - before[first] + counts / 2)
    stops["u"] = places - places[first]
    stops["du"][1:], stops["dr"][1:] = np.diff([places, experience]) * ~stops["is_first"][1:]
    stops["precision"], stops["shift"] = np.maximum(precision, 0.0), shift + lift
    if less_practice:
        stops["shift"] -= np.add.reduceat(sites["precision"] * sites["practice"], opens)
    return stops


@subkernel
def slowed(slowing: Numbers, start: Numbers, du: Numbers) -> Numbers:
    return -np.exp(-slowing * start) * np.expm1(-slowing * du) / slowing  # type: ignore[no-any-return]


@subkernel
def moved(state: TrendState, params: TrendParams, start: float, du: float, dr: float) -> TrendState:
    if du == 0.0:
        return TrendState(
            state.level + params.gain * dr,
            state[1],
            state[2] + params.practice_process_variance * dr,
            state[3],
            state[4],
        )
    x = slowed(params.slowing, start, du) / params.persistence
    lost = -math.expm1(-x)
    kept, reach = 1.0 - lost, params.persistence * lost
    bend = 2.0 * x**3 / 3.0 if x < 1e-3 else 2.0 * (x - lost) - lost * lost  # the second would cancel
    noise = (
        params.slope_variance * params.persistence**2 * bend
        + params.process_variance * du
        + params.practice_process_variance * dr
    )
    covariance = state.covariance + reach * state.slope_variance
    return TrendState(
        state.level + reach * state.slope + params.gain * dr,
        kept * state.slope,
        state.level_variance + reach * (state.covariance + covariance) + noise,
        kept * covariance + params.slope_variance * reach * lost,
        kept * kept * (state.slope_variance - params.slope_variance) + params.slope_variance,
    )


@subkernel
def _after(state: TrendState, params: TrendParams, stop: TrendObservation) -> tuple[TrendState, float]:
    """One Kalman step, and the log of the site's predictive density, up to a constant."""
    if stop.is_first:
        state = TrendState(params.start, params.drift, params.start_variance, 0.0, params.slope_variance)
    level, slope, variance, covariance, slope_variance = moved(
        state, params, stop.u - stop.du, stop.du, stop.dr
    )
    variance += stop.jump
    spread, precision, shift = variance + params.nugget, stop.precision, stop.shift
    narrowing = 1.0 + spread * precision
    gradient, curvature = (shift - precision * level) / narrowing, precision / narrowing
    fit = (spread * shift * shift + level * (2.0 * shift - precision * level)) / narrowing
    after = TrendState(
        level + variance * gradient,
        slope + covariance * gradient,
        variance - variance * variance * curvature,
        covariance - variance * covariance * curvature,
        slope_variance - covariance * covariance * curvature,
    )
    return after, 0.5 * (fit - math.log(narrowing))


@kernel
def follow_stops(param_sets: Array, stops: Array, log_densities: Array, ends: Array) -> None:
    """Fills in `log_densities` (laws, stops) and `ends` (laws, 5), the state after the last stop."""
    for number in range(len(param_sets)):
        state = TrendState(0.0, 0.0, 0.0, 0.0, 0.0)
        for row in range(len(stops)):
            state, log_densities[number, row] = _after(state, param_sets[number], stops[row])
        for field in range(5):
            ends[number, field] = state[field]


@kernel
def move_all(param_sets: Array, states: Array, starts: Array, du: Array, dr: Array, ahead: Array) -> None:
    """Fills in `ahead` (laws, places, 5): each law's state after each move."""
    for number in range(len(param_sets)):
        own = states[number]
        for place in range(len(du)):
            state = moved(
                TrendState(own[0], own[1], own[2], own[3], own[4]),
                param_sets[number],
                starts[place],
                du[place],
                dr[place],
            )
            for field in range(5):
                ahead[number, place, field] = state[field]


@subkernel
def _drawn(state: TrendState, normals: Array) -> TrendState:
    sd = math.sqrt(state.level_variance)
    slope_loading = state.covariance / (sd + 1e-150)
    rest = math.sqrt(max(state.slope_variance - slope_loading * slope_loading, 0.0))
    return TrendState(
        state.level + sd * normals[0],
        state.slope + slope_loading * normals[0] + rest * normals[1],
        0.0,
        0.0,
        0.0,
    )


@kernel
def first_passages(
    param_sets: Array, states: Array, u: Array, r: Array, goal: float, normals: Array, steps: Array
) -> None:
    """For a path under each law, fills in the first place of `u` at which it is at the goal, or `len(u)`.

    `normals` holds standard normal draws, of shape (paths, places, 2).
    """
    for path in range(len(param_sets)):
        own, step = states[path], 0
        state = _drawn(TrendState(own[0], own[1], own[2], own[3], own[4]), normals[path, 0])
        while state.level < goal and step + 1 < len(u):
            state = moved(state, param_sets[path], u[step], u[step + 1] - u[step], r[step + 1] - r[step])
            state, step = _drawn(state, normals[path, step + 1]), step + 1
        steps[path] = step + (state.level < goal)


def follow(param_sets: Array, stops: Array) -> tuple[Array, Array]:
    log_densities, ends = (
        np.empty((len(param_sets), len(stops))),
        np.empty((len(param_sets), len(TrendState._fields))),
    )
    follow_stops(param_sets, stops, log_densities, ends)
    return log_densities, ends
