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

from .responses import CutCounts

LARGEST_LOGIT = 30.0
LOGIT, GUESS, SLIP = range(3)

_EXP_SERIES = tuple(1 / math.factorial(power) for power in reversed(range(8)))


class SubjectWorkspace(NamedTuple):
    """One subject's n answers beside their parameters, and room for what is derived from them."""

    cut: Array  # (n,)
    parameters: Array  # (width, n)
    passed: Array  # (n,)
    failed: Array  # (n,)
    terms: Array  # (n,)
    score: Array  # (1 or 3, n) first derivatives by the logit, guess and slip
    curvature: Array  # (1 or 3, 1 or 3, n) minus the second ones, lower triangle


@allocating_kernel
def gather_subject(answers: CutCounts, subject: int, parameters: Array, dimensions: int) -> SubjectWorkspace:
    start = answers.start[subject]
    end = answers.start[subject + 1]
    count = end - start
    width = parameters.shape[1]
    kinds = width - dimensions
    cut = answers.cut[start:end]
    passed = answers.passed[start:end]
    failed = answers.failed[start:end]
    own = np.empty((width, count))
    for column in range(width):
        for n in range(count):
            own[column, n] = parameters[np.uint32(cut[n]), column]
    return SubjectWorkspace(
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
def log_likelihood(work: SubjectWorkspace, theta: Array, p: Array) -> float:
    """The sum of passed log P + failed log(1 - P) at theta. Fills p (n,)."""
    terms = work.terms
    fill_p(work, theta, p)
    if len(work.score) == 1:
        return _sum_of_logs(p, work.passed, work.failed)
    guess = work.parameters[-2]
    slip = work.parameters[-1]
    for n in range(len(p)):
        terms[n] = success_given(p[n], guess[n], slip[n])
    return _sum_of_logs(terms, work.passed, work.failed)


@subkernel
def _sum_of_logs(chance: Array, passed: Array, failed: Array) -> float:
    """Plain right and wrong answers are multiplied, so that hundreds of them share one logarithm."""
    total = 0.0
    product = 1.0
    for n in range(len(chance)):
        if abs(passed[n] - failed[n]) == passed[n] + failed[n] == 1:
            product *= abs(failed[n] - chance[n])
            if product < 1e-250:
                total = total + math.log(product)
                product = 1.0
        else:
            total += passed[n] * math.log(chance[n]) + failed[n] * math.log(1 - chance[n])
    return total + math.log(product)


@subkernel
def fill_p(work: SubjectWorkspace, theta: Array, p: Array) -> None:
    clear(work.terms)
    for column in range(len(theta)):
        add_multiple(work.terms, theta[column], work.parameters[column])
    _fill_logistic(work.terms, p)


@subkernel
def _fill_logistic(logit: Array, p: Array) -> None:
    """Takes exp(x) as exp(x / 128)^128 by its series, good to 1e-7: a call of `exp` would not use SIMD."""
    for n in range(len(p)):
        x = -min(max(logit[n], -LARGEST_LOGIT), LARGEST_LOGIT) / 128
        square = x * x
        odd = _EXP_SERIES[0]
        even = _EXP_SERIES[1]
        for term in range(2, len(_EXP_SERIES), 2):
            odd = odd * square + _EXP_SERIES[term]
            even = even * square + _EXP_SERIES[term + 1]
        odds = even + x * odd
        for _ in range(7):
            odds *= odds
        p[n] = logistic_of_odds(odds)


@subkernel
def differentiate(work: SubjectWorkspace, p: Array, observed: bool) -> None:
    """Fills the workspace's score and curvature: as observed, or as expected, which is never negative."""
    passed = work.passed
    failed = work.failed
    score = work.score
    curvature = work.curvature
    if len(score) == 1:
        for n in range(len(p)):
            score[LOGIT, n] = passed[n] * (1 - p[n]) - failed[n] * p[n]
            curvature[LOGIT, LOGIT, n] = (passed[n] + failed[n]) * p[n] * (1 - p[n])
        return
    guess = work.parameters[-2]
    slip = work.parameters[-1]
    for n in range(len(p)):
        span = 1 - guess[n] - slip[n]
        spread = p[n] * (1 - p[n])
        per_pass = 1 / success_given(p[n], guess[n], slip[n])
        per_failure = 1 / (slip[n] + span * (1 - p[n]))
        pull = passed[n] * per_pass - failed[n] * per_failure  # by P
        if observed:
            information = passed[n] * per_pass**2 + failed[n] * per_failure**2
            bend = pull * spread
        else:
            information = (passed[n] + failed[n]) * per_pass * per_failure
            bend = 0.0
        by_logit = span * spread
        by_guess = 1 - p[n]
        by_slip = -p[n]
        score[LOGIT, n] = pull * by_logit
        score[GUESS, n] = pull * by_guess
        score[SLIP, n] = pull * by_slip
        curvature[LOGIT, LOGIT, n] = information * by_logit * by_logit - bend * span * (1 - 2 * p[n])
        curvature[GUESS, LOGIT, n] = information * by_guess * by_logit + bend
        curvature[SLIP, LOGIT, n] = information * by_slip * by_logit + bend
        curvature[GUESS, GUESS, n] = information * by_guess * by_guess
        curvature[SLIP, GUESS, n] = information * by_slip * by_guess
        curvature[SLIP, SLIP, n] = information * by_slip * by_slip


@subkernel
def chain_rule(theta: Array, column: int) -> tuple[int, float]:
    """Which of logit, guess and slip a parameter moves, and how fast."""
    last = len(theta) - 1
    return max(column - last, LOGIT), theta[min(column, last)]
