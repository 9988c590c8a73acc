"""The likelihood of one subject's answers, and its derivatives.

A cut is passed with P = guess + (1 - guess - slip) p, where p = logistic(slopes . theta + intercept).
Its parameters are, in order: D slopes, the intercept and, only if some item has them, guess and slip.
`theta` has a 1 after its D entries, for the intercept. Loops run along the answers, so they use SIMD.
"""

import math
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import Array, allocating_kernel, subkernel
from ogive.models.likelihood import logistic_of_odds, success_given

from .responses import Answers

LARGEST_LOGIT = 30.0
LOGIT, GUESS, SLIP = range(3)

_EXP_SERIES = tuple(1 / math.factorial(power) for power in reversed(range(8)))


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


@subkernel
def add_multiple(total: Array, factor: float, values: Array) -> None:
    for n in range(len(total)):
        total[n] += factor * values[n]


@subkernel
def clear(values: Array) -> None:
    for n in range(len(values)):
        values[n] = 0.0


@subkernel
def log_likelihood(sheet: Sheet, theta: Array, p: Array) -> float:
    """The sum of passed log P + failed log(1 - P) at theta. Fills p (n,)."""
    terms = sheet.terms
    fill_p(sheet, theta, p)
    if len(sheet.score) == 1:
        return _sum_of_logs(p, sheet.passed, sheet.failed)
    guess, slip = sheet.parameters[-2], sheet.parameters[-1]
    for n in range(len(p)):
        terms[n] = success_given(p[n], guess[n], slip[n])
    return _sum_of_logs(terms, sheet.passed, sheet.failed)


@subkernel
def _sum_of_logs(chance: Array, passed: Array, failed: Array) -> float:
    """Plain right and wrong answers are multiplied, so that hundreds of them share one logarithm."""
    total, product = 0.0, 1.0
    for n in range(len(chance)):
        if abs(passed[n] - failed[n]) == passed[n] + failed[n] == 1:
            product *= abs(failed[n] - chance[n])
            if product < 1e-250:
                total, product = total + math.log(product), 1.0
        else:
            total += passed[n] * math.log(chance[n]) + failed[n] * math.log(1 - chance[n])
    return total + math.log(product)


@subkernel
def fill_p(sheet: Sheet, theta: Array, p: Array) -> None:
    clear(sheet.terms)
    for column in range(len(theta)):
        add_multiple(sheet.terms, theta[column], sheet.parameters[column])
    _fill_logistic(sheet.terms, p)


@subkernel
def _fill_logistic(logit: Array, p: Array) -> None:
    """Takes exp(x) as exp(x / 128)^128 by its series, good to 1e-7: a call of `exp` would not use SIMD."""
    for n in range(len(p)):
        x = -min(max(logit[n], -LARGEST_LOGIT), LARGEST_LOGIT) / 128
        square = x * x
        odd, even = _EXP_SERIES[0], _EXP_SERIES[1]
        for term in range(2, len(_EXP_SERIES), 2):
            odd, even = odd * square + _EXP_SERIES[term], even * square + _EXP_SERIES[term + 1]
        odds = even + x * odd
        for _ in range(7):
            odds *= odds
        p[n] = logistic_of_odds(odds)


@subkernel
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
        per_pass = 1 / success_given(p[n], guess[n], slip[n])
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


@subkernel
def chain_rule(theta: Array, column: int) -> tuple[int, float]:
    """Which of logit, guess and slip a parameter moves, and how fast."""
    last = len(theta) - 1
    return max(column - last, LOGIT), theta[min(column, last)]
