"""Learns a scale's guess and slip rates from whole tests, by marginal likelihood.

    P(right) = guess + (1 - guess - slip) σ(stretch (a θ + easiness) + shift),   θ ~ N(mean, sd²)

With a supplied bank the population is fitted beside the rates, so that an able class does not pass for a
lucky one. Learned items have already bent to absorb the noise, so their logits are stretched and shifted.
"""

import math
from typing import NamedTuple

import numpy as np

from ogive.models.compiled import F32, Array, Record, allocating_kernel
from ogive.models.likelihood import logistic_of_odds, success_given

GUESS, SLIP, MEAN, SD, STRETCH, SHIFT = range(6)


class _Range(NamedTuple):
    noiseless: float
    lowest: float
    highest: float


_RANGES = {
    GUESS: _Range(noiseless=0.0, lowest=0.0, highest=0.6),  # allows for items with two options
    SLIP: _Range(noiseless=0.0, lowest=0.0, highest=0.3),  # so that the curve still rises
    # These four only keep the search finite.
    MEAN: _Range(noiseless=0.0, lowest=-6.0, highest=6.0),
    SD: _Range(noiseless=1.0, lowest=0.2, highest=4.0),
    STRETCH: _Range(noiseless=1.0, lowest=0.3, highest=3.0),
    SHIFT: _Range(noiseless=0.0, lowest=-6.0, highest=6.0),
}
_NOISELESS, _LOWEST, _HIGHEST = np.column_stack(list(_RANGES.values()))
_NODES = 33
_SPACING = 0.25
_FEWEST_TESTS = 50
_EVIDENCE_NEEDED = 1.64  # standard errors of held-out gain


class ScoredAnswer(Record):
    a: F32
    easiness: F32
    share: F32  # of the item's points


class CompletedTests(NamedTuple):
    """Test k is `answers[starts[k]:ends[k]]`."""

    answers: Array
    starts: Array
    ends: Array

    def half(self, which: int) -> "CompletedTests":
        return CompletedTests(self.answers, self.starts[which::2].copy(), self.ends[which::2].copy())


class NoiseFit(NamedTuple):
    guess: float
    slip: float
    stretch: float
    shift: float


@allocating_kernel
def _scores(tests: CompletedTests, parameters: Array) -> tuple[Array, Array]:
    """Each test's log likelihood, and its gradient in the parameters."""
    guess, slip, mean, sd, stretch, shift = parameters
    span = 1.0 - guess - slip
    nodes = (np.arange(_NODES) - _NODES // 2) * _SPACING
    prior = np.exp(-0.5 * nodes * nodes)
    prior /= prior.sum()
    logs = np.zeros(len(tests.starts))
    scores = np.zeros((len(tests.starts), len(parameters)))
    weights = np.empty(_NODES)
    known = np.empty(_NODES)
    by_guess, by_slip, by_shift, by_theta, by_easiness = np.empty((5, _NODES))
    for test in range(len(logs)):
        weights[:] = prior
        by_guess[:] = by_slip[:] = by_shift[:] = by_theta[:] = by_easiness[:] = 0.0
        for answer in tests.answers[tests.starts[test] : tests.ends[test]]:
            lowest = stretch * (answer.a * (mean + sd * nodes[0]) + answer.easiness) + shift
            odds = math.exp(-max(lowest, -300.0))
            ratio = math.exp(-stretch * answer.a * sd * _SPACING)
            for node in range(_NODES):
                known[node] = odds
                odds = odds * ratio
            sign = 2.0 * answer.share - 1.0
            a = answer.a
            easiness = answer.easiness
            for node in range(_NODES):
                knows = logistic_of_odds(known[node])
                chance = 1.0 - answer.share + sign * success_given(knows, guess, slip) + 1e-9
                weights[node] *= chance
                by_chance = sign / chance
                by_logit = by_chance * span * knows * (1.0 - knows)
                by_guess[node] += by_chance * (1.0 - knows)
                by_slip[node] -= by_chance * knows
                by_shift[node] += by_logit
                by_theta[node] += by_logit * a
                by_easiness[node] += by_logit * easiness
        total = weights.sum() + 1e-300
        logs[test] = math.log(total)
        for node in range(_NODES):
            weight = weights[node] / total
            theta = mean + sd * nodes[node]
            scores[test, GUESS] += weight * by_guess[node]
            scores[test, SLIP] += weight * by_slip[node]
            scores[test, MEAN] += weight * stretch * by_theta[node]
            scores[test, SD] += weight * stretch * by_theta[node] * nodes[node]
            scores[test, STRETCH] += weight * (by_theta[node] * theta + by_easiness[node])
            scores[test, SHIFT] += weight * by_shift[node]
    return logs, scores


def _fit(tests: CompletedTests, start: Array, free: list[int]) -> tuple[Array, float]:
    """Climbs by Newton steps on the outer product of the tests' scores (Berndt, Hall, Hall and Hausman)."""
    best = start
    logs, scores = _scores(tests, start)
    for _ in range(40):
        gradient = scores.sum(axis=0)
        is_pinned = ((best <= _LOWEST) & (gradient < 0)) | ((best >= _HIGHEST) & (gradient > 0))
        moving = [index for index in free if not is_pinned[index]]
        step = np.zeros_like(best)
        step[moving] = np.linalg.solve(
            scores[:, moving].T @ scores[:, moving] + np.eye(len(moving)), gradient[moving]
        )
        if step @ gradient < 0.05:
            break
        for length in (1.0, 0.4, 0.1, 0.02):
            tried = np.clip(best + length * step, _LOWEST, _HIGHEST)
            tried_logs, tried_scores = _scores(tests, tried)
            if tried_logs.sum() > logs.sum():
                best = tried
                logs = tried_logs
                scores = tried_scores
                break
        else:
            break
    return best, float(logs.sum())


def fit_noise(tests: CompletedTests, guess: float, slip: float, *, items_are_fixed: bool) -> NoiseFit:
    """The rates that predict held-out tests best: new ones, or else their rival.

    With fixed items the rival is no noise at all, so that an early, rough fit never outlives a better one.
    Learned items have bent to the present `guess` and `slip`, which are therefore the rival.
    """
    present = NoiseFit(guess, slip, 1.0, 0.0)
    if len(tests.starts) < _FEWEST_TESTS:
        return present
    start = _NOISELESS.copy()
    start[[GUESS, SLIP]] = guess, slip
    nuisance = [MEAN, SD] if items_are_fixed else [STRETCH, SHIFT]
    start, _ = _fit(tests, start, [MEAN, SD])
    old, old_fit = _fit(tests, _NOISELESS if items_are_fixed else start, nuisance)
    new, new_fit = _fit(tests, start if items_are_fixed else old, [GUESS, SLIP, *nuisance])
    rival = NoiseFit(0.0, 0.0, 1.0, 0.0) if items_are_fixed else present
    if new_fit - old_fit < 2.0:
        return rival

    gains = []
    for which in range(2):
        seen = tests.half(which)
        held_out = tests.half(1 - which)
        refitted = _fit(seen, new, [GUESS, SLIP, *nuisance])[0], _fit(seen, old, nuisance)[0]
        gains.append(_scores(held_out, refitted[0])[0] - _scores(held_out, refitted[1])[0])
    gain = np.concatenate(gains)
    # Leaving zero takes clear evidence. After that, any held-out gain will do.
    needed = _EVIDENCE_NEEDED * gain.std() * math.sqrt(len(gain)) if guess == slip == 0.0 else 0.0
    return NoiseFit(*new[[GUESS, SLIP, STRETCH, SHIFT]].tolist()) if gain.sum() > needed else rival
