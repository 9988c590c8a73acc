"""A Kalman smoother for abilities that are the sum of a random walk and a smooth swing.

    k(t, t') = level + walk min(t, t') + swing (1 + x) exp(-x),   x = sqrt(3) |t - t'| / span

The state is (walk, swing, the swing's slope x span / sqrt(3)), and t counts from a party's first node. The
backward pass is Bryson and Frazier's, which inverts nothing. Vectors and matrices are tuples, so that they
stay in registers.
"""

import math
from typing import NamedTuple

from ogive.models.compiled import F64, Array, Flag, Record, kernel, subkernel

Triple = tuple[float, float, float]
Square = tuple[Triple, Triple, Triple]

_ZERO = (0.0, 0.0, 0.0)
_ABILITY = (1.0, 1.0, 0.0)  # reads the ability off the state


class Pace(NamedTuple):
    """Variances in squared logits, on a clock that runs from 0 to 1."""

    level: float
    walk: float
    swing: float
    span: float


class Node(Record):
    """One party at one time. Nodes are sorted by party, then by time."""

    is_first: Flag
    gap: F64  # since the party's node before
    precision: F64  # the evidence here is exp(shift x ability - precision x ability^2 / 2)
    shift: F64
    mean: F64
    variance: F64


class Forecast(Record):
    """What the filter expected at a node, before its evidence."""

    mean: F64
    with_walk: F64  # the ability's covariance with each part of the state
    with_swing: F64
    with_slope: F64
    gain: F64  # 1 / the innovation's variance
    surprise: F64  # gain x innovation


@subkernel
def _dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@subkernel
def _plus(a: Triple, times: float, b: Triple) -> Triple:
    return a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]


@subkernel
def _apply(matrix: Square, a: Triple) -> Triple:
    return _dot(matrix[0], a), _dot(matrix[1], a), _dot(matrix[2], a)


@subkernel
def _plus_outer(matrix: Square, times: float, a: Triple, b: Triple) -> Square:
    return (
        _plus(matrix[0], times * a[0], b),
        _plus(matrix[1], times * a[1], b),
        _plus(matrix[2], times * a[2], b),
    )


@subkernel
def _plus_diagonal(m: Square, walk: float, swing: float) -> Square:
    return (
        (m[0][0] + walk, m[0][1], m[0][2]),
        (m[1][0], m[1][1] + swing, m[1][2]),
        (m[2][0], m[2][1], m[2][2] + swing),
    )


@subkernel
def _carry(move: Square, symmetric: Square) -> Square:
    """move x symmetric x move'."""
    half = _apply(symmetric, move[0]), _apply(symmetric, move[1]), _apply(symmetric, move[2])
    return _apply(move, half[0]), _apply(move, half[1]), _apply(move, half[2])


@subkernel
def _transition(gap: float, span: float, direction: float) -> Square:
    """How the state moves over a gap. A direction of -1 gives the transpose."""
    x = math.sqrt(3) * gap / span
    decay = math.exp(-x)
    turn = direction * x * decay
    return (1.0, 0.0, 0.0), (0.0, (1 + x) * decay, turn), (0.0, -turn, (1 - x) * decay)


@kernel
def run_filter(nodes: Array, pace: Pace, forecasts: Array) -> float:
    """Fills `forecasts`, and returns the log of the evidence up to a constant."""
    state, covariance, evidence = _ZERO, (_ZERO, _ZERO, _ZERO), 0.0
    for at in range(len(nodes)):
        node, forecast = nodes[at], forecasts[at]
        if node.is_first:
            state, covariance = _ZERO, _plus_diagonal((_ZERO, _ZERO, _ZERO), pace.level, pace.swing)
        else:
            move = _transition(node.gap, pace.span, 1.0)
            state = _apply(move, state)
            # The swing is stationary: only its distance from the prior's covariance moves.
            covariance = _carry(move, _plus_diagonal(covariance, 0.0, -pace.swing))
            covariance = _plus_diagonal(covariance, pace.walk * node.gap, pace.swing)
        shared = _apply(covariance, _ABILITY)
        mean, variance = _dot(state, _ABILITY), _dot(shared, _ABILITY)
        pull, narrowing = node.shift - node.precision * mean, 1 + node.precision * variance
        forecast.mean, forecast.gain, forecast.surprise = mean, node.precision / narrowing, pull / narrowing
        forecast.with_walk, forecast.with_swing, forecast.with_slope = shared
        state = _plus(state, forecast.surprise, shared)
        covariance = _plus_outer(covariance, -forecast.gain, shared, shared)
        evidence += (
            mean * (node.shift + pull) + variance * pull * forecast.surprise - math.log(narrowing)
        ) / 2
    return evidence


@kernel
def run_smoother(nodes: Array, pace: Pace, forecasts: Array) -> None:
    """Sets each node's mean and variance, from the slope and curvature of all the evidence from there on."""
    slope, curvature = _ZERO, (_ZERO, _ZERO, _ZERO)
    for at in range(len(nodes) - 1, -1, -1):
        node, forecast = nodes[at], forecasts[at]
        shared = forecast.with_walk, forecast.with_swing, forecast.with_slope
        identity = _plus_diagonal((_ZERO, _ZERO, _ZERO), 1.0, 1.0)
        unexplained = _plus_outer(identity, -forecast.gain, _ABILITY, shared)
        slope = _plus(_apply(unexplained, slope), forecast.surprise, _ABILITY)
        curvature = _plus_outer(_carry(unexplained, curvature), forecast.gain, _ABILITY, _ABILITY)
        node.mean = forecast.mean + _dot(shared, slope)
        node.variance = _dot(shared, _ABILITY) - _dot(shared, _apply(curvature, shared))
        if node.is_first:
            slope, curvature = _ZERO, (_ZERO, _ZERO, _ZERO)
        else:
            back = _transition(node.gap, pace.span, -1.0)
            slope, curvature = _apply(back, slope), _carry(back, curvature)
