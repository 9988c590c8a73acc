"""The Kalman filter of an ability that is a random walk plus a smooth curve.

The state is (level, curve, slope), and ability = level + curve. Over a gap d the level gains the variance
`process_variance` × d, and with λ = `decay`

    (curve, slope) ← A (curve, slope),   A = exp(-λ d) [[1 + λ d, d], [-λ² d, 1 - λ d]]
    P ← A (P - S) Aᵀ + S,                S = curve_variance × diag(1, λ²)

The curve is a Matérn 3/2 process of length scale √3 / λ (Hartikainen and Särkkä, 2010), and a straight line
where λ = 0. `tracing` filters responses with it, and `pairs` smooths ratings.
"""

import math
from typing import NamedTuple

from .compiled import F64, Record, subkernel
from .likelihood import Gaussian, Tilt


class Process(NamedTuple):
    """How ability moves. The defaults leave the level still and the curve a line."""

    process_variance: float = 0.0  # that the level gains in a unit of time
    decay: float = 0.0  # √3 / the curve's length scale
    curve_variance: float = 0.0


class KalmanState(Record):
    """The three means, and the covariance of each pair."""

    level: F64
    curve: F64
    slope: F64
    level_level: F64
    level_curve: F64
    level_slope: F64
    curve_curve: F64
    curve_slope: F64
    slope_slope: F64


@subkernel
def reset(state: KalmanState, process: Process, level_variance: float) -> None:
    """Sets the prior: all means are zero, and the curve is stationary."""
    state.level = state.curve = state.slope = 0.0
    state.level_curve = state.level_slope = state.curve_slope = 0.0
    state.level_level = level_variance
    state.curve_curve = process.curve_variance
    state.slope_slope = process.decay**2 * process.curve_variance


@subkernel
def transition(decay: float, gap: float) -> tuple[float, float, float, float]:
    """The entries of A, row by row."""
    kept = math.exp(-decay * gap) if decay > 0.0 else 1.0
    return kept * (1.0 + decay * gap), kept * gap, -kept * decay * decay * gap, kept * (1.0 - decay * gap)


@subkernel
def advance(state: KalmanState, process: Process, gap: float) -> None:
    """The time update."""
    a, b, c, d = transition(process.decay, gap)
    curve = state.curve
    state.curve = a * curve + b * state.slope
    state.slope = c * curve + d * state.slope

    level_curve = state.level_curve
    state.level_level += process.process_variance * gap
    state.level_curve = a * level_curve + b * state.level_slope
    state.level_slope = c * level_curve + d * state.level_slope

    # The curve is stationary, so only the distance of its covariance from S moves.
    slope_variance = process.decay**2 * process.curve_variance
    of_curve = state.curve_curve - process.curve_variance
    of_both = state.curve_slope
    of_slope = state.slope_slope - slope_variance
    state.curve_curve = a * a * of_curve + 2.0 * a * b * of_both + b * b * of_slope + process.curve_variance
    state.curve_slope = a * c * of_curve + (a * d + b * c) * of_both + b * d * of_slope
    state.slope_slope = c * c * of_curve + 2.0 * c * d * of_both + d * d * of_slope + slope_variance


@subkernel
def ability_of(state: KalmanState) -> Gaussian:
    variance = state.level_level + 2.0 * state.level_curve + state.curve_curve
    return Gaussian(state.level + state.curve, max(variance, 0.0))


@subkernel
def covariance_with_ability(state: KalmanState) -> tuple[float, float, float]:
    """That of the level, of the curve and of the slope."""
    return (
        state.level_level + state.level_curve,
        state.level_curve + state.curve_curve,
        state.level_slope + state.curve_slope,
    )


@subkernel
def condition(state: KalmanState, by: Tilt) -> None:
    """The measurement update, from evidence on the ability: each part moves by its covariance with it."""
    level, curve, slope = covariance_with_ability(state)
    state.level += level * by.gradient
    state.curve += curve * by.gradient
    state.slope += slope * by.gradient
    state.level_level -= level * level * by.curvature
    state.level_curve -= level * curve * by.curvature
    state.level_slope -= level * slope * by.curvature
    state.curve_curve -= curve * curve * by.curvature
    state.curve_slope -= curve * slope * by.curvature
    state.slope_slope -= slope * slope * by.curvature
