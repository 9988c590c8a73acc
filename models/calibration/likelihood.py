"""The likelihood of one subject's answers, and its derivatives.

A cut is passed with P = guess + (1 - guess - slip) p, where p = logistic(slopes . theta + intercept).
Its parameters are, in order: D slopes, the intercept and, only if some item has them, guess and slip.
`theta` has a 1 after its D entries, for the intercept. Loops run along the answers, so they use SIMD.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiled import Array, allocating_kernel, kernel
from .responses import Answers

LARGEST_LOGIT = 32.0
LOGIT, GUESS, SLIP = range(3)

_EXP_SERIES = tuple(1 / math.factorial(power) for power in reversed(range(10)))
_ATANH_SERIES = tuple(1 / power for power in reversed(range(1, 20, 2)))


class Sheet(NamedTuple):
    """One subject's n answers beside their parameters, and room for what is derived from them."""

    cut: Array  # (n,)
    parameters: Array  # (width, n)
    passed: Array  # (n,)
    failed: Array  # (n,)
    terms: Array  # (n,)
    score: Array  # (1 or 3, n) first derivatives by the logit, guess and slip
    curvature: Array  # (1 or 3, 1 or 3, n) minus the second ones, lower triangle


@allocating_kernel
def sheet_of(answers: Answers, subject: int, parameters: Array, dimensions: int) -> Sheet:
    start, end = answers.start[subject], answers.start[subject + 1]
    count, width = end - start, parameters.shape[1]
    kinds = width - dimensions
    cut, passed, failed = answers.cut[start:end], answers.passed[start:end], answers.failed[start:end]
    own = np.empty((width, count))
    for column in range(width):
        for n in range(count):
            own[column, n] = parameters[np.uint32(cut[n]), column]
    return Sheet(
        cut, own, passed, failed, np.empty(count), np.empty((kinds, count)), np.empty((kinds, kinds, count))
    )


@kernel
def add_multiple(total: Array, factor: float, values: Array) -> None:
    for n in range(len(total)):
        total[n] += factor * values[n]


@kernel
def clear(values: Array) -> None:
    for n in range(len(values)):
        values[n] = 0.0


@kernel
def log_likelihood(sheet: Sheet, theta: Array, p: Array) -> float:
    """The sum of passed log P + failed log(1 - P) at theta. Fills p (n,)."""
    terms, passed, failed = sheet.terms, sheet.passed, sheet.failed
    clear(terms)
    for column in range(len(theta)):
        add_multiple(terms, theta[column], sheet.parameters[column])
    _fill_logistic(terms, p)
    if len(sheet.score) == 1:
        _fill_logistic_terms(terms, p, passed, failed)
    else:
        guess, slip = sheet.parameters[-2], sheet.parameters[-1]
        for n in range(len(p)):
            chance = guess[n] + (1 - guess[n] - slip[n]) * p[n]
            if passed[n] * failed[n] > 0:
                terms[n] = passed[n] * math.log(chance) + failed[n] * math.log(1 - chance)
            else:
                terms[n] = (passed[n] + failed[n]) * math.log(chance if passed[n] > 0 else 1 - chance)
    total = 0.0
    for n in range(len(p)):
        total += terms[n]
    return total


@kernel
def _fill_logistic(logit: Array, p: Array) -> None:
    """Takes exp(x) as exp(x / 128)^128 by its series, good to 1e-10: a call of `exp` would not use SIMD."""
    for n in range(len(p)):
        x = -min(max(logit[n], -LARGEST_LOGIT), LARGEST_LOGIT) / 128
        square = x * x
        odd = even = 0.0
        for term in range(0, len(_EXP_SERIES), 2):
            odd, even = odd * square + _EXP_SERIES[term], even * square + _EXP_SERIES[term + 1]
        odds = even + x * odd
        for _ in range(7):
            odds *= odds
        p[n] = 1 / (1 + odds)


@kernel
def _fill_logistic_terms(logit: Array, p: Array, passed: Array, failed: Array) -> None:
    """Replaces logits by log-likelihoods, with -log q = 2 atanh((1 - q) / (1 + q)) for the likelier side."""
    for n in range(len(p)):
        likelier = max(p[n], 1 - p[n])
        x = (1 - likelier) / (1 + likelier)
        square = x * x
        fourth = square * square
        odd = even = 0.0
        for term in range(0, len(_ATANH_SERIES), 2):
            odd, even = odd * fourth + _ATANH_SERIES[term], even * fourth + _ATANH_SERIES[term + 1]
        surprise = 2 * x * (even + square * odd)
        logit[n] = passed[n] * (min(logit[n], 0.0) - surprise) - failed[n] * (max(logit[n], 0.0) + surprise)


@kernel
def differentiate(sheet: Sheet, p: Array, observed: bool) -> None:
    """Fills the sheet's score and curvature: as observed, or else as expected, which is never negative."""
    passed, failed, score, curvature = sheet.passed, sheet.failed, sheet.score, sheet.curvature
    if len(score) == 1:
        for n in range(len(p)):
            score[LOGIT, n] = passed[n] * (1 - p[n]) - failed[n] * p[n]
            curvature[LOGIT, LOGIT, n] = (passed[n] + failed[n]) * p[n] * (1 - p[n])
        return
    guess, slip = sheet.parameters[-2], sheet.parameters[-1]
    for n in range(len(p)):
        span, spread = 1 - guess[n] - slip[n], p[n] * (1 - p[n])
        per_pass = 1 / (guess[n] + span * p[n])
        per_failure = 1 / (slip[n] + span * (1 - p[n]))
        pull = passed[n] * per_pass - failed[n] * per_failure  # by P
        if observed:
            stiffness, bend = passed[n] * per_pass**2 + failed[n] * per_failure**2, pull * spread
        else:
            stiffness, bend = (passed[n] + failed[n]) * per_pass * per_failure, 0.0
        by_logit, by_guess, by_slip = span * spread, 1 - p[n], -p[n]
        score[LOGIT, n], score[GUESS, n], score[SLIP, n] = pull * by_logit, pull * by_guess, pull * by_slip
        curvature[LOGIT, LOGIT, n] = stiffness * by_logit * by_logit - bend * span * (1 - 2 * p[n])
        curvature[GUESS, LOGIT, n] = stiffness * by_guess * by_logit + bend
        curvature[SLIP, LOGIT, n] = stiffness * by_slip * by_logit + bend
        curvature[GUESS, GUESS, n] = stiffness * by_guess * by_guess
        curvature[SLIP, GUESS, n] = stiffness * by_slip * by_guess
        curvature[SLIP, SLIP, n] = stiffness * by_slip * by_slip


@kernel
def chain_rule(theta: Array, column: int) -> tuple[int, float]:
    """Which of logit, guess and slip a parameter moves, and how fast."""
    last = len(theta) - 1
    return max(column - last, LOGIT), theta[min(column, last)]
