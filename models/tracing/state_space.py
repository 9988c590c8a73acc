"""One Kalman filter for the three Gaussian models. Ability is level + curve, and pace is the curve's slope.

Over a gap d the level gains a variance of wander × d, and with λ = `decay`

    (curve, pace) ← A (curve, pace),   A = exp(-λ d) [[1 + λ d, d], [-λ² d, 1 - λ d]]
    P ← A (P - S) Aᵀ + S,              S = curve_variance × diag(1, λ²)

That is a Matérn 3/2 process of length scale √3 / λ (Hartikainen and Särkkä, 2010), and a line where λ = 0.
"""

import math
from typing import NamedTuple

from ogive.models.compiled import F64, Array, Record, kernel, subkernel
from ogive.models.likelihood import Gaussian, Tilt

from .log import Log, Rows
from .rasch import Easiness, Rasch, Step, note, observe, sum_easiness


class Motion(NamedTuple):
    wander: float = 0.0
    decay: float = 0.0
    curve_variance: float = 0.0


class State(Record):
    """A subject's three means and their covariances."""

    level: F64
    curve: F64
    pace: F64
    level_level: F64
    level_curve: F64
    level_pace: F64
    curve_curve: F64
    curve_pace: F64
    pace_pace: F64


def prior_states(model: Rasch, motion: Motion, log: Log) -> Array:
    states = State.zeros(log.subject_count)
    states["level_level"] = model.level_variance
    states["curve_curve"] = motion.curve_variance
    states["pace_pace"] = motion.decay**2 * motion.curve_variance
    return states


def run(model: Rasch, motion: Motion, log: Log, states: Array | None = None) -> Array:
    """A `Step` for each response. `states`, if given, go from the subjects' priors to their posteriors."""
    steps = Step.zeros(len(log))
    states = prior_states(model, motion, log) if states is None else states
    _run(log.rows, Motion._make(map(float, motion)), model.prior_easiness(log), states, steps)
    return steps


@kernel
def _run(rows: Rows, motion: Motion, easiness: Easiness, states: Array, steps: Array) -> None:
    for row in range(len(steps)):
        state = states[rows.subject[row]]
        _advance(state, motion, rows.gap[row])
        variance = state.level_level + 2.0 * state.level_curve + state.curve_curve
        ability = Gaussian(state.level + state.curve, max(variance, 0.0))
        expected, by = observe(
            ability, sum_easiness(easiness, rows, row, Tilt(0.0, 0.0, 0.0)), rows.score[row]
        )
        note(steps[row], expected, ability, by)
        _update(state, by)
        sum_easiness(easiness, rows, row, by)


@subkernel
def _advance(state: State, motion: Motion, gap: float) -> None:
    decay, settled = motion.decay, motion.curve_variance
    kept = math.exp(-decay * gap) if decay > 0.0 else 1.0
    a, b = kept * (1.0 + decay * gap), kept * gap
    c, d = -kept * decay * decay * gap, kept * (1.0 - decay * gap)
    state.curve, state.pace = a * state.curve + b * state.pace, c * state.curve + d * state.pace

    with_curve, with_pace = state.level_curve, state.level_pace
    state.level_level += motion.wander * gap
    state.level_curve, state.level_pace = a * with_curve + b * with_pace, c * with_curve + d * with_pace

    curve, both, pace = state.curve_curve - settled, state.curve_pace, state.pace_pace - decay**2 * settled
    state.curve_curve = a * a * curve + 2.0 * a * b * both + b * b * pace + settled
    state.curve_pace = a * c * curve + (a * d + b * c) * both + b * d * pace
    state.pace_pace = c * c * curve + 2.0 * c * d * both + d * d * pace + decay**2 * settled


@subkernel
def _update(state: State, by: Tilt) -> None:
    """Each part moves by its covariance with ability."""
    level = state.level_level + state.level_curve
    curve = state.level_curve + state.curve_curve
    pace = state.level_pace + state.curve_pace
    state.level += level * by.gradient
    state.curve += curve * by.gradient
    state.pace += pace * by.gradient
    state.level_level -= level * level * by.curvature
    state.level_curve -= level * curve * by.curvature
    state.level_pace -= level * pace * by.curvature
    state.curve_curve -= curve * curve * by.curvature
    state.curve_pace -= curve * pace * by.curvature
    state.pace_pace -= pace * pace * by.curvature
