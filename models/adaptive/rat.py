"""Robust Adaptive Testing (Zhuang et al., SIGIR 2022): a set of estimates that are accurate and diverse.

With L the mean loss over t responses, and θ*ᵢ the mean of the estimates before it, estimate i is

    θᵢ = argmin L(θ) - λ/2 (θ - θ*ᵢ)²

By default L includes the prior, and θ*₁ is the prior's mean. The objective is unbounded below, so each
estimate is the minimum nearest to that of L, and λ is held below L's curvature as the paper's Theorem 1
asks. The paper's exact form has no prior, θ*₁ = 0 and no such care.

The window keeps the slope of its responses' log likelihood at fixed nodes, so a response costs the same
however many came before it.
"""

import math
from typing import Annotated

from ogive.models.compiled import F32, I32, Array, Record, kernel, subkernel, wide
from ogive.models.likelihood import Gaussian, Trial, log_slope, logistic_of_odds

MAX_ESTIMATES = 10
WINDOW_RESPONSES = 40

NODES = 32
_MIDDLE = (NODES - 1) / 2
_SPACING = 0.3  # prior standard deviations between nodes
_REACH = 2.0  # posterior standard deviations that an estimate may lie from the mode
_EXACT_BOUND = 4.0


class Window(Record):
    centre: F32
    spacing: F32
    prior_precision: F32
    responses: I32
    slopes: Annotated[Array, F32, NODES]


@subkernel
def open_window(window: Window, prior: Gaussian, exact: bool) -> None:
    window.centre = 0.0 if exact else prior.mean
    window.spacing = _EXACT_BOUND / _MIDDLE if exact else _SPACING * math.sqrt(prior.variance)
    window.prior_precision = 0.0 if exact else 1.0 / prior.variance
    window.responses = 0
    for node in range(NODES):
        window.slopes[node] = -window.prior_precision * window.spacing * (node - _MIDDLE)


@kernel
def reopen_window(window: Window, mean: float, variance: float) -> None:
    open_window(window, Gaussian(mean, variance), False)


@subkernel
def covers(window: Window, theta: float) -> bool:
    return abs(theta - window.centre) < 0.8 * _MIDDLE * window.spacing


@subkernel
def _add_side(
    window: Window, slope: float, intercept: float, floor: float, span: float, weight: float
) -> None:
    """Adds the slope of weight log(floor + span σ(slope θ + intercept))."""
    first = slope * (window.centre - _MIDDLE * window.spacing) + intercept
    odds_against = math.exp(-min(max(first, -300.0), 300.0))
    ratio = math.exp(-slope * window.spacing)
    for node in range(NODES):
        window.slopes[node] += weight * slope * log_slope(logistic_of_odds(odds_against), floor, span)
        odds_against *= ratio


@subkernel
def add_trial(window: Window, trial: Trial) -> None:
    span = 1.0 - trial.guess - trial.slip
    if trial.passes > 0.0:
        _add_side(window, trial.slope, trial.intercept, trial.guess, span, trial.passes)
    if trial.fails > 0.0:
        _add_side(window, -trial.slope, trial.gap - trial.intercept, trial.slip, span, trial.fails)
    window.responses += 1


@subkernel
def _summit(window: Window) -> tuple[int, float]:
    """The node of the highest posterior, and twice its log density above the first node's, per spacing."""
    best = 0
    height = 0.0
    highest = 0.0
    for node in range(1, NODES):
        height += window.slopes[node - 1] + window.slopes[node]
        if height > highest:
            best = node
            highest = height
    return best, highest


@subkernel
def _squared_error(window: Window, highest: float, estimate: float) -> float:
    """The posterior mean of (θ - estimate)², with `estimate` counted in nodes."""
    height = 0.0
    mass = 0.0
    total = 0.0
    for node in range(NODES):
        height += window.slopes[node - 1] + window.slopes[node] if node else 0.0
        log_density = (height - highest) * window.spacing / 2.0
        if log_density > -9.0:
            density = math.exp(log_density)
            mass = mass + density
            total = total + density * (node - estimate) ** 2
    return total / mass * window.spacing**2


@subkernel
def _climb(window: Window, start: float, push: float, anchor: float) -> float:
    """The nearest maximum of log posterior + push/2 (x - anchor)², with x counted in nodes."""
    node = min(int(start), NODES - 2)
    left = window.slopes[node] + push * (node - anchor)
    right = window.slopes[node + 1] + push * (node + 1 - anchor)
    if left + (start - node) * (right - left) > 0.0:
        while right > 0.0:
            if node == NODES - 2:
                return NODES - 1.0
            node += 1
            left = right
            right = window.slopes[node + 1] + push * (node + 1 - anchor)
    else:
        while left <= 0.0:
            if node == 0:
                return 0.0
            node -= 1
            left, right = window.slopes[node] + push * (node - anchor), left
    return wide(node + left / (left - right))


@subkernel
def solve(window: Window, diversity: float, estimates: Array, variance: float) -> float:
    """Fills `estimates` with the RAT set, and returns the squared error to expect of their mean.

    That is the filter's `variance`, unless the real posterior has a heavier tail, as after lucky guesses.
    """
    if window.responses == 0:
        for number in range(len(estimates)):
            estimates[number] = window.centre
        return variance
    top, highest = _summit(window)
    mode = _climb(window, wide(top), 0.0, 0.0)
    push = diversity * window.responses * window.spacing
    reach = float(NODES)
    if window.prior_precision > 0.0:
        node = min(int(mode), NODES - 2)
        curvature = max(window.slopes[node] - window.slopes[node + 1], 1e-9)
        push = min(push, curvature / 2.0)
        reach = _REACH / math.sqrt(curvature * window.spacing)
    anchor = _MIDDLE
    total = 0.0
    for number in range(len(estimates)):
        found = min(max(_climb(window, mode, push, anchor), mode - reach), mode + reach)
        estimates[number] = window.centre + (found - _MIDDLE) * window.spacing
        total += found
        anchor = total / (number + 1)
    is_resolved = window.spacing**2 < 3.5 * variance  # a narrower posterior falls between the nodes
    return max(variance, _squared_error(window, highest, anchor)) if is_resolved else variance
