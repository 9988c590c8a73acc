"""Smooths each party's ability, under the process of `models.state_space`, from Gaussian sites.

    k(t, t') = level_variance + process_variance min(t, t') + curve_variance (1 + x) exp(-x)
    x = √3 |t - t'| / length_scale

t counts from a party's first node. The backward pass is Bryson and Frazier's, which inverts nothing. Its
vectors and matrices are tuples, so that they stay in registers.
"""

import math
from typing import NamedTuple

from ogive.models.compiled import F64, Array, Flag, Record, kernel, subkernel
from ogive.models.likelihood import Tilt
from ogive.models.state_space import (
    KalmanState,
    Process,
    ability_of,
    advance,
    condition,
    covariance_with_ability,
    reset,
    transition,
)

Triple = tuple[float, float, float]
Square = tuple[Triple, Triple, Triple]

_ZERO = (0.0, 0.0, 0.0)
_IDENTITY = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
_ABILITY = (1.0, 1.0, 0.0)  # reads the ability off the state


class Hyperparameters(NamedTuple):
    """Variances in squared logits, on a clock that runs from 0 to 1."""

    level_variance: float
    process_variance: float
    curve_variance: float
    length_scale: float


class Node(Record):
    """One party at one time. Nodes are sorted by party, then by time."""

    is_first: Flag
    gap: F64  # since the party's node before
    precision: F64  # the site here is exp(shift x ability - precision x ability^2 / 2)
    shift: F64
    mean: F64
    variance: F64


class Innovation(Record):
    """What the filter expected at a node before its site, and what the site added."""

    mean: F64
    with_level: F64  # the ability's covariance with each part of the state
    with_curve: F64
    with_slope: F64
    gradient: F64  # the innovation over its variance
    curvature: F64  # 1 over its variance


def run_filter(nodes: Array, parameters: Hyperparameters, innovations: Array) -> float:
    """Fills `innovations`, and returns the log of the evidence up to a constant."""
    return _filter_nodes(nodes, parameters, innovations, KalmanState.zeros(1))


@subkernel
def _process_of(parameters: Hyperparameters) -> Process:
    decay = math.sqrt(3) / parameters.length_scale
    return Process(parameters.process_variance, decay, parameters.curve_variance)


@kernel
def _filter_nodes(nodes: Array, parameters: Hyperparameters, innovations: Array, scratch: Array) -> float:
    process = _process_of(parameters)
    state = scratch[0]
    log_evidence = 0.0
    for at in range(len(nodes)):
        node = nodes[at]
        if node.is_first:
            reset(state, process, parameters.level_variance)
        else:
            advance(state, process, node.gap)
        mean, variance = ability_of(state)
        residual = node.shift - node.precision * mean
        narrowing = 1 + node.precision * variance
        by = Tilt(0.0, residual / narrowing, node.precision / narrowing)
        with_level, with_curve, with_slope = covariance_with_ability(state)
        condition(state, by)

        innovation = innovations[at]
        innovation.mean = mean
        innovation.with_level = with_level
        innovation.with_curve = with_curve
        innovation.with_slope = with_slope
        innovation.gradient = by.gradient
        innovation.curvature = by.curvature
        fit = mean * (node.shift + residual) + variance * residual * by.gradient
        log_evidence += (fit - math.log(narrowing)) / 2
    return log_evidence


@kernel
def run_smoother(nodes: Array, parameters: Hyperparameters, innovations: Array) -> None:
    """Sets each node's mean and variance, from the gradient and curvature of all evidence from there on."""
    decay = _process_of(parameters).decay
    gradient = _ZERO
    curvature = (_ZERO, _ZERO, _ZERO)
    for at in range(len(nodes) - 1, -1, -1):
        node = nodes[at]
        innovation = innovations[at]
        shared = innovation.with_level, innovation.with_curve, innovation.with_slope
        unexplained = _plus_outer(_IDENTITY, -innovation.curvature, _ABILITY, shared)
        gradient = _plus(_apply(unexplained, gradient), innovation.gradient, _ABILITY)
        curvature = _plus_outer(_sandwich(unexplained, curvature), innovation.curvature, _ABILITY, _ABILITY)
        node.mean = innovation.mean + _dot(shared, gradient)
        node.variance = _dot(shared, _ABILITY) - _dot(shared, _apply(curvature, shared))
        if node.is_first:
            gradient = _ZERO
            curvature = (_ZERO, _ZERO, _ZERO)
        else:
            a, b, c, d = transition(decay, node.gap)
            transposed = (1.0, 0.0, 0.0), (0.0, a, c), (0.0, b, d)
            gradient = _apply(transposed, gradient)
            curvature = _sandwich(transposed, curvature)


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
def _sandwich(outer: Square, symmetric: Square) -> Square:
    """outer x symmetric x outer'."""
    half = _apply(symmetric, outer[0]), _apply(symmetric, outer[1]), _apply(symmetric, outer[2])
    return _apply(outer, half[0]), _apply(outer, half[1]), _apply(outer, half[2])
