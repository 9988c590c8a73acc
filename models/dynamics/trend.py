"""How ability moves on a scale: a random walk with a trend that fades, seen through sites.

With u a subject's place on its axis and r the logarithm of its responses so far,

    dθ = slope du + gain dr + noise of variance (process_variance du + practice_process_variance dr)
    d slope = -slope du / persistence + noise that keeps its variance at `slope_variance`

A subject starts at θ ~ N(start, start_variance) and slope ~ N(drift, slope_variance), and each observation is
off by a noise of variance `nugget`. Learning curves flatten, so the trend's clock runs slower by
exp(-slowing u). The random walk's does not: a curve that has flattened may yet move again.
"""

import math
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import F64, Array, Flag, Record, kernel, subkernel
from ogive.models.likelihood import Numbers

from .prior import EARLY_RESPONSES, ORDER, STEP, TIME
from .trajectory import History

WARM_UP_STEPS = 1000.0
_LONGEST_PAUSE = 3600.0  # seconds, within a sitting
_SHORT_SHARE = 0.005  # the same, as a share of the unit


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


def observations_of(
    histories: list[History],
    unit: float,
    warm_up: float = WARM_UP_STEPS,
    *,
    less_practice: bool = False,
    by_order: bool = False,
) -> Array:
    """The sites of subjects on one axis, end to end, as evidence on ability.

    A good or bad day holds for a whole sitting, so one that is short against the unit is one observation.
    """
    axis = histories[0].axis
    sizes = np.array([len(history.sites) for history in histories])
    sites = np.frombuffer(b"".join(each.sites.tobytes() for each in histories), histories[0].sites.dtype)
    is_first = np.zeros(len(sites), bool)
    places = place_on(axis, sites["position"], warm_up)
    is_first[np.cumsum(sizes) - sizes] = True
    if by_order:
        axis = ORDER
        places = np.cumsum(sites["responses"], dtype=np.float64)
    pause = min(_LONGEST_PAUSE, unit * _SHORT_SHARE) if axis == TIME else -np.inf
    opens = np.flatnonzero(is_first | (sites["jump"] > 0) | (np.diff(places, prepend=0.0) > pause))
    places = places[np.append(opens[1:], len(sites)) - 1] / unit
    counts, precision, shift, lift = (
        np.add.reduceat(sites[name], opens, dtype=np.float64)
        for name in ("responses", "precision", "shift", "lift")
    )

    observations = TrendObservation.zeros(len(opens))
    observations["is_first"] = is_first[opens]
    observations["jump"] = sites["jump"][opens]
    first = np.flatnonzero(observations["is_first"])[np.cumsum(observations["is_first"]) - 1]
    before = np.cumsum(counts) - counts
    experience = experience_of(axis, before - before[first] + counts / 2)
    observations["u"] = places - places[first]
    observations["du"][1:], observations["dr"][1:] = (
        np.diff([places, experience]) * ~observations["is_first"][1:]
    )
    observations["precision"] = np.maximum(precision, 0.0)
    observations["shift"] = shift + lift
    if less_practice:
        observations["shift"] -= np.add.reduceat(sites["precision"] * sites["practice"], opens)
    return observations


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
    kept = 1.0 - lost
    reach = params.persistence * lost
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
def _after(state: TrendState, params: TrendParams, observation: TrendObservation) -> tuple[TrendState, float]:
    """One Kalman step, and the log of the site's predictive density, up to a constant."""
    if observation.is_first:
        state = TrendState(params.start, params.drift, params.start_variance, 0.0, params.slope_variance)
    level, slope, variance, covariance, slope_variance = moved(
        state, params, observation.u - observation.du, observation.du, observation.dr
    )
    variance += observation.jump
    spread = variance + params.nugget
    precision = observation.precision
    shift = observation.shift
    narrowing = 1.0 + spread * precision
    gradient = (shift - precision * level) / narrowing
    curvature = precision / narrowing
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
def follow_observations(param_sets: Array, observations: Array, log_densities: Array, ends: Array) -> None:
    """Fills in `log_densities` (draws, observations) and `ends` (draws, 5), the last state."""
    for number in range(len(param_sets)):
        state = TrendState(0.0, 0.0, 0.0, 0.0, 0.0)
        for row in range(len(observations)):
            state, log_densities[number, row] = _after(state, param_sets[number], observations[row])
        for field in range(5):
            ends[number, field] = state[field]


@kernel
def move_all(param_sets: Array, states: Array, starts: Array, du: Array, dr: Array, ahead: Array) -> None:
    """Fills in `ahead` (draws, places, 5): each draw's state after each move."""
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
    """For a path under each draw, fills in the first place of `u` at which it is at the goal, or `len(u)`.

    `normals` holds standard normal draws, of shape (paths, places, 2).
    """
    for path in range(len(param_sets)):
        own = states[path]
        step = 0
        state = _drawn(TrendState(own[0], own[1], own[2], own[3], own[4]), normals[path, 0])
        while state.level < goal and step + 1 < len(u):
            state = moved(state, param_sets[path], u[step], u[step + 1] - u[step], r[step + 1] - r[step])
            state = _drawn(state, normals[path, step + 1])
            step += 1
        steps[path] = step + (state.level < goal)


def follow(param_sets: Array, observations: Array) -> tuple[Array, Array]:
    log_densities = np.empty((len(param_sets), len(observations)))
    ends = np.empty((len(param_sets), len(TrendState._fields)))
    follow_observations(param_sets, observations, log_densities, ends)
    return log_densities, ends
